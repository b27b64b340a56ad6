"""The library's own error and warning, and the checks that many layers share."""

import math
import numbers
import reprlib
import warnings
from typing import Any


class GaussureError(ValueError):
    """A mistake in the data or the settings. The message names the cause.

    >>> from gaussure import Training
    >>> Training(learning_rate=-1)
    Traceback (most recent call last):
    gaussure.GaussureError: learning_rate must be a number above 0, not -1.
    """

    __module__ = "gaussure"


class ApproximationWarning(UserWarning):
    """A result is less exact than was asked for, as when jitter is added.

    >>> import gaussure, warnings
    >>> gp = gaussure.GPRegressor("RBF(0.1)", "Inducing(rank=1)", tolerance=1e-6, optimize=False)
    >>> with warnings.catch_warnings(action="always", record=True) as caught:
    ...     gp.fit([[0], [1], [2]], [1, 3, 2]).certificate_.met
    False
    >>> caught[0].category.__name__
    'ApproximationWarning'
    """

    __module__ = "gaussure"


def brief(thing: object) -> str:
    """A user's value, short enough to quote in a one-line message."""
    short = reprlib.Repr()
    short.maxstring = short.maxother = 80
    short.maxlist = 12
    return " ".join(short.repr(thing).splitlines())


def cause(error: BaseException, longest: int = 200) -> str:
    """Another library's message, short enough to quote."""
    return str(error).partition("\n")[0][:longest].rstrip(".")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def whole_number(name: str, value: Any, low: int = 1, high: int = 2**31) -> int:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or not low <= int(value) <= high:
        raise GaussureError(
            f"{name} must be a whole number from {low} to {high:,}, not {brief(value)}."
        )
    return int(value)


def positive_number(name: str, value: Any, below: float = math.inf) -> float:
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if real and 0 < value < min(below, 1e300):
        return float(value)
    limit = "" if below == math.inf else f" and below {below:g}"
    raise GaussureError(f"{name} must be a number above 0{limit}, not {brief(value)}.")


def one_of(name: str, value: object, choices: tuple[str, ...]) -> str:
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    listed = ", ".join(map(repr, choices))
    raise GaussureError(f"{name} must be one of {listed}, not {brief(value)}.")


def warn(message: str) -> None:
    warnings.warn(message, ApproximationWarning, stacklevel=2)
