"""Poisson counts, against dense Newton steps and numerical integration."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from support import dense_kernel

import gaussure as gs
from gaussure.likelihoods._poisson import Counts


def drawn(rows, seed=0, extra=0.0, columns=1):
    random = np.random.default_rng(seed)
    X, exposure = random.uniform(-3, 3, (rows, columns)), random.uniform(0.5, 4, rows)
    rate = np.exp(1 + np.sin(2 * X[:, 0]))
    shock = np.exp(extra**0.5 * random.normal(size=rows) - extra / 2)
    return X, random.poisson(exposure * rate * shock), exposure, rate


X, y, exposure, _ = drawn(60)
T, truth, later, rate = drawn(500, 1)


def held(likelihood="Poisson", method="Exact"):
    return gs.GPRegressor("RBF(0.8, 1.5)", method, likelihood, mean="zero", optimize=False)


@pytest.mark.parametrize("extra", [0.0, 0.3])
@pytest.mark.parametrize("laplace", [True, False])
def test_the_posterior_solves_the_dense_equations(laplace, extra):
    K = dense_kernel(X, X, 0.8, 1.5) + extra * np.eye(60)
    mean, variance = np.log((y + 0.5) / exposure), np.zeros(60)
    for _ in range(200):
        weight = exposure * np.exp(mean + variance / 2 * (not laplace))
        inverse = np.linalg.inv(K + np.diag(1 / weight))
        alpha = inverse @ (mean + y / weight - 1)
        mean, variance = K @ alpha, np.diag(K - K @ inverse @ K)
    cross = dense_kernel(T, X, 0.8, 1.5)
    spread = 1.5 - np.sum(cross @ inverse * cross, 1)
    expected = np.exp(cross @ alpha + (spread + extra) / 2) * later

    gp = held(f"Poisson({extra}, laplace={laplace})").fit(X, y, exposure=exposure)
    mean, std = gp.predict(T, True, exposure=later)
    np.testing.assert_allclose(mean, expected, rtol=1e-4)
    np.testing.assert_allclose(std**2, mean + mean**2 * np.expm1(spread + extra), rtol=1e-4)
    latent = gp.predict(T, True, latent=True, exposure=later)
    np.testing.assert_allclose(latent, [mean, mean * np.expm1(spread) ** 0.5], rtol=1e-4)
    np.testing.assert_allclose(
        np.diag(gp.predict(T[:5], return_cov=True, exposure=later[:5])[1]), std[:5] ** 2
    )


def test_the_evidence_is_just_below_the_integral():
    def joint(f):
        return stats.norm.pdf(f, scale=1.5**0.5) * stats.poisson.pmf([7, 4], np.exp(f)).prod()

    evidence = np.log(integrate.quad(joint, -5, 5)[0])
    assert evidence - 0.02 < held().fit([[0], [0]], [7, 4]).log_evidence_ < evidence


@settings(max_examples=25)
@given(st.floats(-5, 6), st.floats(0.003, 2.5), st.floats(0.002, 0.998))
def test_the_distribution_agrees_with_numerical_integration(centre, spread, q):
    d = Counts.of(np.array([centre]), np.array([spread**2]))
    z = np.linspace(-9, 9, 40_001)
    rates, weights = np.exp(centre + spread * z), stats.norm.pdf(z) * (z[1] - z[0])
    k = d.quantile(q)[0]
    below, upto = (weights @ stats.poisson.cdf(own, rates) for own in (k - 1, k))
    assert k == round(k)
    assert below - 1e-5 < q <= upto + 1e-5
    assert d.cdf(k + 0.5)[0] == pytest.approx(upto, abs=1e-5)
    assert d.log_prob(k)[0] == pytest.approx(
        np.log(weights @ stats.poisson.pmf(k, rates)), abs=2e-3
    )
    assert d._at(d._standard(np.array([k])))[0] == k


@pytest.mark.parametrize(("centre", "count"), [(-2, 0), (1, 9), (6, 300), (2, 5000)])
def test_crps_is_its_sum(centre, count):
    d, k = Counts.of(np.array([centre]), np.array([0.2])), np.arange(8000.0)[:, None]
    assert d.crps(count)[0] == pytest.approx(np.sum((d.cdf(k) - (count <= k)) ** 2), rel=2e-3)
    assert (d.log_prob([[-1], [0.5]]) == -np.inf).all()


@pytest.mark.parametrize("extra", [0.0, 0.4])
def test_the_default_finds_the_rate_and_the_dispersion(extra):
    A, counts, own, _ = drawn(300, 0, extra)
    gp = gs.GPRegressor().fit(A, counts, exposure=own)
    assert gp.likelihood_.variance == pytest.approx(extra, abs=0.1 if extra else 0.02)
    assert np.median(np.abs(np.log(gp.predict(T) / rate))) < (0.13 if extra else 0.1)
    lower, upper = gp.predict_interval(T, 0.9, exposure=later)
    assert (np.r_[lower, upper] % 1 == 0).all()
    assert 0.89 < gs.metrics.coverage(drawn(500, 1, extra)[1], lower, upper) < 0.97
    assert gp.certificate_.kind == "predictions"


def test_daily_counts_are_forecast_with_their_week():
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=147)})
    rate = 5 + 10 * (np.arange(147) % 7 > 4)
    counts = np.random.default_rng(0).poisson(rate)
    gp = gs.GPRegressor(likelihood="Poisson").fit(days[:140], counts[:140])
    np.testing.assert_allclose(gp.predict(days[140:]), rate[140:], rtol=0.25)


def test_a_network_learns_counts_and_is_saved(tmp_path):
    A, counts, own, _ = drawn(1500, 0, 0.2, columns=3)
    kernel, training = "Deep(RBF(), dim=2, hidden=[24, 24])", gs.Training(40)
    gp = gs.GPRegressor(kernel, "Fourier(30)", training=training).fit(A, counts, exposure=own)
    B, _, _, rate = drawn(300, 1, columns=3)
    assert np.median(np.abs(np.log(gp.predict(B) / rate))) < 0.1
    assert 0.1 < gp.likelihood_.variance < 0.35
    gp.save(tmp_path / "m")
    np.testing.assert_allclose(gs.load(tmp_path / "m").predict(B, True), gp.predict(B, True))


@pytest.mark.parametrize("method", ["Exact", "Fourier(60)"])
def test_an_update_is_close_to_one_fit(method):
    whole = held(method=method).fit(T, truth, exposure=later)
    parts = held(method=method).fit(T[:300], truth[:300], exposure=later[:300])
    parts.partial_fit(T[300:], truth[300:], exposure=later[300:])
    np.testing.assert_allclose(parts.predict(X, True), whole.predict(X, True), rtol=0.02)


def test_calibration_draws_and_gradients():
    gp = held().fit(X, y, exposure=exposure)
    np.testing.assert_allclose(
        gp.sample_functions(3000)(T[:5]).mean(0), gp.predict(T[:5]), rtol=0.03
    )
    x = torch.tensor(T[:3], requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: gp.predict(x, True, exposure=2.0), x)
    wide = drawn(500, 1, 0.5)[1]
    ends = gp.calibrate(T, wide, exposure=later).predict_interval(T, 0.9, exposure=later)
    assert 0.9 <= gs.metrics.coverage(wide, *ends) < 0.92


def test_rows_with_no_exposure_and_no_count_say_nothing():
    more = held().fit(np.r_[X, [[0]]], np.r_[y, 0], exposure=np.r_[exposure, 0])
    np.testing.assert_allclose(more.predict(T), held().fit(X, y, exposure=exposure).predict(T))
    assert gs.GPRegressor(likelihood="Poisson").fit(X, 0 * y).predict(T).max() < 0.05


@pytest.mark.parametrize(
    ("settings", "arguments", "cause"),
    [
        ({}, {"y": y - 1}, "one target is -1"),
        ({}, {"y": y + 0.5}, "whole numbers"),
        ({}, {"exposure": 0.0}, "a count and an exposure of zero"),
        ({}, {"exposure": -exposure}, "exposure is negative"),
        ({}, {"noise_variance": 1.0}, "takes no noise_variance"),
        ({"tolerance": 0.1}, {}, "derived for normal noise"),
        ({"target_transform": "log"}, {}, "neither a log target"),
        ({"likelihood": "Gaussian"}, {"exposure": 2.0}, "exposure is for counts"),
        ({"likelihood": "Bernoulli"}, {}, "use GPClassifier"),
    ],
)
def test_mistakes_name_their_cause(settings, arguments, cause):
    with pytest.raises(gs.GaussureError, match=cause):
        gs.GPRegressor(**{"likelihood": "Poisson"} | settings).fit(X, **{"y": y} | arguments)
