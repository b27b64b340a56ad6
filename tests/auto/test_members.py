"""Trees, the plane and text: what the default adds where a smooth kernel falls short."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss

import gaussure as gs
from gaussure._inference import boosting


def steps(rows, seed):
    random = np.random.default_rng(seed)
    X = random.random((rows, 4))
    truth = 2.0 * ((X[:, 0] > 0.3) & (X[:, 1] > 0.6)) + (X[:, 2] > 0.5)
    return X, truth, truth + 0.1 * random.normal(size=rows)


@pytest.mark.usefixtures("by_formula")
def test_trees_find_steps_and_the_model_stays_whole(tmp_path):
    (X, _, y), (T, truth, new) = steps(400, 0), steps(1000, 1)
    gp, smooth = gs.GPRegressor().fit(X, y), gs.GPRegressor("Matern").fit(X, y)
    assert gp.method_.trees
    assert gs.metrics.rmse(truth, gp.predict(T)) < 0.7 * gs.metrics.rmse(truth, smooth.predict(T))
    assert 0.91 < gs.metrics.coverage(new, *gp.predict_interval(T)) < 0.99
    assert gp.certificate_.mean_gap == 0
    gp.save(tmp_path / "model")
    loaded = gs.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict(T, True), gp.predict(T, True), rtol=1e-9)
    left_out, fitted = (gs.metrics.rmse(y, mean) for mean in (gp.loo().mean, gp.predict(X)))
    assert left_out > 1.3 * fitted
    assert len(gp.partial_fit(T[:30], new[:30]).loo().mean) == 430


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_stored_trees_are_scikit_learns(classes, monkeypatch):
    X, _, y = steps(200, 0)
    tensors, pairs = boosting._as_tensors, []

    def watched(bag, boosters):
        pairs.append((trees := tensors(bag, boosters), bag, boosters))
        return trees

    monkeypatch.setattr(boosting, "_as_tensors", watched)
    if classes:
        gs.GPClassifier(method="Stack([[RBF, Exact]], trees=True)").fit(
            X, np.digitize(y, [0.5, 1.5][: classes - 1])
        )
    else:
        gs.GPRegressor(method="Stack([[RBF, Exact]], trees=True)").fit(X, 9 * y + 100)
    trees, bag, boosters = max(pairs, key=lambda found: len(found[2]))
    each = [(b.decision_function if classes else b.predict)(X) for b in boosters]
    ours = trees(torch.tensor(X)).squeeze().numpy()
    np.testing.assert_allclose(ours, np.mean(each, 0) * bag.unit + bag.origin, atol=1e-9)
    with pytest.raises(ValueError, match="nodes"):
        trees._with(children=0 * trees.children).__post_init__()


def test_a_classifier_gains_from_trees():
    (X, _, y), (T, _, new) = steps(300, 0), steps(1000, 1)
    fits = gs.GPClassifier().fit(X, y > 0.5), gs.GPClassifier("Matern").fit(X, y > 0.5)
    ours, smooth = (log_loss(new > 0.5, gp.predict_proba(T)) for gp in fits)
    assert ours < 0.7 * smooth


def test_a_weak_signal_is_fitted_as_well_as_by_ridge_regression():
    random = np.random.default_rng(0)
    X = random.normal(size=(9000, 12))
    y = X @ random.normal(size=12) / 10 + random.normal(size=9000)
    fits = gs.GPRegressor().fit(X[:2100], y[:2100]), RidgeCV().fit(X[:2100], y[:2100])
    ours, theirs = (gs.metrics.rmse(y[2100:], model.predict(X[2100:])) for model in fits)
    # Rounding changes a network as another seed would, which moves this share by about a tenth.
    constant = y[2100:].std()
    assert (constant - ours) / (constant - theirs) > 0.75
    assert any("Linear" in tried["method"] for tried in fits[0].tried_)


def test_comments_are_read_as_text_and_reveal_no_target(tmp_path):
    random = np.random.default_rng(0)
    words = random.choice([f"word{c}{d}" for c in "abcdefgh" for d in "abcdefgh"], (400, 6))
    good = random.random(400) < 0.5
    comments = [
        " ".join([*some, "lovely" if g else "Awful"]) for some, g in zip(words, good, strict=True)
    ]
    X = pd.DataFrame({"x": random.random(400), "comment": [None, *comments[1:]]})
    y = X.x + 2 * good + 0.3 * random.normal(size=400)
    gs.GPRegressor("Matern").fit(X[:150], y[:150]).save(tmp_path / "model")
    gp = gs.load(tmp_path / "model")
    assert gp.column_types_["comment"] == "text"
    assert gs.metrics.rmse(y[150:], gp.predict(X[150:])) < 0.45
    noise = random.normal(size=400)
    gp = gs.GPRegressor("Matern", column_types={"comment": "text"}).fit(X[:150], noise[:150])
    assert gs.metrics.coverage(noise[150:], *gp.predict_interval(X[150:])) > 0.9


def kernels_of(gp):
    return " ".join(repr(member.kernel_) for member in gp.members_)


def test_steps_get_a_laplacian_partner_and_a_smooth_function_none():
    (X, _, y), (T, truth, _) = steps(120, 0), steps(500, 1)
    gp, smooth = gs.GPRegressor().fit(X, y), gs.GPRegressor("Matern").fit(X, y)
    assert "Laplacian" in kernels_of(gp)
    assert gs.metrics.rmse(truth, gp.predict(T)) < 0.9 * gs.metrics.rmse(truth, smooth.predict(T))
    curved = np.sin(3 * X[:, 0] + 2 * X[:, 1]) + 0.02 * np.random.default_rng(0).normal(size=120)
    assert "Laplacian" not in kernels_of(gs.GPRegressor().fit(X, curved))


def test_a_partner_carries_a_trend_on():
    X, _, y = steps(120, 0)
    gp = gs.GPRegressor().fit(X, y + 3 * X[:, 0])
    assert "Laplacian" in kernels_of(gp)
    ends = np.tile(X.mean(0), (2, 1))
    ends[:, 0] = X[:, 0].max() + np.ptp(X[:, 0]) * np.array([0, 0.5])
    assert np.diff(gp.predict(ends)) > 0.4 * 3 * np.diff(ends[:, 0])


def test_the_variance_of_a_stack_holds_the_excess_of_its_members_dissent():
    X, _, y = steps(300, 0)
    gp = gs.GPRegressor(method="Stack([[RBF, Exact], [Linear, Exact]])").fit(X, y)
    (blend,) = gp._state.fits[0].latents
    x = torch.tensor(np.r_[X, 3 * X[:40]])
    plain = blend._with(usual_dissent=None).marginals(x)
    first, second = (member.mean(x) for member in blend.members)
    dissent = (first - plain.mean) * (plain.mean - second)  # which is w (1 − w) (m₁ − m₂)²
    excess = (dissent - blend.usual_dissent).clamp_min(0).detach()
    added = (blend.marginals(x).variance - plain.variance).detach()
    np.testing.assert_allclose(added, excess, atol=1e-9)
    assert (excess[:300] > 0).double().mean() < 0.1 < (excess[300:] > 0).double().mean()
    T, _, t = steps(300, 1)
    assert blend.held_out_score == ("RMSE", pytest.approx(gs.metrics.rmse(t, gp.predict(T)), 0.3))


def test_other_columns_do_not_bury_the_one_that_predicts_a_rare_class():
    random = np.random.default_rng(0)
    X = random.normal(size=(9000, 12))
    chance = 1 / (1 + np.exp(3.3 - 0.8 * X[:, 0]))
    y = random.random(9000) < chance
    ours = gs.GPClassifier().fit(X[:3100], y[:3100]).predict_proba(X[3100:])
    assert log_loss(y[3100:], ours) < 1.03 * log_loss(y[3100:], chance[3100:])


def test_a_stack_does_not_narrow_the_shared_error_of_a_gap():
    random = np.random.default_rng(0)
    X = np.r_[random.uniform(0, 0.3, 100), random.uniform(0.7, 1, 100)][:, None]
    y = np.sin(25 * X[:, 0]) + 0.1 * random.normal(size=200)
    gp = gs.GPRegressor(method="Stack([[Matern(1.5), Exact]])").fit(X, y)
    (blend,) = gp._state.fits[0].latents
    offset = blend.gate.offset - blend.gate.offset.new_tensor([0, 2, 0])  # It divides by e².
    narrow = blend._with(gate=blend.gate._with(offset=offset))
    gap = torch.linspace(0.45, 0.55, 9, dtype=torch.float64)[:, None]
    np.testing.assert_allclose(narrow.covariance(gap), blend.lead.covariance(gap), rtol=0.1)
    near = torch.tensor(X[:20])
    assert (narrow.marginals(near).variance < 0.3 * blend.marginals(near).variance).all()
