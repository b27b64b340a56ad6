"""Rebuilds one of the library's values from saved fields, which must be what the class declares."""

import copy
import dataclasses
import functools
import types
import typing
from typing import Any

from gaussure._values.value import Value, fields_of, items_of


class UnknownPartError(LookupError):
    """A class or a field that this version does not have."""


def rebuilt(kind: type[Value], saved: dict[str, Any]) -> Value:
    """It skips the constructor, which would turn fitted tensors into numbers."""
    declared = {field.name: field.default for field in fields_of(kind)}
    if unknown := saved.keys() - declared.keys():
        raise UnknownPartError(f"{kind.__name__}.{min(unknown)}")
    # A field that was added after the file was written takes its default.
    whole = declared | saved
    if lacking := [name for name, part in whole.items() if part is dataclasses.MISSING]:
        raise KeyError(f"{kind.__name__}.{lacking[0]}")
    value: Value = object.__new__(kind)
    value._set(**whole)
    return value


def check(value: Value) -> None:
    """Each field must have its declared type, and pass what the constructor asks of it."""
    kind: type = type(value)
    hints = _hints(kind)
    for name, part in items_of(value):
        if not _conforms(part, hints[name]):
            raise TypeError(f"{type(value).__name__}.{name} has the wrong type")
    if hasattr(value, "__post_init__"):
        try:
            copy.copy(value).__post_init__()
        except ValueError as error:  # The file is at fault, and not the user's settings.
            raise ValueError(str(error)) from None


@functools.cache
def _hints(kind: type[Value]) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _conforms(thing: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return any(_conforms(thing, choice) for choice in arguments)
    if origin is tuple and isinstance(thing, tuple):
        each = arguments[:1] * len(thing) if arguments[-1] is ... else arguments
        return len(each) == len(thing) and all(map(_conforms, thing, each))
    return hint is Any or isinstance(thing, int | float if hint is float else origin or hint)
