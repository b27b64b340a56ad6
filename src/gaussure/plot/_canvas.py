"""Axes, colours, and a user's words as text that matplotlib can draw."""

import functools
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import dates, font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

MODEL, DATA, ALERT = "#1f6fb2", "#555555", "#d9662b"
_LONGEST_LABEL, _LONGEST_TICK = 48, 22


def axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    # Importing pyplot chooses a backend, which a caller with its own axes has not asked for.
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def label(axis: Axis, text: str, values: Any = None) -> None:
    """Titles an axis, and writes its ticks to suit `values`, if it has such a scale."""
    shown = _drawable(text, _LONGEST_LABEL)
    axis.set_label_text(shown, **_literal(shown))
    if values is None:
        return
    if np.asarray(values).dtype.kind == "M":
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    else:
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(_Compact(useOffset=False))


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """Names the heights 0, 1, ..., from the top down."""
    shown = [_drawable(name, _LONGEST_TICK) for name in names]
    ax.set_yticks(range(len(shown)), shown, **_literal("".join(shown)))
    ax.set_ylim(len(shown) - 0.5, -0.5)


def inert(text: str) -> str:
    """For a legend, which would typeset dollar signs and skip a name that begins with "_"."""
    return " " * text.startswith("_") + _drawable(text, _LONGEST_LABEL).replace("$", r"\$")


def dots(count: int) -> dict[str, Any]:
    """The style of a scatter, fainter as it gets more crowded."""
    crowded = count > 400
    return {"s": 6 if crowded else 12, "alpha": 0.45 if crowded else 0.8, "linewidths": 0}


def legend(ax: Axes) -> None:
    ax.legend(loc="best", fontsize="small", framealpha=0.7)


def percent(level: float) -> str:
    return f"{100 * level:.6g}%"


class _Compact(ticker.ScalarFormatter):
    """Writes 250k and 1.5M, so that ticks do not collide, but leaves a year as 2020."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        if not self._unit:
            return super().__call__(x, pos)
        size, letter = self._unit
        return self.fix_minus(f"{x / size:.10g}{letter}") if x else "0"

    def get_offset(self) -> str:
        return "" if self._unit else super().get_offset()

    @property
    def _unit(self) -> tuple[float, str] | None:
        largest = np.abs(self.axis.get_view_interval()).max() if self.axis else 0
        return (1e3, "k") if 1e4 <= largest < 1e6 else (1e6, "M") if 1e6 <= largest < 1e9 else None


def _drawable(text: str, longest: int) -> str:
    """One short line. A character that no installed font has is written as its escape."""
    line = " ".join(text.split())
    line = "".join(
        c if c.isprintable() and _family(c) is not None else ascii(c)[1:-1]
        for c in line[:longest] + line[longest:][-longest:]
    )
    # Long names tend to differ at one end or the other.
    tail = longest // 3
    return line if len(line) <= longest else f"{line[: longest - tail - 1]}…{line[-tail:]}"


def _literal(text: str) -> dict[str, Any]:
    fallbacks = sorted({family for c in text if (family := _family(c))})
    families = [*mpl.rcParams["font.family"], *fallbacks]
    return {"parse_math": False, "usetex": False, "fontfamily": families}


@functools.lru_cache(maxsize=4096)
def _family(character: str) -> str | None:
    """An installed font with this character; "" if any will do, and None if none has it."""
    if character.isascii():
        return ""
    fonts = sorted(
        font_manager.fontManager.ttflist, key=lambda f: (f.name != "DejaVu Sans", f.name)
    )
    for font in fonts:
        # Last Resort has a placeholder for everything.
        if (font.style, font.weight) == ("normal", 400) and "Last Resort" not in font.name:
            try:
                if font_manager.get_font(font.fname).get_char_index(ord(character)):
                    return font.name
            except (OSError, RuntimeError):  # removed since matplotlib listed it
                continue
    return None
