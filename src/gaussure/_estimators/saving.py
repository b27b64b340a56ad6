"""The passage of any model, as a value and its settings, to and from a file."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gaussure._errors import GaussureError, brief
from gaussure._estimators.settings import BUILT_IN
from gaussure._store import container, tree
from gaussure._values.text import parse
from gaussure._values.value import Value

Path = str | os.PathLike[str]
_FIRST_KIND = "GPRegressor"


def save(
    path: Path, kind: str, state: Value, summary: Mapping[str, Any], settings: Mapping[str, Any]
) -> None:
    """`kind` is the public name of the class that `gaussure.load` should return."""
    tensors: dict[str, Tensor] = {}
    header = {
        "kind": kind,
        "summary": summary,
        "settings": {name: _setting(value) for name, value in settings.items()},
        "state": tree.encode(state, tensors, "state"),
    }
    container.write(path, header, tensors)


class Saved:
    """A model file whose checksum holds."""

    def __init__(self, path: Path) -> None:
        self._path, (self._header, self._tensors) = path, container.read(path)
        self.kind = self._header.get("kind", _FIRST_KIND)

    def summary(self) -> dict[str, Any]:
        """The model in words, which needs none of a user's code."""
        with self.checked():
            about = {name: self._header[name] for name in ("written_by", "format")}
            return {"kind": self.kind, **self._header["summary"], **about}

    def decoded(
        self, custom: Mapping[str, Any], device: torch.device
    ) -> tuple[Any, dict[str, Any]]:
        """The state and the settings."""
        custom = {name: _supplied(name, thing) for name, thing in custom.items()}
        kinds = {kind.__name__: kind for kind in own_values()} | BUILT_IN
        state = tree.Decoder(self._tensors, kinds, custom, device)(self._header["state"])
        return state, {name: _argument(v, custom) for name, v in self._header["settings"].items()}

    @contextlib.contextmanager
    def checked(self) -> Iterator[None]:
        """Words any failure inside as a fault of the file."""
        try:
            yield
        except GaussureError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            raise GaussureError(
                f"{self._path} does not describe a model that works ({brief(error)}); fit it again."
            ) from error


def own_values(base: type[Value] = Value) -> Iterator[type[Value]]:
    """The library's values. The names of those in a model, and of their fields, are its format."""
    for kind in base.__subclasses__():
        if kind.__module__.startswith("gaussure."):
            yield kind
        yield from own_values(kind)


def _setting(value: object) -> object:
    if isinstance(value, Value):
        return {"text": repr(value)}
    if isinstance(value, Mapping):
        return {"pairs": [list(map(_setting, pair)) for pair in value.items()]}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, torch.device):
        return str(value)
    # A random generator was used up by the fit, and its state is not worth keeping.
    return value if isinstance(value, int | float | str) else None


def _argument(setting: Any, custom: Mapping[str, Any]) -> Any:
    match setting:
        case {"text": text}:
            return parse(text, BUILT_IN | dict(custom))
        case {"pairs": pairs}:
            return dict(pairs)
    return setting


def _supplied(name: str, thing: Any) -> Any:
    """A network as an instance, a kernel as its class, or a function."""
    if isinstance(thing, Value):
        return type(thing)
    if callable(thing) and not (isinstance(thing, type) and issubclass(thing, nn.Module)):
        return thing
    raise GaussureError(
        f"custom[{name!r}] must be a network, as in {name}(), a kernel class or a function, "
        f"not {brief(thing)}."
    )
