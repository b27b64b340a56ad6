"""Means and stds from a Deep Fourier GP and from GPyTorch's SVGP, and the rate of the sums pass.

SVGP has 500 points, in float32, with its caches warm. Neither model's training changes its speed.
"""

import numpy as np
import torch
from common import DEEP_FOURIER, header, median_time, our_model, parser, row, uci
from peers import fit_svgp

from gaussure import GPRegressor, Training, methods
from gaussure._bases.base import Features
from gaussure._methods import engine
from gaussure._rows import Batch, Rows
from gaussure._values.hyper import at_start

args = parser(__doc__).parse_args()
data = uci(args.data, "protein", 0).standardised()
gp = GPRegressor(**DEEP_FOURIER, training=Training(2), device=args.device).fit(data.X, data.y)
svgp = fit_svgp(data.X, data.y, args.device, torch.float32, epochs=1)

header("rows", "gaussure, ms", "SVGP, ms", "ratio")
for count, repeats in (1, 300), (100_000, 3):
    X = data.X[np.arange(count) % len(data.X)]
    parts = np.array_split(X, -(-count // 2048))  # SVGP is fastest in batches of about this size.
    ours = median_time(lambda X=X: gp.predict(X, return_std=True), repeats)[0]
    theirs = median_time(lambda parts=parts: [*map(svgp, parts)], repeats)[0]
    row(f"{count:,}", f"{1000 * ours:.3g}", f"{1000 * theirs:.3g}", f"{theirs / ours:.1f}")

X = torch.tensor(data.X, device=args.device).repeat(5, 1)
rows, model = Rows(Batch(X, X[:, 0])), at_start(our_model(X, [3.0] * 9, 1.0, 0.1))
square = X.new_ones(2048, 2048)
rate = 2 * 2048**3 / median_time(lambda: square @ square)[0]
header("sums at rank 512", "seconds", "2 N r² a second, as a share of the matrix-product rate")
for method in methods.Fourier(), methods.Mercer(), methods.Inducing():
    features = Features.of(model.kernel, method._basis(model, rows, 512, 0))
    seconds = median_time(lambda own=features: engine.accumulate(model, own, rows), 3)[0]
    row(type(method).__name__, f"{seconds:.2f}", f"{2 * len(X) * 512**2 / seconds / rate:.0%}")
