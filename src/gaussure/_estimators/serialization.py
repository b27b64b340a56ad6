"""Turns a tree of values into JSON and tensors, and back. Reading runs no stored code."""

import copy
import dataclasses
import functools
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gaussure._core.errors import GaussureError, brief
from gaussure._core.values import TAGGED, Value, fields_of, items_of
from gaussure.kernels._network import Perceptron


def encode(thing: Any, tensors: dict[str, Tensor], path: str, core: str | None = None) -> Any:
    """The JSON for `thing`. Its tensors are added to `tensors`, named by their path.

    The path skips the way to a value's `_core`. `core` is what is left of that way.
    """

    def parts(items: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        first, _, rest = (core or getattr(thing, "_core", None) or "").partition(".")
        encoded = {}
        for key, part in items:
            if str(key) != first:
                encoded[key] = encode(part, tensors, f"{path}.{key}")
            elif rest:
                encoded[key] = encode(part, tensors, f"{path}.{key}", rest)
            else:  # It takes the path of the value whose core it is.
                encoded[key] = encode(part, tensors, path.rpartition(".")[0] if core else path)
        return encoded

    match thing:
        case None | bool() | int() | float() | str():
            return thing
        case np.bool_() | np.integer() | np.floating():
            return thing.item()
        case Tensor():
            tensors[path] = thing
            return {"tensor": path}
        case Value():
            # A user's class may have the name of one of ours, now or in a later release.
            name = {"value": thing._tag} if thing._tag else {"custom": type(thing).__name__}
            return name | {"fields": parts(items_of(thing))}
        case Perceptron():
            return {"perceptron": parts(thing.state_dict().items())}
        case nn.Module():
            return {"network": type(thing).__name__, "state": parts(thing.state_dict().items())}
        case dict() if all(isinstance(key, str) for key in thing):
            return {"mapping": parts(thing.items())}
        case tuple() | list():
            return list(parts(enumerate(thing)).values())
    if not callable(thing):
        raise GaussureError(
            f"A model file cannot hold {brief(thing)}, in {path.rpartition('.')[2]}; keep it as "
            "numbers, text, tensors or lists of those."
        )
    if not getattr(thing, "__name__", "").isidentifier():
        raise GaussureError(
            f"A model file cannot hold {brief(thing)}; give the function a name, by def."
        )
    return {"function": thing.__name__}


class Decoder:
    """`custom` holds a user's kernels, networks and functions. `borrowed` says if any was used."""

    def __init__(
        self, tensors: Mapping[str, Tensor], custom: Mapping[str, Any], device: torch.device
    ) -> None:
        self._tensors, self._custom, self._device = dict(tensors), custom, device
        self.borrowed = False

    def __call__(self, node: Any) -> Any:
        match node:
            case list():
                return tuple(map(self, node))
            case {"tensor": key}:
                # Each serves once, so that a small file cannot unfold into a huge model.
                return self._tensors.pop(key).to(self._device)
            case {"mapping": parts}:
                return self._parts(parts)
            case {"value": str(name), "fields": parts}:
                if name not in TAGGED:
                    raise UnknownPartError(name)
                _check(value := _rebuilt(TAGGED[name], self._parts(parts)))
                return value
            case {"perceptron": parts}:
                return Perceptron(self._parts(parts)).eval()
            case {"custom": str(name), "fields": parts}:
                return self._custom_value(name, self._parts(parts))
            case {"network": str(name), "state": parts}:
                return self._network(name, self._parts(parts))
            case {"function": str(name)}:
                return self._supplied(name, "a function", callable)
            case dict():
                raise UnknownPartError(*list(node)[:1])
        return node

    def _parts(self, parts: dict[str, Any]) -> dict[str, Any]:
        return {key: self(part) for key, part in parts.items()}

    def _custom_value(self, name: str, saved: dict[str, Any]) -> Value:
        kind = self._supplied(
            name, "your class", lambda given: isinstance(given, type) and issubclass(given, Value)
        )
        try:
            return _rebuilt(kind, saved)
        except LookupError as error:
            raise GaussureError(
                f"The saved {name} has other fields than the class given in custom=, such as "
                f"{error.args[0]}; give the class as it was."
            ) from None

    def _network(self, name: str, state: dict[str, Tensor]) -> nn.Module:
        wanted = f"a network, as in {name}()"
        given = self._supplied(name, wanted, lambda given: isinstance(given, nn.Module))
        network: nn.Module = copy.deepcopy(given)
        try:
            network.load_state_dict(state, assign=True)
        except RuntimeError as error:
            cause = " ".join(str(error).splitlines()[1:2]).strip().rstrip(".")
            raise GaussureError(
                f"The {name} given in custom= does not fit the saved weights: {cause}."
            ) from None
        return network.to(self._device).eval()

    def _supplied(self, name: str, wanted: str, suits: Any) -> Any:
        if not name.isidentifier():
            raise ValueError(f"{brief(name)} is not a name")
        if name not in self._custom:
            raise GaussureError(
                f"This model uses your own {name}, and a model file holds no code; open it "
                f"in Python with gaussure.load(path, custom={{{name!r}: ...}})."
            )
        if not suits(given := self._custom[name]):
            raise GaussureError(f"custom[{name!r}] must be {wanted}, not {brief(given)}.")
        self.borrowed = True
        return given


class UnknownPartError(LookupError):
    """A class or a field that this version does not have."""


def _rebuilt(kind: type[Value], saved: dict[str, Any]) -> Value:
    """It skips the constructor, which would turn fitted tensors into numbers."""
    declared = {field.name: field.default for field in fields_of(kind)}
    if unknown := saved.keys() - declared.keys():
        raise UnknownPartError(f"{kind._tag or kind.__name__}.{min(unknown)}")
    # A field that was added after the file was written takes its default.
    whole = declared | saved
    if lacking := [name for name, part in whole.items() if part is dataclasses.MISSING]:
        raise KeyError(f"{kind.__name__}.{lacking[0]}")
    value: Value = object.__new__(kind)
    value._set(**whole)
    return value


def _check(value: Value) -> None:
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
