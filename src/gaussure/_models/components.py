"""The terms of a sum of kernels, each with its own posterior."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaussure._core.data import Array, Marginals
from gaussure._models.gp import GP
from gaussure.kernels import Kernel
from gaussure.kernels._combination import Combination, Sum
from gaussure.kernels._effects import WithEffects

Components = dict[str, Array]  # each a mean and a variance, (2, n)


class _Alone(WithEffects):
    """The field, or else the effects, on rows that have both."""

    only_effects: bool = False

    def gram(self, a: Tensor, b: Tensor) -> Tensor:
        (a, left), (b, right) = self.split(a), self.split(b)
        return left @ right.mT if self.only_effects else self.field.gram(a, b)

    def diagonal(self, a: Tensor) -> Tensor:
        a, effects = self.split(a)
        return effects.square().sum(1) if self.only_effects else self.field.diagonal(a)


def in_own_units(
    terms: Mapping[str, Any], inverse: Callable[..., Any], slope: Callable[..., Any]
) -> Components:
    """Under a warp, each term is what it adds to the target once the earlier ones are there."""
    total, before, converted = 0.0, 0.0, {}
    for name, (mean, variance) in terms.items():
        total = total + mean
        converted[name] = np.stack([inverse(total) - before, variance.clip(0) * slope(total) ** 2])
        before = inverse(total)
    return converted


@torch.no_grad()
def of_gp(gp: GP, x: Tensor) -> Components:
    terms = {name: torch.stack(f[:2]).numpy(force=True) for name, f in _latent(gp, x).items()}
    if (warp := gp.warp) is None:
        return terms
    return in_own_units(
        terms,
        lambda z: warp.inverse(torch.tensor(z)).numpy(),
        lambda z: warp.log_slope(torch.tensor(z)).exp().numpy(),
    )


def _latent(gp: GP, x: Tensor) -> dict[str, Marginals]:
    """They add up to its latent function. The first is the mean function."""
    z, posterior, level = gp.embed(x), gp.posterior, gp.mean_function(x)
    whole = posterior.prior.kernel
    effects = whole.effects if isinstance(whole, WithEffects) else 0
    field = whole.field if isinstance(whole, WithEffects) else whole
    if not isinstance(field, Sum):
        f = posterior.marginals(z)
        return {_name(gp.own_kernel): Marginals(f.mean + level, f.variance)}
    mean = (
        posterior.part(-1, _Alone(field, effects, True), z)
        if effects
        else Marginals(0 * level, 0 * level)
    )
    terms = {"mean": Marginals(mean.mean + level, mean.variance)}
    names = _numbered([*map(_name, getattr(gp.own_kernel, "parts", field.parts))])
    for place, (name, part) in enumerate(zip(names, field.parts, strict=True)):
        alone: Kernel = field._with(parts=(part,))
        terms[name] = posterior.part(place, _Alone(alone, effects) if effects else alone, z)
    return terms


def mixed(weights: Sequence[float], members: Sequence[Components]) -> Components:
    """The moments over those members which have the same terms as the first."""
    pairs = [(w, m) for w, m in zip(weights, members, strict=True) if [*m] == [*members[0]]]
    terms = {}
    for name in members[0]:
        means, variances = np.stack([m[name] for _, m in pairs], 1)
        shares = np.array([w for w, _ in pairs]) / sum(w for w, _ in pairs)
        mean = shares @ means
        terms[name] = np.stack([mean, shares @ (variances + (means - mean) ** 2)])
    return terms


def _name(kernel: Kernel) -> str:
    if isinstance(kernel, Combination):
        return f" {kernel._symbol} ".join(map(_name, kernel.parts))
    columns = f"({', '.join(map(str, kernel.columns))})" if kernel.columns else ""
    return type(kernel).__name__ + columns


def _numbered(names: list[str]) -> list[str]:
    counts = collections.Counter(names)
    return [f"{n} {names[: i + 1].count(n)}" if counts[n] > 1 else n for i, n in enumerate(names)]
