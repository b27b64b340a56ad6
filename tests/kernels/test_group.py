"""`Group` against the linear mixed model, written with its design matrices."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gaussure as gs
from gaussure.kernels import RBF, Group, Linear, Scaled

random = np.random.default_rng(0)
X = pd.DataFrame({"site": random.integers(0, 30, 90), "x": random.normal(size=90)})
T = pd.DataFrame({"site": [*X.site[:2], 98, 98, 99], "x": [0.5, -1, 1, 2, 1]})
y = random.normal(size=30)[X.site] * (1 + X.x.to_numpy()) + 0.3 * random.normal(size=90)
MIXED = Linear(0.7) + Group(2, columns="site") + Group(0.5, columns="site") * Linear(1)


def design(table):
    """Its weights are independent standard normals."""
    levels, x = np.eye(100)[table.site], table[["x"]].to_numpy()
    return np.c_[0.7**0.5 * x, 2**0.5 * levels, 0.5**0.5 * levels * x]


def posterior():
    A, B = design(X), design(T)
    covariance = np.linalg.inv(np.eye(A.shape[1]) + A.T @ A / 0.09)
    return B @ covariance @ A.T @ y / 0.09, B @ covariance @ B.T


def held(kernel=MIXED, method="Exact"):
    return gs.GPRegressor(kernel, method, "Gaussian(0.09)", mean="zero", optimize=False)


def named(table):
    return table.assign(site=[f"site {i}" for i in table.site])


def test_the_kernel_is_the_mixed_models_covariance():
    np.testing.assert_allclose(MIXED(X, T), design(X) @ design(T).T, atol=1e-12)


@pytest.mark.parametrize("form", [pd.DataFrame, named])
def test_known_and_new_levels_get_the_mixed_models_posterior(form, tmp_path):
    gp = held().fit(form(X), y)
    evidence = stats.multivariate_normal(cov=design(X) @ design(X).T + 0.09 * np.eye(90)).logpdf(y)
    assert gp.log_evidence_ == pytest.approx(evidence)
    gp.save(tmp_path / "model")
    ours = gs.load(tmp_path / "model").predict(form(T), return_cov=True, latent=True)
    for part, expected in zip(ours, posterior(), strict=True):
        np.testing.assert_allclose(part, expected, atol=1e-8)


def test_an_update_learns_levels_that_the_fit_never_saw():
    early = (X.site < 15).to_numpy()
    gp = held().fit(named(X)[early], y[early]).partial_fit(named(X)[~early], y[~early])
    np.testing.assert_allclose(gp.predict(named(T)), posterior()[0], atol=1e-8)


def test_draws_have_the_posteriors_covariance_whichever_rows_are_asked_for():
    functions = held().fit(X, y).sample_functions(600)
    draws, (mean, covariance) = functions(T), posterior()
    std = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose((draws.mean(0) - mean) / std, 0, atol=0.15)
    np.testing.assert_allclose((np.cov(draws.T) - covariance) / np.outer(std, std), 0, atol=0.2)
    np.testing.assert_allclose(functions(T[3:]), draws[:, 3:], atol=1e-9)


def test_given_groups_are_the_same_effect_and_new_rows_are_of_new_groups():
    kernel = Linear(0.7) + Group(2) + Group(0.5) * Linear(1)
    gp = held(kernel).fit(X[["x"]][:50], y[:50], groups=X.site[:50])
    gp.partial_fit(X[["x"]][50:], y[50:], groups=X.site[50:])
    (mean, std), expected = gp.predict(T[2:], True, latent=True), posterior()
    np.testing.assert_allclose(mean, expected[0][2:], atol=1e-8)
    np.testing.assert_allclose(std**2, np.diag(expected[1])[2:], atol=1e-8)


def test_other_kernels_skip_the_labels_unless_they_are_inputs():
    for inputs, width in ((False, 1), (True, 2)):
        kernel = Scaled(RBF()) + Group(columns=0, inputs=inputs)
        fitted = held(kernel).fit(X.to_numpy(), y).kernel_
        assert len(fitted.parts[0].base.lengthscale) == width


def test_a_linear_mean_gives_no_slope_to_a_label():
    gp = held().set_params(mean="linear").fit(X, y)
    assert np.ptp(gp.predict(pd.DataFrame({"site": [97, 98, 99], "x": 1.0}))) < 1e-12


def test_mistakes_name_their_cause():
    with pytest.raises(gs.GaussureError, match="no column to read but the labels"):
        held(RBF() + Group(columns="site")).fit(X[["site"]], y)
    with pytest.raises(gs.GaussureError, match="sight"):
        held(Group(columns="sight")).fit(X, y)
    with pytest.raises(gs.GaussureError, match="inputs must be True or False"):
        Group(inputs="yes")
