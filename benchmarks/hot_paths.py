"""Each hot path beside its limit: the rate of a large matrix product, or of a copy in memory."""

import numpy as np
import torch
from common import header, median_time, parser, row

from gaussure import GPRegressor, Training, kernels

parser(__doc__, data=False).parse_args()
random, square = np.random.default_rng(0), torch.ones(1500, 1500, dtype=torch.float64)
source, room, single = np.ones(2**24), np.empty(2**24), square.float()
LIMITS = {
    "float64 products": 2 * 1500**3 / median_time(lambda: square @ square)[0],
    "float32 products": 2 * 1500**3 / median_time(lambda: single @ single)[0],
    "bytes written": source.nbytes / median_time(lambda: np.copyto(room, source))[0],
}
X = random.normal(size=(20_000, 8))
y = np.sin(X).sum(1)
local = GPRegressor("Matern", "Neighbors(64)", optimize=False).fit(X[:, :2], y)
deep = GPRegressor("Deep(RBF(), hidden=[256, 256])", "Fourier(40)", training=Training(4, 256))
waves = GPRegressor("RBF", "Fourier(512)", optimize=False).fit(X[:600], y[:600])
exact, matern = GPRegressor("Matern", "Exact", optimize=False), kernels.Matern()
PATHS = {
    "a Matérn tile of 2,000 rows": (lambda: matern(X[:2000]), 8 * 2000**2, "bytes written"),
    "512 Fourier features": (lambda: waves.features(X), 8 * 512 * len(X), "bytes written"),
    "an exact GP of 3,000 rows": (
        lambda: exact.fit(X[:3000], y[:3000]),
        3000**3 / 3,
        "float64 products",
    ),
    "search and solves for 64 neighbours": (
        lambda: local.predict(X[:, 2:4], True),
        len(X) * 64**3 / 3,
        "float64 products",
    ),
    "a deep fit of four epochs": (
        lambda: deep.fit(X, y),
        4 * 6 * len(X) * 256 * 268,
        "float32 products",
    ),
}
header("path", "seconds", "its limit", "share of the limit")
for name, (work, amount, limit) in PATHS.items():
    seconds = median_time(work, 3)[0]
    row(name, f"{seconds:.3f}", limit, f"{amount / seconds / LIMITS[limit]:.0%}")
