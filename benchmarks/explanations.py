"""The time to explain 500 rows of the Ames house prices, beside that of their fit."""

import pandas as pd
from common import header, parser, row, timed

from gaussure import GPRegressor

args = parser(__doc__).parse_args()
X = pd.read_parquet(args.data / "tables" / "regression" / "ames.parquet")
X = X.sample(frac=1, random_state=0)
y = X.pop(X.columns[-1])
fitting, gp = timed(lambda: GPRegressor(device=args.device).fit(X[500:], y[500:]))
explaining, _ = timed(lambda: gp.explain(X[:500]))
header("training rows × columns", "seconds to fit", "seconds to explain 500 rows")
row(f"{len(X) - 500:,} × {X.shape[1]}", f"{fitting:.1f}", f"{explaining:.1f}")
