"""Pictures of a point process: its intensity, and the effects of its covariates."""

from typing import Any

import numpy as np
from matplotlib import colors, patches, ticker
from matplotlib.axes import Axes
from scipy import special

from gaussure._core.data import Array
from gaussure._core.errors import GaussureError, positive_number
from gaussure._estimators.point_process import GPPointProcess
from gaussure._estimators.points.cox import Cox
from gaussure._estimators.points.window import Window
from gaussure.plot import _canvas as canvas

_MOST_DOTS = 5000


def intensity(
    gp: GPPointProcess, points: Any = None, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """A point process's intensity over its window, with any `points` on top.

    One coordinate gives a curve with a credible band at `level`. Two give a map of the
    posterior mean, and three a map of its integral over time.

    >>> from matplotlib.figure import Figure
    >>> gp = GPPointProcess(cells=16, optimize=False).fit(times := [1, 2, 3, 8], window=(0, 10))
    >>> intensity(gp, times, ax=Figure().subplots()).get_ylabel()
    'points per unit of t'
    """
    cox, level = _fitted(gp), positive_number("level", level, below=1)
    X = cox.axes.read([] if points is None else points)
    X = X[np.random.default_rng(0).permutation(len(X))[:_MOST_DOTS]]
    ax = canvas.axes(ax)
    if X.shape[1] == 1:
        _curve(gp, X[:, 0], level, ax)
    else:
        _map(cox, X, ax)
    return ax


def covariate_effects(gp: GPPointProcess, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """The factor on a point process's intensity for each covariate, with a credible interval.

    It is that of a rise by the covariate's standard deviation over the window.

    >>> from matplotlib.figure import Figure
    >>> gp = GPPointProcess(cells=16, optimize=False)
    >>> gp = gp.fit([1, 2, 3, 8], (0, 10), covariates={"late": lambda t: t[:, 0]})
    >>> covariate_effects(gp, ax=Figure().subplots()).get_xlabel()
    'factor on the intensity, 95% interval'
    """
    cox, level = _fitted(gp), positive_number("level", level, below=1)
    if not cox.covariates:
        raise GaussureError("This model has no covariates; give them to fit as covariates=.")
    steps, ax = cox.moments[1].cpu().numpy(), canvas.axes(ax)
    mean, std = np.array(cox.effects) * steps
    half, rows = special.ndtri((1 + level) / 2) * std, range(len(mean))
    ax.axvline(1, color=canvas.DATA, linewidth=0.8)
    ax.hlines(rows, np.exp(mean - half), np.exp(mean + half), canvas.MODEL, linewidth=2)
    ax.plot(np.exp(mean), rows, "o", color=canvas.MODEL)
    names = (covariate.name for covariate in cox.covariates)
    canvas.name_rows(ax, [f"{name} +{step:.3g}" for name, step in zip(names, steps, strict=True)])
    canvas.label(ax.xaxis, f"factor on the intensity, {canvas.percent(level)} interval", mean)
    return ax


def unit_of(cox: Cox, axes: list[int]) -> str:
    """What an intensity over these axes is counted in."""
    plain = [cox.axes.names[j] for j in axes if j not in cox.axes.dates]
    sizes = [[], [f"unit of {''.join(plain)}"], ["unit area"], ["unit volume"]]
    units = sizes[len(plain)]
    if cox.axes.degrees and {*cox.axes.degrees} <= {*axes}:
        others = {*plain} - {cox.axes.names[j] for j in cox.axes.degrees}
        units = ["km²", *(f"unit of {name}" for name in others)]
    units += ["day"] * (len(axes) - len(plain))
    return "points per " + " per ".join(units)


def _fitted(gp: GPPointProcess) -> Cox:
    if not isinstance(gp, GPPointProcess):
        raise GaussureError(f"This picture is of a GPPointProcess, not of a {type(gp).__name__}.")
    return gp._cox


def _curve(gp: GPPointProcess, times: Array, level: float, ax: Axes) -> None:
    cox = gp._cox
    grid = cox.window.from_unit(np.union1d(np.linspace(0, 1, 400), cox.mesh.boxes.mean(0).cpu()))
    summary, x = cox.summaries(grid[:, None], level), cox.axes.for_display(0, grid)
    band = f"{canvas.percent(level)} credible band"
    mean, lower, upper = summary["mean"], summary["lower"], summary["upper"]
    ax.plot(x, mean, color=canvas.MODEL, label="mean")
    ax.fill_between(x, lower, upper, color=canvas.MODEL, alpha=0.2, lw=0, label=band)
    if len(times):
        rug = cox.axes.for_display(0, times), np.full(len(times), 0.03)
        style: dict[str, Any] = {"color": canvas.DATA, "alpha": 0.5 if len(times) < 500 else 0.1}
        ax.plot(*rug, "|", transform=ax.get_xaxis_transform(), label="points", **style)
    ax.set(xlim=x[[0, -1]], ylim=(0, None))
    canvas.label(ax.xaxis, cox.axes.names[0], x)
    canvas.label(ax.yaxis, unit_of(cox, [0]), mean)
    canvas.legend(ax)


def _map(cox: Cox, X: Array, ax: Axes) -> None:
    window, axes, count = cox.window, cox.axes, X.shape[1]
    first = window.first if window.outline is not None else int(count == 3 and 0 in axes.dates)
    plane, (across, up) = [first, first + 1], window.extent[first : first + 2]
    to_scale = not {*plane} & {*axes.dates} and 1 / 8 < across / up < 8
    side, ratio = 100 if count == 2 else 48, (across / up) ** 0.5 if to_scale else 1
    sizes = [8] * count
    sizes[first : first + 2] = round(side * ratio), round(side / ratio)
    grid = np.stack(np.meshgrid(*((np.arange(n) + 0.5) / n for n in sizes), indexing="ij"), -1)
    unit, half = grid.reshape(-1, count), 0.5 / np.array(sizes)
    inside, values = window.share(unit - half, unit + half) > 0, np.full(len(unit), np.nan)
    values[inside] = cox.intensity(window.from_unit(window.nearest(unit[inside])))
    rest = tuple({*range(count)} - {*plane})
    values = values.reshape(sizes).mean(rest) * window.extent[list(rest)].prod()

    low, high = window.ends.cpu().numpy()
    x, y = (axes.for_display(j, np.linspace(low[j], high[j], sizes[j] + 1)) for j in plane)
    least, most = np.nanmin(values), np.nanmax(values)
    norm = colors.LogNorm(max(least, most / 1e6)) if most > 30 * least else colors.Normalize(0)
    mesh = ax.pcolormesh(x, y, values.T, norm=norm, cmap="YlGnBu", rasterized=True)
    if window.corners is not None:
        corners = window.low[plane] + window.corners * window.extent[plane]
        edge = patches.Polygon(corners, fill=False, edgecolor=canvas.DATA, linewidth=0.8)
        mesh.set_clip_path(ax.add_patch(edge))
    east, north = (axes.for_display(j, X[:, j]) for j in plane)
    ax.scatter(east, north, color=canvas.ALERT, linewidths=0, s=np.clip(1500 / (len(X) + 1), 1, 8))
    ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]], aspect=_aspect(window, plane) if to_scale else "auto")
    canvas.label(ax.xaxis, axes.names[first], x)
    canvas.label(ax.yaxis, axes.names[first + 1], y)
    if np.abs(window.low[first]) > 10 * across and first not in axes.dates:
        ax.locator_params("x", nbins=3)  # Map coordinates have long labels.
    bar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
    bar.ax.yaxis.set_major_formatter(ticker.FormatStrFormatter("%.3g"))
    canvas.label(bar.ax.yaxis, unit_of(cox, plane))


def _aspect(window: Window, plane: list[int]) -> float:
    """The length of a unit up over that of one across. Meridians draw together at the poles."""
    if window.degrees is None or {*window.degrees} != {*plane}:
        return 1.0
    north = window.degrees[1]
    shrinkage = float(np.cos(np.radians(window.middle[north])))
    return 1 / shrinkage if north == plane[1] else shrinkage
