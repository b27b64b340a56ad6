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

_LEAST_CHUNK = 3072


class Sums(Value):
    """All that a finite-basis model needs of its rows. They add across chunks."""

    gram: Tensor  # G
    projection: Tensor  # b
    square: Tensor  # yᵀy
    log_noise: Tensor  # Σ log 2π noiseᵢ
    prior: Tensor  # Σ k(xᵢ, xᵢ) / noiseᵢ

    @classmethod
    def of(cls, features: Tensor, y: Tensor, noise: Tensor, prior: Tensor) -> "Sums":
        """`noise` is one number a row, or one for all, which saves a pass over Φ."""
        return cls.half(features, y, noise, prior).mirrored()

    @classmethod
    def half(cls, features: Tensor, y: Tensor, noise: Tensor, prior: Tensor) -> "Sums":
        """Sums that add like any others, and whose G is whole only once `mirrored`."""
        if noise.ndim:
            scale = noise.rsqrt()
            features, y = features * scale[:, None], y * scale
            products = linalg.half_product(features), y @ features, y @ y
        else:
            gram = linalg.half_product(features).div_(noise)
            products = gram, y @ features / noise, y @ y / noise
        log_noise = (2 * math.pi * noise).log_().expand(len(y)).sum()
        return cls(*products, log_noise, (prior / noise).sum())

    def mirrored(self) -> "Sums":
        return self._with(gram=linalg.mirrored(self.gram))

    def whitened(self, whitener: Tensor) -> "Sums":
        """From the sums of raw features to those of L⁻¹ times them."""
        gram = whiten(whitener, whiten(whitener, self.gram).mT)
        projection = whiten(whitener, self.projection[None])[0]
        return self._with(gram=(gram + gram.mT) / 2, projection=projection)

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
    jitter: float


@torch.no_grad()
def accumulate(model: Model, features: Features, rows: Rows) -> Sums:
    def part(chunk: Batch) -> Sums:
        phi = features(chunk.X)
        noise = features.noise(model.noise(chunk), chunk.X, phi)
        return Sums.half(phi, chunk.y, noise, model.kernel.diagonal(chunk.X))

    _keep_freed_memory()
    # Each chunk costs a few passes over G, whatever its size.
    chunks = rows.chunks(features.basis.rank, least=_LEAST_CHUNK)
    return functools.reduce(Sums.plus, map(part, chunks)).mirrored()


@functools.cache
def _keep_freed_memory() -> None:
    """Once glibc has seen a block this large freed, it keeps the pages of smaller ones.

    Otherwise every chunk may fault them in anew, which can take a third of a pass.
    """
    torch.empty(30 << 20, dtype=torch.uint8)


def solve(sums: Sums) -> Solution:
    factor, jitter = linalg.jittered_cholesky(shifted(sums.gram, 1.0))
    weights = linalg.solve(factor, sums.projection)
    misfit = sums.square - sums.projection @ weights
    evidence = -0.5 * (misfit + linalg.log_determinant(factor) + sums.log_noise)
    return Solution(factor, weights, evidence, jitter)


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
    """The log evidence, less τ/2 for a penalised basis (Titsias, 2009).

    That difference bounds the exact evidence from below, so training cannot gain by
    hiding variance in what the basis leaves out. One pass takes the sums, and a second
    pushes their adjoints through each chunk.
    """

    # Where the noise depends on the whitened features, autograd has to do the whitening.
    features = Features(
        model.kernel, basis, basis.whitener(model.kernel) if basis.absorbed else None
    )
    metric = None if basis.absorbed else basis.metric(model.kernel)
    whitener = None if metric is None else linalg.cholesky(metric.detach())
    alike = rows.alike and not basis.absorbed

    def evaluate(batch: Batch) -> _Chunk:
        raw = features(batch.X)
        noise = features.noise(model.noise(batch), batch.X, raw)
        return _Chunk(raw, batch.y, noise, model.kernel.diagonal(batch.X))

    # A minibatch is one chunk, whose features serve both passes.
    only = evaluate(rows.all()) if len(rows) <= chunk_rows(basis.rank, rows.device) else None
    penalty = float(basis.penalised)
    with torch.no_grad():
        folded = whitener if whitener is not None and _can_fold(model, whitener, rows) else None
        by_row = whitener if folded is None else None
        if only:
            sums = Sums.of(whiten(by_row, only.raw), *only[1:])
        else:
            sums = accumulate(
                model, features if by_row is None else features._with(whitener=by_row), rows
            )
        sums = sums if folded is None else sums.whitened(folded)
        factor, weights, value, _ = solve(sums)
        if penalty:
            value = value - sums.tau / 2
    if not torch.is_grad_enabled():
        return value

    # ∂L/∂Φ = (Φ S + (y − Φw) wᵀ) / noise, and `moment` is Φᵀ ∂L/∂Φ.
    S = torch.cholesky_inverse(factor).neg_()
    S = shifted(S, penalty) if penalty else S
    pairs: list[tuple[Tensor, Tensor]] = []
    if metric is not None and whitener is not None:
        moment = shifted(penalty * sums.gram - S, penalty - 1).addr_(weights, weights)
        pairs.append(
            (metric, -0.5 * linalg.solve_upper(whitener, linalg.solve_upper(whitener, moment).mT))
        )
    if alike:
        # One noise for all rows: its gradient follows from the sums.
        noise = model.likelihood.variance
        misfit = sums.square - (sums.projection + weights) @ weights
        spent = len(weights) * (1 - penalty) + S.trace()  # tr M⁻¹G
        pairs.append(
            (noise, (misfit + spent - len(rows) + penalty * sums.tau) / (2 * noise.detach()))
        )
    if folded is not None:
        S = linalg.solve_upper(folded, linalg.solve_upper(folded, S).mT)
        weights = linalg.solve_upper(folded, weights[None])[0]
    if alike:
        S = S / noise.detach()

    for raw, y, noise, prior in [only] if only else map(evaluate, rows.chunks(basis.rank)):
        phi, precision = whiten(by_row, raw.detach()), noise.detach().reciprocal()
        error = torch.addmv(y, phi, weights, alpha=-1)
        if alike:
            by_phi = (phi @ S).addr_(error * precision, weights)
        else:
            by_phi = phi @ S
            spread = (by_phi * phi).sum(1).sub_(prior.detach(), alpha=penalty)
            pairs.append((noise, ((error.square() - spread) * precision - 1) * precision / 2))
            by_phi.addr_(error, weights).mul_(precision[:, None])
        if penalty:
            pairs.append((prior, (-0.5 * precision).expand_as(prior)))
        push(
            (raw, by_phi if by_row is None else linalg.solve_upper(by_row, by_phi)),
            *pairs,
        )
        pairs = []
    return value


def _can_fold(model: Model, whitener: Tensor, rows: Rows) -> bool:
    """Whether L⁻¹ may be applied to the sums and adjoints, and not to every row.

    That halves the work but squares the condition number of L, so the rounding that it
    would bring to a row must be negligible.
    """
    if len(rows) < 4 * len(whitener):
        return False
    sample = rows.sample(256, seed=0).all()
    signal = (model.kernel.diagonal(sample.X) / model.noise(sample)).mean()
    condition = torch.cholesky_inverse(whitener).diagonal().max() * whitener.square().sum()
    return bool(linalg.EPS * condition * signal < 1e-8)
