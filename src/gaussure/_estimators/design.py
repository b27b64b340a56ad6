"""Whether a fit's rows are dated series, and so how they are encoded.

A table takes one pass. `prepare_encoder` types its columns. `design_series` then offers it to the
structural model, and if that declines, `grouping.py` finds the rows that belong together.
"""

from typing import NamedTuple

import numpy as np

from gaussure._auto import series as structural
from gaussure._auto.freedom import left_open
from gaussure._auto.marks import learn_marks
from gaussure._core.data import Array, Positions, UnitsOfRows
from gaussure._core.errors import brief
from gaussure._core.names import find_column
from gaussure._core.parameters import duration_in, map_parameters
from gaussure._inference.series.start import refuse_underflow
from gaussure._inference.settings import Request
from gaussure._tables.encode import series
from gaussure._tables.encode.arrays import Inputs, UserData
from gaussure._tables.encode.columns import Column
from gaussure._tables.encode.dates import Date
from gaussure._tables.encode.encoding import Encoding, TableEncoder
from gaussure._tables.encode.plan import ModelNeeds
from gaussure._tables.encode.typed import TypedTable, read_column_types
from gaussure._tables.read.text import check_spellable
from gaussure.kernels import Kernel
from gaussure.kernels._group import Group, leaves
from gaussure.kernels._series import InTime

_CYCLIC = ("period", "frequency")  # the roles of hyperparameters that make a kernel repeat


class Design(NamedTuple):
    """A fit's encoded rows, and what the model must know of them."""

    request: Request  # with the table's metadata, and its random effects or its series
    encoding: Encoding
    blocks: Positions | None = None  # Rows of the same number stay on one side of any split.
    units: UnitsOfRows | None = None


def prepare_encoder(
    request: Request,
    inputs: Inputs,
    column_types: UserData,
    guide: Array,
    targets: tuple[str | None, ...],
) -> TableEncoder:
    """Returns the encoder of the typed inputs, which will learn from the targets in `guide`."""
    kinds = read_column_types(column_types, inputs.names)
    terms = _read_terms(request.kernel, inputs.names)
    for values in guide.T:
        refuse_underflow(values, "The target")
    for name in targets:
        check_spellable("The target's name", name or "")
    for label in terms.labels - terms.numbers:
        if kinds[label] not in ("ignore", "series"):
            kinds[label] = "category"
    needs = ModelNeeds(
        labels=terms.labels,
        inputs=terms.inputs,
        cycles=not keeps_time(request.kernel),
        places=not (request.kernel or request.method),
        few_units=left_open(request).kernel_and_method,
        holidays=request.table.holidays,
    )
    return TableEncoder(TypedTable.of(inputs, kinds), guide, targets, needs, request.seed)


def design_series(request: Request, encoder: TableEncoder, y: Array) -> Design | None:
    """Returns the design of a table that is to get the structural model, and else None."""
    table = encoder.table
    if encoder.needs.labels <= set(table.names_of_kind("series")):  # Else dates may be labels.
        series.check_asked_series(table)
    found = series.find_series(table) if left_open(request).series else None
    if found is None:
        return None
    encoder = encoder.with_kinds(found.kinds)
    encoding = encoder.for_series(found.descriptors)
    if marks := learn_marks(request.table.holidays, encoding.schema, encoding.X, y):
        encoding = encoder.with_marks(marks).for_series(found.descriptors)
    layout = structural.layout_of(request, encoding.schema, encoding.X, y, found.is_asked)
    if layout is None:
        return None
    notes = found.notes
    columns = tuple(_for_panel(column, notes) for column in encoding.schema.columns)
    schema = encoding.schema.with_columns(columns)
    request = request.with_table(metadata=schema.metadata, series=layout)
    return Design(request, encoding._replace(schema=schema))


def _for_panel(column: Column, notes: dict[str, str]) -> Column:
    """Returns the column with its note. A panel holds all its dates, so the column need not."""
    column = column._with(note=notes.get(column.name, column.note))
    return column._with(recent=None) if isinstance(column, Date) else column


def note_repeated_dates(encoding: Encoding) -> Encoding:
    """Returns the encoding with a note if its one input is a date that repeats, as in sales."""
    date, *others = encoding.schema.used_columns
    if others or date.kind != "date":
        return encoding
    if len(np.unique(encoding.X[:, 0])) > series.ONE_SERIES * len(encoding.X):
        return encoding
    note = (
        f"Dates repeat in {brief(date.name)}, so a prediction is for one row and not for a total; "
        "to forecast totals, sum the rows first, as --sum-by does."
    )
    columns = [c._with(note=note) if c is date else c for c in encoding.schema.columns]
    return encoding._replace(schema=encoding.schema.with_columns(tuple(columns)))


class _TermColumns(NamedTuple):
    """By name, the columns that the terms of a kernel read."""

    labels: set[str]  # that a `Group` names
    inputs: set[str]  # that another term reads, whether or not it names them
    numbers: set[str]  # that some term names as inputs, so that numbers must stay numbers


def _read_terms(kernel: Kernel | None, names: list[str]) -> _TermColumns:
    """Returns the columns that the kernel reads. That of "auto" takes them all as inputs."""
    labels: set[str] = set()
    inputs: set[str] = set() if kernel else set(names)
    numbers: set[str] = set()
    for term in leaves(kernel):
        named = _find_named_columns(term, names)
        if isinstance(term, Group):
            labels |= named
        else:
            inputs |= named if term.columns else set(names)
        if not isinstance(term, Group) or term.inputs:
            numbers |= named
    return _TermColumns(labels, inputs, numbers)


def _find_named_columns(term: Kernel, names: list[str]) -> set[str]:
    """Returns the columns in a term's `columns`, less those that its binding will refuse."""
    has_names = names != [str(position) for position in range(len(names))]
    keys = term.columns or ()
    by_position = {names[key] for key in keys if isinstance(key, int) and 0 <= key < len(names)}
    by_name = {find_column(key, names) for key in keys if isinstance(key, str) and has_names}
    return by_position | by_name


def keeps_time(kernel: Kernel | None) -> bool:
    """Returns whether a kernel has cycles or durations of its own, and so wants plain dates."""
    signs: list[object] = [isinstance(term, InTime) for term in leaves(kernel)]
    if kernel is not None:
        map_parameters(
            kernel, lambda value, role: signs.append(role in _CYCLIC or duration_in(value))
        )
    return any(signs)
