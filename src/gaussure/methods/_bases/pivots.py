"""Chooses inducing points by pivoted Cholesky, with a bounded pool of rows in memory."""

import torch
from scipy.linalg import lapack
from torch import Tensor

from gaussure._core.data import Data, Rows, join
from gaussure._core.repeatable import running_sum
from gaussure.methods._base import Prior
from gaussure.methods._bases.base import Features
from gaussure.methods._bases.inducing import InducingMap

_POOL = 8192
_WORST = 1024
_PASSES = 2
_BLOCK = 256
_FLOOR = 1e-12  # A residual below this share of the prior variance is rounding.


def choose_points(
    prior: Prior, rows: Rows, rank: int, seed: int, target: float = 0.0
) -> InducingMap:
    """At most `rank` rows; fewer if τ = Σ residualᵢ / noiseᵢ reaches `target` first.

    The pool starts as an even sample. A pass over all rows then adds those that the
    points explain worst, such as rare outliers, and the choice is made again.
    """
    pool = rows.sample(max(_POOL, 2 * rank), seed).all()
    weights = torch.full_like(pool.y, len(rows) / len(pool.y))
    with torch.no_grad():
        chosen = _greedy(prior, pool, weights, rank, target)
        for _ in range(_PASSES if len(pool.y) < len(rows) else 0):
            features = Features.of(prior.kernel, InducingMap(pool.X[chosen]))
            worst, missed, total = _worst_rows(prior, features, rows)
            outlying = missed > 2 * _missed(prior, features, pool).max()
            if total <= target or not outlying.any():
                break
            pool = join([pool, worst.take(outlying)])
            weights = torch.cat([weights, torch.ones_like(missed[outlying])])
            chosen = _greedy(prior, pool, weights, rank, target)
    return InducingMap(pool.X[chosen])


def _missed(prior: Prior, features: Features, batch: Data) -> Tensor:
    parts = [features.residual(X, features(X)) for X in batch.X.split(1024)]
    return torch.cat(parts) / prior.noise(batch)


def _worst_rows(prior: Prior, features: Features, rows: Rows) -> tuple[Data, Tensor, float]:
    """The rows with the largest residual / noise, those values, and τ of all rows."""
    kept: list[Data] = []
    values: list[Tensor] = []
    total = rows.stored.y.new_zeros(())
    for chunk in rows.chunks(features.basis.rank):
        missed = _missed(prior, features, chunk)
        total += missed.sum()
        merged = torch.cat([*values, missed])
        top, which = merged.topk(min(_WORST, len(merged)))
        kept, values = [join([*kept, chunk]).take(which)], [top]
    return kept[0], values[0], float(total)


def _greedy(prior: Prior, pool: Data, weights: Tensor, rank: int, target: float) -> Tensor:
    """The pivots of the pool's kernel matrix over its noise, found a block at a time."""
    X, scale = pool.X.detach(), prior.noise(pool).rsqrt().expand_as(pool.y)
    diagonal = prior.kernel.diagonal(X) * scale.square()
    residual, rank = diagonal.clone(), min(rank, len(X))
    factor = X.new_empty(rank, len(X))
    chosen: list[Tensor] = []
    done = 0
    while done < rank:
        live = residual * (residual > _FLOOR * diagonal)
        # The stable sort makes ties, as at the start, break alike on every machine.
        top, which = live.sort(descending=True, stable=True)
        if not top[0] > 0:  # Nothing is left, or the rows hold NaN.
            break
        which = which[: min(_BLOCK, int((top > 0).sum()))]
        outside = float(top[len(which)]) if len(which) < len(top) else 0.0

        known = factor[:done, which]
        block = prior.kernel.gram(X[which], X[which]) * scale[which, None] * scale[which]
        block.addmm_(known.mT, known, alpha=-1).diagonal().copy_(residual[which])
        # Within a block, pivots are taken while they are nearly the largest of all.
        stop = max(min(outside, float(top[0]) / 2), float(top[0]) * 1e-4)
        lower, pivots, count, _ = lapack.dpstrf(block.cpu().numpy(), tol=stop, lower=1)
        if not (count := min(count, rank - done)):
            break
        new = which[torch.from_numpy(pivots[:count] - 1).long().to(X.device)]
        corner = torch.from_numpy(lower[:count, :count]).to(X.device).tril()

        # With a row for each pivot, as in the factor, the product is several times as quick.
        strip = prior.kernel.gram(X[new], X).mul_(scale[new, None]).mul_(scale)
        strip.addmm_(factor[:done, new].mT, factor[:done], alpha=-1)
        strip = torch.linalg.solve_triangular(corner, strip, upper=False, out=strip)
        factor[done : done + count] = strip
        explained = strip.square_()
        traces = weights @ residual - running_sum(explained @ weights)
        if target > 0 and traces[-1] <= target:
            chosen.append(new[: int((traces > target).sum()) + 1])
            break
        residual = (residual - explained.sum(0)).clamp_min_(0).index_fill_(0, new, 0)
        chosen.append(new)
        done += count
    return torch.cat(chosen) if chosen else torch.zeros(1, dtype=torch.long)
