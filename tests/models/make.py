"""Writes one small model of each kind for the current format, with its predictions.

Run it once for each new format version. Files of released formats are never rewritten.
"""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

import gaussure as gs
from gaussure._store.container import FORMAT

KINDS = {
    "exact": {"kernel": "Matern(1.5)", "method": "Exact", "mean": "linear"},
    "student": {"kernel": "Scaled(RBF())", "likelihood": "VaryingNoise(StudentT())"},
    "stack": {"method": "Stack([[RBF, Exact], [Matern(0.5), Neighbors(4)]])"},
    "targets": {"kernel": "RBF", "target_transform": "log"},
    "fourier": {"kernel": "Matern(2.5)", "method": "Fourier(12)"},
    "mercer": {"kernel": "RBF", "method": "Mercer", "tolerance": 0.1},
    "inducing": {"kernel": "Matern(0.5)", "method": "Inducing(8)"},
    "combined": {
        "kernel": "Periodic(columns=0) * RationalQuadratic + SpectralMixture(2) + Constant",
        "method": "Fourier(24)",
    },
    "dot": {"kernel": "Linear + Polynomial + InfiniteNetwork('erf', 2) + InfiniteNetwork + Sphere"},
    "fitc": {"method": "Inducing(6, 'fitc', learn=True)"},
    "spectrum": {"method": "Fourier(6, learn=True)"},
    "fastfood": {"method": "Fastfood(12)"},
    "basis": {"method": "Basis(degree=2)"},
    "variational": {"method": "Variational(6)", "training": "Training(epochs=20)"},
    "layers": {"method": "DeepGP(4, width=2)", "training": "Training(epochs=20)"},
    "kiss": {"method": "Kiss(5)"},
    "kiss-iterated": {"kernel": "RBF(Fixed(0.2))", "method": "Kiss(40)"},
    "kronecker": {"method": "Kronecker"},
    "toeplitz": {"kernel": "Matern(columns=0)", "method": "Toeplitz"},
    "neighbors": {"method": "Neighbors(4)"},
    "image": {"kernel": "Deep(RBF(), dim=1, hidden=[2], image=[1, 2], joint=False)"},
    "counts": {"likelihood": "Poisson", "method": "Inducing(8)"},
    "table": {"kernel": "RBF(ard=False)", "method": "Fourier(10)"},
    "deep": {"kernel": "Deep(RBF(), dim=2, hidden=[6])", "method": "Fourier(10)"},
}
CLASSIFIERS = {
    "classes": {"kernel": "Deep(RBF(), dim=2, hidden=[4], scaling='bins')", "method": "Fourier(6)"},
    "labels": {"method": "Inducing(5)"},
}

RAW = {"c": list("abcdefghijklmnopqrstuvwxyz"), "b": [True, False, None]}


def raw(X):
    """A table with every kind of column, from two columns of numbers."""
    cycled = {name: [cells[i % len(cells)] for i in range(len(X))] for name, cells in RAW.items()}
    days = [f"2020-{1 + i % 12:02}-{1 + i % 28:02}T{i % 24:02}:00Z" for i in range(len(X))]
    return pa.table(cycled | {"d": days, "k": [1] * len(X), "x": [None, *np.array(X)[1:, 0]]})


if __name__ == "__main__":
    random = np.random.default_rng(0)
    X, T = random.integers(-7, 8, (60, 2)) / 4, random.normal(size=(4, 2))
    y = np.sin(X[:, 0]) + X[:, 1] + 0.1 * random.normal(size=60)
    for name, settings in KINDS.items():
        path = Path(__file__).with_name(f"{name}-{FORMAT}.gaussure")
        if not path.exists():
            Y = np.exp(np.c_[y, -y]) if name == "targets" else y
            Y = np.exp(y).round() if name == "counts" else Y
            A, B = (raw(X), raw(T)) if name == "table" else (X, T)
            gp = gs.GPRegressor(**settings).fit(A[:40], Y[:40]).calibrate(A[40:], Y[40:])
            gp.save(path)
            answers = np.array([*gp.predict(B, return_std=True), *gp.predict_interval(B, 0.9)])
            kl = np.ravel(gp.certificate_)[0].kl
            expected = {
                "X": T.tolist() if B is T else B.to_pydict(),
                "answers": answers.tolist(),
                "kl": kl,
            }
            path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
    for name, settings in CLASSIFIERS.items():
        path = Path(__file__).with_name(f"{name}-{FORMAT}.gaussure")
        if not path.exists():
            Y = (
                np.c_[y > 0, y > 1]
                if name == "labels"
                else np.array(list("abc"))[np.digitize(y, [-1, 1])]
            )
            gp = gs.GPClassifier(**settings).fit(X, Y)
            gp.save(path)
            answers = {"chances": gp.predict_proba(T).tolist(), "predicted": gp.predict(T).tolist()}
            path.with_suffix(".json").write_text(json.dumps({"X": T.tolist()} | answers) + "\n")
