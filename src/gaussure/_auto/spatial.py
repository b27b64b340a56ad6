"""Chooses a model for many rows of a few columns: a map, a grid or a series."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree

from gaussure._auto import kernel_search, noise_search, seasons, single, stack, trials
from gaussure._auto.left_out import Errors
from gaussure._auto.recipe import Specification
from gaussure._auto.single import Trained
from gaussure._core.data import Array, Rows, generator, spreads
from gaussure._core.errors import GaussureError
from gaussure._core.parameters import at_start
from gaussure._core.run import Run
from gaussure._fitted.base import Fitted
from gaussure._training.held_out import Split
from gaussure.kernels import Kernel, Matern
from gaussure.kernels._combination import Product
from gaussure.likelihoods import Gaussian, StudentT
from gaussure.methods import Inducing, Kronecker, Neighbors, Toeplitz
from gaussure.methods._base import Prior
from gaussure.methods._grids.layout import points_of
from gaussure.methods._grids.structured import Structured, displacement
from gaussure.methods._neighbors.method import SPATIAL

_FILLED = 0.98
_MAX_SERIES = 20_000  # A kernel of long range takes time N² there.
_MOVED = 1e-3  # the most that moving rows onto the grid may add to their noise, as a share of it
_JUDGES = 2000
_INDUCING_ROWS = 8000
_GATE_ROWS = 10_000


def serves(recipe: Specification, columns: int) -> bool:
    """Whether the user left the choice open, and the columns are few enough."""
    chosen = recipe.method or recipe.tolerance or (recipe.kernel and recipe.kernel._trains)
    return columns <= SPATIAL and recipe.optimize and not chosen


def fit(recipe: Specification, rows: Rows, run: Run) -> Fitted:
    """Neighbours show how rough the map is around each row, and a gate can scale the error so."""
    side = run.part(0.7)
    gp = _on_grid(recipe, rows, side) or _by_gaps(recipe, rows, side)
    if recipe.likelihood is not None or not isinstance(gp.method, Neighbors):
        return noise_search.best(gp, run).fit
    lead = noise_search.best(gp, run.part(0.7), only_outliers=True)
    if run.left_to_train <= 0 or isinstance(lead.fit.likelihood._typical, StudentT):
        return lead.fit
    assert gp.split is not None
    return stack.or_leader((lead,), gp.split._replace(held=gp.split.held[:_GATE_ROWS]), run, 0.03)


def _on_grid(recipe: Specification, rows: Rows, run: Run) -> Trained | None:
    """The exact GP, if the rows nearly fill a grid with one row a cell and the same noise."""
    method: Structured = Toeplitz() if rows.columns == 1 else Kronecker()
    plain = rows.alike and isinstance(recipe.likelihood, Gaussian | None)
    if not plain or (rows.columns == 1 and len(rows) > _MAX_SERIES):
        return None
    try:
        grid = method._layout(rows.all().X)
    except GaussureError:
        return None
    cells = math.prod(map(len, grid.axes))
    if not _FILLED * cells <= len(grid.cell.unique()) == len(rows):
        return None

    kernels: list[Kernel] = [
        Product.of(*(Matern(nu, columns=j) for j in range(rows.columns)))
        if rows.columns > 1
        else Matern(nu)
        for nu in (2.5, 1.5, 0.5)
    ]
    if rows.columns == 1:
        kernels[:0] = seasons.candidates(recipe, rows)[:1]
    best, top = None, -math.inf
    for kernel, own in run.shared([recipe.kernel] if recipe.kernel else kernels):
        try:
            gp = single.train(recipe._replace(kernel=kernel, method=method), [rows], own)[0]
        except GaussureError:  # The user's kernel does not suit the grid.
            return best
        placed = points_of(grid.axes)[grid.cell]
        if displacement(at_start(gp.model), rows.all(), placed) ** 2 > _MOVED * len(rows):
            return best
        score = kernel_search.penalised_evidence(gp)
        trials.note(run, gp, -score / len(rows), "evidence")
        if score > top:
            best, top = gp, score
        elif kernel is not kernels[-3]:  # A rougher one would be worse still.
            break
    return best


def _by_gaps(recipe: Specification, rows: Rows, run: Run) -> Trained:
    """Inducing points, which have a certificate and draws, unless neighbours are clearly better."""
    split = gaps(rows, recipe.seed)

    def judged(
        asked: Specification, parts: Split, share: float, start: Prior | None = None
    ) -> tuple[Trained, Array]:
        gp = single.train(asked, [rows], run.part(share), parts, start)[0]
        held, model = gp.latent.subset(split.held[:_JUDGES]).all(), at_start(gp.model)
        with torch.no_grad():
            posterior = gp.method._condition(
                model, gp.latent.subset(split.rest).kept(), recipe.seed
            )
            scores = Errors.of(held, posterior.clues(held.X), 1.0).scores(model.likelihood)
        trials.note(run, gp, -float(scores.mean()), "rows held out in gaps")
        return gp, scores

    smooth, start = recipe, None
    if recipe.kernel is None:
        found = kernel_search.ranked(recipe, rows.subset(split.rest), run.part(0.15))[0].gp
        smooth, start = recipe._replace(kernel=found.recipe.kernel), found.model
    few = split._replace(rest=split.rest[:_INDUCING_ROWS])
    best, top = judged(smooth._replace(method=Inducing(rank=256)), few, 0.2, start)
    rough, last = None, None
    for kernel in [recipe.kernel] if recipe.kernel else [Matern(nu) for nu in (0.5, 1.5, 2.5)]:
        if run.left_to_train <= 0:
            break
        gp, scores = judged(recipe._replace(kernel=kernel, method=Neighbors()), split, 0.3)
        if last is not None and scores.mean() < last.mean():
            break
        rough, last = gp, scores
    return rough if rough and last is not None and trials.clearly_better(last, top) else best


def gaps(rows: Rows, seed: int) -> Split:
    """Holds out a tenth of the rows, in equal shares of gaps from one row to a hundredth of all.

    Users ask about new regions as well as new rows, and the best models for each differ.
    """
    points = (rows.all().X / spreads(rows)[1]).cpu().numpy()
    order = torch.randperm(len(rows), generator=generator(seed))
    tree, held, used = KDTree(points, balanced_tree=False), np.zeros(len(rows), bool), 0
    for size in np.geomspace(1, len(rows) / 100, 4).round().astype(int):
        count = math.ceil(len(rows) / 40 / size)
        held[tree.query(points[order[used : used + count]], [*range(1, size + 1)])[1]] = True
        used += count
    order = torch.randperm(len(rows), generator=generator(seed + 1))
    out = torch.from_numpy(held)[order]
    return Split(order[out].to(rows.device), order[~out].to(rows.device))
