"""One GP for each arm, on a basis that they share."""

import functools
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gaussure._core import linalg
from gaussure._core.data import Data, Rows
from gaussure._core.devices import quiet_blas
from gaussure._core.parameters import Parameter, Role, at_start, map_parameters
from gaussure._core.run import Run
from gaussure._core.values import Value
from gaussure._training.full_batch import ascend
from gaussure._training.scales import scales_of
from gaussure.kernels import Kernel
from gaussure.likelihoods import Gaussian
from gaussure.methods import Exact
from gaussure.methods import _weight_space as weight_space
from gaussure.methods._base import Method, Objective, Prior
from gaussure.methods._bases.fourier import FourierMap

_TRAINING_ROWS = 400  # of an arm
_ITERATIONS = 25
# How far an unset hyperparameter may move from its start. A few pulls can look like pure noise,
# or like none, and a bandit that believed either would stop exploring.
_RANGES: dict[Role, tuple[float, float]] = {
    "length": (0.02, 10),
    "variance": (0.1, 10),
    "noise": (2, 20),
}


class Arms(Value, tag="Arms"):
    """A reward is `level` + φ(x)·w. Unlike other values, this one's tensors change in place."""

    kernel: Kernel
    basis: FourierMap
    level: float
    offset: float  # the prior std of an arm's own level, which is the last feature
    noise: float
    means: Tensor  # (arms, rank + 1), of w
    roots: Tensor  # (arms, rank + 1, rank + 1); the covariance of w is root rootᵀ
    swings: Tensor  # like `means`: a draw of w, less its mean

    @classmethod
    def fitted(
        cls, kernel: Kernel, rank: int, count: int, pulls: Data, arm: Tensor, seed: int
    ) -> Self:
        """Trains the kernel and conditions on `pulls`, whose rewards must not all be equal."""
        level, offset = float(pulls.y.mean()), float(pulls.y.std(correction=0))
        pulls = Data(kernel._embed(pulls.X), pulls.y - level)
        each = [pulls.take(arm == a) for a in range(count)]
        model, basis = _trained(kernel._head, rank, offset, pulls, each, seed)
        means, roots = pulls.X.new_zeros(count, rank + 1), pulls.X.new_zeros(count, *[rank + 1] * 2)
        noise = model.likelihood.variance
        kernel = kernel._with_head(model.kernel)
        arms = cls(kernel, basis, level, offset, float(noise), means, roots, means.clone())
        eye = torch.eye(rank + 1, dtype=torch.float64)
        for a, own in enumerate(each):
            found = weight_space.solve(
                weight_space.Statistics.of(arms._features(own.X), own.y, noise, own.y)
            )
            means[a], roots[a] = found.weights, linalg.solve_lower(found.factor, eye)
        return arms

    def _features(self, z: Tensor) -> Tensor:
        waves = self.basis.raw(self.kernel._head, z)
        return torch.nn.functional.pad(waves, (0, 1), value=self.offset)

    def features(self, x: Tensor) -> Tensor:
        """(d,) → (rank + 1,)."""
        return self._features(self.kernel._embed(x[None]))[0]

    def scores(self, x: Tensor, exploration: float) -> Tensor:
        """The drawn functions at x, less the common level."""
        phi = self.features(x)
        return self.means @ phi + exploration * (self.swings @ phi)

    def redraw(self, arm: int, random: np.random.Generator) -> None:
        white = torch.from_numpy(random.standard_normal(self.means.shape[1]))
        self.swings[arm] = self.roots[arm] @ white

    def observe(self, x: Tensor, arm: int, reward: float) -> None:
        """Potter's update of the root, which rounding cannot make indefinite. Time is rank²."""
        phi, root = self.features(x), self.roots[arm]
        half = phi @ root
        total, gain = float(half @ half) + self.noise, root @ half
        self.means[arm] += gain * ((reward - self.level - phi @ self.means[arm]) / total)
        root.addr_(gain, half, alpha=-1 / (total + (total * self.noise) ** 0.5))


class _OnBasis(Kernel):
    """The kernel that an arm's features amount to."""

    inner: Kernel
    basis: FourierMap
    offset: float

    def gram(self, a: Tensor, b: Tensor) -> Tensor:
        return self.basis.raw(self.inner, a) @ self.basis.raw(self.inner, b).mT + self.offset**2

    def diagonal(self, a: Tensor) -> Tensor:
        return self.inner.diagonal(a) + self.offset**2


class _EachArm(Method):
    """The sum of the arms' evidences on the basis, so that what it misses counts as noise.

    An arm has fewer rows than the basis has features, which makes `Exact` the cheaper form.
    """

    groups: tuple[Rows, ...]
    basis: FourierMap
    offset: float

    def _objective(self, model: Prior, rows: Rows, seed: int) -> Objective:
        finite = model._with(kernel=_OnBasis(model.kernel, self.basis, self.offset))
        parts = [Exact()._objective(finite, group, seed) for group in self.groups]
        return lambda: functools.reduce(torch.add, (part() for part in parts))


def _trained(
    head: Kernel, rank: int, offset: float, pulls: Data, each: list[Data], seed: int
) -> tuple[Prior, FourierMap]:
    def confined(parameter: Parameter, role: Role) -> Parameter:
        if not parameter.guessed or role not in _RANGES:
            return parameter
        low, high = (parameter.start * end for end in _RANGES[role])
        return parameter._replace(low=low.maximum(parameter.low), high=high.minimum(parameter.high))

    scales = scales_of(Rows(pulls), 0.0, True, None)
    model = map_parameters(Prior(head._started(scales), Gaussian()._started(scales)), confined)
    groups = tuple(Rows(own).sample(_TRAINING_ROWS, seed) for own in each if len(own.y))
    basis = FourierMap.draw(at_start(model).kernel, pulls.X, rank, seed)
    method = _EachArm(groups, basis, offset)
    with quiet_blas(), torch.enable_grad():
        model = ascend(model, method, Rows(pulls), _ITERATIONS, Run(), seed, "Training")[0]
    return at_start(model), basis
