"""The bounds hold, are tight, and choose a small rank."""

import numpy as np
import pytest
import soundness
from scipy.special import ndtr
from soundness import slack
from support import QUICK, dense_kernel, held, kl_divergence, log_density, table

import gaussure as gs
from gaussure.methods import _bounds as bounds

HALVED = {
    "kl": lambda o: {"kl_bound": o.kl_bound / 2},
    "evidence, lower": lambda o: {"evidence_bounds": (np.mean(o.evidence_bounds), np.inf)},
    "evidence, upper": lambda o: {"evidence_bounds": (-np.inf, np.mean(o.evidence_bounds))},
    "std, lower": lambda o: {"std_bounds": (sum(o.std_bounds) / 2, np.inf)},
    "std, upper": lambda o: {"std_bounds": (0, sum(o.std_bounds) / 2)},
}


def test_on_random_problems_every_bound_holds_and_none_is_idle():
    """One test, since each process that ran a part of it would solve all the problems again."""
    rare_kinds = 311, 322, 391, 414  # `benchmarks/certificates.py` checks 10,000 seeds.
    by_seed = soundness.outcomes([*range(240), *rare_kinds])
    assert {seed: o.violations() for seed, o in by_seed.items() if o.violations()} == {}
    outcomes = list(by_seed.values())

    offered = {*gs.methods.__all__} - {"DeepGP", "Neighbors", "Stack", "StateSpace", "Stations"}
    assert offered <= {o.method for o in outcomes}
    assert len({o.method for o in outcomes if o.varying}) > 8
    assert any(o.method == "Toeplitz" and 0 < o.kl < o.kl_bound for o in outcomes)

    dominated = [o for o in outcomes if o.std_bounds is not None]
    for name, weaken in HALVED.items():
        assert any(name in o._replace(**weaken(o)).violations() for o in dominated), name

    for method, limit in ("Mercer", 2), ("Inducing", 2), ("Fourier", 1.1):
        ratios = slack(outcomes, method, smooth=True)
        assert len(ratios) >= 3
        assert 1 <= np.median(ratios) <= limit, method


def test_bounds_hold_with_a_poor_witness(monkeypatch):
    """Small problems afford a perfect witness, which would hide a fault in its error term."""
    monkeypatch.setattr(bounds, "_MAX_WITNESS", 6)
    assert [s for s, o in soundness.outcomes(range(900, 1050)).items() if o.violations()] == []


@pytest.mark.parametrize("method", ["Fourier(20)", "Mercer(8)", "Inducing(8)"])
def test_a_deep_kernel_is_certified_on_its_embedding(method):
    X, y, _ = table(150)
    weight = np.linspace(0.5, 2, 150)
    gp = gs.GPRegressor("Deep(RBF(), dim=2, hidden=[16])", method, training=gs.Training(epochs=60))
    Z, F = gp.fit(X, y, weight).embed(X), gp.features(X)
    noise, base = np.diag(gp.likelihood_.variance / weight), gp.kernel_.base
    K = dense_kernel(Z, Z, base.lengthscale, base.variance)
    truth = kl_divergence(K + noise, F @ F.T + noise)
    assert truth <= gp.certificate_.kl <= 1.01 * truth + 1e-3


def test_the_exact_gp_is_its_own_bracket():
    X, y, T = table()
    gp = held("RBF", "Exact").fit(X, y)
    std = gp.predict(T, return_std=True, latent=True)[1]
    np.testing.assert_allclose(gp.exact_std_bounds(T), (std, std))
    np.testing.assert_allclose(gp.exact_mean_bounds(T), [gp.predict(T)] * 2)


@pytest.mark.parametrize("method", ["Mercer", "Inducing"])
@pytest.mark.parametrize(
    ("rows", "columns", "tolerance"),
    [(500, 1, 1e-2), (500, 1, 1e-6), (800, 2, 1e-3), (60_000, 1, 1e-3)],
)
def test_the_rank_chosen_is_near_the_least(method, rows, columns, tolerance):
    X, y, _ = table(rows, columns)
    gp = held("RBF(0.7, 1)", method, tolerance=tolerance).fit(X, y)
    assert gp.certificate_.met is True
    assert gp.certificate_.kl_per_row <= tolerance
    assert gp.certificate_.rank == gp.method_.rank == gp.features(X[:1]).shape[1]
    smaller = f"{method}({int(np.ceil(gp.method_.rank / 1.25)) - 1})"
    assert held("RBF(0.7, 1)", smaller).fit(X, y).certificate_.kl_per_row > tolerance


@pytest.mark.parametrize(
    ("kernel", "method"),
    [("RBF", "Mercer"), ("RBF", "Fourier"), ("Deep(RBF(), dim=1, hidden=[16])", "Mercer")],
)
def test_the_tolerance_holds_for_the_final_hyperparameters(kernel, method):
    X, y, _ = table(300, 1)
    gp = gs.GPRegressor(kernel, method, tolerance=0.01, training=gs.Training(epochs=40)).fit(X, y)
    F, noise = gp.features(X), gp.likelihood_.variance * np.eye(300)
    assert kl_divergence(gp.kernel_(X) + noise, F @ F.T + noise) <= gp.certificate_.kl <= 3


def test_auto_takes_the_lowest_rank():
    X, y, _ = table(900, 2)
    ranks = {
        method: held("RBF(1, 1)", method, tolerance=1e-3).fit(X, y).method_.rank
        for method in ("auto", "Mercer", "Inducing")
    }
    assert ranks["auto"] <= 1.1 * min(ranks["Mercer"], ranks["Inducing"])


def test_auto_takes_the_exact_gp_when_no_basis_is_cheaper():
    certificate = held("Matern(0.5, 0.3)", "auto", tolerance=1e-4).fit(*table()[:2]).certificate_
    assert (certificate.kind, certificate.met) == ("exact", True)


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "Mercer(rank=3)", "tolerance": 1e-4},
        {"method": "Inducing", "tolerance": 1e-40},
        {"method": "Mercer", "tolerance": 1e-40},
        {"method": "Fourier", "tolerance": 1e-6, "time_limit": 1e-6},
    ],
    ids=str,
)
def test_a_tolerance_out_of_reach_warns_and_keeps_a_model(settings):
    X, y, _ = table(200, 1)
    with pytest.warns(gs.ApproximationWarning, match="misses the tolerance"):
        gp = held("RBF(1, 1)", **settings).fit(X, y)
    assert gp.certificate_.met is False
    assert gp.certificate_.kl_per_row > settings["tolerance"]
    assert gp.score(X, y) > 0.5


def test_the_sentence_rounds_up():
    certificate = (
        held("RBF", "Mercer(5)").fit(*table()[:2]).certificate_._with(kl=1.2301, mean_gap=0.0411)
    )
    assert str(certificate) == (
        "At rank 5 the KL divergence from the exact GP is at most 1.24 nats, or 0.0103 a row, and "
        "a typical mean is within 0.042 predictive stds of the exact GP's."
    )


def test_a_bracket_needs_a_certificate():
    X, y, T = table(60)
    with pytest.raises(gs.GaussureError, match="no bracket without a certificate"):
        gs.GPRegressor("RBF", "DeepGP(4)", training="Training(1)").fit(X, y).exact_std_bounds(T)


@pytest.mark.parametrize("transform", ["none", "log"])
@pytest.mark.parametrize("kernel", ["RBF", "Deep(RBF(), dim=2, hidden=[8])"])
def test_the_bracket_holds_the_std_with_gaps_and_far_away(kernel, transform):
    X, y, T = table(80)
    T = np.r_[np.where(np.eye(40, 2), np.nan, T), 30 * T]
    gp = gs.GPRegressor(kernel, "Inducing(30)", target_transform=transform, training=QUICK)
    gp.set_params(average=transform == "none")  # Quantiles give the std of a single normal only.
    latent = gp.fit(X, np.exp(y)).predict_distribution(T, latent=True)
    std = (
        latent.std
        if transform == "none"
        else np.log(latent.quantile(ndtr(1)) / latent.quantile(0.5))
    )
    lower, upper = gp.exact_std_bounds(T)
    assert np.all((lower <= std * (1 + 1e-9)) & (std <= upper * (1 + 1e-9)))


@pytest.mark.parametrize("kernel", ["RBF", "Deep(RBF(), dim=2, hidden=[8])"])
def test_a_varying_noise_is_conditioned_on_as_it_is_reported(kernel, tmp_path):
    """So the exact GP under the reported noise has the model's means, also after an update."""
    X, y, T = table(260, noise=0.01)
    y += 0.5 * (X[:, 1] > 0.5) * np.random.default_rng(1).normal(size=260)
    gp = gs.GPRegressor(kernel, "Exact", "VaryingNoise", mean="zero", training=QUICK, average=False)
    X[200:] *= 0.5  # within a network's boundary
    gp.fit(X[:200], y[:200]).save(tmp_path / "model")
    gp = gs.load(tmp_path / "model").partial_fit(X[200:], y[200:])
    noise = gp.predict(X, True)[1] ** 2 - gp.predict(X, True, latent=True)[1] ** 2
    A = gp.kernel_(X) + np.diag(noise)
    assert noise.max() > 2 * noise.min()
    assert gp.certificate_.log_evidence[0] == pytest.approx(log_density(y, A), abs=1e-5)
    np.testing.assert_allclose(gp.predict(T), gp.kernel_(T, X) @ np.linalg.solve(A, y), atol=1e-6)
