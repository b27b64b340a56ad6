"""Classes, labels, counts and point patterns from the command line, and their pictures."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import accuracy_score, hamming_loss, log_loss

import gaussure as gs

random = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": random.normal(size=120), "b": random.normal(size=120)})
SIGNAL = FRAME["a"] + 0.5 * random.normal(size=120)
TARGETS = {
    "pet": pd.cut(SIGNAL, [-9, -0.5, 0.5, 9], labels=["=cat", "<b>dog", "eel"]).astype(str),
    "up": SIGNAL > 0,
    "far": SIGNAL.abs() > 1,
    "days": random.uniform(1, 3, 120),
}
TARGETS["calls"] = random.poisson(TARGETS["days"] * np.exp(FRAME["a"]))
QUICK = "--kernel RBF --no-optimize -o m"


@pytest.fixture
def fit(command):
    def call(names, flags, status=0):
        FRAME.assign(**{name: TARGETS[name] for name in names}).to_csv("t.csv", index=False)
        return command(f"fit t.csv {flags} {QUICK}", status)

    return call


def read(printed):
    return pd.read_csv(io.StringIO(printed.out))


def same(**settings):
    return gs.GPClassifier("RBF", optimize=False, **settings)


def test_a_text_target_means_classes(fit, command):
    assert "as classes" in fit(["pet"], "--target PET --class-weight balanced").err
    gp = same(class_weight="balanced").fit(FRAME, TARGETS["pet"])
    result = read(command("predict m t.csv"))
    assert list(result) == ["class", "p_<b>dog", "p_=cat", "p_eel"]
    assert list(result["class"]) == [c.replace("=", "'=") for c in gp.predict(FRAME)]
    np.testing.assert_allclose(result.iloc[:, 1:], gp.predict_proba(FRAME))
    scores = json.loads(command("evaluate m t.csv --json").out)
    assert scores["accuracy"] == pytest.approx(accuracy_score(TARGETS["pet"], gp.predict(FRAME)))
    assert scores["log_loss"] == pytest.approx(log_loss(TARGETS["pet"], gp.predict_proba(FRAME)))
    assert (
        json.loads(command("evaluate m t.csv --json --folds 2").out)["log_loss"]
        > scores["log_loss"]
    )

    command("calibrate m t.csv --force")
    sets = gp.calibrate(FRAME, TARGETS["pet"], force=True).predict_set(FRAME, 0.9)
    written = read(command("predict m t.csv --level 0.9"))["set"]
    assert list(written.str.lstrip("'")) == ["|".join(gp.classes_[inside]) for inside in sets]
    assert "set_size" in command("evaluate m t.csv").out
    assert "eel" in command("inspect m").out
    command("report m t.csv")
    page = Path("report.html").read_text("utf-8")
    assert f"right on {scores['accuracy']:.1%}" in page
    assert f"answer on {TARGETS['pet'].value_counts().max() / 120:.1%}" in page
    assert "&lt;b&gt;dog" in page
    assert "<b>dog" not in page
    assert "already joined" in command("update m t.csv", 2).err


def test_boolean_targets_mean_labels(fit, command):
    fit(["up", "far"], "--target up --target far")
    Y = np.c_[TARGETS["up"], TARGETS["far"]]
    gp, result = same().fit(FRAME, Y), read(command("predict m t.csv"))
    assert list(result) == ["up", "far", "p_up", "p_far"]
    np.testing.assert_allclose(result.iloc[:, 2:], gp.predict_proba(FRAME))
    scores = json.loads(command("evaluate m t.csv --json").out)
    assert scores["hamming_loss"] == pytest.approx(hamming_loss(Y, gp.predict(FRAME)))
    command("report m t.csv")
    assert "Hamming" in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize("flag", ["--type up=category", "--likelihood Bernoulli(laplace=True)"])
def test_numbers_can_be_classes(command, flag):
    FRAME.assign(up=TARGETS["up"] + 0).to_csv("t.csv", index=False)
    command(f"fit t.csv --target up {flag} {QUICK}")
    expected = same().fit(FRAME, TARGETS["up"]).predict_proba(FRAME)[:, 1]
    np.testing.assert_allclose(read(command("predict m t.csv"))["p_1"], expected)
    assert json.loads(command("evaluate m t.csv --json").out)["accuracy"] > 0.8


def test_counts_with_an_exposure(fit, command):
    fit(["calls", "days"], "--target calls --exposure days")
    gp = gs.GPRegressor("RBF", optimize=False).fit(
        FRAME, TARGETS["calls"], exposure=TARGETS["days"]
    )
    result = read(command("predict m t.csv --exposure days"))
    np.testing.assert_allclose(result["mean"], gp.predict(FRAME, exposure=TARGETS["days"]))
    assert result["upper"].dtype == int
    assert json.loads(command("evaluate m t.csv --exposure days --json").out)["coverage"] > 0.95
    command("report m t.csv --exposure days")
    assert "It predicts counts" in Path("report.html").read_text("utf-8")


def test_a_point_pattern(command):
    pd.DataFrame({"t": random.beta(2, 5, 60) * 10}).to_csv("p.csv", index=False)
    command("fit p.csv --point t --window 0:10 -o m")
    gp, points = gs.load("m"), pd.read_csv("p.csv")
    np.testing.assert_allclose(read(command("predict m p.csv"))["mean"], gp.predict(points))
    assert (
        pytest.approx(gp.score(points))
        in json.loads(command("evaluate m p.csv --json").out).values()
    )
    assert "window" in command("inspect m").out
    command("report m p.csv")
    assert "data:image/png" in Path("report.html").read_text("utf-8")
    assert "does not apply" in command("evaluate m p.csv --folds 3", 2).err


def test_a_bandit_can_be_inspected_and_not_asked_to_predict(command):
    gs.rl.Bandit(3, rank=8).save("m")
    assert "rl.Bandit" in command("inspect m").out
    assert "use it from Python" in command("predict m m.csv", 2).err


@pytest.mark.parametrize(
    ("names", "flags", "cause"),
    [
        (["up"], "", "Give --target"),
        (["up"], "--target up --point a", "Give --target"),
        (["up"], "--target up --window 0:1", "--window does not apply"),
        (["up"], "--point a --drop b", "--drop does not apply"),
        (["up"], "--target up --tolerance 0.1", "--tolerance does not apply to classes"),
        (["up", "days"], "--target up --exposure days", "--exposure does not apply"),
        (["up", "days"], "--target up --target days", "Some targets are numbers"),
        (["up", "pet"], "--target up --target pet", "each be 0 or 1"),
        (["days"], "--target days --likelihood Poisson", "whole numbers"),
        (["days"], "--target days --class-weight balanced", "does not apply"),
        (["days"], "--target days --type days=category", "neither numbers nor classes"),
    ],
)
def test_mistakes_name_their_cause(fit, names, flags, cause):
    assert cause in fit(names, flags, 2).err


def test_a_classifiers_plots_draw_its_probabilities():
    gp = same().fit(FRAME[["a"]], TARGETS["pet"])
    ax = gs.plot.fit(gp, FRAME, TARGETS["pet"], target="eel", ax=Figure().subplots())
    x, drawn = max((line.get_data() for line in ax.lines), key=lambda pair: len(pair[0]))
    np.testing.assert_allclose(drawn, gp.predict_proba(pd.DataFrame({"a": x}))[:, 2])
    gp = same().fit(FRAME, TARGETS["up"])
    ranked = gs.plot.importance(gp, FRAME, TARGETS["up"], ax=Figure().subplots())
    assert [label.get_text() for label in ranked.get_yticklabels()] == ["a", "b"]
    said, observed = (
        gs.plot.calibration(gp, FRAME, TARGETS["up"], ax=Figure().subplots()).lines[0].get_data()
    )
    sure = gp.predict_proba(FRAME).max(1)
    top = (15 * sure).astype(int) == int(15 * sure.max())
    right = gp.predict(FRAME) == TARGETS["up"]
    assert (said[-1], observed[-1]) == pytest.approx((sure[top].mean(), right[top].mean()))
    with pytest.raises(gs.GaussureError, match="needs a fitted GPRegressor"):
        gs.plot.residuals(gp, FRAME, TARGETS["up"])
