"""A fitted model in a few lines, for a notebook."""

import html
from typing import Any

from gaussure._estimators import outline

_LONGEST = 400
_CELL = 'style="text-align:left;vertical-align:top;overflow-wrap:anywhere"'


def as_html(name: str, state: Any) -> str:
    lines = [("rows", f"{outline.rows(state):,}"), ("columns", _columns(state))]
    several = len(state.outlines) > 1
    for j, own in enumerate(state.outlines):
        target = (state.schema.targets[j] or f"y[{j}]") if several else _joined(state) or "y"
        lines.append(("target", target + " (on a log scale)" * (own.transform == "log")))
        lines += [(choice, own.text(choice)) for choice in ("kernel", "method", "likelihood")]
        lines.append(("certificate", str(own.certificate)))
    if state.scores is not None:
        lines.append(("calibrated", f"on {len(state.scores):,} rows"))
    if notes := outline.notes(state):
        lines.append(("notes", " ".join(notes)))
    rows = "".join(f"<tr><th {_CELL}>{k}</th><td {_CELL}>{_text(v)}</td></tr>" for k, v in lines)
    # These classes keep Jupyter from typesetting what lies between two dollar signs.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{_text(name)}</caption>'
        f"{rows}</table>"
    )


def _joined(state: Any) -> str:
    return ", ".join(filter(None, state.schema.targets))


def _columns(state: Any) -> str:
    names = [column.name for column in state.schema.used]
    return f"{len(names):,}" + (f": {', '.join(names)}" if state.schema.names else "")


def _text(words: str) -> str:
    return html.escape(words if len(words) <= _LONGEST else f"{words[:_LONGEST]}…")
