"""A user's own likelihood, as a torch distribution of y for each value of the function."""

import dataclasses

import torch
from torch import Tensor
from torch.distributions import Distribution

from gaussure._core.data import Data
from gaussure._core.errors import GaussureError
from gaussure._core.parameters import Hyper, hyper
from gaussure._core.values import fields_of
from gaussure.likelihoods._distributions.mixed import crossing
from gaussure.likelihoods._links import Linked

REACH = 30.0  # f is held within ± this, where exp and the sigmoid still tell values apart


class Family(Linked):
    """The base of your own likelihood for `GPRegressor`: y follows `distribution(f + e)`.

    The kernel is that of f. e is normal and differs in each row; its `variance` is fitted, and
    `laplace` chooses the approximation, as in `Poisson`. An exposure adds its log to f. A
    subclass's own fields are settings, which are not fitted.

    >>> from torch import distributions
    >>> class Waiting(Family):
    ...     def distribution(self, f):
    ...         return distributions.Exponential(rate=(-f).exp())
    >>> Waiting(variance=0.1)
    Waiting(variance=0.1)
    """

    _: dataclasses.KW_ONLY
    variance: Hyper = hyper("noise")
    _size = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        name = type(self).__name__
        if sum("role" in field.metadata for field in fields_of(self)) > 1:
            raise GaussureError(f"{name} can fit only its variance; make the rest plain fields.")

    def distribution(self, f: Tensor) -> Distribution:
        """A continuous torch distribution of y for each element of f, which lies within ±30.

        It needs `log_prob`, `cdf`, `mean` and `variance`. The mean must rise with f, and the log
        density be concave in f.
        """
        raise GaussureError(f"{type(self).__name__} must define distribution(self, f).")

    def _given(self, f: Tensor) -> Distribution:
        return self.distribution(f.clamp(-REACH, REACH))

    def _log_density(self, y: Tensor, f: Tensor) -> Tensor:
        return self._given(f).log_prob(y)

    def _guess(self, y: Tensor, f: Tensor) -> Tensor:
        """Where the mean is y. From further away, a Newton step can overshoot without limit."""
        found = crossing(lambda own: self._given(own).mean, y, -REACH, REACH)
        return found.clamp(f - 8, f + 8)

    def _level(self, batch: Data) -> Tensor:
        weight = batch.y.new_ones(len(batch.y)) if batch.weight is None else batch.weight
        shift = torch.zeros_like(weight) if batch.known is None else batch.known

        def total(level: Tensor) -> Tensor:
            return weight @ self._given(level + shift[:, None]).mean

        return crossing(total, weight @ batch.y, -REACH, REACH)

    def _check_targets(self, y: Tensor) -> None:
        name, probe = type(self).__name__, self._given(y.new_tensor([-REACH, 0, 1, REACH]))
        if not isinstance(probe, Distribution) or probe.support is None:
            raise GaussureError(f"{name}'s distribution must be a torch distribution.")
        try:
            means, _, _ = probe.mean, probe.variance, probe.cdf(probe.mean)
        except NotImplementedError:
            means = None
        if means is None or probe.support.is_discrete:
            raise GaussureError(
                f"{name}'s distribution must be continuous, with a cdf, a mean and a variance, "
                f"and {type(probe).__name__} is not; for counts, use Poisson."
            )
        if means.shape != (4,) or not (means.diff() > 0).all():
            raise GaussureError(f"The mean of {name}'s distribution must rise with each f.")
        own = self._given(torch.zeros_like(y))
        inside = probe.support.check(y)
        if (bad := ~(inside & own.log_prob(y.where(inside, own.mean)).isfinite())).any():
            raise GaussureError(f"{name} has no density at the target {float(y[bad][0]):g}.")
        if (y < means[0]).all() or (y > means[-1]).all():
            raise GaussureError(
                f"{name}'s mean reaches from {float(means[0]):g} to {float(means[-1]):g}, and the "
                "targets lie beyond; give y in other units."
            )
