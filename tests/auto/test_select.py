"""The one comparison, on made-up scores, and what a request leaves open."""

import numpy as np
import pytest
import torch

import gaussure as gs
from gaussure._auto.candidates import reuse
from gaussure._auto.freedom import Freedom, left_open
from gaussure._auto.select import Candidate, Judge, Score, select
from gaussure._auto.thresholds import Margin
from gaussure._core.run import Run
from gaussure._inference.settings import read_request
from gaussure._inference.splits import Split

# A candidate is its own log density at each of ten rows. A negative one is flawed.
JUDGE = Judge("size", lambda x: Score(np.full(10, abs(x)), flawed=x < 0), lambda x: {"x": str(x)})


def ranking(*candidates, run=None):
    return [judged.fit for judged in select(candidates, JUDGE, run or Run())]


@pytest.mark.parametrize(
    ("challenger", "options", "winner"),
    [
        (1.2, {}, 1.2),
        (1.2, {"margin": Margin(nats=3)}, 1.0),
        (1.4, {"margin": Margin(nats=3)}, 1.4),
        (0.8, {"margin": Margin(nats=3), "preferred": True}, 0.8),
        (0.6, {"margin": Margin(nats=3), "preferred": True}, 1.0),
        (-9.0, {}, 1.0),
    ],
)
def test_a_challenger_needs_its_margin_and_no_flaw(challenger, options, winner):
    assert ranking(Candidate(reuse(1.0)), Candidate(reuse(challenger), **options))[0] == winner


def test_only_candidates_that_are_due_are_tried_and_listed():
    run = Run()
    unmet = Candidate(reuse(3.0), when=lambda best: best.fit > 1)
    empty = Candidate(lambda _: None)
    assert ranking(Candidate(reuse(1.0)), unmet, empty, Candidate(reuse(2.0)), run=run) == [2, 1]
    assert run.tried == [{"x": str(x), "score": -x, "by": "size"} for x in (1.0, 2.0)]


def test_with_no_time_only_the_first_and_the_vital_are_tried():
    candidates = Candidate(reuse(1.0)), Candidate(reuse(3.0)), Candidate(reuse(2.0), vital=True)
    assert ranking(*candidates, run=Run(limit=0)) == [2, 1]


def test_candidates_get_the_held_out_rows():
    split = Split(held=torch.arange(3), rest=torch.arange(3, 10))
    counting = Candidate(lambda trial: [len(trial.split.held)])
    assert select([counting], JUDGE, Run(), split)[0].fit == 3


@pytest.mark.parametrize(
    ("settings", "still_open"),
    [
        ({}, " ".join(Freedom._fields).replace("lifetimes", "")),  # No row is censored.
        ({"kernel": "RBF"}, "noise spatial_method exact_method effects levels drift counts"),
        ({"kernel": "Deep(RBF())"}, "noise network levels drift counts"),
        ({"method": "Exact"}, "noise effects levels drift counts"),
        ({"tolerance": 0.1}, "kernel_and_method scale spatial_method series drift"),
        ({"optimize": False}, "noise exact_method counts"),
    ],
)
def test_what_each_setting_leaves_open(settings, still_open):
    freedom = left_open(read_request(gs.GPRegressor(**settings).get_params()))
    assert {name for name, is_open in freedom._asdict().items() if is_open} == {*still_open.split()}
