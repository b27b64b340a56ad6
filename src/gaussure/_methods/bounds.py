"""Bounds on the distance of a finite basis from the exact GP.

docs/guarantees.md derives them. Rows are divided by their noise standard deviation
throughout, so the noise is 1.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gaussure import _linalg as linalg
from gaussure._bases.base import Features
from gaussure._bases.pivots import choose_points
from gaussure._certificate import Certificate
from gaussure._methods import engine
from gaussure._methods.engine import Solution, Sums
from gaussure._model import Model
from gaussure._rows import Rows

_NEGLIGIBLE = 1e-4  # nats
_MAX_WITNESS = 2048


def rounding(sums: Sums) -> float:
    """How far rounding can move the trace, or an eigenvalue, of K or ΦΦᵀ."""
    size = float(sums.prior.maximum(sums.gram.trace()))
    return linalg.EPS * (64 + 4 * len(sums.gram)) * size


def safe_tau(sums: Sums) -> float:
    return max(float(sums.tau), 0.0) + rounding(sums)


@torch.no_grad()
def certify(model: Model, features: Features, sums: Sums, rows: Rows, seed: int) -> Certificate:
    """The best of the trace bound, where it applies, and the bound by a witness."""
    solution, rank = engine.solve(sums), features.basis.rank
    if features.basis.complete:
        ends = (float(solution.log_evidence),) * 2
        return Certificate("exact", "since the basis is complete", len(rows), rank, 0.0, ends)
    # Absorbed variance makes the difference from the exact covariance indefinite.
    traced = features.basis.dominated and not features.basis.absorbed
    kl, lower, upper = math.inf, -math.inf, math.inf
    reason = "from the trace of what the basis leaves out"
    if traced:
        tau = safe_tau(sums)
        kl = min((tau - math.log1p(tau)) / 2 if tau > 1e-3 else math.inf, tau**2 / 4)
        lower, upper = _evidence_bracket(sums, len(rows))

    if kl > _NEGLIGIBLE and not (traced and rank >= _MAX_WITNESS):
        # Work of N size² stays near that of a few training steps.
        affordable = min(max(math.isqrt(10**10 // len(rows)), 256), 1024)
        size = min(max(affordable, 2 * rank), _MAX_WITNESS)
        points = choose_points(model, rows, size, seed, target=_NEGLIGIBLE)
        joint = _joint_sums(model, features, sums, Features.of(model.kernel, points), rows)
        witnessed = _kl_by_witness(sums, solution, joint)
        if witnessed < kl:
            kl, reason = witnessed, f"from a witness of {points.rank:,} inducing points"
        ends = _evidence_bracket(joint.witness, len(rows))
        lower, upper = max(lower, ends[0]), min(upper, ends[1])

    if not math.isfinite(kl + lower + upper):
        return Certificate("none", "the bound overflows float64", len(rows), rank)
    return Certificate("bound", reason, len(rows), rank, kl, (lower, upper))


def variance_bounds(
    features: Features, sums: Sums, factor: Tensor, X: Tensor
) -> tuple[Tensor, Tensor]:
    """Brackets the exact GP's latent variance at each row, for a dominated basis."""
    phi, prior = features(X), features.kernel.diagonal(X)
    half = linalg.solve_lower(factor, phi)
    variance = half.square().sum(1)
    pulled = linalg.solve_upper(factor, half)
    floor = rounding(sums) / float(sums.prior) * prior
    slip = 2 * (floor + rounding(sums) * variance)
    # The mean puts weights a on y, and ‖a‖² = φᵀM⁻¹GM⁻¹φ = φᵀM⁻¹φ − ‖M⁻¹φ‖².
    weights = (variance - pulled.square().sum(1)).clamp_min(0) + slip
    gap = (features.residual(X, phi) + floor).sqrt() + (safe_tau(sums) * weights).sqrt()
    upper = (variance + gap.square() + slip).minimum(prior + floor)
    return (variance - slip).clamp_min(0), upper


class _Joint(NamedTuple):
    """Sums over the basis Φ and the witness R. S is each row's noise over the model's."""

    witness: Sums  # R alone, at the exact GP's noise
    cross: Tensor  # ΦᵀR
    own: Tensor  # ΦᵀSΦ
    trace: Tensor  # tr RᵀR + Σ (Sᵢ − 1 − log Sᵢ)


def _joint_sums(
    model: Model, features: Features, sums: Sums, witness: Features, rows: Rows
) -> _Joint:
    total: Sums | None = None
    cross = sums.gram.new_zeros(features.basis.rank, witness.basis.rank)
    own, trace = sums.gram.clone(), sums.gram.new_zeros(())
    for chunk in rows.chunks(features.basis.rank + witness.basis.rank):
        R, phi, noise = witness(chunk.X), features(chunk.X), model.noise(chunk)
        part = Sums.of(R, chunk.y, noise, model.kernel.diagonal(chunk.X))
        total = part if total is None else total.plus(part)
        treated = features.noise(noise, chunk.X, phi)
        weighted = phi / treated[..., None]
        cross.addmm_(weighted.mT, R)
        if features.basis.absorbed:
            share = noise / treated
            own.addmm_(weighted.mT * (share - 1), phi)
            trace += (R.square().sum(1) / treated + share - 1 - share.log()).sum()
        else:
            trace += part.gram.trace()
    assert total is not None
    return _Joint(total, cross, own, trace)


def _kl_by_witness(sums: Sums, solution: Solution, joint: _Joint) -> float:
    """KL(RRᵀ + I ‖ the model), which is within τ_R/2 of the KL from the exact GP."""
    witness, log_determinant = joint.witness, float(linalg.log_determinant(solution.factor))
    slip = rounding(sums) + rounding(witness)
    if slip > 100:
        # Rounding swamps the noise. This crude bound subtracts nothing, so it holds.
        absorbed = float(sums.log_noise - witness.log_noise)
        return (float(witness.prior) + log_determinant + absorbed + slip) / 2
    fitted = torch.cholesky_solve(joint.cross, solution.factor)  # M⁻¹ΦᵀR
    freedom = torch.cholesky_solve(joint.own, solution.factor).trace()
    unexplained = joint.trace - (joint.cross * fitted).sum()
    other = linalg.log_determinant(engine.solve(witness).factor)
    kl = float(unexplained - freedom - other) + log_determinant
    slip *= 1 + float(fitted.square().sum()) / len(fitted)
    return (max(kl, 0.0) + safe_tau(witness) + slip) / 2


def _evidence_bracket(sums: Sums, count: int) -> tuple[float, float]:
    """The exact GP's log evidence lies between these, for a dominated basis."""
    solution, tau, slip = engine.solve(sums), safe_tau(sums), rounding(sums)
    square, log_noise = float(sums.square), float(sums.log_noise)
    misfit = square - float(sums.projection @ solution.weights)
    arithmetic = linalg.EPS * (64 + 4 * len(sums.gram)) * (square + abs(log_noise) + count)
    allowance = slip * (1 + abs(misfit)) + arithmetic
    # Hadamard's inequality, then Jensen's: log|I + K − Q| ≤ N log(1 + τ/N).
    lower = float(solution.log_evidence) - count * math.log1p(tau / count) / 2

    inflated = linalg.cholesky(engine.shifted(sums.gram, 1 + tau))
    explained = float(sums.projection @ linalg.solve(inflated, sums.projection))
    least = max(square - explained, 0.0) / (1 + tau)
    log_determinant = float(linalg.log_determinant(solution.factor))
    return lower - allowance, allowance - (least + log_determinant + log_noise) / 2
