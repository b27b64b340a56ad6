"""A normal approximation to the posterior of the hyperparameters, around a fit's own values."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaussure._core import linalg
from gaussure._core.data import Array, Data, Rows, generator
from gaussure._core.parameters import map_parameters
from gaussure._core.vector import ParameterVector
from gaussure.methods._base import Prior
from gaussure.methods._draws import normal

MOST_ROWS = 1000  # whose exact GP gives the information
_CELLS = 6e6  # of kernel matrices, over all parameters
_PROBES = 24
_NUDGE = 1e-4


class Laplace(NamedTuple):
    """On the position of the `ParameterVector` of `prior`, which is zero at the mode."""

    prior: Prior
    precision: Array
    occam: float  # what turns the log evidence at the mode into that of the whole kernel
    fitted: float = 0.0  # how many of the parameters the rows decide, and not the prior


def covariance(prior: Prior, data: Data) -> Tensor:
    gram = prior.kernel.gram(data.X, data.X)
    return linalg.shifted(gram, prior.noise(data).maximum(1e-10 * gram.diagonal()))


@torch.no_grad()
def laplace(prior: Prior, rows: Rows, seed: int) -> Laplace:
    """Positions, such as those of inducing points, have no prior and are held."""
    prior = map_parameters(prior, lambda one, _: one if one.prior else one.held())
    vector = ParameterVector(prior, rows.device)
    if not (size := len(vector)):
        return Laplace(prior, np.zeros((0, 0)), 0.0)
    outputs = rows.outputs()
    some = outputs[:: math.ceil(len(outputs) / 3)]
    most = min(MOST_ROWS, max(int((_CELLS / size / len(some)) ** 0.5), 100))
    information = sum(_information(vector, output, most, seed) for output in some)
    origin = np.zeros(size)
    precision = information * len(outputs) / len(some) + vector.hyperprior.precision(origin)
    fitted = size - np.trace(np.linalg.solve(precision, vector.hyperprior.precision(origin)))
    volume = size * math.log(2 * math.pi) - np.linalg.slogdet(precision)[1]
    return Laplace(prior, precision, vector.hyperprior(origin)[0] + volume / 2, fitted)


def _information(vector: ParameterVector[Prior], rows: Rows, most: int, seed: int) -> Array:
    """Fisher's, ½ tr(A⁻¹ ∂ᵢA A⁻¹ ∂ⱼA), by differences of A and random probes of the trace.

    More rows in the same region tell more of the noise, but maybe little more of the kernel.
    """
    data, size = rows.sample(most, seed).all(), len(vector)
    vector.move(torch.zeros_like(vector.position))
    factor, count = linalg.cholesky(A := covariance(vector.live, data)), len(data.y)
    white = normal(_PROBES, count, generator(seed), factor).sign() / _PROBES**0.5
    white = white if count > _PROBES else torch.eye(count).to(factor)
    probes, changes = linalg.solve_upper(factor, white), []
    for i, room in enumerate((vector.high >= _NUDGE).tolist()):
        step = _NUDGE if room else -_NUDGE
        vector.move(torch.zeros_like(vector.position).index_fill_(0, A.new_tensor(i).long(), step))
        changes.append(probes @ covariance(vector.live, data).sub_(A) / step)
    whitened = linalg.solve_lower(factor, torch.cat(changes)).view(size, -1).numpy(force=True)
    counted = [
        np.full(one.start.numel(), len(rows) if one.role == "noise" else min(len(rows), MOST_ROWS))
        for one in vector.free
    ]
    whitened = whitened * np.sqrt(np.concatenate(counted) / count)[:, None]
    return whitened @ whitened.T / 2
