"""Correlated outputs and observed derivatives, against dense algebra."""

import numpy as np
import pytest

import gaussure as gs
from gaussure import kernels

RANDOM = np.random.default_rng(0)
X, T = RANDOM.uniform(0, 3, (14, 2)), RANDOM.uniform(0, 3, (5, 2))
METHODS = pytest.mark.parametrize(("method", "error"), [("Exact", 1e-8), ("Inducing(60)", 1e-5)])


@METHODS
def test_coregional_is_the_dense_gp_before_and_after_an_update(method, error):
    Y = np.sin(X[:, :1]) * [1, -2] + 0.1 * X
    Y[::3, 0] = Y[1::3, 1] = np.nan
    base = kernels.RBF(1.2, 1)
    kernel = kernels.Coregional(base, 1, [1, 4], [[3], [0.25]], 1e-30, [1, 2])
    gp = gs.GPRegressor(kernel, method, "Gaussian(0.01)", mean="zero", optimize=False)
    W = np.array([4 / 3, -15 / 8])
    sizes = np.array([1, 2]) / np.sqrt(1 + W**2)
    B, seen = (np.outer(W, W) + np.eye(2)) * np.outer(sizes, sizes), ~np.isnan(Y.ravel())
    inverse = np.linalg.inv((np.kron(base(X), B) + np.diag([0.01, 0.02] * 14))[seen][:, seen])
    cross, y = np.kron(base(T, X), B)[:, seen], Y.ravel()[seen]
    if method == "Exact":
        gp.fit(X[:9], Y[:9]).partial_fit(X[9:], Y[9:])
        A, row_of = np.linalg.inv(inverse), np.flatnonzero(seen) // 2
        left_out = gp.loo()
        for j, row in enumerate(row_of):  # A row's other target is left out with it.
            rest = row_of != row
            gain = np.linalg.solve(A[rest][:, rest], A[rest, j])
            found = left_out.mean.ravel()[seen][j], left_out.std.ravel()[seen][j] ** 2
            assert found == pytest.approx((gain @ y[rest], A[j, j] - gain @ A[rest, j]), abs=error)
    else:
        assert gp.fit(X, Y).certificate_[0].kl < 1e-3
    mean, std = gp.predict(T, True, latent=True)
    joint = np.kron(base(T), B) - cross @ inverse @ cross.T
    np.testing.assert_allclose(mean.ravel(), cross @ inverse @ y, atol=error)
    if method == "Exact":
        np.testing.assert_allclose(std.ravel() ** 2, joint.diagonal(), atol=error)
        draws = gp.sample_functions(500)([[9, 9]])[:, 0]
        np.testing.assert_allclose(np.cov(draws.T), B, rtol=0.25)


@pytest.mark.parametrize(
    "kernel",
    [
        kernels.RBF([1, 2], 2),
        kernels.Periodic(5, 1.5, 1) + kernels.Polynomial(2, 3, 1, 1, 0.0),
        kernels.Matern(2.5, 1.5, 1) * kernels.RationalQuadratic(2, 1, 1.5, columns=0),
        kernels.RBF(1, 1) + kernels.Linear(0.5, 0.0) + kernels.Constant(2),
    ],
)
def test_gradients_give_the_gp_of_differences(kernel):
    y, G = np.sin(X).sum(1), np.cos(X)
    G[::2, 1], h = np.nan, 1e-4
    gp = gs.GPRegressor(kernel, "Exact", "Gaussian(0.1)", mean="zero", optimize=False)
    points = np.concatenate([X, *(X + h * side * e for e in np.eye(2) for side in (1, -1))])
    takes = np.kron([[2 * h, 0, 0, 0, 0], [0, 1, -1, 0, 0], [0, 0, 0, 1, -1]], np.eye(14)) / (2 * h)
    takes, z = takes[seen := ~np.isnan(z := np.r_[y, G.T.ravel()])], z[seen]
    weights = np.linalg.solve(takes @ kernel(points) @ takes.T + 0.1 * np.eye(len(z)), z)
    expected = kernel(T, points) @ takes.T @ weights
    np.testing.assert_allclose(gp.fit(X, y, gradients=G).predict(T), expected, atol=2e-6)
    draws = gp.sample_functions(300)(T)
    np.testing.assert_allclose(draws.std(0), gp.predict(T, True, latent=True)[1], rtol=0.25)


def test_gradients_of_an_rbf_agree_with_its_formulas():
    x, t = np.linspace(0, 3, 6), np.array([0.4, 3.5])
    gap, far = x[:, None] - x, t[:, None] - x
    k, cross = np.exp(-(gap**2) / 2), np.exp(-(far**2) / 2)
    A = np.block([[k, gap * k], [-gap * k, (1 - gap**2) * k]]) + 0.01 * np.eye(12)
    cross = np.c_[cross, far * cross]
    gp = gs.GPRegressor("RBF(1, 1)", "Exact", "Gaussian(0.01)", mean="zero", optimize=False)
    mean, std = gp.fit(x[:, None], np.sin(x), gradients=np.cos(x)).predict(t[:, None], True)
    np.testing.assert_allclose(
        mean, cross @ np.linalg.solve(A, np.r_[np.sin(x), np.cos(x)]), atol=1e-8
    )
    np.testing.assert_allclose(
        std**2, 1.01 - (cross @ np.linalg.solve(A, cross.T)).diagonal(), atol=1e-8
    )


def test_bad_gradients_are_refused():
    with pytest.raises(gs.GaussureError, match="smooth enough"):
        gs.GPRegressor("Matern(0.5)").fit(X, X[:, 0], gradients=X)
    with pytest.raises(gs.GaussureError, match=r"shape \(14, 1\)"):
        gs.GPRegressor().fit(X, X[:, 0], gradients=X[:, :1])


def test_the_default_learns_a_costly_output_from_a_cheap_one():
    def costly(x):
        return (6 * x - 2) ** 2 * np.sin(12 * x - 4)

    x, t = np.linspace(0, 1, 11), np.linspace(0, 1, 50)
    Y = np.c_[costly(x) / 2 + 10 * x, costly(x)]
    Y[[1, 2, 3, 5, 7, 8, 9], 1] = np.nan
    assert (
        np.abs(gs.GPRegressor().fit(x[:, None], Y).predict(t[:, None])[:, 1] - costly(t)).mean()
        < 0.4
    )


def test_exact_derivatives_leave_the_noise_of_the_values_as_it_is():
    random = np.random.default_rng(1)
    X, noise = random.uniform(0, 3, (30, 2)), 0.1 * random.normal(size=30)
    y = np.sin(2 * X[:, 0]) + X[:, 1] + noise
    slopes = np.c_[2 * np.cos(2 * X[:, 0]), np.ones(30)]
    for unit in [1, 1], [1e-6, 1]:
        gp = gs.GPRegressor(average=False).fit(X * unit, y, gradients=slopes / unit)
        assert gp.likelihood_.variance**0.5 == pytest.approx(noise.std(), rel=0.15)
