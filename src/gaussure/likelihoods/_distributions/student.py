"""A normal variable plus a Student's t, as a mixture of normals by quadrature."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from gaussure._core.data import Array
from gaussure.likelihoods._distributions.base import TINY, Distribution

MAX_DF = 100.0
_NODES = 64
_BLOCK = 2048


class Mixture(NamedTuple):
    """t is normal given a Gamma precision τ; the trapezoid rule runs over log τ."""

    weight: Array  # (..., nodes)
    variance: Array  # (..., nodes)
    edge: Array  # the τ below which there is no node

    @classmethod
    def of(cls, normal: Array, heavy: Array, df: Array) -> "Mixture":
        """From the variances of the two parts."""
        half = df[..., None] / 2
        step = 0.65 / np.sqrt(half)
        log = np.log1p(6 / np.sqrt(half) + 14 / half) - step * np.arange(_NODES)
        weight = np.exp(half * (log - np.expm1(log)))
        variance = normal[..., None] + heavy[..., None] * ((1 - 1 / half) * np.exp(-log))
        edge = np.exp(log[..., -1] - step[..., 0] / 2)
        return cls(weight / weight.sum(-1, keepdims=True), variance.clip(TINY), edge)

    def densities(self, gap: Array) -> Array:
        """Each node's weighted log density."""
        with np.errstate(over="ignore"):
            squares = gap[..., None] ** 2 / self.variance
        return np.log(self.weight) - 0.5 * (squares + np.log(2 * math.pi * self.variance))

    def cdf(self, gap: Array) -> Array:
        return (self.weight * special.ndtr(gap[..., None] / np.sqrt(self.variance))).sum(-1)


class Parts(NamedTuple):
    """The variances of the normal and the t, whose sum is the usual error.

    With a small `chance` the error is instead a normal one of variance `wide`.
    """

    normal: Array
    heavy: Array
    df: Array
    wide: Array = np.ones(())
    chance: Array = np.zeros(())

    def mixture(self) -> Mixture:
        weight, variance, edge = Mixture.of(self.normal, self.heavy, self.df)
        weight = np.broadcast_to(weight, variance.shape) * (1 - self.chance[..., None])
        chance, wide = (np.broadcast_to(a, len(weight)).clip(1e-200) for a in self[:2:-1])
        return Mixture(np.c_[weight, chance], np.c_[variance, wide], edge)


@dataclass(frozen=True, eq=False, repr=False)
class Student(Distribution):
    parts: Parts  # as shares of the whole variance

    @classmethod
    def of(cls, mean: Array, parts: Parts, stray: tuple[float, float] = (0, 0)) -> "Student":
        """`stray` is the chance of an outsize error, and the variance that it adds."""
        usual, (chance, added) = parts.normal + parts.heavy, stray
        total = (usual + chance * added).clip(1e-290)
        normal, heavy, wide = (part / total for part in (parts.normal, parts.heavy, usual + added))
        return cls(mean, np.sqrt(total), Parts(normal, heavy, parts.df, wide, np.array(chance)))

    def _by_block(self, z: Array, answer: Callable[[Mixture, Array, Parts], Array]) -> Array:
        """Answers at unit variance, in blocks that stay in cache."""
        shape = np.broadcast_shapes(z.shape, self.mean.shape)
        z = np.broadcast_to(z, shape).ravel()
        flat = [np.broadcast_to(a, shape).ravel() if a.ndim else a for a in self.parts]
        results = []
        for own in (slice(i, i + _BLOCK) for i in range(0, len(z), _BLOCK)):
            parts = Parts(*(a[own] if a.ndim else a for a in flat))
            results.append(answer(parts.mixture(), z[own], parts))
        return np.concatenate(results).reshape(shape)

    def _log_prob(self, y: Array) -> Array:
        def density(mixture: Mixture, z: Array, parts: Parts) -> Array:
            # Past the last node the normal part is negligible, and the rest has a closed form.
            df = parts.df
            width, power = (parts.heavy * (df - 2)).clip(1e-100), (df + 1) / 2
            ratio = z**2 / width
            whole = -power * np.log1p(ratio) - 0.5 * np.log(width) - special.betaln(0.5, df / 2)
            beyond = special.gammainc(power, mixture.edge * df * (1 + ratio) / 2)
            tail = whole + np.log((beyond * (1 - parts.chance)).clip(TINY))
            terms = np.c_[mixture.densities(z), tail]
            top = terms.max(1)
            return top + np.log(np.exp((terms - top[:, None]).clip(-60)).sum(1))

        z = self._standard(y).clip(-1e100, 1e100)
        return self._by_block(z, density) - np.log(self.std)

    def _cdf(self, y: Array) -> Array:
        return self._by_block(self._standard(y), lambda mixture, z, *_: mixture.cdf(z)).clip(0, 1)

    def _standard_quantile(self, q: Array) -> Array:
        def solve(mixture: Mixture, q: Array, parts: Parts) -> Array:
            # Either part alone is narrower, and Newton's steps on a convex tail never overshoot.
            tail = np.minimum(q, 1 - q)
            start = (tail / (1 - parts.chance)).clip(max=0.5)
            z = np.minimum(
                special.ndtri(start) * np.sqrt(parts.normal),
                special.stdtrit(parts.df, start) * np.sqrt(parts.heavy * (1 - 2 / parts.df)),
            )
            for _ in range(100):
                slope = np.exp(mixture.densities(z).clip(-600)).sum(-1)
                step = (mixture.cdf(z) - tail).clip(0) / slope
                z = z - step
                if np.all(step < 1e-6 * (1e-9 - z)):
                    break
            return np.where(q < 0.5, z, -z)

        return self._by_block(q, solve)

    def _crps(self, y: Array) -> Array:
        def score(mixture: Mixture, z: Array, _: Parts) -> Array:
            """E|X − y| − ½ E|X − X'|."""
            weight, variance = mixture.weight, mixture.variance
            ratio = z[:, None] / np.sqrt(2 * variance)
            near = np.sqrt(2 * variance / math.pi) * np.exp(-(ratio**2).clip(max=600))
            error = (weight * (near + z[:, None] * special.erf(ratio))).sum(1)
            apart = sum(
                w * np.einsum("ij,ij->i", weight, np.sqrt(variance + v[:, None]))
                for w, v in zip(weight.T, variance.T, strict=True)
            )
            return error - apart / math.sqrt(2 * math.pi)

        z = self._standard(y)
        within = z.clip(-1e12, 1e12)
        return self._by_block(within, score) * self.std + np.abs(y - self.mean) * (z != within)
