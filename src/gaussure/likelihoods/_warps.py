"""A model of a warped target, answering in the target's own units."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaussure._core.data import Array, Data, Marginals
from gaussure._core.errors import GaussureError
from gaussure._core.linalg import root
from gaussure.likelihoods._base import Likelihood, Moments, Observed, Traits, hermite_nodes, mehler
from gaussure.likelihoods._distribution import Distribution
from gaussure.likelihoods._log import Exponentiated

_Z = torch.linspace(-7.5, 7.5, 61, dtype=torch.float64)
_WEIGHTS = (-_Z.square() / 2).softmax(0)


class Warp(NamedTuple):
    """z is log y, or the logit of a share. Above a `knee` the log goes on along its tangent."""

    kind: str
    knee: float | None = None

    @property
    def exponential(self) -> bool:
        return self.kind == "log" and self.knee is None

    def holds(self, y: Tensor) -> Tensor:
        return (y > 0) & ((y < 1) | (self.kind == "log"))

    def forward(self, y: Tensor) -> Tensor:
        if self.knee is None:
            return y.log() if self.kind == "log" else y.logit()
        return y.clamp_max(self.knee).log() + (y / self.knee - 1).clamp_min(0)

    def inverse(self, z: Tensor) -> Tensor:
        if self.knee is None:
            return z.exp() if self.kind == "log" else z.sigmoid()
        past = z - np.log(self.knee)
        return self.knee * (past.clamp_max(0).exp() + past.clamp_min(0))

    def log_slope(self, z: Tensor) -> Tensor:
        """Of y in z."""
        if self.kind == "logit":
            return -z.abs() - 2 * (-z.abs()).exp().log1p()
        return z if self.knee is None else z.clamp_max(np.log(self.knee))

    def log_jacobian(self, z: Tensor) -> float:
        """What turns a log density of all these z into that of their y."""
        return -float(self.log_slope(z).sum())

    def variance(self, variance: Tensor, z: Tensor) -> Tensor:
        """A variance in y's units, on the warped scale near z."""
        return (variance * (-2 * self.log_slope(z)).clamp_max(400).exp()).log1p()

    def rows(self, data: Data, expected: Tensor | None = None) -> Data:
        """Known errors are measured against the `expected` z, so that low rows count no less."""
        if not (inside := self.holds(data.y)).all():
            where = "above zero" if self.kind == "log" else "between 0 and 1"
            raise GaussureError(
                f"A {self.kind} scale needs every target {where}, and one is "
                f"{float(data.y[~inside][0]):g}; leave that row out, or fit with "
                "target_transform='none'."
            )
        z = self.forward(data.y)
        if data.noise is None:
            return data._replace(y=z)
        noise = self.variance(data.noise, z if expected is None else expected)
        # An error of mean zero in y lowers its log by half of its variance.
        return data._replace(
            y=z if expected is None or self.kind != "log" else z + noise / 2, noise=noise
        )


class WarpedScale(Likelihood):
    """The warped y follows `base`. Its moments are those that a normal `base` would give."""

    base: Likelihood
    warp: Warp
    unbiased: bool  # whether a stated error leaves the mean of y alone

    _traits = Traits()

    def _warped(self, f: Marginals, observed: Observed) -> tuple[Marginals, Observed]:
        """With the variances, which are in y's units, on the warped scale."""
        for name in "noise", "imputation":
            if isinstance(variance := getattr(observed, name), Tensor):
                observed = observed._replace(**{name: self.warp.variance(variance, f.mean)})  # type: ignore[arg-type]
        if self.unbiased and self.warp.kind == "log" and not observed.latent:
            f = f._replace(mean=f.mean - observed.noise / 2)
        return f, observed

    def _predictive(self, f: Marginals, observed: Observed) -> Distribution:
        base = self.base._predictive(*self._warped(f, observed))
        if self.warp.exponential:
            return Exponentiated.of(base)
        mean, std = self._moments(f, observed)
        return _Unwarped(mean.numpy(), std.numpy(), base, self.warp)

    def _moments(self, f: Marginals, observed: Observed) -> Moments:
        centre, std = self.base._moments(*self._warped(f, observed))
        if self.warp.exponential:
            variance = std.square().clamp_max(100)
            mean = (centre + variance / 2).clamp_max(600).exp()
            return Moments(mean, mean * root(variance.expm1()))
        parts = []
        for middle, spread in zip(centre.split(4096), std.split(4096), strict=True):
            y = self.warp.inverse(middle[:, None] + spread[:, None] * _Z.to(spread))
            mean = y @ (weights := _WEIGHTS.to(y))
            parts.append((mean, root((y - mean[:, None]).square() @ weights)))
        return Moments(*map(torch.cat, zip(*parts, strict=True)))

    def _function(self, f: Tensor) -> Tensor:
        return self.warp.inverse(f)

    def _interval(self, f: Marginals, observed: Observed, half: Tensor) -> tuple[Tensor, Tensor]:
        lower, upper = self.base._interval(*self._warped(f, observed), half)
        return self.warp.inverse(lower), self.warp.inverse(upper)

    def _covariance(self, f: Marginals, joint: Tensor, observed: Observed) -> Tensor:
        mean, std = self._moments(f, observed)
        f, observed = self._warped(f, observed)
        joint = self.base._covariance(f, joint, observed)
        if self.warp.exponential:
            return joint.clamp_max(100).expm1() * mean * mean[:, None]
        whole = mehler(self.warp.inverse(hermite_nodes(f.mean, joint.diagonal())), joint)
        return whole.diagonal_scatter(std.square())


@dataclass(frozen=True, eq=False, repr=False)
class _Unwarped(Distribution):
    base: Distribution
    warp: Warp

    def _forward(self, y: Array) -> tuple[Array, Any]:
        """z, and whether y is possible."""
        given = torch.tensor(y)
        z = self.warp.forward(given.clamp(0, 1 if self.warp.kind == "logit" else None))
        return z.clamp(-1e50, 1e50).numpy(), self.warp.holds(given).numpy()

    def _log_prob(self, y: Array) -> Array:
        z, inside = self._forward(y)
        slope = self.warp.log_slope(torch.tensor(z)).numpy()
        return np.where(inside, self.base._log_prob(z) - slope, -np.inf)

    def _cdf(self, y: Array) -> Array:
        z, inside = self._forward(y)
        return np.where(inside, self.base._cdf(z), y > 0)

    def _standard_quantile(self, q: Array) -> Array:
        return self.base._standard_quantile(q)

    def _standard(self, y: Array) -> Array:
        z, inside = self._forward(y)
        return np.where(inside, self.base._standard(z), np.copysign(np.inf, z))

    def _at(self, z: Any) -> Array:
        return self.warp.inverse(torch.tensor(self.base._at(z))).numpy()
