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


def assert_stops_at_zero_until_a_refund(gp, x, Y, tmp_path):
    gp.save(tmp_path / "model")
    for model in gp, gs.load(tmp_path / "model"):
        assert model.predict_interval(x)[0].min() == 0
        assert model.sample_y(x, 20).min() == 0
        assert model.sample_functions(20)(x).min() == 0
    assert gp.loo().quantile(0.01).min() == 0
    assert gp.partial_fit(x[:1] + 0.01, Y[:1]).predict_interval(x)[0].min() == 0
    with pytest.warns(UserWarning, match="no longer stop"):
        gp.partial_fit(x[:1], np.full_like(Y[:1], -0.1))
    assert gp.predict_interval(x)[0].min() < 0


def test_coupled_targets_stop_at_zero(tmp_path):
    x = X[:60]
    Y = np.sin(2 * x[:, :1]) * np.cos(x[:, 1:]) * [1, 2] + 0.1 * NOISE[:120].reshape(60, 2)
    Y[np.arange(60) % 3 > 0, 1] = np.nan
    Y -= np.nanmin(Y, 0)
    gp = gs.GPRegressor(average=False, training=gs.Training(8)).fit(x, Y)
    assert isinstance(gp.kernel_[0], gs.kernels.Fidelities)
    assert_stops_at_zero_until_a_refund(gp, x, Y, tmp_path)


def test_outputs_of_principal_components_stop_at_zero(tmp_path):
    x = X[:24, :1]
    noise = 0.2 * np.random.default_rng(1).normal(size=(24, 32))
    Y = np.abs(x.clip(0) ** 2 * np.linspace(1, 2, 32) + noise)
    Y[x.argmin()] = 0
    gp = gs.GPRegressor(average=False).fit(x, Y)
    assert "principal component" in gp.notes_[0]
    assert_stops_at_zero_until_a_refund(gp, x, Y, tmp_path)
