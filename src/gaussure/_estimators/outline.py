"""What every fitted model says of itself, whatever it predicts and however it is computed."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gaussure._core.errors import counted
from gaussure._core.parameters import as_numbers
from gaussure.kernels import Kernel
from gaussure.methods._base import Certificate, Method

_FIGURES = ("kind", "reason", "rank", "kl", "kl_per_row", "log_evidence", "tolerance", "met")


class Outline(NamedTuple):
    """The model of one target. A state has one for each, as its `outlines`."""

    kernel: Kernel
    method: Method
    certificate: Certificate
    likelihood: Any = None  # A point process has none to choose.
    log_evidence: float | None = None
    holds_rows: bool = False
    transform: str = "none"

    def text(self, choice: str) -> str:
        """The text that rebuilds its "kernel", "method" or "likelihood"."""
        return repr(self.method if choice == "method" else as_numbers(getattr(self, choice)))


def each(state: Any, answer: Callable[[Outline], Any]) -> Any:
    """The answer for the one target, or a list of them for several."""
    answers = [answer(outline) for outline in state.outlines]
    return answers if len(answers) > 1 else answers[0]


def summary(state: Any, own: dict[str, Any]) -> dict[str, Any]:
    """The model in words and plain numbers, readable without a user's own code."""
    return {
        "kernel": each(state, lambda outline: outline.text("kernel")),
        "method": each(state, lambda outline: outline.text("method")),
        **own,
        "certificate": each(state, lambda outline: _figures(outline.certificate)),
        "holds_training_rows": any(outline.holds_rows for outline in state.outlines),
        "tried": state.tried,
    }


def table_summary(state: Any, own: dict[str, Any]) -> dict[str, Any]:
    """The same for a model of a table."""
    schema = state.schema
    table = {
        "likelihood": each(state, lambda outline: outline.text("likelihood")),
        **own,
        "target": schema.targets if len(schema.targets) > 1 else schema.targets[0],
        "columns": schema.names or schema.count,
        "column_types": {c.name: c.kind for c in schema.encoders or ()} or None,
        "notes": notes(state),
        "calibration_rows": 0 if state.scores is None else len(state.scores),
        "rows": rows(state),
        "log_evidence": each(state, lambda outline: outline.log_evidence),
    }
    return summary(state, table)


def rows(state: Any) -> int:
    """How many it was fitted to."""
    return state.outlines[0].certificate.rows


def notes(state: Any) -> list[str]:
    skipped = [f"Skipped {counted(state.skipped, 'row')} with no target."] if state.skipped else []
    return [*state.schema.notes, *skipped, *(c.note for c in state.schema.columns if c.note)]


def _figures(certificate: Certificate) -> dict[str, Any]:
    return {name: getattr(certificate, name) for name in _FIGURES} | {"sentence": str(certificate)}
