"""From a fitted state and a question as the user put it, to totals, contrasts and indices."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gaussure._core.data import Array, Positions
from gaussure._core.errors import GaussureError, brief, positive_number
from gaussure._core.names import find_columns
from gaussure._estimators.answers import USUAL, Query
from gaussure._estimators.class_draws import Chance, Occurrence
from gaussure._estimators.forecasting import state_table
from gaussure._estimators.measures import Measured
from gaussure._estimators.state import State
from gaussure._models.free_slopes import free_slopes
from gaussure._models.lifetimes import Restricted
from gaussure._models.quantities import Change, Expected, Predicted, Quantity
from gaussure._models.sobol import estimate_indices
from gaussure._models.totals import add_up
from gaussure._tables.encode.arrays import (
    UserData,
    check_paired,
    read_cells,
    read_inputs,
    read_row_values,
)
from gaussure._tables.encode.columns import Category
from gaussure._tables.encode.schema import EncodedRows, Schema
from gaussure.likelihoods._distribution import Distribution, Several

_EDGE = 1e-12  # No quantile of an input is nearer than this to 0 or 1.


class Subject(NamedTuple):
    """What a question is about: each target of a regressor, or one class of a classifier."""

    state: State
    seed: int
    place: int | None = None  # of the class
    has_own_kernel: bool = True  # False if the user named one, which is then a prior to respect
    until: float | None = None  # the horizon of a lifetime's mean, if not the end of its follow-up

    @classmethod
    def of_class(cls, state: State, seed: int, target: UserData, has_own_kernel: bool) -> "Subject":
        place = state.find_class(target)
        if place is None:
            raise GaussureError(
                f"Say which of {brief(state.names)} is meant, by target= (--class on the command "
                "line)."
            )
        return cls(state, seed, place, has_own_kernel)

    @property
    def horizon(self) -> float:
        """The time at which a lifetime is cut off before its mean is taken, or else infinity."""
        if self.until is None:
            return self.state.follow_up or math.inf
        if self.state.follow_up is None:
            raise GaussureError(
                "until is for lifetimes, and this model's fit had none that were cut short; leave "
                "it out, or fit with censored= (--event on the command line)."
            )
        return math.inf if self.until == math.inf else positive_number("until", self.until)

    def observations(self, rows: EncodedRows, latent: bool, measured: Measured) -> list[Quantity]:
        """Returns the new observations of each target, or with `latent` its function."""
        if self.place is not None:
            return [(Chance if latent else Occurrence)(self.state, rows, self.place)]
        query = Query.of_encoded(self.state, rows, latent, measured)
        return [Predicted(model, rows.X, observed) for model, observed in query.targets()]

    def expectations(self, rows: EncodedRows, measured: Measured) -> list[Quantity]:
        """Returns the mean of each target, given its function. A lifetime's is restricted."""
        horizon = self.horizon
        if self.place is not None:
            return [Chance(self.state, rows, self.place)]
        query = Query.of_encoded(self.state, rows, False, measured)
        if horizon < math.inf:
            return [Restricted(model, rows.X, seen, horizon) for model, seen in query.targets()]
        return [Expected.of(model, rows.X, observed) for model, observed in query.targets()]

    def add_up(self, quantities: Sequence[Quantity], weights: sparse.csr_array) -> Distribution:
        return Several.of([add_up(quantity, weights, self.seed) for quantity in quantities])


# Totals.


def total(
    subject: Subject,
    X: UserData,
    by: UserData,
    weights: UserData,
    latent: bool,
    measured: Measured = USUAL,
) -> Distribution:
    rows = subject.state.schema.encode(X)
    sums = _read_sums(X, by, weights, len(rows.X))
    return subject.add_up(subject.observations(rows, latent, measured), sums)


def _read_sums(X: UserData, by: UserData, weights: UserData, count: int) -> sparse.csr_array:
    """Returns (groups, rows): the weight of each row in the sum of its group."""
    check_paired(X, by, weights)
    if isinstance(weights, str):
        weights = _read_column(X, weights).to_numpy(zero_copy_only=False)
    values = read_row_values("weights", 1.0 if weights is None else weights, count, signed=True)
    places = np.zeros(count, np.intp)
    if by is not None:
        labels = _read_column(X, by) if isinstance(by, str) else read_cells("by", by)
        if len(labels) != count:
            raise GaussureError(
                f"X has {count:,} rows and by has {len(labels):,}; give a column's name, or one "
                "label for each row."
            )
        _, places = find_groups(pa.table({"by": labels}))
    return sparse.csr_array((values, (places, np.arange(count))))


def _read_column(X: UserData, name: str) -> pa.ChunkedArray:
    inputs = read_inputs(X, [name])
    if not inputs.metadata.names:
        raise GaussureError(
            f"X has no column names, so it has none called {brief(name)}; give the values of that "
            "column in its place."
        )
    return inputs.table().column(0)


def find_groups(labels: pa.Table) -> tuple[pa.Table, Positions]:
    """Returns the distinct rows of the labels in sorted order, and which of them each row is."""
    places = np.zeros(len(labels), np.intp)
    for name, cells in zip(labels.column_names, labels.columns, strict=True):
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        is_missing = cells.is_null(nan_is_null=True).to_numpy()
        if is_missing.any():
            raise GaussureError(
                f"{brief(name)} has no label at row index {is_missing.argmax()}; give it one, or "
                "drop that row."
            )
        ranks = pc.rank(cells, tiebreaker="dense").to_numpy().astype(np.intp)
        places = np.unique(places * (ranks.max() + 1) + ranks, return_inverse=True)[1]
    return labels.take(np.unique(places, return_index=True)[1]), places


# Contrasts.


def contrast(
    subject: Subject,
    X: UserData,
    changes: Mapping[str | int, UserData],
    by: UserData,
    measured: Measured = USUAL,
) -> Distribution:
    schema = subject.state.schema
    pairs = _read_changes(schema, changes)
    table = schema.table(X)
    before, after = (
        _set_columns(schema, table, {place: pair[side] for place, pair in pairs.items()})
        for side in (0, 1)
    )
    if schema.grouped:  # A row stays in its group.
        after.X[:, -1] = before.X[:, -1]
    if subject.has_own_kernel and all(_has_slope(schema, place) for place in pairs):
        fits = subject.state.outputs.map_models(lambda m: free_slopes(m, before.X, after.X))
        subject = subject._replace(state=subject.state._with(fits=fits))

    exposure = read_row_values("exposure", measured.exposure, len(table))
    measured = Measured(exposure=exposure)
    twice = Measured(exposure=None if exposure is None else np.tile(exposure, 2))
    sides = zip(
        subject.expectations(before, measured),
        subject.expectations(after, measured),
        subject.expectations(before.extend(after), twice),
        strict=True,
    )
    sums = _read_sums(X, by, None, len(table))
    averages = sparse.csr_array(sums / sums.sum(1)[:, None])
    return subject.add_up([Change(*side) for side in sides], averages)


def _read_changes(schema: Schema, changes: UserData) -> dict[int, list[UserData]]:
    """Returns the two values of each column that changes, by the column's place."""
    example = 'as in {"arm": ("placebo", "drug")}'
    if not isinstance(changes, Mapping) or not changes:
        raise GaussureError(f"A contrast needs a column with its two values, {example}.")
    pairs = {}
    for key, pair in changes.items():
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise GaussureError(f"{brief(key)} needs two values, {example}, not {brief(pair)}.")
        column = schema.columns[place := _find_column(schema, key)]
        if not column.width:
            raise GaussureError(
                f"The model does not read {brief(column.name)}, so it knows nothing of its effect; "
                "fit it to rows in which that column varies."
            )
        pairs[place] = list(pair)
    return pairs


def _find_column(schema: Schema, key: UserData) -> int:
    """Returns the place of the model's column that has this name, or this position."""
    names = [column.name for column in schema.columns]
    if isinstance(key, int | np.integer) and str(key) not in names and 0 <= key < len(names):
        return int(key)
    (name,) = find_columns([str(key)], names)
    return names.index(name)


def _has_slope(schema: Schema, place: int) -> bool:
    """Whether a line along the column means something. A random effect is rightly shrunk."""
    return schema.spans[place][0] not in (*schema.metadata.codes, *(schema.metadata.dates or ()))


def _set_columns(schema: Schema, table: pa.Table, values: Mapping[int, UserData]) -> EncodedRows:
    """Returns the encoded rows, with some columns set to one value, or to one for each row."""
    for place, given in values.items():
        name = schema.columns[place].name
        cells = read_cells(name, given)
        if len(cells) not in (1, len(table)):
            raise GaussureError(
                f"X has {len(table):,} rows, and {brief(name)} is set to {len(cells):,} values; "
                "give one value, or one for each row."
            )
        cells = cells.take(np.arange(len(table)) % len(cells))
        table = table.set_column(table.column_names.index(name), name, cells)
    encoded = schema.encode_with_gaps(schema.match_columns(table))
    for place in values:
        _need_known_values(schema, place, table, encoded)
    return schema.complete(encoded)


def _need_known_values(schema: Schema, place: int, table: pa.Table, encoded: Array) -> None:
    """Refuses a value that a prediction would take for a gap, such as a misspelled level."""
    column = schema.columns[place]
    is_unknown = np.isnan(encoded[:, schema.spans[place][0]])
    if is_unknown.any():
        value = table[column.name][int(is_unknown.argmax())].as_py()
        is_category = isinstance(column, Category)
        cure = f"one of {brief(list(column.levels))}" if is_category else f"a {column.kind}"  # type: ignore[attr-defined]
        raise GaussureError(f"{brief(value)} is no value of {brief(column.name)}; give {cure}.")


# Sobol indices.


class SobolIndices(NamedTuple):
    """The shares of the variance that are due to each of the `columns`.

    `first` is a `Distribution` of what a column explains alone, and `total` of what it explains
    with its interactions. Each has the shape (columns,), or (columns, targets).
    """

    columns: list[str]
    first: Distribution
    total: Distribution


def sobol(subject: Subject, inputs: Mapping[str | int, UserData]) -> SobolIndices:
    schema = subject.state.schema
    given = _read_inputs(schema, inputs)
    varying = [place for place, own in given.items() if hasattr(own, "ppf") or len(own) > 1]
    if not varying:
        raise GaussureError("Every input is held at one value; give some a distribution.")
    used = {place: own for place, own in given.items() if schema.columns[place].width}

    def encode(points: Array) -> EncodedRows:
        shares = dict(zip(varying, points.clip(_EDGE, 1 - _EDGE).T, strict=True))
        values = {place: _quantiles(own, shares.get(place)) for place, own in used.items()}
        blank = state_table(subject.state, pa.table({"": np.zeros(len(points))}))
        return _set_columns(schema, blank, values)

    def of_target(target: int) -> tuple[Distribution, Distribution]:
        own = subject._replace(state=subject.state.for_target(target))
        return estimate_indices(
            lambda points: own.expectations(encode(points), USUAL)[0], len(varying), subject.seed
        )

    firsts, totals = zip(*map(of_target, range(len(subject.state.fits))), strict=True)
    names = [schema.columns[place].name for place in varying]
    return SobolIndices(names, Several.of([*firsts]), Several.of([*totals]))


def _read_inputs(schema: Schema, inputs: UserData) -> dict[int, UserData]:
    """Returns, by each column's place, its distribution or its values in sorted order."""
    if not isinstance(inputs, Mapping):
        raise GaussureError(
            "Give a distribution or some values for each column, as in "
            '{"a": scipy.stats.uniform(0, 1), "b": ["low", "high"]}.'
        )
    given = {}
    for key, own in inputs.items():
        if not hasattr(own, "ppf"):
            own = read_cells(str(key), own).drop_null().sort()
            if not len(own):
                raise GaussureError(f"{brief(key)} has no values; give it at least one.")
        given[_find_column(schema, key)] = own
    names = [schema.columns[place].name for place in given]
    if lacking := [c.name for c in schema.needed_columns(names) if c.name not in names]:
        raise GaussureError(
            f"The model also reads {brief(lacking)}; give each a distribution, or one value to "
            "hold it at."
        )
    return given


def _quantiles(source: UserData, shares: Array | None) -> UserData:
    """Returns those of a distribution, or of sorted values. One value needs no `shares`."""
    if shares is None:
        return source
    if hasattr(source, "ppf"):
        return source.ppf(shares)
    return source.take((shares * len(source)).astype(int))
