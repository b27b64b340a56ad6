"""Targets that are never negative: counts, and the limit at zero."""

import numpy as np
import pytest

import gaussure as gs

random = np.random.default_rng(0)
X = random.uniform(-2, 2, (600, 2))
RATE = np.exp(0.3 + X[:, 0] / 2)
COUNTS = random.poisson(RATE * random.gamma(2, 0.5, 600))
NOISE = random.normal(size=600)


def fit(y, rows=100, **options):
    return gs.GPRegressor(average=False).fit(X[:rows], y[:rows], **options)


def test_small_counts_get_a_likelihood_of_their_own():
    gp = fit(COUNTS)
    assert isinstance(gp.likelihood_, gs.likelihoods.NegativeBinomial)
    assert not gp.predict_distribution(X).cdf(-0.01).any()
    assert gs.metrics.coverage(COUNTS[100:], *gp.predict_interval(X[100:])) > 0.93
    assert gs.metrics.rmse(RATE, gp.predict(X)) < 0.8 * RATE.std()


def test_counts_follow_a_power_of_a_skewed_column():
    policies = np.exp(3 + 1.5 * X[:, 0])
    claims = np.random.default_rng(1).poisson(policies / 10)
    table = np.c_[policies, X[:, 1]]
    gp = gs.GPRegressor(average=False).fit(table[:60], claims[:60])
    assert gp.kernel_.scaling == "log"
    assert gs.metrics.rmse(policies / 10, gp.predict(table)) < 0.15 * (policies / 10).std()


def test_counts_may_stand_beside_another_target():
    gp = fit(np.c_[X[:, 1] + NOISE, COUNTS], rows=60)
    lowest = gp.sample_y(X[:20], 50).min((0, 2))
    assert lowest[0] < 0 == lowest[1]


def test_whole_numbers_with_even_noise_stop_at_zero():
    y = np.abs(50 + 25 * X[:, 0] + 5 * NOISE).round()
    y[y[:60].argmin()] = 0
    gp = fit(y, rows=60)
    assert not isinstance(gp.likelihood_, gs.likelihoods.NegativeBinomial)
    assert gp.predict_interval([[-2, 0]])[0] == 0


def test_weighted_counts_keep_the_meaning_of_their_weights():
    gp = fit(COUNTS, rows=60, sample_weight=np.resize([1, 2], 60))
    assert not isinstance(gp.likelihood_, gs.likelihoods.NegativeBinomial)
    assert gp.predict_interval(X)[0].min() == 0


def test_an_amount_that_no_log_can_take_stops_at_zero():
    y = np.abs(X[:, 0] + NOISE)
    y[0] = 0
    gp = fit(y)
    assert gp.predict_interval(X)[0].min() == 0
    assert gp.predict(X).mean() == pytest.approx(y.mean(), rel=0.15)


@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_line_that_is_positive_by_chance_goes_on_below_zero(noise):
    x = np.arange(25.0)[:, None]
    gp = gs.GPRegressor(average=False).fit(x, 2 * x[:, 0] + noise * np.abs(NOISE[:25]))
    assert gp.predict([[-5]])[0] == pytest.approx(-10, abs=1)
