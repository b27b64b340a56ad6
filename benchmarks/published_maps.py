"""Maps with published scores, and stations beside kriging of each day alone."""

from functools import partial

import numpy as np
import pandas as pd
from common import header, parser, row, timed
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from gaussure import GPRegressor, metrics

# The file and its test rows; then the score, its published value, and whose that is.
MAPS = {
    ("house", "interpolation"): ("CRPS", 0.1688, "the exact GP"),
    ("house", "extrapolation"): ("CRPS", 0.3369, "the exact GP"),
    ("house_covariates", "interpolation"): ("CRPS", 0.1355, "the exact GP"),
    ("house_covariates", "extrapolation"): ("CRPS", 0.2972, "the exact GP"),
    ("sic2004_joker", "test"): ("RMSE", 66.7, "a random forest"),
}
SCORES = {"CRPS": metrics.crps, "RMSE": metrics.rmse}
VARIOGRAM_DAYS = 30


def read(name, split):
    """The training rows and those of the split. The target is their last column."""
    table = pd.read_parquet(args.data / "published" / f"{name}.parquet")
    splits = table.pop("split")
    return table[splits == "train"], table[splits == split]


def report(name, split, known, new, score, theirs, who):
    gp = GPRegressor(device=args.device)
    seconds, _ = timed(partial(gp.fit, known.iloc[:, :-1], known.iloc[:, -1]))
    X, y = new.iloc[:, :-1], new.iloc[:, -1]
    ours = SCORES[score](y, gp.predict_distribution(X))
    covered = metrics.coverage(y, *gp.predict_interval(X))
    row(
        name,
        split,
        score,
        f"{ours:.4g}",
        f"{theirs:.4g}, {who}",
        f"{covered:.1%}",
        f"{seconds:.0f}",
    )


def krige_each_day(known, new):
    """The RMSE of an exponential kernel, whose values are the medians of those of some days."""
    place, target = ["x", "y"], known.columns[-1]
    unit = known[place].std().mean()
    days = dict(iter(known.groupby("date")))

    def fit(day, kernel, **settings):
        gp = GaussianProcessRegressor(kernel, normalize_y=True, **settings)
        return gp.fit(day[place] / unit, day[target])

    kernel = ConstantKernel() * Matern(nu=0.5) + WhiteKernel(0.1)
    some = [*days.values()][:: len(days) // VARIOGRAM_DAYS]
    kernel = kernel.clone_with_theta(np.median([fit(day, kernel).kernel_.theta for day in some], 0))
    errors = [
        fit(days[date], kernel, optimizer=None).predict(rows[place] / unit) - rows[target]
        for date, rows in new.groupby("date")
    ]
    return np.sqrt(np.mean(np.concatenate(errors) ** 2))


args = parser(__doc__).parse_args()
header("map", "test rows", "score", "gaussure", "beside it", "covered", "CPU seconds")
for (name, split), published in MAPS.items():
    report(name, split, *read(name, split), *published)
known, new = (rows.drop(columns="station") for rows in read("pm10", "test"))
report("pm10", "new stations", known, new, "RMSE", krige_each_day(known, new), "kriging each day")
