"""The GPs of a world model. Their inputs run from −1 to 1 over what has been seen."""

import math

import torch
from torch import Tensor

from gaussure._core.data import Data, Rows
from gaussure._core.parameters import Bounded, Scales, at_start
from gaussure._core.run import Run
from gaussure._training.full_batch import ascend
from gaussure.kernels import RBF, Kernel
from gaussure.likelihoods import Gaussian
from gaussure.methods import Fourier
from gaussure.methods import _weight_space as weight_space
from gaussure.methods._base import Prior
from gaussure.methods._bases.base import Features
from gaussure.methods._bases.fourier import FourierMap
from gaussure.rl._waves import Waves

_TRAINING_ROWS = 400
_ITERATIONS = 30
_NEWTON_STEPS = 40
_LOGIT_VARIANCE = 100.0


# The bounds keep a function's waves from cancelling beyond the digits of float32.
_AMPLE = Bounded(1e-2, 1e3, 2.0)
MOTION = Prior(RBF(Bounded(0.05, 1e3, 2.0), _AMPLE, ard=True), Gaussian(Bounded(1e-5, 2.0, 0.02)))
# Rewards have cusps. A small, short term takes those, and leaves a trend that extrapolates.
REWARD = Prior(
    RBF(Bounded(1.0, 1e3, 3.0), _AMPLE, ard=True)
    + RBF(Bounded(0.05, 1e3, 0.7), Bounded(1e-4, 1.0, 0.02), ard=True),
    Gaussian(Bounded(3e-4, 2.0, 0.02)),
)


def regression(prior: Prior, X: Tensor, y: Tensor, rank: int, seed: int) -> Waves:
    """Hyperparameters from a sample of the rows, and the posterior from all of them."""
    level, spread = float(y.mean()), float(y.std(correction=0))
    rows = Rows(Data(X, (y - level) / (spread or 1.0)))
    scales = Scales(X.new_ones(X.shape[1]), 1.0, 1.0)
    model = Prior(prior.kernel._started(scales), prior.likelihood._started(scales))
    if spread:
        sample = rows.sample(max(_TRAINING_ROWS, 2 * rank), seed)
        model = ascend(model, Fourier(rank), sample, _ITERATIONS, Run(), seed, "Training")[0]
    waves = _conditioned(at_start(model), rows, rank, seed)
    return waves._with(amplitude=waves.amplitude * spread, level=level)


def novelty(X: Tensor, rank: int, seed: int) -> Waves:
    """A GP that has seen zero at each row, so that its draws are large only far from them all."""
    width = X.shape[1]
    scales = Scales(X.new_ones(width), 1.0, 1.0)
    kernel = RBF(math.sqrt(width) / 2, 1.0)._started(scales)
    model = at_start(Prior(kernel, Gaussian(0.01)._started(scales)))
    return _conditioned(model, Rows(Data(X, X.new_zeros(len(X)))), rank, seed)


def log_odds(X: Tensor, happened: Tensor, weight: Tensor, rank: int, seed: int) -> Waves:
    """Laplace's approximation under a logistic likelihood; each Newton step is a regression.

    The events are too few to train a kernel on. Most are a limit on one column, so half of the
    prior is a sum over single columns. Its mean of zero leaves unvisited states in doubt.
    """
    width = X.shape[1]
    kernel: Kernel = RBF(math.sqrt(width) / 2, _LOGIT_VARIANCE)
    for column in range(width):
        kernel += RBF(1.0, _LOGIT_VARIANCE / width)._with(_index=(column,))
    kernel = at_start(kernel._started(Scales(X.new_ones(width), 1.0, 1.0)))
    basis = _basis(kernel, X, max(rank, 32 * (width + 1)), seed)
    phi = basis.raw(kernel, X)

    def loss(weights: Tensor) -> Tensor:
        logit = phi @ weights
        return weight @ (torch.nn.functional.softplus(logit) - happened * logit) + (
            weights @ weights / 2
        )

    weights = X.new_zeros(basis.rank)
    for _ in range(_NEWTON_STEPS):
        logit = phi @ weights
        chance = logit.sigmoid()
        slope = (chance * (1 - chance)).clamp_min(1e-12)
        target = logit + (happened - chance) / slope
        found = weight_space.solve(
            weight_space.Statistics.of(phi, target, 1 / (weight * slope), slope)
        )
        tries = [weights.lerp(found.weights, 0.5**k) for k in range(8)]
        before, weights = loss(weights), min(tries, key=lambda w: float(loss(w)))
        if before - loss(weights) < 1e-4:
            break
    return Waves.of(kernel, basis, weights, found.factor)


def _conditioned(model: Prior, rows: Rows, rank: int, seed: int) -> Waves:
    basis = _basis(model.kernel, rows.all().X, rank, seed)
    found = weight_space.solve(
        weight_space.accumulate(model, Features.of(model.kernel, basis), rows)
    )
    return Waves.of(model.kernel, basis, found.weights, found.factor)


def _basis(kernel: Kernel, X: Tensor, rank: int, seed: int) -> FourierMap:
    return FourierMap.draw(kernel, X, rank, seed)._with(centre=X.new_zeros(X.shape[1]))
