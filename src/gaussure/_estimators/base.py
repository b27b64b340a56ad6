"""What the estimators of tables share."""

import contextlib
import os
import pathlib
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_html_repr

from gaussure._errors import GaussureError
from gaussure._estimators import display, saving, settings, update
from gaussure._estimators.progress import reporter
from gaussure._estimators.saving import Path
from gaussure._journal import Checkpoint, Journal, checksum
from gaussure._team import Team
from gaussure._training.watch import Watch
from gaussure._version import __version__

S = TypeVar("S", bound=Any)


class _NotFittedError(GaussureError, NotFittedError):  # type: ignore[misc]
    pass


class Estimator(BaseEstimator, Generic[S]):  # type: ignore[misc]
    """Its whole fit is one immutable `_state`, which has a `summary`."""

    _kind: ClassVar[str]  # the public name that a model file holds
    _state: S

    def save(self, path: Path) -> None:
        """Writes the model file, whole or not at all. `gaussure.load` reads it."""
        now = self._fitted
        saving.save(path, self._kind, now, now.summary(), self.get_params(deep=False))

    @contextlib.contextmanager
    def _training(self, team: Team = Team()) -> Iterator[Watch]:
        limit = settings.optional_number("time_limit", self.time_limit)
        if limit and team.size > 1:
            raise GaussureError(
                "Processes have no one clock, so they take no time limit; set epochs."
            )
        verbose = team.leads and self.verbose
        # Leaving inference mode also turns gradients on, whatever the caller has set.
        with reporter(verbose) as report, torch.inference_mode(False), torch.enable_grad():
            watch = Watch(limit, report)
            watch.team = team
            yield watch

    def _journal(self, checkpoint: Any, team: Team, seed: int, *data: Any) -> Journal:
        """Refuses a checkpoint that was written for another fit."""
        if checkpoint is None:
            return Journal()
        if not isinstance(checkpoint, Checkpoint):
            checkpoint = Checkpoint(pathlib.Path(checkpoint))
            if team.leads and not os.access(checkpoint.path.absolute().parent, os.W_OK):
                raise GaussureError(
                    f"Cannot write the checkpoint {checkpoint.path}; choose a folder that exists."
                )
        given = self.get_params(deep=False) | {
            "verbose": None,
            "device": None,
            "random_state": seed,
        }
        about = {
            "data": checksum(data),
            "settings": checksum([*sorted(given.items()), __version__]),
            "number of processes": team.size,
        }
        return Journal(checkpoint, about, team)

    @property
    def history_(self) -> list[dict[str, Any]]:
        """Training's log: `stage`, `step`, `seconds`, and `loss` in nats a row."""
        return [dict(entry) for entry in self._fitted.history]

    @property
    def tried_(self) -> list[dict[str, Any]]:
        """What "auto" compared: `kernel`, `method`, `likelihood` and `target_transform` as text,
        and a `score` in nats a row. Lower is better among neighbouring entries with the same `by`.
        """
        return [dict(entry) for entry in self._fitted.tried]

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in self.__dict__

    @property
    def _fitted(self) -> S:
        if not self.__sklearn_is_fitted__():
            raise _NotFittedError(f"This {self._kind} is not fitted yet; call fit first.")
        return self._state


class TableEstimator(Estimator[S]):
    """Its state has a `schema`, `notes`, and conformal `scores` or None."""

    def _replace(self, new: S, cause: str) -> None:
        with update.lock(self):
            if self.__sklearn_is_fitted__() and self._state.scores is not None:
                warnings.warn(
                    f"{cause} voids the calibration; calibrate on unseen rows to renew it.",
                    stacklevel=3,
                )
            self._state = new

    @property
    def notes_(self) -> list[str]:
        """A sentence for each column that was left out, and for rows that were skipped."""
        return self._fitted.notes

    @property
    def column_types_(self) -> dict[str, str]:
        """The type that each column was given, in the form that `column_types` takes."""
        return {column.name: column.kind for column in self._fitted.schema.columns}

    @property
    def n_features_in_(self) -> int:
        """The number of columns in the training table."""
        return self._fitted.schema.count

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if the table had any."""
        if (names := self._fitted.schema.names) is None:
            raise AttributeError("The training table had no column names.")
        return np.array(names, dtype=object)

    def _repr_html_(self) -> str:
        if not self.__sklearn_is_fitted__():
            return str(estimator_html_repr(self))
        return display.as_html(self._kind, self._state)

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        shown = get_config()["display"] == "diagram"
        return {"text/plain": repr(self)} | ({"text/html": self._repr_html_()} if shown else {})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
