"""Rows that belong together, copies, gaps in one of several targets, and row numbers."""

import numpy as np
import pandas as pd
import pytest
import torch

import gaussure as gs
from gaussure._auto.groups import shared_columns
from gaussure._core.data import Rows
from gaussure._estimators.copies import beyond_chance, blocks_of_copies
from gaussure._inference.splits import hold_out, hold_out_gaps
from gaussure._tables.encode.groups import number_codes, row_codes


def plain(**settings):
    return gs.GPRegressor("RBF", "Exact", "Gaussian", average=False, **settings)


def held():
    return gs.GPRegressor("RBF(1, 1)", "Exact", "Gaussian(0.1)", mean="zero", optimize=False)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("kernel", ["Matern", "RBF(columns='x') * RBF(columns='g')"])
def test_many_levels_keep_their_own_heights_and_slopes(kernel):
    random, which = np.random.default_rng(0), np.repeat(np.arange(30), 5)
    height, slope = random.normal(0, 2, 30)[which], random.normal(1, 1, 30)[which]
    X, T = (pd.DataFrame({"x": x, "g": which.astype(str)}) for x in random.normal(size=(2, 150)))
    X, T = X.astype({"g": "category"}), T.astype({"g": "category"})
    y = height + slope * X.x + 0.3 * random.normal(size=150)
    gp = plain().set_params(kernel=kernel).fit(X, y)
    assert rms(gp.predict(T) - height - slope * T.x) < 0.45
    pasted = gs.GPRegressor(repr(gp.kernel_), "Exact", repr(gp.likelihood_), optimize=False)
    np.testing.assert_allclose(pasted.fit(X, y).predict(T), gp.predict(T), atol=0.05)


def people(count, each=6):
    random, who = np.random.default_rng(1), np.repeat(np.arange(count), each)
    X = np.c_[random.normal(size=(count, 2))[who], random.normal(size=len(who))]
    y = X[:, 0] + X[:, 2] + random.normal(size=count)[who] + 0.1 * random.normal(size=len(who))
    return X, y, who


def test_new_people_are_covered_and_known_ones_stay_accurate():
    X, y, who = people(130)
    known = (who < 30) & (np.arange(len(y)) % 6 > 0)
    gp = gs.GPRegressor(method="Exact", average=False).fit(X[known], y[known])
    assert "Group(" in repr(gp.kernel_)
    lower, upper = gp.predict_interval(X[180:])
    assert np.mean((lower < y[180:]) & (y[180:] < upper)) > 0.85
    assert rms(gp.predict(X[:180:6]) - y[:180:6]) < 0.2


def test_given_groups_widen_the_answer_of_a_classifier():
    random, who = np.random.default_rng(2), np.repeat(np.arange(12), 6)
    X, y = who[:, None] + 0.1 * random.normal(size=(72, 1)), np.isin(who, [0, 3, 4, 6, 9, 11])
    gp = gs.GPClassifier("RBF", average=False)
    assert np.abs(gp.fit(X, y, groups=who).predict_proba(X) - 0.5).max() < 0.2


def test_shared_columns_are_those_of_people_and_not_of_a_design():
    X, random = people(60)[0], np.random.default_rng(0)
    assert shared_columns(X) == shared_columns(np.c_[X[:, :2].round(1), X[:, 2]]) == [0, 1]
    grid = np.stack(np.meshgrid(*[np.arange(10.0)] * 3), -1).reshape(-1, 3)
    for table in (grid, grid[:, :2], random.integers(0, 3, (300, 5)), random.random((300, 3))):
        assert shared_columns(table) == []


@pytest.mark.parametrize("split", [hold_out_gaps, lambda rows, seed: hold_out(rows, seed, 0.1)])
def test_a_split_keeps_blocks_whole(split):
    blocks = torch.arange(400) % 50
    held, rest = split(Rows(Rows.of(torch.zeros(400, 1)).stored, blocks=blocks), 0)
    assert sorted([*held.tolist(), *rest.tolist()]) == [*range(400)]
    assert 40 <= len(held) <= 88
    assert not torch.isin(blocks[held], blocks[rest]).any()


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ([1, 2], "one label a row"),
        ("site", "one label a row"),
        ([1, None, 2], "row index 1"),
        ([7, 7, 7], "one label only"),
    ],
)
def test_bad_groups_name_their_cause(groups, cause):
    with pytest.raises(gs.GaussureError, match=cause):
        plain().fit([[0], [1], [2]], [1, 3, 2], groups=groups)


def test_groups_that_can_change_nothing_get_a_warning():
    with pytest.warns(UserWarning, match="add Group"):
        held().fit([[0], [1], [2]], [1, 3, 2], groups=[1, 1, 2])


def test_the_usual_outcome_of_a_recurring_input_is_no_block_of_copies():
    """Each input's first row is copied 12, 12 and 3 times. The second input has no other target."""
    counts = [12, 1, 12, 3, 1]
    inputs = np.repeat([0.0, 0.0, 1.0, 2.0, 2.0], counts)[:, None]
    blocks = blocks_of_copies(inputs, np.repeat(range(5), counts))
    assert np.bincount(blocks).tolist() == [1] * 13 + [12, 3, 1]


def test_copies_are_told_from_ties():
    random = np.random.default_rng(3)
    X, doses = random.normal(size=(200, 3)), np.repeat(np.arange(20.0), 10)[:, None]
    noise, twice, some = random.normal(size=200), np.r_[:200, :200], np.r_[:200, :20]

    def found(X, y):
        return beyond_chance(X, y[:, None] + 0.0, number_codes(row_codes(X, y + 0.0)))

    for y in (noise, noise.round(), (noise > 1) * np.exp(noise)):
        assert found(X[twice], y[twice])
    assert found(X[some], noise[some])
    assert found(doses[twice], noise[twice])
    rounded, zeros = (7 * doses[:, 0] + noise).round(), noise.clip(0)
    for y in (random.poisson(doses[:, 0]), rounded, zeros, noise > 0, noise):
        assert not found(doses, y)
    cells = random.integers(0, 3, (200, 2)) + 0.0
    assert not found(cells, cells @ [1, np.pi])


def test_a_table_pasted_twice_is_the_table(tmp_path):
    X, y, _ = people(40, 1)
    order = np.random.default_rng(0).permutation(np.r_[:40, :40])
    first = pd.unique(order)
    gp, once = plain().fit(X[order], y[order]), plain().fit(X[first], y[first])
    np.testing.assert_allclose(gp.predict(X + 0.1), once.predict(X + 0.1))
    assert gp.notes_ == ["Left out 40 rows that copied another, target and all."]
    gp.save(tmp_path / "model")
    expected, places = once.loo(), first.argsort()[order]
    values = np.linspace(-2, 2, 80)  # Copies are asked different things.
    density = expected.log_prob(values[:, None] * np.ones(40))[np.arange(80), places]
    for loo in (gp.loo(), gs.load(tmp_path / "model").loo(X[order], y[order])):
        np.testing.assert_allclose(loo.mean, expected.mean[places])
        np.testing.assert_allclose(loo.log_prob(values), density)
    assert gp.partial_fit(X[:3], y[:3], force=True).loo().mean.shape == (83,)
    assert held().fit(X[order], y[order]).certificate_.rows == 80


def test_a_gap_in_one_target_leaves_the_row_to_the_other():
    X, y, _ = people(120, 1)
    Y = np.c_[y, np.where(X[:, 0] > 0, -y, np.nan)]
    Y[(X[:, 0] > 0).argmax(), 0] = Y[30:35, 1] = np.nan

    def fitted(y):
        gp = held().fit(X[:30], y[:30]).partial_fit(X[30:35], y[30:35])
        return gp.partial_fit(X[35:50], y[35:50]).calibrate(X[50:], y[50:])

    both, each = fitted(Y), [fitted(y) for y in Y.T]
    for j, alone in enumerate(each):
        ends = np.array(both.predict_interval(X, 0.8))[..., j]
        np.testing.assert_allclose(ends, alone.predict_interval(X, 0.8))
        loo, has = both.loo().quantile(0.9)[:, j], ~np.isnan(Y[:50, j])
        rows = ~np.isnan(Y[:50]).all(1)
        np.testing.assert_allclose(loo[has[rows]], alone.loo().quantile(0.9))
        others = alone.predict_distribution(X[:50][rows & ~has]).quantile(0.9)
        np.testing.assert_allclose(loo[~has[rows]], others)
    scores = [alone.score(X, y) for alone, y in zip(each, Y.T, strict=True)]
    assert both.score(X, Y) == pytest.approx(np.mean(scores))
    with pytest.raises(gs.GaussureError, match="target 'b' is missing"):
        held().fit(X, pd.DataFrame({"a": y, "b": np.nan}))


def test_a_column_that_numbers_the_rows_is_left_out():
    X, y, _ = people(20, 1)
    numbers = ["Unnamed: 0", "customer_no", "RowNumber", "idx", "Obs", "No.", "#", "sample index"]
    steps = ["year", "day", "t", "x", "week_no", "atomic_number", "time_index", "n", "casino"]
    table = pd.DataFrame(dict.fromkeys(numbers + steps, np.arange(20)))
    gp = held().fit(table.assign(mach_number=X[:, 0], price_index=37 * np.arange(20)), y)
    assert [name for name, kind in gp.column_types_.items() if kind == "ignore"] == numbers
    assert gp.notes_[1] == "Left out the column 'customer_no', which only numbers the rows."
    assert held().fit(table[["customer_no"]], y).notes_ == []


def test_class_weights_multiply_the_odds_and_leave_the_fit(tmp_path):
    X, y, _ = people(40, 1)
    y, gp = y > 1.5, gs.GPClassifier("RBF", average=False)
    odds = np.divide(*gp.fit(X, y).predict_proba(X).T)
    gp.set_params(class_weight="balanced").fit(X, y).save(tmp_path / "model")
    weighted = np.divide(*gs.load(tmp_path / "model").predict_proba(X).T)
    np.testing.assert_allclose(weighted, odds * y.sum() / (~y).sum())
