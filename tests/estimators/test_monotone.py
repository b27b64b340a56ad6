"""`monotonic=`, and the default on a dilution series."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special
from sklearn.isotonic import isotonic_regression

import gaussure as gs
from gaussure._models.lattice import make_rising

SWEEP = np.r_[-50, np.linspace(-0.6, 1.6, 23), 50]


def table(rows=50, columns="ab"):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.uniform(0, 1, (rows, len(columns))), columns=[*columns])
    return X, random


def steps(predict, X, column):
    """The changes in the prediction as the column rises, at a few rows."""
    rows = X.iloc[np.arange(3).repeat(len(SWEEP))].assign(**{column: np.tile(SWEEP, 3)})
    return np.diff(predict(rows).reshape(-1, len(SWEEP)))


def fit(X, y, monotonic, kernel="RBF", **settings):
    return gs.GPRegressor(kernel, monotonic=monotonic, average=False, **settings).fit(X, y)


def test_a_line_gets_its_isotonic_regression():
    values, weights = np.random.default_rng(0).random((2, 5, 12))
    found = make_rising(torch.tensor(values)[..., None], torch.tensor(weights)[..., None])
    wanted = [isotonic_regression(y, sample_weight=w) for y, w in zip(values, weights, strict=True)]
    np.testing.assert_allclose(found[..., 0], wanted)


def test_a_table_rises_along_every_axis_and_then_stays():
    table, weights = torch.tensor(np.random.default_rng(0).random((2, 3, 4, 5, 6, 2)))
    rising = make_rising(table, weights)
    assert all((rising.diff(dim=dim) >= 0).all() for dim in (1, 2, 3))
    np.testing.assert_allclose(make_rising(rising, weights), rising)


@pytest.mark.parametrize("kind", ["plain", "log", "Poisson", "Hurdle", "Censored(high=9)"])
def test_the_mean_and_the_draws_rise_where_a_free_fit_does_not(kind):
    X, random = table()
    y = random.poisson(np.exp(1 + np.sin(2.5 * X.a) + X.b)) + 1.0
    y = y * (np.arange(50) % 4 > 0) if kind == "Hurdle" else y
    y = y.clip(max=9) if "Censored" in kind else y
    settings = {"plain": {}, "log": {"target_transform": "log"}}.get(kind, {"likelihood": kind})
    assert steps(fit(X, y, None, **settings).predict, X, "a").min() < -0.01
    gp = fit(X, y, {"a": 1}, **settings)
    assert steps(gp.predict, X, "a").min() > -1e-9
    # A hurdle's draws have a factor for the noise, which follows the variance a little.
    assert steps(gp.sample_functions(5), X, "a").min() > (-0.05 if kind == "Hurdle" else -1e-9)


@pytest.mark.parametrize("columns", ["ab", "abc", "abcd"])
def test_several_columns_keep_their_directions_and_their_accuracy(columns):
    X, random = table(90, "abcde")
    truth = np.minimum(X.a, 0.6) * (1 + X.e) - X.b**2 + X.c + X.d
    y = truth + 0.1 * random.normal(size=90)
    signs = {name: -1 if name == "b" else 1 for name in columns}
    gp = fit(X, y, signs)
    for name, sign in signs.items():
        assert (sign * steps(gp.predict, X, name)).min() > -1e-9
    assert gs.metrics.rmse(truth[:30], gp.predict(X[:30])) < 0.08


@pytest.mark.parametrize("positive", ["bad", "good"])
def test_the_chance_of_the_class_of_interest_rises(positive):
    X, random = table(80)
    is_positive = random.random(80) < special.expit(5 * np.sin(2.2 * X.a) - 3.5)
    y = np.where(is_positive == (positive == "bad"), "bad", "good")
    gp = gs.GPClassifier("RBF", monotonic={"a": 1}, positive=positive, average=False).fit(X, y)
    place = list(gp.classes_).index(positive)
    changes = steps(lambda rows: gp.predict_proba(rows)[:, place], X, "a")
    assert changes.min() > -1e-9
    assert changes.sum(1).min() > 0.3


def test_a_function_that_is_monotone_already_hardly_changes():
    X, random = table()
    y = np.exp(2 * X.a + X.b + 0.1 * random.normal(size=50))
    free, gp = (fit(X, y, own, target_transform="log") for own in (None, {0: 1}))
    np.testing.assert_allclose(gp.predict(X, True), free.predict(X, True), rtol=2e-3)


def test_rows_that_contradict_the_direction_widen_the_intervals():
    X, random = table(columns="a")
    y = -3 * X.a + 0.05 * random.normal(size=50)
    gp = fit(X, y, {"a": 1})
    assert np.ptp(gp.predict(X)) < 1e-9
    assert gs.metrics.coverage(y, *gp.predict_interval(X)) > 0.9


def test_it_stays_monotone_with_new_rows_new_levels_and_gaps(tmp_path):
    X, random = table(60)
    X.insert(0, "kind", ["x", "y"] * 25 + ["z"] * 10)
    X["b"] = X.a + 0.1 * random.normal(size=60)
    X.loc[50:, "a"] += 3
    y = np.sin(2 * X.a) - X.b + 0.05 * random.normal(size=60) + 9 * (X.a > 3.5)
    fit(X[:50], y[:50], {"a": 1}).save(tmp_path / "model")
    gp = gs.load(tmp_path / "model").partial_fit(X[50:], y[50:])
    for rows in X, X[50:], X.assign(b=np.nan):
        assert steps(gp.predict, rows, "a").min() > -1e-9
    assert np.diff(gp.predict(X.iloc[[55, 55]].assign(a=[3.1, 3.9]))) > 3


def test_it_stays_monotone_once_a_limit_is_lifted():
    X, random = table(60, "a")
    y = (2 * X.a + 0.1 * random.normal(size=60)).clip(upper=1.2)
    capped = fit(X, y, {"a": 1}, kernel="auto")
    assert capped.predict(X.assign(a=2)).max() <= 1.2
    with pytest.warns(UserWarning, match="stop at"):
        gp = copy.deepcopy(capped).partial_fit(pd.DataFrame({"a": [0.9]}), [1.5])
    for model in capped, gp:
        assert steps(model.predict, X, "a").min() > -1e-9


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"monotonic": [1, 0]}, "must be like"),
        ({"monotonic": {"a": "up"}}, "1 to rise"),
        ({"monotonic": {"z": 1}}, "no column 'z'"),
        ({"monotonic": {"a": 1, 0: -1}}, "two directions"),
        ({"monotonic": {"kind": 1}}, "type category"),
        ({"monotonic": {"a": 1}, "column_types": {"a": "ignore"}}, "left out"),
        ({"monotonic": {"a": 1}, "tolerance": 0.1}, "no tolerance"),
    ],
)
def test_a_bad_setting_is_refused(settings, words):
    X, _ = table()
    with pytest.raises(gs.GaussureError, match=words):
        gs.GPRegressor(**settings).fit(X.assign(kind=["x", "y"] * 25), X.a)


def test_what_has_no_one_direction_is_refused():
    X, _ = table()
    with pytest.raises(gs.GaussureError, match="several targets"):
        gs.GPRegressor(monotonic={"a": 1}).fit(X, X)
    with pytest.raises(gs.GaussureError, match="more than two classes"):
        gs.GPClassifier(monotonic={"a": 1}).fit(X, np.arange(50) % 3)
    with pytest.raises(gs.GaussureError, match="gradients or monotonic"):
        gs.GPRegressor(monotonic={"a": 1}).fit(X, X.a, gradients=X)


@pytest.mark.parametrize(("factor", "levels"), [(2, 8), (10, 5)])
def test_the_default_follows_a_curve_between_dilutions(factor, levels):
    doses = 0.1 * float(factor) ** np.arange(levels)
    between = np.geomspace(doses[0], doses[-1], 50)

    def curve(x):
        return 0.1 + 2 / (1 + x / doses[levels // 2])

    for seed in range(3):
        x = doses.repeat(2)
        y = curve(x) + 0.02 * np.random.default_rng(seed).normal(size=len(x))
        predicted = gs.GPRegressor().fit(x[:, None], y).predict(between[:, None])
        assert np.abs(predicted - curve(between)).max() < 0.15


def test_draws_on_a_plateau_spread_as_the_std_says():
    X, random = table(80, "a")
    gp = fit(X, 3 * X.a.clip(upper=0.4) + 0.2 * random.normal(size=80), {"a": 1}, "Matern")
    plateau = pd.DataFrame({"a": np.linspace(0.55, 0.95, 9)})
    _, std = gp.predict(plateau, return_std=True, latent=True)
    assert (gp.sample_functions(500)(plateau).std(0) / std).mean() == pytest.approx(1, abs=0.17)
