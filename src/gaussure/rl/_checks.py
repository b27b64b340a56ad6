"""Checks on the single rows and rewards that arrive one step at a time."""

from typing import Any

import numpy as np

from gaussure._core.data import Array
from gaussure._core.errors import GaussureError, brief
from gaussure._core.names import LARGEST, unusable


def finite(label: str, given: Any, size: int | None = None) -> Array:
    """A flat copy, since an environment may write to the same array at its next step."""
    try:
        array = np.asarray(given.tolist() if hasattr(given, "detach") else given)
        if array.dtype.kind == "O" and not any(isinstance(cell, str) for cell in array.flat):
            array = array.astype(float)
    except (TypeError, ValueError, OverflowError):
        array = np.array("")
    if array.dtype.kind not in "biuf":
        raise GaussureError(f"{label} must hold only numbers, not {brief(given)}; encode the rest.")
    if size is not None and array.size != size:
        raise GaussureError(f"{label} must have size {size}, and has shape {array.shape}.")
    flat = array.astype(float).ravel()
    if not (usable := np.abs(flat) <= LARGEST).all():
        place = int(usable.argmin())
        where = f" at index {place}" * (len(flat) > 1)
        raise GaussureError(f"{label} has {unusable(flat[place])}{where}; it must be finite.")
    return flat
