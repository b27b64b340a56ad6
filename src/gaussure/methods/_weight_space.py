"""The weight-space GP of any finite basis: sufficient statistics, and their adjoints by formula.

With each row of Φ and y divided by its noise standard deviation, G = ΦᵀΦ, b = Φᵀy,
M = I + G and w = M⁻¹b. Only one chunk of Φ exists at a time.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from gaussure._core import linalg
from gaussure._core.data import Data, Rows, chunk_rows
from gaussure._core.devices import keep_freed_memory
from gaussure._core.values import Value, items_of
from gaussure.methods._base import Prior, backward
from gaussure.methods._bases.base import FeatureMap, Features, whiten
from gaussure.methods._bases.staged import Staged

# Each chunk costs many small calls, whatever its size. Columns that lay a multiple of 512 numbers
# apart would share a few sets of the cache.
_LEAST_CHUNK = 3080
_STAGED_ROWS = 16  # for each feature; with fewer, choosing the stages costs more than they save


class Statistics(Value, tag="Statistics"):
    """All that a finite-basis model needs of its rows. They add across chunks."""

    gram: Tensor  # G
    projection: Tensor  # b
    square: Tensor  # yᵀy
    log_noise: Tensor  # Σ log 2π noiseᵢ
    prior: Tensor  # Σ k(xᵢ, xᵢ) / noiseᵢ

    @classmethod
    def of(cls, features: Tensor, y: Tensor, noise: Tensor, diagonal: Tensor) -> "Statistics":
        """`noise` is one number a row, or one for all, which saves a pass over Φ."""
        return cls.over([(features, y, noise, diagonal)])

    @classmethod
    def over(cls, chunks: Iterable[tuple[Tensor, Tensor, Tensor, Tensor]]) -> "Statistics":
        """The same for many chunks. If the noise is one number, it is the same in all."""
        gram, count = None, 0
        totals: list[Tensor] = []
        for features, y, noise, diagonal in chunks:
            if noise.ndim:
                scale = noise.rsqrt()
                features, y, diagonal = features * scale.unsqueeze(1), y * scale, diagonal / noise
            gram, count = linalg.half_product(features, gram), count + y.shape[0]
            terms = [features.t().mv(y), y.dot(y), diagonal.sum()]
            terms += [(noise * math.tau).log_().sum()] if noise.ndim else []
            totals = [*map(torch.add, totals, terms)] if totals else terms
        assert gram is not None
        parts = [linalg.mirrored(gram), *totals]
        if not noise.ndim:
            parts = [part.div_(noise) for part in parts]
            parts.append((noise * math.tau).log_().mul_(float(count)))
        return cls(parts[0], parts[1], parts[2], log_noise=parts[4], prior=parts[3])

    def whitened(self, whitener: Tensor) -> "Statistics":
        """From the statistics of raw features to those of L⁻¹ times them."""
        gram = whiten(whitener, whiten(whitener, self.gram).mT)
        projection = whiten(whitener, self.projection[None])[0]
        return self._with(gram=(gram + gram.mT) / 2, projection=projection)

    def plus(self, other: "Statistics") -> "Statistics":
        return Statistics(*(mine + getattr(other, name) for name, mine in items_of(self)))

    @property
    def tau(self) -> Tensor:
        """The trace of K − ΦΦᵀ, over the noise."""
        return self.prior - self.gram.trace()


class Solution(NamedTuple):
    factor: Tensor  # of M
    weights: Tensor  # w
    log_evidence: Tensor
    jitter: float


@torch.no_grad()
def accumulate(prior: Prior, features: Features, rows: Rows) -> Statistics:
    """The sufficient statistics of φ over the rows."""
    if len(rows) >= _STAGED_ROWS * features.basis.rank and not features.basis.absorbed:
        sample = rows.sample(256, seed=0).all()
        if staged := Staged.cheapest(features, sample.X, prior.noise(sample)):
            stats = _added(prior, features, staged.raw, rows)
            if staged.is_safe(stats.gram.diagonal()[staged.first :], stats.prior, len(rows)):
                return stats.whitened(staged.rest)
    return _added(prior, features, features, rows)


def _added(
    prior: Prior, features: Features, of: Callable[[Tensor], Tensor], rows: Rows
) -> Statistics:
    def part(chunk: Data) -> _Chunk:
        phi = of(chunk.X)
        noise = features.noise(prior.noise(chunk), chunk.X, phi)
        return _Chunk(phi, chunk.y, noise, prior.kernel.diagonal(chunk.X))

    keep_freed_memory()
    return Statistics.over(map(part, rows.chunks(features.basis.rank, least=_LEAST_CHUNK)))


def solve(stats: Statistics) -> Solution:
    factor, jitter = linalg.jittered_cholesky(linalg.shifted(stats.gram, 1.0))
    return Solution(factor, *_solved(stats, factor), jitter)


def _solved(stats: Statistics, factor: Tensor) -> tuple[Tensor, Tensor]:
    """w and the log evidence."""
    weights = torch.cholesky_solve(stats.projection.unsqueeze(1), factor).squeeze(1)
    costs = (stats.projection.dot(weights) - stats.square).sub_(stats.log_noise)
    return weights, costs.sub_(linalg.log_determinant(factor)).mul_(0.5)


class _Chunk(NamedTuple):
    """What one chunk makes of the hyperparameters, with the graph that leads back."""

    raw: Tensor
    y: Tensor
    noise: Tensor
    diagonal: Tensor


def objective_with_gradient(prior: Prior, basis: FeatureMap, rows: Rows) -> Tensor:
    """The log evidence, less τ/2 for a penalised basis (Titsias, 2009).

    That difference bounds the exact evidence from below, so training cannot gain by
    hiding variance in what the basis leaves out. One pass takes the sufficient statistics, and a
    second sends their adjoints back through each chunk.
    """

    kernel, count, penalty = prior.kernel, len(rows), float(basis.penalised)
    # Where the noise depends on the whitened features, autograd has to do the whitening.
    features = Features(kernel, basis, basis.whitener(kernel) if basis.absorbed else None)
    metric = None if basis.absorbed else basis.metric(kernel)
    whitener = None if metric is None else linalg.cholesky(metric.detach())
    alike, differentiates = rows.alike and not basis.absorbed, torch.is_grad_enabled()

    def evaluate(batch: Data) -> _Chunk:
        raw = features(batch.X)
        noise = features.noise(prior.noise(batch), batch.X, raw)
        return _Chunk(raw, batch.y, noise, kernel.diagonal(batch.X))

    # A minibatch is one chunk, whose features serve both passes.
    only = evaluate(rows.all()) if count <= chunk_rows(basis.rank, rows.device) else None
    with torch.no_grad():
        folded = whitener if whitener is not None and _can_fold(prior, whitener, rows) else None
        by_row = whitener if folded is None else None
        if only:
            stats = Statistics.of(whiten(by_row, only.raw), *only[1:])
        else:
            stats = accumulate(
                prior, features if by_row is None else features._with(whitener=by_row), rows
            )
        stats = stats if folded is None else stats.whitened(folded)
        factor = linalg.cholesky(linalg.shifted(stats.gram, 1.0))
        weights, value = _solved(stats, factor)
        if penalty:
            value.sub_(tau := stats.tau, alpha=0.5)
        if not differentiates:
            return value

        # ∂L/∂Φ = ((y − Φw) wᵀ − Φ S) / noise, and `moment` is Φᵀ ∂L/∂Φ.
        S = linalg.inverse(factor)
        S = linalg.shifted(S, -penalty) if penalty else S
        pairs: list[tuple[Tensor, Tensor]] = []
        if metric is not None and whitener is not None:
            moment = linalg.shifted(penalty * stats.gram + S, penalty - 1).addr_(weights, weights)
            pairs.append((metric, _unwhitened(whitener, moment).mul_(-0.5)))
        if alike:
            # One noise for all rows: its gradient follows from the misfit and from tr M⁻¹G.
            noise = prior.variance
            total = (stats.square - (stats.projection + weights).dot(weights)).sub_(S.trace())
            total.add_(weights.shape[0] * (1 - penalty) - count)
            pairs.append((noise, (total + tau if penalty else total).div_(noise + noise)))
        if folded is not None:
            S, weights = _unwhitened(folded, S), linalg.solve_upper(folded, weights[None])[0]
        S, direction = (S / noise, weights / noise) if alike else (S, weights)

    for raw, y, noise, diagonal in [only] if only else map(evaluate, rows.chunks(basis.rank)):
        with torch.no_grad():
            phi = whiten(by_row, raw)
            error = torch.addmv(y, phi, weights, alpha=-1)
            by_phi = torch.empty_like(phi).addmm_(phi, S, beta=0, alpha=-1)  # laid out as Φ is
            if alike:
                by_phi.addr_(error, direction)
            else:
                spread = torch.linalg.vecdot(by_phi, phi).sub_(diagonal, alpha=penalty)
                by_noise = error.square().sub_(spread).div_(noise).sub_(1.0).div_(noise + noise)
                pairs.append((noise, by_noise))
                by_phi.addr_(error, direction).div_(noise.unsqueeze(1))
            if penalty:
                pairs.append((diagonal, (-0.5 / noise).expand_as(diagonal)))
            pairs.append((raw, by_phi if by_row is None else linalg.solve_upper(by_row, by_phi)))
        backward(*pairs)
        pairs = []
    return value


def _unwhitened(whitener: Tensor, matrix: Tensor) -> Tensor:
    """L⁻ᵀ `matrix` L⁻¹, for a symmetric one."""
    return linalg.solve_upper(whitener, linalg.solve_upper(whitener, matrix).mT)


def _can_fold(prior: Prior, whitener: Tensor, rows: Rows) -> bool:
    """Whether L⁻¹ may be applied to the statistics and adjoints, and not to every row.

    That halves the work but squares the condition number of L, so the rounding that it
    would bring to a row must be negligible.
    """
    rank, device = len(whitener), rows.device
    # On a GPU, waiting for the answer costs more than it could save of one chunk.
    if len(rows) < (4 * rank if whitener.is_cpu else chunk_rows(rank, device)):
        return False
    sample = rows.sample(256, seed=0).all()
    signal = (prior.kernel.diagonal(sample.X) / prior.noise(sample)).mean()
    condition = linalg.inverse(whitener).diagonal().max() * whitener.square().sum()
    return bool(linalg.EPS * condition * signal < 1e-8)
