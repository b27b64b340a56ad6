"""Training on all rows at once: what is maximised, and in how many runs of an optimiser."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from gaussure._core.data import Array, Rows
from gaussure._core.parameters import Parameter, Role, V, at_start, map_parameters, parameters_of
from gaussure._core.run import Run
from gaussure._core.vector import ParameterVector
from gaussure._inference.optimisation import Goal, optimise
from gaussure.methods import Exact
from gaussure.methods._base import Method, Objective, Prior, backward

_ITERATIONS = 200
_BASES = 3  # the most that are chosen in turn
_LEAST_GAIN, _LEAST_GAIN_PER_ROW = 1.0, 1e-3  # in nats. A run must gain both to earn a new basis.
_BASIS_ROWS, _BASIS_LENGTHS = 4000, (1, 0.7, 0.5, 2)  # that choose the first lengths for a basis
_PART, _FEWEST_PART_ROWS, _PART_STEPS = 0.35, 150, 5
_NOISE_FACTORS = (1, 5)
_LENGTH_RATIO, _FINEST_LENGTH = 3.0, 256  # between the lengths that are tried, and from end to end


def evidence(
    method: Method,
    rows: Rows,
    seed: int,
    hyperprior: Callable[[Prior], Tensor] | None = None,
    basis: object = None,
) -> Goal:
    """Returns the method's objective, summed over the outputs, plus any log `hyperprior`.

    On sites, its gradient is that of the variational bound, and its maximum is a longer step than
    the bound's would be with the posterior held (Adam et al., 2021).
    """
    outputs = rows.outputs()

    def goal(prior: Prior) -> Objective:
        prior = prior._with(basis=prior.basis or basis)
        if len(outputs) == 1 and hyperprior is None:
            return method._objective(prior, outputs[0], seed)

        def objective() -> Tensor:
            density = hyperprior(prior) if hyperprior else torch.zeros(())
            backward((density, torch.ones_like(density)))
            terms = [method._objective(prior, output, seed)() for output in outputs]
            return torch.stack(terms).sum() + density.detach()

        return objective

    return goal


def maximise_evidence(
    prior: Prior,
    method: Method,
    rows: Rows,
    epochs: int | None,
    run: Run,
    seed: int,
    rough: bool = False,
) -> Prior:
    """Returns the prior at the peak of the method's objective, with new bases while those help."""
    traits = method._traits
    if not isinstance(method, Exact) and not traits.local and prior.basis is None:
        # Where a basis is too small for the exact GP's scales, other ones suit it better.
        goal = evidence(method, rows.sample(_BASIS_ROWS, seed), seed)
        prior = choose_start(goal, prior, _BASIS_LENGTHS, run)
    iterations_left = epochs or _ITERATIONS
    count = int(min(len(rows), traits.objective_rows))
    least_gain = max(_LEAST_GAIN, _LEAST_GAIN_PER_ROW * count)
    for _ in range(_BASES if traits.adapts and prior.basis is None else 1):
        goal = evidence(method, rows, seed)
        reached = optimise(goal, prior, iterations_left, count, run, rough=rough)
        prior = reached.prior
        iterations_left -= reached.iterations
        if reached.gain < least_gain or iterations_left <= 0:
            break
    return prior


# Where to start.


def has_useful_part(prior: Prior, rows: Rows) -> bool:
    """Whether a part of the rows shows their scales.

    It would hide the finer of two scales, and in one column it would hide cycles.
    """
    field, _ = prior.without_effects(rows.outputs()[0])
    scales = sum(parameter.role == "length" for parameter in parameters_of(field))
    return _PART * len(rows) >= _FEWEST_PART_ROWS and rows.columns > 1 and scales <= 1


def start_on_part(prior: Prior, rows: Rows, run: Run, seed: int) -> Prior:
    """Returns the exact GP's prior after the first, long steps, which a part takes cheaply."""
    part = rows.sample(int(_PART * len(rows)), seed)
    goal = evidence(Exact(), part, seed)
    _, field_rows = prior.without_effects(part.outputs()[0])
    start = choose_start(goal, prior, lengths_to_try(field_rows), run)
    return optimise(goal, start, _PART_STEPS, len(part), run, "Warm start", rough=True).prior


def lengths_to_try(sample: Rows) -> list[float]:
    """Returns factors on the length scales, down to where the sample has a row for each."""
    finest = min(len(sample) ** (1 / sample.columns), _FINEST_LENGTH)
    return [_LENGTH_RATIO**-power for power in range(int(math.log(finest, _LENGTH_RATIO)) + 1)]


def choose_start(goal: Goal, prior: Prior, lengths: Sequence[float], run: Run) -> Prior:
    """Returns the best of several multiples of the length scales and noise that were left unset."""
    unset = {parameter.role for parameter in parameters_of(prior) if parameter.guessed}
    lengths = lengths if "length" in unset else [1]
    noises = _NOISE_FACTORS if "noise" in unset else [1]
    if len(lengths) * len(noises) == 1:
        return prior
    best = prior
    best_value = -math.inf
    for length, noise in itertools.product(lengths, noises):
        if run.left_to_train <= 0:
            break
        candidate = scale_guesses(prior, {"length": length, "noise": noise})
        value = value_at_start(goal, candidate)
        if value > best_value:
            best = candidate
            best_value = value
    return best


@torch.no_grad()
def value_at_start(goal: Goal, prior: Prior) -> float:
    objective = goal(at_start(prior))
    return float(objective())


def scale_guesses(prior: Prior, factors: dict[Role, float]) -> Prior:
    """Returns the prior with each start that was left unset multiplied by its role's factor."""

    def scale(parameter: Parameter, role: Role) -> Parameter:
        if not parameter.guessed:
            return parameter
        return parameter.at(parameter.start * factors.get(role, 1))

    return map_parameters(prior, scale)


# The few values of a likelihood.


def maximise_score(
    parameters: V,
    score: Callable[[V], float],
    device: torch.device,
    rows: int,
    shrinkage: float = 0.0,
) -> V:
    """Returns the parameters at the peak of a cheap mean score over `rows`, and their hyperprior.

    It needs no gradient. `shrinkage` is the precision of a normal prior on their logs, around where
    they start.
    """
    vector = ParameterVector(parameters, device)

    def loss(point: Array | float) -> float:
        position = np.reshape(point, -1)
        vector.move(vector.position.new_tensor(position))
        penalty = shrinkage * float(vector.position.square().sum()) / 2
        log_prior, _ = vector.hyperprior(position)
        return penalty - score(at_start(vector.reached())) - log_prior / rows

    bounds = [*zip(vector.low.tolist(), vector.high.tolist(), strict=True)]
    if not bounds:
        return vector.reached()
    if len(bounds) == 1:
        result = optimize.minimize_scalar(loss, bounds=bounds[0], options={"xatol": 1e-3})
    else:
        options = {"ftol": 1e-6, "eps": 1e-6, "maxiter": 30}
        origin = np.zeros(len(bounds))
        result = optimize.minimize(loss, origin, method="L-BFGS-B", bounds=bounds, options=options)
    vector.move(vector.position.new_tensor(np.reshape(result.x, -1)))
    return vector.reached()
