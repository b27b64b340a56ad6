"""Lengths on a date column, which counts days."""

import re
from typing import Self

from gaussure._core.errors import GaussureError, brief

YEAR = 365.2425
_DAYS = {
    "s|secs?|seconds?": 1 / 86400,
    "mins?|minutes?": 1 / 1440,
    "h|hours?": 1 / 24,
    "d|days?": 1.0,
    "w|weeks?": 7.0,
    "mo|months?": YEAR / 12,
    "y|years?": YEAR,
}


class Duration(float):
    """A number of days that prints as it was written.

    >>> Duration("2w"), Duration("2w") + 0
    ('2w', 14.0)
    """

    text: str

    def __new__(cls, text: str) -> Self:
        for unit, days in _DAYS.items():
            match = re.fullmatch(rf"(\d{{1,12}}(?:\.\d+)?) ?(?:{unit})", text.strip().lower())
            if match and float(match[1]):
                duration = super().__new__(cls, float(match[1]) * days)
                duration.text = text
                return duration
        raise GaussureError(
            f"{brief(text)} must be a number, or a duration such as '30min', '12h', '3d', '2w', "
            "'6mo' or '1y'."
        )

    @classmethod
    def of(cls, given: object) -> "Duration | None":
        if isinstance(given, str):
            return cls(given)
        return given if isinstance(given, Duration) else None

    def __getnewargs__(self) -> tuple[str]:  # type: ignore[override]
        return (self.text,)

    def __repr__(self) -> str:
        return repr(self.text)
