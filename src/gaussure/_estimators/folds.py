"""Each row's prediction from a fit that never saw it.

A network or a gate has learned from its rows' own targets, and no formula takes that back. So the
whole fit is made again without each fold of the rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from gaussure._core.data import Positions, numpy_generator
from gaussure._core.devices import CPU
from gaussure._estimators.intake import Intake
from gaussure._estimators.labelled_rows import LabelledRows
from gaussure._estimators.state import State
from gaussure._inference.settings import Request
from gaussure._models.outputs.base import Outputs
from gaussure._models.outputs.kinds import outputs_of
from gaussure.likelihoods._base import Observed
from gaussure.likelihoods._distribution import Distribution
from gaussure.likelihoods._gathered import Gathered

FOLDS = 10  # With fewer, a fit lacks so many rows that it errs clearly more.
_SEED = 0  # so that a model and its copies give one answer


class Recipe(NamedTuple):
    """What a fit was given besides its rows."""

    request: Request
    blocks: Positions | None = None  # as in an `Intake`


class Refitter(NamedTuple):
    """The way to fit a state's models again, to some of its rows."""

    recall: Callable[[], Recipe]
    fit: Callable[[Intake], Outputs]

    def cross_validate(self, state: State, rows: LabelledRows) -> list[Distribution]:
        """Returns each target's distribution at all the state's rows.

        Those that an update brought have trained nothing, so the formulas serve for them.
        """
        count = state.trained_rows or len(rows.y)
        later = np.arange(count, len(rows.y))
        order = numpy_generator(_SEED).permutation(count)
        folds = np.array_split(order, min(FOLDS, count))
        parts = [self._predict_fold(state, rows, fold, np.setdiff1d(order, fold)) for fold in folds]
        places = order.argsort()
        if len(later):
            parts.append(state.outputs.left_out(rows.targets(state.device)))
            places = np.r_[places, count + later]
        return [Gathered.of(list(of_target), places) for of_target in zip(*parts, strict=True)]

    def _predict_fold(
        self, state: State, rows: LabelledRows, held: Positions, rest: Positions
    ) -> list[Distribution]:
        """Returns the held rows' distributions, from a fit to the rest and any later rows."""
        recipe = self.recall()
        request = recipe.request.with_options(seed=_SEED)
        blocks = None if recipe.blocks is None else recipe.blocks[rest]
        outputs = self.fit(Intake(request, state.schema, rows.take(rest), blocks))
        later = rows.take(np.arange(len(held) + len(rest), len(rows.y)))
        if len(later.y):
            outputs = outputs_of(outputs.update(later.targets(state.device), _SEED))
        asked = rows.take(held)
        with torch.no_grad():
            pairs = zip(outputs.models(), asked.targets(CPU), strict=True)
            return [model.predict(asked.X, Observed.of(own.labels())) for model, own in pairs]
