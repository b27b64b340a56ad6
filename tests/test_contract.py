"""What every kernel, method and likelihood must do, with or without a network."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from cauchy import Cauchy
from gamma import Gamma
from scipy import special
from sines import Sines
from support import fixed, table, truth

import gaussure as gs

METHODS = [
    "Exact()",
    "Fourier(rank=60)",
    "Mercer(rank=60)",
    "Inducing(rank=40)",
    "Kiss(grid=30)",
    "Variational(rank=40)",
]
SHALLOW = [
    "Fastfood(rank=60)",
    "Inducing(rank=40, kind='fitc')",
    "Inducing(rank=40, kind='sor')",
    "Inducing(rank=20, learn=True)",
    "Fourier(rank=60, learn=True)",
    "Fastfood(rank=60, learn=True)",
    "DeepGP(rank=60)",
    "Kronecker()",
]
NETWORK = "Deep(RBF(), dim=2, hidden=[32, 32])"
PAIRS = [(NETWORK, m) for m in METHODS] + [("RBF()", m) for m in METHODS + SHALLOW]
PAIRS += [("Deep(RBF(), dim=2, hidden=[32, 32], joint=False)", "Mercer(rank=60)")]
PAIRS += [("RBF(columns=0)", "Toeplitz()")]
# The examples of docs/contributing.md.
CUSTOM = {"Cauchy": Cauchy, "Sines": Sines, "Gamma": Gamma}
PAIRS += [
    (Cauchy(), "Inducing(rank=40)"),
    ("RBF()", Sines(rank=60)),
    (NETWORK, Sines(rank=60)),
    ("RBF()", "Inducing(rank=40)", Gamma(shape=2500.0)),
]
STACK = "Stack([[RBF, Inducing(40)], [Matern(0.5), Neighbors(8)]])"
LIKELIHOODS = ["StudentT()", "VaryingNoise()", "Poisson()", "Binomial()", "Censored(high=58)"]
PAIRS += [("Matern()", "Neighbors(16)"), ("RBF()", STACK), ("RBF()", "Inducing(40)", "auto", "log")]
PAIRS += [("RBF()", "Inducing(rank=40)", likelihood) for likelihood in LIKELIHOODS]
PAIRS += [("RBF()", "Inducing(rank=40)", own) for own in ("NegativeBinomial()", "Hurdle()")]
PAIRS += [("RBF()", STACK, "Poisson()"), (NETWORK, "Fourier(60)", "Censored(high=58)")]
AVERAGED = "RBF(ard=True)"  # Only this kernel's fits average over hyperparameters.
PAIRS += [(AVERAGED, "Exact()"), (AVERAGED, "Inducing(rank=40)", "Poisson()")]
OWN_SPREAD = "Poisson", "Negative", "Binomial", "Censored", "Hurdle"
X, _, T = table(300)
X = np.round(X * 5) / 5  # on a grid, with missing and repeated cells


def observed(X, gp):
    """Targets that suit its likelihood, and their noise's standard deviation."""
    signal, random = (
        truth(X[:, :1] if "Toeplitz" in str(gp.method) else X),
        np.random.default_rng(0),
    )
    if "Poisson" in str(gp.likelihood):
        return random.poisson(50 + 10 * signal), 7
    if "Negative" in str(gp.likelihood):
        return random.poisson((50 + 10 * signal) * random.gamma(50, 1 / 50, len(X))), 10
    if "Hurdle" in str(gp.likelihood):
        return (50 + 10 * signal + random.normal(size=len(X))) * (random.random(len(X)) > 0.04), 10
    if "Binomial" in str(gp.likelihood):
        return (random.random(len(X)) < special.expit(2 * signal)) + 0.0, 0.4
    y = 50 + 10 * signal + random.normal(size=len(X))
    return y.clip(max=58 if "Censored" in str(gp.likelihood) else None), 1


def fitted(kernel, method, likelihood="auto", transform="none"):
    stochastic = "Deep" in f"{kernel}{method}" or "Variational" in str(method)
    deep = gs.Training(epochs=40, batch_size=64) if stochastic else gs.Training(epochs=20)
    gp = gs.GPRegressor(kernel, method, likelihood, target_transform=transform, training=deep)
    gp.set_params(average=isinstance(kernel, str) and kernel.startswith(AVERAGED))
    return gp.fit(X, observed(X, gp)[0])


def has(gp, *words):
    text = f"{gp.method} {gp.likelihood} {gp.target_transform} {'Average' * gp.average}"
    return any(word in text.replace("NegativeBinomial", "Negative") for word in words)


def normal(gp):
    """Whether its likelihood leaves the posterior normal."""
    return not has(gp, "Gamma", "StudentT", *OWN_SPREAD)


def spelled(value):
    """Its text, which knows only the built-in names and holds no network."""
    return value if type(value) in (*CUSTOM.values(), gs.kernels.Deep) else repr(value)


@pytest.fixture(scope="module", params=PAIRS, ids=lambda parts: " ".join(map(str, parts)))
def gp(request):
    return fitted(*request.param)


def test_learns_the_function_with_honest_intervals(gp):
    _, _, near = table(seed=5)
    near = np.repeat(near.clip(-2, 2), 20, axis=0)
    new, noise = observed(near, gp)
    assert gs.metrics.rmse(new, gp.predict(near)) < 1.6 * noise
    # A deep kernel has only 60 held-out rows here to judge its noise by.
    covered = gs.metrics.coverage(new, *gp.predict_interval(near))
    assert 0.85 < covered < (1.01 if has(gp, "Binomial") else 0.995)


def test_its_answers_agree(gp):
    mean, std = gp.predict(T, return_std=True)
    function, latent = gp.predict(T, return_std=True, latent=True)
    predicted = gp.predict_distribution(T)
    np.testing.assert_allclose(gp.predict(T), mean)
    np.testing.assert_allclose(gp.predict(T, latent=True), function)
    noise = gp.likelihood_.variance
    if has(gp, "Gamma"):  # its own, and that of its log-normal mean
        noise = (np.exp(noise) * (1 + 1 / gp.likelihood_.shape) - 1) * (mean**2 + latent**2)
    if not has(gp, "Stack", "log", "Varying", "Average", *OWN_SPREAD):
        np.testing.assert_allclose(std**2 - latent**2, noise)
    np.testing.assert_allclose((predicted.mean, predicted.std), (mean, std))
    np.testing.assert_allclose(gp.predict_interval(T, 0.8), predicted.quantile([[0.1], [0.9]]))
    covariance = gp.predict(T, return_cov=True)[1]
    np.testing.assert_allclose(np.diag(covariance), std**2, rtol=2e-6)
    assert np.linalg.eigvalsh(covariance).min() > -1e-12


def test_features_are_in_the_targets_units(gp):
    if has(gp, "DeepGP") or isinstance(gp.method_, gs.methods.Neighbors):
        pytest.skip("it has no features of its whole kernel")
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
    f = gp.sample_functions(2000)
    values = f(points)
    mean, std = gp.predict(points, return_std=True, latent=True)
    assert values.shape == (2000, 9)
    assert f.rank >= getattr(gp.method_, "rank", 2048)
    assert np.all(np.abs(values.mean(0) - mean) < 0.1 * std)
    np.testing.assert_allclose(values.std(0), std, rtol=0.15)
    np.testing.assert_allclose(f(points[3:5]), values[:, 3:5], atol=1e-5)
    assert not np.allclose(
        gp.sample_functions(2, random_state=1)(points), gp.sample_functions(2)(points)
    )


def test_has_a_certificate(gp):
    certificate = gp.certificate_
    if has(gp, "DeepGP"):
        assert (certificate.kind, certificate.kl, certificate.mean_gap) == ("none", None, None)
        return
    lower, upper = gp.exact_mean_bounds(T)
    assert np.all(np.abs(gp.predict(T) - (lower + upper) / 2) <= (upper - lower) / 2 + 1e-9)
    assert np.all(np.diff(gp.exact_std_bounds(T), axis=0) >= 0)
    assert 0 <= certificate.mean_gap < np.inf
    if has(gp, "Stack", "Neighbors") or not normal(gp):
        assert (certificate.kind, "sites" in str(certificate)) == ("predictions", not normal(gp))
        return
    whole = gp.method in ("Exact()", "Kronecker()", "Toeplitz()")
    assert certificate.kind == ("exact" if whole else "bound")
    assert certificate.kl_per_row == certificate.kl / 300
    assert certificate.met is None
    if has(gp, "Varying"):  # The text of its likelihood does not hold the network.
        return
    exact = gs.GPRegressor(gp.kernel_, "Exact", gp.likelihood_, optimize=False)
    exact.set_params(target_transform=gp.target_transform).fit(X, observed(X, gp)[0])
    lower, upper = certificate.log_evidence
    assert lower - 1e-6 <= exact.log_evidence_ <= upper + 1e-6


def test_the_fitted_values_rebuild_it(gp):
    if gp.method_._traits.epochs or has(
        gp, "learn", "Stack", "Varying", "Neighbors", "Hurdle", "Average"
    ):
        pytest.skip("a learned basis, a gate or a second kernel is kept only by the model file")
    parts = map(spelled, (gp.kernel_, gp.method_, gp.likelihood_))
    twin = gs.GPRegressor(*parts, target_transform=gp.target_transform, optimize=False)
    if not gp.kernel_._trains:  # Only a fit that optimises is in doubt about its mean.
        twin.set_params(kernel=fixed(gp.kernel_), likelihood=fixed(gp.likelihood_), optimize=True)
    twin.fit(X, observed(X, gp)[0])
    close = 1e-7 if normal(gp) else 1e-4 if has(gp, "Gamma") else 0.05  # Its sites are iterated.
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
    higher = gp.predict_distribution(new).quantile(0.999 if has(gp, "Binomial") else 0.8)
    for twin in twins:
        twin.partial_fit(new, higher)
        assert twin.certificate_.rows == 330
        assert 0 < np.mean(twin.predict(new) - gp.predict(new)) < np.mean(higher - gp.predict(new))
    np.testing.assert_allclose(*(twin.predict(T) for twin in twins), rtol=1e-9)
    np.testing.assert_array_equal(gp.predict(T), kept)


def test_left_out_rows_are_harder_than_fitted_ones(gp):
    y, noise = observed(X, gp)
    assert gs.metrics.rmse(y, gp.predict(X)) < gs.metrics.rmse(y, gp.loo().mean) < 2.5 * noise


def test_many_threads_predict_at_once(gp, tmp_path):
    gp.save(tmp_path / "model")
    fresh = gs.load(tmp_path / "model", custom=CUSTOM)
    parts = [T[i:] for i in range(32)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda part: fresh.predict(part, return_std=True), parts))
    for part, result in zip(parts, results, strict=True):
        np.testing.assert_allclose(result, gp.predict(part, return_std=True), rtol=1e-9)


def test_the_seed_decides_and_global_state_is_untouched(gp):
    if has(gp, "Kronecker", "Toeplitz") or (
        gp.method == "Inducing(rank=40)" and not normal(gp) and not gp.average
    ):
        pytest.skip("it is slow, and draws no random numbers of its own")
    before = torch.get_rng_state(), torch.get_num_threads(), torch.get_default_dtype()
    with torch.inference_mode():
        twin = fitted(gp.kernel, gp.method, gp.likelihood, gp.target_transform)
    np.testing.assert_allclose(twin.predict(T), gp.predict(T), rtol=1e-9)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert (torch.get_num_threads(), torch.get_default_dtype()) == before[1:]


@pytest.mark.parametrize("likelihood", [*LIKELIHOODS, "classes"])
@pytest.mark.parametrize(
    ("kernel", "method"),
    [
        *(("RBF", m) for m in ("Exact", "Mercer(30)", "Kiss(12)", "Kronecker", "Neighbors(8)")),
        *(("RBF", m) for m in ("Variational(20)", "DeepGP(30)", STACK)),
        ("RBF(columns=0)", "Toeplitz"),
        (NETWORK, "Fourier(20)"),
        ("Deep(RBF(), dim=2, hidden=[16], joint=False)", "Neighbors(8)"),
    ],
)
def test_every_likelihood_works_with_every_method(kernel, method, likelihood):
    rows = (X[:100] * 2.5).round() / 2.5
    brief = gs.Training(30, 50) if "Deep" in kernel + method or "Var" in method else gs.Training(3)
    gp = gs.GPRegressor(kernel, method, likelihood, training=brief, average=False)
    y, signal = observed(rows, gp)[0], truth(rows[:, :1] if method == "Toeplitz" else rows)
    if likelihood == "classes":
        gp = gs.GPClassifier(kernel, method, training=brief, average=False).fit(
            rows, np.digitize(y, [46, 54])
        )
        predicted = gp.predict_proba(rows) @ np.arange(3)
    else:
        predicted = gp.fit(rows, y).predict(rows, latent=True)
    assert np.corrcoef(predicted, signal)[0, 1] > 0.6
