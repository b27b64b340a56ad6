"""One engine for every finite basis: sums over rows, and their adjoints by formula.

With each row of Φ and y divided by its noise standard deviation, G = ΦᵀΦ, b = Φᵀy,
M = I + G and w = M⁻¹b. Only one chunk of Φ exists at a time.
"""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from gaussure import _linalg as linalg
from gaussure._bases.base import FeatureMap, Features, whiten
from gaussure._methods.base import push
from gaussure._model import Model
from gaussure._rows import Batch, Rows, chunk_rows
from gaussure._values.value import Value, items_of


class Sums(Value):
    """All that a finite-basis model needs of its rows. They add across chunks."""

    gram: Tensor  # G
    projection: Tensor  # b
    square: Tensor  # yᵀy
    log_noise: Tensor  # Σ log 2π noiseᵢ
    prior: Tensor  # Σ k(xᵢ, xᵢ) / noiseᵢ

    @classmethod
    def of(cls, features: Tensor, y: Tensor, noise: Tensor, prior: Tensor) -> "Sums":
        scale = noise.rsqrt()
        features, y = features * scale[:, None], y * scale
        return cls(
            linalg.cross_product(features),
            y @ features,
            y @ y,
            (2 * math.pi * noise).log_().sum(),
            (prior / noise).sum(),
        )

    def plus(self, other: "Sums") -> "Sums":
        return Sums(*(mine + getattr(other, name) for name, mine in items_of(self)))

    @property
    def tau(self) -> Tensor:
        """The trace of K − ΦΦᵀ, over the noise."""
        return self.prior - self.gram.trace()


class Solution(NamedTuple):
    factor: Tensor  # of M
    weights: Tensor  # w
    log_evidence: Tensor


@torch.no_grad()
def accumulate(model: Model, features: Features, rows: Rows) -> Sums:
    parts = (
        Sums.of(features(c.X), c.y, model.noise(c), model.kernel.diagonal(c.X))
        for c in rows.chunks(features.basis.rank)
    )
    return functools.reduce(Sums.plus, parts)


def solve(sums: Sums, warn: bool = False) -> Solution:
    factor = linalg.cholesky(shifted(sums.gram, 1.0), warn)
    weights = linalg.solve(factor, sums.projection)
    misfit = sums.square - sums.projection @ weights
    evidence = -0.5 * (misfit + linalg.log_determinant(factor) + sums.log_noise)
    return Solution(factor, weights, evidence)


def shifted(matrix: Tensor, amount: float) -> Tensor:
    result = matrix.clone()
    result.diagonal().add_(amount)
    return result


class _Chunk(NamedTuple):
    """What one chunk makes of the hyperparameters, with the graph that leads back."""

    raw: Tensor
    y: Tensor
    noise: Tensor
    prior: Tensor


def objective_with_gradient(model: Model, basis: FeatureMap, rows: Rows) -> Tensor:
    """The log evidence, less τ/2 for a dominated basis (Titsias, 2009).

    That difference bounds the exact evidence from below, so training cannot gain by
    hiding variance in what the basis leaves out. One pass takes the sums, and a second
    pushes their adjoints through each chunk.
    """

    def evaluate(batch: Batch) -> _Chunk:
        raw = basis.raw(model.kernel, batch.X)
        return _Chunk(raw, batch.y, model.noise(batch), model.kernel.diagonal(batch.X))

    metric = basis.metric(model.kernel)
    whitener = None if metric is None else linalg.cholesky(metric.detach())
    # A minibatch is one chunk, whose features serve both passes.
    small = len(rows) <= chunk_rows(basis.rank, rows.device)
    only = evaluate(rows.all()) if small else None
    with torch.no_grad():
        if only:
            sums = Sums.of(whiten(whitener, only.raw), *only[1:])
        else:
            sums = accumulate(model, Features(model.kernel, basis, whitener), rows)
        factor, weights, value = solve(sums)
        penalty = float(basis.dominated)
        if penalty:
            value = value - sums.tau / 2
    if not torch.is_grad_enabled():
        return value
    # ∂L/∂Φ = (Φ S + (y − Φw) wᵀ) / noise
    S = shifted(torch.cholesky_inverse(factor).neg_(), penalty)

    if metric is not None and whitener is not None:
        inner = shifted(penalty * sums.gram - S, penalty - 1).addr_(weights, weights)
        push((metric, -0.5 * _unwhiten(whitener, _unwhiten(whitener, inner).mT)))
        # Folding L⁻¹ into S and w halves the second pass, but squares the condition
        # number of L, so it is done only where the rounding of a row stays small.
        folded = _unwhiten(whitener, _unwhiten(whitener, S).mT)
        size = metric.detach().trace() * sums.prior / len(rows)
        if linalg.EPS * folded.abs().max() * size < 1e-7:
            S, weights, whitener = folded, _unwhiten(whitener, weights[None])[0], None

    for raw, y, noise, prior in [only] if only else map(evaluate, rows.chunks(basis.rank)):
        with torch.no_grad():
            features, precision = whiten(whitener, raw), noise.reciprocal()
            error = torch.addmv(y, features, weights, alpha=-1)
            by_features = features @ S
            spread = (by_features * features).sum(1).sub_(prior, alpha=penalty)
            by_noise = ((error.square() - spread) * precision - 1) * precision / 2
            by_features.addr_(error, weights).mul_(precision[:, None])
            by_raw = by_features if whitener is None else _unwhiten(whitener, by_features)
        by_prior = [(prior, -0.5 * precision)] if penalty else []
        push((raw, by_raw), (noise, by_noise), *by_prior)
    return value


def _unwhiten(whitener: Tensor, rows: Tensor) -> Tensor:
    """`rows` L⁻¹, the adjoint of whitening."""
    solved: Tensor = torch.linalg.solve_triangular(whitener, rows, upper=False, left=False)
    return solved
