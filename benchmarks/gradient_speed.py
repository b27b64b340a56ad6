"""One value and gradient on protein, in float64: the exact GP, and 500 inducing points.

Every library has an RBF kernel with one length scale a column, and the same values. Each
runs in its own process, whose peak memory includes the libraries that it imports.
"""

import json

import numpy as np
import torch
from common import header, in_new_process, median_time, our_model, parser, peak_megabytes, row, uci

from gaussure._core.data import Data, Rows
from gaussure._core.parameters import at_start
from gaussure._core.vector import ParameterVector
from gaussure.methods import Exact, Inducing

START = LENGTHSCALE, VARIANCE, NOISE = [2.0] * 9, 1.0, 0.3
EXACT_ROWS, POINTS = 4000, 500


def gaussure(task, X, y):
    parameters = ParameterVector(our_model(X, *START), X.device)
    method = Exact() if task == "exact" else Inducing(rank=POINTS)
    objective = method._objective(parameters.live, Rows(Data(X, y)), seed=0)
    return lambda: float(objective())


def gpytorch(task, X, y):
    from peers import Regression, Sparse

    if task == "exact":
        return Regression(X, y).start(*START).value_and_gradient
    points = (
        Inducing()._basis(at_start(our_model(X, *START)), Rows(Data(X, y)), POINTS, seed=0).points
    )
    return Sparse(X, y, points).start(*START).value_and_gradient


def sklearn(task, X, y):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = VARIANCE * kernels.RBF(LENGTHSCALE) + kernels.WhiteKernel(NOISE)
    gp = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(X.cpu(), y.cpu())
    theta = np.array(gp.kernel_.theta)
    return lambda: gp.log_marginal_likelihood(theta, eval_gradient=True, clone_kernel=False)[0]


options = parser(__doc__)
options.add_argument("--one", nargs=2, metavar=("TASK", "LIBRARY"), help="time one, as JSON")
args = options.parse_args()
if args.one:
    task, library = args.one
    data = uci(args.data, "protein", 0).standardised()
    count = EXACT_ROWS if task == "exact" else None
    X, y = (torch.tensor(a[:count], device=args.device) for a in (data.X, data.y))
    work = {f.__name__: f for f in (gaussure, gpytorch, sklearn)}[library](task, X, y)
    print(json.dumps([*median_time(work), peak_megabytes()]))
else:
    header("task", "library", "seconds", "times ours", "peak MB", "value")
    peers = {"exact": ["gpytorch", "sklearn"], "inducing": ["gpytorch"]}
    for task, libraries in peers.items():
        results = {name: in_new_process("--one", task, name) for name in ["gaussure", *libraries]}
        for name, (seconds, value, peak) in results.items():
            ratio = seconds / results["gaussure"][0]
            row(task, name, f"{seconds:.2f}", f"{ratio:.1f}", f"{peak:,.0f}", f"{value:.4f}")
