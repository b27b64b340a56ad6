"""The Kalman filter and the smoother of de Jong (1989), for a set of hyperparameters in each lane.

A row whose noise is infinite is only asked about. `before` is −∞ where the prior begins.
"""

import math
from typing import Any

from gaussure._core.compiled import compiled
from gaussure._core.lanes import LANES, as_lanes, decay, spread
from gaussure.methods._state_space.system import BROWNIAN, OSCILLATOR, SIZES, TREND


@compiled
def _transition(kind: int, values: Any, before: float, now: float, T: Any, Q: Any) -> None:
    """One block's transition matrix, and the covariance that is added with it."""
    begins, size = before == -math.inf, SIZES[kind]
    for n in range(LANES):
        variance, rate, third, dt = values[0, n], values[1, n], values[2, n], now - before
        if kind == BROWNIAN:  # Up to its origin it is a bridge.
            side = 0.0 if begins or before < third <= now else 1.0
            T[0, 0, n] = share = (third - now) / (third - before) * side if now < third else side
            Q[0, 0, n] = variance * (dt * share if side else abs(now - third))
            continue
        if kind == TREND:
            dt = max(now, third) - max(before, third)
            fall = -math.expm1(-dt / rate)
            T[0, 0, n], T[0, 1, n], T[1, 0, n], T[1, 1, n] = 1.0, rate * fall, 0.0, 1 - fall
            shares = (0.0, 1.0, 1.0) if begins else (fall * fall, fall, fall * (2 - fall))
            Q[0, 0, n] = variance * rate * (2 * dt - rate * (2 * fall + shares[0]))
            Q[0, 1, n] = Q[1, 0, n] = variance * rate * fall * shares[1]
            Q[1, 1, n] = variance * shares[2]
            continue
        s = 0.0 if begins else rate * dt
        if kind == OSCILLATOR:
            root = math.sqrt(max(abs(1 - third * third), 1e-24))
            if third < 1:
                e, even, odd = math.exp(-third * s), math.cos(root * s), math.sin(root * s) / root
            else:
                rest = math.expm1(-2 * root * s)
                e, even, odd = math.exp(-s / (third + root)), 1 + rest / 2, -rest / (2 * root)
            e = 0.0 if begins else e * math.exp(-values[3, n] * dt)
            T[0, 0, n], T[0, 1, n] = e * (even + third * odd), e * odd
            T[1, 0, n], T[1, 1, n] = -e * odd, e * (even - third * odd)
        else:
            s = min(s, 115.0)
            e, half = 0.0 if begins else decay(s), s * s / 2 * (kind == 3)
            T[0, 0, n], T[0, 1, n], T[0, 2, n] = (
                e * (1 + s * (kind > 1) + half),
                e * (s + 2 * half),
                e * half,
            )
            T[1, 0, n], T[1, 1, n] = (
                (-e * half, e * (1 + s - s * s)) if kind == 3 else (-e * s, e * (1 - s))
            )
            T[1, 2, n], T[2, 0, n] = e * (s - half), e * (half - s)
            T[2, 1, n], T[2, 2, n] = e * (s * s - 3 * s), e * (1 - 2 * s + half)
        # The stationary covariance is the identity, but for thirds under a Matérn 5/2.
        for i in range(size):
            for j in range(size):
                kept = 0.0
                for k in range(size):
                    kept += T[i, k, n] * T[j, k, n]
                whole = 1.0 * (i == j)
                if kind == 3:
                    cross = T[i, 0, n] * T[j, 2, n] + T[i, 2, n] * T[j, 0, n]
                    kept -= (cross + 2 * T[i, 1, n] * T[j, 1, n]) / 3
                    whole -= (i + j == 2) * (1 + (i == 1)) / 3
                Q[i, j, n] = variance * (whole - kept)


@compiled
def _move(
    kinds: Any,
    values: Any,
    before: float,
    now: float,
    step: float,
    room: Any,
    state: Any,
    back: bool,
) -> None:
    """Applies each block's transition, or its transpose, to a matrix with a vector as its last row.

    `room` holds the transitions for a gap of `step`.
    """
    moves, P, first, d = as_lanes(room), as_lanes(state), 0, state.shape[1]
    for b in range(len(kinds)):
        if now - before != step or (kinds[b] >= TREND and before <= values[b, 2, 0]):
            _transition(kinds[b], values[b], before, now, room[b, 0], room[b, 1])
        size, T, old = SIZES[kinds[b]], moves[b, 0], moves[b, 2, 0]
        for side in range(2):
            for j in range(d + 1 - side):
                for k in range(size):
                    old[k] = P[first + k, j] if side else P[j, first + k]
                for i in range(size):
                    total = spread(0.0)
                    for k in range(size):
                        total = total + (T[k, i] if back else T[i, k]) * old[k]
                    if side:
                        P[first + i, j] = total
                    else:
                        P[j, first + i] = total
        for i in range(0 if back else size):
            for j in range(size):
                P[first + i, first + j] = P[first + i, first + j] + moves[b, 1, i, j]
        first += size


@compiled
def forward(
    kinds: Any,
    values: Any,
    weights: Any,
    origins: Any,
    room: Any,
    times: Any,
    loadings: Any,
    observed: Any,
    before: float,
    state: Any,
    gains: Any,
    answers: Any,
) -> None:
    """`state` is the covariance with the mean as a last row, and `observed` has y and its noise.

    The `answers` are each row's mean and variance given the earlier rows. `gains` keeps each row's
    covariance with the state, or only the last one's if it has one row.
    """
    P, prior, d = as_lanes(state), as_lanes(weights), loadings.shape[1]
    given, out, step = as_lanes(observed), as_lanes(answers), math.nan
    for i in range(len(times)):
        now, h, M = times[i], loadings[i], as_lanes(gains)[min(i, len(gains) - 1)]
        _move(kinds, values, before, now, step, room, state, False)
        for k in range(len(origins)):
            j, age = d - len(origins) + k, max(now, origins[k]) - max(before, origins[k])
            P[j, j] = P[j, j] + prior[1, k] * age + prior[0, k] * (1.0 * (before == -math.inf))
        step, before = now - before if before > _latest(kinds, values) else math.nan, now
        mean = variance = spread(0.0)
        for j in range(d):
            M[j] = mean
        for k in range(d):
            if h[k] != 0:
                mean = mean + P[d, k] * h[k]
                for j in range(d):
                    M[j] = M[j] + P[k, j] * h[k]
        for k in range(d):
            variance = variance + M[k] * h[k]
        out[i, 0], out[i, 1] = mean, variance
        if observed[i, 1, 0] < math.inf:
            precision = 1 / (variance + given[i, 1])
            for k in range(d + 1):
                share = (M[k] if k < d else mean - given[i, 0]) * precision
                for j in range(d):
                    P[k, j] = P[k, j] - share * M[j]


@compiled
def _latest(kinds: Any, values: Any) -> float:
    """After this time, a transition depends on the gap alone."""
    latest = -math.inf
    for b in range(len(kinds)):
        latest = max(latest, values[b, 2, 0]) if kinds[b] >= TREND else latest
    return latest


@compiled
def backward(
    kinds: Any,
    values: Any,
    room: Any,
    times: Any,
    loadings: Any,
    observed: Any,
    after: float,
    state: Any,
    gains: Any,
    answers: Any,
    spare: Any,
    solved: Any,
) -> None:
    """`state` is N with r as a last row. The `answers` of rows that were asked about are smoothed.

    `solved` gets A⁻¹y, the diagonal of A⁻¹, and r and N for the first state.
    """
    N, pulled, d, step = as_lanes(state), as_lanes(spare), loadings.shape[1], math.nan
    given, out, results = as_lanes(observed), as_lanes(answers), as_lanes(solved)
    for i in range(len(times) - 1, -1, -1):
        now, h, M = times[i], loadings[i], as_lanes(gains)[i]
        if after < math.inf:
            _move(kinds, values, now, after, step, room, state, True)
            step = after - now if now > _latest(kinds, values) else math.nan
        after, explained = now, spread(0.0)
        for k in range(d + 1):
            total = spread(0.0)
            for j in range(d):
                total = total + N[k, j] * M[j]
            pulled[k], explained = total, explained + total * M[k] if k < d else explained
        if observed[i, 1, 0] == math.inf:
            out[i, 0], out[i, 1] = out[i, 0] + pulled[d], out[i, 1] - explained
            continue
        precision = 1 / (out[i, 1] + given[i, 1])
        results[i, 0] = u = (given[i, 0] - out[i, 0] - pulled[d]) * precision
        results[i, 1] = diagonal = precision * (1 + explained * precision)
        for k in range(d):
            pulled[k] = pulled[k] * precision - diagonal * (h[k] / 2)
        for k in range(d):
            if h[k] != 0:
                N[d, k] = N[d, k] + u * h[k]
                for j in range(d):
                    N[k, j] = N[k, j] - pulled[j] * h[k]
                    N[j, k] = N[j, k] - pulled[j] * h[k]
        results[i, 2], results[i, 3] = N[d, 0], N[0, 0]
