"""Numbers, cells and lists as a reader would write them."""

import datetime
import math
import re
from collections.abc import Sequence

_LONGEST = 80


def number(value: float, scale: float | None = None) -> str:
    """Rounded to where three digits of `scale` end; by default, of the value itself."""
    size = abs(scale or value)
    if not math.isfinite(value):
        return "∞" if value > 0 else "−∞" if value < 0 else "none"
    if not 1e-4 <= size < 1e12 or abs(value) >= 1e12:
        digits = 3 + math.log10(max(abs(value) / size, 1)) if 0 < size < math.inf else 3
        text = f"{value:.{min(int(digits), 15)}g}"
    else:
        text = f"{value:z,.{max(2 - math.floor(math.log10(size)), 0)}f}"
    return "−" + text[1:] if text.startswith("-") else text


def rounded(text: str) -> str:
    """The text, with its long decimals cut to four digits."""
    return re.sub(r"\b\d+\.\d{6,}(e[-+]\d+)?", lambda match: f"{float(match[0]):.4g}", text)


def cell(value: object) -> str:
    if value is None:
        return "missing"
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return short(str(value))


def short(text: str, longest: int = _LONGEST) -> str:
    """One line, with no control characters to turn the words around it."""
    line = "".join(c if c.isprintable() else " " for c in text[: longest + 1])
    return line if len(line) <= longest else line[: longest - 1] + "…"


def listed(names: Sequence[str], most: int = 30) -> str:
    shown = [short(name) for name in names[:most]]
    if len(names) > most:
        shown.append(f"{len(names) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
