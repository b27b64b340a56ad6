"""The base of every kernel, likelihood, method and fitted part."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import torch

TAGGED: dict[str, type["Value"]] = {}


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Value:
    """A frozen dataclass whose `repr` is the text that rebuilds it.

    Subclasses declare fields and need no decorator. Fields at their default are not
    printed, unless they are among the first `_positional` or named in `_always`.

    A class that a model file may hold declares a `tag`. The tags and the names of the fields are
    the format, so classes can be renamed and moved.
    """

    _tag: ClassVar[str | None] = None
    _positional: ClassVar[int] = 0
    _always: ClassVar[tuple[str, ...]] = ()
    _core: ClassVar[str | None] = None  # the part whose tensors are named as if they were its own

    def __init_subclass__(cls, tag: str | None = None) -> None:
        dataclasses.dataclass(cls, frozen=True, repr=False)
        cls._tag = tag
        if tag and TAGGED.setdefault(tag, cls) is not cls:
            raise TypeError(f"The tag {tag} is taken.")

    def __repr__(self) -> str:
        parts = []
        given = [field for field in fields_of(self) if field.init]
        given.sort(key=lambda field: (bool(field.kw_only), field.name == "columns"))
        for place, field in enumerate(given):
            value = getattr(self, field.name)
            if place < self._positional:
                parts.append(_text(value))
            elif field.name in self._always or self._prints(field, value):
                parts.append(f"{field.name}={_text(value)}")
        return f"{type(self).__name__}({', '.join(parts)})"

    def _prints(self, field: dataclasses.Field[Any], value: object) -> bool:
        return type(value) is not type(field.default) or value != field.default

    def _set(self, **checked: object) -> None:
        """Store the normal form of fields, from `__post_init__`."""
        self.__dict__.update(checked)

    def _with(self, **changes: object) -> Self:
        """A copy with other fields, unchecked: in a fit they hold tensors."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__getstate__() or {}, **changes)  # type: ignore[call-overload]
        return twin


def fields_of(value: Value | type[Value]) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(value)  # type: ignore[arg-type]


def items_of(value: Value) -> Iterator[tuple[str, Any]]:
    return ((field.name, getattr(value, field.name)) for field in fields_of(value))


def _text(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_text, value))}]"
    if callable(value) and not isinstance(value, Value):
        # Text cannot hold a user's code, so it holds the name that `custom=` supplies.
        return getattr(value, "__name__", type(value).__name__)
    return repr(value)


T = TypeVar("T")


class WithConstants(Value):
    """A copy or a pickle leaves the constants out, so `_with` cannot leave one stale."""

    def __getstate__(self) -> dict[str, Any]:
        parts = self.__dict__.copy()  # Another thread may be adding one.
        return {
            name: part
            for name, part in parts.items()
            if not isinstance(getattr(type(self), name, None), functools.cached_property)
        }


def constant(compute: Callable[[Any], T]) -> "functools.cached_property[T]":
    """A cached property with no graph, which autograd can use whatever mode first asked for it."""
    return functools.cached_property(torch.inference_mode(False)(torch.no_grad()(compute)))


@dataclass(frozen=True)
class Transient:
    """Holds something as long as the training rows, which a pickle leaves out."""

    content: Any = None

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
