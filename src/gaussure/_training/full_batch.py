"""Training on all rows at once, by L-BFGS."""

import contextlib
import itertools
import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize

from gaussure._core.checkpoints import Entry
from gaussure._core.data import Rows, spreads
from gaussure._core.errors import GaussureError
from gaussure._core.parameters import Parameter, ParameterVector, Role, at_start, map_parameters
from gaussure._core.run import Run
from gaussure.methods import Exact
from gaussure.methods._base import Method, Prior

_ITERATIONS = 200
_TYPICAL_ITERATIONS = 40
_WARM_ROWS = 1000
_ROUNDS = 3


class _StopError(Exception):
    pass


def warm_start(model: Prior, method: Method, rows: Rows, run: Run, seed: int) -> Prior:
    """Starting values from the exact GP on a sample: an even one, or a patch of close rows."""
    if not method._local or len(rows) <= _WARM_ROWS:
        return _from_sample(model, rows.sample(_WARM_ROWS, seed), len(rows), run, seed)
    wide, patch = rows.sample(_WARM_ROWS // 2, seed), rows.patch(_WARM_ROWS // 2)
    shrunk = float((spreads(patch)[1] / spreads(wide)[1]).min())
    starts = [
        _from_sample(model, wide, len(rows), run, seed),
        _from_sample(scaled(model, {"length": shrunk}), patch, len(rows), run, seed),
    ]
    with torch.no_grad():
        return max(starts, key=lambda m: float(method._objective(at_start(m), rows, seed)()))


def _from_sample(model: Prior, sample: Rows, total: int, run: Run, seed: int) -> Prior:
    """The evidence has a broad false peak where all is noise, and a small basis is drawn to it.

    So unset length scales are first tried at several sizes.
    """
    best = best_of(model, Exact(), sample, lengths_to_try(sample), run, seed)
    if len(sample) == total:
        return best
    fitted = ascend(best, Exact(), sample, _TYPICAL_ITERATIONS, run, seed, "Warm start")[0]

    # A column that the sample cannot tell from noise must stay within reach.
    starts: list[Parameter] = []
    map_parameters(model, lambda parameter, _: starts.append(parameter))
    ceilings = (30 * parameter.start for parameter in starts)
    return map_parameters(fitted, lambda t, _: t.at(t.start.minimum(next(ceilings))))


def train(
    model: Prior,
    method: Method,
    rows: Rows,
    epochs: int | None,
    run: Run,
    seed: int,
) -> Prior:
    """Maximises the method's objective, choosing its basis anew while that helps."""
    if not isinstance(method, Exact) and not method._local and model.basis is None:
        # Where a basis is too small for the exact GP's scales, other ones suit it better.
        sample = rows.sample(4 * _WARM_ROWS, seed)
        model = best_of(model, method, sample, [1, 0.7, 0.5, 2], run, seed)
    left = epochs or _ITERATIONS
    for _ in range(_ROUNDS if method._adapts and model.basis is None else 1):
        model, gain, used = ascend(model, method, rows, left, run, seed, "Training")
        left -= used
        if gain < max(1.0, 1e-3 * len(rows)) or left <= 0:
            break
    return model


def lengths_to_try(sample: Rows) -> list[float]:
    """Short scales can show only where the sample has several rows for each of them."""
    finest = min(len(sample) ** (1 / sample.columns), 256)
    return [3.0**-k for k in range(int(math.log(finest, 3)) + 1)]


def best_of(
    model: Prior,
    method: Method,
    rows: Rows,
    lengths: list[float],
    run: Run,
    seed: int,
) -> Prior:
    """The best of several multiples of the length scales and noise that were left unset."""
    best, top = model, -math.inf
    for length, noise in itertools.product(lengths, (1, 5)):
        if run.left_to_train <= 0:
            break
        candidate = scaled(model, {"length": length, "noise": noise})
        with torch.no_grad():
            value = float(method._objective(at_start(candidate), rows, seed)())
        if value > top:
            best, top = candidate, value
    return best


def scaled(model: Prior, factors: dict[Role, float]) -> Prior:
    """With the starts that were left unset multiplied, each by the factor for its role."""

    def change(parameter: Parameter, role: Role) -> Parameter:
        return (
            parameter.at(parameter.start * factors.get(role, 1)) if parameter.guessed else parameter
        )

    return map_parameters(model, change)


def _recalled(
    entry: Entry, name: str, position: np.ndarray, evaluate: Callable[[], torch.Tensor]
) -> tuple[float, np.ndarray]:
    """The value and gradient. Given those that it had, L-BFGS retraces its steps at no cost."""
    where = torch.from_numpy(position)
    if name not in entry or not entry[name][: len(where)].equal(where):
        entry[name] = torch.cat([where, evaluate()])
    return float(entry[name][len(where)]), entry[name][len(where) + 1 :].numpy()


def ascend(
    model: Prior,
    method: Method,
    rows: Rows,
    iterations: int,
    run: Run,
    seed: int,
    stage: str,
) -> tuple[Prior, float, int]:
    """One run of L-BFGS. Returns the best model, its gain in nats, and the iterations."""
    if run.left_to_train <= 0:
        return model, 0.0, iterations
    parameters = ParameterVector(model, rows.device)
    objective = method._objective(parameters.live, rows, seed)
    origin = np.zeros(len(parameters))
    seen: list[tuple[float, np.ndarray]] = []
    trail: list[float] = []
    scale, cost = 1.0, 0.0
    entry = run.journal.entry(stage, len(rows), parameters.values)

    def evaluate() -> torch.Tensor:
        return torch.cat([objective().detach().reshape(1), parameters.gradient()]).cpu()

    def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal scale, cost
        if seen and run.left_to_train < cost:
            raise _StopError
        began = run.elapsed
        parameters.move(torch.from_numpy(position).to(rows.device))
        # Small tensors that outlive a step pin its large ones in the heap, so keep none idly.
        kept = entry if run.journal.keeps else {}
        try:
            value, slope = _recalled(kept, str(len(seen)), position, evaluate)
        except GaussureError:
            if not seen:
                raise
            raise _StopError from None  # A trial step left what float64 can factorise.
        cost = run.elapsed - began
        run.journal.mark()
        if not seen:
            # L-BFGS-B first steps by the whole gradient; make that a factor of e at most.
            scale = max(float(np.abs(slope).max()), 1.0)
        seen.append((value, position.copy()))
        return (seen[0][0] - value) / scale, -slope / scale

    def after_iteration(_: np.ndarray) -> None:
        trail.append(seen[-1][0])
        run.log(stage, len(trail), -trail[-1] / len(rows))
        expected = min(iterations, max(_TYPICAL_ITERATIONS, len(trail) + 4))
        run.show(stage, len(trail) / expected)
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
