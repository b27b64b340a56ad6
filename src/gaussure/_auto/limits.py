"""Targets that pile up at zero or at a cap, and the choice of a model that knows it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaussure._auto import thresholds as at
from gaussure._auto.counts import Search
from gaussure._core.data import Rows, each
from gaussure._core.errors import GaussureError
from gaussure._core.parameters import Fixed, as_numbers
from gaussure._core.run import Run
from gaussure._inference.specification import Specification
from gaussure._models.limited import Limited
from gaussure._models.two_part import TwoPart, amounts, occurrences
from gaussure.likelihoods import Binomial, Censored, Gaussian, Hurdle
from gaussure.likelihoods._base import Observed

PILE_ROWS = 5  # Fewer at one end could be ties by chance, and fewer elsewhere are no amounts.
PILE_SHARE = 0.02  # A smaller pile is within the tail that a 95% interval leaves out.
PILE_RATIO = 4  # over each of the next three values; counts and rounded numbers fall off slower
SCALE_STEPS = 20  # Evenly spaced values with no more steps are ratings or small counts.
SHARE_VALUES = 8  # Fewer values from 0 to 1 are classes, or ratings that were rescaled.
SHARE_REACH = 0.5  # Numbers that stay below it may be in [0, 1] only by their units.
CENSORED_ROWS = 2000  # With more, a network is more accurate, and it cannot learn past a limit.
PILOT_ROWS = 600  # enough to tell a hurdle from a censored function
TOTAL_ROWS = 50_000  # enough to compare the total of the amounts with the model's


class Limits(NamedTuple):
    low: float | None = None
    high: float | None = None


def within_limits(search: Search, spec: Specification, targets: list[Rows], run: Run) -> list[Any]:
    """`search`, with a model of its own for each target that has a hurdle or limits."""
    if spec.traits.hurdle:
        return [_two_part(search, spec, rows, None, side) for rows, side in run.shared(targets)]
    given = spec.kernel or spec.method or spec.likelihood or spec.tolerance or spec.streams
    if given or not spec.optimize or (spec.mean, spec.transform) != ("constant", "auto"):
        return search(spec, targets, run)
    limits, models = [limits_of(rows.labels().y) for rows in targets], {}
    for j, rows in enumerate(targets):
        if limits[j] != Limits():
            side = run.part(1 / (len(targets) - len(models)))
            if (model := _chosen(search, spec, rows, limits[j], side)) is not None:
                models[j] = model
    # The others are fitted together, since they may share a network.
    if others := [j for j in range(len(targets)) if j not in models]:
        usual = search(spec, [targets[j] for j in others], run)
        models |= {j: _limited(model, limits[j]) for j, model in zip(others, usual, strict=True)}
    return [models[j] for j in range(len(targets))]


def limits_of(y: Tensor) -> Limits:
    """Each end at which y piles up, and both 0 and 1 if it is a share that reaches either."""
    values, counts = np.unique(y.numpy(force=True), return_counts=True)
    if len(y) < at.MIN_ROWS or len(values) < PILE_ROWS:
        return Limits()
    ends, low, high = (counts, counts[::-1]), float(values[0]), float(values[-1])
    if low >= 0 and SHARE_REACH < high <= 1 and len(values) >= SHARE_VALUES:
        # Scaling by the extremes also puts rows at 0 and 1, but no more than at any other value.
        exact = [own for own, there in zip(ends, (low == 0, high == 1), strict=True) if there]
        if any(own[0] > max(1, (len(exact) - 0.5) * np.median(counts)) + 0.5 for own in exact):
            return Limits(0.0, 1.0)
    steps = (values - low) / np.diff(values).min()
    if steps[-1] < SCALE_STEPS + 0.5 and np.allclose(steps, steps.round(), atol=0.01):
        return Limits()
    return Limits(
        *(end if _piles(own) else None for end, own in zip((low, high), ends, strict=True))
    )


def _piles(counts: np.ndarray) -> bool:
    """At the first of some values, from how many rows have each."""
    least = max(PILE_ROWS, PILE_SHARE * counts.sum(), PILE_RATIO * counts[1:4].max())
    return bool(counts[0] >= least)


def _chosen(search: Search, spec: Specification, rows: Rows, limits: Limits, run: Run) -> Any:
    """By left-out rows. None stands for the usual model, clipped."""
    y, small = rows.labels().y, len(rows) <= CENSORED_ROWS
    hurdle = limits.low == 0 and int((y == 0).sum()) >= PILE_ROWS
    if not (small or hurdle):
        return None
    pilot = rows if small else rows.sample(PILOT_ROWS, spec.seed)
    side = run.part(0.55 if small else 0.1)
    if not hurdle:
        first = _limited(search(spec, [pilot], side)[0], limits)
    elif int((pilot.labels().y > 0).sum()) < PILE_ROWS:
        return _two_part(search, spec, rows, limits.high, run)
    else:
        first = _two_part(search, spec, pilot, limits.high, side)
    censored = spec._replace(likelihood=Censored(*limits), transform="none")
    second = _limited(search(censored, [pilot], run if small else run.part(0.1))[0], limits)
    scores = [_left_out(model, pilot, run) for model in (first, second)]
    best = second if (scores[1] - scores[0]).clip(-20, 20).mean() > 0 else first
    if small:
        return best
    return _two_part(search, spec, rows, limits.high, run) if best is first else None


def _left_out(model: Any, rows: Rows, run: Run) -> np.ndarray:
    """The log density of each row, or at a limit its log probability. `run.tried` gains it."""
    data = each(rows.labels(), Tensor.cpu)
    scores = model.loo(rows, Observed.of(data)).log_prob(data.y.numpy())
    run.tried.append(
        {
            "kernel": repr(as_numbers(model.lead.kernel)),
            "method": repr(model.method),
            "likelihood": repr(as_numbers(model.lead.likelihood)),
            "target_transform": model.transform,
            "score": -float(scores.mean()),
            "by": "left-out rows, with a probability at each limit",
        }
    )
    return scores


def _limited(model: Any, limits: Limits) -> Any:
    return model if limits == Limits() else Limited(model, *limits, transform=model.transform)


def _two_part(
    search: Search, spec: Specification, rows: Rows, high: float | None, run: Run
) -> TwoPart:
    (hurdle := spec.likelihood or Hurdle())._check(labels := rows.labels())
    if not labels.y.any():
        raise GaussureError("Hurdle needs a target above zero to learn amounts from; all are zero.")
    # Behind a network, a variance that is fitted to held-out rows tempers the chances.
    trial = Binomial(None if len(rows) > at.SMALL else Fixed(0))
    binary = spec._replace(likelihood=trial, transform="none")
    (chance,) = search(binary, [occurrences(rows)], run.part(0.5))
    noise = None if hurdle.variance is None else Gaussian(hurdle.variance)
    above = amounts(rows)
    (amount,) = search(spec._replace(likelihood=noise, transform="log"), [above], run)
    if high is not None or not spec.optimize:
        return TwoPart(chance, _limited(amount, Limits(high=high)))
    some = above.sample(TOTAL_ROWS, spec.seed).all()
    weight = torch.ones_like(some.y) if some.weight is None else some.weight
    expected = some.y.new_tensor(amount.mean(some.X.numpy(force=True), Observed.of(some)))
    return TwoPart(chance, amount, float(weight @ some.y / (weight @ expected)))
