"""Whether to model a target on the log scale."""

import torch

from gaussure._auto import kernel_search, seasons, single, trials
from gaussure._auto.recipe import Specification
from gaussure._core.data import Rows
from gaussure._core.errors import GaussureError
from gaussure._core.parameters import at_start
from gaussure._core.run import Run
from gaussure._fitted.logged import logarithm
from gaussure._training.settings import Training
from gaussure.kernels import Matern, Scaled
from gaussure.methods import Exact

TRANSFORMS = ("auto", "none", "log")
_SAMPLE = 400
_MIN_ROWS = 20


def wants_log(recipe: Specification, rows: Rows, run: Run) -> bool:
    """Under "auto": if the target is positive and skewed, and a pilot GP is clearly better so."""
    y = rows.labels().y
    if recipe.transform == "log" and y.min() <= 0:
        raise GaussureError(
            f"target_transform='log' needs every target above zero, and one is {float(y.min()):g}; "
            "use 'none'."
        )
    if recipe.transform != "auto":
        return recipe.transform == "log"
    # Numbers that the user gave are in the target's own units.
    given = recipe.kernel or recipe.method or recipe.likelihood
    if given or not recipe.optimize or recipe.mean == "zero" or len(y) < _MIN_ROWS or y.min() <= 0:
        return False
    centred = (y - y.mean()) / y.max()
    dated = rows.columns == 1 and bool(recipe.metadata.dates)
    skewed = centred.pow(3).mean() >= 0.4 * centred.square().mean() ** 1.5
    if y.max() < 3 * y.min() or not (skewed or dated):
        return False

    sample = rows.sample(_SAMPLE, recipe.seed)
    y, scores, errors = sample.all().y, [], []
    kernel = Matern() if rows.columns < len(sample) / 10 else Scaled(Matern(ard=False), "standard")
    pilot = recipe._replace(method=Exact(), tolerance=None, training=Training(30))
    for log, own in run.shared([False, True]):
        scaled = sample.map(logarithm) if log else sample
        # A season that grows with the level shows only to a kernel that has the season.
        seasonal = seasons.calendar(scaled) if dated else None
        asked = pilot._replace(kernel=seasonal or kernel, transform="log" if log else "none")
        gp = single.train(asked, [scaled], own)[0]
        scores.append(kernel_search.penalised_evidence(gp) - log * float(y.log().sum()))
        trials.note(run, gp, -scores[-1] / len(y), "evidence of the target's own units")
        with torch.no_grad():
            model, batch = at_start(gp.model), gp.latent.all()
            posterior = gp.method._condition(model, gp.latent, recipe.seed)
            mean, variance = posterior.left_out(gp.latent, gp.judges(_SAMPLE)).mT
            mean = mean + gp.trend(sample.all().X)
            mean = (mean + (variance + model.noise(batch)) / 2).exp() if log else mean
        errors.append(float((y - mean).square().mean()))
    return scores[1] > scores[0] + max(5, 0.03 * len(y)) and errors[1] < 1.05 * errors[0]
