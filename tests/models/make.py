"""Writes one small model of each kind for the current format, with its predictions.

It writes only the files that are missing. Those of a released format are never rewritten.
"""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

import gaussure as gs
from gaussure._store.container import FORMAT
from gaussure.kernels import Deep, Kernel, hyper
from gaussure.methods import Basis


class Linear(Kernel):
    """A user's kernel, with the name of a built-in one."""

    variance: torch.Tensor = hyper("variance")

    def gram(self, a, b):
        return self.variance * (1 + a @ b.mT)


class Bend(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.eye(2, dtype=torch.float64))

    def forward(self, X):
        return (X @ self.weight).tanh()


def squares(X):
    return np.c_[X, X**2]


def east(places):
    return places[:, 0]


CUSTOM = {"Linear": Linear, "Bend": Bend(), "squares": squares, "east": east}
BRIEF = "Training(epochs=20)"
KINDS = {
    "exact": {"kernel": "Matern(1.5)", "method": "Exact", "mean": "linear"},
    "student": {"kernel": "Scaled(RBF())", "likelihood": "VaryingNoise(StudentT())"},
    "stack": {
        "method": "Stack([[RBF(Fixed(1), Bounded(0.1, 9)), Exact], [Matern(0.5), Neighbors(4)]])"
    },
    "targets": {"kernel": "RBF", "target_transform": "log"},
    "fourier": {"kernel": "Matern(2.5)", "method": "Fourier(12)"},
    "mercer": {"kernel": "RBF", "method": "Mercer", "tolerance": 0.1},
    "inducing": {"kernel": "Matern(0.5)", "method": "Inducing(8)"},
    "combined": {
        "kernel": "Periodic(columns=0) * RationalQuadratic + SpectralMixture(2) + Constant",
        "method": "Fourier(24)",
    },
    "dot": {
        "kernel": "Linear + Polynomial + InfiniteNetwork('erf', depth=2) + InfiniteNetwork + Sphere"
    },
    "fitc": {"method": "Inducing(6, kind='fitc', learn=True)"},
    "spectrum": {"method": "Fourier(6, learn=True)"},
    "fastfood": {"method": "Fastfood(12)"},
    "basis": {"method": "Basis(degree=2)"},
    "variational": {"method": "Variational(6)", "training": BRIEF},
    "layers": {"method": "DeepGP(4, width=2)", "training": BRIEF},
    "kiss": {"method": "Kiss(5)"},
    "kiss-iterated": {"kernel": "RBF(Fixed(0.2))", "method": "Kiss(40)"},
    "kronecker": {"method": "Kronecker"},
    "toeplitz": {"kernel": "Matern(columns=0)", "method": "Toeplitz"},
    "neighbors": {"method": "Neighbors(4)"},
    "image": {"kernel": "Deep(RBF(), dim=1, hidden=[2], image=[1, 2], joint=False)"},
    "counts": {"likelihood": "Poisson", "method": "Inducing(8)"},
    "table": {
        "kernel": "RBF(ard=False)",
        "method": "Fourier(10)",
        "column_types": {"b": "boolean"},
    },
    "deep": {"kernel": "Deep(RBF(), dim=2, hidden=[6])", "method": "Fourier(10)"},
    "own-kernel": {"kernel": Deep(Linear(), network=Bend()), "method": "Exact", "training": BRIEF},
    "own-basis": {"method": Basis(features=squares)},
}
CLASSIFIERS = {
    "classes": {"kernel": "Deep(RBF(), dim=2, hidden=[4], scaling='bins')", "method": "Fourier(6)"},
    "labels": {"method": "Inducing(5)"},
}
PATTERNS = ("points", "own-covariate")

RAW = {"c": list("abcdefghijklmnopqrstuvwxyz"), "b": [True, False, None]}


def raw(X):
    """A table with every kind of column, from two columns of numbers."""
    cycled = {name: [cells[i % len(cells)] for i in range(len(X))] for name, cells in RAW.items()}
    days = [f"2020-{1 + i % 12:02}-{1 + i % 28:02}T{i % 24:02}:00Z" for i in range(len(X))]
    return pa.table(cycled | {"d": days, "k": [1] * len(X), "x": [None, *np.array(X)[1:, 0]]})


def answers(gp, X):
    """What a model is held to, as JSON. `X` is a list of rows, or a dict of columns."""
    X = pa.table(X) if isinstance(X, dict) else X
    if isinstance(gp, gs.GPClassifier):
        return {"chances": gp.predict_proba(X).tolist(), "predicted": gp.predict(X).tolist()}
    spread = {"answers": np.array([*gp.predict(X, True), *gp.predict_interval(X, 0.9)]).tolist()}
    if isinstance(gp, gs.GPPointProcess):
        return spread | {"count": gp.expected_count(return_std=True), "effects": gp.effects_}
    return spread | {"kl": np.ravel(gp.certificate_)[0].kl}


def fitted(name):
    """The model, and rows to ask it about."""
    random = np.random.default_rng(0)
    if name in PATTERNS:
        points = random.random((80, 2)) ** 2
        points = points[points.sum(1) < 1]
        ticks, places = np.linspace(0, 1, 4), random.random((30, 2))
        covariates = [
            {"x": ticks, "y": ticks, "height": np.outer(ticks, ticks)},
            {"x": places[:, 0], "y": places[:, 1], "damp": np.sin(5 * places[:, 0])},
        ]
        gp = gs.GPPointProcess(method="Inducing(rank=8)", cells=32)
        gp.fit(points, [(0, 0), (1, 0), (0, 1)], covariates if name == "points" else east)
        return gp, points[:4].tolist()
    X, T = random.integers(-7, 8, (60, 2)) / 4, random.normal(size=(4, 2))
    y = np.sin(X[:, 0]) + X[:, 1] + 0.1 * random.normal(size=60)
    y = {
        "targets": np.exp(np.c_[y, -y]),
        "counts": np.exp(y).round(),
        "labels": np.c_[y > 0, y > 1],
        "classes": np.array(list("abc"))[np.digitize(y, [-1, 1])],
    }.get(name, y)
    if name in CLASSIFIERS:
        return gs.GPClassifier(**CLASSIFIERS[name]).fit(X, y), T.tolist()
    X, T = (raw(X), raw(T).to_pydict()) if name == "table" else (X, T.tolist())
    return gs.GPRegressor(**KINDS[name]).fit(X[:40], y[:40]).calibrate(X[40:], y[40:]), T


if __name__ == "__main__":
    for name in [*KINDS, *CLASSIFIERS, *PATTERNS]:
        if not (path := Path(__file__).with_name(f"{name}-{FORMAT}.gaussure")).exists():
            gp, X = fitted(name)
            gp.save(path)
            path.with_suffix(".json").write_text(json.dumps({"X": X} | answers(gp, X)) + "\n")
