"""What "auto" chooses under classes or counts."""

from gaussure._auto import choices, latent, seasons
from gaussure._auto.recipe import Specification
from gaussure._core.data import Data
from gaussure._core.devices import quiet_blas
from gaussure._core.errors import GaussureError
from gaussure._core.parameters import as_numbers, at_start
from gaussure._core.run import Run
from gaussure._fitted.latents import Latents
from gaussure._fitted.stand_ins import Problem, StandIns
from gaussure._training import honest, minibatch
from gaussure.kernels import RBF, Deep, Matern, Scaled
from gaussure.likelihoods._links import Linked
from gaussure.methods import Exact, Fourier, Inducing
from gaussure.methods._base import Method
from gaussure.methods._neighbors.method import SPATIAL

_EXACT_WORK = 1.2e11  # outputs × rows³ up to which the GP is a full one
_MAX_ARD = 48
_MAX_BINNED = 256


@quiet_blas()
def fit(recipe: Specification, batch: Data, run: Run) -> Latents:
    """The recipe's likelihood is a `Linked` one, and `batch` is as those take it."""
    likelihood = recipe.likelihood
    assert isinstance(likelihood, Linked)
    _check(recipe, likelihood)
    level = likelihood._level(batch) * (recipe.mean == "constant")
    problem, (rows, outputs) = Problem(likelihood, batch, level), batch.y.shape
    small = rows <= choices.SMALL and outputs * rows**3 <= _EXACT_WORK
    columns = batch.X.shape[1]
    kernel, method, rivals = recipe.kernel, recipe.method, []
    adapts = recipe.optimize and (method is None or isinstance(method, Fourier))
    if kernel is None and adapts and not small and columns > SPATIAL:
        kernel = Deep(RBF(), dim=min(3 + outputs, 12), hidden=(256, 256, 128))
        if columns <= _MAX_BINNED and not recipe.metadata.image:
            rivals.append(kernel._with(scaling="bins", hidden=(64, 64)))
    if kernel is None and method is not None and not isinstance(method, Exact | Inducing):
        kernel = choices.choose_kernel(method, rows, columns, recipe.optimize)
    if kernel is None and columns == 1 and recipe.metadata.dates:
        kernel = seasons.calendar(problem.first().rows(batch.X, 0))
    if method is None:
        waves = kernel and kernel._trains and kernel._head._has_spectrum and recipe.optimize
        method = Exact() if small else Fourier(latent.RANK) if waves else Inducing(256)

    if kernel is None and recipe.optimize and columns > 1:
        start, stand_ins = _searched(recipe, method, problem, run)
    else:
        start = latent.started(recipe, kernel or Matern(), method, problem)
        if kernel and recipe.optimize and minibatch.trainable(start.kernel):
            return latent.deep(recipe, [kernel, *rivals], method, problem, run)
        start, stand_ins, _ = latent.tuned(recipe, start, None, run)
    latents, found = latent.finished(recipe, start, stand_ins, run)
    if recipe.kernel is None and recipe.optimize:
        latents = latents._with(sharpness=honest.sharpness(problem, *found.left_out()))
    return latents


def _check(recipe: Specification, likelihood: Linked) -> None:
    name = type(likelihood).__name__
    if recipe.method is not None and not recipe.method._takes_stand_ins:
        raise GaussureError(
            f"{type(recipe.method).__name__} does not work with {name}; use Exact, or a finite "
            "basis such as Inducing or Fourier."
        )
    if recipe.tolerance is not None:
        raise GaussureError(
            f"The certificate is derived for normal noise, so {name} cannot meet a tolerance; "
            "leave one of them out."
        )
    if recipe.mean == "linear" or recipe.transform == "log":
        raise GaussureError(
            f"{name} has its own link, and takes neither a log target nor a linear mean; for a "
            "slope, add Linear() to the kernel."
        )


def _searched(
    recipe: Specification, method: Method, problem: Problem, run: Run
) -> tuple[latent.Start, StandIns | None]:
    """One length scale for all columns, unless one for each gains 2 nats of evidence a column."""
    start = latent.started(recipe, Scaled(Matern(ard=False), "standard"), method, problem)
    tried = [latent.tuned(recipe, start, None, run.part(0.4))]
    if (columns := problem.batch.X.shape[1]) <= _MAX_ARD and run.left_to_train > 0:
        shared = as_numbers(at_start(tried[0][0].model.kernel))._with(ard=True)
        own = latent.started(recipe, Scaled(shared, "standard"), method, problem)
        own = own._replace(model=own.model._with(likelihood=tried[0][0].model.likelihood))
        own, stand_ins, evidence = latent.tuned(recipe, own, tried[0][1], run.part(0.7))
        tried.append((own, stand_ins, evidence - 2 * (columns - 1)))
    for (own, _, evidence), ard in zip(tried, (False, None), strict=False):
        kernel, score = repr(Scaled(Matern(ard=ard), "standard")), -evidence / len(problem.batch.y)
        names = {"method": repr(own.method), "likelihood": repr(problem.likelihood)}
        entry = {"kernel": kernel, **names, "target_transform": "none", "score": score}
        run.tried.append(entry | {"by": "evidence"})
    return max(tried, key=lambda result: result[2])[:2]
