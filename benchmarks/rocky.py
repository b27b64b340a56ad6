"""Rocky Mountain elevations: the exact GP on 69,938 cells, beside scikit-learn on 2,000."""

import numpy as np
from common import header, parser, row, score, timed
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from gaussure import GPRegressor

args = parser(__doc__).parse_args()
grid = np.load(args.data / "rocky_mountain_elevation.npz")
X = np.stack(np.meshgrid(grid["lon"], grid["lat"], indexing="ij"), -1).reshape(-1, 2).astype(float)
y = grid["elevation"].ravel().astype(float)
order = np.random.default_rng(0).permutation(len(y))
removed, kept = np.split(order, [len(y) // 10])


def report(name, gp, rows):
    seconds, _ = timed(lambda: gp.fit(X[rows], y[rows]))
    scores = ["", ""]
    if len(rows) < len(y):
        rmse, _, covered = score(y[removed], *gp.predict(X[removed], return_std=True))
        scores = [f"{rmse:.1f}", f"{covered:.1%}"]
    row(name, f"{len(rows):,}", f"{seconds:.1f}", *scores)


header("model", "cells", "seconds to fit", "RMSE on the removed tenth, m", "95% coverage there")
ours = GPRegressor(method="Kronecker", device=args.device)
report("Kronecker", ours, order)
report("Kronecker", ours, kept)
peer = 1.0 * kernels.Matern([1.0, 1.0], nu=2.5) + kernels.WhiteKernel(0.1)
report("scikit-learn", GaussianProcessRegressor(peer, normalize_y=True), kept[:2000])
print(f"\n{ours.certificate_}")
