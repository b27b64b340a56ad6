"""From one context, as a user gives it, to a row of numbers."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw

from gaussure._core.data import Array
from gaussure._core.errors import GaussureError
from gaussure._core.names import find_columns
from gaussure._core.values import Value
from gaussure.rl._checks import finite


class ContextLayout(Value, tag="Layout"):
    """The columns of the first context, which later ones must have too."""

    count: int
    names: tuple[str, ...] | None

    @classmethod
    def of(cls, context: Any) -> "ContextLayout":
        named = _by_name(context)
        count = len(finite("The context", context) if named is None else named)
        if not count:
            raise GaussureError("The context is empty; if there is none, pass a constant, as [0].")
        return cls(count, None if named is None else tuple(named))

    def row(self, context: Any) -> Array:
        """By name if both have names, else by position."""
        if (named := _by_name(context)) is not None:
            names = named if self.names is None else find_columns(self.names, list(named))
            context = [named[name] for name in names]
        return finite("The context", context, self.count)


def _by_name(context: Any) -> dict[str, Any] | None:
    """The cells of a mapping, of a row of a pandas frame, or of a frame of one row."""
    if isinstance(frame := nw.from_native(context, pass_through=True), nw.DataFrame):
        if len(frame) != 1:
            raise GaussureError(f"A context is one row, not {len(frame):,}; pass them one by one.")
        context = frame.rows(named=True)[0]
    elif not (isinstance(context, Mapping) or hasattr(context, "keys")):
        return None
    return {str(name): cell for name, cell in context.items()}
