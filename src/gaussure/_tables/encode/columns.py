"""How each kind of column becomes numbers. NaN marks what is missing, or was never seen."""

import functools
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from gaussure._core.data import Array
from gaussure._core.duration import YEAR
from gaussure._core.errors import GaussureError, brief
from gaussure._core.values import Value
from gaussure._tables.encode.groups import label_codes
from gaussure._tables.read import calendar
from gaussure._tables.read.calendar import Pace
from gaussure._tables.read.text import each_distinct, word_key


class Column(Value):
    name: str
    note: str = ""  # what the user should know of how it was read
    kind: ClassVar[str]

    @property
    def width(self) -> int:
        return 1

    def encode(self, cells: Any) -> Array:
        """From cells of this kind to (rows, width)."""
        return cells.cast(pa.float64()).to_numpy(False)[:, None]

    def of_table(self, table: pa.Table) -> Array:
        """The same from a table, whose other columns may bear on it."""
        return self.encode(table[self.name])

    def example(self) -> pa.Array:
        """One cell that it accepts."""
        return pa.array([0.0])

    def joined_by(self, cells: Any) -> Self:
        """The column after more rows have joined the model. Its encoding stays the same."""
        return self


class Number(Column, tag="Number"):
    kind = "number"


class Boolean(Column, tag="Boolean"):
    kind = "boolean"


class Ignored(Column, tag="Ignored"):
    kind = "ignore"

    @property
    def width(self) -> int:
        return 0


class Category(Column, tag="Category"):
    """A 0/1 column for each of the first `flags` levels, then each level's `effects` if any."""

    levels: tuple[str, ...] = ()  # the commonest first
    flags: int = 0
    effects: Tensor | None = None  # (levels, targets), on what the other columns leave unexplained
    kind = "category"

    @property
    def width(self) -> int:
        return self.flags + (0 if self.effects is None else self.effects.shape[1])

    @functools.cached_property
    def _levels(self) -> pa.Array:
        return pa.array(self.levels, pa.string())

    def example(self) -> pa.Array:
        return self._levels[:1]

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {word_key(level): i for i, level in reversed([*enumerate(self.levels)])}

    def codes(self, cells: Any) -> Any:
        """Each cell's place among the levels, or −1. An exact spelling is tried first."""
        codes = pc.index_in(cells, self._levels)
        if codes.null_count > cells.null_count:
            unmatched = pc.if_else(codes.is_null(), cells, None)
            codes = pc.coalesce(codes, each_distinct(unmatched, self._nearest))
        return codes.fill_null(-1).to_numpy(False)

    def _nearest(self, labels: pa.Array) -> pa.Array:
        """The places of other spellings. Short codes ignore case too, unless levels then clash."""
        places = pa.array([self._places.get(word_key(s)) for s in labels.to_pylist()], pa.int32())
        if len(pc.unique(lower := pc.utf8_lower(self._levels))) < len(lower):
            return places
        return pc.coalesce(places, pc.index_in(pc.utf8_lower(labels), lower))

    def encode(self, cells: Any) -> Array:
        codes = self.codes(cells)
        parts = [(codes[:, None] == np.arange(self.flags)).astype(float)]
        if self.effects is not None:
            parts.append(self.effects.cpu().numpy()[codes])
        return np.where(codes[:, None] < 0, np.nan, np.concatenate(parts, 1))


class Levels(Category, tag="Levels"):
    """One code for each level, for `Group` to compare. A new level has a code of its own."""

    @property
    def width(self) -> int:
        return 1

    def encode(self, cells: Any) -> Array:
        places = self.codes(cells)
        spelt = pc.coalesce(self._levels.take(pa.array(places, mask=places < 0)), cells)
        return label_codes(spelt)[:, None]


class SeriesLabel(Levels, tag="SeriesLabel"):
    """One series for each level."""

    kind = "series"

    def joined_by(self, cells: Any) -> Self:
        new = pc.unique(cells.filter(self.codes(cells) < 0)).drop_null().to_pylist()
        return type(self)(self.name, self.note, (*self.levels, *new))


class Date(Column, tag="Date"):
    """Days since 1970, a point on a circle for each cycle of the local calendar, and holidays."""

    zone: str | None = None
    cycles: tuple[float, ...] = ()  # in days
    last: int = 0  # the latest time, in microseconds
    pace: Pace = Pace("day", 1)
    holidays: tuple[tuple[int, ...], ...] = ()  # the days of any holiday, and then of each
    kind = "date"

    @classmethod
    def of(cls, name: str, cells: Any, cyclic: bool) -> "Date":
        local = np.unique(calendar.days(calendar.wall_clock(cells.drop_null())))
        span, step = np.ptp(local), np.median(np.diff(local)) if len(local) > 1 else 0.0
        # A cycle needs rows all round it, and enough turns to be told from the trend.
        shown = {1.0: 2.0, 7.0: 14.0, YEAR: 330.0}
        finest = {1.0: np.ptp(local % 1) > 0.1, 7.0: step < 6, YEAR: step < 300}
        cycles = tuple(p for p, least in shown.items() if cyclic and span >= least and finest[p])
        return cls(name, "", cells.type.tz, cycles, _latest(cells), Pace.of(cells))

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.cycles) + len(self.holidays)

    def encode(self, cells: Any) -> Array:
        times = self._local(cells)
        local = calendar.days(calendar.wall_clock(times))
        angles = 2 * np.pi * (local[:, None] / np.array(self.cycles) % 1)
        flags = (np.isin(np.floor(local), days) + 0 * local for days in self.holidays)
        return np.column_stack([calendar.days(times), np.cos(angles), np.sin(angles), *flags])

    def joined_by(self, cells: Any) -> Self:
        if cells.null_count == len(cells):
            return self
        return self._with(last=max(self.last, _latest(self._local(cells))))

    def example(self) -> pa.Array:
        return pa.array([self.last], pa.timestamp("us", self.zone))

    def future(self, count: int) -> pa.Array:
        """The times after its last."""
        last = self.example()
        step = calendar.days(self.pace.after(last, 1))[0] - self.last / calendar.DAY
        if self.last / calendar.DAY + count * step > 7000 * YEAR:
            raise GaussureError(f"{count:,} steps reach thousands of years ahead; ask for fewer.")
        return self.pace.after(last, count)

    def _local(self, cells: Any) -> Any:
        if cells.type.tz and not self.zone:
            raise GaussureError(
                f"Column {brief(self.name)} has a time zone, and had none in the training rows; "
                "give it as clock times with no zone, as they were."
            )
        return calendar.in_zone(cells, self.zone)


def _latest(cells: Any) -> int:
    return pc.max(cells.cast(pa.int64())).as_py()
