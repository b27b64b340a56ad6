"""Writes one small model of each kind for the current format, with its predictions.

Run it once for each new format version. Files of released formats are never rewritten.
"""

import json
from pathlib import Path

import numpy as np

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
    "deep": {"kernel": "Deep(RBF(), dim=2, hidden=[6])", "method": "Fourier(10)"},
}

if __name__ == "__main__":
    random = np.random.default_rng(0)
    X, T = random.integers(-7, 8, (60, 2)) / 4, random.normal(size=(4, 2))
    y = np.sin(X[:, 0]) + X[:, 1] + 0.1 * random.normal(size=60)
    for name, settings in KINDS.items():
        path = Path(__file__).with_name(f"{name}-{FORMAT}.gaussure")
        if not path.exists():
            Y = np.exp(np.c_[y, -y]) if name == "targets" else y
            gp = gs.GPRegressor(**settings).fit(X[:40], Y[:40]).calibrate(X[40:], Y[40:])
            gp.save(path)
            answers = np.array([*gp.predict(T, return_std=True), *gp.predict_interval(T, 0.9)])
            kl = np.ravel(gp.certificate_)[0].kl
            expected = {"X": T.tolist(), "answers": answers.tolist(), "kl": kl}
            path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
