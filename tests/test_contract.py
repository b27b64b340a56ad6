"""What every model must do: each kernel, method and likelihood, and each kind of default.

Its answers are checked against each other.
"""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from cauchy import Cauchy
from default_models import KINDS, Case, fit_default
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
PAIRS += [("Laplacian()", "Exact()")]  # which is rougher than the truth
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
PAIRS += [("RBF()", "Stack([[RBF, Inducing(40)], [RBF, Exact]])")]  # The second borrows a variance.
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


def fitted(kernel, method, likelihood="auto", transform="none", rows=X, epochs=20):
    stochastic = "Deep" in f"{kernel}{method}" or "Variational" in str(method)
    training = gs.Training(2 * epochs, batch_size=64) if stochastic else gs.Training(epochs)
    gp = gs.GPRegressor(kernel, method, likelihood, target_transform=transform, training=training)
    gp.set_params(average=isinstance(kernel, str) and kernel.startswith(AVERAGED))
    return gp.fit(rows, observed(rows, gp)[0])


def has(gp, *words):
    text = f"{gp.method} {gp.likelihood} {gp.target_transform} {'Average' * (gp.average is True)}"
    return any(word in text.replace("NegativeBinomial", "Negative") for word in words)


def normal(gp):
    """Whether its likelihood leaves the posterior normal."""
    return not has(gp, "Gamma", "StudentT", *OWN_SPREAD)


def spelled(value):
    """Its text, which knows only the built-in names and holds no network."""
    return value if type(value) in (*CUSTOM.values(), gs.kernels.Deep) else repr(value)


@pytest.fixture(scope="module")
def case(request):
    if request.param in KINDS:
        return fit_default(request.param)
    gp = fitted(*request.param)
    return Case(gp, X, observed(X, gp)[0], T)


@pytest.fixture
def gp(case):
    return case.gp


def pytest_generate_tests(metafunc):
    """A test of a `case` is for every model, and one of a `gp` for those whose parts are named."""
    if "case" in metafunc.fixturenames:
        models = PAIRS if "gp" in metafunc.fixturenames else [*PAIRS, *KINDS]
        names = [own if own in KINDS else " ".join(map(str, own)) for own in models]
        metafunc.parametrize("case", models, indirect=True, ids=names, scope="module")


def test_learns_the_function_with_honest_intervals(gp):
    _, _, near = table(seed=5)
    near = np.repeat(near.clip(-2, 2), 20, axis=0)
    new, noise = observed(near, gp)
    assert gs.metrics.rmse(new, gp.predict(near)) < 1.6 * noise
    # A deep kernel has only 60 held-out rows here to judge its noise by.
    covered = gs.metrics.coverage(new, *gp.predict_interval(near))
    assert (
        0.85 < covered < (1.01 if has(gp, "Binomial") or "Laplacian" in str(gp.kernel) else 0.995)
    )


def test_its_answers_agree(case):
    gp, T = case.gp, case.T
    for latent in False, True:
        mean, std = gp.predict(T, return_std=True, latent=latent)
        predicted = gp.predict_distribution(T, latent=latent)
        np.testing.assert_allclose(gp.predict(T, latent=latent), mean, atol=1e-12)
        np.testing.assert_allclose((predicted.mean, predicted.std), (mean, std))
        quantiles = [predicted.quantile(share) for share in (0.1, 0.9)]
        np.testing.assert_allclose(gp.predict_interval(T, 0.8, latent=latent), quantiles)
        covariance = case.last_target(gp.predict(T, return_cov=True, latent=latent)[1])
        # A latent covariance is a small difference of numbers as large as y's own variance.
        size = np.nanvar(case.y)
        np.testing.assert_allclose(
            np.diag(covariance), case.last_target(std) ** 2, 2e-6, 1e-8 * size
        )
        assert np.linalg.eigvalsh(covariance).min() > -1e-12 * (size if latent else 1)


def test_its_quantiles_have_its_mean(case):
    predicted = case.gp.predict_distribution(case.T[:6])
    shares = (np.arange(200) + 0.5) / 200
    quantiles = predicted.quantile(shares.reshape(-1, *[1] * predicted.mean.ndim))
    assert np.all(np.abs(quantiles.mean(0) - predicted.mean) <= 0.03 * predicted.std + 1e-12)


def test_an_observation_adds_the_noise_to_the_function(gp):
    if has(gp, "Stack", "log", "Varying", "Average", *OWN_SPREAD):
        pytest.skip("its noise differs from row to row")
    mean, std = gp.predict(T, return_std=True)
    latent = gp.predict(T, return_std=True, latent=True)[1]
    noise = gp.likelihood_.variance
    if has(gp, "Gamma"):  # its own, and that of its log-normal mean
        noise = (np.exp(noise) * (1 + 1 / gp.likelihood_.shape) - 1) * (mean**2 + latent**2)
    np.testing.assert_allclose(std**2 - latent**2, noise)


def test_its_components_add_up(case):
    total = sum(part.mean for part in case.gp.components(case.T).values())
    if case.name == "Weibull lifetimes":  # They make up the log of its scale.
        total = total + special.gammaln(1 + 1 / case.gp.likelihood_.shape)
    elif not has(case.gp, "Gamma", "Poisson", "Negative", "Binomial"):
        np.testing.assert_allclose(total, case.gp.predict(case.T), atol=1e-9)
        return
    # Under a link they make up the function's mean, which is near the median of a mixture.
    link = special.expit if has(case.gp, "Binomial") else np.exp
    median = case.gp.predict_distribution(case.T, latent=True).quantile(0.5)
    np.testing.assert_allclose(link(total), median, rtol=0.03)


def test_its_gradients_are_those_of_its_predictions(case):
    if not isinstance(case.T, np.ndarray):
        pytest.skip("a tensor holds no dates")
    x = torch.tensor(case.T[:4], requires_grad=True)
    answer = sum(part.sum() for part in case.gp.predict(x, return_std=True))
    if case.name == "trees":
        with pytest.raises(gs.GaussureError, match="no gradient"):
            answer.backward()
        return
    answer.backward()
    step = 1e-5 * np.array([0.6, 0.8])
    above, below = (sum(case.gp.predict(case.T[:4] + s, return_std=True)) for s in (step, -step))
    change = (above - below).reshape(4, -1).sum(1) / 2
    np.testing.assert_allclose(x.grad.numpy() @ step, change, rtol=1e-3, atol=1e-8)


def test_features_are_in_the_targets_units(gp):
    if has(gp, "DeepGP") or isinstance(gp.method_, gs.methods.Neighbors):
        pytest.skip("it has no features of its whole kernel")
    F, K = gp.features(X[:50]), gp.kernel_(X[:50])
    assert np.abs(F @ F.T - K).mean() < 0.1 * K.max()
    assert gp.embed(T).shape == (40, 1 if "columns" in str(gp.kernel) else 2)


def test_a_row_does_not_depend_on_the_others(case):
    if case.name == "driven series":
        pytest.skip("its recent averages read the earlier rows")
    gp, T = case.gp, case.T
    together = np.array(gp.predict(T, return_std=True))
    alone = np.hstack([gp.predict(T[i : i + 1], return_std=True) for i in range(5)])
    np.testing.assert_allclose(alone, together[:, :5], rtol=1e-7)
    if isinstance(T, np.ndarray):
        crowd = np.vstack([1e6 * (-1) ** np.arange(T.shape[1]), *[T] * 70])
    else:
        crowd = T.iloc[np.tile(np.arange(len(T)), 70)]
    in_crowd = np.array(gp.predict(crowd, return_std=True))[:, -len(T) :]
    np.testing.assert_allclose(in_crowd, together, rtol=1e-7)


def test_function_draws_follow_the_posterior(case):
    gp, points = case.gp, case.T[:8] if case.name else np.vstack([T[:8], [[9, 9]]])
    f = gp.sample_functions(800)
    values = case.last_target(f(points))
    mean, covariance = map(case.last_target, gp.predict(points, return_cov=True, latent=True))
    std = np.sqrt(covariance.diagonal())
    assert values.shape == (800, len(points))
    assert case.name or f.rank >= getattr(gp.method_, "rank", 2048)
    assert np.all(np.abs(values.mean(0) - mean) <= 0.15 * std + 1e-9)
    # A row that is nearly always at a limit has too few other draws to show its spread.
    spread = values.std(0) > 0.1 * np.median(std)
    np.testing.assert_allclose(values.std(0)[spread], std[spread], rtol=0.2)
    correlation = covariance[np.ix_(spread, spread)] / np.outer(std[spread], std[spread])
    np.testing.assert_allclose(np.corrcoef(values[:, spread].T), correlation, atol=0.2)
    few = slice(0, 2) if case.name == "driven series" else slice(3, 5)  # It reads earlier rows.
    np.testing.assert_allclose(case.last_target(f(points[few])), values[:, few], atol=1e-5)
    assert not np.allclose(
        gp.sample_functions(2, random_state=1)(points), gp.sample_functions(2)(points)
    )


def test_new_observations_and_their_totals_follow_its_predictions(case):
    gp, points = case.gp, case.T[:6]
    predicted = gp.predict_distribution(points)
    covariance = case.last_target(gp.predict(points, return_cov=True)[1])
    draws = np.moveaxis(gp.sample_y(points, 1000), -1, 0)
    assert np.all(np.abs(draws.mean(0) - predicted.mean) <= 0.15 * predicted.std + 1e-9)
    upper = predicted.quantile(0.8)
    np.testing.assert_allclose((draws <= upper).mean(0), predicted.cdf(upper), atol=0.06)

    weights = np.array([1, 2, 1, -1, 1, 3])
    total = gp.total(points, weights=weights)
    np.testing.assert_allclose(total.mean[0], weights @ predicted.mean, atol=1e-9)
    np.testing.assert_allclose(case.last_target(total.std) ** 2, weights @ covariance @ weights)
    sums = case.last_target(draws) @ weights
    lower, upper = (case.last_target(total.quantile(share)) for share in (0.1, 0.9))
    assert np.mean((lower < sums) & (sums < upper)) < 0.86
    assert np.mean((lower <= sums) & (sums <= upper)) > 0.74


def test_a_contrast_is_the_change_in_its_predictions(gp):
    low, high = (np.c_[np.full(3, value), T[:3, 1]] for value in (-1, 1))
    change = gp.contrast(T[:3], {0: (-1, 1)})
    np.testing.assert_allclose(change.mean, np.mean(gp.predict(high) - gp.predict(low)))
    weights = np.repeat([-1 / 3, 1 / 3], 3)
    covariance = gp.predict(np.r_[low, high], return_cov=True, latent=True)[1]
    if not has(gp, "Censored"):  # Its function goes past the limit, and its mean does not.
        np.testing.assert_allclose(change.std**2, weights @ covariance @ weights, rtol=0.12)


def test_its_bounds_hold_its_mean(case):
    if has(case.gp, "DeepGP"):
        pytest.skip("it has no certificate")
    lower, upper = case.gp.exact_mean_bounds(case.T)
    mean = case.gp.predict(case.T)
    assert np.all(np.abs(mean - (lower + upper) / 2) <= (upper - lower) / 2 + 1e-9)
    assert np.all(np.diff(case.gp.exact_std_bounds(case.T), axis=0) >= 0)


def test_an_average_of_counts_is_bounded_on_its_functions_scale():
    gp = gs.GPRegressor("RBF", "Exact", "Poisson").fit(X[:30], 50 + np.arange(30) % 9)
    assert len(gp.members_) > 1
    np.testing.assert_allclose(gp.exact_std_bounds(T)[0], gp.components(T)["RBF"].std)


def test_has_a_certificate(gp):
    certificate = gp.certificate_
    if has(gp, "DeepGP"):
        assert (certificate.kind, certificate.kl, certificate.mean_gap) == ("none", None, None)
        return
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


def test_survives_saving_and_pickling(case, tmp_path):
    gp, T = case.gp, case.T
    gp.save(tmp_path / "model")
    predicted = gp.predict(T, True)
    draws = gp.sample_functions(2)(T)
    for twin in gs.load(tmp_path / "model", custom=CUSTOM), pickle.loads(pickle.dumps(gp)):
        np.testing.assert_allclose(twin.predict(T, True), predicted, rtol=1e-9)
        np.testing.assert_allclose(twin.sample_functions(2)(T), draws)
        assert twin.certificate_ == gp.certificate_
        assert twin.history_ == gp.history_
        assert repr(twin.kernel_) == repr(gp.kernel_)
        assert twin.get_params() == gp.get_params()


def test_more_rows_join_it_before_and_after_saving(case, tmp_path):
    gp, T = case.gp, case.T
    gp.save(tmp_path / "model")
    new, kept = T if case.name else X[:30], gp.predict(T)
    twins = copy.deepcopy(gp), gs.load(tmp_path / "model", custom=CUSTOM)
    higher = gp.predict_distribution(new).quantile(0.999 if has(gp, "Binomial") else 0.8)
    for twin in twins:
        twin.partial_fit(new, higher)
        added = higher.size if case.name == "fidelities" else len(higher)  # One GP has them all.
        assert twin._state.rows == gp._state.rows + added
        moved = np.mean(twin.predict(new) - gp.predict(new)) / np.mean(higher - gp.predict(new))
        assert 0 < moved < (1.01 if case.name == "odd end" else 1)  # A step goes all the way.
    np.testing.assert_allclose(*(twin.predict(T) for twin in twins), rtol=1e-9)
    np.testing.assert_array_equal(gp.predict(T), kept)


@pytest.mark.usefixtures("by_formula")
def test_left_out_rows_are_harder_than_fitted_ones(case):
    y, fitted, left_out = map(
        case.last_target, (case.y, case.gp.predict(case.X), case.gp.loo().mean)
    )
    known = ~np.isnan(y)
    most = np.std(y[known]) if case.name else 2.5 * observed(X, case.gp)[1]
    errors = [gs.metrics.rmse(y[known], predicted[known]) for predicted in (fitted, left_out)]
    assert errors[0] < errors[1] < most


def test_a_row_that_joins_and_is_left_out_is_predicted_as_it_was(case):
    if case.name not in ("average", "log", "logit", "series", "panel"):
        pytest.skip("its left-out predictions are approximate, or need its rows again")
    new = case.T[:1]
    before = case.gp.predict_distribution(new)
    after = copy.deepcopy(case.gp).partial_fit(new, before.quantile(0.9)).loo()
    np.testing.assert_allclose((after.mean[-1:], after.std[-1:]), (before.mean, before.std), 1e-6)


def test_many_threads_predict_at_once(case, tmp_path):
    gp, T = case.gp, case.T
    gp.save(tmp_path / "model")
    fresh = gs.load(tmp_path / "model", custom=CUSTOM)
    parts = [T[i:] for i in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda part: fresh.predict(part, return_std=True), parts))
    for part, result in zip(parts, results, strict=True):
        np.testing.assert_allclose(result, gp.predict(part, return_std=True), rtol=1e-9)


def test_the_seed_decides_and_global_state_is_untouched(gp):
    if has(gp, "Kronecker", "Toeplitz") or (
        gp.method == "Inducing(rank=40)" and not normal(gp) and not gp.average
    ):
        pytest.skip("it is slow, and draws no random numbers of its own")
    before = torch.get_rng_state(), torch.get_num_threads(), torch.get_default_dtype()
    settings = gp.kernel, gp.method, gp.likelihood, gp.target_transform
    first = fitted(*settings, rows=X[:100], epochs=2)
    with torch.inference_mode():
        twin = fitted(*settings, rows=X[:100], epochs=2)
    np.testing.assert_allclose(twin.predict(T), first.predict(T), rtol=1e-9)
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
    brief = gs.Training(3)
    if "Deep" in kernel + method or "Var" in method:
        brief = gs.Training(30 if "Deep" in kernel else 15, 50)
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


@pytest.mark.parametrize(
    ("kernel", "method"),
    [("RBF", STACK), (NETWORK, "Fourier(20)")],
)
def test_grades_and_lifetimes_work_with_a_stack_and_a_network(kernel, method):
    rows, signal = X[:100], truth(X[:100])
    settings = {"training": gs.Training(30, 50) if kernel == NETWORK else gs.Training(3)}
    y = observed(rows, gs.GPRegressor())[0]
    graded = gs.GPClassifier(kernel, method, "Ordinal", average=False, **settings)
    chances = graded.fit(rows, np.digitize(y, [44, 50, 56])).predict_proba(rows)
    assert np.corrcoef(chances @ np.arange(4), signal)[0, 1] > 0.6
    for likelihood in "Censored", "Weibull":
        gp = gs.GPRegressor(kernel, method, likelihood, average=False, **settings)
        gp.fit(rows, y.clip(max=55), censored=y > 55)
        assert np.corrcoef(gp.predict(rows), signal)[0, 1] > 0.6
