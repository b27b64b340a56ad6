"""A finite basis through the minibatches of a fit."""

import itertools
from collections.abc import Callable

from torch import Tensor

from gaussure._core import linalg
from gaussure._core.data import Data, Rows
from gaussure.methods import _weight_space as weight_space
from gaussure.methods._base import ROUND, Prior
from gaussure.methods._bases.base import FeatureMap, Features


class Rounds:
    """Builds a basis for the first minibatch of each round, and carries it on where it can."""

    def __init__(self, build: Callable[[Prior, Rows], FeatureMap]) -> None:
        self.build, self.places = build, itertools.cycle(range(ROUND))
        self.last: FeatureMap | None = None

    def basis(self, prior: Prior, batch: Rows) -> FeatureMap:
        carried = next(self.places) and self.last and self.last.carried(prior.kernel, batch)
        self.last = prior.basis or carried or self.build(prior, batch)
        return self.last

    def step(self, prior: Prior, batch: Rows) -> Tensor:
        from gaussure.methods import _fourier_step  # Numba takes a while to load.

        basis = self.basis(prior, batch)
        quick = _fourier_step.evidence(prior, basis, batch.all())
        return weight_space.objective_with_gradient(prior, basis, batch) if quick is None else quick

    def smoother(self, prior: Prior, batch: Data) -> Callable[[Tensor], Tensor]:
        features = Features.of(prior.kernel, self.basis(prior, Rows(batch)))
        phi, diagonal = features(batch.X), prior.kernel.diagonal(batch.X)

        def means(noise: Tensor) -> Tensor:
            stats = weight_space.Statistics.of(
                phi, batch.y, features.noise(noise, batch.X, phi), diagonal
            )
            factor = linalg.cholesky(linalg.shifted(stats.gram, 1.0))
            return phi @ linalg.solve(factor, stats.projection)

        return means
