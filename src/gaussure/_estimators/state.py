"""Everything that a fitted regressor knows."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from gaussure._core.data import Array
from gaussure._core.values import Transient, Value
from gaussure._estimators.baseline import Baseline
from gaussure._estimators.outline import Outline, table_summary
from gaussure._estimators.sketch import Sketch
from gaussure._fitted.base import Fitted
from gaussure._tables.encode.schema import Schema
from gaussure.likelihoods._distributions.base import Distribution
from gaussure.likelihoods._links import Linked


class State(Value, tag="State"):
    """One immutable object, so that a refit takes effect all at once or not at all."""

    fits: tuple[Fitted, ...]  # one for each target
    schema: Schema
    history: tuple[dict[str, Any], ...] = ()
    tried: tuple[dict[str, Any], ...] = ()
    scores: Tensor | None = None  # sorted conformal scores, once calibrated
    skipped: int = 0  # rows that had no target
    line: Baseline | None = None
    digest: tuple[int, ...] | None = None  # checksums of the training rows
    sketch: Sketch = Sketch()
    pieces: ClassVar[Transient] = Transient()  # those rows, as each call brought them

    @property
    def outlines(self) -> list[Outline]:
        return [
            Outline(
                fit.lead.kernel,
                fit.method,
                fit.guarantee,
                fit.lead.likelihood,
                fit.lead.posterior.log_evidence,
                any(member.lead.holds_rows for member in fit.members),
                fit.transform,
            )
            for fit in self.fits
        ]

    @property
    def names(self) -> list[str]:
        """Of the targets."""
        given = self.schema.targets
        return [name or ("y" if len(given) == 1 else f"y{j}") for j, name in enumerate(given)]

    @property
    def counts(self) -> bool:
        return isinstance(self.fits[0].lead.likelihood, Linked)

    def alone(self, place: int) -> Self:
        """The model of one target."""
        if len(self.fits) == 1:
            return self
        return self._with(
            fits=(self.fits[place],),
            schema=self.schema._with(targets=(self.schema.targets[place],)),
            scores=None if self.scores is None else self.scores[:, place],
            line=self.line and self.line.alone(place),
        )

    def baseline(self, X: Any) -> Distribution | None:
        """What a linear model of the same training rows predicts."""
        return None if self.line is None else self.line.distribution(self.schema.inputs(X))

    def each(self, answer: Callable[[Fitted], Any]) -> Any:
        """The answer for the one target, or a list of them for several."""
        answers = [answer(fit) for fit in self.fits]
        return answers if len(answers) > 1 else answers[0]

    def joined(self, answer: Callable[[Fitted], Array]) -> Array:
        """The same for arrays, which gain a last axis."""
        return np.stack(self.each(answer), -1) if len(self.fits) > 1 else answer(self.fits[0])

    def summary(self) -> dict[str, Any]:
        return table_summary(self, {"target_transform": self.each(lambda fit: fit.transform)})
