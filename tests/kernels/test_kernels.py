"""Each kernel against an oracle, and through every method that takes it."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.gaussian_process import kernels as sk
from sklearn.metrics.pairwise import haversine_distances, laplacian_kernel
from support import QUICK, held, kl_divergence, table, truth

import gaussure as gs
from gaussure.kernels import (
    RBF,
    Constant,
    Deep,
    InfiniteNetwork,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    Polynomial,
    RationalQuadratic,
    SpectralMixture,
    Sphere,
)

X, y, T = table(100)
MIXTURE = SpectralMixture(2, [[0.1, 0.3], [0.4, 0.05]], [[1, 2], [3, 1.5]], [0.7, 0.4])
STATIONARY = [
    RationalQuadratic([1, 2], 1.2, alpha=0.7),
    Periodic([3, 5], 1.2, 0.8),
    Laplacian([8, 12], 1.2),
    MIXTURE,
    Constant(0.5) + RBF(1, 1, columns=0) * Periodic(2.5, 1, 0.9, columns=[1]),
    (RBF(2, 0.5) + Matern(1.5, 1, 0.5, columns=1)) * RationalQuadratic(2, 1, 1),
]
OTHERS = [
    Linear([0.5, 2]),
    Polynomial(3, [2, 3], 0.4, 1.5, centre=[0.1, -1]),
    InfiniteNetwork("relu", 3, 1, 1, 0.5, 2),
    InfiniteNetwork("erf", 2, 1, 1, 0.5, 2),
    Linear(0.3, columns=1) + Linear(1, columns=0) * RBF(1, 1),
]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (RationalQuadratic(0.8, 2, alpha=0.3), 2 * sk.RationalQuadratic(0.8, 0.3)),
        (Periodic(1.7, 0.6, 2), 2 * sk.ExpSineSquared(0.6, 1.7)),
        (Linear(3), 3 * sk.DotProduct(0)),
        (Polynomial(3, 1, 2, offset=4), 2 * sk.DotProduct(2) ** 3),
        ((Constant(2) + RBF(1, 1)) * Matern(1.5, 2, 1), (2 + sk.RBF(1)) * sk.Matern(2, nu=1.5)),
    ],
    ids=repr,
)
def test_agrees_with_scikit_learn(ours, theirs):
    np.testing.assert_allclose(ours(X[:, :1], T[:, :1]), theirs(X[:, :1], T[:, :1]), atol=1e-12)


@pytest.mark.parametrize("rows", [5, 300], ids=["by torch", "by loops"])
def test_the_laplacian_is_scikit_learns(rows):
    A, B = np.random.default_rng(0).normal(size=(2, rows, 3))
    lengths = np.array([1, 2, 0.5])
    expected = 1.5 * laplacian_kernel(A / lengths, B[1:] / lengths, gamma=1)
    np.testing.assert_allclose(Laplacian(lengths, 1.5)(A, B[1:]), expected, rtol=1e-12)


def test_the_spectral_mixture_is_its_formula():
    gap = (X[:, None] - T)[:, :, None]
    terms = np.exp(-0.5 * (gap / MIXTURE.lengthscale) ** 2) * np.cos(
        2 * np.pi * gap * MIXTURE.frequency
    )
    np.testing.assert_allclose(MIXTURE(X, T), terms.prod(-1) @ MIXTURE.variance, atol=1e-12)


@pytest.mark.parametrize("activation", ["relu", "erf"])
@pytest.mark.parametrize("depth", [1, 3])
def test_the_infinite_network_is_a_wide_random_one(activation, depth):
    random, width, estimates = np.random.default_rng(0), 1000, []
    for _ in range(30):
        h, spread = (X[:6] - 0.2) / [1, 2], 1
        for _ in range(depth):
            h = spread * h @ random.normal(size=(h.shape[1], width)) + 0.5 * random.normal(
                size=width
            )
            h, spread = (
                np.maximum(h, 0) if activation == "relu" else special.erf(h),
                np.sqrt(1.8 / width),
            )
        estimates.append(3 * h @ h.T / width)
    kernel = InfiniteNetwork(activation, depth, [1, 2], 3, bias=0.25, gain=1.8, centre=0.2)
    np.testing.assert_allclose(kernel(X[:6]), np.mean(estimates, 0), rtol=0.06, atol=0.02)


def test_sphere_measures_kilometres_across_the_date_line_and_poles():
    places = np.array(
        [[179.9, 10], [-179.9, 10], [0, 89.9], [180, 89.9], [2.35, 48.86], [-0.13, 51.5]]
    )
    arcs = haversine_distances(np.radians(places[:, ::-1]))
    expected = np.exp(-2 * 6371.0088 * np.sin(arcs / 2) / 5000)
    np.testing.assert_allclose(Sphere(Matern(0.5, 5000))(places), expected, atol=1e-12)


@pytest.mark.parametrize("method", ["Exact", "Mercer(100)", "Fourier(200)"])
def test_sphere_fits_one_length_scale(method):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"lat": random.uniform(-60, 60, 200), "lon": random.uniform(-180, 180, 200)}
    )
    field = np.cos(np.radians(frame["lat"])) * np.sin(np.radians(2 * frame["lon"]))
    gp = gs.GPRegressor("Sphere(RBF(), columns=['lon', 'lat'])", method)
    gp.fit(frame, field + 0.05 * random.normal(size=200))
    assert 2000 < gp.kernel_.base.lengthscale < 20_000
    assert gs.metrics.rmse(field, gp.predict(frame)) < 0.04


@pytest.mark.parametrize("kernel", STATIONARY, ids=repr)
def test_fourier_features_converge_to_the_kernel(kernel):
    F = held(kernel, "Fourier(1000)").fit(X, y).features(X)
    np.testing.assert_allclose(F @ F.T, kernel(X), atol=0.17)
    np.testing.assert_allclose((F**2).sum(1), np.diag(kernel(X)))


PAIRS = [(k, m) for k in STATIONARY + OTHERS for m in ("Exact", "Inducing(25)")]
PAIRS += [(kernel, "Fourier(50)") for kernel in STATIONARY]


@pytest.mark.filterwarnings("ignore:The prior basis")
@pytest.mark.parametrize(("kernel", "method"), PAIRS, ids=repr)
def test_trains_certifies_samples_and_saves(kernel, method, tmp_path):
    start = held(kernel, method).fit(X, y)
    gp = held(kernel, method, optimize=True, training=gs.Training(epochs=8)).fit(X, y)
    assert gp.log_evidence_ > start.log_evidence_

    F, noise = gp.features(X), gp.likelihood_.variance * np.eye(len(X))
    assert kl_divergence(gp.kernel_(X) + noise, F @ F.T + noise) <= gp.certificate_.kl + 1e-9

    mean, std = start.predict(T[:6], return_std=True, latent=True)
    values = start.sample_functions(2000)(T[:6])
    assert np.all(np.abs(values.mean(0) - mean) < 0.1 * std)
    np.testing.assert_allclose(values.std(0), std, rtol=0.25)

    gp.save(tmp_path / "model")
    pasted = held(repr(gp.kernel_), method, gp.likelihood_.variance).fit(X, y)
    np.testing.assert_allclose(
        gs.load(tmp_path / "model").predict(T, True), gp.predict(T, True), atol=1e-9
    )
    np.testing.assert_allclose(pasted.predict(T, True), gp.predict(T, True), atol=1e-6)


def test_draws_say_where_their_basis_falls_short():
    f = held(Linear(1) * RBF(1, 1), "Exact").fit(X, y).sample_functions(2)
    with pytest.warns(gs.ApproximationWarning, match="misses over 1%"):
        f([[50, 50]])


def test_prior_samples_have_the_kernels_covariance():
    np.testing.assert_allclose(np.cov(MIXTURE.sample(T[:5], 20_000).T), MIXTURE(T[:5]), atol=0.04)


def test_columns_by_name_follow_the_table():
    frame = pd.DataFrame({"junk": y[::-1], "b": X[:, 1], "a": X[:, 0]})
    gp = gs.GPRegressor("RBF(columns='A') + Linear(columns=['b'])", mean="zero", average=False).fit(
        frame, y
    )
    assert "columns=['A']) + Linear(" in repr(gp.kernel_)
    assert gs.metrics.rmse(truth(X), gp.predict(frame.assign(junk=0))) < 0.04
    again = held(gp.kernel_, "Exact", gp.likelihood_.variance)
    np.testing.assert_allclose(again.fit(frame[["a", "b"]], y).predict(frame), gp.predict(frame))


@pytest.mark.parametrize("method", ["Exact", "Fourier(40)", "Inducing(30)"])
@pytest.mark.parametrize(
    "kernel",
    [
        Deep(dim=2, columns=0) + RBF(columns=1),
        Deep(SpectralMixture(2), dim=2),
        Deep(RBF(columns=0) * Periodic(columns=1), dim=2),
    ],
    ids=repr,
)
def test_networks_combine_with_other_kernels(kernel, method, tmp_path):
    gp = gs.GPRegressor(kernel, method, training=gs.Training(epochs=50)).fit(X, y)
    assert gs.metrics.rmse(truth(X), gp.predict(X)) < 0.25
    gp.save(tmp_path / "model")
    np.testing.assert_allclose(gs.load(tmp_path / "model").predict(T), gp.predict(T), atol=1e-9)
    twin = gs.GPRegressor(gp.kernel_, method, gp.likelihood_, optimize=False).fit(X, y)
    np.testing.assert_allclose(twin.predict(T), gp.predict(T), atol=1e-6)


@pytest.mark.parametrize("kernel", ["Linear + Periodic", "SpectralMixture(4)"])
@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (1.7e9, 604_800)])
def test_a_trend_and_an_unknown_season_carry_on(kernel, origin, unit):
    week = np.arange(7 * 52.0)
    angle = 2 * np.pi * week / 52.18
    series = 50 + 0.06 * week + 5 * np.sin(angle) + 2 * np.cos(2 * angle)
    time = origin + unit * week[:, None]
    noisy = series + np.random.default_rng(0).normal(size=len(week))
    gp = gs.GPRegressor(kernel).fit(time[:-52], noisy[:-52])
    assert gs.metrics.rmse(series[-52:], gp.predict(time[-52:])) < 0.8


@pytest.mark.parametrize(
    "kernel", ["Periodic", "SpectralMixture", "Linear", "Polynomial", "InfiniteNetwork"]
)
@pytest.mark.parametrize("rows", [1, 3, 30])
def test_few_rows_and_constant_columns(kernel, rows):
    gp = gs.GPRegressor(kernel, training=QUICK).fit(X[:rows] * [1, 0], y[:rows])
    assert np.isfinite(gp.predict(T, return_std=True)).all()


@pytest.mark.parametrize(
    ("kernel", "method", "message"),
    [
        ("RBF + Linear", "Fourier", "stationary.*Inducing and Exact"),
        ("RBF + RBF", "Mercer", "RBF kernel only"),
        ("RBF(columns='a')", "auto", "X has no column names"),
        ("RBF(columns=[0, 2])", "auto", "reaches past the 2 columns"),
        ("RBF(columns=[])", "auto", "names or positions"),
        ("2 * RBF", "auto", r"Constant\(2\)"),
        ("RBF + Fixed(1)", "auto", "Only kernels combine"),
        ("Sphere(columns=0)", "auto", "reads two columns"),
        ("Sphere(Linear)", "auto", "Sphere takes"),
        ("Deep(Sphere)", "auto", "base kernel"),
        ("Linear(centre=[1, 2, 3])", "auto", "3 numbers for 2 columns"),
        ("SpectralMixture(2, frequency=[1, 2, 3])", "auto", r"need \(2, 2\)"),
    ],
)
def test_mistakes_name_the_cause(kernel, method, message):
    with pytest.raises(gs.GaussureError, match=message):
        gs.GPRegressor(kernel, method).fit(X, y)


def test_swapped_coordinates_are_refused():
    with pytest.raises(gs.GaussureError, match="longitude, then latitude"):
        Sphere()([[40, -105]])


def test_a_log_scaling_takes_only_skewed_columns_that_are_never_negative():
    random = np.random.default_rng(0)
    skewed = random.lognormal(0, 1, 60)
    X = np.c_[skewed, skewed - 1, random.uniform(1, 2, 60), np.ones(60)]
    gp = gs.GPRegressor("Scaled(Linear(), 'log')", "Exact", optimize=False).fit(X, skewed)
    expected = np.c_[np.arcsinh(2 * skewed / skewed.min()), X[:, 1:3]]
    expected = (expected - expected.mean(0)) / expected.std(0)
    np.testing.assert_allclose(gp.embed(X), np.c_[expected, np.zeros(60)], atol=1e-9)


def test_a_bounded_scaling_is_the_rank_within_the_range_and_level_beyond():
    kernels = [gs.kernels.Scaled(Linear(1), scaling) for scaling in ("bounded", "rank")]
    bounded, rank = (gs.GPRegressor(kernel, optimize=False).fit(X, y) for kernel in kernels)
    np.testing.assert_allclose(bounded.predict(X), rank.predict(X), atol=1e-6)
    corner = X.max(0, keepdims=True)
    np.testing.assert_allclose(bounded.predict(corner + 50), rank.predict(corner), atol=1e-6)
