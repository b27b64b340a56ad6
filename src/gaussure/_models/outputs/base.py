"""The questions that concern all the targets of a table at once."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import torch
from torch import Tensor

from gaussure._core.answers import Draws
from gaussure._core.data import Array, Rows, drop_missing_targets, each, numpy_generator
from gaussure._core.linalg import symmetric_root
from gaussure._core.sampling import Plan
from gaussure._models.model import Model
from gaussure.likelihoods._base import Observed
from gaussure.likelihoods._distribution import Distribution
from gaussure.likelihoods._gathered import Gathered

if TYPE_CHECKING:
    from gaussure._models.outputs.copula import Copula
    from gaussure._models.outputs.principal import Principal

Fits: TypeAlias = "tuple[Model, ...] | Principal"  # a model for each target

_SEED_STEP = 2  # between the seeds of the targets' draws


class Outputs:
    """Targets that were fitted apart. Those of the subclasses share parts of their models.

    Every entry of `targets` has the same rows, with NaN where its value is missing.
    """

    share_posteriors = False  # If so, `map_models` must leave those as they are.

    def __init__(self, fits: Fits, copula: "Copula | None" = None) -> None:
        self.fits = fits
        self.copula = copula

    @property
    def fitted_places(self) -> Sequence[int]:
        """The places of the targets that have kernels of their own."""
        return range(len(self.fits))

    @property
    def can_leave_out(self) -> bool:
        """Whether `left_out` rids a prediction of all that its row taught."""
        return not any(self.fits[place].has_networks for place in self.fitted_places)

    def map_models(self, change: Callable[[Model], Model]) -> Fits:
        """Returns the fits with a change to each model that was fitted."""
        return tuple(map(change, self.fits))

    def models(self) -> Sequence[Model]:
        """Returns each target's model for one question, in which they may share work."""
        return self.fits

    def draws(self, count: int, seed: int) -> Draws:
        """Returns joint draws in y's units, whose values have the shape (n, count, targets)."""
        if self.copula is None:
            return draw_apart(self.fits, count, seed)
        return self.copula.draws(self.fits, count, seed)

    def draw_noise_scores(self, X: Array, plan: Plan) -> Array:
        """Returns the standard normal scores of the noise at the rows, (draws, n, targets)."""
        scores = numpy_generator(plan.seed).standard_normal((plan.size, len(X), len(self.fits)))
        if self.copula is None:
            return scores
        return scores @ symmetric_root(self.copula.errors).numpy(force=True)

    def left_out(self, targets: Sequence[Rows]) -> list[Distribution]:
        """Returns each training row's distribution, from the other rows."""
        return [_leave_out(*pair) for pair in zip(self.fits, targets, strict=True)]

    def admit(self, Y: Tensor) -> Fits:
        """Returns the fits, less any inferred limit that the columns of Y go past."""
        return tuple(model.admit(y) for model, y in zip(self.fits, Y.mT, strict=True))

    def update(self, targets: Sequence[Rows], seed: int) -> Fits:
        """Returns the fits, conditioned on these rows as well."""
        pairs = zip(self.fits, map(drop_missing_targets, targets), strict=True)
        return tuple(model.update(rows, seed) if len(rows) else model for model, rows in pairs)


def draw_apart(models: Sequence[Model], count: int, seed: int) -> Draws:
    """Returns independent draws of each model, along a last axis."""
    by_model = [model.draws(count, seed + _SEED_STEP * place) for place, model in enumerate(models)]
    return stack_draws(by_model)


def stack_draws(by_model: Sequence[Draws]) -> Draws:
    return Draws(lambda x: torch.stack([draws.at(x) for draws in by_model], -1), by_model[0].rank)


def _leave_out(model: Model, rows: Rows) -> Distribution:
    present = drop_missing_targets(rows)
    of_present = model.left_out(present, Observed.of(each(present.labels(), Tensor.cpu)))
    return add_missing_rows(of_present, model, rows)


def add_missing_rows(of_present: Distribution, model: Model, rows: Rows) -> Distribution:
    """A row that lacks this target is left out already, so it gets its ordinary prediction."""
    is_missing = rows.stored.y.isnan()
    parts = [of_present]
    if is_missing.any():
        missing = each(rows.stored.take(is_missing), Tensor.cpu)
        parts.append(model.predict(missing.X.numpy(), Observed.of(missing)))
    return Gathered.of(parts, is_missing.cpu().numpy().argsort(kind="stable").argsort())
