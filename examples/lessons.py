"""Prior and posterior draws, the length scale, and model choice by evidence.

Usage: python examples/lessons.py [FOLDER]. Writes lessons-draws.png and lessons-evidence.png.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import gaussure as gs
from gaussure.kernels import RBF, Matern, Periodic

BLUE = "#1f6fb2"
grid = np.linspace(-5, 5, 300)[:, None]
random = np.random.default_rng(3)
X = random.uniform(-4, 4, (25, 1))
y = np.sin(1.5 * X[:, 0]) + 0.15 * random.normal(size=len(X))


def conditioned(kernel, rows=25):
    gp = gs.GPRegressor(kernel, likelihood="Gaussian(0.0225)", mean="zero", optimize=False)
    return gp.fit(X[:rows], y[:rows])


def show(axes, gp, rows=25):
    band = gp.predict_interval(grid, latent=True)
    axes.fill_between(grid[:, 0], *band, color=BLUE, alpha=0.15, lw=0)
    axes.plot(X[:rows], y[:rows], "k.", zorder=3)
    axes.set_ylim(-3, 3)


def draws():
    figure = Figure(figsize=(11, 4.6), dpi=100, layout="constrained")
    kernels = {"RBF": RBF(1, 1), "Matérn 1/2": Matern(0.5, 2, 1), "Periodic": Periodic(4.2, 1, 1)}
    panels = figure.subplots(2, 3, sharex=True, sharey=True)
    for (above, below), (name, kernel) in zip(panels.T, kernels.items(), strict=True):
        above.plot(grid, kernel.sample(grid, count=3).T, lw=1)
        above.set_title(name)
        gp = conditioned(kernel, rows=6)
        below.plot(grid, gp.sample_functions(3)(grid).T, lw=1)
        show(below, gp, rows=6)
    panels[0, 0].set_ylabel("prior")
    panels[1, 0].set_ylabel("posterior, six rows")
    return figure


def evidence():
    figure = Figure(figsize=(12, 3), dpi=100, layout="constrained")
    *fits, curve = figure.subplots(1, 4)
    lengths = np.geomspace(0.05, 4, 60)
    evidences = [conditioned(RBF(length, 1)).log_evidence_ for length in lengths]
    curve.semilogx(lengths, evidences, color=BLUE)
    curve.set(xlabel="length scale", title="log marginal likelihood", ylim=(-60, 0))
    chosen = {"too short": 0.1, "best": lengths[np.argmax(evidences)], "too long": 2.2}
    for axes, (name, length) in zip(fits, chosen.items(), strict=True):
        gp = conditioned(RBF(length, 1))
        show(axes, gp)
        axes.plot(grid, gp.predict(grid), color=BLUE)
        axes.set(title=f"{name}: {length:.2g}", xlabel="x")
        curve.plot(length, gp.log_evidence_, "ko")
    return figure


folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
draws().savefig(folder / "lessons-draws.png")
evidence().savefig(folder / "lessons-evidence.png")
