"""The dates of a forecast, the dates that are refused, and forecasts at the limits."""

import json

import numpy as np
import pandas as pd
import pytest

import gaussure as gs
from gaussure._estimators import forecasting

STRUCTURAL = {"average": False}
GENERAL = {"kernel": "Matern", "average": False, "optimize": False}
BOTH_MODELS = pytest.mark.parametrize("settings", [STRUCTURAL, GENERAL])


def long_table(**dates):
    parts = [pd.DataFrame({"store": store, "date": own}) for store, own in dates.items()]
    return pd.concat(parts, ignore_index=True)


def noise(count, level=100):
    return level + np.random.default_rng(0).normal(size=count)


def fit(X, y=None, **settings):
    types = {"store": "series"} if "store" in X else None
    return gs.GPRegressor(column_types=types, **settings).fit(X, noise(len(X)) if y is None else y)


def next_dates(gp, horizon):
    table = gp.forecast(horizon).to_pandas()
    return {store: own.tolist() for store, own in table.groupby("series").date}


def months_from(start, count):
    return [pd.Timestamp(start) + pd.DateOffset(months=step) for step in range(count)]


@BOTH_MODELS
def test_each_series_keeps_its_own_day_through_february_and_an_update(settings):
    dates = {f"day {day}": months_from(f"2022-01-{day:02}", 18) for day in (1, 15, 30, 31)}
    gp = fit(long_table(**{day: own[:12] for day, own in dates.items()}), **settings)
    assert next_dates(gp, 3) == {day: own[12:15] for day, own in dates.items()}
    new = months_from("2023-02-20", 5)
    later = long_table(**{day: own[12:14] for day, own in dates.items()}, new=new[:1])
    gp.partial_fit(later, noise(len(later)))
    assert next_dates(gp, 4) == {day: own[14:] for day, own in dates.items()} | {"new": new[1:]}


@BOTH_MODELS
def test_each_series_keeps_its_own_weekday_and_step(settings):
    steps = {"a": "W-SUN", "b": "W-MON", "c": "MS"}
    dates = {s: pd.date_range("2021", periods=23, freq=step).tolist() for s, step in steps.items()}
    gp = fit(long_table(**{store: own[:20] for store, own in dates.items()}), **settings)
    assert next_dates(gp, 3) == {store: own[20:] for store, own in dates.items()}


def test_a_backtest_counts_each_series_own_steps(command):
    weeks = {day: pd.date_range("2021", periods=20, freq=f"W-{day}") for day in ("SUN", "WED")}
    long_table(**weeks).assign(y=np.tile(np.arange(20.0), 2) + 1).to_csv("t.csv", index=False)
    command("fit t.csv --target y --type store=series --no-check --no-average -o m")
    scores = json.loads(command("evaluate m t.csv --horizon 3 --folds 2 --json").out)
    naive_errors = {step: own["naive_mae"] for step, own in scores["by_step"].items()}
    assert naive_errors == {"1": 1, "2": 2, "3": 3}


@pytest.mark.parametrize("workdays", ["1111110", "1111001", "1010100"])
def test_a_backtest_repeats_the_same_weekday(command, workdays):
    dates = pd.bdate_range("2021", periods=40, freq="C", weekmask=workdays).delete(28)
    pd.DataFrame({"date": dates, "y": 20 + dates.day_of_week**2}).to_csv("t.csv", index=False)
    command("fit t.csv --target y --no-check --no-average -o m")
    scores = json.loads(command("evaluate m t.csv --horizon 8 --folds 1 --json").out)
    assert {own["naive_mae"] for own in scores["by_step"].values()} == {0}


@BOTH_MODELS
@pytest.mark.parametrize("year", [2204, 1923, 2032])
def test_a_mistyped_year_is_named_in_a_fit_and_in_an_update(settings, year):
    days = pd.date_range("2023", periods=30)
    X = long_table(a=days, b=days)
    slip = X.copy()
    slip.loc[55, "date"] = pd.Timestamp(year, 1, 26)
    for table in slip, slip[30:].drop(columns="store"):
        with pytest.raises(gs.GaussureError, match=f"{year}-01-26"):
            fit(table, **settings)
    gp = fit(X[:50], **settings)
    with pytest.raises(gs.GaussureError, match=f"{year}-01-26"):
        gp.partial_fit(slip[50:], noise(10))


UNEVEN = {
    "two stretches": np.r_[0:60, 9000:9005],
    "sparse early rows": np.r_[-8000:0:800, 0:100],
    "doubling gaps": 2 ** np.arange(14),
    "births, with one mature student": np.r_[
        np.random.default_rng(0).integers(0, 900, 60), -20_000
    ],
    "contracts, many of which never end": np.r_[0:600:10, np.full(20, 2_900_000)],
}


@pytest.mark.parametrize("days", UNEVEN.values(), ids=UNEVEN)
def test_dates_that_are_uneven_by_nature_are_accepted(days):
    X = pd.DataFrame({"date": (np.datetime64("1980-01-01") + days).astype("datetime64[s]")})
    assert fit(X, **GENERAL).certificate_.rows == len(days)


def test_a_forecast_in_pieces_equals_one_prediction(monkeypatch, command):
    monkeypatch.setattr(forecasting, "_PIECE", 7)
    days = pd.date_range("2023", periods=100)
    X = long_table(a=days, b=days).assign(price=np.random.default_rng(1).random(200))
    y = noise(200) + 5 * X.price + 20 * np.sin(X.index / 1.7) * (X.store == "b")
    future = X[X.date >= days[90]]
    gp = fit(X.drop(future.index), y.drop(future.index), **STRUCTURAL)
    table = gp.forecast(10, future[::-1])
    assert table["date"].to_pylist() == future.date.tolist()
    np.testing.assert_allclose(table["mean"], gp.predict(future))
    gp.save("m")
    future[::-1].to_csv("future.csv", index=False)
    command("predict m --horizon 10 --future future.csv --components -o out.csv")
    written = pd.read_csv("out.csv")
    parts = gp.components(future)
    assert any(name.startswith("cycle") for name in parts)  # Only the second series has it.
    for name, part in parts.items():
        np.testing.assert_allclose(written[f"component_{name}"], part.mean, atol=1e-9)


def test_a_series_that_lacks_a_target_is_forecast_for_the_other():
    days = pd.date_range("2023", periods=20)
    X = long_table(a=days, b=days, c=days)
    levels = noise(60, np.repeat([100, 200, 300], 20))
    y = pd.DataFrame({"first": levels, "second": -levels})
    y.loc[X.store == "a", "first"] = np.nan
    y.loc[X.store == "c", "second"] = np.nan
    table = fit(X, y, **STRUCTURAL).forecast(1).to_pandas().set_index("series")
    np.testing.assert_allclose(table.first_mean[["b", "c"]], [200, 300], atol=3)
    np.testing.assert_allclose(table.second_mean[["a", "b"]], [-100, -200], atol=3)


def test_a_series_of_one_row_is_no_surer_than_the_long_ones():
    days = pd.date_range("2023", periods=30)
    X = long_table(long=days, short=days[-1:])
    gp = fit(X, **STRUCTURAL).partial_fit(long_table(new=days[-1:]), [100.0])
    std = gp.forecast(1).to_pandas().set_index("series")["std"]
    assert std[["short", "new"]].between(std["long"] / 2, 10 * std["long"]).all()
    with pytest.raises(gs.GaussureError, match="no series has a history"):
        fit(long_table(**dict.fromkeys("abcdef", days[:1])))


@BOTH_MODELS
def test_a_series_too_small_to_square_is_refused(settings):
    days = pd.date_range("2023", periods=20)
    with pytest.raises(gs.GaussureError, match="power of ten"):
        fit(pd.DataFrame({"date": days}), 1e-298 * noise(20), **settings)
    with pytest.raises(gs.GaussureError, match="One of the series"):
        fit(long_table(a=days, b=days), noise(40) * np.repeat([1, 1e-298], 20))
