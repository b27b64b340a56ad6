"""`load`, which opens a model file of any kind, and tries the model out before returning it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from gaussure._core.devices import guarded
from gaussure._core.errors import GaussureError, brief
from gaussure._core.values import Value
from gaussure._estimators import corrections, settings
from gaussure._estimators.class_state import ClassState
from gaussure._estimators.classifier import GPClassifier
from gaussure._estimators.point_process import GPPointProcess, PointState
from gaussure._estimators.regressor import GPRegressor
from gaussure._estimators.saving import Path, Saved
from gaussure._estimators.serialization import UnknownPartError
from gaussure._estimators.state import State
from gaussure.rl._agent import Agent, AgentState
from gaussure.rl._bandit import Bandit, BanditState


@guarded
@torch.inference_mode(False)  # or its tensors could take no part in a later gradient
def load(
    path: Path,
    custom: Mapping[str, Any] | None = None,
    *,
    device: str | torch.device = "auto",
) -> Any:
    """Reads a model that `save` wrote, as the class that wrote it. No code in the file is run.

    Args:
        path: the model file.
        custom: by name, what the file can only name: an instance of your network, as in
            `{"MyNet": MyNet()}`, the class of your kernel, or your function.
        device: a torch device that has float64, or "auto" for CUDA where there is one. It need
            not be the one that fitted the model. A bandit or an agent stays on the CPU.

    >>> import pathlib, tempfile
    >>> X = np.linspace(0, 6, 40)[:, None]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     GPRegressor("RBF").fit(X, np.sin(X[:, 0])).save(path := pathlib.Path(folder, "model"))
    ...     load(path).predict([[1.0]]).round(2)
    array([0.84])
    """
    if not isinstance(custom, Mapping | None):
        raise GaussureError(f"custom must be like {{'MyNet': MyNet()}}, not {brief(custom)}.")
    given = {name: type(x) if isinstance(x, Value) else x for name, x in (custom or {}).items()}
    place, saved = settings.device(device), Saved(path)
    with saved.checked():
        if not (kind := _KINDS.get(saved.kind)):
            raise UnknownPartError(saved.kind)
        state, arguments, borrowed = saved.decoded(given, place)
        if not isinstance(state, kind.state):
            raise TypeError(f"it is no {saved.kind}")
        if isinstance(state, State):
            state = corrections.corrected(state)
        model = kind.restored(state, arguments | {"device": device})
        if not borrowed:  # A user's own code need not accept made-up rows.
            with np.errstate(all="ignore"):
                kind.try_out(model)
        return model


class _Kind(NamedTuple):
    state: type[Value]
    restored: Callable[[Any, dict[str, Any]], Any]  # from the state and the settings
    try_out: Callable[[Any], None]


def _estimator(kind: Any) -> Callable[[Any, dict[str, Any]], Any]:
    def restored(state: Any, arguments: dict[str, Any]) -> Any:
        if unknown := arguments.keys() - kind().get_params().keys():
            raise UnknownPartError(f"the setting {min(unknown)}")
        model = kind(**arguments)
        model._state = state
        state.summary()
        return model

    return restored


# A spread may first need a factor that the file leaves out, in time that is cubic in the rows.
_QUICK_ROWS = 2000


def _try_regressor(gp: GPRegressor) -> None:
    now = gp._fitted
    rows, quick = now.schema.made_up(), max(f.guarantee.rows for f in now.fits) <= _QUICK_ROWS
    gp.predict(rows, return_std=quick)
    if now.scores is not None and quick:
        gp.predict_interval(rows, 0.25)  # One calibration row is enough for this level.


def _try_classifier(gp: GPClassifier) -> None:
    now = gp._fitted
    gp.predict(row := now.schema.made_up())
    if gp.predict_proba(row).shape[1] != len(now.labels.values):
        raise ValueError("the classes do not suit the outputs")


def _try_points(gp: GPPointProcess) -> None:
    cox = gp._fitted.cox
    cox.summaries(cox.mesh.pieces(cox.mesh.cuts).X[[0]], 0.95)


_KINDS = {
    "GPRegressor": _Kind(State, _estimator(GPRegressor), _try_regressor),
    "GPClassifier": _Kind(ClassState, _estimator(GPClassifier), _try_classifier),
    "GPPointProcess": _Kind(PointState, _estimator(GPPointProcess), _try_points),
    "rl.Agent": _Kind(AgentState, lambda state, _: Agent._restored(state), Agent._try_out),
    "rl.Bandit": _Kind(BanditState, lambda state, _: Bandit._restored(state), Bandit._try_out),
}
