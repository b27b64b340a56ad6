"""Measurements that stop at a limit, against numerical integration."""

import numpy as np
import pytest
from scipy import integrate, stats

import gaussure as gs
from gaussure.likelihoods import Censored

GRID = np.linspace(-8, 8, 641)


def held(**limits):
    likelihood = Censored(**limits, variance=0.2)
    return gs.GPRegressor("RBF(1, 2)", "Exact", likelihood, mean="zero", optimize=False)


@pytest.mark.parametrize(("y", "error"), [([0.2, 1], 1e-5), ([1, 1], 0.02), ([-0.5, 3], 0.01)])
def test_the_posterior_and_the_evidence_are_near_the_integrals(y, error):
    """With one censored row, expectation propagation is exact."""
    X, y = np.array([[0.0], [0.7]]), np.array(y, float)
    f = np.stack(np.meshgrid(GRID, GRID, indexing="ij"), -1).reshape(-1, 2)
    noise = stats.norm(f, 0.2**0.5)
    terms = np.select([y >= 1, y <= -0.5], [noise.sf(1), noise.cdf(-0.5)], noise.pdf(y))
    joint = stats.multivariate_normal(cov=2 * np.exp(-((X - X.T) ** 2) / 2)).pdf(f) * terms.prod(1)
    mean = joint @ f / joint.sum()
    expected = mean, np.sqrt(joint @ (f - mean) ** 2 / joint.sum())
    gp = held(low=-0.5, high=1).fit(X, y)
    np.testing.assert_allclose(gp.predict(X, True, latent=True), expected, atol=error)
    evidence = np.log(joint.sum() * (GRID[1] - GRID[0]) ** 2)
    assert gp.log_evidence_ == pytest.approx(evidence, abs=error)


def test_an_observation_is_a_normal_one_clipped():
    gp = held(low=-0.5, high=1).fit([[0], [1]], [0.2, 1])
    predicted, normal = gp.predict_distribution([[50]]), stats.norm(0, 2.2**0.5)
    mean = normal.expect(lambda y: np.clip(y, -0.5, 1))
    variance = normal.expect(lambda y: (np.clip(y, -0.5, 1) - mean) ** 2)
    np.testing.assert_allclose([*predicted.mean, *predicted.std], [mean, variance**0.5], rtol=1e-6)
    expected = normal.logcdf(-0.5), normal.logpdf(0.3), normal.logsf(1)
    np.testing.assert_allclose(predicted.log_prob(np.c_[[-0.5, 0.3, 1]])[:, 0], expected)
    np.testing.assert_allclose(gp.predict_interval([[50]]), [[-0.5], [1]])
    score = integrate.quad(lambda t: (normal.cdf(t) - (t >= 0.3)) ** 2, -0.5, 1, points=[0.3])[0]
    assert predicted.crps(0.3)[0] == pytest.approx(score)
    assert gp.predict([[50]], latent=True) == pytest.approx(0) != gp.predict([[50]])


def test_with_no_row_at_a_limit_it_is_the_usual_gp():
    X, y = np.random.default_rng(0).normal(size=(2, 30, 1))
    plain = held().set_params(likelihood="Gaussian(0.2)").fit(X, y, y[:, 0] ** 2, 0.1)
    censored = held(high=50).fit(X, y, y[:, 0] ** 2, 0.1)
    np.testing.assert_allclose(censored.predict(X, True), plain.predict(X, True), rtol=1e-6)
    assert censored.log_evidence_ == pytest.approx(plain.log_evidence_)


@pytest.mark.parametrize("method", ["auto", "Inducing(30)", "Neighbors"])
def test_with_half_of_the_rows_censored_bands_cover_the_function(method):
    covered = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        X = random.uniform(0, 12, (200, 1))
        f = np.sin(X[:, 0]) + 0.3 * np.sin(2.3 * X[:, 0])
        y = np.minimum(f + 0.2 * random.normal(size=200), limit := np.median(f))
        gp = gs.GPRegressor(method=method, likelihood=Censored(high=limit)).fit(X, y)
        covered.append(gs.metrics.coverage(f, *gp.predict_interval(X, latent=True)))
        assert 0.02 < gp.likelihood_.variance < 0.08
    assert np.mean(covered) >= 0.88


def waves(rows, columns, seed=1, limit=0.0):
    X = np.random.default_rng(seed).uniform(-2, 2, (rows, columns))
    f = np.sin(1.5 * X[:, 0]) + 0.3 * X[:, -1]
    return X, (f + np.random.default_rng(5).normal(0, 0.2, rows)).clip(max=limit), f


@pytest.mark.parametrize(("rows", "columns", "kernel"), [(1000, 3, "Matern"), (3100, 5, "auto")])
def test_many_censored_rows_converge_and_are_covered(rows, columns, kernel):
    X, y, f = waves(rows, columns)
    gp = gs.GPRegressor(kernel, likelihood=Censored(high=0)).fit(X, y)
    assert gs.metrics.coverage(f, *gp.predict_interval(X, latent=True)) >= 0.88


def test_every_way_to_write_a_censored_target_means_the_same():
    X, y, _ = waves(80, 2, limit=0.7)
    gp = gs.GPRegressor("RBF", likelihood=Censored(high=0.7))
    expected, scores = gp.fit(X, y).predict(X, True, latent=True), gp.loo().log_prob(y)
    for written in np.where(y == 0.7, 9999, y), y.astype(np.float32):
        answers = gp.fit(X, written).predict(X, True, latent=True)
        np.testing.assert_allclose(answers, expected, atol=1e-3)
        np.testing.assert_allclose(gp.loo().log_prob(written), scores, atol=1e-2)


def test_a_missing_input_widens_the_uncensored_function():
    X, y, f = waves(200, 2)
    gp, gappy = gs.GPRegressor("RBF", likelihood=Censored(high=0)).fit(X, y), X * [np.nan, 1]
    assert gs.metrics.coverage(f, *gp.predict_interval(gappy, latent=True)) > 0.9
    np.testing.assert_allclose(gp.predict(gappy), gp.predict_distribution(gappy).mean)
