"""Stochastic variational inference (Hensman et al., 2013), with natural gradients."""

import dataclasses
from typing import Self

import torch
from torch import Tensor

from gaussure._core import linalg
from gaussure._core.data import Data, Rows, generator, spreads
from gaussure._core.linalg import normal_log_density
from gaussure._core.parameters import at_start
from gaussure.kernels._stationary import even_draws
from gaussure.methods._base import MethodTraits, Prior, Step, backward
from gaussure.methods._bases.base import FeatureMap, Features
from gaussure.methods._bases.inducing import InducingMap
from gaussure.methods._bases.pivots import choose_points
from gaussure.methods._finite import FiniteMethod

_RATE = 0.05


class NaturalGradient:
    """A minibatch's share of the evidence lower bound, for any finite basis.

    q(weights) is normal with precision I + G and mean (I + G)⁻¹b. A natural-gradient step
    moves G and b toward the batch's own sufficient statistics.
    """

    def __init__(self, rows: int, seed: int) -> None:
        self.rows, self.random, self.count = rows, generator(seed), 0

    def __call__(self, prior: Prior, rows: Rows) -> Tensor:
        batch, basis = rows.all(), prior.basis.redrawn(self.random)
        features = Features.of(prior.kernel, basis)
        phi = features(batch.X)
        missed = features.residual(batch.X, phi)
        if not self.count:
            self.gram = phi.new_zeros(basis.rank, basis.rank)
            self.projection = phi.new_zeros(basis.rank)
            self._step(prior, batch, phi, missed)
        expected, divergence = self._step(prior, batch, phi, missed)
        value = expected - (divergence + basis.divergence()) * len(rows) / self.rows
        backward((value, torch.ones_like(value)))
        return value.detach()

    def _step(
        self, prior: Prior, batch: Data, phi: Tensor, missed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The expected log likelihood and KL(q ‖ prior) under the q that it then moves on from."""
        factor = linalg.cholesky(linalg.shifted(self.gram, 1.0))
        inverse = linalg.inverse(factor)
        weights = inverse @ self.projection
        # The spread has its gradient 2 M⁻¹φ from one product, which also gives its value.
        solved = phi.detach() @ inverse
        variance = torch.linalg.vecdot(2 * phi - phi.detach(), solved) + missed
        mean = phi @ weights
        sizes = inverse.trace() + weights @ weights - len(weights)
        divergence = (sizes + linalg.log_determinant(factor)) / 2

        noise = prior.noise(batch).expand_as(batch.y)
        precision = 1 / noise.detach()
        self.count += 1
        share = len(batch.y) / self.rows
        rate = max(1 / self.count, share, _RATE)
        scaled = phi.detach() * precision.sqrt()[:, None]
        self.gram.lerp_(linalg.cross_product(scaled) / share, rate)
        self.projection.lerp_((precision * batch.y) @ phi.detach() / share, rate)
        return normal_log_density(batch.y - mean, noise, variance).sum(), divergence


class Variational(FiniteMethod, tag="Variational"):
    """SVGP: `rank` inducing points, trained on minibatches.

    Each step moves the posterior of the inducing values by its natural gradient, and the kernel,
    the likelihood and (unless `learn=False`) the points by AdamW. A step costs the same for any
    number of rows. Full passes then take the posterior to its optimum, which for Gaussian noise
    is that of `Inducing`. An unset rank is 256, or 64 behind a network.

    >>> Variational(rank=500)
    Variational(rank=500)
    """

    _: dataclasses.KW_ONLY
    learn: bool = True
    _holds_rows = True
    _traits = MethodTraits(epochs=40, stateful=True, streams=True)

    def _resolved(self, columns: int, learned: bool) -> Self:
        return self._with(rank=self.rank or (64 if learned else 256))

    def _basis(self, prior: Prior, rows: Rows, rank: int, seed: int) -> InducingMap:
        # Among few rows the pivots follow the data's density; among all, its outliers.
        return choose_points(prior, rows.sample(2 * rank, seed) if self.learn else rows, rank, seed)

    def _with_own_parameters(self, prior: Prior, rows: Rows, seed: int, learned: bool) -> Prior:
        spread = spreads(rows)[1]
        basis: FeatureMap
        if learned:
            # A new network's outputs are bunched. They will spread to meet these points.
            spread = torch.ones_like(spread)
            uniform = even_draws(self._size(rows), rows.columns, seed).to(rows.device)
            basis = InducingMap(torch.special.ndtri(uniform))
        else:
            basis = self._placed(at_start(prior), rows, seed)
        # Adam's steps are small.
        return prior._with(basis=basis.learnable(0.2 * spread * self.learn))

    def _stepping(self, rows: Rows, seed: int) -> Step:
        return NaturalGradient(len(rows), seed)
