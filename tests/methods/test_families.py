"""Bayesian linear regression, Fastfood and the kinds of inducing points, against theory."""

import numpy as np
import pytest
import torch
from scipy.linalg import hadamard as dense_hadamard
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PolynomialFeatures
from support import dense_kernel, held, log_density, table

import gaussure as gs
from gaussure.kernels import RBF, Matern
from gaussure.methods import Basis
from gaussure.methods._bases.fastfood import hadamard

X, y, T = table(80)


def waves(X):
    return np.column_stack([np.sin(2 * X[:, 0]), X[:, 1]])


@pytest.mark.parametrize("mean", ["zero", "constant"])
def test_basis_is_the_exact_gp_with_the_linear_kernel(mean):
    basis, exact = (
        held("Linear([2, 0.5])", m, mean=mean).fit(X + 3, y) for m in ("Basis", "Exact")
    )
    for ours, theirs in zip(
        basis.predict(T, return_cov=True), exact.predict(T, return_cov=True), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)
    assert basis.log_evidence_ == pytest.approx(exact.log_evidence_)
    assert (basis.certificate_.kind, basis.certificate_.rank) == ("exact", 2)
    assert not hasattr(exact, "weights_")


def test_polynomial_weights_are_ridge_regressions():
    design = PolynomialFeatures(3, include_bias=False).fit_transform(X)
    weights = held("Linear(4)", "Basis(degree=3)").fit(X, y).weights_
    np.testing.assert_allclose(
        weights.mean, Ridge(0.05 / 4, fit_intercept=False).fit(design, y).coef_
    )
    np.testing.assert_allclose(
        weights.cov, np.linalg.inv(design.T @ design / 0.05 + np.eye(9) / 4), atol=1e-12
    )


def test_a_users_features_train_sample_and_save(tmp_path):
    gp = gs.GPRegressor(method=Basis(features=waves)).fit(X, y + 7)
    np.testing.assert_allclose(gp.weights_.mean, [1, 0.5], atol=0.04)
    std = gp.predict(T, return_std=True, latent=True)[1]
    np.testing.assert_allclose(gp.sample_functions(3000)(T).std(0), std, rtol=0.1)
    gp.save(tmp_path / "model")
    twin = gs.load(tmp_path / "model", custom={"waves": waves})
    np.testing.assert_allclose(twin.predict(T, True), gp.predict(T, True))
    assert twin.method == gp.method_ == Basis(features=waves)
    with pytest.raises(gs.GaussureError, match="give the function a name, by def"):
        gs.GPRegressor(method=Basis(features=lambda X: X)).fit(X, y).save(tmp_path / "model")


@pytest.mark.parametrize("kind", ["sgpr", "fitc", "sor"])
def test_with_every_row_inducing_each_kind_is_exact_at_those_rows(kind):
    ours, exact = (
        held("Matern(1.5, 1, 1)", m).fit(X, y) for m in (f"Inducing(80, '{kind}')", "Exact")
    )
    np.testing.assert_allclose(ours.predict(X, True), exact.predict(X, True), atol=1e-8)
    assert ours.log_evidence_ == pytest.approx(exact.log_evidence_, abs=1e-7)


@pytest.mark.parametrize("kind", ["fitc", "sor"])
def test_kinds_agree_with_dense_algebra(kind):
    gp = held("RBF(0.7, 2)", f"Inducing(12, '{kind}')").fit(X, y)
    F, G = gp.features(X), gp.features(T)
    B = F @ F.T + np.diag(0.05 + (2 - (F**2).sum(1)) * (kind == "fitc"))
    prior = dense_kernel(T, T, 0.7, 2) if kind == "fitc" else G @ G.T
    mean, covariance = gp.predict(T, return_cov=True, latent=True)
    np.testing.assert_allclose(mean, G @ F.T @ np.linalg.solve(B, y), atol=1e-9)
    np.testing.assert_allclose(covariance, prior - G @ F.T @ np.linalg.solve(B, F @ G.T), atol=1e-9)
    assert gp.log_evidence_ == pytest.approx(log_density(y, B))


@pytest.mark.parametrize("method", ["Fourier", "Fastfood", "Inducing"])
def test_learning_the_basis_raises_the_evidence(method):
    fixed, learned = (
        gs.GPRegressor("RBF", f"{method}(8, learn={learn})").fit(X, y) for learn in (False, True)
    )
    assert learned.log_evidence_ > fixed.log_evidence_ + 1


@pytest.mark.parametrize("length", [1, 2, 16, 32, 512])
def test_the_fast_transform_is_hadamards(length):
    x = np.random.default_rng(0).normal(size=(3, 2, length))
    np.testing.assert_allclose(hadamard(torch.tensor(x)), x @ dense_hadamard(length), atol=1e-10)


@pytest.mark.parametrize("nu", [None, 0.5, 2.5])
@pytest.mark.parametrize("columns", [3, 100])
@pytest.mark.usefixtures("no_witness")
def test_fastfood_converges_to_the_kernel(nu, columns):
    X, y, _ = table(20, columns)
    lengthscale = np.linspace(1, 2, columns) * columns**0.5
    kernel = Matern(nu, lengthscale, 1.0) if nu else RBF(lengthscale, 1.0)
    F = held(kernel, "Fastfood(2000)").fit(X, y).features(X)
    np.testing.assert_allclose(F @ F.T, dense_kernel(X, X, lengthscale, 1, nu), atol=0.08)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": "RBF", "method": "Basis"}, "its kernel is Linear"),
        ({"method": "Basis(3)"}, "must be a function"),
        ({"method": Basis(features=lambda X: X[:, 0])}, r"and gave \(\d+,\)"),
        ({"method": Basis(features=lambda X: X * np.nan)}, "NaN"),
        ({"method": Basis(features=lambda X: np.tile(X, 5), degree=20)}, "limit is 20,000"),
        ({"kernel": "Deep(Linear)", "method": "Basis(degree=2)"}, "no features or degree"),
        ({"kernel": "Deep", "method": "Fourier(learn=True)"}, "only without one"),
        ({"kernel": "Periodic", "method": "Fastfood"}, "RBF and Matern"),
        ({"method": "Inducing(kind='dtc')"}, "'sgpr', 'fitc', 'sor'"),
    ],
)
def test_mistakes_name_the_cause(settings, message):
    with pytest.raises(gs.GaussureError, match=message):
        gs.GPRegressor(**settings).fit(X, y)
