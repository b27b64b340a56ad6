"""Counts that come in lumps, against SciPy and numerical integration."""

import numpy as np
import pytest
import torch
from scipy import integrate, stats

import gaussure as gs

random = np.random.default_rng(0)
X, years = random.uniform(0, 1, (200, 1)), random.uniform(0.5, 2, 200)
expected = 5 * years * np.exp(X[:, 0])
lumps, even = random.poisson(expected * random.gamma(0.2, 5, 200)), random.poisson(expected)


def held(dispersion):
    likelihood = gs.likelihoods.NegativeBinomial(dispersion)
    return gs.GPRegressor("RBF(1, 0.7)", "Exact", likelihood, mean="zero", optimize=False)


def given(mean, dispersion):
    return stats.nbinom(1 / dispersion, 1 / (1 + dispersion * mean))


@pytest.mark.parametrize(("dispersion", "exposure"), [(3.0, 2.0), (0.01, 40.0)])
def test_the_distribution_agrees_with_numerical_integration(dispersion, exposure):
    gp = held(dispersion).fit([[0]], [1])
    predicted = gp.predict_distribution([[50]], exposure=exposure)
    z, k = np.linspace(-8, 8, 401), np.arange(9000.0)[:, None]
    nodes = given(exposure * np.exp(0.7**0.5 * z), dispersion)
    weights = stats.norm.pdf(z) * (z[1] - z[0])
    mass = nodes.pmf(k) @ weights
    mean, below = weights @ nodes.mean(), mass.cumsum()
    variance = weights @ (nodes.var() + (nodes.mean() - mean) ** 2)
    np.testing.assert_allclose([*predicted.mean, *predicted.std], [mean, variance**0.5], 1e-6)
    np.testing.assert_allclose(predicted.log_prob(k[:90])[:, 0], np.log(mass[:90]), atol=1e-4)
    np.testing.assert_allclose(predicted.cdf(k[:90])[:, 0], below[:90], atol=1e-6)
    assert predicted.quantile(0.9)[0] == np.searchsorted(below, 0.9)
    assert predicted.crps(7)[0] == pytest.approx(np.sum((below - (k[:, 0] >= 7)) ** 2), rel=3e-3)


def test_the_posterior_and_the_evidence_are_near_the_integrals():
    def joint(f, power):
        likelihood = given(np.exp(f), 0.5).pmf([7, 0, 3]).prod()
        return np.exp(power * f) * stats.norm.pdf(f, scale=0.7**0.5) * likelihood

    total, first = (integrate.quad(joint, -6, 6, (power,))[0] for power in (0, 1))
    gp = held(0.5).fit([[0]] * 3, [7, 0, 3])
    assert np.log(total) - 0.01 < gp.log_evidence_ < np.log(total)
    assert gp.predict([[0]])[0] == pytest.approx(first / total, rel=0.01)
    x = torch.tensor([[0.4]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: gp.predict(x, True, exposure=2.0), x)


def test_lumps_keep_their_mean():
    gp = gs.GPRegressor().fit(X, lumps, exposure=years)
    assert gp.likelihood_.dispersion == pytest.approx(5, rel=0.3)
    assert gp.likelihood_.variance == pytest.approx(np.log1p(gp.likelihood_.dispersion))
    assert gp.predict(X, exposure=years).sum() == pytest.approx(expected.sum(), rel=0.2)


@pytest.mark.parametrize(
    ("y", "settings"),
    [
        (even, {}),
        (lumps, {"likelihood": "Poisson(Fixed(0))"}),
        (lumps, {"optimize": False}),
    ],
)
def test_poisson_stays_if_it_suffices_or_is_fixed(y, settings):
    gp = gs.GPRegressor("RBF", **settings).fit(X[:80], y[:80], exposure=years[:80])
    assert type(gp.likelihood_) is gs.likelihoods.Poisson


def test_other_targets_are_refused():
    with pytest.raises(gs.GaussureError, match="NegativeBinomial needs counts"):
        held(1).fit(X, lumps + 0.5)
