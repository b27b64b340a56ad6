"""Scores and distributions against SciPy and numerical integration."""

import numpy as np
import pytest
from scipy import integrate, stats

from gaussure import GaussureError, metrics
from gaussure.likelihoods._distribution import Normal

mean, std, y = np.array([0.0, 5, -2]), np.array([1, 0.2, 3]), np.array([0.3, 4, -2])
normal = Normal(mean, std)


def test_the_distribution_agrees_with_scipy():
    peer = stats.norm(mean, std)
    np.testing.assert_allclose(normal.log_prob(y), peer.logpdf(y))
    np.testing.assert_allclose(normal.cdf(y), peer.cdf(y))
    np.testing.assert_allclose(normal.quantile(0.2), peer.ppf(0.2))
    assert (
        metrics.nlpd(y, normal)
        == metrics.nlpd(y, mean, std)
        == pytest.approx(-peer.logpdf(y).mean())
    )


def test_crps_is_its_integral():
    def integral(m, s, at):
        below = integrate.quad(lambda t: stats.norm.cdf(t, m, s) ** 2, -40, at)[0]
        return below + integrate.quad(lambda t: stats.norm.sf(t, m, s) ** 2, at, 40, points=[m])[0]

    expected = list(map(integral, mean, std, y))
    np.testing.assert_allclose(normal.crps(y), expected, rtol=1e-6)
    assert metrics.crps(y, mean, std) == pytest.approx(np.mean(expected))
    assert metrics.crps(y, mean, 0 * std) == pytest.approx(metrics.mae(y, mean))


def test_one_std_serves_every_row():
    assert metrics.nlpd(y, mean, 2) == pytest.approx(-stats.norm.logpdf(y, mean, 2).mean())


def test_errors_and_coverage():
    assert metrics.rmse(y, normal) == pytest.approx(np.sqrt(1.09 / 3))
    assert metrics.mae(y[:, None], mean) == pytest.approx(1.3 / 3)
    assert metrics.coverage(y, mean - std, mean + std) == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.rmse(y, mean[:2]), "2 values and y has 3"),
        (lambda: metrics.nlpd(y, mean), "needs std"),
        (lambda: metrics.mae([np.nan], [1]), "NaN"),
        (lambda: metrics.mae(["a"], [1]), "y must be numbers"),
        (lambda: normal.log_prob(y[:, None]), "y is a column"),
        (lambda: normal.quantile(95), "between 0 and 1"),
        (lambda: normal.cdf([1, 2]), "there are 3 rows"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(GaussureError, match=message):
        call()
