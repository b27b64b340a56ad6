"""Both learners take many tiny steps, so they compute on the CPU wherever a file was opened."""

from typing import Any

from torch import Tensor

from gaussure._core.values import Value, items_of


def on_cpu(thing: Any) -> Any:
    """Tensors are copied, since some are written to, and a copy is aligned as a new one is."""
    match thing:
        case Tensor():
            return thing.to("cpu", copy=True)
        case Value():
            return thing._with(**{name: on_cpu(part) for name, part in items_of(thing)})
        case tuple():
            return tuple(map(on_cpu, thing))
    return thing
