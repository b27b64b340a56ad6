"""`load`, which opens a model file of any kind."""

import operator
from collections.abc import Mapping
from typing import Any

import torch

import gaussure
from gaussure._errors import GaussureError, brief
from gaussure._estimators import settings
from gaussure._estimators.saving import Path, Saved

_KINDS = ("GPRegressor", "GPClassifier", "GPPointProcess", "rl.Agent", "rl.Bandit")


def load(
    path: Path,
    custom: Mapping[str, Any] | None = None,
    *,
    device: str | torch.device = "auto",
) -> Any:
    """Reads a model that `save` wrote, as the class that wrote it. No code in the file is run.

    `custom` supplies, by class name, what the file can only name: an instance of your
    network, such as `{"MyNet": MyNet()}`, the class of your kernel, or your `Basis` function.
    """
    place, saved = settings.device(device), Saved(path)
    if saved.kind not in _KINDS:
        raise GaussureError(f"{path} holds a {brief(saved.kind)}, unknown here; upgrade gaussure.")
    kind = operator.attrgetter(saved.kind)(gaussure)  # Its module defines the parts to decode.
    with saved.checked():
        state, arguments = saved.decoded(custom or {}, place)
        # A user's own code need not accept the made-up row that tries a model out.
        return kind._restored(state, arguments | {"device": device}, not custom)
