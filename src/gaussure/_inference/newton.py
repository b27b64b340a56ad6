"""Damped Newton steps within bounds, for an objective that comes with its curvature.

Several positions may climb at once, where an objective values a batch of them for the price of one.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from gaussure._core.data import Array

# The reach is about the longest step in any one coordinate.
_FIRST_REACH, _MOST_REACH, _LEAST_REACH = 1.0, 3.0, 1e-3
# Shares of the expected gain, below which the reach shrinks and above which it grows.
_POOR, _GOOD = 0.25, 0.75
_JITTER = 1e-9
_LEAST_BEND = 0.2  # of the stated curvature along a step, as in Powell's damping


class Quadratic(NamedTuple):
    """An objective near one position."""

    value: float
    gradient: Array
    curvature: Array  # a semi-definite stand-in for minus the Hessian


class Climb:
    """One position's way to a peak. It ends when a step would gain less than about `tolerance`.

    Each coordinate is damped in proportion to its own slope. That bounds the step where the
    curvature vanishes, as it does for a length scale that has grown long, and fades at the peak.
    The curvature is only a stand-in, so the change of the gradient corrects it along the last step.
    """

    def __init__(self, start: Array, low: Array, high: Array, tolerance: float) -> None:
        self.position = start  # the best so far
        self.best: Quadratic | None = None  # the objective there, once it is known
        self.trial = start  # the position to try next
        self.steps = 0  # that have gained
        self.is_over = False
        self._low = low
        self._high = high
        self._tolerance = tolerance
        self._reach = _FIRST_REACH
        self._curvature = np.zeros((0, 0))  # that of `best`, corrected

    def consider(self, result: Quadratic | None) -> None:
        """Takes the objective at the trial, and chooses the next. None ends the climb."""
        if result is None or (self.best is None and not np.isfinite(result.value)):
            self.is_over = True
            return
        if self.best is None:
            self.best = result
            self._curvature = result.curvature
        else:
            self._adapt_reach(self.best, result.value - self.best.value)
            if result.value > self.best.value:
                fall = self.best.gradient - result.gradient
                self._curvature = _correct(result.curvature, self.trial - self.position, fall)
                self.position = self.trial
                self.best = result
                self.steps += 1
        self._choose_trial(self.best)

    def _adapt_reach(self, before: Quadratic, gain: float) -> None:
        step = self.trial - self.position
        expected = before.gradient @ step - step @ self._curvature @ step / 2
        # A step that a bound has cut may be expected to lose, and must not be tried again.
        if not gain > _POOR * max(float(expected), 0):
            self._reach = min(self._reach, np.abs(step).max()) / 3
        elif gain > _GOOD * expected:
            self._reach = min(2 * self._reach, _MOST_REACH)

    def _choose_trial(self, best: Quadratic) -> None:
        gradient = best.gradient
        curvature = self._curvature
        if self._reach <= _LEAST_REACH:
            self.is_over = True
            return
        is_free = np.where(gradient > 0, self.position < self._high, self.position > self._low)
        damping = np.abs(gradient) / self._reach + _JITTER * curvature.diagonal() + _JITTER
        step = np.zeros(len(gradient))
        if is_free.any():
            damped = (curvature + np.diag(damping))[is_free][:, is_free]
            _, step[is_free], _ = linalg.lapack.dposv(damped, gradient[is_free])
        if not gradient @ step > self._tolerance:
            self.is_over = True
            return
        step *= min(1, 2 * self._reach / np.abs(step).max())
        self.trial = np.clip(self.position + step, self._low, self._high)


def _correct(curvature: Array, step: Array, fall: Array) -> Array:
    """Returns the BFGS update for a step over which the gradient fell by so much.

    It only ever flattens the curvature, so that steps along a ridge grow.
    """
    expected = curvature @ step
    bend = float(step @ expected)
    if not step @ fall < bend or bend <= 0:
        return curvature
    trust = min((1 - _LEAST_BEND) * bend / (bend - float(step @ fall)), 1.0)
    fall = trust * fall + (1 - trust) * expected
    return curvature - np.outer(expected, expected) / bend + np.outer(fall, fall) / (step @ fall)


# From positions (batch, coordinates) and the places of their climbs, to the objective at each.
Objective = Callable[[Array, list[int]], Sequence[Quadratic | None]]


def ascend(objective: Objective, climbs: Sequence[Climb]) -> Iterator[None]:
    """Yields after each call of the objective, until every climb is over.

    In between, the caller may end any of them, or stop.
    """
    while places := [place for place, climb in enumerate(climbs) if not climb.is_over]:
        results = objective(np.array([climbs[place].trial for place in places]), places)
        for place, result in zip(places, results, strict=True):
            climbs[place].consider(result)
        yield
