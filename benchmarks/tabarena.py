"""The default on TabArena's regression tasks, beside its published scores on the same fold.

Its entries for LightGBM and CatBoost are bags of eight models with default settings.
"""

import numpy as np
import pandas as pd
from common import header, parser, row, timed

from gaussure import GPRegressor, metrics

args = parser(__doc__).parse_args()
folder, ratios = args.data / "tabarena", []
published = pd.read_csv(folder / "published.csv").set_index(["dataset", "method"])["rmse"]
header("task", "training rows", "RMSE over LightGBM's", "over CatBoost's", "covered", "seconds")
for path in sorted(folder.glob("*.parquet")):
    X = pd.read_parquet(path)
    test, y = X.pop("is_test").to_numpy(), X.pop(X.columns[-1]).to_numpy(float)
    gp = GPRegressor(device=args.device)
    seconds, _ = timed(lambda gp=gp, X=X, y=y, test=test: gp.fit(X[~test], y[~test]))
    error = metrics.rmse(y[test], gp.predict(X[test]))
    covered = metrics.coverage(y[test], *gp.predict_interval(X[test]))
    ratios.append([error / published[path.stem, f"{peer} (default)"] for peer in ("GBM", "CAT")])
    cells = (f"{ratio:.3f}" for ratio in ratios[-1])
    row(path.stem, f"{sum(~test):,}", *cells, f"{covered:.1%}", f"{seconds:.0f}")
row("**geometric mean**", "", *(f"**{r:.3f}**" for r in np.exp(np.log(ratios).mean(0))), "", "")
