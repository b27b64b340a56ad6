"""Training on all rows at once, by L-BFGS."""

import contextlib
import itertools
import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize

from gaussure._errors import GaussureError
from gaussure._journal import Entry
from gaussure._methods.base import Method
from gaussure._methods.exact import Exact
from gaussure._model import Model
from gaussure._rows import Rows, spreads
from gaussure._training.parameters import Parameters
from gaussure._training.watch import Watch
from gaussure._values.hyper import Role, Tunable, at_start, map_hypers

_ITERATIONS = 200
_TYPICAL_ITERATIONS = 40
_WARM_ROWS = 1000
_ROUNDS = 3


class _StopError(Exception):
    pass


def warm_start(model: Model, method: Method, rows: Rows, watch: Watch, seed: int) -> Model:
    """Starting values from the exact GP on a sample: an even one, or a patch of close rows."""
    if not method._local or len(rows) <= _WARM_ROWS:
        return _from_sample(model, rows.sample(_WARM_ROWS, seed), len(rows), watch, seed)
    wide, patch = rows.sample(_WARM_ROWS // 2, seed), rows.patch(_WARM_ROWS // 2)
    shrunk = float((spreads(patch)[1] / spreads(wide)[1]).min())
    starts = [
        _from_sample(model, wide, len(rows), watch, seed),
        _from_sample(scaled(model, {"length": shrunk}), patch, len(rows), watch, seed),
    ]
    with torch.no_grad():
        return max(starts, key=lambda m: float(method._objective(at_start(m), rows, seed)()))


def _from_sample(model: Model, sample: Rows, total: int, watch: Watch, seed: int) -> Model:
    """The evidence has a broad false peak where all is noise, and a small basis is drawn to it.

    So unset length scales are first tried at several sizes.
    """
    best = best_of(model, Exact(), sample, lengths_to_try(sample), watch, seed)
    if len(sample) == total:
        return best
    fitted = ascend(best, Exact(), sample, _TYPICAL_ITERATIONS, watch, seed, "Warm start")[0]

    # A column that the sample cannot tell from noise must stay within reach.
    starts: list[Tunable] = []
    map_hypers(model, lambda tunable, _: starts.append(tunable))
    ceilings = (30 * tunable.start for tunable in starts)
    return map_hypers(fitted, lambda t, _: t.at(t.start.minimum(next(ceilings))))


def train(
    model: Model,
    method: Method,
    rows: Rows,
    epochs: int | None,
    watch: Watch,
    seed: int,
) -> Model:
    """Maximises the method's objective, choosing its basis anew while that helps."""
    if not isinstance(method, Exact) and not method._local and model.basis is None:
        # Where a basis is too small for the exact GP's scales, other ones suit it better.
        sample = rows.sample(4 * _WARM_ROWS, seed)
        model = best_of(model, method, sample, [1, 0.7, 0.5, 2], watch, seed)
    left = epochs or _ITERATIONS
    for _ in range(_ROUNDS if method._adapts and model.basis is None else 1):
        model, gain, used = ascend(model, method, rows, left, watch, seed, "Training")
        left -= used
        if gain < max(1.0, 1e-3 * len(rows)) or left <= 0:
            break
    return model


def lengths_to_try(sample: Rows) -> list[float]:
    """Short scales can show only where the sample has several rows for each of them."""
    finest = min(len(sample) ** (1 / sample.columns), 256)
    return [3.0**-k for k in range(int(math.log(finest, 3)) + 1)]


def best_of(
    model: Model,
    method: Method,
    rows: Rows,
    lengths: list[float],
    watch: Watch,
    seed: int,
) -> Model:
    """The best of several multiples of the length scales and noise that were left unset."""
    best, top = model, -math.inf
    for length, noise in itertools.product(lengths, (1, 5)):
        if watch.left_to_train <= 0:
            break
        candidate = scaled(model, {"length": length, "noise": noise})
        with torch.no_grad():
            value = float(method._objective(at_start(candidate), rows, seed)())
        if value > top:
            best, top = candidate, value
    return best


def scaled(model: Model, factors: dict[Role, float]) -> Model:
    """With the starts that were left unset multiplied, each by the factor for its role."""

    def change(tunable: Tunable, role: Role) -> Tunable:
        return tunable.at(tunable.start * factors.get(role, 1)) if tunable.guessed else tunable

    return map_hypers(model, change)


def _recalled(
    entry: Entry, name: str, position: np.ndarray, evaluate: Callable[[], torch.Tensor]
) -> tuple[float, np.ndarray]:
    """The value and gradient. Given those that it had, L-BFGS retraces its steps at no cost."""
    where = torch.from_numpy(position)
    if name not in entry or not entry[name][: len(where)].equal(where):
        entry[name] = torch.cat([where, evaluate()])
    return float(entry[name][len(where)]), entry[name][len(where) + 1 :].numpy()


def ascend(
    model: Model,
    method: Method,
    rows: Rows,
    iterations: int,
    watch: Watch,
    seed: int,
    stage: str,
) -> tuple[Model, float, int]:
    """One run of L-BFGS. Returns the best model, its gain in nats, and the iterations."""
    if watch.left_to_train <= 0:
        return model, 0.0, iterations
    parameters = Parameters(model, rows.device)
    objective = method._objective(parameters.live, rows, seed)
    origin = np.zeros(len(parameters))
    seen: list[tuple[float, np.ndarray]] = []
    trail: list[float] = []
    scale, cost = 1.0, 0.0
    entry = watch.journal.entry(stage, len(rows), parameters.values)

    def evaluate() -> torch.Tensor:
        return torch.cat([objective().detach().reshape(1), parameters.gradient()]).cpu()

    def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal scale, cost
        if seen and watch.left_to_train < cost:
            raise _StopError
        began = watch.elapsed
        parameters.move(torch.from_numpy(position).to(rows.device))
        # Small tensors that outlive a step pin its large ones in the heap, so keep none idly.
        kept = entry if watch.journal.keeps else {}
        try:
            value, slope = _recalled(kept, str(len(seen)), position, evaluate)
        except GaussureError:
            if not seen:
                raise
            raise _StopError from None  # A trial step left what float64 can factorise.
        cost = watch.elapsed - began
        watch.journal.mark()
        if not seen:
            # L-BFGS-B first steps by the whole gradient; make that a factor of e at most.
            scale = max(float(np.abs(slope).max()), 1.0)
        seen.append((value, position.copy()))
        return (seen[0][0] - value) / scale, -slope / scale

    def after_iteration(_: np.ndarray) -> None:
        trail.append(seen[-1][0])
        watch.log(stage, len(trail), -trail[-1] / len(rows))
        expected = min(iterations, max(_TYPICAL_ITERATIONS, len(trail) + 4))
        watch.show(stage, len(trail) / expected)
        if len(trail) > 4 and trail[-1] - trail[-5] < 2e-3 + 2e-5 * len(rows):
            raise StopIteration

    ends = zip(parameters.low.tolist(), parameters.high.tolist(), strict=True)
    options = {
        "maxiter": iterations,
        "maxls": 10,
        "maxcor": 20,
        "ftol": 0,
        "gtol": 1e-9,
    }
    with contextlib.suppress(_StopError):
        minimize(
            loss,
            origin,
            jac=True,
            method="L-BFGS-B",
            bounds=list(ends),
            callback=after_iteration,
            options=options,
        )
    value, position = max(seen, key=lambda pair: pair[0])
    parameters.move(torch.from_numpy(position).to(rows.device))
    return parameters.reached(), value - seen[0][0], len(trail)
