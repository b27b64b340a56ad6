"""`GPRegressor`: its settings, the calls that change it, and what it has fitted.

`predict` and the other calls that only ask it something are in `predictor`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch

from gaussure._core.checkpoints import CheckpointFile
from gaussure._core.container import Path
from gaussure._core.errors import GaussureError
from gaussure._core.parameters import as_numbers
from gaussure._core.processes import ProcessGroup
from gaussure._estimators import calibration, file_rows, summary
from gaussure._estimators.absent import fill_update
from gaussure._estimators.intake import Intake, read_fit_gradients, read_fit_rows
from gaussure._estimators.late_levels import make_room
from gaussure._estimators.later_rows import read_update_rows
from gaussure._estimators.measures import Measured
from gaussure._estimators.outcomes import NoTargetsError
from gaussure._estimators.predictor import Predictor
from gaussure._estimators.state import PerTarget, State
from gaussure._estimators.summary import Summary
from gaussure._inference.specification import Training
from gaussure._models.model import Model
from gaussure._tables.encode.arrays import UserData, check_paired
from gaussure._tables.read.origin import Reading
from gaussure._tables.read.paths import expand_paths
from gaussure._tables.read.samples import FileColumns, Sample
from gaussure._tables.read.source import Source
from gaussure.kernels import Kernel
from gaussure.likelihoods._base import Likelihood
from gaussure.methods._base import Method

_QUICK_ROWS = 2000


class GPRegressor(Predictor):
    """Gaussian-process regression. Every number is in the data's own units.

    X is a table, (rows, columns): an array, a tensor, or a pandas, polars or Arrow table,
    whose columns are then matched by name. It may hold categories, booleans, dates and missing
    cells, and rows with no target are skipped. Results are NumPy arrays; if X is a tensor they
    are tensors like it, and differentiable in it. If y has several columns, results gain a last
    axis and fitted attributes are lists.

    Args:
        kernel: a value from `gaussure.kernels`, its text, or "auto".
        method: a value from `gaussure.methods`, its text, or "auto".
        likelihood: a value from `gaussure.likelihoods`, its text, or "auto".
        mean: the prior mean, whose coefficients are fitted: "constant", "zero" or "linear".
        tolerance: the largest KL divergence from the exact GP to accept, in nats a row.
            It chooses the rank if that is unset, and the method if that is "auto".
        optimize: False keeps the hyperparameters and any network as given.
        average: "auto" averages over the hyperparameters, and over whatever else is "auto", as
            far as the rows leave them in doubt. False keeps the single best fit.
        target_transform: "log" models log y, "logit" the logit of a share, and "none" y itself.
            "auto" tries them, and looks for limits, if kernel, method and likelihood are "auto".
        monotonic: columns that the mean only rises with, or only falls with, whatever the others
            are, as in `{"dose": 1, "age": -1}`. Keys are names or positions.
        column_types: overrides what is inferred, as in `{"zip": "category"}`. The types are
            "number", "category", "boolean", "date", "text", "series" and "ignore"; keys are names
            or positions.
        holidays: a country's code, as "US" or "DE-BY", whose public holidays the dates are to mark;
            or your own events, as `{"sale": ["2023-07-11", "2024-07-16"]}`; or a list of both.
        absent: what a date with no row means in a series: "zero" or "unknown". "auto" takes it for
            zero, with a note, if small counts are never zero and many dates are absent.
        training: a `Training`, to override the optimiser's defaults.
        time_limit: seconds for the fit. Training is shortened to meet it, so the result
            then depends on the machine; the final passes over the rows always run.
        device: a torch device that has float64, or "auto" for CUDA where there is one.
        random_state: the seed. The same seed and data give the same model.
        verbose: "auto" shows a progress bar on a terminal or in a notebook.

    >>> X = np.linspace(0, 6, 40)[:, None]
    >>> gp = GPRegressor().fit(X, np.sin(X[:, 0]))
    >>> gp.predict([[1.0]]).round(2)
    array([0.84])
    """

    _kind = "GPRegressor"

    def __init__(
        self,
        kernel: Kernel | str = "auto",
        method: Method | str = "auto",
        likelihood: Likelihood | str = "auto",
        *,
        mean: str = "constant",
        tolerance: float | None = None,
        optimize: bool = True,
        average: bool | str = "auto",
        target_transform: str = "auto",
        monotonic: Mapping[str | int, int] | None = None,
        column_types: Mapping[str | int, str] | None = None,
        holidays: str | Mapping[str, object] | Sequence[object] | None = None,
        absent: str = "auto",
        training: Training | str | None = None,
        time_limit: float | None = None,
        device: str | torch.device = "auto",
        random_state: int | None = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self.kernel = kernel
        self.method = method
        self.likelihood = likelihood
        self.mean = mean
        self.tolerance = tolerance
        self.optimize = optimize
        self.average = average
        self.target_transform = target_transform
        self.monotonic = monotonic
        self.column_types = column_types
        self.holidays = holidays
        self.absent = absent
        self.training = training
        self.time_limit = time_limit
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: UserData,
        y: UserData,
        sample_weight: UserData = None,
        noise_variance: UserData = None,
        *,
        exposure: UserData = None,
        censored: UserData = None,
        groups: UserData = None,
        gradients: UserData = None,
        checkpoint: Path | None = None,
    ) -> Self:
        """Fits the model. An error or an interrupt leaves the previous fit in place.

        Row i has noise of variance `variance / sample_weight[i] + noise_variance[i]`.

        Args:
            X: a table, (n, columns).
            y: the targets, (n,) or (n, targets). A gap in one leaves the row to the others.
            sample_weight: (n,). Weights are not normalised, and a weight of zero drops the row.
            noise_variance: (n,), known errors in y's units squared.
            exposure: (n,), the time, area or number of trials behind each count. It makes "auto"
                mean `Poisson`. Under that or `Binomial`, a row of weight 2 counts as two rows.
            censored: (n,), True or 1 where the real value lies above y, as the lifetime of a
                machine that still runs does; -1 where it lies below; and False or 0 where it is y.
                Predictions are of the real value.
            groups: (n,), a label that rows share if they belong together, as a patient's do. Rows
                to be predicted are taken to be of new groups.
            gradients: (n, columns), the derivatives of y, with NaN where one is not known.
            checkpoint: a file that the fit keeps its progress in, and carries on from if it exists.

        >>> gp = GPRegressor("RBF", optimize=False)
        >>> gp.fit([[0], [1], [2]], [1, 3, 2], sample_weight=[1, 2, 0]).certificate_.rows
        2
        """
        measured = Measured(sample_weight, noise_variance, exposure, censored)
        intake = self._read_rows(X, y, measured, groups, gradients)
        state = self._fit_state(intake, checkpoint)
        self._replace_state(state, "Fitting again")
        return self

    def _read_rows(
        self, X: UserData, y: UserData, measured: Measured, groups: UserData, gradients: UserData
    ) -> Intake:
        """Returns the checked settings, the rows as numbers, and the schema that encoded them."""
        request = self._specification(measured.exposure is not None, measured.censored is not None)
        if gradients is None:
            return read_fit_rows(X, y, measured, self.column_types, request, groups)
        if groups is not None:
            raise GaussureError("Give gradients or groups, not both.")
        if measured.censored is not None:
            raise GaussureError("Give gradients or censored, not both.")
        return read_fit_gradients(X, y, measured, self.column_types, request, gradients)

    def fit_files(
        self,
        paths: UserData,
        target: str | Sequence[str],
        *,
        drop: str | Sequence[str] = (),
        sample_weight: str | None = None,
        noise_variance: str | None = None,
        exposure: str | None = None,
        censored: str | None = None,
        event: str | None = None,
        groups: str | None = None,
        checkpoint: Path | None = None,
        encoding: str = "utf-8",
        decimal: str | None = None,
        separator: str | None = None,
        date_order: str | None = None,
        sheet: str | None = None,
        missing: UserData = (),
        not_missing: UserData = (),
        totals: str | None = None,
        percent: str | None = None,
    ) -> Self:
        """Fits the model to files, in memory that does not grow with their rows.

        Under `torchrun`, or with a process group open, every process calls this with the same
        arguments, reads its own share, and ends with the same model.

        Args:
            paths: a path, a folder or a pattern such as "rides/*.parquet", or several.
            target: the column to predict, or several.
            drop: columns to leave out.
            sample_weight: the column of weights.
            noise_variance: the column of known errors, as variances.
            exposure: the column of exposures, for counts.
            censored: the column that says which targets are bounds, as in `fit`. All rows are read
                into memory.
            event: the same as a column of 1 where the event was seen, and 0 where it was not yet.
            groups: the column that labels groups, which is then no input. All rows are read into
                memory, so that each group is whole.
            checkpoint: as in `fit`.
            encoding: that of a text file.
            decimal: the decimal mark, "." or ",", if the file leaves it in doubt.
            separator: what is between cells, likewise.
            date_order: "dmy", "mdy" or "ymd", likewise.
            sheet: the sheet of a workbook.
            missing: a code for a missing value, as -999 or "depth=-1", or several.
            not_missing: numbers that look like such codes and are real, likewise.
            totals: "drop" or "keep" the rows that are sums of other rows.
            percent: "points" if 10 means 10% beside percent signs, or "fraction" if 0.1 does.

        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "rides.csv")
        ...     _ = path.write_text("km,fare\\n1.5,6\\n4,11\\n9,21\\n")
        ...     gp = GPRegressor("RBF", optimize=False).fit_files(path, target="fare")
        >>> gp.column_types_
        {'km': 'number'}
        """
        # A slip is reported before any reading.
        self._specification(exposure is not None, bool(censored or event))
        reading = Reading(
            encoding=encoding,
            decimal=decimal,
            separator=separator,
            date_order=date_order,
            sheet=sheet,
            missing=missing,
            not_missing=not_missing,
            totals=totals,
            percent=percent,
        )
        targets = _as_list(target)
        source = Source(expand_paths(paths), reading, targets, ProcessGroup.joined(self.device))
        columns = FileColumns.of(
            source.sheet,
            targets=targets,
            drop=_as_list(drop),
            types={str(name): kind for name, kind in (self.column_types or {}).items()},
            measures={
                "weight": sample_weight,
                "noise_variance": noise_variance,
                "exposure": exposure,
                "censored": censored,
                "event": event,
            },
            usual="number",
            group=groups,
        )
        self._fit_source(source, columns, checkpoint)
        return self

    def _fit_source(
        self,
        source: Source,
        columns: FileColumns,
        checkpoint: Path | CheckpointFile | None,
        sum_by: str | None = None,
    ) -> Sample:
        """Fits the model to files, or to their sums by period, and returns the rows in memory."""
        request = self._specification(
            has_exposure=columns.measures.get("exposure") is not None,
            is_censored=bool(columns.measures.get("censored") or columns.measures.get("event")),
        )
        request = request.with_options(seed=source.processes.leaders(request.seed))
        if sum_by:
            files = file_rows.read_sums(source, columns, sum_by, self.absent != "unknown")
        else:
            files = file_rows.read_sample(source, columns, request)
        state = self._fit_state(files.intake(request), checkpoint, source.processes, files.stream)
        self._replace_state(files.record_in(state), "Fitting again")
        return files.sample

    def partial_fit(
        self,
        X: UserData,
        y: UserData,
        sample_weight: UserData = None,
        noise_variance: UserData = None,
        *,
        exposure: UserData = None,
        censored: UserData = None,
        groups: UserData = None,
        force: bool = False,
    ) -> Self:
        """Conditions on more rows, given as to `fit`. On a model that is not fitted, this is `fit`.

        The encoding, the mean, the basis and the hyperparameters stay as they are, and the
        certificate follows. A category's new levels are learned as random effects. For a finite
        basis the cost does not depend on the old rows. Any calibration is voided, with a warning.
        Other threads see the old model or the new one, and an error leaves the old. A table of many
        dated series goes on learning its new and growing series, and what they share.

        No batch counts twice, unless `force` is True: rows that an earlier update added are
        refused, and those of the first fit are skipped with a warning.

        >>> gp = GPRegressor("RBF", optimize=False).fit([[0], [1]], [1, 3])
        >>> gp.partial_fit([[2]], [2]).certificate_.rows
        3
        """
        with self._lock:
            if not self.__sklearn_is_fitted__():
                return self.fit(
                    X,
                    y,
                    sample_weight,
                    noise_variance,
                    exposure=exposure,
                    censored=censored,
                    groups=groups,
                )
            state = self._state
            given = Measured(sample_weight, noise_variance, exposure, censored)
            measured = state.measures.for_targets(X, given)
            check_paired(X, y, *measured, groups)
            state, X, y, measured = fill_update(state, X, y, measured)
            try:
                roomy = make_room(state, X)
                schema, rows = read_update_rows(roomy, X, y, measured, groups)
            except NoTargetsError:
                self._state = state._with(skipped=state.skipped + len(y))
            else:
                self._add_rows(roomy, schema, X, rows, force)
        return self

    def calibrate(
        self,
        X: UserData,
        y: UserData,
        level: float | None = None,
        *,
        sample_weight: UserData = None,
        noise_variance: UserData = None,
        exposure: UserData = None,
        censored: UserData = None,
        force: bool = False,
    ) -> Self:
        """Makes `predict_interval` cover at least its level, by split conformal prediction.

        The rows are given as to `fit`. They must be unseen by it, and exchangeable with those to
        be predicted. One call serves every level; give `level` to be told now if the rows are too
        few for it. Means and stds do not change. Rows that the model has plainly seen are refused,
        unless `force` is True. None of them may be censored.

        >>> X, y = np.random.default_rng(0).normal(size=(2, 60, 1))
        >>> gp = GPRegressor("RBF", optimize=False).fit(X[:20], y[:20]).calibrate(X[20:], y[20:])
        >>> lower, upper = gp.predict_interval(X[20:], level=0.8)
        >>> bool(np.mean((lower <= y[20:, 0]) & (y[20:, 0] <= upper)) >= 0.8)
        True
        """
        with self._lock:
            state = self._fitted_state
            given = Measured(sample_weight, noise_variance, exposure, censored)
            measured = state.measures.for_targets(X, given)
            self._state = calibration.calibrate_regression(state, X, y, measured, level, force)
        return self

    @property
    def target_transform_(self) -> PerTarget:
        """ "log", "logit" or "none": the scale of hyperparameters, evidence and certificate."""
        return self._fitted_state.per_target(lambda model: model.transform)

    @property
    def members_(self) -> PerTarget:
        """The GPs of a `Stack` or an average as fitted regressors, the leader first."""
        state = self._fitted_state
        by_target = [
            [self._member_as_regressor(state.for_member(place, member)) for member in model.members]
            for place, model in enumerate(state.fits)
        ]
        return by_target if len(by_target) > 1 else by_target[0]

    def _member_as_regressor(self, state: State) -> "GPRegressor":
        (member,) = state.fits
        regressor = GPRegressor(
            kernel=as_numbers(member.lead.own_kernel),
            method=member.lead.method,
            likelihood=as_numbers(member.lead.likelihood),
            mean=self.mean,
            target_transform=member.transform,
        )
        regressor._state = state
        return regressor

    @property
    def weights_(self) -> PerTarget:
        """The posterior of a finite basis's weights: `mean` (rank,) and `cov` (rank, rank).

        The function is the prior mean plus their product with `features(X)`. For `Basis` they
        multiply your own features less `kernel_.centre`, and so are slopes in your units.
        """
        state = self._fitted_state
        try:
            return state.per_target(_weights_of)
        except GaussureError as error:
            raise AttributeError(error) from None

    def _summary(self, state: State) -> Summary:
        transforms = state.of_fitted_targets.per_target(lambda model: model.transform)
        return summary.of_table(state, {"target_transform": transforms})

    def _try_out(self) -> None:
        row = self._state.schema.example_row()
        # A spread may first need a factor that the file leaves out, in time cubic in the rows.
        is_small = self._state.rows <= _QUICK_ROWS
        self.predict(row, return_std=is_small)
        if self._state.scores is not None and is_small:
            self.predict_interval(row, 0.25)  # One calibration row is enough for this level.


class Weights(NamedTuple):
    mean: np.ndarray
    cov: np.ndarray


def _weights_of(model: Model) -> Weights:
    mean, covariance = model.lead.posterior.weight_moments()
    return Weights(mean.cpu().numpy(), covariance.cpu().numpy())


def _as_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
