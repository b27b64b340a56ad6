"""Classes and labels, against scikit-learn's Laplace classifier and numerical integration."""

import itertools
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import check_estimator
from support import dense_kernel

import gaussure as gs
from gaussure._core.data import Data
from gaussure._estimators import conformal
from gaussure.kernels._network import Scaler


def logits(X):
    return np.c_[2 * np.sin(2 * X[:, 0]), 2 * X[:, 1], -X[:, 0] * X[:, 1]]


def drawn(rows, seed=0, columns=2):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    return X, (logits(X) + random.gumbel(size=(rows, 3))).argmax(1)


X, y = drawn(80)
T, truth = drawn(600, 1)


def held(method="Exact", likelihood="auto", kernel="RBF(1.2, 3)", **more):
    return gs.GPClassifier(kernel, method, likelihood, **{"mean": "zero", "optimize": False} | more)


@pytest.mark.parametrize("method", ["Exact", "Inducing(80)", "Mercer(300)"])
def test_laplace_is_scikit_learns(method):
    theirs = GaussianProcessClassifier(3 * RBF(1.2), optimizer=None).fit(X, y == 0)
    ours = held(method).fit(X, y == 0)
    assert ours.log_evidence_ == pytest.approx(theirs.log_marginal_likelihood_value_, abs=1e-5)
    np.testing.assert_allclose(ours.predict_proba(T), theirs.predict_proba(T), atol=5e-4)
    assert (ours.certificate_.kind, ours.likelihood_.laplace) == ("predictions", True)


def integrated(X, y, T, classes):
    """The posterior predictive and the evidence, by importance sampling from the prior."""
    both = np.r_[X, T]
    root = np.linalg.cholesky(dense_kernel(both, both, 1.2, 3) + 1e-9 * np.eye(len(both)))
    f = root @ np.random.default_rng(0).normal(size=(150_000, len(both), classes))
    chances = special.softmax(f * (classes > 2 or np.array([0, 1])), axis=2)
    weights = chances[:, np.arange(len(y)), y].prod(1)
    return np.average(chances[:, len(y) :], 0, weights), np.log(weights.mean())


@pytest.mark.parametrize(("likelihood", "classes"), [("Bernoulli", 2), ("Categorical", 3)])
def test_the_variational_posterior_is_near_the_true_one(likelihood, classes):
    labels = np.arange(6) % classes
    expected, evidence = integrated(X[:6], labels, T[:4], classes)
    gp = held(likelihood=likelihood).fit(X[:6], labels)
    np.testing.assert_allclose(
        gp.predict_proba(T[:4]), expected, atol=0.006 if classes == 2 else 0.02
    )
    assert evidence - (0.05 if classes == 2 else 0.9) < gp.log_evidence_ < evidence + 0.01


def test_each_of_several_labels_is_its_own_binary_model():
    Y = np.c_[y == 0, X[:, 1] > 0.5, np.zeros(80)].astype(int)
    gp = held().fit(X, Y)
    for j in range(2):
        alone = held().fit(X, Y[:, j]).predict_proba(T)[:, 1]
        np.testing.assert_allclose(gp.predict_proba(T)[:, j], alone, atol=1e-5)
    assert (gp.predict(T) == (gp.predict_proba(T) > 0.5)).all()
    with pytest.raises(gs.GaussureError, match="several labels"):
        gp.predict_set(T)


@pytest.mark.parametrize("classes", [2, 3])
def test_weights_are_repeats(classes):
    labels, weight = y % classes, np.arange(80) % 3
    own = held(mean="constant", class_weight={1: 2}).fit(X, labels, weight)
    count = weight * (1 + (labels == 1))
    repeated = held(mean="constant").fit(X.repeat(count, 0), labels.repeat(count))
    np.testing.assert_allclose(own.predict_proba(T), repeated.predict_proba(T), atol=1e-4)


def test_balanced_weights_forget_how_rare_a_class_is():
    gp = held(mean="constant", class_weight="balanced").fit(0 * X, np.arange(80) < 8)
    np.testing.assert_allclose(gp.predict_proba([[0, 0]]), 0.5, atol=1e-6)


def test_the_default_comes_near_the_true_probabilities():
    gp = gs.GPClassifier(average=False).fit(*drawn(300))
    best = log_loss(truth, special.softmax(logits(T), 1))
    assert log_loss(truth, gp.predict_proba(T)) < best + 0.07
    assert repr(gp.method_) == "Exact()"
    pasted = gs.GPClassifier(repr(gp.kernel_), "Exact", repr(gp.likelihood_), optimize=False)
    np.testing.assert_allclose(
        pasted.fit(*drawn(300)).predict_proba(T), gp.predict_proba(T), atol=0.1
    )


def test_a_network_is_honest_forgets_far_away_and_survives_a_class_of_one_row(tmp_path):
    A, labels = drawn(1500)
    labels[0] = 3
    kernel, training = "Deep(RBF(), dim=3, hidden=[32, 32])", gs.Training(30)
    gp = gs.GPClassifier(kernel, "Fourier(40)", training=training).fit(A, labels)
    best = log_loss(truth, special.softmax(logits(T), 1))
    assert log_loss(truth, gp.predict_proba(T), labels=range(4)) < best + 0.05
    assert gp.predict_proba([[0, 3], [0, 300]])[:, 1].tolist() == pytest.approx(
        [0.95, 0.35], abs=0.1
    )
    gp.save(tmp_path / "m")
    np.testing.assert_allclose(gs.load(tmp_path / "m").predict_proba(T), gp.predict_proba(T))


@pytest.fixture(scope="module")
def plain():
    """A fit to the positions of the labels, without the row that lacks one."""
    return held().fit(X[1:], np.array([2, 0, 1])[y[1:]])


@pytest.mark.parametrize(
    "wrap", [list, np.array, pd.Series, pd.Categorical, pl.Series, lambda v: pd.DataFrame({"k": v})]
)
def test_text_labels_in_any_container_with_gaps(wrap, plain):
    names = np.array(["cat", "ant", "bee"])
    gp = held().fit(X, wrap([None, *names[y[1:]].tolist()]))
    assert list(gp.classes_) == ["ant", "bee", "cat"]
    assert gp.notes_ == ["Skipped 1 row with no target."]
    np.testing.assert_allclose(gp.predict_proba(T), plain.predict_proba(T))
    assert list(gp.predict(T)) == list(gp.classes_[plain.predict(T)])


def test_bins_are_tents_that_interpolate_between_a_columns_values():
    A = torch.tensor(np.c_[np.tile([0.0, 1, 5, 6], 100), np.arange(400) % 2, np.arange(400) ** 2])
    scaler = Scaler.of(Data(A, A[:, 0]), whiten=False).with_bins(A)
    tents = scaler(torch.tensor([[2.0, 0, 70], [-9, 0, 1e6]]).double())[:, 3:].numpy()
    np.testing.assert_allclose(tents[:, :4], [[0, 0.75, 0.25, 0], [1, 0, 0, 0]], atol=1e-6)
    assert tents.shape[1] == 16
    np.testing.assert_allclose(tents[:, 4:].sum(1), 1, atol=1e-6)


def test_a_missing_input_makes_it_less_sure():
    gp = held(kernel="RBF(2, 100)", likelihood="Bernoulli").fit(X, X.sum(1) > 0)
    sure, unsure = gp.predict_proba([[1.0, 0.0], [1.0, np.nan]])[:, 1]
    assert sure > unsure + 0.02 > 0.6


def test_calibrated_sets_cover_and_are_never_empty():
    gp = held(kernel="RBF(0.5, 300)", likelihood="Categorical").fit(X, y)
    more, labels = drawn(3000, 2)
    sets = gp.calibrate(T, truth).predict_set(more, 0.9)
    assert 0.875 < sets[np.arange(3000), labels].mean() < 0.93
    assert gp.predict_set(more, 0.1).sum(1).tolist() == [1] * 3000
    with pytest.raises(gs.GaussureError, match="at least 999 calibration rows"):
        gp.predict_set(more, 0.999)
    with pytest.warns(UserWarning, match="voids the calibration"):
        gp.fit(X, y)


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from([0.5, 0.8, 0.9]))
def test_over_every_choice_of_a_test_row_sets_cover_their_level(seed, level):
    random = np.random.default_rng(seed)
    chances, codes = random.dirichlet([0.5] * 4, 12), random.integers(4, size=12)
    covered = 0
    for i in range(12):
        scores = conformal.class_scores(np.delete(chances, i, 0), np.delete(codes, i))
        covered += conformal.class_sets(chances[[i]], scores, level)[0, codes[i]]
    assert covered >= level * 12
    plain = conformal.class_sets(chances, None, level)
    for own, inside in zip(chances, plain, strict=True):
        smaller = itertools.combinations(own, inside.sum() - 1)
        assert own[inside].sum() >= level > max(map(sum, smaller))


@pytest.mark.parametrize(
    ("arguments", "labels", "cause"),
    [
        ({}, ["a"] * 80, "one class only, 'a'"),
        ({}, X[:, 0], "use GPRegressor"),
        ({}, np.array([1, "a"] * 40, object), "mixes text and numbers"),
        ({}, np.c_[y, y], "0 or 1, not 2"),
        ({}, y[1:], "80 rows"),
        ({"likelihood": "Bernoulli"}, y, "3 classes need the likelihood Categorical"),
        ({"likelihood": "Gaussian"}, y > 0, "need the likelihood Bernoulli"),
        ({"class_weight": {"x": 2}}, y, "class_weight names 'x'"),
        ({"class_weight": {0: -1}}, y, "class_weight is negative"),
    ],
)
def test_mistakes_name_their_cause(arguments, labels, cause):
    with pytest.raises(gs.GaussureError, match=cause):
        gs.GPClassifier(**arguments).fit(X, labels)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    reason = "a weighted row and its repeats give other starts, so hyperparameters differ a little"
    expected = {"check_sample_weight_equivalence_on_dense_data": reason}
    assert (
        len(
            check_estimator(
                gs.GPClassifier(training=gs.Training(1), average=False),
                expected_failed_checks=expected,
            )
        )
        > 40
    )


def test_a_quantity_taken_for_classes_is_pointed_out():
    gp, prices = gs.GPClassifier("RBF", optimize=False), np.arange(21) * 100
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="21 classes"):
        gp.fit(prices[:, None], prices)
