"""`GPRegressor`."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score

from gaussure import _conformal as conformal
from gaussure._distributions.base import Array, Distribution
from gaussure._distributions.derived import Several
from gaussure._errors import GaussureError, positive_number, whole_number
from gaussure._estimators import fitting, intake, memory, settings, tensors, update
from gaussure._estimators.base import TableEstimator
from gaussure._estimators.intake import Measured
from gaussure._estimators.state import State
from gaussure._estimators.tensors import Query
from gaussure._fitted.base import Fitted, Observed
from gaussure._kernels.base import Kernel
from gaussure._likelihoods import Likelihood
from gaussure._methods.base import Draws, Method
from gaussure._tables import files
from gaussure._tables.arrays import read_row_values, read_targets
from gaussure._tables.origin import Reading
from gaussure._tables.roles import Roles
from gaussure._tables.schema import Encoded
from gaussure._tables.source import Source
from gaussure._team import Team
from gaussure._training.settings import Training
from gaussure._values.hyper import as_numbers

_MAX_DRAWS = 100_000


class GPRegressor(MultiOutputMixin, RegressorMixin, TableEstimator[State]):  # type: ignore[misc]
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
        mean: the prior mean, fitted by least squares: "constant", "zero" or "linear".
        tolerance: the largest KL divergence from the exact GP to accept, in nats a row.
            It chooses the rank if that is unset, and the method if that is "auto".
        optimize: False keeps the hyperparameters and any network as given.
        target_transform: "log" models log y, "none" does not, and "auto" tries it for a skewed,
            positive target if kernel, method and likelihood are all "auto".
        column_types: overrides what is inferred, as in `{"zip": "category"}`. The types are
            "number", "category", "boolean", "date" and "ignore"; keys are names or positions.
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
        target_transform: str = "auto",
        column_types: Mapping[str | int, str] | None = None,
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
        self.target_transform = target_transform
        self.column_types = column_types
        self.training = training
        self.time_limit = time_limit
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        noise_variance: Any = None,
        *,
        exposure: Any = None,
        checkpoint: Any = None,
    ) -> Self:
        """Fits the model. An error or an interrupt leaves the previous fit in place.

        Row i has noise of variance `variance / sample_weight[i] + noise_variance[i]`.
        Weights are not normalised, and a weight of zero drops the row.

        `exposure` is the time, area or number at risk behind each count, and makes "auto" mean
        the `Poisson` likelihood. Under that, a row of weight 2 counts as two rows.

        `checkpoint` is a file that the fit keeps its progress in, and carries on from if it exists.
        """
        given = fitting.Given(
            X, y, Measured(sample_weight, noise_variance, exposure), self.column_types
        )
        self._replace(fitting.fitted(self, given, checkpoint), "Fitting again")
        return self

    def fit_files(
        self,
        paths: Any,
        target: str | Sequence[str],
        *,
        drop: str | Sequence[str] = (),
        sample_weight: str | None = None,
        noise_variance: str | None = None,
        exposure: str | None = None,
        checkpoint: Any = None,
        **reading: str,
    ) -> Self:
        """Fits the model to files, in memory that does not grow with their rows.

        Under `torchrun`, or with a process group open, every process calls this with the same
        arguments, reads its own share, and ends with the same model.

        Args:
            paths: a path or a pattern such as "rides/*.parquet", or several.
            target: the column to predict, or several.
            drop: columns to leave out.
            sample_weight: the column of weights.
            noise_variance: the column of known errors, as variances.
            exposure: the column of exposures, for counts.
            checkpoint: as in `fit`.
            reading: `encoding`, `decimal`, `separator`, `date_order` or `sheet`, where a file
                leaves them in doubt.
        """
        settings.recipe(self.get_params(deep=False))  # A slip is reported before any reading.
        if unknown := reading.keys() - Reading._fields:
            raise TypeError(f"fit_files() got an unexpected keyword argument {unknown.pop()!r}")
        targets, drop = ([own] if isinstance(own, str) else list(own) for own in (target, drop))
        measures = {"weight": sample_weight, "noise_variance": noise_variance, "exposure": exposure}
        with Team.joined() as team:
            source = Source(files.expanded(paths), Reading(**reading), targets, team)
            types = {str(name): kind for name, kind in (self.column_types or {}).items()}
            roles = Roles.of(source.sheet, targets, drop, types, measures, "number")
            return self._fit_source(source, roles, checkpoint)

    def _fit_source(self, source: Source, roles: Roles, checkpoint: Any) -> Self:
        self._replace(fitting.from_files(self, source, roles, checkpoint), "Fitting again")
        return self

    def partial_fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        noise_variance: Any = None,
        *,
        exposure: Any = None,
    ) -> Self:
        """Conditions on more rows. On a model that is not fitted yet, this is `fit`.

        The encoding, the mean, the basis and the hyperparameters stay as they are, and the
        certificate follows. For a finite basis the cost does not depend on the old rows. Any
        calibration is voided, with a warning. Other threads see the old model or the new one,
        and an error leaves the old.
        """
        with update.lock(self):
            if not self.__sklearn_is_fitted__():
                return self.fit(X, y, sample_weight, noise_variance, exposure=exposure)
            now, seed = self._state, settings.seed(self.random_state)
            try:
                schema, rows = intake.more(
                    now, X, y, Measured(sample_weight, noise_variance, exposure)
                )
            except intake.NoTargetsError:
                self._state = now._with(skipped=now.skipped + len(y))
                return self
            self._replace(update.updated(now, schema, rows, seed), "Adding rows")
        return self

    def loo(
        self, X: Any = None, y: Any = None, sample_weight: Any = None, noise_variance: Any = None
    ) -> Distribution:
        """Each training row's distribution as an observation, predicted from all the others.

        They are in the order of the rows that were used, which leaves out those with no target
        or a weight of zero. Nothing is fitted again: the mean, the basis and the hyperparameters
        have seen every row. So has a trained network or a `Stack`'s gate, whose errors here are
        therefore smaller than on new rows.

        After `fit` it takes no arguments. A model that was loaded, or updated with a finite
        basis, needs all of its rows again, as they were given.
        """
        now = self._fitted
        if X is None and y is None:
            return memory.left_out(now, None)
        return memory.left_out(
            now, intake.more(now, X, y, Measured(sample_weight, noise_variance))[1]
        )

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        latent: bool = False,
        sample_weight: Any = None,
        noise_variance: Any = None,
        exposure: Any = None,
    ) -> Any:
        """The mean (n,); also the std (n,) or the covariance (n, n) if asked for.

        The spread is that of a new observation with the given weight and known noise,
        by default 1 and 0. With `latent=True` it is that of the function alone. Counts are for
        the given `exposure`, by default 1, and their function is the expected count.
        """
        if return_std and return_cov:
            raise GaussureError("Ask for return_std or return_cov, not both.")
        now = self._fitted
        query = Query.of(now, X)
        rows, fits = query.rows, now.fits
        if not (return_std or return_cov or exposure is not None):
            means = now.joined(lambda fit: fit.mean(rows.X))
            return query.answer(means, lambda j, x, _: fits[j]._mean(x))
        seen = _observed(now, rows, latent, Measured(sample_weight, noise_variance, exposure))
        predicted = Several.of([fit.distribution(rows.X, seen(fit)) for fit in fits])
        mean, std = query.pair(predicted.mean, predicted.std, tensors.spread(fits, seen))
        if not return_cov:
            return (mean, std) if return_std else mean
        covariance = now.joined(lambda fit: fit.covariance(rows.X, seen(fit)))
        return mean, query.answer(
            covariance, lambda j, x, _: fits[j]._joint(x, seen(fits[j])), True
        )

    def predict_distribution(
        self,
        X: Any,
        *,
        latent: bool = False,
        sample_weight: Any = None,
        noise_variance: Any = None,
        exposure: Any = None,
    ) -> Distribution:
        """Each row's distribution: `mean`, `std`, `log_prob`, `cdf`, `quantile`, `crps`."""
        now = self._fitted
        rows = now.schema.encode(X)
        seen = _observed(now, rows, latent, Measured(sample_weight, noise_variance, exposure))
        return Several.of([fit.distribution(rows.X, seen(fit)) for fit in now.fits])

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        *,
        latent: bool = False,
        sample_weight: Any = None,
        noise_variance: Any = None,
        exposure: Any = None,
    ) -> tuple[Any, Any]:
        """The lower and upper ends (n,) of central intervals with probability `level`.

        After `calibrate`, intervals for observations carry the conformal promise. Those
        for the latent function cannot, since it is never observed.
        """
        return self._predictions(X, level, latent, sample_weight, noise_variance, exposure)[1:]

    def _predictions(
        self,
        X: Any,
        level: float,
        latent: bool = False,
        sample_weight: Any = None,
        noise_variance: Any = None,
        exposure: Any = None,
    ) -> tuple[Distribution, Any, Any]:
        level, now = positive_number("level", level, below=1), self._fitted
        query = Query.of(now, X)
        seen = _observed(now, query.rows, latent, Measured(sample_weight, noise_variance, exposure))
        predicted = Several.of([fit.distribution(query.rows.X, seen(fit)) for fit in now.fits])
        if now.scores is None or latent:
            half = -predicted._standard_quantile(np.array((1 - level) / 2))
        else:
            half = conformal.multiplier(now.scores.cpu().numpy(), level)
        twin = tensors.ends(now, seen, np.broadcast_to(half, predicted.mean.shape))
        return predicted, *query.pair(predicted._at(-half), predicted._at(half), twin)

    def calibrate(
        self,
        X: Any,
        y: Any,
        level: float | None = None,
        *,
        sample_weight: Any = None,
        noise_variance: Any = None,
        exposure: Any = None,
    ) -> Self:
        """Makes `predict_interval` cover at least its level, by split conformal prediction.

        The rows must be unseen by the fit, and exchangeable with those to be predicted.
        One call serves every level; give `level` to be told now if the rows are too few
        for it. Means and stds do not change.
        """
        now = self._fitted
        rows = intake.more(now, X, y, Measured(sample_weight, noise_variance, exposure))[1]
        seen = _observed(
            now, Encoded(rows.X), False, Measured(rows.weight, rows.known, rows.exposure)
        )
        doubts = np.zeros(len(now.fits)) if rows.doubt is None else rows.doubt.T
        pairs = zip(now.fits, doubts, strict=True)
        each = [fit.distribution(rows.X, seen(fit)._replace(doubt=doubt)) for fit, doubt in pairs]
        scores = conformal.scores(rows.y if len(each) > 1 else rows.y[:, 0], Several.of(each))
        if level is not None:
            conformal.multiplier(scores, positive_number("level", level, below=1))
        with update.lock(self):
            if self._state.fits is not now.fits:  # Another thread has changed the model.
                known = Measured(sample_weight, noise_variance, exposure)._asdict()
                return self.calibrate(X, y, level, **known)
            self._state = now._with(scores=torch.from_numpy(scores))
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of the mean, on the rows that have a target."""
        predicted = np.asarray(self.predict(X.detach().cpu() if hasattr(X, "detach") else X))
        truth = read_targets(y, len(predicted))[0]
        weight, keep = (
            read_row_values("sample_weight", sample_weight, len(truth)),
            ~np.isnan(truth).any(1),
        )
        return float(
            r2_score(
                truth[keep], predicted[keep], sample_weight=None if weight is None else weight[keep]
            )
        )

    def sample_functions(self, count: int = 1, *, random_state: int | None = None) -> "Functions":
        """`count` whole functions from the posterior, as a callable X → (count, n).

        They are the same functions on every call. The seed is the estimator's own
        unless `random_state` is given.
        """
        now = self._fitted
        count = whole_number("count", count, high=_MAX_DRAWS)
        seed = settings.seed(self.random_state if random_state is None else random_state)
        return Functions(now, [fit.draws(count, seed + 2 * j) for j, fit in enumerate(now.fits)])

    def features(self, X: Any) -> Any:
        """Φ, of shape (n, rank) and in y's units, such that ΦΦᵀ approximates k(X, X)."""
        return Query.of(self._fitted, X).each(
            lambda _, fit, x: fit.lead.posterior.features(fit.lead.embed(x))
        )

    def embed(self, X: Any) -> Any:
        """A deep kernel's latent z, of shape (n, dim). For other kernels this is X."""
        now = self._fitted
        return Query.of(now._with(fits=now.fits[:1]), X).each(lambda _, fit, x: fit.lead.embed(x))

    def exact_std_bounds(self, X: Any) -> tuple[Array, Array]:
        """Lower and upper bounds (n,) on the latent std that the exact GP would give."""
        now = self._fitted
        X = now.schema.inputs(X)
        lower, upper = np.sqrt(now.joined(lambda fit: fit.exact_variance_bounds(X)))
        return lower, upper

    @property
    def kernel_(self) -> Any:
        """The fitted kernel, with plain numbers as hyperparameters."""
        return self._fitted.each(lambda fit: as_numbers(copy.deepcopy(fit.lead.kernel)))

    @property
    def likelihood_(self) -> Any:
        """The fitted likelihood."""
        return self._fitted.each(lambda fit: as_numbers(fit.lead.likelihood))

    @property
    def method_(self) -> Any:
        """The method used, with its rank; for a `Stack`, the whole recipe."""
        return self._fitted.each(lambda fit: fit.method)

    @property
    def target_transform_(self) -> Any:
        """ "log" or "none". Hyperparameters, evidence and the certificate are on that scale."""
        return self._fitted.each(lambda fit: fit.transform)

    @property
    def members_(self) -> Any:
        """The GPs of a `Stack` as fitted regressors, the leader first; otherwise the one GP."""
        now = self._fitted

        def regressor(fit: Fitted, place: int) -> "GPRegressor":
            lead, schema = fit.lead, now.schema._with(targets=(now.schema.targets[place],))
            values = as_numbers(lead.kernel), fit.method, as_numbers(lead.likelihood)
            member = GPRegressor(*values, mean=self.mean, target_transform=fit.transform)
            member._state = State((fit,), schema)
            return member

        lists = [[regressor(m, j) for m in fit.members] for j, fit in enumerate(now.fits)]
        return lists if len(lists) > 1 else lists[0]

    @property
    def log_evidence_(self) -> Any:
        """The log density of the training targets, under the model as computed."""
        return self._fitted.each(lambda fit: fit.lead.posterior.log_evidence)

    @property
    def certificate_(self) -> Any:
        """How far this model is from the exact GP."""
        return self._fitted.each(lambda fit: fit.guarantee)

    @property
    def weights_(self) -> Any:
        """The posterior of a finite basis's weights: `mean` (rank,) and `cov` (rank, rank).

        The function is the prior mean plus their product with `features(X)`. For `Basis` they
        multiply your own features less `kernel_.centre`, and so are slopes in your units.
        """
        now = self._fitted
        try:
            return now.each(
                lambda fit: Weights(*(t.cpu().numpy() for t in fit.lead.posterior.weight_moments()))
            )
        except GaussureError as error:
            raise AttributeError(error) from None


class Weights(NamedTuple):
    mean: Array
    cov: Array


class Functions:
    """Functions drawn from a posterior. `rank` is the size of their finite prior basis."""

    def __init__(self, state: State, draws: list[Draws]) -> None:
        self._state, self._draws, self.rank = state, draws, draws[0].rank

    def __call__(self, X: Any) -> Any:
        """Their values, of shape (count, n)."""
        return Query.of(self._state, X).each(lambda j, _, x: self._draws[j].at(x)).swapaxes(0, 1)


def _observed(
    now: State, rows: Encoded, latent: bool, measured: Measured
) -> Callable[[Fitted], Observed]:
    if rows.gappy is None and all(given is None for given in measured):
        return lambda fit: Observed(latent=latent)
    weight, known, exposure = measured.read(len(rows.X), now.counts)
    if weight is not None and not weight.all():
        raise GaussureError("A sample_weight of zero means infinite noise; leave that row out.")
    given = {"weight": weight, "known": known, "exposure": exposure}
    seen = Observed(latent=latent)._replace(**{k: v for k, v in given.items() if v is not None})  # type: ignore[arg-type]
    return lambda fit: seen._replace(doubt=rows.doubt(fit.mean))
