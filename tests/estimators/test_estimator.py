"""Conventions, settings and bad input."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import threadpoolctl
import torch
from sklearn.utils.estimator_checks import check_estimator
from support import QUICK, held, table, truth

import gaussure as gs
from gaussure._auto import thresholds
from gaussure._core.run import Run
from gaussure.kernels import RBF, Kernel, hyper

X, y, T = table()


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    reason = "weights scale the noise, so they equal repeats only with hyperparameters fixed"
    expected = {"check_sample_weight_equivalence_on_dense_data": reason}
    assert len(check_estimator(gs.GPRegressor(), expected_failed_checks=expected)) > 40


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks_with_hyperparameters_fixed():
    assert len(check_estimator(held("RBF(3, 1)", "Exact", mean="constant"))) > 40


@pytest.mark.parametrize("method", ["Exact", "Fourier(30)", "Mercer(30)"])
@pytest.mark.parametrize("mean", ["constant", "linear"])
def test_weights_equal_repeats_and_zero_drops_a_row(method, mean):
    weight = np.arange(len(y)) % 4
    weighted = held("RBF(1, 1)", method, mean=mean).fit(X, y, weight)
    repeated = held("RBF(1, 1)", method, mean=mean).fit(X.repeat(weight, 0), y.repeat(weight))
    np.testing.assert_allclose(weighted.predict(T, True), repeated.predict(T, True), atol=1e-9)


def test_one_huge_weight_pins_a_point_and_no_more():
    gp = gs.GPRegressor().fit(X, y, sample_weight=np.append(1e12, np.ones(len(y) - 1)))
    assert gp.predict(X[:1]) == pytest.approx(y[0], abs=1e-4)
    assert 0.005 < gp.likelihood_.variance < 0.02


def test_a_time_limit_too_short_to_train_says_so():
    with pytest.warns(gs.ApproximationWarning, match="before any training"):
        gs.GPRegressor(time_limit=1e-9).fit(X, y)


def test_one_column_cannot_stand_for_two():
    gp = held("RBF", "Exact").fit(pd.DataFrame(X, columns=["t", "T"]), y)
    with pytest.raises(gs.GaussureError, match="no column 't' besides 'T'"):
        gp.predict(pd.DataFrame({"T": [1.0]}))


def test_a_row_with_a_huge_known_error_changes_nothing():
    wild, known = np.append(y, 1e6), np.append(np.zeros(len(y)), 1e14)
    gp, plain = (gs.GPRegressor(average=False) for _ in range(2))
    gp.fit(np.vstack([X, [0, 0]]), wild, noise_variance=known)
    np.testing.assert_allclose(gp.predict(T), plain.fit(X, y).predict(T), atol=0.01)


@pytest.mark.parametrize(
    "settings", [{}, {"method": "Mercer(40)"}, {"kernel": "Deep", "training": QUICK}], ids=str
)
def test_units_and_offsets_change_nothing(settings):
    unit, origin = np.array([1e6, 1e-6]), np.array([1.7e9, 3.0])
    plain = gs.GPRegressor(**settings).fit(X, y)
    other = gs.GPRegressor(**settings).fit(X * unit + origin, 1e-9 * y + 1e-3)
    mean, std = other.predict(T * unit + origin, return_std=True)
    np.testing.assert_allclose((1e9 * (mean - 1e-3), 1e9 * std), plain.predict(T, True), atol=2e-3)
    assert other.likelihood_.variance == pytest.approx(1e-18 * plain.likelihood_.variance, rel=0.01)


@pytest.mark.parametrize("method", ["Exact", "Inducing(80)", "Fourier(200)"])
def test_a_fast_signal_is_not_taken_for_noise(method):
    random = np.random.default_rng(0)
    x = random.random((400, 1))
    signal = np.sin(40 * np.pi * x[:, 0])
    gp = gs.GPRegressor("RBF", method).fit(x, signal + 0.25 * random.normal(size=400))
    assert gs.metrics.rmse(signal, gp.predict(x)) < 0.15


@pytest.mark.parametrize("rows", [1, 2, 30])
@pytest.mark.parametrize("value", [0.0, -4200.0])
def test_a_constant_target(rows, value):
    mean, std = gs.GPRegressor().fit(X[:rows], np.full(rows, value)).predict(T, return_std=True)
    np.testing.assert_allclose(mean, value, atol=1e-6)
    assert np.isfinite(std).all()


def test_means_decide_what_happens_far_away():
    line = 10 + X @ [2.0, -1.0]
    far = {
        m: held("RBF(1, 1)", "Exact", mean=m).fit(X, line).predict([[100, 50]])
        for m in ("zero", "constant", "linear")
    }
    np.testing.assert_allclose(list(far.values()), [[0], [line.mean()], [160]], atol=1e-8)


@pytest.mark.parametrize("training", [None, gs.Training(epochs=200, learning_rate=0.05)], ids=str)
def test_fixed_holds_bounded_confines_and_a_number_starts(training):
    kernel = RBF(lengthscale=gs.Fixed([1.2, 7]), variance=gs.Bounded(0.01, 0.1))
    gp = gs.GPRegressor(kernel, likelihood="Gaussian(variance=3)", training=training).fit(X, y)
    assert gp.kernel_.lengthscale == (1.2, 7)
    assert 0.099 < gp.kernel_.variance <= 0.1
    assert gp.likelihood_.variance < 0.5
    assert gp.kernel is kernel
    assert gp.history_[-1]["loss"] < gp.history_[0]["loss"]


@pytest.mark.parametrize(
    ("kernel", "shape"),
    [("RBF", (2,)), ("RBF(1)", ()), ("RBF(1, ard=True)", (2,)), ("RBF(ard=False)", ())],
)
def test_one_length_scale_or_one_a_column(kernel, shape):
    assert np.shape(gs.GPRegressor(kernel).fit(X, y).kernel_.lengthscale) == shape


@pytest.mark.parametrize(
    ("settings", "kernel", "method"),
    [
        ({"method": "Mercer"}, "Deep(RBF(", "Mercer(rank=15)"),
        ({"kernel": "Matern(0.5)"}, "Matern(nu=0.5", "Inducing(rank=120)"),
        ({"method": "Exact"}, "Matern(nu=2.5", "Exact()"),
    ],
)
def test_auto_on_large_data(monkeypatch, settings, kernel, method):
    monkeypatch.setattr(thresholds, "SMALL", 100)
    gp = gs.GPRegressor(**settings, training=QUICK).fit(X, y)
    assert repr(gp.kernel_).startswith(kernel)
    assert repr(gp.method_) == method


@pytest.mark.parametrize("kernel", ["RBF", "Deep"])
def test_a_time_limit_shortens_training(monkeypatch, kernel):
    ticks = iter(range(10**6))
    monkeypatch.setattr(Run, "elapsed", property(lambda _: next(ticks)))
    gp = gs.GPRegressor(kernel, time_limit=40).fit(X, y)
    assert 0 < gp.history_[-1]["step"] < 40
    assert gp.history_[-1]["seconds"] < 48


@pytest.mark.parametrize("kernel", ["RBF", "Deep"])
def test_an_interrupted_refit_leaves_the_old_model(monkeypatch, kernel):
    gp = gs.GPRegressor(kernel, training=QUICK).fit(X, y)
    before = gp.predict(T, return_std=True)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Run, "log", interrupt)
    with pytest.raises(KeyboardInterrupt):
        gp.set_params(kernel=gp.kernel_).fit(X[::-1], -y)
    np.testing.assert_array_equal(gp.predict(T, return_std=True), before)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_are_matched_by_name(make):
    gp = held("RBF([1, 2], 1)", "Exact").fit(make({"a": X[:, 0], "b": X[:, 1]}), pd.Series(y))
    expected = held("RBF([1, 2], 1)", "Exact").fit(X, y).predict(T)
    shuffled = make({"note": ["x"] * 40, "b": T[:, 1], "a": T[:, 0]})
    np.testing.assert_array_equal(gp.predict(shuffled), expected)
    assert list(gp.feature_names_in_) == ["a", "b"]
    with pytest.raises(gs.GaussureError, match="no column 'a'"):
        gp.predict(make({"b": T[:, 1], "c": T[:, 0]}))
    with pytest.raises(gs.GaussureError, match="infinite value at row index 1, column 'b'"):
        gp.predict(make({"a": [1, 2], "b": [1.0, np.inf]}))
    with pytest.raises(gs.GaussureError, match=r"'b'.*'high'"):
        gp.predict(make({"a": [1], "b": ["high"]}))


def test_tensors_lists_and_views_are_accepted_and_left_alone():
    expected = held("RBF", "Exact").fit(X, y).predict(T)
    frozen = np.asfortranarray(X)
    frozen.flags.writeable = False
    for given in torch.tensor(X, requires_grad=True), X.tolist(), frozen:
        np.testing.assert_array_equal(held("RBF", "Exact").fit(given, y).predict(T), expected)
    mine = X.copy()
    gp = held("RBF", "Exact").fit(mine, y)
    mine[:] = 0
    np.testing.assert_array_equal(gp.predict(T), expected)


def test_overlapping_fits_agree_and_leave_thread_limits_as_they_were():
    before = threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda _: gs.GPRegressor().fit(X, y).predict(T), range(8)))
    np.testing.assert_allclose(fits, [fits[0]] * 8, atol=1e-6)
    assert threadpoolctl.threadpool_info() == before


def spoilt(array, value):
    array = array.copy()
    array[7] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spoilt(X, np.inf), y), "X has an infinite value at row index 7, column 0"),
        ((X * np.nan, y), "Every column is empty"),
        ((X, y, spoilt(y**2, np.nan)), "sample_weight has a missing value"),
        ((X, spoilt(y, -np.inf)), "y has an infinite value at row index 7"),
        ((X, spoilt(y, 1e200)), "y has a value beyond"),
        ((X, np.ma.masked_all(y.shape)), "Every row's target is missing"),
        ((X, y[1:]), "X has 120 rows and y has 119"),
        ((X, X[..., None]), "y must be one number a row"),
        ((X[:0], y[:0]), "X is empty"),
        (([[1, 2], [3]], [1, 2]), "not a table of numbers"),
        ((X, y, y), "sample_weight is negative"),
        ((X, y, 0 * y), "Every sample_weight is zero"),
        ((X, y, None, -1), "noise_variance is negative"),
    ],
)
def test_bad_data(arguments, message):
    with pytest.raises(gs.GaussureError, match=message) as caught:
        gs.GPRegressor().fit(*arguments)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": "RBF([1, 2, 3])"}, r"has shape \(3,\) where these columns need \(2,\)"),
        ({"kernel": "Fixed(1)"}, "kernel must be"),
        ({"method": RBF()}, "is a kernel, and not a method"),
        ({"kernel": "exact"}, "is a method, and not a kernel"),
        ({"kernel": RBF}, r"such as gaussure.kernels.RBF\(\)"),
        ({"mean": "median"}, "mean must be one of"),
        ({"tolerance": 0}, "tolerance must be a number above 0"),
        ({"time_limit": float("nan")}, "time_limit must be"),
        ({"optimize": "no"}, "True or False"),
        ({"random_state": -1}, "random_state must be"),
        ({"device": "gpu"}, "'cpu' or 'cuda', not 'gpu'"),
        ({"device": "meta"}, "cannot compute in float64"),
        ({"training": {"epochs": 3}}, "training must be"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(gs.GaussureError, match=message):
        gs.GPRegressor(**settings).fit(X, y)


def test_bad_questions():
    with pytest.raises(gs.GaussureError, match="not fitted"):
        gs.GPRegressor().predict(T)
    gp = held("RBF", "Exact").fit(X, y)
    with pytest.raises(gs.GaussureError, match="level must be a number above 0 and below 1"):
        gp.predict_interval(T, 95)
    with pytest.raises(gs.GaussureError, match="return_std=True"):
        gp.predict(np.zeros((1_000_000, 2)), return_cov=True)


class Cauchy(Kernel):
    lengthscale: float = hyper("length")
    variance: float = hyper("variance")

    def gram(self, a, b):
        return self.variance / (1 + ((a[:, None] - b) / self.lengthscale).square().sum(-1))


@pytest.mark.parametrize("method", ["Exact", "Inducing(40)"])
def test_a_users_kernel_trains_and_saves(method, tmp_path):
    gp = gs.GPRegressor(Cauchy(), method).fit(X, y)
    assert gs.metrics.rmse(truth(X), gp.predict(X)) < 0.06
    gp.save(tmp_path / "model")
    twin = gs.load(tmp_path / "model", custom={"Cauchy": Cauchy})
    np.testing.assert_allclose(twin.predict(T, True), gp.predict(T, True))
    std = gp.predict(X[:5], return_std=True, latent=True)[1]
    np.testing.assert_allclose(gp.sample_functions(2000)(X[:5]).std(0), std, rtol=0.15)
