"""The optimiser, on functions whose minima are known."""

import numpy as np
import pytest
from scipy import optimize, stats

from gaussure import GaussureError
from gaussure.optimize import Integer, Optimizer, Real
from gaussure.optimize._surrogate import Surrogate


def test_log_expected_improvement_and_its_gradient():
    X = np.random.default_rng(0).random((12, 2))
    model, x = Surrogate(X, np.sin(5 * X).sum(1), 0), np.array([[0.3, 0.8]])
    best = np.full(len(model.noises), -0.5)
    mean, std = (part[:, 0] for part in model.at(x, False)[:2])
    z = (best - mean) / std
    plain = np.mean(std * (z * stats.norm.cdf(z) + stats.norm.pdf(z)))
    np.testing.assert_allclose(model.log_improvement(x, best, False)[0], np.log(plain))
    for score in (
        lambda x: model.log_improvement(x, best, True),
        lambda x: model.log_chance(x, 0.2, -1, True),
    ):
        slope = optimize.approx_fprime(x[0], lambda p, score=score: score(p[None])[0][0], 1e-7)
        np.testing.assert_allclose(score(x)[1][0], slope, rtol=1e-3, atol=1e-4)


def test_mixed_inputs_with_failures_and_a_constraint():
    space = {"rate": Real(1e-4, 1, log=True), "n": Integer(1, 6), "kind": ["a", "b"]}
    search = Optimizer(space, constraints={"cost": (None, 3.5)})
    for _ in range(10):
        rows = search.ask(3)
        assert len({str(row) for row in rows}) == 3
        values = [(np.log10(r["rate"]) + 2) ** 2 - r["n"] + (r["kind"] == "a") for r in rows]
        values = [None if r["rate"] > 0.3 else v for r, v in zip(rows, values, strict=True)]
        search.tell(rows, values, {"cost": [row["n"] for row in rows]})
    assert search.best_[1] < -2.95
    assert (len(search.runs_), search.pending_) == (30, [])


def test_units_change_nothing_and_a_saved_search_resumes(tmp_path):
    asked = []
    for unit in 1, 1e9:
        search = Optimizer({"x": (0, 1)})
        search.tell(rows := search.ask(6), [unit * (7 + (row["x"] - 0.4) ** 2) for row in rows])
        asked += search.ask()
    assert asked[0] == pytest.approx(asked[1], abs=1e-3)
    search.save(tmp_path / "s")
    assert Optimizer.load(tmp_path / "s").ask(2, explore=True) == search.ask(2, explore=True)


def test_bad_input_is_named_and_records_nothing():
    with pytest.raises(GaussureError, match="lower first"):
        Optimizer({"x": (3, 1)})
    search = Optimizer({"x": (0, 1), "kind": ["a"]})
    with pytest.raises(GaussureError, match="not in"):
        search.tell([{"x": 0.5, "kind": "a"}, {"x": 0.5, "kind": "z"}], [1, 2])
    search.tell({"x": 7, "kind": "a"}, 1)
    assert len(search.runs_) == 1
