"""Everything that a fitted regressor knows."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from gaussure._distributions.base import Array, Distribution
from gaussure._estimators.baseline import Baseline
from gaussure._fitted.base import Fitted
from gaussure._fitted.transient import Transient
from gaussure._tables.schema import Schema
from gaussure._values.hyper import as_numbers
from gaussure._values.value import Value


class State(Value):
    """One immutable object, so that a refit takes effect all at once or not at all."""

    fits: tuple[Fitted, ...]  # one for each target
    schema: Schema
    history: tuple[dict[str, Any], ...] = ()
    tried: tuple[dict[str, Any], ...] = ()
    scores: Tensor | None = None  # sorted conformal scores, once calibrated
    skipped: int = 0  # rows that had no target
    line: Baseline | None = None
    digest: tuple[int, ...] | None = None  # checksums of the training rows
    pieces: ClassVar[Transient] = Transient()  # those rows, as each call brought them

    @property
    def notes(self) -> list[str]:
        rows = f"{self.skipped:,} row{'s' * (self.skipped > 1)}"
        skipped = [f"Skipped {rows} with no target."] if self.skipped else []
        return skipped + [column.note for column in self.schema.columns if column.note]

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
        """The model in words and plain numbers, readable without a user's own code."""
        figures = ("kind", "reason", "rank", "kl", "kl_per_row", "log_evidence", "tolerance", "met")
        names, members = self.schema.targets, [m for fit in self.fits for m in fit.members]
        return {
            "kernel": self.each(lambda fit: repr(as_numbers(fit.lead.kernel))),
            "method": self.each(lambda fit: repr(fit.method)),
            "likelihood": self.each(lambda fit: repr(as_numbers(fit.lead.likelihood))),
            "target_transform": self.each(lambda fit: fit.transform),
            "target": names if len(names) > 1 else names[0],
            "columns": self.schema.names or self.schema.count,
            "column_types": {c.name: c.kind for c in self.schema.encoders or ()} or None,
            "notes": self.notes,
            "rows": self.fits[0].guarantee.rows,
            "log_evidence": self.each(lambda fit: fit.lead.posterior.log_evidence),
            "certificate": self.each(
                lambda fit: (
                    {name: getattr(fit.guarantee, name) for name in figures}
                    | {"sentence": str(fit.guarantee)}
                )
            ),
            "calibration_rows": 0 if self.scores is None else len(self.scores),
            "holds_training_rows": any(member.lead.posterior.holds_rows for member in members),
            "tried": self.tried,
        }
