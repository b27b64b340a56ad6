"""Turns a tree of values into JSON and tensors, and back. Reading runs no stored code."""

import copy
from collections.abc import Mapping
from dataclasses import MISSING
from typing import Any

import torch
from torch import Tensor, nn

from gaussure._errors import GaussureError, brief
from gaussure._kernels.network import Perceptron
from gaussure._values.value import Value, fields_of, items_of


def encode(thing: Any, tensors: dict[str, Tensor], path: str) -> Any:
    """The JSON for `thing`. Its tensors are added to `tensors`, named by their path."""

    def parts(items: Any) -> dict[str, Any]:
        return {key: encode(part, tensors, f"{path}.{key}") for key, part in items}

    match thing:
        case None | bool() | int() | float() | str():
            return thing
        case Tensor():
            tensors[path] = thing.detach().cpu().clone(memory_format=torch.contiguous_format)
            return {"tensor": path}
        case Value():
            return {"value": type(thing).__name__, "fields": parts(items_of(thing))}
        case nn.Module():
            kind = "perceptron" if isinstance(thing, Perceptron) else "network"
            return {
                kind: type(thing).__name__,
                "state": parts(thing.state_dict().items()),
            }
        case dict():
            return {"mapping": parts(thing.items())}
        case tuple() | list():
            return list(parts(enumerate(thing)).values())
    if callable(thing) and getattr(thing, "__name__", "").isidentifier():
        return {"function": thing.__name__}
    raise GaussureError(
        f"A model file cannot hold {brief(thing)}; a function needs a name, so define it by def."
    )


class Decoder:
    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        kinds: Mapping[str, type[Value]],
        custom: Mapping[str, Any],
        device: torch.device,
    ) -> None:
        self.tensors, self.kinds, self.custom, self.device = (
            tensors,
            kinds,
            custom,
            device,
        )

    def __call__(self, node: Any) -> Any:
        match node:
            case list():
                return tuple(map(self, node))
            case {"tensor": key}:
                return self.tensors[key].to(self.device)
            case {"function": name}:
                return self._supplied(name)
            case {"mapping": parts}:
                return self._parts(parts)
            case {"value": name, "fields": parts}:
                return self._value(name, self._parts(parts))
            case {"perceptron": _, "state": parts}:
                return Perceptron(self._parts(parts)).eval()
            case {"network": name, "state": parts}:
                return self._network(name, self._parts(parts))
        return node

    def _parts(self, parts: dict[str, Any]) -> dict[str, Any]:
        return {key: self(part) for key, part in parts.items()}

    def _value(self, name: str, fields: dict[str, Any]) -> Value:
        kind = self.custom.get(name) or self.kinds.get(name) or self._supplied(name)
        # A field that was added after the file was written takes its default.
        defaults = {f.name: f.default for f in fields_of(kind) if f.default is not MISSING}
        if set(defaults | fields) != {field.name for field in fields_of(kind)}:
            raise GaussureError(f"The saved {name} has other fields than the class {name}.")
        value: Value = object.__new__(kind)
        value._set(**defaults | fields)
        return value

    def _network(self, name: str, state: dict[str, Tensor]) -> nn.Module:
        network: nn.Module = copy.deepcopy(self._supplied(name))
        try:
            network.load_state_dict(state, assign=True)
        except RuntimeError as error:
            cause = " ".join(str(error).splitlines()[1:2]).strip().rstrip(".")
            raise GaussureError(
                f"The {name} given in custom= does not fit the saved weights: {cause}."
            ) from None
        return network.to(self.device).eval()

    def _supplied(self, name: str) -> Any:
        if name not in self.custom:
            raise GaussureError(
                f"This model uses your own {name}, and a model file holds no code; open it "
                f"in Python with gaussure.load(path, custom={{{name!r}: ...}})."
            )
        return self.custom[name]
