"""A user's own likelihood, as a torch distribution of y for each value of the function."""

import dataclasses
from typing import Any

from torch import Tensor
from torch.distributions import Distribution

from gaussure._core.data import Data
from gaussure._core.errors import GaussureError
from gaussure._core.parameters import Hyper, hyper
from gaussure.likelihoods._linked import REACH, Linked, log_exposure


class Family(Linked):
    """The base of your own likelihood for `GPRegressor`: y follows `distribution(f + e)`.

    The kernel is that of f. e is normal and differs in each row; its `variance` is fitted, and
    `laplace` chooses the approximation, as in `Poisson`. An exposure adds its log to f. A field
    that is declared with `gaussure.kernels.hyper` is fitted too, and any other is a setting.

    >>> from torch import distributions
    >>> class Waiting(Family):
    ...     def distribution(self, f):
    ...         return distributions.Exponential(rate=(-f).exp())
    >>> Waiting(variance=0.1)
    Waiting(variance=0.1)
    """

    _: dataclasses.KW_ONLY
    variance: Hyper = hyper("noise")

    def distribution(self, f: Tensor) -> Distribution:
        """A torch distribution of y for each element of f, which lies within ±30.

        It needs `log_prob`, `mean` and `variance`, and a `cdf` unless it is over whole numbers from
        0 up. The mean must rise with f, and the log density be concave in f. Fitted fields are
        float64 tensors here.
        """
        raise GaussureError(f"{type(self).__name__} must define distribution(self, f).")

    def _given(self, f: Tensor, exposure: Any) -> Distribution:
        return self.distribution((f + log_exposure(exposure)).clamp(-REACH, REACH))

    def _check(self, data: Data) -> None:
        name, y = type(self).__name__, data.y
        probe = self._given(y.new_tensor([-REACH, 0, 1, REACH]), 1.0)
        if not isinstance(probe, Distribution) or probe.support is None:
            raise GaussureError(f"{name}'s distribution must be a torch distribution.")
        try:
            means, _, discrete = probe.mean, probe.variance, probe.support.is_discrete
            _ = discrete or probe.cdf(means)
        except NotImplementedError:
            raise GaussureError(
                f"{name}'s distribution needs a mean, a variance and, unless it is discrete, a "
                f"cdf; {type(probe).__name__} lacks one."
            ) from None
        if means.shape != (4,) or not (means.diff() > 0).all():
            raise GaussureError(f"The mean of {name}'s distribution must rise with each f.")
        inside = probe.support.check(y[:, None]).all(1)
        safe = y.where(inside, means[1].round() if discrete else means[1])
        if (bad := ~(inside & self._given(0 * y, 1.0).log_prob(safe).isfinite())).any():
            raise GaussureError(f"{name} has no density at the target {float(y[bad][0]):g}.")
        if not discrete and ((y < means[0]) | (y > means[-1])).double().mean() > 0.25:
            raise GaussureError(
                f"{name}'s mean reaches from {float(means[0]):g} to {float(means[-1]):g}, and many "
                "targets lie beyond; give y in other units."
            )
