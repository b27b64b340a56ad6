"""Random functions from the prior, which posteriors then correct."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gaussure._core.answers import Draws
from gaussure._core.data import Rows, spreads
from gaussure._core.errors import warn
from gaussure.kernels import Brownian, Growth, Kernel, Matern, Season, Sloped, Steps, Trend
from gaussure.kernels._combination import Combination, Sum
from gaussure.kernels._effects import WithEffects
from gaussure.kernels._laplacian import Laplacian
from gaussure.kernels._response import Response, Volatile
from gaussure.kernels._stationary import even_draws, half_normal
from gaussure.kernels._tasks import Differentiated, OverOutputs
from gaussure.methods._base import Prior
from gaussure.methods._bases.base import Features
from gaussure.methods._bases.fourier import FourierMap
from gaussure.methods._bases.pivots import choose_points
from gaussure.methods._group_draws import by_group

PRIOR_RANK = 2048
# A rough posterior over several columns varies by few of its frequencies, which tie rows by chance.
_ROUGH_RANK = 4 * PRIOR_RANK
_DRIFT_WAVES = 64  # for each weight that drifts


def normal(rows: int, count: int, random: torch.Generator, like: Tensor) -> Tensor:
    return torch.randn(rows, count, generator=random, dtype=like.dtype).to(like.device)


def _basis_weights(rank: int, count: int, random: torch.Generator, like: Tensor) -> Tensor:
    """Standard normals by the million, which single precision draws eight times as quickly."""
    return torch.randn(rank, count, generator=random, dtype=torch.float32).to(like)


def prior_draws(kernel: Kernel, near: Tensor, count: int, random: torch.Generator) -> Draws:
    """Draws from a finite basis of the kernel, which serves best around the rows `near`."""
    seed = int(torch.randint(2**31, (), generator=random))
    if grouped := by_group(
        kernel, near.shape[1], seed, lambda k, g: prior_draws(k, near, count, g)
    ):
        return grouped
    if isinstance(kernel, Sum):
        terms = [(p, prior_draws(p, p._pick(near), count, random)) for p in kernel.parts]
        return Draws(
            lambda X: torch.stack([draws.at(p._pick(X)) for p, draws in terms]).sum(0),
            sum(draws.rank for _, draws in terms),
        )
    if isinstance(kernel, WithEffects):
        field, split = prior_draws(kernel.field, kernel.split(near)[0], count, random), kernel.split
        slopes = normal(kernel.effects, count, random, near)
        return Draws(lambda X: field.at(split(X)[0]) + split(X)[1] @ slopes, field.rank)
    if isinstance(kernel, OverOutputs):
        return _of_outputs(kernel, near, count, random)
    if isinstance(kernel, Differentiated):
        return _with_derivatives(kernel, near, count, random)
    if isinstance(kernel, Sloped):
        field = prior_draws(kernel.base, near, count, random)
        stds = kernel._weighted(near.new_ones(near.shape[1])).sqrt()
        slopes = stds[:, None] * normal(len(stds), count, random, near)
        return Draws(lambda X: field.at(X) + X @ slopes, field.rank)
    if isinstance(kernel, Brownian | Trend):
        return _wandering(kernel, near, count, random)
    if isinstance(kernel, Season | Response):
        return _drifting(kernel, near, count, random)
    if isinstance(kernel, Volatile):
        steady = Matern(0.5)._with(lengthscale=kernel.lengthscale, variance=kernel.variance)
        field = prior_draws(steady, near[:, :1], count, random)
        return Draws(lambda X: kernel._features(X) * field.at(X[:, :1]), field.rank)
    if isinstance(kernel, Steps | Growth):
        sizes = kernel.variance.sqrt() * normal(
            kernel._features(near).shape[1], count, random, near
        )
        return Draws(lambda X: kernel._features(X) @ sizes, len(sizes))
    if kernel._has_spectrum:
        rank = _ROUGH_RANK if _has_cusp(kernel) and near.shape[1] > 1 else PRIOR_RANK
        fine = _finely(kernel)
        features = Features.of(fine, FourierMap.draw(fine, near, rank, seed))
    else:
        features = pivoted_features(kernel, _surrounded(near, random), PRIOR_RANK // 2)
    weights = _basis_weights(features.basis.rank, count, random, near)

    def values(X: Tensor) -> Tensor:
        phi = features(X)
        if (features.residual(X, phi) > 0.01 * kernel.diagonal(X)).any():
            warn(
                f"The prior basis of rank {len(weights)} misses over 1% of the variance at some "
                "of these rows, so the draws vary too little there."
            )
        return phi @ weights

    return Draws(lambda X: torch.cat([values(part) for part in X.split(512)]), len(weights))


def _of_outputs(kernel: OverOutputs, near: Tensor, count: int, random: torch.Generator) -> Draws:
    """Outputs mix independent draws of each source, and of the planes."""
    near, _ = kernel._split(near)
    sources, planes = kernel._recipe
    fields = [
        prior_draws(own._head, own._pick(near), count * mixing.shape[1], random)
        for own, mixing in sources
    ]
    weights = normal(len(planes) * (near.shape[1] + 1), count, random, near)

    def at(rows: Tensor) -> Tensor:
        X, tasks = kernel._split(rows)
        values = kernel._plane_features(planes, rows) @ weights
        for (own, mixing), field in zip(sources, fields, strict=True):
            functions = field.at(own._pick(X)).view(len(X), -1, count)
            values = values + (mixing[tasks][..., None] * functions).sum(1)
        return values

    return Draws(at, sum(field.rank for field in fields))


def _with_derivatives(
    kernel: Differentiated, near: Tensor, count: int, random: torch.Generator
) -> Draws:
    """Derivatives are central differences of one draw of the base."""
    near, _ = kernel._split(near)
    base = kernel.base
    field = prior_draws(base._head, base._pick(near), count, random)
    white = normal(near.shape[1] + 1, count, random, near)

    def f(X: Tensor) -> Tensor:
        return field.at(base._pick(X))

    def at(rows: Tensor) -> Tensor:
        X, tasks = kernel._split(rows)
        directions = kernel.directions(tasks, X)[:, 1:]
        lengths = 1e-5 * near.std(0, correction=0).clamp_min(1e-100)
        steps = directions.sign() * lengths
        differences = (f(X + steps) - f(X - steps)) / (2 * steps.sum(1, True)).clamp_min(1e-300)
        slopes = differences * directions.sum(1, True)
        return slopes.where(tasks[:, None] > 0, f(X) + kernel.level**0.5 * white[0])

    return Draws(at, field.rank)


def _waves(
    kernel: Brownian | Trend | Season | Response, times: Tensor, count: int, random: torch.Generator
) -> Callable[[Tensor], Tensor]:
    """Returns 2 × `count` features of times (n, 1), for the kernel's integral from its origin.

    They are waves that spread evenly over twelve decades of frequency.
    """
    places = (torch.arange(count) + torch.rand(count, generator=random, dtype=times.dtype)) / count
    span = (times - kernel.origin).abs().max().clamp_min(1e-100)
    frequencies = 10 ** (12 * places.to(times.device) - 5) / span
    power = 12 * math.log(10) / count / math.pi / frequencies
    if isinstance(kernel, Trend):
        power = power * 2 * kernel.lengthscale / (1 + (frequencies * kernel.lengthscale) ** 2)
    heights = power.sqrt().repeat(2)

    def features(X: Tensor) -> Tensor:
        age = X - kernel.origin
        phases = (age if isinstance(kernel, Brownian) else age.clamp_min(0)) * frequencies
        return torch.cat([phases.sin(), 2 * (phases / 2).sin().square()], 1) * heights

    return features


def _wandering(
    kernel: Brownian | Trend, near: Tensor, count: int, random: torch.Generator
) -> Draws:
    features = _waves(kernel, near, PRIOR_RANK // 2, random)
    weights = kernel.variance.sqrt() * _basis_weights(PRIOR_RANK, count, random, near)
    return Draws(lambda X: features(X) @ weights, PRIOR_RANK)


def _drifting(
    kernel: Season | Response, near: Tensor, count: int, random: torch.Generator
) -> Draws:
    """Returns sums of the kernel's features, each of whose weights follows Brownian motion."""
    waves = _waves(kernel, near[:, :1], _DRIFT_WAVES, random)
    _, variances, _ = kernel._weighted(near[:1])
    rate = (kernel.drift / kernel._length).sqrt()
    weights = _basis_weights(len(variances) * (2 * _DRIFT_WAVES + 1), count, random, near)
    weights = weights.view(len(variances), -1, count)

    def at(X: Tensor) -> Tensor:
        paths = torch.nn.functional.pad(rate * waves(X[:, :1]), (0, 1), value=1)
        features, _, _ = kernel._weighted(X)
        terms = zip((features * variances.sqrt()).mT, weights, strict=True)
        return sum((f[:, None] * (paths @ w) for f, w in terms), 0 * paths[:, :1])

    return Draws(at, weights[..., 0].numel())


class _FineMatern(Matern):
    """Frequencies by importance sampling, so that every short distance has some of its own.

    A rough function owes its small steps to rare, high frequencies. Half of the draws are at the
    quantiles t^p of the mixing distribution, which spreads them over many octaves.
    """

    def _draws(self, count: int, columns: int, seed: int) -> Any:
        uniform, power = even_draws(count, columns + 1, seed), 8 * self.nu
        level = 2 * uniform[:, -1]
        quantile = (level % 1).clamp_min(1e-2).pow(power).where(level > 1, level)
        weights = 1 / (1 + quantile ** (1 / power - 1) / power)
        directions = half_normal(uniform[:, :-1])
        return directions * self._radii(quantile[:, None]), weights / weights.sum()

    def _spectrum(self, draws: Any) -> tuple[Tensor, Tensor]:
        return draws[0] / self.lengthscale, self.variance * draws[1]


class _FineLaplacian(Laplacian):
    """The same for a product over the columns. Half of the draws go far out in one of them."""

    def _draws(self, count: int, columns: int, seed: int) -> Any:
        uniform, power = even_draws(count, columns + 1, seed), 4
        signed = 2 * uniform[:, :-1] - 1
        tails = signed.abs().clamp_min(1e-2)  # the chance of a higher frequency
        is_far = (2 * columns * uniform[:, -1:]).long() == torch.arange(columns)
        tails = tails.pow(power).where(is_far, tails)
        weights = 1 / (1 + (tails ** (1 / power - 1) / power).mean(1))
        return signed.sign() / (torch.pi / 2 * tails).tan(), weights / weights.sum()

    def _spectrum(self, draws: Any) -> tuple[Tensor, Tensor]:
        return draws[0] / self.lengthscale, self.variance * draws[1]


_FINE: dict[type, Kernel] = {Matern: _FineMatern(), Laplacian: _FineLaplacian()}


def _has_cusp(kernel: Kernel) -> bool:
    return isinstance(kernel, Laplacian) or (isinstance(kernel, Matern) and kernel.nu == 0.5)


def _finely(kernel: Kernel) -> Kernel:
    if isinstance(kernel, Combination):
        return kernel._with(parts=tuple(map(_finely, kernel.parts)))
    return _FINE[type(kernel)]._with(**vars(kernel)) if type(kernel) in _FINE else kernel


def pivoted_features(kernel: Kernel, X: Tensor, rank: int) -> Features:
    """Inducing features among the rows X. At full rank they are exact there."""
    prior = Prior(kernel, X.new_ones(()))
    return Features.of(kernel, choose_points(prior, Rows.of(X), rank, seed=0))


def _surrounded(X: Tensor, random: torch.Generator) -> Tensor:
    """The rows, and a wider cloud around them, for kernels that have no spectrum."""
    centre, spread = spreads(Rows.of(X))
    return torch.cat([X, centre + 3 * spread * normal(PRIOR_RANK, X.shape[1], random, X)])
