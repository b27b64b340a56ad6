"""Airline passengers (Box and Jenkins): 96 months to forecast 48, by squared error."""

import numpy as np
import pyarrow.csv
from common import header, parser, row, timed
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from gaussure import GPRegressor

args = parser(__doc__).parse_args()
y = np.asarray(pyarrow.csv.read_csv(args.data / "airline_passengers.csv")["passengers"], float)
X = np.arange(len(y), dtype=float)[:, None]


def report(name, make):
    runs = [timed(lambda seed=seed: make(seed).fit(X[:96], y[:96])) for seed in range(5)]
    errors = [np.mean((gp.predict(X[96:]) - y[96:]) ** 2) for _, gp in runs]
    row(name, ", ".join(f"{e:,.0f}" for e in errors), f"{np.mean([s for s, _ in runs]):.2f}")


header("model", "mean squared error, seeds 0 to 4", "seconds")
for kernel in ("SpectralMixture", "RBF"):
    report(kernel, lambda seed, k=kernel: GPRegressor(k, random_state=seed, device=args.device))
peer = 1.0 * kernels.RBF(10) + kernels.WhiteKernel(0.1)
report(
    "scikit-learn RBF, 5 restarts",
    lambda seed: GaussianProcessRegressor(
        peer, normalize_y=True, n_restarts_optimizer=5, random_state=seed
    ),
)
