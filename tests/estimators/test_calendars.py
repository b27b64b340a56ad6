"""Dates that are written as a year, with any quarter, month and day in columns of their own."""

import numpy as np
import pandas as pd
import pytest

import gaussure as gs

SPELLINGS = {
    "years": ("YS", lambda dates: {"Year": dates.year}),
    "quarters": ("QS", lambda dates: {"year": dates.year, "qtr": "Q" + dates.quarter.astype(str)}),
    "months": ("MS", lambda dates: {"month": dates.month, "year": dates.year.astype(float)}),
    "named months": ("MS", lambda dates: {"yr": dates.year, "Month": dates.month_name()}),
    "days": ("D", lambda dates: {"year": dates.year, "month": dates.month, "day": dates.day}),
}


def growth(count):
    steps = np.arange(count)
    return 50 + steps + 5 * np.sin(steps * np.pi / 6) + np.random.default_rng(0).normal(size=count)


@pytest.fixture(scope="module")
def monthly():
    dates = pd.date_range("2015-01-01", periods=60, freq="MS")
    X = pd.DataFrame({"year": dates.year, "month": dates.month})
    return gs.GPRegressor().fit(X, growth(60))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_parts_give_the_model_of_whole_dates(spelling, tmp_path):
    step, spell = SPELLINGS[spelling]
    dates = pd.date_range("1960-01-01", periods=48, freq=step)
    in_parts, whole, y = pd.DataFrame(spell(dates)), pd.DataFrame({"date": dates}), growth(48)
    expected = gs.GPRegressor().fit(whole[:36], y[:36]).partial_fit(whole[36:40], y[36:40])
    gs.GPRegressor().fit(in_parts[:36], y[:36]).save(tmp_path / "model")
    gp = gs.load(tmp_path / "model").partial_fit(in_parts[36:40], y[36:40])

    answer = gp.predict(in_parts[40:], return_std=True)
    np.testing.assert_allclose(answer, expected.predict(whole[40:], return_std=True))
    assert gp.forecast(3).equals(expected.forecast(3))
    assert any("as the date" in note for note in gp.notes_)


def test_a_fraction_of_a_year_lies_within_it():
    gp = gs.GPRegressor().fit(pd.DataFrame({"year": range(1980, 2020)}), growth(40))
    middle = pd.DataFrame({"year": [pd.Timestamp("2020-07-02")]})  # 183 of its 366 days
    assert gp.predict(pd.DataFrame({"year": [2020.5]})) == pytest.approx(gp.predict(middle))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ({"year": [2020]}, "need the column 'month'"),
        ({"year": [2020], "month": [13]}, "'13'.* is not a month"),
        ({"year": [20], "month": [1]}, "'20'.* is not a year"),
    ],
)
def test_a_wrong_part_is_named(monthly, rows, cause):
    with pytest.raises(gs.GaussureError, match=cause):
        monthly.predict(pd.DataFrame(rows))


def test_a_future_table_is_found_by_its_parts():
    dates = pd.date_range("2015-01-01", periods=63, freq="MS")
    price = np.random.default_rng(1).uniform(size=63)
    X = pd.DataFrame({"year": dates.year, "month": dates.month, "price": price})
    gp = gs.GPRegressor().fit(X[:60], (growth(63) - 20 * price)[:60])
    np.testing.assert_allclose(gp.forecast(3, future=X[::-1])["mean"], gp.predict(X[60:]))


def panel(**more):
    rows = {"firm": np.repeat(list("abc"), 14), "year": np.tile(np.arange(2000, 2014), 3)}
    return pd.DataFrame(rows | more)


PRICE = np.random.default_rng(2).uniform(size=42)


@pytest.mark.parametrize(
    ("X", "settings", "is_date"),
    [
        (panel(), {}, True),
        (panel(price=PRICE), {"column_types": {"firm": "series"}}, True),
        (panel(price=PRICE), {}, False),
        (panel(), {"column_types": {"year": "number"}}, False),
        (panel(), {"monotonic": {"year": 1}}, False),
        (panel().rename(columns={"year": "year_built"}), {}, False),
        (pd.DataFrame({"year": np.arange(42)}), {}, False),
        (pd.DataFrame({"year": 2000 + np.arange(42) / 12}), {}, False),
    ],
)
def test_which_years_are_dates(X, settings, is_date):
    gp = gs.GPRegressor(**settings).fit(X, growth(42))
    assert any("as the date" in note for note in gp.notes_) == is_date


def test_files_are_read_as_frames_are(command, monthly):
    dates = pd.date_range("2015-01-01", periods=62, freq="MS")
    table = pd.DataFrame({"year": dates.year, "month": dates.month})
    table[:60].assign(sales=growth(60)).to_csv("past.csv", index=False)
    table[60:].rename(columns=str.upper).to_csv("later.csv", index=False)
    table[["year"]].to_csv("years.csv", index=False)
    command("fit past.csv --target sales --no-check -o model")
    command("predict model later.csv -o means.csv")
    np.testing.assert_allclose(pd.read_csv("means.csv")["mean"], monthly.predict(table[60:]), 1e-3)
    assert "need the column 'month'" in command("predict model years.csv", status=2).err
