"""The calls of `GPRegressor` that ask a fitted model and leave it as it is."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from sklearn.base import MultiOutputMixin, RegressorMixin
from torch import Tensor

from gaussure._core.data import Array
from gaussure._core.errors import GaussureError, whole_number
from gaussure._core.processes import ProcessGroup
from gaussure._estimators import (
    answers,
    checking,
    explaining,
    fitting,
    forecasting,
    later_rows,
    questions,
)
from gaussure._estimators.answers import Functions, Result
from gaussure._estimators.components import components_of
from gaussure._estimators.folds import Recipe, Refitter
from gaussure._estimators.forecast_totals import forecast_totals
from gaussure._estimators.intake import Intake
from gaussure._estimators.inverse import invert
from gaussure._estimators.left_out import predict_left_out
from gaussure._estimators.measures import Measured
from gaussure._estimators.new_observations import sample_observations
from gaussure._estimators.regression_scores import concordance, mean_r2
from gaussure._estimators.state import State
from gaussure._estimators.table_estimator import TableEstimator
from gaussure._inference import settings
from gaussure._inference.settings import Request
from gaussure._models.outputs.base import Outputs
from gaussure._tables.compare.findings import Findings
from gaussure._tables.encode.arrays import (
    UserData,
    check_paired,
    detach,
    read_row_values,
    read_targets,
)
from gaussure.likelihoods import Censored, Poisson
from gaussure.likelihoods._distribution import Distribution

_MAX_DRAWS = 100_000


class Predictor(MultiOutputMixin, RegressorMixin, TableEstimator):  # type: ignore[misc]
    """The half of `GPRegressor` that answers questions."""

    def predict(
        self,
        X: UserData,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        latent: bool = False,
        sample_weight: UserData = None,
        noise_variance: UserData = None,
        exposure: UserData = None,
    ) -> Result:
        """The mean (n,) in y's units; also the std (n,) or the covariance (n, n) if asked for.

        The spread is that of a new observation with the given weight and known noise,
        by default 1 and 0. With `latent=True` it is that of the function alone. Counts are for
        the given `exposure`, by default 1, and their function is the expected count.

        >>> from gaussure import GPRegressor
        >>> gp = GPRegressor("RBF(1, 9)", "Exact", "Gaussian(16)", optimize=False)
        >>> gp.fit([[0], [1]], [10, 12]).predict([[50]], return_std=True)  # far from the rows
        (array([11.]), array([5.]))
        """
        if return_std and return_cov:
            raise GaussureError("Ask for return_std or return_cov, not both.")
        state = self._fitted_state
        given = Measured(sample_weight, noise_variance, exposure)
        measured = state.measures.for_prediction(X, given)
        if return_cov:
            return answers.mean_and_covariance(state, X, latent, measured)
        if return_std:
            return answers.mean_and_std(state, X, latent, measured)
        return answers.mean(state, X, latent, measured)

    def predict_distribution(
        self,
        X: UserData,
        *,
        latent: bool = False,
        sample_weight: UserData = None,
        noise_variance: UserData = None,
        exposure: UserData = None,
    ) -> Distribution:
        """Each row's `Distribution`, of shape (n,) and in y's units. Keywords are as in `predict`.

        >>> from gaussure import GPRegressor
        >>> gp = GPRegressor("RBF", optimize=False).fit([[0], [1]], [10, 12])
        >>> gp.predict_distribution([[0.5]]).cdf(11).round(2)
        array([0.5])
        """
        state = self._fitted_state
        given = Measured(sample_weight, noise_variance, exposure)
        return answers.distribution(state, X, latent, state.measures.for_prediction(X, given))

    def predict_interval(
        self,
        X: UserData,
        level: float = 0.95,
        *,
        latent: bool = False,
        sample_weight: UserData = None,
        noise_variance: UserData = None,
        exposure: UserData = None,
    ) -> tuple[Result, Result]:
        """The lower and upper ends (n,), in y's units, of central intervals of probability `level`.

        After `calibrate`, intervals for observations carry the conformal promise. Those
        for the latent function cannot, since it is never observed. Keywords are as in `predict`.

        >>> from gaussure import GPRegressor
        >>> gp = GPRegressor("RBF(1, 9)", "Exact", "Gaussian(16)", optimize=False)
        >>> np.round(gp.fit([[0], [1]], [10, 12]).predict_interval([[50]]), 1).tolist()
        [[1.2], [20.8]]
        """
        state = self._fitted_state
        given = Measured(sample_weight, noise_variance, exposure)
        measured = state.measures.for_prediction(X, given)
        _, lower, upper = answers.intervals(state, X, level, latent, measured)
        return lower, upper

    def forecast(
        self,
        horizon: int,
        future: UserData = None,
        level: float = 0.95,
        *,
        by: str | Sequence[str] | None = None,
        cumulative: bool = False,
    ) -> pa.Table:
        """The next `horizon` steps of each series, as an Arrow table in y's units.

        Its columns are `series` if the model has several, `date`, `mean`, `median`, `std`, and the
        `lower` and `upper` ends of the interval at `level`. If the model reads other columns,
        `future` is a table of their values, with the date and any series beside them. Columns that
        are constant within each series are remembered, and need no `future`.

        `by` adds up the series that share these columns, which take the place of `series`, and
        `by=[]` adds up all of them. `cumulative` gives the total from the first step to each date.

        >>> import pyarrow as pa
        >>> from gaussure import GPRegressor
        >>> years = pa.table({"year": [f"{year}-01-01" for year in range(2010, 2020)]})
        >>> table = GPRegressor().fit(years, np.arange(10.0)).forecast(2)
        >>> [date.year for date in table["date"].to_pylist()], table["mean"].to_numpy().round()
        ([2020, 2021], array([10., 11.]))
        """
        if by is None and not cumulative:
            return forecasting.forecast(self._fitted_state, horizon, future, level)
        subject = self._subject()
        return forecast_totals(subject, horizon, future, level, by=by, cumulative=cumulative)

    def total(
        self,
        X: UserData,
        by: UserData = None,
        weights: UserData = None,
        latent: bool = False,
        *,
        sample_weight: UserData = None,
        noise_variance: UserData = None,
        exposure: UserData = None,
    ) -> Distribution:
        """The `Distribution` of the sum of new observations at the rows, which share their errors.

        It has one entry, or one for each sorted value of `by`. `weights` multiply the rows, and may
        be negative. Each of the two is a column's name, or has a value for each row. The other
        arguments are as in `predict`. Over 2,048 rows, a sum's std is estimated from a sample.

        >>> from gaussure import GPRegressor
        >>> gp = GPRegressor("RBF(1, 9)", "Exact", "Gaussian(16)", optimize=False)
        >>> gp.fit([[0], [1]], [10, 12]).total([[50], [50], [90]], by=["a", "a", "b"]).std ** 2
        array([68., 25.])
        """
        subject = self._subject()
        given = Measured(sample_weight, noise_variance, exposure)
        measured = subject.state.measures.for_prediction(X, given)
        return questions.total(subject, X, by, weights, latent, measured)

    def contrast(
        self,
        X: UserData,
        changes: Mapping[str | int, UserData],
        *,
        by: UserData = None,
        exposure: UserData = None,
        until: float | None = None,
    ) -> Distribution:
        """The `Distribution` of the change in the mean of y, averaged over the rows of X.

        `changes` has two values for each column that changes: from which, and to which. Either may
        have a value for each row. `by` is as in `total`. If the kernel is "auto", those columns
        get a wide prior for this question, so that a weak effect is not shrunk towards zero.

        For lifetimes that were cut short it is the change in the mean of min(y, `until`), where
        `until` is by default the longest time of the fit. `math.inf` gives the whole mean.

        >>> from gaussure import GPRegressor
        >>> X = np.random.default_rng(0).normal(size=(30, 2))
        >>> GPRegressor("Linear").fit(X, X @ [3, -1]).contrast(X, {0: (0, 2)}).mean.round(2)
        array([6.])
        """
        subject = self._subject()
        measured = subject.state.measures.for_prediction(X, Measured(exposure=exposure))
        return questions.contrast(subject._replace(until=until), X, changes, by, measured)

    def sobol(self, inputs: Mapping[str | int, UserData]) -> questions.SobolIndices:
        """The share of the variance of y's mean that is due to each input, with its uncertainty.

        `inputs` has, for each column, a distribution of SciPy's, or values that are equally likely,
        or one value to hold it at. The columns vary independently.

        >>> from scipy import stats
        >>> from gaussure import GPRegressor
        >>> X = np.random.default_rng(0).normal(size=(30, 2))
        >>> gp = GPRegressor("Linear", average=False).fit(X, X @ [3, -1])
        >>> gp.sobol({0: stats.norm(), 1: stats.norm()}).first.mean.round(2)
        array([0.9, 0.1])
        """
        return questions.sobol(self._subject(), inputs)

    def sample_y(
        self,
        X: UserData,
        n_samples: int = 1,
        random_state: int | None = None,
        *,
        sample_weight: UserData = None,
        noise_variance: UserData = None,
        exposure: UserData = None,
    ) -> Array:
        """Joint draws of new observations, of shape (n, n_samples) or (n, targets, n_samples).

        The seed is `random_state`, or else the estimator's own. Keywords are as in `predict`.

        >>> from gaussure import GPRegressor
        >>> gp = GPRegressor("RBF", optimize=False).fit([[0], [1]], [10, 12])
        >>> gp.sample_y([[0.2], [0.7]], 5).shape
        (2, 5)
        """
        state = self._fitted_state
        given = Measured(sample_weight, noise_variance, exposure)
        measured = state.measures.for_prediction(X, given)
        return sample_observations(state, X, measured, self._plan(n_samples, random_state))

    def components(self, X: UserData) -> dict[str, Distribution]:
        """The `Distribution` (n,) of each term of a sum of kernels, by name.

        For a dated series those are the trend, each season and each effect. Their means are in y's
        units and add up to `predict`. Under a link they add up to the function behind it. Any other
        kernel has one term, the whole.

        >>> from gaussure import GPRegressor
        >>> gp = GPRegressor("RBF() + Linear()", optimize=False).fit([[0], [1], [2]], [1, 3, 2])
        >>> list(gp.components([[0.5]]))
        ['mean', 'RBF', 'Linear']
        """
        state = self._fitted_state
        return components_of(state, X, state.measures.for_prediction(X, Measured()))

    def explain(self, X: UserData, *, background: UserData = None) -> explaining.Explanation:
        """Each column's Shapley value at each row, in y's units.

        The result has `base` (n,), `values` (n, columns) and `columns`, and a row's base and values
        add up to `predict`. The base is the prediction for a typical row, or the mean over the rows
        of `background`. With more than eight columns the values are estimates.

        >>> from gaussure import GPRegressor
        >>> X = np.random.default_rng(0).normal(size=(30, 2))
        >>> gp = GPRegressor("Linear").fit(X, X @ [3, -1])
        >>> gp.explain([[1, 2]], background=[[0, 0]]).values.round(2)
        array([[ 3., -2.]])
        """
        state = self._fitted_state
        measured = state.measures.for_prediction(X, Measured())
        return explaining.shapley_values(state, X, background, measured=measured)

    def invert(self, y: UserData, column: str | int, X: UserData = None) -> Distribution:
        """The `Distribution` (n,) of the value of `column` that gave each reading in y.

        X has the model's other columns, in a row for each reading or in one for all. The column is
        sought within the range of the training rows. Where a reading may come from beyond that, the
        quantiles on that side are infinite; the mean and the std describe the part inside.

        >>> from gaussure import GPRegressor
        >>> X = np.linspace(0, 10, 21)[:, None]
        >>> gp = GPRegressor("Linear", "Exact", "Gaussian(Fixed(0.01))").fit(X, 2 * X[:, 0])
        >>> gp.invert([5, 30], 0).quantile([[0.025], [0.975]]).T.round(1).tolist()
        [[2.4, 2.6], [10.0, inf]]
        """
        return invert(self._fitted_state, y, column, X)

    def score(
        self,
        X: UserData,
        y: UserData,
        sample_weight: UserData = None,
        *,
        exposure: UserData = None,
        censored: UserData = None,
    ) -> float:
        """The R² of the mean, on the rows of X (n, columns) that have a target in y (n,).

        With `censored`, which is as in `fit`, it is the concordance of the medians. There every row
        with a weight above zero counts alike.

        >>> from gaussure import GPRegressor
        >>> X, y = [[0], [1], [2]], [1, 3, 2]
        >>> gp = GPRegressor("RBF", "Exact", "Gaussian(1e-6)", optimize=False).fit(X, y)
        >>> round(gp.score(X, y), 3)
        1.0
        """
        check_paired(X, y, sample_weight, exposure, censored)
        state = self._fitted_state
        X = detach(X)
        measured = state.measures.for_targets(X, Measured(exposure=exposure, censored=censored))
        if measured.censored is not None:
            medians = self.predict_distribution(X).quantile(0.5)
            return concordance(medians, y, Measured(sample_weight, censored=measured.censored))
        predicted = np.asarray(self.predict(X, exposure=measured.exposure))
        truth = state.schema.order_targets(*read_targets(y, len(predicted)))
        weight = read_row_values("sample_weight", sample_weight, len(truth))
        return mean_r2(truth, predicted.reshape(truth.shape), weight)

    def check(
        self,
        X: UserData,
        y: UserData = None,
        *,
        sample_weight: UserData = None,
        noise_variance: UserData = None,
        exposure: UserData = None,
        censored: UserData = None,
    ) -> Findings:
        """What is wrong with new rows, as a list of sentences that is empty if all is well.

        It names each column whose unit, range, levels or gaps differ from the training rows'. With
        y it also finds a bias, and intervals that miss too often. The result's attributes give the
        rows that are least like any seen, and with y the bias, the coverage and the most surprising
        rows. Keywords are as in `fit`.

        >>> from gaussure import GPRegressor
        >>> X = np.random.default_rng(0).uniform(2, 3, size=(200, 1))
        >>> gp = GPRegressor("RBF", optimize=False).fit(X[:100], X[:100, 0])
        >>> gp.check(X[100:]), [finding.kind for finding in gp.check(1000 * X[100:])]
        ([], ['unit'])
        """
        measured = Measured(sample_weight, noise_variance, exposure, censored)
        return checking.check(self._fitted_state, X, y, measured)

    def loo(
        self,
        X: UserData = None,
        y: UserData = None,
        sample_weight: UserData = None,
        noise_variance: UserData = None,
        *,
        exposure: UserData = None,
        censored: UserData = None,
    ) -> Distribution:
        """Each training row's `Distribution` as an observation, predicted from all the others.

        They are in y's units and in the order of the rows that were used, which leaves out those
        with no target or a weight of zero. A formula gives them, in which the mean, the basis and
        the hyperparameters have seen every row. A model with a trained network or a `Stack`'s gate
        is instead fitted again without each tenth of the rows, which takes as long as ten fits.

        After `fit` it takes no arguments. A model that was loaded, or updated with a finite
        basis, needs all of its rows again, as they were given.

        >>> from gaussure import GPRegressor
        >>> X, y = np.arange(7.0)[:, None], np.array([0, 1, 2, 30, 4, 5, 6])
        >>> int(GPRegressor("RBF", optimize=False).fit(X, y).loo().log_prob(y).argmin())
        3
        """
        state = self._fitted_state
        if X is None and y is None:
            return predict_left_out(state, None, self._refitter(state))
        given = Measured(sample_weight, noise_variance, exposure, censored)
        measured = state.measures.for_targets(X, given)
        _, rows = later_rows.read_update_rows(state, X, y, measured)
        return predict_left_out(state, rows, self._refitter(state))

    def _specification(self, has_exposure: bool, is_censored: bool) -> Request:
        """Returns the settings as values, once they are checked. Each flag implies a likelihood."""
        request = settings.read_request(self.get_params(deep=False))
        if request.traits.classes:
            raise GaussureError(f"{request.likelihood!r} is for classes; use GPClassifier.")
        if has_exposure and request.likelihood is None:
            request = request._replace(likelihood=Poisson())
        if is_censored:
            request = request._replace(likelihood=request.likelihood or Censored())
            request = request.with_table(censored=True)
        settings.refuse_conflicts(request)
        return request

    def _refitter(self, state: State) -> Refitter:
        """Returns the way to repeat the fit. A model that was loaded has only its settings."""

        def recall() -> Recipe:
            request = self._specification(state.traits.exposure, state.censored_rows is not None)
            return Recipe(request.with_table(metadata=state.schema.metadata))

        def fit(intake: Intake) -> Outputs:
            with self._training(ProcessGroup()) as run:
                return fitting.fit_models(intake, state.device, run, stream=None)

        return Refitter(lambda: state.recipe.content or recall(), fit)

    def sample_functions(self, count: int = 1, *, random_state: int | None = None) -> Functions:
        """`count` whole functions from the posterior, as a callable X → (count, n) in y's units.

        With several targets they are joint across those, along a last axis.

        They are the same functions on every call. The seed is the estimator's own
        unless `random_state` is given.

        >>> from gaussure import GPRegressor
        >>> f = GPRegressor("RBF", optimize=False).fit([[0], [1]], [10, 12]).sample_functions(8)
        >>> np.allclose(f([[0.2], [0.7]])[:, 1:], f([[0.7]]))
        True
        """
        count = whole_number("count", count, high=_MAX_DRAWS)
        return Functions(self._fitted_state, count, self._seed(random_state))

    def features(self, X: UserData) -> Result:
        """Φ, of shape (n, rank) and in y's units, such that ΦΦᵀ approximates k(X, X).

        >>> from gaussure import GPRegressor
        >>> gp = GPRegressor("RBF", "Fourier(rank=8)", optimize=False).fit([[0], [1]], [10, 12])
        >>> gp.features([[0.2], [0.5], [0.7]]).shape
        (3, 8)
        """
        state = self._fitted_state

        def of_target(place: int, x: Tensor) -> Tensor:
            model = state.fits[place]
            return model.lead.posterior.features(model.lead.embed(model.lead_inputs(x)))

        return answers.apply(state, X, of_target)

    def embed(self, X: UserData) -> Result:
        """A deep kernel's latent z, of shape (n, dim) and with no units.

        Other kernels give the encoded columns as they read them.

        >>> from gaussure import GPRegressor
        >>> gp = GPRegressor("Deep(RBF(), dim=2)", optimize=False).fit([[0], [1]], [10, 12])
        >>> gp.embed([[0.2], [0.5], [0.7]]).shape
        (3, 2)
        """
        state = self._fitted_state.for_target(0)
        (model,) = state.fits
        return answers.apply(state, X, lambda _, x: model.lead.own_embedding(model.lead_inputs(x)))

    def exact_mean_bounds(
        self, X: UserData, level: float = 0.95, *, exposure: UserData = None
    ) -> tuple[Array, Array]:
        """A range (n,) in y's units that holds the mean which the exact GP would give.

        It does so with a probability of at least `level` at each row, under the model's prior. For
        a stack or an average it is the same blend of the members' own ranges.

        >>> from gaussure import GPRegressor
        >>> X, y = np.linspace(0, 6, 40)[:, None], np.linspace(0, 1, 40)
        >>> gp = GPRegressor("RBF(1)", "Neighbors(3)", optimize=False).fit(X, y)
        >>> lower, upper = gp.exact_mean_bounds([[2]])
        >>> bool(lower[0] <= gp.set_params(method="Exact").fit(X, y).predict([[2]])[0] <= upper[0])
        True
        """
        state = self._fitted_state
        measured = state.measures.for_prediction(X, Measured(exposure=exposure))
        return answers.exact_mean_bounds(state, X, level, measured)

    def exact_std_bounds(self, X: UserData) -> tuple[Array, Array]:
        """Lower and upper bounds (n,) on the latent std that the exact GP would give.

        They are in y's units, or on the function's own scale under a warp or a link.

        >>> from gaussure import GPRegressor
        >>> X, y = np.linspace(0, 6, 40)[:, None], np.linspace(0, 1, 40)
        >>> gp = GPRegressor("RBF(1)", "Inducing(rank=12)", optimize=False).fit(X, y)
        >>> lower, upper = gp.exact_std_bounds([[3]])
        >>> exact = gp.set_params(method="Exact").fit(X, y).predict([[3]], True, latent=True)[1]
        >>> bool(lower[0] <= exact[0] <= upper[0])
        True
        """
        return answers.exact_std_bounds(self._fitted_state, X)
