"""Chooses a kernel by the evidence of the exact GP on a sample of the rows."""

from typing import NamedTuple

import torch

from gaussure._auto import seasons, single, trials
from gaussure._auto.recipe import Specification
from gaussure._auto.single import Trained
from gaussure._core.data import Rows
from gaussure._core.parameters import Parameter, at_start, map_parameters
from gaussure._core.run import Run
from gaussure._training.settings import Training
from gaussure.kernels import RBF, Kernel, Linear, Matern, Scaled
from gaussure.likelihoods import Gaussian
from gaussure.methods import Exact

SAMPLE = 1000
_MAX_ARD = 500
_MAX_SMOOTHNESS = 32  # the most columns at which other smoothnesses are tried
_MIN_ROWS = 20  # Fewer cannot tell kernels apart.
_TWO_SCALES = 50  # rows for each column


class Candidate(NamedTuple):
    gp: Trained
    score: float


def ranked(recipe: Specification, rows: Rows, run: Run) -> list[Candidate]:
    """The kernels that were tried, best first."""
    sample, columns = rows.sample(SAMPLE, recipe.seed), rows.columns
    found: list[Candidate] = []
    if not isinstance(recipe.likelihood, Gaussian):
        recipe = recipe._replace(likelihood=None)
    recipe = recipe._replace(
        method=Exact(), tolerance=None, training=Training(recipe.training.epochs or 40)
    )

    def wins(kernel: Kernel, margin: float = 0.0) -> bool:
        if found and (run.left_to_train <= 0 or len(sample) < _MIN_ROWS):
            return False
        own = run.part(0.5 if found else 0.7)
        gp = single.train(recipe._replace(kernel=kernel), [sample], own)[0]
        found.append(Candidate(gp, penalised_evidence(gp) - margin))
        trials.note(run, gp, -found[-1].score / len(sample), "evidence")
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
    tunables: list[Parameter] = []
    for model in gp.start, gp.model:
        map_parameters(model.kernel, lambda parameter, _: tunables.append(parameter))
    cost, half = 0.0, len(tunables) // 2
    for first, last in zip(tunables[:half], tunables[half:], strict=True):
        growth = last.start / first.start
        unused = (growth > 15 * growth.min().clamp_min(0.7)) & (last.role == "length")
        cost += float(torch.where(unused, 0.25, 2.0).sum())
    return float(gp.method._objective(at_start(gp.model), gp.latent, gp.recipe.seed)()) - cost
