"""Later rows of a dated table: its clock, the drift's covariance, and the fit of its size."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from default_models import drifting

import gaussure as gs
from gaussure._cli.splits import _rank_dates
from gaussure._models.drift import Drift, WithDrift
from gaussure._tables.encode.clock import read_times

DAYS = pd.date_range("2019-11-01", periods=400, freq="3D")


def dated(days):
    return pd.Timestamp("2023") + pd.to_timedelta(days, "D")


def drifts(gp, target=0):
    return [f.drift for f in gp._state.fits[target].latents if isinstance(f, WithDrift)]


def times_of(**columns):
    arrays = {name: np.asarray(cells) for name, cells in columns.items()}
    typed = {name: a + 0.0 if a.dtype.kind == "i" else a for name, a in arrays.items()}
    return read_times(pa.table(typed))


@pytest.mark.parametrize(
    ("columns", "within"),
    [
        ({"year": DAYS.year, "month": DAYS.month, "day": DAYS.day}, 4),
        ({"YrSold": DAYS.year, "MoSold": DAYS.month, "YearBuilt": DAYS.year[::-1]}, 34),
        ({"month": DAYS.strftime("%b"), "year": DAYS.year}, 34),
    ],
)
def test_a_calendar_in_several_columns_counts_days(columns, within):
    assert np.ptp(times_of(**columns) - 3 * np.arange(400)) < within


def test_other_years_and_months_are_no_clock():
    assert times_of(year_built=1900 + np.arange(50), month=1 + np.arange(50) % 12) is None
    assert times_of(years=np.arange(50), months=np.arange(50) % 12) is None


def test_of_several_dates_the_clock_is_the_one_that_cut_the_table_off():
    random = np.random.default_rng(0)
    born = DAYS - pd.to_timedelta(random.normal(15000, 3000, 400).round(), "D")
    due = DAYS + pd.to_timedelta(random.exponential(200, 400).round(), "D")
    times = times_of(born=born.as_unit("us"), ordered=DAYS.as_unit("us"), due=due.as_unit("us"))
    np.testing.assert_allclose(np.diff(times), 3)


def test_the_command_line_ranks_rows_by_year_and_month():
    table = pa.table(
        {"year": [2021.0, 2020, 2020, None, 2021, 2020], "month": [1.0, 9, 2, 5, 3, 4]}
    )
    assert _rank_dates(table, np.arange(6)).tolist() == [3, 2, 0, 0, 4, 1]


def make_drift(exponent, shared):
    clock, origin, rates = torch.tensor([[1.0, 0], [0, 0], [0, 0.7]], dtype=torch.float64)
    return Drift(clock, 10.0, 4.0, 2.0, exponent, shared, origin, rates, days_per_row=0.5)


ROWS = torch.tensor([[3, 0], [10, 0], [10.2, 0], [12, 1], [12, 0], [15, 2], [60, 0]]).double()


def test_a_random_walk_has_the_brownian_covariance():
    ahead = (ROWS[:, 0].numpy() - 10).clip(0)
    likeness = np.exp(-((0.7 * np.subtract.outer(*[ROWS[:, 1].numpy()] * 2)) ** 2))
    expected = 2 / 4 * np.minimum.outer(ahead, ahead) * (0.3 + 0.7 * likeness)
    np.testing.assert_allclose(make_drift(1.0, 0.3).covariance(ROWS), expected, atol=1e-12)


@pytest.mark.parametrize("exponent", [0.25, 1.0, 1.5])
def test_draws_have_the_covariance(exponent):
    drift = make_drift(exponent, 0.5)
    values = drift.draws(2000, seed=0).at(ROWS)
    assert not values[:2].any()
    std = drift.variance(ROWS[2:]).sqrt()
    errors = (values[2:].cov() - drift.covariance(ROWS[2:])) / std.outer(std)
    assert errors.abs().max() < 0.15


def test_few_rows_move_the_last_time_only_a_little():
    drift = make_drift(1.0, 1.0)
    assert drift.advance(ROWS[:2]).last == 10
    assert drift.advance(ROWS[-1:]).last == 10.5
    assert drift.advance(ROWS[3:4].repeat(9, 1)).last == 12


@pytest.fixture(scope="module")
def wandering():
    X, y = drifting(300)
    return gs.GPRegressor(average=False).fit(X[:270], y[:270]), X, y


def test_the_variance_ahead_is_near_that_of_the_walk(wandering):
    gp, X, _ = wandering
    asked = pd.DataFrame({"date": dated([50, 89, 99, 109]), "a": 0.5})
    variance = gp.predict(asked, return_std=True, latent=True)[1] ** 2
    assert variance[:2].max() < 0.3
    assert np.all(np.abs(np.log(variance[2:] / [10, 20])) < np.log(4))
    (latent,) = gp._state.fits[0].latents
    x = torch.tensor(gp._state.schema.inputs(X[:270]), device=gp._state.device)
    assert torch.equal(latent.marginals(x).variance, latent.base.marginals(x).variance)


@pytest.mark.parametrize(
    ("settings", "has_drift"),
    [
        ({"method": "Exact"}, True),
        ({"kernel": "Linear"}, True),
        ({"kernel": "RBF('9d', columns='date') + Linear(columns='a')"}, False),
    ],
)
def test_only_a_kernel_that_models_time_turns_the_drift_off(settings, has_drift):
    X, y = drifting(300)
    gp = gs.GPRegressor(likelihood="Gaussian", average=False, **settings).fit(X[:270], y[:270])
    assert bool(drifts(gp)) == has_drift


def test_an_update_moves_the_drift_on(wandering, tmp_path):
    gp, X, y = wandering
    gp.save(tmp_path / "model")
    updated = gs.load(tmp_path / "model").partial_fit(X[270:], y[270:])
    assert drifts(updated)[0].last == drifts(gp)[0].last + 10


def test_a_steady_table_with_outliers_gets_no_drift():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"date": dated(np.arange(200) // 4), "a": random.normal(size=200)})
    y = X.a + 0.3 * random.normal(size=200) + 40 * (np.arange(200) % 37 == 5)
    assert not drifts(gs.GPRegressor(average=False).fit(X, y))


@pytest.mark.parametrize("kind", ["counts", "classes", "hurdle"])
def test_a_function_behind_a_link_drifts(kind):
    random = np.random.default_rng(0)
    days = np.arange(240) // 6
    X = pd.DataFrame({"date": dated(days), "a": random.normal(size=240)})
    level = np.resize([-1, 1], 10).repeat(4)[days]
    occurs = random.random(240) < 0.5 + 0.45 * level
    if kind == "classes":
        gp = gs.GPClassifier(average=False).fit(X, occurs)
    elif kind == "counts":
        gp = gs.GPRegressor(likelihood="Poisson", average=False)
        gp.fit(X, random.poisson(np.exp(2 + level)))
    else:
        gp = gs.GPRegressor(likelihood="Hurdle", average=False)
        gp.fit(X, occurs * random.lognormal(0, 0.3, 240))
    latent = gp._state.fits[0].latents[-1]
    x = torch.tensor(
        gp._state.schema.inputs(X[-1:].assign(date=dated([44]))), device=gp._state.device
    )
    assert latent.marginals(x).variance > latent.base.marginals(x).variance + 0.2
