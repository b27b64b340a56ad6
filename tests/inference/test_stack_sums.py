"""A stack's covariance and draws, against the sums of many new rows."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial import distance

import gaussure as gs

ROWS = 40  # in a sum
NOISE = 0.25
T = np.random.default_rng(1).random((600, 3))
SUMS = {
    "random rows": np.random.default_rng(2).random((300, len(T))).argsort(1)[:, :ROWS],
    "local regions": distance.cdist(T[:300], T).argsort(1)[:, :ROWS],
}


def waves(X):
    return np.sin(9 * X[:, 0]) * np.cos(7 * X[:, 1]) + (X[:, 2] > 0.5)


def steps(X):
    return 3 * (X[:, 0] > 0.5) * (X[:, 1] > 0.5) + 2 * (X[:, 2] > 0.3)


@pytest.fixture(scope="module")
def stacks():
    """A network leads the first, and the second is the default's, with trees."""
    random = np.random.default_rng(0)
    X = random.random((350, 3))
    fits = []
    for truth, method in (waves, "Stack"), (steps, "auto"):
        gp = gs.GPRegressor(method=method).fit(X, truth(X) + NOISE * random.normal(size=len(X)))
        assert isinstance(gp.method_, gs.methods.Stack)
        fits.append((gp, truth))
    return fits


def stds_of_sums(covariance, sums):
    return np.sqrt(covariance[sums[:, :, None], sums[:, None]].sum((1, 2)))


@pytest.mark.parametrize("kind", SUMS)
def test_intervals_for_sums_hold(stacks, kind):
    covered = []
    for gp, truth in stacks:
        mean, covariance = gp.predict(T, return_cov=True)
        error = stats.norm((truth(T) - mean)[SUMS[kind]].sum(1), NOISE * ROWS**0.5)
        reach = 1.96 * stds_of_sums(covariance, SUMS[kind])
        covered.append(error.cdf(reach) - error.cdf(-reach))
    assert 0.92 <= np.mean(covered) <= 0.99  # Rounding in the network moves it from 0.97 to 0.98.


def test_draws_give_sums_the_same_spread(stacks):
    gp, _ = stacks[0]
    draws = gp.sample_functions(300)(T)
    _, covariance = gp.predict(T, return_cov=True, latent=True)
    for sums in SUMS.values():
        ratios = draws[:, sums].sum(2).std(0) / stds_of_sums(covariance, sums)
        assert ratios.mean() == pytest.approx(1, abs=0.06)
