"""Kronecker, Toeplitz and Kiss against dense algebra."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import dense_kernel, held, kl_divergence, log_density

import gaussure as gs
from gaussure._core import iterative as _iterative
from gaussure._core.data import ColumnMetadata, Data, Rows
from gaussure._core.parameters import Scales
from gaussure._core.vector import ParameterVector
from gaussure.kernels._base import Binding
from gaussure.methods import Exact, Kiss, Kronecker, Toeplitz
from gaussure.methods._base import Prior
from gaussure.methods._grids import cells, kiss, structure

PRODUCT = "Matern(1.5, 0.7, 2, columns=0) * Periodic(3, 1, 1, columns=1) * RBF(2, 1, columns=1)"
SEASON = "RBF(9, 2) + Periodic(1.7, 1, 1) + Matern(0.5, 0.4, 0.3)"
PAIRS = [("Kronecker", PRODUCT, (9, 7)), ("Kronecker", "RBF(0.8, 2)", (5, 4, 3))]
PAIRS += [("Toeplitz", SEASON, (60,)), ("Toeplitz", "RBF(0.3, 2)", (400,))]


def grid(shape, seed=0, even=False, missing=0.0, repeated=0):
    """Shuffled rows on a grid, their targets, and points on and off it."""
    random = np.random.default_rng(seed)
    axes = [0.25 * np.arange(n) if even else np.sort(random.uniform(0, 4, n)) for n in shape]
    X = np.stack(np.meshgrid(*axes), -1).reshape(-1, len(shape))
    X = random.permutation(X)[int(missing * len(X)) :]
    X = np.vstack([X, X[:repeated]])
    T = np.vstack([X[:3], random.uniform(-2, 6, (9, len(shape)))])
    return X, np.sin(2 * X[:, 0]) + 0.3 * X[:, -1] ** 0.5 + 0.2 * random.normal(size=len(X)), T


def value_and_gradient(kernel, method, X, y, weight=None):
    batch = Data(*(torch.tensor(a) for a in (X, y, weight) if a is not None))
    scales = Scales(batch.X.new_ones(X.shape[1]), 1.0, 0.05)
    kernel = held(kernel, "Exact").fit(X[:5], y[:5]).kernel_
    kernel = kernel._bound(Binding(batch.X, ColumnMetadata(), 0, False))._started(scales)
    parameters = ParameterVector(
        Prior(kernel, gs.likelihoods.Gaussian()._started(scales).variance), "cpu"
    )
    value = method._objective(parameters.live, Rows(batch), 0)()
    return float(value), parameters.gradient().numpy()


@settings(max_examples=40)
@given(
    st.sampled_from(PAIRS),
    st.integers(0, 999),
    st.sampled_from([0, 0.3]),
    st.booleans(),
    st.integers(0, 3),
)
def test_structure_gives_the_exact_gp(pair, seed, missing, weighted, repeated):
    method, kernel, shape = pair
    X, y, T = grid(shape, seed, method == "Toeplitz", missing, repeated)
    weight = np.random.default_rng(seed).uniform(0.5, 2, len(y)) if weighted else None
    ours, exact = (held(kernel, m).fit(X, y, weight) for m in (method, "Exact"))
    assert ours.log_evidence_ == pytest.approx(exact.log_evidence_, abs=1e-7)
    assert ours.certificate_.kind == "exact"
    np.testing.assert_allclose(ours.predict(T, True), exact.predict(T, True), atol=1e-8)
    covariances = [gp.predict(T, return_cov=True)[1] for gp in (ours, exact)]
    np.testing.assert_allclose(*covariances, atol=1e-8)
    methods = {"Toeplitz": Toeplitz(), "Kronecker": Kronecker()}[method], Exact()
    gradients = [value_and_gradient(kernel, m, X, y, weight)[1] for m in methods]
    np.testing.assert_allclose(*gradients, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("method", "kernel", "shape"), [(Kronecker(), PRODUCT, (30, 20)), (Toeplitz(), SEASON, (600,))]
)
def test_iterative_solves_agree_and_say_what_is_estimated(monkeypatch, method, kernel, shape):
    for limit in "TRAINING_WORK", "FINAL_WORK", "_MAX_FACTORED":
        monkeypatch.setattr(cells, limit, 0)
    X, y, T = grid(shape, even=True, missing=0.2)
    ours, exact = (held(kernel, m).fit(X, y) for m in (method, "Exact"))
    np.testing.assert_allclose(ours.predict(T, True), exact.predict(T, True), atol=1e-6)
    error = ours._fitted_state.fits[0].lead.posterior.error
    assert 0 < abs(ours.log_evidence_ - exact.log_evidence_) < 4 * error < 8
    assert "stochastic estimate" in str(ours.certificate_)
    assert ours.certificate_.log_evidence is None
    gradients = [value_and_gradient(kernel, m, X, y)[1] for m in (method, Exact())]
    np.testing.assert_allclose(*gradients, rtol=0.1, atol=2)


def test_the_gap_brackets_the_quadratic_form(monkeypatch):
    X, y, _ = grid((80,))
    A = dense_kernel(X, X, 0.3, 1.0) + 0.01 * np.eye(80)
    exact, (A, b) = y @ np.linalg.solve(A, y), (torch.tensor(A), torch.tensor(y[None]))
    for gap in 100, 1, 1e-4:
        iterated = _iterative.conjugate_gradients(
            lambda v: v @ A, b, torch.full_like(b[0], 0.01), gap
        )
        x = iterated.checked()[0]
        lower = float(2 * b[0] @ x - x @ A @ x)
        assert lower <= exact <= lower + float(iterated.gap) <= lower + gap
    monkeypatch.setattr(_iterative, "MAX_ITERATIONS", 2)
    with pytest.warns(gs.ApproximationWarning, match="stopped after 2 steps"):
        _iterative.conjugate_gradients(lambda v: v @ A, b, b[0] * 0 + 0.01, 1e-4).checked()


def interpolated(X, size):
    """The nodes, and Keys's cubic convolution weights written out in full."""
    nodes, W = [], np.ones((len(X), 1))
    for x in X.T:
        step = np.ptp(x) / (size - 3)
        nodes.append(x.min() + step * np.arange(-1, size - 1))
        s = np.abs(x[:, None] - nodes[-1]) / step
        w = np.where(
            s < 1, 1.5 * s**3 - 2.5 * s**2 + 1, (s < 2) * (2 - 4 * s + 2.5 * s**2 - s**3 / 2)
        )
        W = (W[:, :, None] * w[:, None]).reshape(len(X), -1)
    return np.stack(np.meshgrid(*nodes, indexing="ij"), -1).reshape(-1, X.shape[1]), W


@pytest.mark.parametrize("iterative", [False, True])
@pytest.mark.parametrize(("columns", "size", "length"), [(1, 90, 0.06), (2, 22, 0.3)])
def test_kiss_is_the_interpolated_gp(monkeypatch, iterative, columns, size, length):
    if iterative:
        monkeypatch.setattr(kiss, "LOW_RANK", 10)
    random = np.random.default_rng(0)
    X, T = random.uniform(0, 4, (300, columns)), random.uniform(-0.5, 4.5, (15, columns))
    y, weight = np.sin(5 * X[:, 0]) + 0.2 * random.normal(size=300), random.uniform(1, 2, 300)
    gp = held(f"RBF({length}, 2)", Kiss(size)).fit(X, y, weight)

    nodes, W = interpolated(X, size)
    A = W @ dense_kernel(nodes, nodes, length, 2) @ W.T + np.diag(0.05 / weight)
    cross = dense_kernel(T, nodes, length, 2) @ W.T
    covariance = dense_kernel(T, T, length, 2) - cross @ np.linalg.solve(A, cross.T)
    mean, ours = gp.predict(T, return_cov=True, latent=True)
    np.testing.assert_allclose(mean, cross @ np.linalg.solve(A, y), atol=1e-4)
    np.testing.assert_allclose(ours, covariance, atol=1e-5)
    draws = gp.sample_functions(60)(T)
    assert np.std((draws - mean) / np.diag(covariance) ** 0.5) == pytest.approx(1, abs=0.12)
    if iterative:
        error = gp._fitted_state.fits[0].lead.posterior.error
        assert abs(gp.log_evidence_ - log_density(y, A)) < 4 * error < 25
        if columns == 1:  # With two, the certificate's iterations take seconds.
            assert "stochastic estimate" in gp.certificate_.reason
    else:
        assert gp.log_evidence_ == pytest.approx(log_density(y, A), abs=1e-4)
        exact = dense_kernel(X, X, length, 2) + np.diag(0.05 / weight)
        assert kl_divergence(exact, A) <= gp.certificate_.kl < 1.1 * kl_divergence(exact, A)


def test_both_forms_of_kiss_have_one_gradient(monkeypatch):
    X, y, _ = grid((2000,))
    factored = value_and_gradient("RBF(0.03, 2)", Kiss(300), X, y)
    monkeypatch.setattr(kiss, "LOW_RANK", 10)
    iterated = value_and_gradient("RBF(0.03, 2)", Kiss(300), X, y)
    assert iterated[0] == pytest.approx(factored[0], abs=8)
    np.testing.assert_allclose(iterated[1], factored[1], rtol=0.05, atol=3)


@pytest.mark.parametrize("method", ["Toeplitz", "Kiss(4000)"])
def test_a_long_series_with_a_short_length_scale_is_found(method, tmp_path):
    random, t = np.random.default_rng(0), np.arange(8000.0)
    f = np.convolve(random.normal(size=8060), np.exp(-((np.arange(-30, 31) / 6) ** 2)), "valid")
    known = t % 400 != 7
    gp = gs.GPRegressor("RBF", method).fit(
        t[known, None], (f + 0.3 * random.normal(size=8000))[known]
    )
    assert gp.kernel_.lengthscale[0] == pytest.approx(6, rel=0.05)
    assert gp.likelihood_.variance == pytest.approx(0.09, rel=0.1)
    gp.save(tmp_path / "model")
    mean, std = gs.load(tmp_path / "model").predict(t[~known, None], True, latent=True)
    assert 0.5 < np.std((mean - f[~known]) / std) < 1.5


def test_steps_are_found_in_timestamps_and_float32():
    steps = np.delete(np.arange(300), [5, 6, 100])
    for t in 1.7e18 + 6e10 * steps, (0.1 * steps).astype(np.float32):
        gp = gs.GPRegressor("RBF", "Toeplitz", average=False).fit(t[:, None], np.sin(steps / 9))
        assert len(gp._fitted_state.fits[0].lead.posterior.field.alpha) == 300


@pytest.mark.parametrize(
    ("kernel", "method", "shape", "cause"),
    [
        ("Matern", "Kronecker", (6, 6), "product over columns"),
        ("RBF(columns=0) + RBF(columns=1)", "Kronecker", (6, 6), "product over columns"),
        ("Linear + RBF", "Toeplitz", (30,), "stationary"),
        ("RBF", "Toeplitz", (6, 6), "one evenly spaced column"),
        ("Deep", "Kronecker", (6, 6), "use method Kiss"),
        ("RBF", "Kiss", (2,) * 5, "at most 4 columns"),
        ("RBF", "Kiss([9, 9, 9])", (6, 6), "3 sizes for 2 columns"),
        ("RBF", "Kiss(2000000)", (6, 6), "smaller grid"),
    ],
)
def test_what_cannot_work_is_refused(kernel, method, shape, cause):
    with pytest.raises(gs.GaussureError, match=cause):
        gs.GPRegressor(kernel, method).fit(*grid(shape, even=True)[:2])


@pytest.mark.parametrize(("method", "columns"), [("Toeplitz", 1), ("Kronecker", 2)])
def test_scattered_rows_are_refused(method, columns):
    X = np.random.default_rng(0).normal(size=(50, columns))
    with pytest.raises(gs.GaussureError, match="use method Kiss"):
        gs.GPRegressor("RBF", method).fit(X, X[:, 0])


class Bump(gs.kernels.Kernel):
    """RBF, but for one pair of columns' values at which it is neither a product nor stationary."""

    height: float = 0.0

    def gram(self, a, b):
        near = [(-50 * (x - 2).square().sum(1)).exp() for x in (a, b)]
        return (-torch.cdist(a, b).square() / 2).exp() + self.height * near[0][:, None] * near[1]


@pytest.mark.parametrize(
    "kernel",
    [
        *(f"Matern({nu}, 0.05, 1.0)" for nu in (0.5, 1.5, 2.5)),
        "RationalQuadratic(0.05, 1, 1e3)",
        "RBF(0.05, 1) + RBF(0.02, 1)",
        "RBF(0.05, 1, columns=0) + RBF(0.05, 1, columns=1)",
        Bump(1e-3),
    ],
)
def test_kronecker_refuses_a_kernel_that_is_a_product_only_at_most_cells(kernel):
    X, y, _ = grid((100, 12), even=True)
    with pytest.raises(gs.GaussureError, match="product over columns"):
        held(kernel, "Kronecker").fit(X, y)


@pytest.mark.parametrize(
    ("kernel", "method"),
    [
        ("(RBF(1, 1, columns=0) + Linear(1, columns=0) + Constant(1)) * RBF(1, 1)", "Kronecker"),
        ("SpectralMixture(1) * Periodic(2, 1, 1)", "Kronecker"),
        (Bump(), "Kronecker"),
        (Bump(), "Toeplitz"),
    ],
)
def test_kernels_that_have_the_structure_are_exact(kernel, method):
    X, y, _ = grid((12, 9) if method == "Kronecker" else (70,), even=True)
    certificate, exact = (
        held(kernel, method).fit(X, y).certificate_,
        held(kernel, "Exact").fit(X, y),
    )
    assert certificate.kind == "exact"
    assert certificate.log_evidence[0] == pytest.approx(exact.log_evidence_, abs=1e-7)


def test_a_users_kernel_is_called_exact_only_if_every_pair_of_cells_is_checked(monkeypatch):
    X, y, _ = grid((70,), even=True)
    with pytest.raises(gs.GaussureError, match="stationary"):
        held(Bump(1e-3), "Toeplitz").fit(X, y)
    monkeypatch.setattr(structure, "_PAIRS", 1000)
    assert held(Bump(), "Toeplitz").fit(X, y).certificate_.kind == "none"


def test_rows_that_toeplitz_moves_get_a_bound_which_updates_keep():
    random = np.random.default_rng(0)
    X = 20_000 + np.arange(80.0)[:, None] + random.uniform(-2e-4, 2e-4, (80, 1))
    y, gp = np.sin(X[:, 0] / 2), held("RBF(4, 1)", "Toeplitz", 1e-4)
    for rows in slice(60), slice(60, 80):
        certificate = gp.partial_fit(X[rows], y[rows]).certificate_
        exact = held("RBF(4, 1)", "Exact", 1e-4).fit(X[: rows.stop], y[: rows.stop]).log_evidence_
        assert certificate.kind == "bound"
        assert certificate.log_evidence[0] < exact < certificate.log_evidence[1]
        assert abs(exact - gp.log_evidence_) > 1e-4
    assert gp.partial_fit([[20_003.37]], [0.0]).certificate_.kind == "none"
    hours = 20_000 + np.arange(80.0)[:, None] / 24
    assert gp.fit(hours, y).certificate_.kind == "exact"


@pytest.mark.parametrize("method", ["Toeplitz", "Neighbors"])
def test_a_pause_in_the_middle_of_a_sound_does_not_make_all_of_it_noise(method):
    t = np.arange(20_000.0)
    sound = np.sin(0.3 * t + 3 * np.sin(t / 90)) * np.clip(np.abs(t - 10_000) / 300 - 1, 0, 1)
    y = sound + np.random.default_rng(0).normal(0, 0.1, len(t))
    gp = gs.GPRegressor("RBF", method).fit(t[:, None], y)
    assert np.std(gp.predict(t[::50, None]) - sound[::50]) < 0.06
