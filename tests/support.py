"""Data, and oracles in plain NumPy that share no code with the library."""

import numpy as np
import torch

from gaussure import Fixed, GPRegressor, Training
from gaussure._core.parameters import map_parameters

QUICK = Training(epochs=3, batch_size=64)


def table(rows=120, columns=2, seed=0, noise=0.1):
    """Training inputs, their noisy targets, and 40 test inputs."""
    random = np.random.default_rng(seed)
    X, T = random.normal(size=(rows, columns)), random.normal(size=(40, columns))
    return X, truth(X) + noise * random.normal(size=rows), T


def truth(X):
    return np.sin(2 * X[:, 0]) + 0.5 * X[:, -1]


def held(kernel, method, noise=0.05, **settings):
    """A model with the hyperparameters exactly as given."""
    settings = {"mean": "zero", "optimize": False, "average": False} | settings
    return GPRegressor(kernel, method, f"Gaussian(variance={noise})", **settings)


def fixed(value):
    """A fitted kernel or likelihood, with each of its numbers held."""
    return map_parameters(value, lambda number, _: Fixed(number))


def dense_kernel(A, B, lengthscale, variance, nu=None):
    """The RBF or Matérn matrix, in the precision of A."""
    r = np.sqrt((((A[:, None] - B[None]) / np.asarray(lengthscale)) ** 2).sum(-1))
    if nu is None:
        return variance * np.exp(-(r**2) / 2)
    s = np.sqrt(A.dtype.type(2 * nu)) * r
    return variance * {0.5: 1, 1.5: 1 + s, 2.5: 1 + s + s**2 / 3}[nu] * np.exp(-s)


def cholesky(A):
    """Works in long double, which LAPACK does not."""
    L = np.zeros_like(A)
    for j in range(len(A)):
        column = A[j:, j] - L[j:, :j] @ L[j, :j]
        L[j:, j] = column / np.sqrt(column[0])
    return L


def forward(L, B):
    result = np.array(B, dtype=L.dtype)
    for j in range(len(L)):
        result[j] = (result[j] - L[j, :j] @ result[:j]) / L[j, j]
    return result


def log_density(y, covariance):
    L = cholesky(covariance)
    return (
        -0.5 * ((forward(L, y) ** 2).sum() + len(y) * np.log(2 * np.pi)) - np.log(np.diag(L)).sum()
    )


def kl_divergence(A, B):
    """KL(N(0, A) ‖ N(0, B))."""
    ratio = forward(cholesky(B), cholesky(A))
    excess = np.diag(ratio) ** 2 - 1
    return 0.5 * ((np.tril(ratio, -1) ** 2).sum() + (excess - np.log1p(excess)).sum())


class Net(torch.nn.Module):
    """A user's own network, with state beyond its parameters and with randomness."""

    def __init__(self, columns=2, width=8):
        super().__init__()
        nn = torch.nn
        self.layers = nn.Sequential(
            nn.Linear(columns, width),
            nn.BatchNorm1d(width),
            nn.Tanh(),
            nn.Dropout(0.1),
            nn.Linear(width, 2),
        )

    def forward(self, x):
        return self.layers(x)
