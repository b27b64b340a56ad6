"""The default fit of two large real tables, beside LightGBM and an SVGP given as much time.

Each is tested on a random tenth. `fit` has the table in memory, and `fit_files` streams it.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import Split, header, parser, row, score, timed
from peers import fit_svgp
from trees import encoded, regressor

from gaussure import GPRegressor, metrics

TABLES = {
    "household_power": ("Global_active_power", ["Global_intensity"]),
    "canopy_height_harvard": ("canopy_height", []),
}


def show(name, model, seconds, y, mean, std, predicted=None):
    rmse, normal, covered = score(y, mean, std)
    nlpd = normal
    if predicted is not None:
        nlpd, covered = metrics.nlpd(y, predicted[0]), metrics.coverage(y, *predicted[1])
    scores = (f"{value:.3f}" for value in (rmse, nlpd, normal))
    row(name, model, f"{seconds:.0f}", *scores, f"{covered:.1%}")


def ours(name, model, fit, test, target):
    seconds, gp = timed(fit)
    X, y = test.drop(columns=target), test[target].to_numpy()
    predicted = gp.predict_distribution(X)
    ends = predicted.quantile(0.025), predicted.quantile(0.975)
    show(name, model, seconds, y, predicted.mean, predicted.std, (predicted, ends))
    return seconds


def race(name, target, table, ways, device):
    table[target] = table[target].astype(float)
    test = np.random.default_rng(0).permutation(len(table)) < len(table) // 10
    table[target] = (table[target] - table[target][~test].mean()) / table[target][~test].std()
    X, y = table.drop(columns=target), table[target].to_numpy()
    with tempfile.TemporaryDirectory() as folder:
        table[~test].to_parquet(path := Path(folder) / "train.parquet")
        fits = {
            "fit": lambda: GPRegressor(device=device).fit(X[~test], y[~test]),
            "fit_files": lambda: GPRegressor(device=device).fit_files(path, target),
        }
        ourselves = [ours(name, way, fits[way], table[test], target) for way in ways]

    X = encoded(X)
    seconds, predict = timed(lambda: regressor(X[~test], y[~test]))
    show(name, "LightGBM", seconds, y[test], *predict(X[test]))
    X = X.to_numpy(float)
    data = Split(X[~test], y[~test], X[test], y[test]).standardised()
    seconds, predict = timed(
        lambda: fit_svgp(data.X, data.y, device, torch.float32, seconds=max(ourselves))
    )
    show(name, "GPyTorch's SVGP", seconds, data.y_test, *predict(data.X_test))


arguments = parser(__doc__)
arguments.add_argument("--tables", nargs="+", default=list(TABLES), choices=list(TABLES))
arguments.add_argument("--ways", nargs="+", default=["fit", "fit_files"])
args = arguments.parse_args()
header("table", "model", "seconds", "RMSE", "NLPD", "as a normal", "95% coverage")
for name in args.tables:
    target, leaks = TABLES[name]
    table = pd.read_parquet(args.data / f"{name}.parquet").drop(columns=leaks)
    race(name, target, table, args.ways, args.device)
