"""Fills the gaps in Turner's sound series, by KISS-GP with an RBF kernel on one grid."""

import numpy as np
import pyarrow.parquet
import torch
from common import header, parser, row, timed
from peers import fit_kiss

from gaussure import GPRegressor

options = parser(__doc__)
options.add_argument("--grid", type=int, default=10_000)
args = options.parse_args()
table = pyarrow.parquet.read_table(args.data / "natural_sound.parquet")
X, y = np.asarray(table["t"], float)[:, None], np.asarray(table["amplitude"], float)
test = np.asarray(table["split"]) == "test"
y = (y - y[~test].mean()) / y[~test].std()


def report(name, fit):
    seconds, mean = timed(lambda: fit()(X[test]))
    errors = mean - y[test]
    row(
        name, f"{seconds:.1f}", f"{np.abs(errors).mean():.4f}", f"{np.sqrt(np.mean(errors**2)):.4f}"
    )


header("model", "seconds to fit and fill", "MAE", "RMSE")
ours = GPRegressor("RBF", f"Kiss(grid={args.grid})", device=args.device)
report("Kiss", lambda: ours.fit(X[~test], y[~test]).predict)
for dtype in torch.float32, torch.float64:
    name = f"GPyTorch KISS-GP, {str(dtype).removeprefix('torch.')}"
    report(name, lambda dtype=dtype: fit_kiss(X[~test], y[~test], args.grid, args.device, dtype))
