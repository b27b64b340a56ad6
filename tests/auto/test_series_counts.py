"""The likelihood that the default gives to series of small counts."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, special, stats

import gaussure as gs
from gaussure._core.data import Marginals
from gaussure._core.devices import CPU
from gaussure._inference.series.counts import find_pauses
from gaussure._models.series.form import observe_counts
from gaussure.likelihoods._base import LATENT, PLAIN

DATES = pd.DataFrame({"date": pd.date_range("2023-01-02", periods=140)})


def items(rates, seed=0):
    """Returns a row for each item on each day, and Poisson sales at these rates (items, days)."""
    item, day = np.indices(rates.shape).reshape(2, -1)
    X = pd.DataFrame({"item": np.char.add("i", item.astype(str)), "date": DATES.date.array[day]})
    return X, np.random.default_rng(seed).poisson(rates).ravel()


@pytest.fixture(scope="module")
def lumpy():
    random = np.random.default_rng(1)
    y = random.poisson(4 * random.gamma(1, 1, 60))
    return gs.GPRegressor().fit(DATES[:60], y), y


def test_small_counts_solve_the_dense_variational_equations(lumpy):
    gp, y = lumpy
    size = 1 / gp.likelihood_.dispersion
    assert 0.4 < size < 2.5
    K = gp.kernel_((DATES.date[:67] - pd.Timestamp(0)).dt.days.to_numpy()[:, None])
    nodes = stats.norm.ppf((np.arange(400) + 0.5) / 400)[:, None]

    def posterior(sites):
        precision, weighted = sites
        gain = K[:, :60] @ np.linalg.inv(K[:60, :60] + np.diag(1 / precision))
        mean = np.log(y.mean()) + gain @ (weighted / precision - np.log(y.mean()))
        return mean, (K - gain @ K[:60]).diagonal()

    def update(sites):
        mean, variance = (part[:60] for part in posterior(sites))
        chance = special.expit(mean + nodes * variance**0.5 - np.log(size))
        precision = (y + size) * (chance * (1 - chance)).mean(0)
        return np.array([precision, precision * mean + y - (y + size) * chance.mean(0)])

    sites = optimize.fixed_point(update, np.ones((2, 60)), xtol=1e-6, method="iteration")
    mean, variance = posterior(sites)
    np.testing.assert_allclose(gp.predict(DATES[:67]), np.exp(mean + variance / 2), rtol=0.01)


def test_quantiles_are_the_least_counts_that_the_cdf_allows(lumpy):
    predicted = lumpy[0].predict_distribution(DATES[60:64])
    shares = np.array([0.05, 0.5, 0.9, 0.99999])[:, None]
    quantiles = predicted.quantile(shares)
    assert quantiles.max() > 32  # and so beyond the table
    assert np.all((predicted.cdf(quantiles - 1) < shares) & (shares <= predicted.cdf(quantiles)))
    np.testing.assert_array_equal(quantiles, quantiles.round())


@pytest.mark.parametrize("value", [-1, 2.5])
def test_an_update_may_bring_a_refund_or_a_fraction(lumpy, value):
    gp, y = lumpy
    updated = copy.deepcopy(gp).partial_fit(DATES[60:62], [value, 4])
    again = gs.GPRegressor().fit(DATES[:62], [*y, value, 4])
    np.testing.assert_allclose(updated.predict(DATES[62:]), again.predict(DATES[62:]))


def test_whole_numbers_that_hardly_change_are_no_counts():
    staff = 3 + np.arange(60) // 25
    assert isinstance(gs.GPRegressor().fit(DATES[:60], staff).likelihood_, gs.likelihoods.Gaussian)


def test_slow_items_fade_out_and_come_back_beside_a_fast_one():
    rates = np.outer([3, 0.5, 80], np.ones(140))
    rates[0, 70:120] = 0
    X, y = items(rates)
    past = X.date < DATES.date[120]
    gp = gs.GPRegressor().fit(X[past], y[past])
    stopped, slow, fast = (rows for _, rows in gp.forecast(7).to_pandas().groupby("series"))
    assert stopped["mean"].max() < 0.1
    np.testing.assert_allclose([slow["mean"].mean(), fast["mean"].mean()], [0.5, 80], rtol=0.3)
    assert set(slow.upper) <= {2, 3}
    assert np.all(fast.upper % 1 > 0)
    gp.partial_fit(X[~past], y[~past])
    assert 2 < gp.forecast(7).to_pandas()["mean"][:7].mean() < 4


def test_a_pause_is_a_run_of_zeros_that_no_season_explains():
    selling, idle = np.ones(30), np.zeros(20)
    assert find_pauses(np.r_[idle, selling, selling, idle, idle, idle]).tolist() == [80]
    assert find_pauses(np.r_[idle, selling, selling]).tolist() == [20]
    assert not len(find_pauses(np.r_[selling, idle, selling, idle]))


@pytest.mark.parametrize(("centre", "spread"), [(0, 0.3), (2, 1), (-6, 4), (9, 2)])
def test_a_rate_with_a_knee_has_the_moments_of_its_quantiles(centre, spread):
    counts = observe_counts(0.5, knee=8, device=CPU)
    f = Marginals(*torch.tensor([[centre], [spread**2]], dtype=torch.float64))
    logs = stats.norm(centre, spread).ppf((np.arange(200_000) + 0.5) / 200_000)
    rates = np.where(logs < np.log(8), np.exp(logs), 8 * (1 + logs - np.log(8)))
    of_rate, of_count = (counts.distribution([f], observed) for observed in (LATENT, PLAIN))
    assert (*of_rate.mean, *of_rate.std) == pytest.approx((rates.mean(), rates.std()), rel=2e-3)
    assert of_count.std**2 == pytest.approx(rates.var() + np.mean(rates + rates**2 / 2), rel=5e-3)
    upper = of_count.quantile(0.97)[0]
    below, within = (
        stats.nbinom.cdf(k, 2, 2 / (2 + rates[::20])).mean() for k in (upper - 1, upper)
    )
    assert below - 1e-3 < 0.97 < within + 1e-3


def test_a_rising_rate_goes_on_linearly_in_means_draws_and_totals():
    y = np.random.default_rng(0).poisson(np.geomspace(0.3, 6, 60))
    gp = gs.GPRegressor().fit(DATES[:60], y)
    far = pd.DataFrame({"date": pd.date_range("2023-06-01", periods=6, freq="90D")})
    mean = gp.predict(far)
    assert y.max() < mean[0] < mean[-1] < 8 * mean[0] < 200 * y.max()
    draws = gp.sample_y(far, 4000, random_state=0)
    np.testing.assert_allclose(draws.mean(1), mean, rtol=0.04)
    total = gp.total(far)
    assert (*total.mean, *total.std) == pytest.approx((mean.sum(), draws.sum(0).std()), rel=0.06)
