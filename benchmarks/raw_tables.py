"""The default model on raw files, beside LightGBM on the same random fifth of each."""

import numpy as np
import pandas as pd
from common import header, parser, row, timed
from trees import encoded, regressor

from gaussure import GPRegressor, metrics

UNKNOWN_BEFORE_DEPARTURE = ["arr_time", "air_time", "dep_time", "dep_delay"]
TABLES = {
    "california_housing.csv": ("median_house_value", pd.read_csv),
    "winequality-white.csv": ("quality", lambda path: pd.read_csv(path, sep=";")),
    "nyc_flights.parquet": (
        "arr_delay",
        lambda path: pd.read_parquet(path).drop(columns=UNKNOWN_BEFORE_DEPARTURE),
    ),
}

arguments = parser(__doc__)
arguments.add_argument("--tables", nargs="+", default=list(TABLES), choices=list(TABLES))
args = arguments.parse_args()
header("table", "model", "seconds", "RMSE", "CRPS", "95% coverage")
for name in args.tables:
    target, read = TABLES[name]
    X = read(args.data / name).dropna(subset=target)
    y = X.pop(target).to_numpy(float)
    test = np.random.default_rng(0).permutation(len(y)) < len(y) // 5

    gp = GPRegressor(device=args.device)
    seconds, _ = timed(lambda gp=gp, X=X, y=y, test=test: gp.fit(X[~test], y[~test]))
    ours = seconds, [gp.predict_distribution(X[test])], gp.predict_interval(X[test])
    trees = encoded(X)
    seconds, predict = timed(lambda X=trees, y=y, test=test: regressor(X[~test], y[~test]))
    mean, std = predict(trees[test])
    theirs = seconds, [mean, std], (mean - 1.96 * std, mean + 1.96 * std)
    for model, (seconds, predicted, ends) in {"gaussure": ours, "LightGBM": theirs}.items():
        scores = metrics.rmse(y[test], predicted[0]), metrics.crps(y[test], *predicted)
        covered = metrics.coverage(y[test], *ends)
        row(name, model, f"{seconds:.1f}", *(f"{s:.5g}" for s in scores), f"{covered:.1%}")
