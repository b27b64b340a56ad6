"""Finds a small rank whose certified distance from the exact GP is within a tolerance."""

import math
from typing import Any

from gaussure._core.data import Rows
from gaussure._core.devices import free_memory
from gaussure._core.errors import GaussureError
from gaussure._core.run import Run
from gaussure.methods import Exact, Inducing, Mercer, Neighbors
from gaussure.methods._base import Certified, Method, Prior, certified
from gaussure.methods._finite import FiniteMethod

MAX_RANK = 4096
_MAX_EXACT = 3 * MAX_RANK  # These rows cost about as much as the largest rank does.
_EXACT_RATE = 5e10  # N³ over the seconds of a factorisation, on a modest CPU
_SAMPLE = 25_000
_CLOSE = 1.1
_NEIGHBOURS = (4, 8, 16, 32, 64, 128, 256)


def cheapest(prior: Prior, rows: Rows, tolerance: float, run: Run, seed: int) -> Certified:
    """The basis that meets the tolerance at the lowest rank, or else the exact GP."""
    exact_will_do = len(rows) <= _MAX_EXACT and _accepts(Exact(), prior, rows)
    # Past a third of the rows, a basis costs more than the exact GP.
    most = min(MAX_RANK, max(len(rows) // 3, 1)) if exact_will_do else MAX_RANK
    results: list[Certified] = []
    for method in (Inducing(), Mercer()):
        if most and _accepts(method, prior, rows) and (not results or run.left > 0):
            # A rival is worth a search only if it does as well just below the best rank.
            guess = most if results else None
            results.append(smallest_rank(method, prior, rows, tolerance, run, seed, most, guess))
            reached = results[-1].certificate
            most = reached.rank - 1 if reached.met else min(most, 2 * reached.rank)
    if met := [result for result in results if result.certificate.met]:
        return met[-1]
    if not results or (exact_will_do and run.left > len(rows) ** 3 / _EXACT_RATE):
        Exact()._check(prior, rows)
        return certified(Exact(), prior, rows, tolerance, seed)
    return min(results, key=lambda result: result.kl)


def smallest_rank(
    method: FiniteMethod,
    prior: Prior,
    rows: Rows,
    tolerance: float,
    run: Run,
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
    if run.limit < math.inf:
        guess = 16  # Only a try shows what the next will cost, so the first is a small one.
    elif guess is None and len(rows) > 2 * _SAMPLE:
        on_sample = smallest_rank(
            method, prior, rows.sample(_SAMPLE, seed), tolerance, run, seed, most
        )
        guess, stride = on_sample.certificate.rank, _CLOSE
    guess = guess or method._guess_rank(prior, rows, tolerance * len(rows), min(most, 256), seed)

    asked, failed, passed, best = min(guess, most), 0, None, None
    while True:
        run.show("Choosing the rank", 0.0)
        began, asked = run.elapsed, math.ceil(asked / step) * step
        tried = certified(method._with(rank=asked), prior, rows, tolerance, seed)
        cost, rank = run.elapsed - began, tried.certificate.rank
        if tried.certificate.met:
            passed, best = rank, tried
        else:
            failed, best = asked, tried if best is None or tried.kl < best.kl else best

        if passed is None:
            # Where rounding is all that is left, a basis stops growing or its bound rises.
            rising = tried.kl > 2 * best.kl and tried.kl < 1
            done = rank < asked or rank >= most or rising
            asked = min(max(int(rank * stride), rank + step), most)
        else:
            done = passed <= max(failed + step, _CLOSE * failed)
            down = max(int(passed / stride), (failed + passed) // 2)
            asked = max(min(down, passed - step) // step * step, failed + step)
        if done or cost * max(asked / rank, 1) ** 2 > run.left:
            return best
        stride = min(stride**2, 2.0)


def fewest_neighbours(
    method: Neighbors, prior: Prior, rows: Rows, tolerance: float, run: Run, seed: int
) -> Certified:
    """The first of a rising series of counts that is certified, or else the best one tried."""
    best: Any = None
    for count in _NEIGHBOURS:
        run.show("Choosing the number of neighbours", 0.0)
        began = run.elapsed
        tried = certified(method._with(count=count), prior, rows, tolerance, seed)
        stalled = best is not None and count > 32 and tried.kl > 0.9 * best.kl
        best = tried if best is None or tried.kl < best.kl else best
        if tried.certificate.met or stalled or 2 * (run.elapsed - began) > run.left:
            break
    return best


def _accepts(method: Method, prior: Prior, rows: Rows) -> bool:
    try:
        method._check(prior, rows)
    except GaussureError:
        return False
    return True
