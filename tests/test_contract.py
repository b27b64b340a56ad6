"""What every kernel, method and likelihood must do, with or without a network."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from cauchy import Cauchy
from gamma import Gamma
from sines import Sines
from support import table, truth

import gaussure as gs

METHODS = [
    "Exact()",
    "Fourier(rank=60)",
    "Mercer(rank=60)",
    "Inducing(rank=40)",
    "Fastfood(rank=60)",
    "Inducing(rank=40, kind='fitc')",
    "Kiss(grid=30)",
    "Variational(rank=40)",
]
SHALLOW = [
    "Inducing(rank=40, kind='sor')",
    "Inducing(rank=20, learn=True)",
    "Fourier(rank=60, learn=True)",
    "Fastfood(rank=60, learn=True)",
    "DeepGP(rank=60)",
    "Kronecker()",
]
PAIRS = [(k, m) for k in ("RBF()", "Deep(RBF(), dim=2, hidden=[32, 32])") for m in METHODS]
PAIRS += [("RBF()", m) for m in SHALLOW]
PAIRS += [("Deep(RBF(), dim=2, hidden=[32, 32], joint=False)", "Mercer(rank=60)")]
PAIRS += [("RBF(columns=0)", "Toeplitz()")]
# The examples of docs/contributing.md.
CUSTOM = {"Cauchy": Cauchy, "Sines": Sines, "Gamma": Gamma}
PAIRS += [
    (Cauchy(), "Inducing(rank=40)"),
    ("RBF()", Sines(rank=60)),
    ("Deep(RBF(), dim=2, hidden=[32, 32])", Sines(rank=60)),
    ("RBF()", "Inducing(rank=40)", Gamma(shape=2500.0)),
]
X, _, T = table(300)
X = np.round(X * 5) / 5  # on a grid, with missing and repeated cells


def observed(X, method):
    signal = truth(X[:, :1] if "Toeplitz" in str(method) else X)
    return 50 + 10 * signal + np.random.default_rng(0).normal(size=len(X))


def build(kernel, method, likelihood="auto"):
    stochastic = "Deep" in f"{kernel}{method}" or "Variational" in str(method)
    deep = gs.Training(epochs=40, batch_size=64) if stochastic else gs.Training(epochs=20)
    return gs.GPRegressor(kernel, method, likelihood, training=deep)


def linked(gp):
    return isinstance(gp.likelihood_, gs.likelihoods.Family)


def spelled(value):
    """Its text, which knows only the built-in names and holds no network."""
    return value if type(value) in (*CUSTOM.values(), gs.kernels.Deep) else repr(value)


@pytest.fixture(scope="module", params=PAIRS, ids=lambda parts: " ".join(map(str, parts)))
def gp(request):
    return build(*request.param).fit(X, observed(X, request.param[1]))


def test_learns_the_function_with_honest_intervals(gp):
    _, _, near = table(seed=5)
    near = np.repeat(near.clip(-2, 2), 20, axis=0)
    new = observed(near, gp.method)
    assert gs.metrics.rmse(new, gp.predict(near)) < 1.6
    # A deep kernel has only 60 held-out rows here to judge its noise by.
    assert 0.85 < gs.metrics.coverage(new, *gp.predict_interval(near)) < 0.995


def test_its_answers_agree(gp):
    mean, std = gp.predict(T, return_std=True)
    latent = gp.predict(T, return_std=True, latent=True)[1]
    covariance, normal = gp.predict(T, return_cov=True)[1], gp.predict_distribution(T)
    np.testing.assert_allclose(gp.predict(T), mean)
    noise = gp.likelihood_.variance
    if linked(gp):  # a gamma's own, and that of its log-normal mean
        noise = (np.exp(noise) * (1 + 1 / gp.likelihood_.shape) - 1) * (mean**2 + latent**2)
    np.testing.assert_allclose(std**2 - latent**2, noise)
    np.testing.assert_allclose(np.diag(covariance), std**2, rtol=2e-6)
    np.testing.assert_allclose((normal.mean, normal.std), (mean, std))
    np.testing.assert_allclose(gp.predict_interval(T, 0.8), normal.quantile([[0.1], [0.9]]))
    assert np.linalg.eigvalsh(covariance).min() > 0


def test_features_are_in_the_targets_units(gp):
    if "DeepGP" in str(gp.method):
        pytest.skip("its kernel is that of one layer")
    F, K = gp.features(X[:50]), gp.kernel_(X[:50])
    assert np.abs(F @ F.T - K).mean() < 0.1 * K.max()
    assert gp.embed(T).shape == (40, 1 if "columns" in str(gp.kernel) else 2)


def test_a_row_does_not_depend_on_the_others(gp):
    together = np.array(gp.predict(T, return_std=True))
    alone = np.hstack([gp.predict(row[None], return_std=True) for row in T[:5]])
    crowd = np.array(gp.predict(np.vstack([[[1e6, -1e6]], *[T] * 70]), return_std=True))
    np.testing.assert_allclose(alone, together[:, :5], rtol=1e-7)
    np.testing.assert_allclose(crowd[:, -40:], together, rtol=1e-7)


def test_function_draws_follow_the_posterior(gp):
    points = np.vstack([T[:8], [[9, 9]]])
    f = gp.sample_functions(3000)
    values = f(points)
    mean, std = gp.predict(points, return_std=True, latent=True)
    assert values.shape == (3000, 9)
    assert f.rank >= getattr(gp.method_, "rank", 2048)
    assert np.all(np.abs(values.mean(0) - mean) < 0.1 * std)
    np.testing.assert_allclose(values.std(0), std, rtol=0.15)
    np.testing.assert_allclose(f(points[3:5]), values[:, 3:5], atol=1e-5)
    assert not np.allclose(gp.sample_functions(3000, random_state=1)(points), values)


def test_has_a_certificate(gp):
    certificate = gp.certificate_
    if "DeepGP" in str(gp.method) or linked(gp):
        assert (certificate.kind, certificate.kl) == ("none", None)
        assert ("normal noise" if linked(gp) else "no one exact GP") in str(certificate)
        return
    whole = gp.method in ("Exact()", "Kronecker()", "Toeplitz()")
    assert certificate.kind == ("exact" if whole else "bound")
    assert certificate.kl_per_row == certificate.kl / 300
    assert certificate.met is None
    exact = gs.GPRegressor(gp.kernel_, "Exact", gp.likelihood_, optimize=False).fit(
        X, observed(X, gp.method)
    )
    lower, upper = certificate.log_evidence
    assert lower - 1e-6 <= exact.log_evidence_ <= upper + 1e-6


def test_the_fitted_values_rebuild_it(gp):
    if gp.method_._traits.epochs or "learn" in str(gp.method):
        pytest.skip("a learned basis is kept by the model file, and not by its text")
    parts = map(spelled, (gp.kernel_, gp.method_, gp.likelihood_))
    twin = gs.GPRegressor(*parts, optimize=False).fit(X, observed(X, gp.method))
    close = 1e-4 if linked(gp) else 1e-7  # Its posterior is iterated.
    np.testing.assert_allclose(twin.predict(T, True), gp.predict(T, True), rtol=close)


def test_survives_saving_and_pickling(gp, tmp_path):
    gp.save(tmp_path / "model")
    for twin in gs.load(tmp_path / "model", custom=CUSTOM), pickle.loads(pickle.dumps(gp)):
        np.testing.assert_allclose(twin.predict(T, True), gp.predict(T, True), rtol=1e-9)
        np.testing.assert_allclose(twin.sample_functions(2)(T), gp.sample_functions(2)(T))
        assert twin.certificate_ == gp.certificate_
        assert twin.history_ == gp.history_
        assert repr(twin.kernel_) == repr(gp.kernel_)
        assert twin.get_params() == gp.get_params()


def test_more_rows_join_it_before_and_after_saving(gp, tmp_path):
    gp.save(tmp_path / "model")
    new, kept = X[:30], gp.predict(T)
    twins = copy.deepcopy(gp), gs.load(tmp_path / "model", custom=CUSTOM)
    for twin in twins:
        twin.partial_fit(new, gp.predict(new) + 1)
        assert twin.certificate_.rows == 330
        assert 0 < np.mean(twin.predict(new) - gp.predict(new)) < 1
    np.testing.assert_allclose(*(twin.predict(T) for twin in twins), rtol=1e-9)
    np.testing.assert_array_equal(gp.predict(T), kept)


def test_left_out_rows_are_harder_than_fitted_ones(gp):
    if linked(gp):
        pytest.skip("loo is refused under a link")
    y = observed(X, gp.method)
    assert gs.metrics.rmse(y, gp.predict(X)) < gs.metrics.rmse(y, gp.loo().mean) < 2.5


def test_many_threads_predict_at_once(gp, tmp_path):
    gp.save(tmp_path / "model")
    fresh = gs.load(tmp_path / "model", custom=CUSTOM)
    parts = [T[i:] for i in range(32)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda part: fresh.predict(part, return_std=True), parts))
    for part, result in zip(parts, results, strict=True):
        np.testing.assert_allclose(result, gp.predict(part, return_std=True), rtol=1e-9)


def test_the_seed_decides_and_global_state_is_untouched(gp):
    before = torch.get_rng_state(), torch.get_num_threads(), torch.get_default_dtype()
    with torch.inference_mode():
        twin = build(gp.kernel, gp.method, gp.likelihood).fit(X, observed(X, gp.method))
    np.testing.assert_allclose(twin.predict(T), gp.predict(T), rtol=1e-9)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert (torch.get_num_threads(), torch.get_default_dtype()) == before[1:]
