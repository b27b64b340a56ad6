"""Turns what a user passes in Python into checked float64 arrays."""

import math
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from gaussure._cells import LARGEST, find_columns, unusable
from gaussure._distributions.base import Array
from gaussure._errors import GaussureError, brief
from gaussure._kernels.base import Heading
from gaussure._values.value import Value


class _NotNumbersError(GaussureError, TypeError):
    """scikit-learn's rules ask for a TypeError where a cell has the wrong type."""


class Schema(Value):
    """The columns that a model was fitted to."""

    count: int
    names: tuple[str, ...] | None
    targets: tuple[str | None, ...]
    image: tuple[int, ...] | None = None

    def inputs(self, X: Any) -> Array:
        """X's columns for this model: by name if both have names, else by position."""
        array, heading = read_inputs(X, self.names)
        if self.image and heading.image not in (None, self.image):
            raise GaussureError(f"X holds images of shape {heading.image}, not {self.image}.")
        if array.shape[1] != self.count:
            raise GaussureError(
                f"X has {array.shape[1]} features, but GPRegressor is expecting "
                f"{self.count} features as input."
            )
        return array


def read_inputs(X: Any, wanted: Sequence[str] | None = None) -> tuple[Array, Heading]:
    """X as (rows, columns). Images, of two or three axes each, are flattened."""
    names = None
    if (frame := _frame(X)) is not None and frame.columns:
        columns = frame.columns
        if all(isinstance(name, str) for name in columns):
            if wanted is not None:
                columns = find_columns(wanted, columns)
            names = tuple(columns)
        X = np.empty((len(frame), len(columns)))
        for j, name in enumerate(columns):
            X[:, j] = _column(f"Column {brief(name)}", frame.get_column(name))
    array = _floats("X", X)
    image = array.shape[1:] if array.ndim in (3, 4) else None
    if image:
        array = array.reshape(len(array), math.prod(image))
    if array.ndim != 2:
        raise GaussureError(
            f"X must have rows and columns, and has shape {array.shape}. Reshape your "
            "data: X.reshape(-1, 1) is one column and X.reshape(1, -1) one row."
        )
    for size, kind in zip(array.shape, ("sample", "feature"), strict=True):
        if not size:
            raise GaussureError(
                f"X is empty: it has 0 {kind}(s) (shape={array.shape}) while a minimum "
                "of 1 is required."
            )
    _check_finite("X", array, names)
    return array, Heading(names, image)


def read_targets(y: Any, rows: int) -> tuple[Array, tuple[str | None, ...]]:
    """y as (rows, targets), and the name of each that has one."""
    if y is None:
        raise GaussureError("A fit requires y to be passed, but the target y is None.")
    names = [getattr(y, "name", None)]
    if (frame := _frame(y)) is not None and frame.columns:
        names = frame.columns
        y = np.column_stack([_column("y", frame.get_column(name)) for name in names])
    array = _floats("y", y)
    columns = array.T if array.ndim == 2 and array.shape[1] else [array]
    array = np.column_stack([_one_a_row("y", column, rows) for column in columns])
    names = names if len(names) == len(columns) else [None] * len(columns)
    return array, tuple(name if isinstance(name, str) and name else None for name in names)


def read_row_values(name: str, given: Any, rows: int) -> Array | None:
    """Weights or variances: None, or non-negative numbers of shape (rows,)."""
    if given is None:
        return None
    array = _floats(name, given)
    array = _one_a_row(name, np.full(rows, array) if array.ndim == 0 else array, rows)
    if array.min() < 0:
        raise GaussureError(
            f"{name} is negative at row index {array.argmin()}; it must be zero or more."
        )
    return array


def _frame(X: Any) -> Any:
    try:
        frame = nw.from_native(X, eager_only=True, pass_through=True)
    except nw.exceptions.DuplicateError:
        raise GaussureError("X has two columns of the same name; rename one.") from None
    return frame if isinstance(frame, nw.DataFrame) else None


def _column(label: str, series: Any) -> Array:
    if series.dtype.is_numeric() or series.dtype == nw.Boolean:
        return np.asarray(series.cast(nw.Float64).to_numpy(), dtype=float)
    if series.dtype in (nw.Object, nw.Unknown):
        return _floats(label, series.to_numpy())
    raise _NotNumbersError(
        f"{label} holds {series.dtype} values, not numbers; encode it or leave it out."
    )


def _floats(label: str, given: Any) -> Array:
    if sparse.issparse(given):
        raise _NotNumbersError(f"{label} is sparse; pass {label}.toarray() instead.")
    if hasattr(given, "detach"):
        given = given.detach().cpu()
        given = given.double() if given.is_floating_point() else given
    try:
        if np.ma.isMaskedArray(given):
            given = np.ma.filled(given.astype(float), np.nan)
        array = np.asarray(given)
        if array.dtype.kind not in "cMm":
            return array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")[:200]
        raise _NotNumbersError(f"{label} is not a table of numbers: {cause}.") from None
    kind = "Complex data" if array.dtype.kind == "c" else "Dates and durations are"
    raise GaussureError(f"{kind} not supported in {label}; convert to real numbers.")


def _one_a_row(label: str, array: Array, rows: int) -> Array:
    if array.ndim != 1:
        raise GaussureError(f"{label} must be one number a row, not shape {array.shape}.")
    if len(array) != rows:
        raise GaussureError(
            f"X has {rows:,} rows and {label} has {len(array):,}; their lengths must match."
        )
    _check_finite(label, array, None)
    return array


def _check_finite(label: str, array: Array, names: Sequence[str] | None) -> None:
    if array.min() >= -LARGEST and array.max() <= LARGEST:
        return
    place = tuple(np.argwhere(~(np.abs(array) <= LARGEST))[0].tolist())
    where = f"row index {place[0]}"
    if len(place) == 2:
        where += f", column {brief(names[place[1]]) if names else place[1]}"
    raise GaussureError(f"{label} has {unusable(array[place])} at {where}; fix or drop that row.")
