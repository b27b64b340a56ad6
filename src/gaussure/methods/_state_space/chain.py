"""Rows in the order of time under a `System`: their evidence, solves and predictions."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gaussure._core.data import Array
from gaussure._core.lanes import LANES, aligned
from gaussure.methods._state_space import compiled
from gaussure.methods._state_space.system import SIZES, System


class Measurements(NamedTuple):
    times: Array  # (n,), in order
    features: Array  # (n, weights)
    y: Array  # (n, sets) or (n, 1), as is the noise
    noise: Array

    def take(self, which: Any) -> "Measurements":
        return Measurements(*(part[which] for part in self))


class FilterState(NamedTuple):
    """The filter's covariance and mean after a time, or the smoother's N and r before one."""

    time: float
    numbers: Array  # (groups of lanes, d + 1, d, lanes)


class Chain:
    """Answers have a last axis for the system's sets of hyperparameters.

    The states between segments of rows are kept, so a question costs only its own segment.
    """

    def __init__(
        self, system: System, rows: Measurements, start: FilterState | None = None
    ) -> None:
        self.system, self.rows, self.sets = system, rows, len(system.values)
        self._lanes = np.minimum(np.arange(-(-self.sets // LANES) * LANES), self.sets - 1)
        self._values = self._in_lanes(np.moveaxis(system.values, 0, -1))
        self._weights = self._in_lanes(np.stack([system.variances.T, system.drifts.T]))
        self._loading = np.array(
            [j == 0 for kind in system.kinds for j in range(SIZES[kind])], float
        )
        d = self._size = system.size
        self._length = max(math.isqrt(len(rows.times) * d), 2**14 // (d + 1), 512)
        self._start = start or FilterState(
            -math.inf, np.zeros((len(self._values), d + 1, d, LANES))
        )

    def _in_lanes(self, array: Array) -> Array:
        """From (..., sets) to (groups, ..., lanes)."""
        wide = array[..., self._lanes % array.shape[-1]].reshape(
            *array.shape[:-1], len(self._lanes) // LANES, LANES
        )
        return np.ascontiguousarray(np.moveaxis(wide, -2, 0))

    def _run(
        self,
        rows: Measurements,
        start: FilterState,
        end: FilterState | None = None,
        mask: Any = 1.0,
    ) -> tuple[Array, FilterState, Array, FilterState | None]:
        """The filter's answers and last state; and from an `end`, the smoother's too."""
        system, d, (count, groups) = self.system, self._size, (len(rows.times), len(self._values))
        loadings = np.empty((count, d))
        loadings[:, : len(self._loading)], loadings[:, len(self._loading) :] = (
            self._loading,
            rows.features,
        )
        loadings[rows.noise[:, 0] == math.inf] *= mask
        observed = self._in_lanes(np.stack(np.broadcast_arrays(rows.y, rows.noise), 1))
        answers, solved = (
            np.empty((groups, count, 2, LANES)),
            np.zeros((groups, count * bool(end), 4, LANES)),
        )
        state, gains = aligned(groups, d + 1, d), aligned(count if end else 1, d)
        state[...], back = start.numbers, None if end is None else end.numbers.copy()
        room, times = (
            np.zeros((len(system.kinds), 3, 3, 3, LANES)),
            np.ascontiguousarray(rows.times),
        )
        for g in range(groups):
            blocks, given = (system.kinds, self._values[g]), (room, times, loadings, observed[g])
            weights = self._weights[g], system.origins
            compiled.forward(*blocks, *weights, *given, start.time, state[g], gains, answers[g])
            if end is not None and back is not None:
                spare = aligned(d + 1)
                compiled.backward(
                    *blocks, *given, end.time, back[g], gains, answers[g], spare, solved[g]
                )
        first = None if back is None else FilterState(float(times[0]), back)
        return (
            self._by_set(answers),
            FilterState(float(times[-1]), state),
            self._by_set(solved),
            first,
        )

    def _by_set(self, array: Array) -> Array:
        """From (groups, rows, k, lanes) to (k, rows, sets)."""
        return array.transpose(2, 1, 0, 3).reshape(*array.shape[2:0:-1], len(self._lanes))[
            ..., : self.sets
        ]

    def _segments(self) -> Iterator[Measurements]:
        starts = range(0, len(self.rows.times), self._length)
        return (self.rows.take(slice(i, i + self._length)) for i in starts)

    @functools.cached_property
    def _filtered(self) -> tuple[Array, list[FilterState]]:
        parts, states = [], [self._start]
        for rows in self._segments():
            answers, state, *_ = self._run(rows, states[-1])
            parts.append(answers)
            states.append(state)
        return np.concatenate(parts, 1), states

    @property
    def last(self) -> FilterState:
        return self._filtered[1][-1]

    @property
    def innovations(self) -> tuple[Array, Array]:
        """Each row's error given the earlier rows, and the variance of that."""
        mean, variance = self._filtered[0]
        return self.rows.y - mean, np.maximum(variance, 0) + self.rows.noise

    @property
    def log_densities(self) -> Array:
        error, variance = self.innovations
        return -(error**2 / variance + np.log(math.tau * variance)) / 2

    @functools.cached_property
    def _smoothed(self) -> tuple[Array, list[FilterState]]:
        parts, ends = [], [FilterState(math.inf, np.zeros_like(self._start.numbers))]
        for rows, start in reversed([*zip(self._segments(), self._filtered[1], strict=False)]):
            *_, solved, first = self._run(rows, start, ends[-1])
            parts.append(solved)
            ends.append(first)  # type: ignore[arg-type]
        return np.concatenate(parts[::-1], 1), ends[-2::-1]

    @property
    def solved(self) -> Array:
        """(4, n, sets): A⁻¹y, the diagonal of A⁻¹, and r and N for the first state."""
        return self._smoothed[0]

    def after(self, last: FilterState, times: Array, features: Array, mask: Any = 1.0) -> Array:
        """The mean and the variance (2, n, sets) at times that are no earlier than that state."""
        order = times.argsort(kind="stable")
        answers = self._run(_asked(times, features).take(order), last, None, mask)[0]
        return answers[:, order.argsort()]

    def at(self, times: Array, features: Array, mask: Any = 1.0) -> Array:
        """The same at any times, for the states that `mask` keeps."""
        answers, known = np.empty((2, len(times), self.sets)), self.rows.times
        if (later := times >= known[-1]).any():
            answers[:, later] = self.after(self.last, times[later], features[later], mask)
        homes = np.where(
            later, -1, np.searchsorted(known[self._length :: self._length], times, "right")
        )
        for home in np.unique(homes[~later]):
            own = self.rows.take(slice(home * self._length, (home + 1) * self._length))
            asked = _asked(times[homes == home], features[homes == home])
            pairs = zip(own, asked, strict=True)
            both = Measurements(
                *(
                    np.concatenate([a, np.broadcast_to(b, b.shape[:1] + a.shape[1:])])
                    for a, b in pairs
                )
            )
            order = both.times.argsort(kind="stable")
            ends = self._filtered[1][home], self._smoothed[1][home]
            places = order.argsort()[len(own.times) :]
            answers[:, homes == home] = self._run(both.take(order), *ends, mask)[0][:, places]
        return answers


def _asked(times: Array, features: Array) -> Measurements:
    return Measurements(
        times, features, np.zeros((len(times), 1)), np.full((len(times), 1), math.inf)
    )


def information(errors: Array, variances: Array, variance: Array) -> Array:
    """Fisher's, from the derivatives (n, parameters) of the innovations and of their variances."""
    first, second = errors / np.sqrt(variance), variances / variance
    return first.T @ first + second.T @ second / 2
