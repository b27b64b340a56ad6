"""How the model computes: its latent space, and what rank buys."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from gaussure._core.errors import GaussureError, brief, whole_number
from gaussure._estimators import answers, later_rows
from gaussure._estimators.measures import Measured
from gaussure._estimators.regressor import GPRegressor
from gaussure._inference import settings
from gaussure.methods._base import Method
from gaussure.plot import _canvas as canvas
from gaussure.plot import _sweep as sweep
from gaussure.plot._subject import Key, Subject

_DOTS, _ROWS = 3000, 20_000
_RANKS = (4, 8, 16, 32, 64, 128, 256, 512)
_ROUNDING = 1e-16  # stands for a bound of zero, which a log scale has no place for


def latent(
    gp: GPRegressor, X: Any, y: Any = None, *, target: Key | None = None, ax: Axes | None = None
) -> Axes:
    """Where a deep kernel's network puts each row, coloured by y or else by the predicted mean.

    One dimension is drawn against the target. More than two are shown by their first two
    principal components.

    >>> from matplotlib.figure import Figure
    >>> X = np.random.default_rng(0).normal(size=(40, 3))
    >>> gp = GPRegressor("Deep(RBF(), dim=2)", optimize=False).fit(X, X[:, 0])
    >>> latent(gp, X, ax=Figure().subplots()).get_xlabel()
    'latent dimension 1'
    """
    subject = Subject.of(gp, X, y, target)
    (model,) = subject.state.fits
    if not model.lead.kernel._networks():
        raise GaussureError(
            "This model has no network, and so no latent space; fit a Deep kernel, or use "
            "plot.surface."
        )
    some = (subject if y is None else subject.scored()).sample(_DOTS)
    rows = some.state.schema.inputs(some.table)
    z = model.apply(rows, lambda x: model.lead.embed(model.lead_inputs(x)))
    names = "latent dimension"
    title, values = some.name, some.y
    if y is None:
        title, values = f"predicted {some.name}", answers.mean(some.state, some.table)
    if z.shape[1] > 2:
        z, names = z - z.mean(0), "principal component"
        z = z @ np.linalg.eigh(z.T @ z)[1][:, :-3:-1]

    ax = canvas.axes(ax)
    style: dict[str, Any] = canvas.dots(len(some)) | {"alpha": 0.9}
    ax.set_xlabel(f"{names} 1")
    if z.shape[1] == 1:
        ax.scatter(z[:, 0], values, color=canvas.MODEL, **style)
        canvas.label(ax.yaxis, title, values)
    else:
        points = ax.scatter(z[:, 0], z[:, 1], c=values, cmap="viridis", **style)
        ax.set_ylabel(f"{names} 2")
        canvas.label(ax.figure.colorbar(points, ax=ax).ax.yaxis, title, values)
    return ax


def certificate(
    gp: GPRegressor,
    X: Any,
    y: Any,
    *,
    method: Method | str | None = None,
    ranks: Sequence[int] = _RANKS,
    sample_weight: Any = None,
    noise_variance: Any = None,
    target: Key | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The certified KL a row from the exact GP, had the fitted kernel been given other ranks.

    Nothing is trained. Pass the training rows; of more than 20,000, a sample is used. A star
    marks the model's own bound, and a dashed line its tolerance.

    Args:
        method: `Inducing`, `Mercer`, `Fourier` or `Fastfood`. By default the model's own if it
            is one of those, or else `Inducing`. Call again on the same axes to compare.
        ranks: those to try. The curve ends where a basis stops growing.

    >>> from matplotlib.figure import Figure
    >>> X = np.random.default_rng(0).normal(size=(60, 1))
    >>> gp = GPRegressor("RBF(0.5)", optimize=False).fit(X, y := np.sin(X[:, 0]))
    >>> ax = certificate(gp, X, y, method="Mercer", ranks=[4, 8], ax=Figure().subplots())
    >>> ax.lines[0].get_xdata().tolist()
    [4, 8]
    """
    given = Subject.of(gp, X, y, target, Measured(sample_weight, noise_variance))
    some, (model,) = given.scored().sample(_ROWS), given.state.fits
    reported = model.certified.certificate
    if reported.kl is None:
        raise GaussureError(
            "This model has no certificate to draw, as certificate_.reason explains; fit one GP "
            "with normal noise, by method Exact, Inducing, Mercer or Fourier."
        )
    family = sweep.family(model.lead, settings.choice("method", method))
    tried = sorted({whole_number("Each rank", rank) for rank in np.ravel(ranks).tolist()})
    encoded = later_rows.read_update_rows(some.state, some.table, some.y, some.measured)[1]
    (rows,) = encoded.targets(model.lead.device)
    rows = rows.map(lambda data: data._replace(X=model.lead_inputs(data.X)))
    curve = list(
        sweep.certificates(model.lead, model.leading_rows(rows), family, tried, gp._seed(None))
    )
    if not curve:
        raise GaussureError(
            f"{family!r} is certified at none of the ranks {brief(tried)}; try Inducing."
        )

    ax = canvas.axes(ax)
    first = not ax.lines
    bounds = [max(each.kl_per_row or 0, _ROUNDING) for each in curve]
    ax.loglog([each.rank for each in curve], bounds, "o-", ms=4, label=type(family).__name__)
    if first and reported.kind == "bound":
        bound = max(reported.kl_per_row or 0, _ROUNDING)
        ax.plot(reported.rank, bound, "*", color="black", ms=11, zorder=3, label="this model")
    if first and reported.tolerance:
        ax.axhline(reported.tolerance, ls="--", lw=0.8, color=canvas.DATA, label="tolerance")
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set(xlabel="rank", ylabel="certified KL, nats a row")
    canvas.legend(ax)
    return ax
