"""From a regressor's state and rows as the user gave them, to predictions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from gaussure._core.data import Array
from gaussure._core.devices import guarded
from gaussure._core.errors import GaussureError, positive_number
from gaussure._estimators import conformal, intake, memory, tensors
from gaussure._estimators.intake import Measured
from gaussure._estimators.state import State
from gaussure._estimators.tensors import Query
from gaussure._fitted.base import Fitted, Observed
from gaussure._tables.encode.schema import Encoded
from gaussure.likelihoods._distributions.base import Distribution
from gaussure.likelihoods._distributions.derived import Several
from gaussure.methods._base import Draws

Seen = Callable[[Fitted], Observed]
PLAIN = Measured()  # a weight and an exposure of 1, and no known noise


def mean(now: State, X: Any, exposure: Any = None) -> Any:
    if exposure is not None:
        return spread(now, X, False, Measured(exposure=exposure))[0]
    query = Query.of(now, X)
    means = now.joined(lambda fit: fit.mean(query.rows.X))
    return query.answer(means, lambda j, x, _: now.fits[j]._mean(x))


def spread(
    now: State, X: Any, latent: bool, measured: Measured, joint: bool = False
) -> tuple[Any, Any]:
    """The mean and the std; or the mean and the covariance, if `joint`."""
    query, seen, predicted = _predicted(now, X, latent, measured)
    fits = now.fits
    means, stds = query.pair(predicted.mean, predicted.std, tensors.spread(fits, seen))
    if not joint:
        return means, stds
    whole = now.joined(lambda fit: fit.covariance(query.rows.X, seen(fit)))
    return means, query.answer(whole, lambda j, x, _: fits[j]._joint(x, seen(fits[j])), True)


def distribution(now: State, X: Any, latent: bool, measured: Measured = PLAIN) -> Distribution:
    return _predicted(now, X, latent, measured)[2]


def intervals(
    now: State, X: Any, level: float, latent: bool = False, measured: Measured = PLAIN
) -> tuple[Distribution, Any, Any]:
    """Each row's distribution, and the ends of its interval."""
    level = positive_number("level", level, below=1)
    query, seen, predicted = _predicted(now, X, latent, measured)
    if now.scores is None or latent:
        half = -predicted._standard_quantile(np.array((1 - level) / 2))
    else:
        half = conformal.multiplier(now.scores.cpu().numpy(), level)
    twin = tensors.ends(now, seen, np.broadcast_to(half, predicted.mean.shape))
    return predicted, *query.pair(predicted._at(-half), predicted._at(half), twin)


def exact_std_bounds(now: State, X: Any) -> tuple[Array, Array]:
    """The upper end also holds what a missing cell adds to the reported std."""
    rows = now.schema.encode(X)

    def ends(fit: Fitted) -> Array:
        if (certificate := fit.guarantee).kind == "none":
            raise GaussureError(f"There is no bracket without a certificate: {certificate.reason}.")
        lower, upper = fit.exact_variance_bounds(rows.X)
        if rows.gappy is not None:
            moments = torch.from_numpy(fit.by_chunk(rows.X, fit._moments))
            upper += fit._noise(moments, Observed(latent=True, doubt=rows.doubt(fit.mean))).numpy()
        return np.sqrt([lower, upper])

    lower, upper = now.joined(ends)
    return lower, upper


def conformal_scores(now: State, X: Any, y: Any, measured: Measured, force: bool) -> Array:
    rows = intake.more(now, X, y, measured)[1]
    if not force:
        conformal.need_unseen(memory.seen(now, rows))
    seen = _observed(now, Encoded(rows.X), False, Measured(rows.weight, rows.known, rows.exposure))
    doubts = np.zeros(len(now.fits)) if rows.doubt is None else rows.doubt.T
    pairs = zip(now.fits, doubts, strict=True)
    each = [fit.distribution(rows.X, seen(fit)._replace(doubt=doubt)) for fit, doubt in pairs]
    return conformal.scores(rows.y if len(each) > 1 else rows.y[:, 0], Several.of(each))


@guarded
class Functions:
    """Whole functions drawn from a posterior, as `sample_functions` returns them.

    Attributes:
        rank: the size of their finite prior basis.

    >>> from gaussure import GPRegressor
    >>> gp = GPRegressor("RBF", optimize=False).fit([[0], [1], [2]], [1, 3, 2])
    >>> f = gp.sample_functions(4)
    >>> f([[0.5], [1.5]]).shape
    (4, 2)
    """

    def __init__(self, state: State, count: int, seed: int) -> None:
        self._state = state
        self._draws: list[Draws] = [
            fit.draws(count, seed + 2 * j) for j, fit in enumerate(state.fits)
        ]
        self.rank = self._draws[0].rank

    def __call__(self, X: Any) -> Any:
        """Their values at the n rows of X, of shape (count, n) and in y's units."""
        return Query.of(self._state, X).each(lambda j, _, x: self._draws[j].at(x)).swapaxes(0, 1)


def _predicted(
    now: State, X: Any, latent: bool, measured: Measured
) -> tuple[Query, Seen, Distribution]:
    query = Query.of(now, X)
    seen = _observed(now, query.rows, latent, measured)
    return query, seen, Several.of([fit.distribution(query.rows.X, seen(fit)) for fit in now.fits])


def _observed(now: State, rows: Encoded, latent: bool, measured: Measured) -> Seen:
    if rows.gappy is None and all(given is None for given in measured):
        return lambda fit: Observed(latent=latent)
    weight, known, exposure = measured.read(len(rows.X), now.counts)
    if weight is not None and not weight.all():
        raise GaussureError("A sample_weight of zero means infinite noise; leave that row out.")
    given = {"weight": weight, "known": known, "exposure": exposure}
    seen = Observed(latent=latent)._replace(**{k: v for k, v in given.items() if v is not None})  # type: ignore[arg-type]
    return lambda fit: seen._replace(doubt=rows.doubt(fit.mean))
