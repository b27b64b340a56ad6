"""The first result: a toy function and a real table, with nothing to download."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes

from gaussure import metrics
from gaussure._cli import outputs
from gaussure._core.atomic import replacing
from gaussure._core.data import Array
from gaussure._core.errors import GaussureError
from gaussure._estimators.regressor import GPRegressor

_BLUE = "#1f6fb2"


def toy(x: Array) -> Array:
    """The example function of Dellaportas, Daskalakis and Panos."""
    return (3 * np.sin(2 * x) + np.cos(10 * x) + x / 4) / 2


def run(output: Path) -> None:
    outputs.check(output, "picture", [])
    figure = Figure(figsize=(11, 4), dpi=110, layout="constrained")
    kind = output.suffix.lower().removeprefix(".") or "png"
    if kind not in ("png", "svg", "pdf"):
        raise GaussureError(f"The picture must be .png, .svg or .pdf, not {output.suffix}.")
    left, right = figure.subplots(1, 2, width_ratios=[2, 1])
    _toy(left)
    _diabetes(right)
    with replacing(output) as file:
        figure.savefig(file, format=kind)
    print(f"Wrote {output}")


def _report(title: str, gp: GPRegressor, X: Array, y: Array) -> None:
    predicted = gp.predict_distribution(X)
    each = metrics.rmse, metrics.mae, metrics.nlpd, metrics.crps
    scores = {score.__name__: score(y, predicted) for score in each}
    scores["coverage"] = metrics.coverage(y, *gp.predict_interval(X))
    figures = "  ".join(f"{name} {value:.3f}" for name, value in scores.items())
    print(f"{title}\n  {figures}\n  {gp.certificate_}\n", flush=True)


def _toy(axes: Axes) -> None:
    random = np.random.default_rng(0)
    X = random.normal(size=(22_000, 1))
    y = toy(X[:, 0]) + 0.1 * random.normal(size=len(X))
    gp = GPRegressor(kernel="RBF", method="Mercer", tolerance=1e-3).fit(X[2000:], y[2000:])
    title = "Toy function, noise 0.1: 20,000 rows to fit, 2,000 to test"
    _report(title, gp, X[:2000], y[:2000])
    grid = np.linspace(-5.5, 5.5, 800)
    lower, upper = gp.predict_interval(grid[:, None])
    axes.plot(X[2000:3500], y[2000:3500], ".", color="0.6", ms=2, label="some of the rows")
    axes.fill_between(grid, lower, upper, color=_BLUE, alpha=0.2, lw=0, label="95% interval")
    axes.plot(grid, gp.predict(grid[:, None]), color=_BLUE, label="mean")
    axes.plot(grid, toy(grid), "k--", lw=0.8, label="true function")
    axes.set(title=f"Toy function, {gp.method_}", xlabel="x", ylabel="y", ylim=(-3.6, 3))
    axes.legend(loc="lower center", ncols=4, frameon=False)


def _diabetes(axes: Axes) -> None:
    X, y = load_diabetes(return_X_y=True, scaled=False)
    test = np.arange(len(y)) % 5 == 0
    gp = GPRegressor().fit(X[~test], y[~test])
    title = f"Diabetes (Efron et al., 2004): {(~test).sum()} rows to fit, {test.sum()} to test"
    _report(title, gp, X[test], y[test])

    order = np.argsort(mean := gp.predict(X[test]))
    lower, upper = gp.predict_interval(X[test][order])
    axes.fill_between(mean[order], lower, upper, color=_BLUE, alpha=0.2, lw=0)
    axes.plot(mean[order], mean[order], color=_BLUE)
    axes.plot(mean, y[test], ".", color="0.25")
    axes.set(title="Diabetes, test rows", xlabel="predicted progression", ylabel="observed")
