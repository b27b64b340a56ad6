"""Rules for column names and numbers, shared by files and data frames."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from gaussure._core.errors import GaussureError, brief

LARGEST = 1e100  # Sums of squares of such numbers still fit in float64.


def find_columns(names: Sequence[str], columns: Sequence[str]) -> list[str]:
    present = set(columns)
    matches = [name if name in present else find_column(name, columns) for name in names]
    uses = Counter(matches)
    for name, column in zip(names, matches, strict=True):
        if name != column and uses[column] > 1:
            raise GaussureError(f"There is no column {brief(name)} besides {brief(column)}.")
    return matches


def find_column(name: str, columns: Sequence[str]) -> str:
    """The column of this name, in any letter case and ignoring spaces around it."""
    if name in columns:
        return name
    matches = [column for column in columns if fold(column) == fold(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise GaussureError(
            f"The column {brief(name)} could be any of {brief(matches)}; spell it exactly."
        )
    raise GaussureError(
        f"There is no column {brief(name)}; the columns are {brief(list(columns))}."
    )


def fold(name: str) -> str:
    return name.strip().casefold()


def unusable(value: float) -> str:
    """Names what is wrong with a value that is not within ±LARGEST."""
    if math.isnan(value):
        return "a missing value (NaN)"
    return "an infinite value" if math.isinf(value) else f"a value beyond ±{LARGEST:g}"


_PLACE = re.compile(r"(.*?)(?<![a-z])(?:(longitude|long|lon|lng)|latitude|lat)(?![a-z])(.*)")


def coordinates(names: Sequence[str]) -> list[tuple[int, int]]:
    """The places of each longitude and its latitude, whose names are otherwise the same."""
    found: dict[tuple[str, str], dict[bool, int]] = {}
    for j, name in enumerate(names):
        if match := _PLACE.fullmatch(fold(re.sub("(?<=[a-z])(?=[A-Z])", "_", name))):
            found.setdefault((match[1], match[3]), {}).setdefault(bool(match[2]), j)
    return [(pair[True], pair[False]) for pair in found.values() if len(pair) == 2]
