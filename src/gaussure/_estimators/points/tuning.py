"""The search for the field's hyperparameters, on the counts of one mesh."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from gaussure._core.data import Array
from gaussure._core.parameters import ParameterVector
from gaussure._estimators.points.prior import EffectsMap, WithEffects
from gaussure._fitted.stand_ins import Problem, StandIns
from gaussure._training import full_batch
from gaussure._training.alternating import Pace, Reached, Tuner, even_rows
from gaussure.methods._base import Prior
from gaussure.methods._bases.base import FeatureMap


def field_of(model: Prior) -> Any:
    assert isinstance(model.kernel, WithEffects)
    return model.kernel.field


def _effects(model: Prior) -> int:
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


@dataclass(frozen=True)
class FieldTuner(Tuner):
    """The basis and the belief are the field's, and the effects' columns join them as they are."""

    weak: Belief | None

    def basis(self, model: Prior, X: Tensor) -> FeatureMap | None:
        own = super().basis(model._with(kernel=field_of(model)), X[:, : -_effects(model)])
        return None if own is None else EffectsMap(own, _effects(model))

    def belief(self, model: Prior) -> Tensor:
        return self.weak.log_density(field_of(model)) if self.weak else super().belief(model)

    def improved(self, model: Prior, problem: Problem, start: StandIns | None) -> Reached:
        pace = _pace(problem)
        now = self.judged(model, problem, start, pace)
        free = len(ParameterVector(model, problem.level.device))
        return self.tuned(now, problem, pace) if free else now

    def searched(self, models: list[Prior], problem: Problem) -> Reached:
        """The best of the models, each tuned from the best of several length scales."""
        X, first, pace = problem.batch.X, models[0], _pace(problem)
        starts = {
            factor: self.judged(full_batch.scaled(first, {"length": factor}), problem, None, pace)
            for factor in full_batch.lengths_to_try(even_rows(X[:, : -_effects(first)]))
        }
        best = max(starts, key=lambda factor: starts[factor].merit)
        shortened = (full_batch.scaled(model, {"length": best}) for model in models)
        tried = [self.improved(model, problem, starts[best].stand_ins) for model in shortened]
        for own in tried if len(tried) > 1 else ():
            self.run.tried.append(
                {
                    "kernel": f"Matern(nu={field_of(own.model).nu})",
                    "method": repr(self.method),
                    "likelihood": "Poisson()",
                    "target_transform": "none",
                    "score": -own.merit / float(problem.batch.y.sum()),
                    "by": "evidence",
                }
            )
        return max(tried, key=lambda own: own.merit)


def _pace(problem: Problem) -> Pace:
    return Pace(turns=6, steps=4, rounds=8, precision=0.5 / len(problem.batch.y), least=0.1)
