"""Forecasting tasks of the fev and GIFT-Eval benchmarks, beside the scores that they publish.

The scores follow fev's definitions. MASE is the absolute error of the median, and SQL the mean
pinball loss of the nine deciles, doubled. Both are divided by the series' mean change over one
season. WQL is the sum of those pinball losses over the sum of the targets.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import header, parser, row, timed
from sklearn.metrics import mean_pinball_loss

from gaussure import GPRegressor

DECILES = np.linspace(0.1, 0.9, 9)


class Task(NamedTuple):
    score: str
    season: int
    best: tuple[float, str]
    usual: tuple[float, str]
    windows: int = 1  # The model is updated with each window of the test rows, before the next.


TASKS = {
    "m4_hourly": Task("MASE", 24, (0.722, "TiRex"), (1.03, "AutoARIMA")),
    "carparts": Task("WQL", 12, (0.953, "DeepAR"), (1.29, "AutoARIMA")),
    "hospital": Task("MASE", 12, (0.740, "Chronos-2"), (0.761, "AutoTheta")),
    "nn5_daily": Task("MASE", 1, (0.548, "TiRex"), (0.956, "AutoARIMA")),
    "epf_de": Task("SQL", 24, (0.437, "TabPFN-TS-3"), (1.092, "CatBoost"), windows=20),
    "epf_np": Task("SQL", 24, (0.612, "TiRex-2"), (1.203, "CatBoost"), windows=20),
}


def forecast(past, future, windows):
    """The deciles and the ends of the 95% interval, as one row for each row of the future."""
    inputs = past.columns.drop("y")
    kinds = {"series": "series"} if "series" in inputs else None
    gp = GPRegressor(column_types=kinds, device=args.device).fit(past[inputs], past["y"])
    levels = np.array([*DECILES, 0.025, 0.975])[:, None]
    answers = []
    for labels in np.array_split(future.index, windows):
        window = future.loc[labels]
        answers.append(gp.predict_distribution(window[inputs]).quantile(levels).T)
        if windows > 1:
            gp.partial_fit(window[inputs], window["y"])
    return np.concatenate(answers)


def series_of(rows):
    return rows.get("series", pd.Series("only", rows.index))


def score(task, y, deciles, series, scale):
    if task.score == "MASE":
        losses = (y - deciles[:, 4]).abs()
    else:
        # As outputs of one sample, the rows each get a loss of their own.
        each = [
            mean_pinball_loss([y], [guess], alpha=level, multioutput="raw_values")
            for level, guess in zip(DECILES, deciles.T, strict=True)
        ]
        losses = pd.Series(2 * np.mean(each, 0), y.index)
    if task.score == "WQL":
        return losses.sum() / y.abs().sum()
    return (losses / scale).groupby(series).mean().mean()


options = parser(__doc__)
options.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
args = options.parse_args()

header("task", "score", "gaussure", "the best", "the usual tool", "covered", "CPU seconds")
for name in args.tasks:
    task, table = TASKS[name], pd.read_parquet(args.data / "published" / f"{name}.parquet")
    is_test = table.pop("is_test")
    past, future = table[~is_test], table[is_test].dropna(subset="y")
    changes = past["y"].groupby(series_of(past)).diff(task.season).abs()
    scale = series_of(future).map(changes.groupby(series_of(past)).mean()).astype(float)
    future = future[scale > 0]  # A series that never changes has no scaled error.

    seconds, quantiles = timed(partial(forecast, past, future, task.windows))
    y = future["y"]
    ours = score(task, y, quantiles[:, :-2], series_of(future), scale[y.index])
    covered = y.between(*quantiles[:, -2:].T).mean()
    others = (f"{value:.3f}, {who}" for value, who in (task.best, task.usual))
    row(name, task.score, f"{ours:.3f}", *others, f"{covered:.1%}", f"{seconds:.0f}")
