"""The search for the field's hyperparameters, on the counts of one mesh."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gaussure._distributions.base import Array
from gaussure._methods.base import Method, Objective, push
from gaussure._methods.finite import FiniteMethod
from gaussure._methods.stand_ins import Problem, Settled, StandIns, Together, settle
from gaussure._model import Model
from gaussure._points.prior import EffectsMap, WithEffects
from gaussure._rows import Batch, Rows
from gaussure._training import full_batch
from gaussure._training.parameters import Parameters
from gaussure._training.watch import Watch
from gaussure._values.hyper import at_start, map_hypers

_ROUNDS = 6


def field_rows(X: Tensor, effects: int) -> Rows:
    """The cells as the field sees them, all with the same noise."""
    return Rows(Batch(X[:, :-effects], X[:, 0], None, torch.ones_like(X[:, 0])))


def field_of(model: Model) -> Any:
    assert isinstance(model.kernel, WithEffects)
    return model.kernel.field


def _effects(model: Model) -> int:
    assert isinstance(model.kernel, WithEffects)
    return model.kernel.effects


class Belief(NamedTuple):
    """A weak prior on the kernel of "auto", since few points say little of it."""

    extent: Array  # of the window
    finest: float  # the product of the length scales, below which no mesh could follow the field
    points: int

    def log_density(self, field: Any) -> Tensor:
        logs = (field.lengthscale / field.lengthscale.new_tensor(self.extent / 5)).log()
        size, shape = logs.mean() / 1.5, (logs - logs.mean()) / 0.5
        # Points at one place gain a nat each for every step down, which this has to outweigh.
        short = (math.log(self.finest) - field.lengthscale.log().sum()).clamp_min(0)
        short = short * math.sqrt(100 + 4 * self.points)
        return -(size**2 + short**2 + (field.variance.log() / 3) ** 2) / 2 - (shape @ shape).log1p()


def _belief(model: Model, belief: Belief | None) -> Tensor:
    return torch.zeros(()) if belief is None else belief.log_density(field_of(model))


class _Believed(Together):
    belief: Belief | None

    def _objective(self, model: Model, rows: Rows, seed: int) -> Objective:
        evidence = super()._objective(model, rows, seed)

        def objective() -> Tensor:
            belief = _belief(model, self.belief)
            push((belief, torch.ones_like(belief)))
            return evidence() + belief.detach()

        return objective


class Trainer(NamedTuple):
    method: Method
    watch: Watch
    seed: int
    belief: Belief | None

    def _basis(self, model: Model, X: Tensor) -> EffectsMap | None:
        if not isinstance(self.method, FiniteMethod):
            return None
        rows, field = field_rows(X, _effects(model)), model._with(kernel=field_of(model))
        basis = self.method._basis(field, rows, self.method._size(rows), self.seed)
        return EffectsMap(basis, _effects(model))

    @torch.no_grad()
    def settled(
        self,
        model: Model,
        problem: Problem,
        start: StandIns | None,
        rounds: int = 8,
        nats: float = 0.5,
    ) -> Settled:
        model, X = at_start(model), problem.batch.X
        model = model._with(basis=self._basis(model, X))
        return settle(
            lambda rows: self.method._condition(model, rows, self.seed),
            problem,
            start or problem.first(),
            rounds,
            nats / len(X),
        )

    def _merit(self, model: Model, found: Settled) -> float:
        return found.evidence + float(_belief(at_start(model), self.belief))

    def searched(self, models: list[Model], problem: Problem) -> tuple[Model, StandIns]:
        """The best of the models, each tuned from the best of several length scales."""

        def shortened(model: Model, factor: float) -> Model:
            return map_hypers(
                model,
                lambda t, role: t.at(t.start * factor) if t.guessed and role == "length" else t,
            )

        factors = full_batch.lengths_to_try(field_rows(problem.batch.X, _effects(models[0])))
        starts = {f: self.settled(shortened(models[0], f), problem, None) for f in factors}
        best = max(factors, key=lambda f: self._merit(shortened(models[0], f), starts[f]))
        tried = []
        for model in (shortened(model, best) for model in models):
            tried.append(
                self.tuned(model, problem, self.settled(model, problem, starts[best].stand_ins))
            )
        for model, _, merit in tried if len(tried) > 1 else ():
            kernel, score = (
                f"Matern(nu={field_of(model).nu})",
                -merit / float(problem.batch.y.sum()),
            )
            names = {"kernel": kernel, "method": repr(self.method), "likelihood": "Poisson()"}
            self.watch.tried.append(
                names | {"target_transform": "none", "score": score, "by": "evidence"}
            )
        return max(tried, key=lambda result: result[2])[:2]

    def tuned(
        self, model: Model, problem: Problem, found: Settled
    ) -> tuple[Model, StandIns, float]:
        """Steps the hyperparameters and the stand-ins in turn."""
        X, merit = problem.batch.X, self._merit(model, found)
        for _ in range(_ROUNDS if len(Parameters(model, X.device)) else 0):
            if self.watch.left_to_train <= 0:
                break
            basis = found.posteriors[0].model.basis
            method = _Believed(self.method, found.stand_ins, basis, self.belief)
            rows = Rows(Batch(X, X[:, 0]))
            model = full_batch.ascend(model, method, rows, 4, self.watch, self.seed, "Training")[0]
            found, before = self.settled(model, problem, found.stand_ins), merit
            if (merit := self._merit(model, found)) < before + max(0.1, 1e-3 * len(X)):
                break
        return model, found.stand_ins, merit
