"""What a picture is of: a model of one target, and rows."""

import copy
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from gaussure._distributions.base import Array, Distribution
from gaussure._errors import GaussureError, brief
from gaussure._estimators.classifier import GPClassifier
from gaussure._estimators.regressor import GPRegressor
from gaussure._plot.chance import Chance
from gaussure._plot.columns import Column
from gaussure._tables.arrays import read_row_values, read_targets

Key = str | int


@dataclass(frozen=True)
class Subject:
    gp: Any  # a regressor of one target, or a `Chance`
    place: int  # of the target, among those of the whole model
    name: str
    table: pa.Table
    index: np.ndarray  # each row's place in the caller's X
    y: Array  # NaN throughout if none was given
    weight: Array | None
    known: Array | None
    exposure: Array | None = None

    @classmethod
    def of(
        cls,
        gp: GPRegressor | GPClassifier,
        X: Any,
        y: Any = None,
        target: Key | None = None,
        sample_weight: Any = None,
        noise_variance: Any = None,
        exposure: Any = None,
        classes: bool = False,
    ) -> Self:
        """With `classes`, a classifier is taken as the chance of its class `target`."""
        if classes and isinstance(gp, GPClassifier):
            chance = Chance(gp._fitted, target)
            table = chance._fitted.schema.table(X)
            marks = np.full(len(table), np.nan)
            if y is not None:
                truth, present = chance._fitted.truth(y, len(table))
                marks[present] = truth[present, chance.place]
            return cls(
                chance, chance.place, chance.name, table, np.arange(len(table)), marks, None, None
            )
        if not isinstance(gp, GPRegressor):
            raise GaussureError(
                f"This plot needs a fitted GPRegressor first, not a {type(gp).__name__}; from a "
                "Pipeline, pass its last step and the rows as that step sees them."
            )
        now = gp._fitted
        names = target_names(gp)
        if target is None and len(names) > 1:
            raise GaussureError(f"This model has the targets {brief(names)}; choose with target=.")
        place = _place("target", 0 if target is None else target, names)
        # A copy with this target alone. A refit in another thread leaves it as it is.
        alone = copy.copy(gp)
        if len(names) > 1:
            alone._state = now._with(
                fits=(now.fits[place],),
                schema=now.schema._with(targets=(now.schema.targets[place],)),
                scores=None if now.scores is None else now.scores[:, place],
            )
        table = now.schema.table(X)
        rows = len(table)
        return cls(
            alone,
            place,
            names[place],
            table,
            np.arange(rows),
            np.full(rows, np.nan) if y is None else _target(y, rows, place, names),
            read_row_values("sample_weight", sample_weight, rows),
            read_row_values("noise_variance", noise_variance, rows),
            read_row_values("exposure", exposure, rows),
        )

    def __len__(self) -> int:
        return len(self.index)

    @property
    def names(self) -> list[str]:
        """Those of the columns that the model uses."""
        return [column.name for column in self.gp._fitted.schema.used]

    def take(self, which: np.ndarray) -> Self:
        measures = self.weight, self.known, self.exposure
        weight, known, exposure = (None if a is None else a[which] for a in measures)
        table, index, y = self.table.take(which), self.index[which], self.y[which]
        return replace(
            self, table=table, index=index, y=y, weight=weight, known=known, exposure=exposure
        )

    def sample(self, most: int) -> Self:
        if len(self) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self), most, replace=False)))

    def scored(self) -> Self:
        """The rows that a prediction can be judged on."""
        usable = ~np.isnan(self.y) & (True if self.weight is None else self.weight > 0)
        if not usable.any():
            raise GaussureError(
                f"No row has both a value of {brief(self.name)} and a weight above zero; "
                "pass rows that do."
            )
        return self if usable.all() else self.take(np.flatnonzero(usable))

    def predictions(self, level: float) -> tuple[Distribution, Array, Array]:
        """Each row's distribution, and the ends of its interval."""
        return self.gp._predictions(
            self.table, level, False, self.weight, self.known, self.exposure
        )

    def column(self, key: Key) -> Column:
        """A place counts among all the columns that the model was fitted to."""
        columns = self.gp._fitted.schema.columns
        found = columns[_place("column", key, [column.name for column in columns])]
        if found.kind == "ignore":
            raise GaussureError(f"The model leaves out column {brief(found.name)}; choose another.")
        title = found.name if self.gp._fitted.schema.names else f"column {found.name}"
        return Column(found.name, title, self.table[found.name])

    def along(self, keys: Sequence[Key] | None, count: int) -> list[Column]:
        """The columns asked for, or else the only ones that have an order."""
        if keys is not None:
            return [self.column(key) for key in keys]
        used = self.gp._fitted.schema.used
        ordered = [column.name for column in used if column.kind in ("number", "date")]
        dates = [column.name for column in used if column.kind == "date"]
        for choice in (ordered, dates):
            if len(choice) == count:
                return [self.column(name) for name in choice]
        raise GaussureError(
            f"This plot runs along {'one column' if count == 1 else 'two columns'} of numbers or "
            f"dates, and the model has {brief(ordered)}; choose with "
            f"{'column' if count == 1 else 'columns'}=."
        )

    def typical_rows(self, *settings: tuple[Column, np.ndarray]) -> pa.Table:
        """Rows with these values in some columns, and the typical one in each of the rest."""
        given = {column.name: column.as_cells(values) for column, values in settings}
        same = np.zeros(len(settings[0][1]), int)
        some = self.sample(10_000).table
        return pa.table(
            {
                name: given[name]
                if name in given
                else Column(name, name, cells).typical().take(same)
                for name, cells in zip(some.column_names, some.columns, strict=True)
            }
        )


def target_names(gp: GPRegressor) -> list[str]:
    given = gp._fitted.schema.targets
    return [name or ("y" if len(given) == 1 else f"y{j}") for j, name in enumerate(given)]


def with_cells(table: pa.Table, name: str, cells: Any) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, cells)


def _target(y: Any, rows: int, place: int, names: list[str]) -> Array:
    values, own = read_targets(y, rows)
    if names[place] in own:
        return values[:, own.index(names[place])]
    if values.shape[1] not in (1, len(names)):
        raise GaussureError(
            f"y has {values.shape[1]} columns and the model {len(names)} targets; pass one "
            "column for each, or that of the chosen target alone."
        )
    return values[:, place if values.shape[1] > 1 else 0]


def _place(what: str, key: Key, names: list[str]) -> int:
    if isinstance(key, numbers.Integral) and -len(names) <= int(key) < len(names):
        return int(key) % len(names)
    if isinstance(key, str) and key in names:
        return names.index(key)
    raise GaussureError(f"The model has no {what} {brief(key)}; choose one of {brief(names)}.")
