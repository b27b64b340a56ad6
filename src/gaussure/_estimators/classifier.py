"""`GPClassifier`."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from gaussure._core.container import Path
from gaussure._core.data import Array, Mask
from gaussure._core.errors import positive_number
from gaussure._estimators import (
    calibration,
    checking,
    classes,
    conformal,
    decisions,
    explaining,
    questions,
    summary,
)
from gaussure._estimators.class_draws import sample_classes
from gaussure._estimators.class_intake import (
    ClassOptions,
    choose_likelihood,
    need_every_class,
    read_fit_classes,
    warn_of_a_quantity,
)
from gaussure._estimators.intake import Intake
from gaussure._estimators.late_levels import make_room
from gaussure._estimators.later_rows import read_update_classes
from gaussure._estimators.measures import Measured
from gaussure._estimators.state import State
from gaussure._estimators.summary import Summary
from gaussure._estimators.table_estimator import TableEstimator
from gaussure._inference import settings
from gaussure._inference.specification import Training
from gaussure._tables.compare.findings import Findings
from gaussure._tables.encode.arrays import UserData, check_paired, read_row_values
from gaussure._tables.encode.labels import LabelCells, read_labels
from gaussure.kernels import Kernel
from gaussure.likelihoods._base import Likelihood
from gaussure.likelihoods._distribution import Distribution
from gaussure.methods._base import Method


class GPClassifier(ClassifierMixin, TableEstimator):  # type: ignore[misc]
    """Gaussian-process classification, with probabilities that allow for what is not known.

    X is any table that `GPRegressor` takes. y is one label a row, as text, whole numbers or
    booleans; or several columns of 0 and 1, for labels that are each on or off. Rows with no
    label are skipped. The kernel is that of the latent logits, one for each class or label. An
    ordered Categorical holds grades, which share one latent function.

    Args:
        kernel: a value from `gaussure.kernels`, its text, or "auto", which is a full GP on small
            data and a deep one on large.
        method: a value from `gaussure.methods`, its text, or "auto".
        likelihood: `Bernoulli` for two classes or several labels, `Categorical` for more
            classes, `Ordinal` for grades, or "auto". With `optimize=False`, "auto" takes Laplace's
            approximation.
        mean: the prior mean of the logits: "constant", from how common each class is, or "zero".
        class_weight: a weight for each class, or "balanced" to give all the same total. Weights
            multiply the odds, to those of a world with that mix of classes, and leave the fit as
            it is. With `optimize=False` they count rows more than once.
        positive: the class of interest, which thresholds, recall, lift and explanations are about.
            Of two classes it is by default yes, true or 1, and otherwise the rarer.
        optimize: False keeps the hyperparameters and any network as given.
        average: "auto" averages over the hyperparameters, and over whatever else is "auto", as
            far as the rows leave them in doubt. False keeps the single best fit.
        monotonic: columns that the chance of the class of interest only rises with, or only falls
            with, as in `{"debt": 1, "income": -1}`. It is for two classes.
        column_types: overrides what is inferred, as in `{"zip": "category"}`.
        training: a `Training`, to override the optimiser's defaults.
        time_limit: seconds for the fit. The final passes over the rows always run.
        device: a torch device that has float64, or "auto" for CUDA where there is one.
        random_state: the seed. The same seed and data give the same model.
        verbose: "auto" shows a progress bar on a terminal or in a notebook.

    >>> X = np.linspace(0, 1, 40)[:, None]
    >>> gp = GPClassifier().fit(X, np.where(X[:, 0] > 0.5, "high", "low"))
    >>> gp.predict([[0.1], [0.9]]).tolist()
    ['low', 'high']
    """

    _kind = "GPClassifier"

    def __init__(
        self,
        kernel: Kernel | str = "auto",
        method: Method | str = "auto",
        likelihood: Likelihood | str = "auto",
        *,
        mean: str = "constant",
        class_weight: Mapping[UserData, float] | str | None = None,
        positive: UserData = None,
        optimize: bool = True,
        average: bool | str = "auto",
        monotonic: Mapping[str | int, int] | None = None,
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
        self.class_weight = class_weight
        self.positive = positive
        self.optimize = optimize
        self.average = average
        self.monotonic = monotonic
        self.column_types = column_types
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
        *,
        groups: UserData = None,
        checkpoint: Path | None = None,
    ) -> Self:
        """Fits the model. An error or an interrupt leaves the previous fit in place.

        X is a table (n, columns), and y is (n,) or (n, labels). In `sample_weight` (n,), a row of
        weight 2 counts as two rows, and zero drops it. `groups` and `checkpoint` are as in
        `GPRegressor.fit`.

        >>> gp = GPClassifier("RBF", optimize=False).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
        >>> gp.classes_.tolist()
        ['a', 'b']
        """
        intake = self._read_rows(X, y, sample_weight, groups)
        state = self._fit_state(intake, checkpoint)
        self._replace_state(state, "Fitting again")
        return self

    def _read_rows(self, X: UserData, y: UserData, weight: UserData, groups: UserData) -> Intake:
        """Returns the rows as numbers, with their classes and the likelihood that suits those."""
        request = settings.read_request(self.get_params(deep=False))
        options = ClassOptions(self.class_weight, self.positive)
        intake = read_fit_classes(X, y, weight, options, self.column_types, request, groups)
        assert intake.labels is not None
        request = intake.request._replace(
            likelihood=choose_likelihood(request, intake.labels, intake.rows)
        )
        settings.refuse_conflicts(request)
        warn_of_a_quantity(intake.labels, len(intake.rows.y))
        return intake._replace(request=request)

    def partial_fit(
        self,
        X: UserData,
        y: UserData,
        classes: UserData = None,
        sample_weight: UserData = None,
        *,
        force: bool = False,
    ) -> Self:
        """Conditions on more rows. On a model that is not fitted, this is `fit`.

        The classes, the encoding and the hyperparameters stay as they are, so the first rows must
        hold every one of `classes`. Any calibration is voided, with a warning. `force` is as in
        `GPRegressor.partial_fit`.

        >>> gp = GPClassifier("RBF", optimize=False).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
        >>> gp.partial_fit([[4], [5]], ["b", "b"]).predict([[4.5]]).tolist()
        ['b']
        """
        with self._lock:
            if not self.__sklearn_is_fitted__():
                need_every_class(classes, y)
                return self.fit(X, y, sample_weight)
            weight = self._state.measures.find(X, Measured(sample_weight)).sample_weight
            state = make_room(self._state, X)
            schema, rows = read_update_classes(state, X, y, weight)
            self._add_rows(state, schema, X, rows, force)
        return self

    def choose_threshold(
        self,
        X: UserData = None,
        y: UserData = None,
        *,
        recall: float | None = None,
        costs: UserData = None,
    ) -> Self:
        """Sets `threshold_`, the probability from which `predict` names the class of interest.

        Give the `costs` of a false alarm and of a miss. Or give rows that the fit did not see, and
        the share of that class among them that is to be found, its `recall`. Costs apply to the
        real chances, so class weights move the threshold as they move `predict_proba`.

        >>> gp = GPClassifier("RBF", optimize=False).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
        >>> gp.choose_threshold(costs=(1, 9)).threshold_
        0.1
        """
        with self._lock:
            state = self._fitted_state
            if self.positive is not None:
                positive = state.label_set.place_of(self.positive)
                state = state._with(labels=state.label_set._with(positive=positive))
            threshold = decisions.choose_threshold(state, X, y, recall, costs)
            self._state = state._with(threshold=threshold)
        return self

    @property
    def threshold_(self) -> float | None:
        """What `choose_threshold` set; None if `predict` names the likeliest class."""
        return self._fitted_state.threshold

    @property
    def positive_(self) -> UserData:
        """The class of interest; None among more than two, unless `positive` names one."""
        labels = self._fitted_state.label_set
        return None if labels.of_interest is None else labels.values[labels.of_interest]

    def explain(
        self, X: UserData, *, target: UserData = None, background: UserData = None
    ) -> explaining.Explanation:
        """Each column's Shapley value for the probability of the class `target`.

        By default that is the class of interest, or each row's likeliest if there is none. The
        result and `background` are as in `GPRegressor.explain`.

        >>> gp = GPClassifier("RBF", optimize=False).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
        >>> bool(gp.explain([[9]]).values[0, 0] > 0)
        True
        """
        state = self._fitted_state
        return explaining.shapley_values(state, X, background, state.find_class(target))

    def total(
        self,
        X: UserData,
        by: UserData = None,
        weights: UserData = None,
        latent: bool = False,
        *,
        target: UserData = None,
    ) -> Distribution:
        """The `Distribution` of how many of the rows are of the class `target`.

        By default that is the class of interest. With `latent=True` it is the sum of the
        probabilities. `by` and `weights` are as in `GPRegressor.total`.

        >>> gp = GPClassifier("RBF", optimize=False).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
        >>> gp.total([[4.5]] * 10, target="b").mean.round(1)
        array([5.])
        """
        return questions.total(self._subject(target), X, by, weights, latent)

    def contrast(
        self,
        X: UserData,
        changes: Mapping[str | int, UserData],
        *,
        by: UserData = None,
        target: UserData = None,
    ) -> Distribution:
        """The `Distribution` of the change in the probability of `target`, averaged over the rows.

        The arguments are as in `total` and in `GPRegressor.contrast`.

        >>> gp = GPClassifier("RBF", optimize=False).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
        >>> bool(gp.contrast([[0]], {0: (1, 8)}, target="b").mean[0] > 0)
        True
        """
        return questions.contrast(self._subject(target), X, changes, by)

    def sobol(
        self, inputs: Mapping[str | int, UserData], *, target: UserData = None
    ) -> questions.SobolIndices:
        """The Sobol indices of the probability of `target`, as in `GPRegressor.sobol`.

        >>> gp = GPClassifier("RBF", optimize=False).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
        >>> gp.sobol({0: range(10)}).total.mean.round(1)
        array([1.])
        """
        return questions.sobol(self._subject(target), inputs)

    def sample_y(
        self, X: UserData, n_samples: int = 1, random_state: int | None = None
    ) -> LabelCells:
        """Joint draws of the classes of up to 4,096 rows: (n, n_samples) or (n, labels, n_samples).

        >>> gp = GPClassifier("RBF", optimize=False).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
        >>> gp.sample_y([[2], [7]], 5).shape
        (2, 5)
        """
        return sample_classes(self._fitted_state, X, self._plan(n_samples, random_state))

    def predict_proba(self, X: UserData) -> Array:
        """(n, classes), in the order of `classes_`; or (n, labels), each label's chance.

        >>> gp = GPClassifier("RBF", optimize=False).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
        >>> gp.predict_proba([[4.5]]).round(2)
        array([[0.5, 0.5]])
        """
        state = self._fitted_state
        return classes.probabilities(state, X).take(state.label_set.sorting, 1)

    def predict(self, X: UserData) -> LabelCells:
        """The class of each row (n,); or (n, labels), on where its chance is over ½.

        It is the likeliest class, unless `choose_threshold` has set another rule. Of grades it is
        the median, which is the fewest grades from the truth on average.

        >>> gp = GPClassifier("RBF", optimize=False).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
        >>> gp.predict([[2], [7]]).tolist()
        ['a', 'b']
        """
        state = self._fitted_state
        chances = classes.probabilities(state, X)
        labels = state.label_set
        if labels.several:
            return (chances > 0.5).astype(labels.dtype)
        return labels.array[decisions.decide(state, chances)]

    def score(self, X: UserData, y: UserData, sample_weight: UserData = None) -> float:
        """The share of the rows with a label whose class, or every label, is predicted right.

        >>> gp = GPClassifier("RBF", optimize=False).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
        >>> gp.score([[2], [7]], ["a", "a"])
        0.5
        """
        check_paired(X, y, sample_weight)
        predicted = self.predict(X)
        cells, present, names, _ = read_labels(y, len(predicted))
        cells = self._fitted_state.schema.order_targets(cells, names)
        weight = read_row_values("sample_weight", sample_weight, len(cells))
        right = (predicted.reshape(len(cells), -1) == cells).all(1)
        return float(np.average(right, weights=present * (1.0 if weight is None else weight)))

    def check(self, X: UserData, y: UserData = None) -> Findings:
        """What is wrong with new rows, as a list of sentences that is empty if all is well.

        It is as `GPRegressor.check`. With y, it also names a class that is more or less common
        than its probabilities say.

        >>> X, y = [[x % 10] for x in range(50)], [x % 10 > 4 for x in range(50)]
        >>> gp = GPClassifier("RBF", optimize=False).fit(X, y)
        >>> gp.check([[2], [7]]), [finding.kind for finding in gp.check([[None]] * 9)]
        ([], ['gaps'])
        """
        return checking.check(self._fitted_state, X, y, Measured())

    def calibrate(
        self, X: UserData, y: UserData, level: float | None = None, *, force: bool = False
    ) -> Self:
        """Makes `predict_set` cover at least its level, by split conformal prediction.

        The rows must be unseen by the fit, and exchangeable with those to be predicted. One call
        serves every level; give `level` to be told now if the rows are too few for it.
        Probabilities do not change. X and y are as in `fit`, with one class a row. Rows that the
        model has plainly seen are refused, unless `force` is True.

        >>> gp = GPClassifier("RBF", optimize=False).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
        >>> gp.calibrate([[1], [2], [7], [8]], ["a", "a", "b", "b"]).predict_set([[0]], level=0.8)
        array([[ True, False]])
        """
        with self._lock:
            self._state = calibration.calibrate_classes(self._fitted_state, X, y, level, force)
        return self

    def predict_set(self, X: UserData, level: float = 0.95) -> Mask:
        """(n, classes): which classes are in each row's set. The likeliest always is.

        After `calibrate`, the sets hold the true class of at least `level` of new rows. Before,
        each is the fewest classes whose probabilities add up to `level`, with no such promise.

        >>> gp = GPClassifier("RBF", optimize=False).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
        >>> gp.predict_set([[4.5]], level=0.9)
        array([[ True,  True]])
        """
        state = self._fitted_state
        classes.need_one_class_a_row(state)
        level = positive_number("level", level, below=1)
        scores = None if state.scores is None else state.scores.cpu().numpy()
        return conformal.class_sets(self.predict_proba(X), scores, level)

    def embed(self, X: UserData) -> Array:
        """A deep kernel's latent z, of shape (n, dim) and with no units.

        Other kernels give the encoded columns as they read them.

        >>> gp = GPClassifier("Deep(RBF(), dim=2)", optimize=False).fit([[0], [9]], ["a", "b"])
        >>> gp.embed([[1], [4], [7]]).shape
        (3, 2)
        """
        (model,) = self._fitted_state.fits
        rows = self._fitted_state.schema.inputs(X)
        return model.apply(rows, lambda x: model.lead.own_embedding(model.lead_inputs(x)))

    @property
    def classes_(self) -> LabelCells:
        """The classes, sorted as scikit-learn's scores expect; for several labels, positions."""
        labels = self._fitted_state.label_set
        return labels.array[labels.sorting]

    @property
    def grades_(self) -> LabelCells | None:
        """The classes from the lowest to the highest under `Ordinal`, and otherwise None."""
        labels = self._fitted_state.label_set
        return labels.array if labels.ordered else None

    def _summary(self, state: State) -> Summary:
        labels = state.label_set
        about: Summary = {"classes": None if labels.several else labels.values}
        if labels.of_interest is not None:
            about["positive"] = labels.values[labels.of_interest]
        if state.threshold is not None:
            about["threshold"] = state.threshold
        return summary.of_table(state, about)

    def _try_out(self) -> None:
        row = self._state.schema.example_row()
        self.predict(row)
        if classes.probabilities(self._state, row).shape[1] != len(self.classes_):
            raise ValueError("the classes do not suit the outputs")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.target_tags.multi_output = True
        return tags
