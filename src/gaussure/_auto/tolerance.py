"""Finds a small rank whose certified distance from the exact GP is within a tolerance."""

import math
import warnings
from typing import NamedTuple

from gaussure._certificate import Certificate
from gaussure._errors import GaussureError
from gaussure._linalg import free_memory
from gaussure._methods.base import Method, Posterior
from gaussure._methods.exact import Exact
from gaussure._methods.families import Inducing, Mercer
from gaussure._methods.finite import FiniteMethod
from gaussure._model import Model
from gaussure._rows import Rows
from gaussure._training.watch import Watch

MAX_RANK = 4096
_MAX_EXACT = 3 * MAX_RANK  # These rows cost about as much as the largest rank does.
_SAMPLE = 25_000
_CLOSE = 1.1


class Certified(NamedTuple):
    posterior: Posterior
    certificate: Certificate

    @property
    def kl(self) -> float:
        return math.inf if self.certificate.kl is None else self.certificate.kl


def certified(
    method: Method, model: Model, rows: Rows, tolerance: float | None, seed: int
) -> Certified:
    posterior = method._condition(model, rows, seed)
    return Certified(posterior, posterior.certify(rows, seed)._with(tolerance=tolerance))


def cheapest(model: Model, rows: Rows, tolerance: float, watch: Watch, seed: int) -> Certified:
    """The basis that meets the tolerance at the lowest rank, or else the exact GP."""
    exact_will_do = len(rows) <= _MAX_EXACT and _accepts(Exact(), model, rows)
    # Past a third of the rows, a basis costs more than the exact GP.
    most = min(MAX_RANK, max(len(rows) // 3, 1)) if exact_will_do else MAX_RANK
    results: list[Certified] = []
    for method in (Inducing(), Mercer()):
        if most and _accepts(method, model, rows) and (not results or watch.left > 0):
            # A rival is worth a search only if it does as well just below the best rank.
            guess = most if results else None
            results.append(smallest_rank(method, model, rows, tolerance, watch, seed, most, guess))
            if results[-1].certificate.met:
                most = results[-1].certificate.rank - 1
    if met := [result for result in results if result.certificate.met]:
        return met[-1]
    if not results or (exact_will_do and watch.left > 0):
        Exact()._check(model, rows)
        return certified(Exact(), model, rows, tolerance, seed)
    return min(results, key=lambda result: result.kl)


def smallest_rank(
    method: FiniteMethod,
    model: Model,
    rows: Rows,
    tolerance: float,
    watch: Watch,
    seed: int,
    most: int = MAX_RANK,
    guess: int | None = None,
) -> Certified:
    """A rank within a tenth of the least that is certified, or else the best one tried.

    Each try is the model and certificate that this rank would give if a user chose it.
    """
    step = method._rank_step
    affordable = math.isqrt(free_memory(rows.device) // 256)
    most = max(min(most, affordable) // step, 1) * step
    stride = 2.0
    if guess is None and len(rows) > 2 * _SAMPLE:
        sample = rows.sample(_SAMPLE, seed)
        found = smallest_rank(method, model, sample, tolerance, watch, seed, most)
        guess, stride = found.certificate.rank, _CLOSE
        if watch.left <= 0:
            guess = min(guess, 64)
    rank = min(
        guess or method._guess_rank(model, rows, tolerance * len(rows), min(most, 256), seed),
        most,
    )

    failed, passed, best = 0, None, None
    while True:
        watch.show("Choosing the rank", 0.0)
        began = watch.elapsed
        with warnings.catch_warnings(record=True, action="always") as caught:
            tried = certified(
                method._with(rank=math.ceil(rank / step) * step),
                model,
                rows,
                tolerance,
                seed,
            )
        cost, asked, rank = watch.elapsed - began, rank, tried.certificate.rank
        stuck = rank < asked or (best is not None and tried.kl > 10 * best[0].kl)
        if tried.certificate.met or best is None or tried.kl < best[0].kl:
            best = tried, caught
        if tried.certificate.met:
            passed = rank
        else:
            failed = max(rank, asked)

        if passed is None:
            after = min(max(int(rank * stride), rank + step), most)
            done = stuck or rank >= most
        else:
            down = max(int(passed / stride), (failed + passed) // 2)
            after = max(min(down, passed - step) // step * step, failed + step)
            done = passed <= max(failed + step, _CLOSE * failed)
        if done or cost * max(after / rank, 1) ** 2 > watch.left:
            break
        rank, stride = after, min(stride**2, 2.0)
    for warning in best[1]:
        warnings.warn(warning.message, stacklevel=2)
    return best[0]


def _accepts(method: Method, model: Model, rows: Rows) -> bool:
    try:
        method._check(model, rows)
    except GaussureError:
        return False
    return True
