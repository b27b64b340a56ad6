"""The exact GP's evidence and its gradient for a sum of plain kernels, with no autograd."""

import math
from typing import Any

import numpy as np
import torch
from scipy.linalg import lapack
from torch import Tensor

from gaussure._core.compiled import compiled
from gaussure._core.data import Array, Data, Rows
from gaussure.kernels._profiles import distances, profile
from gaussure.kernels._stationary import anchor
from gaussure.kernels._terms import Term, add_gradient, terms_of
from gaussure.methods._base import Objective, Prior

# With more rows for each thread, or more cells, torch's matrix products are the quicker.
_MOST_ROWS, _MOST_CELLS = 3000, 100_000


def objective(prior: Prior, data: Data, otherwise: Objective) -> Objective:
    """`otherwise` serves other kernels, and matrices that need jitter."""
    field, columns = prior.without_effects(Rows(data))
    terms, X = terms_of(field.kernel), columns.all().X
    fits = len(X) * torch.get_num_threads() <= 2 * _MOST_ROWS and len(X) <= _MOST_ROWS
    if not (terms and fits and X.is_cpu and X.numel() <= _MOST_CELLS) or data.X.requires_grad:
        return otherwise
    leaves = [prior.variance, *(t for term in terms for t in term[2:] if t is not None)]
    if not all(leaf.is_leaf for leaf in leaves) or not (prior.noise(data) > 0).all():
        return otherwise
    count, y, effects = len(X), data.y.numpy(), data.X[:, X.shape[1] :].numpy()
    share = np.ones(count) if data.weight is None else 1 / data.weight.numpy()
    known = 0.0 if data.noise is None else data.noise.numpy()
    parts, noise = [_Part(term, X) for term in terms], prior.variance.detach().numpy()
    matrix = np.empty((count, count))

    def evidence() -> Tensor:
        wide = np.concatenate([effects, *(part.plane() for part in parts)], 1)
        np.matmul(wide, np.ascontiguousarray(wide.T), out=matrix)
        for part in parts:
            part.add_to(matrix)
        matrix.flat[:: count + 1] += noise * share + known
        # LAPACK sees the transpose, whose upper half is the lower one here.
        factor, failed = lapack.dpotrf(matrix.T, clean=False, overwrite_a=True)
        alpha = lapack.dpotrs(factor, y)[0]
        if failed or not math.isfinite(misfit := y @ alpha):
            return otherwise()
        value = -(misfit + count * math.log(math.tau)) / 2 - np.log(matrix.diagonal()).sum()
        if torch.is_grad_enabled():
            lapack.dpotri(factor, overwrite_c=True)
            _to_adjoint(matrix, alpha)
            add_gradient(prior.variance, matrix.diagonal() @ share)
            for part in parts:
                part.backward(matrix)
        return torch.tensor(value, dtype=torch.float64)

    return evidence


class _Part:
    """One term. Its arrays share memory with the hyperparameters, which change in place."""

    def __init__(self, term: Term, X: Tensor) -> None:
        X = X if term.columns is None else X[:, list(term.columns)]
        self.term, self.X = term, X.numpy()
        self.columns = (X - anchor(X)).mT.contiguous().numpy()
        self.lengths, self.variance = (t.detach().numpy() for t in term[2:4])
        self.kept = np.empty((2, len(X), len(X)))  # correlations and their slopes
        self.height = None if term.plane is None else term.plane.detach().numpy()

    def plane(self) -> Array:
        """The features of its linear term."""
        self.rates = np.ones(len(self.columns)) / self.lengths
        self.shares = self.rates**2 / (self.rates @ self.rates)
        return self.X[:, :0] if self.height is None else self.X * np.sqrt(self.height * self.shares)

    def add_to(self, matrix: Array) -> None:
        self.Z = self.columns * self.rates[:, None]
        _fill(self.Z, self.term.order, float(self.variance), self.kept, matrix)

    def backward(self, adjoint: Array) -> None:
        by_logs = np.zeros(len(self.Z))
        add_gradient(self.term.variance, _contract(self.Z, self.kept, adjoint, by_logs))
        by_logs *= self.variance
        if self.height is not None:
            each = self.shares * np.einsum("ij,ij->j", self.X, adjoint @ self.X)
            add_gradient(self.term.plane, each.sum())
            by_logs -= 2 * self.height * (each - self.shares * each.sum())
        by_lengths = by_logs * self.rates
        add_gradient(
            self.term.lengthscale, by_lengths if self.lengths.size > 1 else by_lengths.sum()
        )


@compiled
def _fill(Z: Any, order: int, variance: float, kept: Any, matrix: Any) -> None:
    for i in range(len(matrix)):
        values, row = kept[0, i], matrix[i]
        distances(Z, Z, i, i, values)
        profile(order, i, values, kept[1, i])
        for j in range(i):
            row[j] += variance * values[j]
        row[i] += variance


@compiled
def _to_adjoint(matrix: Any, alpha: Any) -> None:
    """From the lower half of A⁻¹ to the whole of ½(ααᵀ − A⁻¹)."""
    for i in range(len(alpha)):
        for j in range(i + 1):
            matrix[i, j] = matrix[j, i] = (alpha[i] * alpha[j] - matrix[i, j]) / 2


@compiled
def _contract(Z: Any, kept: Any, adjoint: Any, by_logs: Any) -> float:
    """The derivative in the variance. `by_logs` gains those in the log length scales, over it."""
    total = 0.0
    for i in range(len(adjoint)):
        values, slopes, row = kept[0, i], kept[1, i], adjoint[i]
        total += row[i]
        for j in range(i):
            total += 2 * row[j] * values[j]
            slopes[j] *= row[j]
        for c in range(len(Z)):
            along, own, part = Z[c], Z[c, i], 0.0
            for j in range(i):
                part += slopes[j] * (along[j] - own) ** 2
            by_logs[c] -= 4 * part
    return total
