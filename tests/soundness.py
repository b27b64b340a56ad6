"""Random problems on which a certificate is compared with dense algebra in long double.

They cover every method and likelihood that states one, through public calls alone. The tests run a
sample, and benchmarks/certificates.py runs 10,000.
"""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from sklearn.base import clone
from support import cholesky, dense_kernel, forward, held, kl_divergence, log_density

from gaussure import ApproximationWarning, GaussureError
from gaussure.kernels import RBF, Linear, Matern
from gaussure.methods import Expansion

# The oracle's own relative rounding is about this much for each unit of Σ k(x, x) / noise.
ORACLE_EPS = 8 * float(np.finfo(np.longdouble).eps)
EPS = float(np.finfo(float).eps)
METHODS = ["Mercer", "Inducing", "Fourier"] * 3 + ["FITC", "Fastfood", "SoR", "Variational"]
METHODS += ["Expansion", "Kiss", "Exact", "Basis", "Kronecker", "Toeplitz"]
BRACKETED = set(METHODS) - {"Fourier", "Fastfood", "FITC", "Expansion", "Kiss"}


class Waves(Expansion):
    """A basis that has little to do with its kernel."""

    def place(self, kernel, X, random):
        return torch.randn(X.shape[1], self.rank, generator=random).to(X)

    def features(self, kernel, X, placed):
        return (X @ placed).cos() * (kernel.variance / self.rank).sqrt()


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
    varying: bool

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


def log_uniform(random, low, high, size=None):
    return np.exp(random.uniform(np.log(low), np.log(high), size))


def inputs(random, method):
    """The rows, and where a grid's method takes them to lie."""
    most = 12 if method == "Kiss" else 130
    rows, columns = int(log_uniform(random, 2, most)), int(random.choice([1, 1, 2, 2, 3, 5]))
    if method == "Toeplitz":
        step, start = log_uniform(random, 0.05, 1), random.choice([0, 2000])
        even = start + step * np.arange(rows + 2.0)[:, None]
        moves = random.choice([0, 0.4]) * min(1e-3 * step, 1e-6 * step + 2e-7 * even.max())
        X = even + moves * np.r_[0, random.uniform(-1, 1, rows), 0][:, None]
        kept = np.r_[0, 1, random.integers(rows + 2, size=rows), rows + 1]
        return X[kept], even[kept]
    if method == "Kronecker":
        axes = [random.normal(size=random.integers(2, 6)) for _ in range(min(columns, 3))]
        X = np.stack([random.choice(axis, rows + 12) for axis in axes], 1)
        return X, X
    X = random.normal(size=(rows, min(columns, 2) if method == "Kiss" else columns))
    if (layout := random.integers(4)) < 2:  # repeated, or clustered
        X = X[random.integers(rows // 3 + 1, size=rows)]
        X += layout * log_uniform(random, 1e-8, 0.1) * random.normal(size=X.shape)
    if random.random() < 0.1 and method not in ("Basis", "Kiss"):  # a code for a missing value
        X[-1, 0] = random.choice([-9999, 1e20, -1e20])
    return X, X


def chosen(random, method):
    rank = int(log_uniform(random, 1, 400))
    return {
        "FITC": f"Inducing({rank}, 'fitc')",
        "SoR": f"Inducing({rank}, 'sor')",
        "Fourier": f"Fourier({rank + rank % 2})",
        "Fastfood": f"Fastfood({rank + rank % 2})",
        "Expansion": Waves(rank),
        "Kiss": f"Kiss({4 + rank % 14})",
    }.get(method, f"{method}({rank})" if method in METHODS[:13] else method)


def outcome(seed):
    """None if the model is refused, or states no certificate."""
    random = np.random.default_rng(seed)
    method = METHODS[seed % len(METHODS)]
    nu = None if method == "Mercer" else [None, None, None, 0.5, 1.5, 2.5][random.integers(6)]
    X, placed = inputs(random, method)
    rows, columns = X.shape
    T = np.vstack([X[:3], X[:3] + 1e-3, X[0] + 1.5 * random.normal(size=(6, columns))])
    lengthscale, variance = log_uniform(random, 0.2, 5, columns), log_uniform(random, 0.3, 3)
    # Kiss's covariance is found by fitting other targets, which would get another varying noise.
    varying = seed % 23 == 0 and method != "Kiss" and rows >= 10 and np.abs(X).max() < 9000
    noise = float(log_uniform(random, 1e-3 if varying else 1e-6, 1))
    weight = log_uniform(random, 0.1, 10, rows) if random.random() < 0.5 else np.ones(rows)
    known = noise * random.random(rows) if random.random() < 0.3 else np.zeros(rows)
    given = weight if weight.std() else None, known if known.any() else None

    def prior(points):
        wide = points.astype(np.longdouble)
        if method == "Basis":
            return variance * wide @ wide.T
        return dense_kernel(wide, wide, lengthscale, variance, nu)

    K, noises = prior(np.vstack([X, T])), noise / weight + known
    L = cholesky(K[:rows, :rows] + np.diag(noises))
    y = ((L if random.random() < 0.7 else np.eye(rows)) @ random.normal(size=rows)).astype(float)

    kernel = Matern(nu, lengthscale, variance) if nu else RBF(lengthscale, variance)
    kernel = Linear(variance) if method == "Basis" else kernel
    gp = held(kernel, chosen(random, method), noise, random_state=seed)
    if varying:
        gp.set_params(likelihood=f"VaryingNoise({gp.likelihood})")
    # Some models get their last rows by an update.
    updated = random.random() < 0.2 and method not in ("Kiss", "Toeplitz")
    first = rows - rows // 3 * updated
    with warnings.catch_warnings(action="ignore", category=ApproximationWarning):
        try:
            for part in [slice(first), slice(first, rows)][: 1 + (first < rows)]:
                gp.partial_fit(X[part], y[part], *(a if a is None else a[part] for a in given))
        except GaussureError:
            if method not in ("Kronecker", "Toeplitz"):
                raise
            return None
        if (certificate := gp.certificate_).kind == "none":
            return None
        if varying:
            whole = gp.predict(X, True, sample_weight=weight, noise_variance=known)[1]
            noises = whole**2 - gp.predict(X, True, latent=True)[1] ** 2
        A = K[:rows, :rows] + np.diag(noises)
        L, std_bounds = cholesky(A), gp.exact_std_bounds(T) if method in BRACKETED else None
        signal = float((np.diag(K)[:rows] / noises).sum())
        if method == "Kiss":
            kl = kl_by_evidences(gp, X, L, given) - 1e3 * EPS * signal * (rows + certificate.kl)
        elif certificate.kind == "exact" or method == "Toeplitz":
            kl = kl_divergence(A, prior(placed) + np.diag(noises))
        else:
            F = gp.features(X).astype(np.longdouble)
            missed = (variance - (F**2).sum(1)).clip(0) * (method == "FITC")
            kl = kl_divergence(A, F @ F.T + np.diag(noises + missed))

    ends, exact = certificate.log_evidence or (-np.inf, np.inf), log_density(y, A)
    variances = np.diag(K)[rows:] - (forward(L, K[:rows, rows:]) ** 2).sum(0)
    if certificate.kind == "exact" or method == "Toeplitz" or varying:
        # Exact means to within the rounding of float64, which the noise magnifies.
        reach = np.abs(X).max() / lengthscale.min() * (method == "Toeplitz")
        fast = 16 if method == "Toeplitz" else 1  # Levinson's recursion is less stable.
        slip, floor = 64 * EPS * signal * max(fast, reach), 1e-12 * fast + 8 * EPS * reach
        room = slip * (rows + (forward(L, y) ** 2).sum())
        ends, room = (ends[0] - room, ends[1] + room), slip * variances + floor * np.diag(K)[rows:]
        if std_bounds is not None:
            std_bounds = np.sqrt((np.square(std_bounds) + [[-1], [1]] * room).clip(0))
    doubt = ORACLE_EPS * signal + 1e-9 * varying
    std = np.sqrt(variances.clip(0))
    return Outcome(
        method, nu, columns, float(kl), certificate.kl, exact, ends, std, std_bounds, doubt, varying
    )


def kl_by_evidences(gp, X, L, given):
    """KL(exact ‖ the model). The model's log evidence is quadratic in y, so a few fits give it."""
    targets = np.c_[np.zeros(len(L)), L].astype(float)
    zero, *others = clone(gp).fit(X, targets, *given).log_evidence_
    own = -np.log(np.diag(L)).sum() - len(L) * (1 + np.log(2 * np.pi)) / 2
    return own - zero + sum(zero - other for other in others)


def outcomes(seeds):
    return {seed: found for seed in seeds if (found := outcome(seed))}


def slack(outcomes, method, smooth):
    """Bound / truth in up to three dimensions, where the true KL is worth reporting."""
    highest = 10 if method in ("Mercer", "Inducing") else np.inf
    return [
        o.kl_bound / o.kl
        for o in outcomes
        if (o.method, o.nu is None) == (method, smooth) and o.columns <= 3 and 1e-3 < o.kl < highest
    ]
