"""What the regressor and the classifier share: the steps of a fit and of an update."""

import os
import pathlib
import threading
import warnings
import weakref
from collections.abc import Callable

import numpy as np
from sklearn.utils import Tags

from gaussure._core.checkpoints import Checkpoint, CheckpointFile, checksum
from gaussure._core.devices import resolve
from gaussure._core.errors import GaussureError, whole_number
from gaussure._core.parameters import as_numbers
from gaussure._core.processes import ProcessGroup
from gaussure._core.sampling import Plan
from gaussure._core.version import __version__
from gaussure._estimators import fitting, memory, monotonic, summary, update
from gaussure._estimators.base import Estimator
from gaussure._estimators.intake import Intake
from gaussure._estimators.labelled_rows import LabelledRows
from gaussure._estimators.last_pass import add_other_rows
from gaussure._estimators.questions import Subject
from gaussure._estimators.saving import Path
from gaussure._estimators.state import PerTarget, State
from gaussure._estimators.streaming import Stream
from gaussure._tables.encode.arrays import UserData
from gaussure._tables.encode.schema import Schema

# Kept outside the estimators, which could not be pickled or copied with a lock inside.
_LOCKS: "weakref.WeakKeyDictionary[object, threading.RLock]" = weakref.WeakKeyDictionary()
_LOCK_OF_LOCKS = threading.Lock()
_MOST_SAMPLES = 100_000


class TableEstimator(Estimator):
    """An estimator whose rows are those of a table."""

    # Fitting.

    def _fit_state(
        self,
        intake: Intake,
        checkpoint: Path | CheckpointFile | None,
        processes: ProcessGroup = ProcessGroup(),
        stream: Stream | None = None,
    ) -> State:
        """Returns the state of a new fit. `stream` has the other rows, if these are a sample."""
        device = resolve(self.device)
        intake = monotonic.prepare(intake)
        stream = stream and stream.beside(intake)
        with self._training(processes) as run:
            if checkpoint is not None:
                run.checkpoint = self._open_checkpoint(checkpoint, intake, processes, stream)
            outputs = fitting.fit_models(intake, device, run, stream)
            state = fitting.build_state(intake, outputs, run, stream)
            return add_other_rows(state, stream, run, intake.request.seed) if stream else state

    def _open_checkpoint(
        self,
        file: Path | CheckpointFile,
        intake: Intake,
        processes: ProcessGroup,
        stream: Stream | None,
    ) -> Checkpoint:
        """Returns the fit's checkpoint, and refuses one that was written for another fit."""
        if not isinstance(file, CheckpointFile):
            file = CheckpointFile(pathlib.Path(file))
            if processes.leads and not os.access(file.path.absolute().parent, os.W_OK):
                raise GaussureError(
                    f"Cannot write the checkpoint {file.path}; choose a folder that exists."
                )
        of_files = stream.source.checksum() if stream else None
        # A fit may resume on another device, or say more or less of its progress.
        settings = self.get_params(deep=False)
        settings.update(device=None, verbose=None, random_state=intake.request.seed)
        identity = {
            "data": checksum([of_files, intake.blocks, intake.gradients, *intake.rows]),
            "settings": checksum([*sorted(settings.items()), __version__]),
            "number of processes": processes.size,
        }
        return Checkpoint(file, identity, processes)

    # Questions.

    def _plan(self, count: int, random_state: int | None) -> Plan:
        return Plan(whole_number("n_samples", count, high=_MOST_SAMPLES), self._seed(random_state))

    def _subject(self, target: UserData = None) -> Subject:
        """Returns what its totals, contrasts and indices are of. `target` names a class."""
        kernel = self.get_params(deep=False)["kernel"]
        is_auto = isinstance(kernel, str) and kernel.lower() == "auto"
        state = self._fitted_state
        if state.labels:
            return Subject.of_class(state, self._seed(None), target, has_own_kernel=is_auto)
        return Subject(state, self._seed(None), has_own_kernel=is_auto)

    # Changing the state.

    @property
    def _lock(self) -> "threading.RLock":
        """Held by whoever replaces the state. Readers need none."""
        with _LOCK_OF_LOCKS:
            return _LOCKS.setdefault(self, threading.RLock())

    def _replace_state(self, new: State, cause: str) -> None:
        """Swaps in the new state, with a warning if that ends a calibration."""
        with self._lock:
            if self.__sklearn_is_fitted__() and self._state.scores is not None:
                warnings.warn(
                    f"{cause} voids the calibration; calibrate on unseen rows to renew it.",
                    stacklevel=3,
                )
            self._state = new

    def _add_rows(
        self, state: State, schema: Schema, X: UserData, rows: LabelledRows, force: bool
    ) -> None:
        """Adds the rows of X, which `schema` has taken in. The caller holds the lock."""
        if not force:
            rows = update.drop_repeats(state, rows)
        if len(rows.y):
            new = update.add_rows(state, schema, rows, self._seed(None))
            new = memory.remember_columns(new, X)
            self._replace_state(new, "Adding rows")

    # What it has fitted.

    @property
    def likelihood_(self) -> PerTarget:
        """The fitted likelihood, with plain numbers in the data's units as hyperparameters."""
        return self._fitted_state.per_target(lambda model: as_numbers(model.likelihood))

    @property
    def log_evidence_(self) -> PerTarget:
        """The log density of the training targets in nats, under the model as computed.

        For classes and counts it is the variational bound, or Laplace's estimate.
        """
        return self._fitted_state.per_target(lambda model: model.log_evidence)

    @property
    def notes_(self) -> list[str]:
        """Sentences on likely leaks, on columns that were left out, and on skipped rows."""
        return self._fitted_state.notes

    @property
    def column_types_(self) -> dict[str, str]:
        """The type that each column was given, in the form that `column_types` takes."""
        return {column.name: column.kind for column in self._fitted_state.schema.columns}

    @property
    def n_features_in_(self) -> int:
        """The number of columns in the training table."""
        return self._fitted_state.schema.count

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if the table had any."""
        names = self._fitted_state.schema.names
        if names is None:
            raise AttributeError("The training table had no column names.")
        return np.array(names, dtype=object)

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """By scikit-learn's rule, it is absent unless the display is set to "diagram"."""
        unfitted = super()._repr_html_
        if not self.__sklearn_is_fitted__():
            return unfitted
        return lambda: summary.as_html(self._kind, self._state.certified)

    def _repr_mimebundle_(self, **kwargs: object) -> dict[str, str]:
        bundle = {"text/plain": repr(self)}
        if hasattr(self, "_repr_html_"):
            bundle["text/html"] = self._repr_html_()
        return bundle

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
