"""Training of a network for classes or counts, through one set of weights on a small basis."""

import copy
import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gaussure._core.data import ColumnMetadata, Data, Rows
from gaussure._core.parameters import Hyper, at_start, hyper_array, unbounded
from gaussure._core.run import Run
from gaussure._core.values import Value
from gaussure._fitted.stand_ins import Problem
from gaussure._training import minibatch
from gaussure._training.held_out import Split
from gaussure._training.settings import Training
from gaussure.kernels import Kernel
from gaussure.kernels._base import Binding
from gaussure.methods._base import Method, Step, backward
from gaussure.methods._bases.fourier import FourierMap

_SHORT, _LONG = 8, 40  # epochs
_SCALES = (1.0, 0.8, 0.6, 0.4)
_LOSS = operator.attrgetter("loss")


class Readout(Value):
    """Latent functions as weights on Fourier features, or on z if the head has no spectrum."""

    head: Kernel
    basis: Any  # a tuple, which keeps its numbers from an optimiser
    weights: Hyper = hyper_array("unbounded", 2)

    def __call__(self, z: Tensor) -> Tensor:
        basis = self.basis[1]
        return (z if basis is None else basis.raw(self.head, z)) @ self.weights


class _Likeliest(Method):
    """Moves the weights to their mode. A posterior in each step would cost several times more."""

    problem: Problem
    epochs: int

    @property
    def _epochs(self) -> int:
        return self.epochs

    def _stepping(self, rows: Rows, seed: int) -> Step:
        def step(model: Any, batch: Rows) -> Tensor:
            prior = model.weights.square().sum() / 2 * len(batch) / len(rows)
            value = _fit(self.problem, model, batch.all()).sum() - prior
            backward((value, torch.ones_like(value)))
            return value.detach()

        return step


class Trained(NamedTuple):
    kernel: Kernel
    readout: Readout  # of `Parameter`s
    loss: float


def train(
    kernels: list[Kernel],
    head: Kernel,
    rank: int,
    problem: Problem,
    split: Split,
    training: Training,
    run: Run,
    seed: int,
) -> Trained:
    """A short run of each kernel, which suits noisy labels, then a long run of the best."""
    rest, held = Rows(problem.batch).subset(split.rest), problem.batch.take(split.held)
    with torch.no_grad():
        z = kernels[0]._embed(held.X[:64])
    basis = FourierMap.draw(at_start(head), z, rank, seed) if head._has_spectrum else None
    zero = z.new_zeros(rank if basis else z.shape[1], len(problem.level))
    start = Readout(head, (None, basis), unbounded(zero, z.new_ones(())))

    def attempt(kernel: Kernel, epochs: int, share: float) -> Trained:
        kernel, method = copy.deepcopy(kernel), _Likeliest(problem, epochs)
        readout = minibatch.train(kernel, start, method, rest, training, run.part(share), seed)
        kernel = kernel._bound(Binding(held.X[:2], ColumnMetadata(), seed, False))
        with torch.no_grad():
            embedded, model = held._replace(X=kernel._embed(held.X)), at_start(readout)
            # Overconfidence is mended afterwards, so it should not count against a run.
            fits = (
                _fit(problem, model._with(weights=model.weights * s), embedded) for s in _SCALES
            )
            return Trained(kernel, readout, -max(float(fit.mean()) for fit in fits))

    if training.epochs:
        return min((attempt(kernel, _LONG, 0.8 / len(kernels)) for kernel in kernels), key=_LOSS)
    short = [attempt(kernel, _SHORT, 0.2) for kernel in kernels]
    best = min(short, key=_LOSS)
    return min(
        best, attempt(kernels[[own.loss for own in short].index(best.loss)], _LONG, 0.8), key=_LOSS
    )


def _fit(problem: Problem, readout: Readout, batch: Data) -> Tensor:
    f = readout(batch.X) + problem._replace(batch=batch).prior
    terms = problem.likelihood._log_density(batch.y, f).sum(1)
    return terms if batch.weight is None else terms * batch.weight
