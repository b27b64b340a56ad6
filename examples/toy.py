"""The toy of Dellaportas, Daskalakis and Panos: what a certificate looks like.

Usage: python examples/toy.py [FOLDER]. Writes toy-posteriors, toy-kl and toy-bounds.png there.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.linalg import eigvalsh

import gaussure as gs

COLOURS = {"Exact": "#444444", "Mercer": "#1f6fb2", "Inducing": "#2a9d6f", "Fourier": "#d9662b"}


def f(x):
    return (3 * np.sin(2 * x) + np.cos(10 * x) + x / 4) / 2


random = np.random.default_rng(0)
X = random.normal(size=(400, 1))
y = f(X[:, 0]) + 0.1 * random.normal(size=len(X))
exact = gs.GPRegressor(kernel="RBF", method="Exact").fit(X, y)


def approximation(method):
    """The same hyperparameters as the exact GP, so that only the basis differs."""
    return gs.GPRegressor(exact.kernel_, method, exact.likelihood_, optimize=False).fit(X, y)


def true_kl(gp):
    """By dense algebra, from the eigenvalues of B⁻¹(A − B)."""
    Q = gp.features(X) @ gp.features(X).T
    excess = eigvalsh(gp.kernel_(X) - Q, Q + gp.likelihood_.variance * np.eye(len(X)))
    return np.sum(excess - np.log1p(excess)) / 2


def posteriors():
    figure = Figure(figsize=(12, 3.6), dpi=100, layout="constrained")
    grid = np.linspace(-4.2, 4.2, 600)
    models = exact, approximation("Mercer(rank=40)"), approximation("Fourier(rank=40)")
    for axes, gp in zip(figure.subplots(1, 3, sharey=True), models, strict=True):
        colour = COLOURS[type(gp.method_).__name__]
        band = gp.predict_interval(grid[:, None], latent=True)
        axes.plot(X, y, ".", color="0.7", ms=3, label="rows")
        axes.fill_between(grid, *band, color=colour, alpha=0.2, lw=0, label="95% band of f")
        axes.plot(grid, gp.predict(grid[:, None]), color=colour, label="mean")
        axes.plot(grid, f(grid), "k--", lw=0.7, label="f")
        title = f"{gp.method_}: KL ≤ {np.ceil(10 * gp.certificate_.kl) / 10:,g} nats"
        axes.set(title=title, xlabel="x", ylim=(-3.5, 3.5))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def divergences():
    figure = Figure(figsize=(7, 4.2), dpi=100, layout="constrained")
    axes = figure.subplots()
    for name in ("Mercer", "Inducing", "Fourier"):
        ranks = [8, 12, 16, 20, 24, 28, 32, 36, 40, 46, 52, 64, 80, 128, 256, 512]
        models = [approximation(f"{name}(rank={rank})") for rank in ranks]
        models = [gp for gp in models if gp.certificate_.kl > 1e-8]
        ranks = [gp.method_.rank for gp in models]
        certified = [gp.certificate_.kl for gp in models]
        axes.loglog(ranks, certified, color=COLOURS[name], label=f"{name}, certified")
        axes.loglog(
            ranks,
            [true_kl(gp) for gp in models],
            "o",
            ms=4,
            color=COLOURS[name],
            label=f"{name}, true",
        )
    axes.set(xlabel="rank", ylabel="KL(exact ‖ approximate), nats")
    axes.set_xticks([8, 16, 32, 64, 128, 256, 512], [8, 16, 32, 64, 128, 256, 512])
    axes.minorticks_off()
    axes.legend(frameon=False, loc="lower right")
    return figure


folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
posteriors().savefig(folder / "toy-posteriors.png")
divergences().savefig(folder / "toy-kl.png")


def bounds_picture(path):
    local = gs.GPRegressor("Matern(1.5, 0.6, 2)", "Neighbors(3)", "Gaussian(0.01)", optimize=False)
    T = np.linspace(-3.2, -1.2, 200)[:, None]
    local.fit(X, y)
    ours, ranges = (
        local.predict(T, True, latent=True),
        (local.exact_mean_bounds(T), local.exact_std_bounds(T)),
    )
    truth = local.set_params(method="Exact").fit(X, y).predict(T, True, latent=True)
    figure = Figure((9, 3.2), layout="constrained")
    for j, ax in enumerate(figure.subplots(1, 2)):
        ax.fill_between(
            T[:, 0], *ranges[j], color=COLOURS["Mercer"], alpha=0.25, lw=0, label="certified range"
        )
        ax.plot(T, ours[j], color=COLOURS["Mercer"], lw=1, label="Neighbors(3)")
        ax.plot(T, truth[j], "--", color=COLOURS["Exact"], lw=1, label="exact GP")
        ax.set(xlabel="x", ylabel=("mean", "std of the function")[j], xticks=[-3, -2.5, -2, -1.5])
    ax.legend()
    figure.savefig(path, dpi=110)


bounds_picture(Path(sys.argv[1] if sys.argv[1:] else ".") / "toy-bounds.png")
