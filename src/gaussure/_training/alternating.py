"""Training under classes or counts: the hyperparameters and the stand-ins take steps in turn."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gaussure._core.data import Data, Rows
from gaussure._core.parameters import at_start
from gaussure._core.run import Run
from gaussure._fitted.stand_ins import Problem, Settled, StandIns, Together, settle
from gaussure._training import full_batch
from gaussure.methods._base import Method, Prior
from gaussure.methods._bases.base import FeatureMap
from gaussure.methods._finite import FiniteMethod


class Pace(NamedTuple):
    turns: int
    steps: int  # of L-BFGS in each turn
    rounds: int  # of the stand-ins in each turn
    precision: float  # nats a row, the gain at which those have settled
    least: float  # nats, the gain below which a turn is the last


class Reached(NamedTuple):
    model: Prior  # of `Parameter`s
    stand_ins: StandIns
    basis: FeatureMap | None
    merit: float = -math.inf  # the evidence and the belief, once they are known


def even_rows(X: Tensor) -> Rows:
    """Rows that all have the same noise."""
    return Rows(Data(X, X[:, 0], None, torch.ones_like(X[:, 0])))


@dataclass(frozen=True)
class Tuner:
    method: Method
    run: Run
    seed: int

    def basis(self, model: Prior, X: Tensor) -> FeatureMap | None:
        """One basis for every output and step, so that it does not follow the stand-ins' noise."""
        if model.basis is not None or not isinstance(self.method, FiniteMethod):
            return model.basis
        rows = even_rows(X)
        return self.method._basis(model, rows, self.method._size(rows), self.seed)

    def belief(self, model: Prior) -> Tensor:
        """The log prior density of the hyperparameters."""
        return torch.zeros(())

    @torch.no_grad()
    def settled(
        self, model: Prior, problem: Problem, start: StandIns | None, rounds: int, precision: float
    ) -> Settled:
        """The posteriors at these hyperparameters."""
        model = at_start(model)
        model = model._with(basis=self.basis(model, problem.batch.X))
        return settle(
            lambda rows: self.method._condition(model, rows, self.seed),
            problem,
            start or problem.first(),
            rounds,
            precision,
        )

    def judged(self, model: Prior, problem: Problem, start: StandIns | None, pace: Pace) -> Reached:
        found = self.settled(model, problem, start, pace.rounds, pace.precision)
        merit = found.evidence + float(self.belief(at_start(model)))
        return Reached(model, found.stand_ins, found.posteriors[0].model.basis, merit)

    def together(self, now: Reached) -> Method:
        """What the hyperparameters maximise while the stand-ins stay as they are."""
        return Together(self.method, now.stand_ins, now.basis, self.belief)

    def tuned(self, now: Reached, problem: Problem, pace: Pace) -> Reached:
        X, run = problem.batch.X, self.run
        rows = Rows(Data(X, X[:, 0]))
        for turn in range(pace.turns):
            if run.left_to_train <= 0 and now.merit > -math.inf:
                break
            run.show("Training", turn / pace.turns)
            model = full_batch.ascend(
                now.model, self.together(now), rows, pace.steps, run, self.seed, "Training"
            )[0]
            before, now = now.merit, self.judged(model, problem, now.stand_ins, pace)
            if now.merit - before < max(pace.least, 1e-3 * len(X)):
                break
        return now
