"""The regression comparison of Wilson et al. (2016), on fold 0: RMSE, and the time of a step.

The three deep models share one network and schedule, and their step is a minibatch. À la Carte
trains by L-BFGS, and its step is an iteration over all rows.
"""

import functools
import itertools
import time

import numpy as np
from common import header, parser, row, score, timed, uci

from gaussure import GPRegressor, Training

MODELS = {
    "DKL, RBF": ("Deep(RBF(), dim=2)", "Kiss(grid=30)", None),
    "DKL, spectral mixture": ("Deep(SpectralMixture(2), dim=2)", "Kiss(grid=30)", None),
    "network alone": ("Deep(Linear(ard=False), dim=2, joint=False)", "Basis", None),
    "À la Carte": ("RBF", "Fastfood(rank=512, learn=True)", Training(epochs=40)),
}


def step_time(history):
    """The median between log entries of one run, so that checks on held-out rows do not count."""
    pairs = itertools.pairwise(entry for entry in history if entry["stage"] == "Training")
    gaps = [(b["seconds"] - a["seconds"], b["step"] - a["step"]) for a, b in pairs]
    return np.median([seconds / steps for seconds, steps in gaps if steps > 0])


options = parser(__doc__)
options.add_argument("--sets", nargs="+", default=["skillcraft", "pumadyn32nm", "pol", "elevators"])
args = options.parse_args()

header("set", *MODELS)
for name in args.sets:
    data, cells = uci(args.data, name, 0), []
    for kernel, method, training in MODELS.values():
        gp = GPRegressor(kernel, method, training=training, device=args.device)
        began = time.perf_counter()
        seconds, _ = timed(functools.partial(gp.fit, data.X, data.y))
        own_share = seconds / (time.perf_counter() - began)  # The log counts other programs' time.
        rmse = score(data.y_test, *gp.predict(data.X_test, return_std=True))[0]
        cells.append(f"{rmse:.3f}, {1000 * own_share * step_time(gp.history_):.1f} ms")
    row(name, *cells)
