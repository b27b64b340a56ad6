"""How the model computes: its latent space, and what rank buys."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from gaussure._auto.tolerance import certified
from gaussure._certificate import Certificate
from gaussure._errors import GaussureError, brief, whole_number
from gaussure._estimators import intake, settings
from gaussure._estimators.regressor import GPRegressor
from gaussure._fitted.logged import logarithm
from gaussure._methods.base import Method
from gaussure._methods.families import Fourier, Inducing, Mercer
from gaussure._methods.finite import FiniteMethod
from gaussure._plot import canvas
from gaussure._plot.subject import Key, Subject
from gaussure._rows import Batch, Rows, as_tensor

_DOTS, _ROWS = 3000, 20_000
_RANKS = (4, 8, 16, 32, 64, 128, 256, 512)
_FAMILIES = (Inducing, Mercer, Fourier)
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
    if not subject.gp._fitted.fits[0].lead.kernel._networks():
        raise GaussureError(
            "This model has no network, and so no latent space; fit a Deep kernel, or use "
            "plot.surface."
        )
    some = (subject if y is None else subject.scored()).sample(_DOTS)
    z, names = some.gp.embed(some.table), "latent dimension"
    title, values = some.name, some.y
    if y is None:
        title, values = f"predicted {some.name}", some.gp.predict(some.table)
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
    subject = Subject.of(gp, X, y, target, sample_weight, noise_variance).scored().sample(_ROWS)
    fitted = subject.gp._fitted.fits[0]
    own = fitted.guarantee
    if own.kind == "none":
        raise GaussureError(
            "This model has no certificate to draw, as certificate_.reason explains; fit one GP "
            "with normal noise, by method Exact, Inducing, Mercer or Fourier."
        )
    usual = fitted.method if isinstance(fitted.method, _FAMILIES) else Inducing()
    family = settings.choice("method", method) or usual
    if not isinstance(family, _FAMILIES):
        raise GaussureError(
            f"{brief(family)} has no rank to vary; use Inducing, Mercer, Fourier or Fastfood."
        )
    tried = sorted({whole_number("Each rank", rank) for rank in np.ravel(ranks).tolist()})
    found = list(_certificates(subject, family, tried))
    if not found:
        raise GaussureError(
            f"{family!r} is certified at none of the ranks {brief(tried)}; try Inducing."
        )

    ax = canvas.axes(ax)
    first = not ax.lines
    bounds = [max(each.kl_per_row or 0, _ROUNDING) for each in found]
    ax.loglog([each.rank for each in found], bounds, "o-", ms=4, label=type(family).__name__)
    if first and own.kind == "bound":
        bound = max(own.kl_per_row or 0, _ROUNDING)
        ax.plot(own.rank, bound, "*", color="black", ms=11, zorder=3, label="this model")
    if first and own.tolerance:
        ax.axhline(own.tolerance, ls="--", lw=0.8, color=canvas.DATA, label="tolerance")
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set(xlabel="rank", ylabel="certified KL, nats a row")
    canvas.legend(ax)
    return ax


@torch.no_grad()
def _certificates(
    subject: Subject, family: FiniteMethod, ranks: list[int]
) -> Iterator[Certificate]:
    rows, seed = _as_conditioned(subject), settings.seed(subject.gp.random_state)
    model = subject.gp._fitted.fits[0].lead.posterior.model._with(basis=None)
    for rank in ranks:
        method = family._with(rank=rank + -rank % family._rank_step)
        method._check(model, rows)
        found = certified(method, model, rows, None, seed).certificate
        if found.kl is not None:
            yield found
        if found.rank < rank:
            return


def _as_conditioned(subject: Subject) -> Rows:
    """The rows as a method sees them: embedded, on the model's scale and less its trend."""
    now = subject.gp._fitted
    rows = intake.more(
        now, subject.table, subject.y, intake.Measured(subject.weight, subject.known)
    )[1]
    lead, X, weight = now.fits[0].lead, rows.X, rows.weight
    if lead.shape is not None:
        noise = lead.by_chunk(X, lead.clues)[:, 2] / (1 if weight is None else weight)
        weight = float(lead.posterior.model.likelihood.variance) / noise
    parts = lead.by_chunk(X, lead.embed), subject.y, weight, rows.noise(0)
    batch = Batch(*(None if a is None else as_tensor(a, lead.device) for a in parts))  # type: ignore[arg-type]
    if now.fits[0].transform == "log":
        if subject.y.min() <= 0:
            raise GaussureError("This model takes the log of y; pass rows where y is above zero.")
        batch = logarithm(batch)
    return Rows(batch._replace(y=batch.y - as_tensor(lead.by_chunk(X, lead.trend), lead.device)))
