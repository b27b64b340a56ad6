"""Random problems on which a certificate is compared with dense algebra in long double.

The tests run a sample, and benchmarks/certificates.py runs 10,000.
"""

import warnings
from typing import NamedTuple

import numpy as np
from support import cholesky, dense_kernel, forward, held, kl_divergence, log_density

from gaussure import ApproximationWarning
from gaussure.kernels import RBF, Matern

# The oracle's own relative rounding is about this much for each unit of Σ k(x, x) / noise.
ORACLE_EPS = 8 * float(np.finfo(np.longdouble).eps)
METHODS = ["Mercer", "Inducing", "Fourier"] * 3 + ["FITC", "Fastfood"]


class Outcome(NamedTuple):
    method: str
    nu: float | None
    columns: int
    kl: float
    kl_bound: float
    evidence: float
    evidence_bounds: tuple[float, float]
    std: np.ndarray
    std_bounds: tuple[np.ndarray, np.ndarray] | None
    doubt: float

    def violations(self):
        found = {
            "kl": self.kl * (1 - self.doubt) > self.kl_bound + self.doubt**2 + 1e-30,
            "evidence, lower": self.evidence < self.evidence_bounds[0],
            "evidence, upper": self.evidence > self.evidence_bounds[1],
        }
        if self.std_bounds is not None:
            found["std, lower"] = np.any(self.std < self.std_bounds[0])
            found["std, upper"] = np.any(self.std > self.std_bounds[1])
        return [name for name, broken in found.items() if broken]


def outcome(seed):
    random = np.random.default_rng(seed)

    def log_uniform(low, high, size=None):
        return np.exp(random.uniform(np.log(low), np.log(high), size))

    method = METHODS[seed % len(METHODS)]
    nu = None if method == "Mercer" else [None, None, None, 0.5, 1.5, 2.5][random.integers(6)]
    rows, columns = int(log_uniform(2, 130)), int(random.choice([1, 1, 2, 2, 3, 5]))
    X = random.normal(size=(rows, columns))
    if (layout := random.integers(4)) < 2:  # repeated, or clustered
        X = X[random.integers(rows // 3 + 1, size=rows)]
        X += layout * log_uniform(1e-8, 0.1) * random.normal(size=X.shape)
    if random.random() < 0.1:  # a sentinel for a missing value
        X[-1, 0] = random.choice([-9999, 1e20, -1e20])
    T = np.vstack([X[:3], X[:3] + 1e-3, 1.5 * random.normal(size=(6, columns))])
    lengthscale, variance = log_uniform(0.2, 5, columns), log_uniform(0.3, 3)
    noise = float(log_uniform(1e-6, 1))
    weight = log_uniform(0.1, 10, rows) if random.random() < 0.5 else None
    known = noise * random.random(rows) if random.random() < 0.3 else None
    rank = int(log_uniform(1, 400))
    rank += rank % 2 * (method in ("Fourier", "Fastfood"))
    text = f"Inducing({rank}, 'fitc')" if method == "FITC" else f"{method}({rank})"

    wide = np.vstack([X, T]).astype(np.longdouble)
    K = dense_kernel(wide, wide, lengthscale, variance, nu)
    noises = np.full(rows, noise) / (1 if weight is None else weight) + (
        0 if known is None else known
    )
    A = K[:rows, :rows] + np.diag(noises)
    L = cholesky(A)
    y = (L if random.random() < 0.7 else np.eye(rows)) @ random.normal(size=rows)
    y = y.astype(float)

    kernel = Matern(nu, lengthscale, variance) if nu else RBF(lengthscale, variance)
    with warnings.catch_warnings(action="ignore", category=ApproximationWarning):
        gp = held(kernel, text, noise, random_state=seed).fit(X, y, weight, known)
    F = gp.features(X).astype(np.longdouble)
    if method == "FITC":
        noises = noises + (variance - (F**2).sum(1)).clip(0)
    return Outcome(
        method,
        nu,
        columns,
        float(kl_divergence(A, F @ F.T + np.diag(noises))),
        gp.certificate_.kl,
        log_density(y, A),
        gp.certificate_.log_evidence,
        np.sqrt(variance - (forward(L, K[:rows, rows:]) ** 2).sum(0)),
        gp.exact_std_bounds(T) if method in ("Mercer", "Inducing") else None,
        ORACLE_EPS * float((variance / noises).sum()),
    )


def slack(outcomes, method, smooth):
    """Bound / truth in up to three dimensions, where the true KL is worth reporting."""
    highest = 10 if method in ("Mercer", "Inducing") else np.inf
    return [
        o.kl_bound / o.kl
        for o in outcomes
        if (o.method, o.nu is None) == (method, smooth) and o.columns <= 3 and 1e-3 < o.kl < highest
    ]
