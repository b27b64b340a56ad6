"""The columns that a model was fitted to, and the way from a user's table to its numbers.

`encode` takes three steps: `match_columns`, `encode_with_gaps` and `complete`.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gaussure._core.data import Array, ColumnMetadata, Positions
from gaussure._core.errors import GaussureError, brief, whole_number
from gaussure._core.names import fold
from gaussure._core.values import WithConstants
from gaussure._tables.encode import timeline
from gaussure._tables.encode.absences import Absences
from gaussure._tables.encode.arrays import Inputs, UserData, column_names, read_inputs
from gaussure._tables.encode.columns import Category, Column, Levels, Number, encode_columns
from gaussure._tables.encode.dates import Date
from gaussure._tables.encode.descriptions import Descriptions
from gaussure._tables.encode.gaps import Gaps
from gaussure._tables.encode.groups import row_codes
from gaussure._tables.encode.ledger import Ledger
from gaussure._tables.encode.lookup import Lookup
from gaussure._tables.encode.roles import assign_roles
from gaussure._tables.read.date_parts import find_other_parts
from gaussure._tables.read.kinds import type_columns
from gaussure._tables.read.origin import Notation, Origin

Cell = TypeVar("Cell", bound=np.generic)

_MOST_COLUMNS = 2**24


class EncodedRows(NamedTuple):
    """Rows as a model takes them, with any gaps filled."""

    X: Array
    gappy: Array | None = None  # before they were filled, if there were any
    gaps: Gaps | None = None

    def take(self, rows: Positions) -> "EncodedRows":
        return self._replace(X=self.X[rows], gappy=None if self.gappy is None else self.gappy[rows])

    def extend(self, later: "EncodedRows") -> "EncodedRows":
        """Returns these rows and then the later ones, which have gaps if these do."""
        X = np.concatenate([self.X, later.X])
        if self.gappy is None or later.gappy is None:
            return EncodedRows(X)
        return EncodedRows(X, np.concatenate([self.gappy, later.gappy]), self.gaps)

    def imputation_variance(self, mean: Callable[[Array], Array]) -> Array | float:
        """Returns the variance that missing cells add to each row's prediction by `mean`."""
        if self.gappy is None or self.gaps is None:
            return 0.0
        flags = self.X.shape[1] - self.gappy.shape[1]
        return self.gaps.imputation_variance(self.gappy, lambda X: mean(_with_zeros(X, flags)))


class Schema(WithConstants, tag="Schema"):
    """An encoded row has each column's numbers, then the flags on gaps, then any group's code."""

    count: int  # of the user's columns
    names: tuple[str, ...] | None
    targets: tuple[str | None, ...]
    image: tuple[int, ...] | None = None
    encoders: tuple[Column, ...] | None = None  # None if every column is a number
    gaps: Gaps | None = None
    flagged: tuple[int, ...] = ()  # encoded columns whose absence is a last 0/1 column
    numbered: bool = False  # Whether it came from a frame whose columns were 0, 1 and so on.
    notations: tuple[Notation, ...] = ()  # of columns and targets
    notes: tuple[str, ...] = ()  # for the user, on what the files held besides the table
    grouped: bool = False  # A last column has the code of each row's group, which X does not say.
    sum_by: str | None = None  # the period over which the rows of files are summed
    ledger: Ledger | None = None  # those sums, with the rows of any period that is not yet whole
    verbatim_groups: bool = False  # whether the labels of groups keep their spelling
    descriptions: Descriptions | None = None  # of its series
    absences: Absences | None = None  # if a date with no row is a zero

    def __post_init__(self) -> None:
        whole_number("The number of columns", self.count, high=_MOST_COLUMNS)
        described = self.encoders or self.names or (self.gaps.knots if self.gaps else None)
        if described is not None and len(described) != self.count:
            raise ValueError(f"{len(described):,} columns are described, and not {self.count:,}")

    @functools.cached_property
    def columns(self) -> tuple[Column, ...]:
        """The encoder of each of the user's columns."""
        return self.encoders or tuple(map(Number, self.names or map(str, range(self.count))))

    def with_columns(self, columns: tuple[Column, ...]) -> Self:
        """Returns the schema with these encoders."""
        return self._with(encoders=columns)

    def with_late_levels(self, place: int, category: Category) -> Self:
        """Returns the schema whose column at this place is the category, which has late levels."""
        old = self.columns[place]
        schema = self._with(encoders=(*self.columns[:place], category, *self.columns[place + 1 :]))
        if category.width == old.width:
            return schema
        position = self.spans[place][0] + old.width
        return schema._with(
            gaps=self.gaps and self.gaps.with_zero_column(position),
            flagged=tuple(first + (first >= position) for first in self.flagged),
        )

    def as_fitted(self, X: Array) -> Array:
        """Returns encoded rows without the codes of late levels, and so as wide as the fit's."""
        codes = [
            span[0] + column.width - 1
            for column, span in zip(self.encoders or (), self.spans, strict=False)
            if isinstance(column, Category) and column.late
        ]
        return np.delete(X, codes, 1) if codes else X

    @property
    def used_columns(self) -> list[Column]:
        """The columns that were not left out."""
        return [column for column in self.columns if column.width]

    @property
    def descriptors(self) -> tuple[str, ...]:
        """The columns that describe a series. A table may lack them, since they are remembered."""
        if self.descriptions is None:
            return ()
        return tuple(name for name in self.descriptions.names if name not in self.descriptions.keys)

    @property
    def optional(self) -> tuple[str, ...]:
        """The columns that a table may lack: descriptors, and those that were kept beside sums."""
        kept = self.ledger.kept_names if self.ledger else ()
        return tuple(dict.fromkeys((*self.descriptors, *kept)))

    def needed_columns(self, given: Iterable[str]) -> list[Column]:
        """Returns the used columns, less any optional ones that are not among the names `given`."""
        absent = {*map(fold, self.optional)} - {*map(fold, given)}
        return [column for column in self.used_columns if fold(column.name) not in absent]

    @property
    def notations_by_name(self) -> dict[str, Notation]:
        """The notation of each column and target. A category's has levels, and a date's parts."""
        notations = {column.name: Notation(column.name) for column in self.columns}
        notations |= {notation.name: notation for notation in self.notations}
        for column in self.columns:
            if isinstance(column, Category):
                notations[column.name] = notations[column.name].with_labels(
                    column.levels + column.late
                )
            if isinstance(column, Date):
                notations[column.name] = notations[column.name]._with(parts=column.parts)
        return notations

    def date_parts_among(self, given: Sequence[str]) -> list[str]:
        """Returns the columns that are read only as parts of a date, among the names `given`."""
        dates = (column for column in self.columns if isinstance(column, Date))
        return [name for date in dates for name in find_other_parts(date.parts, given)]

    @functools.cached_property
    def _joins_dates(self) -> bool:
        return any(isinstance(column, Date) and column.parts for column in self.encoders or ())

    @property
    def is_plain(self) -> bool:
        """Whether a row of numbers with no gap is its own encoding."""
        return self.encoders is None and not (self.flagged or self.grouped)

    @property
    def has_effects(self) -> bool:
        """Whether training rows got the effect of a level or a text from the other rows alone."""
        return any(
            column.kind == "text" or (isinstance(column, Category) and column.effects is not None)
            for column in self.encoders or ()
        )

    @property
    def width(self) -> int:
        """The length of an encoded row."""
        return sum(column.width for column in self.columns) + len(self.flagged) + int(self.grouped)

    @functools.cached_property
    def spans(self) -> tuple[tuple[int, ...], ...]:
        """The positions of each column in an encoded row, and last that of any flag on its gaps."""
        edges = [0, *itertools.accumulate(column.width for column in self.columns)]
        flags = {first: flag for flag, first in enumerate(self.flagged, start=edges[-1])}
        spans = [tuple(range(start, end)) for start, end in itertools.pairwise(edges)]
        return tuple(
            (*span, flags[span[0]]) if span and span[0] in flags else span for span in spans
        )

    @functools.cached_property
    def metadata(self) -> ColumnMetadata:
        """What kernels and the search need to know of the encoded columns."""
        codes = self._first_positions(Levels)
        return ColumnMetadata(
            names=self.names,
            image=self.image,
            spans=None if self.is_plain else self.spans,
            dates=self._first_positions(Date),
            codes=(*codes, self.width - 1) if self.grouped else codes,
            grouped=self.grouped,
            roles=assign_roles(self.columns, self.spans),
        )

    def inputs(self, X: UserData) -> Array:
        """Returns the encoded rows of X, with any gaps filled."""
        return self.encode(X).X

    def encode(self, X: UserData, owner: str = "GPRegressor") -> EncodedRows:
        """Returns the encoded rows of X. `owner` is the estimator's name, for messages."""
        cells = self._lookup.encode(X) if Lookup.suits(X) and self._lookup else None
        if cells is None:
            cells = self.encode_with_gaps(self.match_columns(X, owner))
        return self.complete(cells)

    @functools.cached_property
    def _lookup(self) -> Lookup | None:
        """None unless the columns go by their names, and a row holds all that it is encoded by."""
        if not self.names or self.numbered or self.optional or self.descriptions:
            return None
        if self._joins_dates:
            return None
        return Lookup(self.used_columns, self.notations_by_name)

    def match_columns(self, X: UserData, owner: str = "GPRegressor") -> Inputs:
        """Returns X's columns for this model: by name if both have names, else by position."""
        wanted = self._wanted_names(X)
        inputs = X if isinstance(X, Inputs) else read_inputs(X, wanted)
        if self.numbered:  # A frame's numbers then serve as names, in any order.
            numbers = [column.name for column in self.columns]
            if inputs.names != numbers and set(inputs.names) == set(numbers):
                inputs = read_inputs(X, numbers)
        if self.image and inputs.metadata.image not in (None, self.image):
            raise GaussureError(
                f"X holds images of shape {inputs.metadata.image}, not {self.image}."
            )
        is_by_name = wanted and inputs.metadata.names
        if not is_by_name and inputs.cells.shape[1] != self.count:
            raise GaussureError(
                f"X has {inputs.cells.shape[1]} features, but {owner} is expecting "
                f"{self.count} features as input."
            )
        return inputs

    def encode_with_gaps(self, inputs: Inputs) -> Array:
        """Returns the encodings of matched columns, with NaN for gaps."""
        if self.encoders is None and isinstance(inputs.cells, np.ndarray):
            return inputs.cells
        return encode_columns(self.columns, self._type_columns(inputs))

    def complete(self, X: Array) -> EncodedRows:
        """Returns the encoded rows with their gaps filled and flagged, each in a new group."""
        rows = self._fill_gaps(X)
        return rows._replace(X=np.column_stack([rows.X, row_codes(X)])) if self.grouped else rows

    def table(self, X: UserData) -> pa.Table:
        """Returns the used columns of X, each as its kind. Any model call accepts the result."""
        table = self._type_columns(self.match_columns(X))
        if self.names is None:  # Without names, an empty column holds the others in place.
            for position, column in enumerate(self.columns):
                if not column.width:
                    empty = pa.nulls(len(table), pa.float64())
                    table = table.add_column(position, column.name, empty)
        return table

    def order_targets(self, y: NDArray[Cell], names: tuple[str | None, ...]) -> NDArray[Cell]:
        """Returns y's columns in the targets' order if it has their names, and else as they are."""
        if y.shape[1] != len(self.targets):
            raise GaussureError(
                f"y has {y.shape[1]} columns, and the model {len(self.targets)} targets."
            )
        found = [name and fold(name) for name in names]
        wanted = [name and fold(name) for name in self.targets]
        if set(names) == set(self.targets) or len(set(wanted)) < len(wanted):
            found = list(names)  # Letter case may tell them apart.
            wanted = list(self.targets)
        if None not in found and set(found) == set(wanted):
            return y[:, [found.index(name) for name in wanted]]
        if any(name and name in wanted and name != wanted[j] for j, name in enumerate(found)):
            raise GaussureError(
                f"y has the columns {brief(list(names))}, and the model the targets "
                f"{brief(list(self.targets))}; give them the same names."
            )
        return y

    def extend(self, X: UserData) -> Self:
        """Returns the schema once these rows have joined the model, with their dates and levels."""
        if not any(isinstance(column, Date) for column in self.columns):
            return self
        table = self.table(X)
        columns = [
            column.extend(table[column.name]) if column.width else column
            for column in timeline.extend(self.columns, table)
        ]
        descriptions = self.descriptions and self.descriptions.extend(columns, table)
        return self._with(encoders=tuple(columns), descriptions=descriptions)

    def example_row(self) -> Inputs:
        """Returns a row that the model accepts. It is all gaps, and so typical, if it may be."""
        metadata = ColumnMetadata(self.names)
        if self.encoders is None:
            return Inputs(np.full((1, self.count), np.nan if self.gaps else 0.0), metadata)
        cells = [pa.nulls(1) if self.gaps else column.example() for column in self.encoders]
        return Inputs(pa.table(cells, [column.name for column in self.encoders]), metadata)

    def typical_row(self) -> Array:
        """Returns (1, encoded columns): a row that could exist, with a usual value in each cell."""
        if self.gaps is None:
            raise GaussureError("This model knows no typical row; give some rows as background=.")
        columns = self.used_columns
        ends = list(itertools.accumulate(column.width for column in columns))
        names = [column.name for column in columns]
        medians = dict(zip(names, np.split(self.gaps.medians, ends[:-1]), strict=True))
        table = pa.table({column.name: column.typical(medians) for column in columns})
        return encode_columns(columns, table)

    def _first_positions(self, kind: type[Column]) -> tuple[int, ...]:
        """Returns where each column of this class begins in an encoded row."""
        pairs = zip(self.columns, self.spans, strict=True)
        return tuple(span[0] for column, span in pairs if isinstance(column, kind))

    def _wanted_names(self, X: UserData) -> tuple[str, ...] | None:
        """Returns the names that a table must have, or None if columns go by position."""
        if self.names and self.encoders:
            given = column_names(X) if self.optional or self._joins_dates else ()
            needed = [column.name for column in self.needed_columns(given)]
            return (*needed, *self.date_parts_among(given))
        return self.names

    def _type_columns(self, inputs: Inputs) -> pa.Table:
        """Returns the used columns, read as they were for the fit."""
        table = inputs.table()
        if not (self.names and inputs.metadata.names):
            table = table.rename_columns([column.name for column in self.columns])
        kinds = {column.name: column.kind for column in self.used_columns}
        for name in self.optional:
            if name not in table.column_names:
                table = table.append_column(name, pa.nulls(len(table), pa.float64()))
        typed = type_columns(table, kinds, Origin(notations=self.notations_by_name))
        return typed if self.descriptions is None else self.descriptions.fill(self.columns, typed)

    def _fill_gaps(self, X: Array) -> EncodedRows:
        if not math.isnan(X.min()):
            return EncodedRows(_with_zeros(X, len(self.flagged)) if self.flagged else X)
        if self.gaps is None:
            row = np.isnan(X).any(1).argmax()
            raise GaussureError(
                f"X has a missing value (NaN) or a new category at row index {row}, and this "
                "model, fitted on many columns with none, cannot fill it; fix or drop that row."
            )
        flags = np.isnan(X[:, list(self.flagged)])
        return EncodedRows(np.concatenate([self.gaps.fill(X), flags], 1), gappy=X, gaps=self.gaps)


def _with_zeros(X: Array, columns: int) -> Array:
    """Returns X with so many last columns of zeros, which are the flags of a row with no gap."""
    return np.concatenate([X, np.zeros((len(X), columns))], 1)
