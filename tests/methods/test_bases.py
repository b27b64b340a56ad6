"""Each basis against dense algebra on its own features, and against the exact GP."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import dense_kernel, held, log_density, table
from torch.overrides import TorchFunctionMode

import gaussure as gs
from gaussure.kernels import RBF, Matern
from gaussure.methods import _bounds as bounds
from gaussure.methods._bases.mercer import _cheapest
from gaussure.methods._bases.staged import Staged


@pytest.mark.parametrize("method", ["Fourier(30)", "Mercer(30)", "Inducing(30)"])
@pytest.mark.parametrize("columns", [1, 3])
def test_agrees_with_dense_algebra_on_its_own_features(method, columns):
    X, y, T = table(200, columns)
    random = np.random.default_rng(1)
    weight, known = random.uniform(0.2, 5, 200), random.uniform(0, 0.1, 200)
    gp = held("RBF(0.6, 2)", method).fit(X, y, sample_weight=weight, noise_variance=known)
    F, G = gp.features(X), gp.features(T)
    B = F @ F.T + np.diag(0.05 / weight + known)
    prior = G @ G.T if "Fourier" in method else dense_kernel(T, T, 0.6, 2)
    covariance = prior - G @ F.T @ np.linalg.solve(B, F @ G.T)

    mean, std = gp.predict(T, return_std=True, latent=True)
    np.testing.assert_allclose(mean, G @ F.T @ np.linalg.solve(B, y), atol=1e-9)
    np.testing.assert_allclose(std**2, np.diag(covariance), atol=1e-9)
    np.testing.assert_allclose(
        gp.predict(T, return_cov=True, latent=True)[1], covariance, atol=1e-9
    )
    assert gp.log_evidence_ == pytest.approx(log_density(y, B), abs=1e-8)


@pytest.mark.parametrize(
    ("kernel", "method", "ranks", "final"),
    [
        ("RBF([0.8, 1.5], 1)", "Mercer", (10, 60, 400), 1e-7),
        ("RBF([0.8, 1.5], 1)", "Inducing", (10, 40, 120), 2e-3),
        ("Matern(1.5, 1, 1)", "Inducing", (10, 40, 120), 1e-8),
        ("RBF([0.8, 1.5], 1)", "Fourier", (10, 100, 2000), 0.05),
        ("Matern(2.5, 1, 1)", "Fourier", (10, 100, 2000), 0.1),
    ],
)
@pytest.mark.usefixtures("no_witness")
def test_converges_to_exact(kernel, method, ranks, final):
    X, y, T = table()
    exact = np.array(held(kernel, "Exact").fit(X, y).predict(T, return_std=True))
    errors = [
        np.abs(held(kernel, f"{method}({r})").fit(X, y).predict(T, return_std=True) - exact).max()
        for r in ranks
    ]
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < final


@pytest.mark.parametrize("nu", [None, 0.5, 1.5, 2.5])
@pytest.mark.usefixtures("no_witness")
def test_fourier_spectrum_is_the_kernels(nu):
    X, y, _ = table(20, 3)
    kernel = Matern(nu, [1, 2, 3], 1.0) if nu else RBF([1, 2, 3], 1.0)
    F = held(kernel, "Fourier(2000)").fit(X, y).features(X)
    np.testing.assert_allclose(F @ F.T, dense_kernel(X, X, [1, 2, 3], 1, nu), atol=0.05)


def test_mercer_holds_where_its_first_function_underflows():
    X = np.append(np.random.default_rng(0).normal(size=400), [-8.5, 9])[:, None]
    gp = held("RBF(0.01, 1)", "Mercer(2000)").fit(X / 4, X[:, 0])
    F = gp.features(X / 4)
    assert np.linalg.eigvalsh(dense_kernel(X, X, 0.04, 1) - F @ F.T).min() > -1e-11
    assert F[-1] @ F[-1] == pytest.approx(1, abs=1e-11)
    np.testing.assert_allclose(gp.predict([[1e90]], return_std=True, latent=True), [[0], [1]])


def test_mercer_takes_constant_and_many_columns():
    X, y, _ = table(50, 40)
    X[:, 1:] = 3.0
    F = held("RBF(1, 1)", "Mercer(50)").fit(X, y).features(X)
    np.testing.assert_allclose(F @ F.T, dense_kernel(X, X, 1, 1), atol=1e-9)


@settings(max_examples=50)
@given(st.lists(st.floats(0.05, 9), min_size=1, max_size=3), st.integers(1, 14))
def test_mercer_keeps_the_largest_eigenvalues(cost, rank):
    every = np.array(list(itertools.product(range(rank), repeat=len(cost))))
    orders = _cheapest(np.array(cost), rank)
    assert len(set(map(tuple, orders))) == rank
    np.testing.assert_allclose(orders @ cost, np.sort(every @ cost)[:rank])


def test_pivots_find_a_row_that_no_sample_holds():
    X, y, _ = table(60_000, 1)
    X[[7, 31_001, 50_003], 0] = 40, -60, 90
    F = held("RBF(1, 1)", "Inducing(40)").fit(X, y).features(X)
    assert (1 - (F**2).sum(1)).max() < 1e-6


@pytest.mark.parametrize(
    ("method", "columns", "lengthscale", "noise", "staged"),
    [
        ("Inducing(260)", 6, 2.5, 0.1, True),
        ("Inducing(260)", 3, 1.5, 1e-6, None),
        ("Mercer(260)", 3, 1.5, 0.1, False),
    ],
)
@pytest.mark.usefixtures("no_witness")
def test_wide_sums_keep_within_the_certificates_rounding(
    method, columns, lengthscale, noise, staged, monkeypatch
):
    """Whitening all of these sums afterwards would not."""
    used, rest = [], Staged.rest.fget
    monkeypatch.setattr(Staged, "rest", property(lambda self: used.append(self) or rest(self)))
    X, y, _ = table(4400, columns)
    weight = np.random.default_rng(1).uniform(0.2, 5, len(y))
    gp = held(f"RBF({lengthscale}, 1)", method, noise).fit(X, y, sample_weight=weight)
    F = np.vstack([gp.features(part) for part in np.array_split(X, 8)])
    stats = gp._fitted_state.fits[0].lead.posterior.stats
    error = stats.gram.cpu().numpy() - F.T * (weight / noise) @ F
    assert max(abs(error.trace()), np.linalg.norm(error, 2)) < bounds.rounding(stats) / 4
    np.testing.assert_allclose(stats.projection.cpu(), (y * weight / noise) @ F, atol=1e-9 / noise)
    assert staged in (None, bool(used))


class Largest(TorchFunctionMode):
    size = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.parametrize("method", ["Fourier(64)", "Mercer(64)", "Inducing(64)"])
def test_no_matrix_grows_with_rows_times_rank(method):
    X, y, _ = table(100_000, 1)
    settings = {"training": gs.Training(epochs=1), "device": "cpu"}
    with Largest() as largest:
        gs.GPRegressor("RBF(0.5)", method, **settings).fit(X, y).predict(X, return_std=True)
    assert 100_000 <= largest.size < 100_000 * 64 / 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": "Matern", "method": "Mercer"}, "RBF kernel only.*Inducing"),
        ({"kernel": "Deep(Matern())", "method": "Mercer"}, "RBF kernel only"),
        ({"method": "Fourier", "likelihood": "Gaussian(Fixed(0))"}, "noise above zero.*Exact"),
        ({"method": "Fourier(rank=10000000)"}, "GB of memory"),
    ],
)
def test_a_pair_that_cannot_work_is_refused(settings, message):
    with pytest.raises(gs.GaussureError, match=message):
        gs.GPRegressor(**settings).fit(*table()[:2])
