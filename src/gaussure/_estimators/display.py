"""A fitted model in a few lines, for a notebook."""

import html
from typing import Any

_LONGEST = 400
_CELL = 'style="text-align:left;vertical-align:top;overflow-wrap:anywhere"'


def as_html(name: str, state: Any) -> str:
    summary = state.summary()
    several = isinstance(summary["kernel"], list)
    lines = [("rows", f"{summary['rows']:,}"), ("columns", _columns(state))]
    for j, target in enumerate(state.schema.targets if several else [_joined(state)]):
        own: dict[str, Any] = {
            key: summary[key][j] if several else summary.get(key)
            for key in ("kernel", "method", "likelihood", "target_transform", "certificate")
        }
        scale = " (on a log scale)" if own["target_transform"] == "log" else ""
        lines.append(("target", f"{target or (f'y[{j}]' if several else 'y')}{scale}"))
        lines += [(key, own[key]) for key in ("kernel", "method", "likelihood")]
        lines.append(("certificate", own["certificate"]["sentence"]))
    if summary["calibration_rows"]:
        lines.append(("calibrated", f"on {summary['calibration_rows']:,} rows"))
    if state.notes:
        lines.append(("notes", " ".join(state.notes)))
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
