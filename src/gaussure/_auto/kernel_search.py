"""Chooses a kernel by the evidence of the exact GP on a sample of the rows."""

from typing import NamedTuple

import torch

from gaussure._auto import seasons, single, trials
from gaussure._auto.recipe import Recipe
from gaussure._auto.single import Trained
from gaussure._kernels.base import Kernel
from gaussure._kernels.dot import Linear
from gaussure._kernels.scaled import Scaled
from gaussure._kernels.stationary import RBF, Matern
from gaussure._likelihoods import Gaussian
from gaussure._methods.exact import Exact
from gaussure._rows import Rows
from gaussure._training.settings import Training
from gaussure._training.watch import Watch
from gaussure._values.hyper import Tunable, at_start, map_hypers

SAMPLE = 1000
_MAX_ARD = 500
_MAX_SMOOTHNESS = 32  # the most columns at which other smoothnesses are tried
_MIN_ROWS = 20  # Fewer cannot tell kernels apart.
_TWO_SCALES = 50  # rows for each column


class Candidate(NamedTuple):
    gp: Trained
    score: float


def ranked(recipe: Recipe, rows: Rows, watch: Watch) -> list[Candidate]:
    """The kernels that were tried, best first."""
    sample, columns = rows.sample(SAMPLE, recipe.seed), rows.columns
    found: list[Candidate] = []
    if not isinstance(recipe.likelihood, Gaussian):
        recipe = recipe._replace(likelihood=None)
    recipe = recipe._replace(
        method=Exact(), tolerance=None, training=Training(recipe.training.epochs or 40)
    )

    def wins(kernel: Kernel, margin: float = 0.0) -> bool:
        if found and (watch.left_to_train <= 0 or len(sample) < _MIN_ROWS):
            return False
        own = watch.part(0.5 if found else 0.7)
        gp = single.train(recipe._replace(kernel=kernel), [sample], own)[0]
        found.append(Candidate(gp, penalised_evidence(gp) - margin))
        trials.note(watch, gp, -found[-1].score / len(sample), "evidence")
        return found[-1].score == max(candidate.score for candidate in found)

    if columns >= max(len(sample) / 20, 8):
        # Too many length scales would fit the noise, so the columns also try to share one.
        shared = Linear(ard=False) + Matern(ard=False)
        wins(Scaled(shared, "standard"))
        if columns > len(sample):
            wins(shared)
    if columns <= _MAX_ARD:
        wins(Matern())
        two_scales = columns > 1 and len(sample) >= _TWO_SCALES * max(columns, 4)
        rough = two_scales and wins(Scaled(Matern() + Matern(0.5)))
        if columns <= _MAX_SMOOTHNESS:
            smooth = not rough and wins(RBF(), 2)
            if not smooth and (columns <= 3 or not two_scales) and wins(Matern(1.5), 1):
                wins(Matern(0.5), 1)
    for i, kernel in enumerate(seasons.candidates(recipe, rows) if columns == 1 else ()):
        wins(kernel, 5 * i)  # Periods that were searched for must clearly beat the calendar's.
    return sorted(found, key=lambda candidate: -candidate.score)


@torch.no_grad()
def penalised_evidence(gp: Trained) -> float:
    """Less 2 nats for each fitted number, or a little for a length scale that was given up."""
    tunables: list[Tunable] = []
    for model in gp.start, gp.model:
        map_hypers(model.kernel, lambda tunable, _: tunables.append(tunable))
    cost, half = 0.0, len(tunables) // 2
    for first, last in zip(tunables[:half], tunables[half:], strict=True):
        growth = last.start / first.start
        unused = (growth > 15 * growth.min().clamp_min(0.7)) & (last.role == "length")
        cost += float(torch.where(unused, 0.25, 2.0).sum())
    return float(gp.method._objective(at_start(gp.model), gp.latent, gp.recipe.seed)()) - cost
