"""A finite basis through the minibatches of a fit."""

import itertools
from collections.abc import Callable

from torch import Tensor

from gaussure import _linalg as linalg
from gaussure._bases.base import FeatureMap, Features
from gaussure._methods import engine
from gaussure._methods.base import ROUND
from gaussure._model import Model
from gaussure._rows import Batch, Rows


class Rounds:
    """Builds a basis for the first minibatch of each round, and carries it on where it can."""

    def __init__(self, build: Callable[[Model, Rows], FeatureMap]) -> None:
        self.build, self.places = build, itertools.cycle(range(ROUND))
        self.last: FeatureMap | None = None

    def basis(self, model: Model, batch: Rows) -> FeatureMap:
        carried = next(self.places) and self.last and self.last.carried(model.kernel, batch)
        self.last = model.basis or carried or self.build(model, batch)
        return self.last

    def step(self, model: Model, batch: Rows) -> Tensor:
        return engine.objective_with_gradient(model, self.basis(model, batch), batch)

    def smoother(self, model: Model, batch: Batch) -> Callable[[Tensor], Tensor]:
        features = Features.of(model.kernel, self.basis(model, Rows(batch)))
        phi, prior = features(batch.X), model.kernel.diagonal(batch.X)

        def means(noise: Tensor) -> Tensor:
            sums = engine.Sums.of(phi, batch.y, features.noise(noise, batch.X, phi), prior)
            factor = linalg.cholesky(linalg.shifted(sums.gram, 1.0))
            return phi @ linalg.solve(factor, sums.projection)

        return means
