"""`GPRegressor()` on the UCI sets beside LightGBM, and beside scikit-learn on the small ones.

LightGBM stops early on a tenth of the rows, whose residual is its error bar. scikit-learn has an
ARD Matérn 5/2 kernel on standardised columns. Cells are RMSE / NLPD (seconds), means over folds.
"""

import warnings

import numpy as np
from common import header, parser, row, timed, uci
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from trees import regressor

from gaussure import GPRegressor, metrics


def ours(data):
    seconds, gp = timed(lambda: GPRegressor(device=args.device).fit(data.X, data.y))
    y, predicted = data.y_test, gp.predict_distribution(data.X_test)
    lower, upper = gp.predict_interval(data.X_test)
    inside = ((lower <= y) & (y <= upper))[np.argsort(predicted.std)]
    as_normal = metrics.nlpd(y, predicted.mean, predicted.std)
    fifths = [part.mean() for part in np.array_split(inside, 5)]
    return metrics.rmse(y, predicted), metrics.nlpd(y, predicted), seconds, as_normal, *fifths


def boosted(data):
    seconds, predict = timed(lambda: regressor(data.X, data.y))
    mean, std = predict(data.X_test)
    return metrics.rmse(data.y_test, mean), metrics.nlpd(data.y_test, mean, std), seconds


def exact(data):
    data = data.standardised()
    kernel = kernels.ConstantKernel() * kernels.Matern(np.ones(data.X.shape[1]), nu=2.5)
    gp = GaussianProcessRegressor(kernel + kernels.WhiteKernel(0.1))
    seconds, _ = timed(lambda: gp.fit(data.X, data.y))
    mean, std = gp.predict(data.X_test, return_std=True)
    return metrics.rmse(data.y_test, mean), metrics.nlpd(data.y_test, mean, std), seconds


def cell(scores):
    return "{:.3f} / {:.2f} ({:.1f})".format(*scores)


options = parser(__doc__)
options.add_argument("--sets", nargs="+")
options.add_argument("--folds", type=int, default=3)
args = options.parse_args()
warnings.simplefilter("ignore", ConvergenceWarning)

header(
    "set",
    "rows",
    "gaussure",
    "NLPD as a normal",
    "covered",
    "worst fifth",
    "LightGBM",
    "scikit-learn",
)
for name in args.sets or sorted(path.stem for path in (args.data / "uci").glob("*.parquet")):
    folds = [uci(args.data, name, k) for k in range(args.folds)]
    mine, trees = (np.mean([model(data) for data in folds], 0) for model in (ours, boosted))
    peer = cell(np.mean([exact(data) for data in folds], 0)) if len(folds[0].y) < 2000 else ""
    coverage = f"{mine[4:].mean():.1%}", f"{mine[4:].min():.1%}"
    row(name, f"{len(folds[0].y):,}", cell(mine), f"{mine[3]:.2f}", *coverage, cell(trees), peer)
