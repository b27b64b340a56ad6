"""Predictive distributions, against SciPy and numerical integration."""

import numpy as np
import pytest
from scipy import integrate, stats

from gaussure.likelihoods._distribution import Normal, Several
from gaussure.likelihoods._log import Exponentiated
from gaussure.likelihoods._student import Parts, Student

ONE = np.ones(1)


def student(normal, heavy, df, stray=(0, 0)):
    return Student.of(3 * ONE, Parts(normal * ONE, heavy * ONE, df * ONE), stray)


@pytest.mark.parametrize("df", [2.1, 3, 8, 100])
def test_without_a_normal_part_it_is_scipys_t(df):
    ours, theirs = student(0, 4, df), stats.t(df, 3, (4 * (df - 2) / df) ** 0.5)
    y, q = np.c_[[-1e9, -300, -4, 2.5, 3, 9, 1e4]], np.c_[[1e-4, 0.025, 0.4, 0.5, 0.99]]
    np.testing.assert_allclose(ours.log_prob(y), theirs.logpdf(y), rtol=1e-3)
    np.testing.assert_allclose(ours.cdf(y), theirs.cdf(y), atol=1e-5)
    np.testing.assert_allclose(ours.quantile(q), theirs.ppf(q), rtol=1e-3)
    assert ours.std == pytest.approx(theirs.std())


@pytest.mark.parametrize("y", [-20, 2, 3.1, 7])
def test_with_one_it_is_their_convolution(y):
    t, normal = stats.t(4, scale=0.5**0.5), stats.norm(3, 2**0.5)
    density = integrate.quad(lambda f: normal.pdf(f) * t.pdf(y - f), -30, 30, points=[y])[0]
    assert student(2, 1, 4).log_prob(y) == pytest.approx(np.log(density), abs=1e-4)


@pytest.mark.parametrize(
    "d",
    [
        student(0.5, 1, 5),
        student(0, 0.01, 6, stray=(0.02, 4)),
        Exponentiated.of(Normal(ONE, 0.4 * ONE)),
    ],
)
def test_every_answer_follows_from_the_density(d):
    grid = np.linspace(-150, 150, 150_001)
    density, cdf = np.exp(d.log_prob(grid)), d.cdf(grid)
    np.testing.assert_allclose(integrate.cumulative_trapezoid(density, grid), cdf[1:], atol=1e-4)
    assert np.trapezoid(density * grid, grid) == pytest.approx(d.mean[0], abs=1e-4)
    variance = np.trapezoid(density * (grid - d.mean) ** 2, grid)
    assert variance == pytest.approx(d.std[0] ** 2, rel=2e-3)
    q = np.array([0.001, 0.3, 0.975])
    np.testing.assert_allclose(d.cdf(d.quantile(q)), q, rtol=1e-5)
    for y in 2.001, 5.001:
        assert d.crps(y) == pytest.approx(np.trapezoid((cdf - (grid > y)) ** 2, grid), abs=1e-3)


def test_several_targets_keep_their_own_distributions():
    parts = [student(1, 1, 4), Exponentiated.of(Normal(ONE, ONE))]
    both = Several.of(parts)
    assert both.mean.shape == both.std.shape == (1, 2)
    for name, value in ("log_prob", 2.0), ("cdf", 2.0), ("crps", 2.0), ("quantile", 0.9):
        expected = np.stack([getattr(part, name)(value) for part in parts], -1)
        np.testing.assert_allclose(getattr(both, name)(value), expected)
