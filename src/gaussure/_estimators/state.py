"""Everything that a fitted regressor knows."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from gaussure._certificate import Certificate
from gaussure._distributions.base import Array, Distribution
from gaussure._errors import counted
from gaussure._estimators.baseline import Baseline
from gaussure._fitted.base import Fitted
from gaussure._fitted.transient import Transient
from gaussure._links import Linked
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
        return notes_of(self)

    @property
    def counts(self) -> bool:
        return isinstance(self.fits[0].lead.likelihood, Linked)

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
        members = [m for fit in self.fits for m in fit.members]
        return {
            "kernel": self.each(lambda fit: repr(as_numbers(fit.lead.kernel))),
            "method": self.each(lambda fit: repr(fit.method)),
            "likelihood": self.each(lambda fit: repr(as_numbers(fit.lead.likelihood))),
            "target_transform": self.each(lambda fit: fit.transform),
            **table_summary(self),
            "rows": self.fits[0].guarantee.rows,
            "log_evidence": self.each(lambda fit: fit.lead.posterior.log_evidence),
            "certificate": self.each(lambda fit: certificate_summary(fit.guarantee)),
            "holds_training_rows": any(member.lead.posterior.holds_rows for member in members),
            "tried": self.tried,
        }


def notes_of(state: Any) -> list[str]:
    skipped = [f"Skipped {counted(state.skipped, 'row')} with no target."] if state.skipped else []
    return skipped + [column.note for column in state.schema.columns if column.note]


def table_summary(state: Any) -> dict[str, Any]:
    """What any model of a table says of its columns."""
    schema = state.schema
    return {
        "target": schema.targets if len(schema.targets) > 1 else schema.targets[0],
        "columns": schema.names or schema.count,
        "column_types": {c.name: c.kind for c in schema.encoders or ()} or None,
        "notes": state.notes,
        "calibration_rows": 0 if state.scores is None else len(state.scores),
    }


def certificate_summary(certificate: Certificate) -> dict[str, Any]:
    figures = ("kind", "reason", "rank", "kl", "kl_per_row", "log_evidence", "tolerance", "met")
    return {name: getattr(certificate, name) for name in figures} | {"sentence": str(certificate)}
