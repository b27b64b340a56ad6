"""RMSE, NLPD and coverage of the Deep Fourier and Deep Mercer GPs, as means over folds."""

import numpy as np
from common import DEEP_FOURIER, DEEP_MERCER, header, parser, row, score, timed, uci

from gaussure import GPRegressor

# RMSE / NLPD published by Dellaportas, Daskalakis and Panos, on their own splits.
PUBLISHED = {
    ("elevators", "Deep Fourier"): "0.341 / 0.350",
    ("elevators", "Deep Mercer"): "0.346 / 0.371",
    ("protein", "Deep Fourier"): "0.562 / 0.853",
    ("protein", "Deep Mercer"): "0.564 / 0.857",
}


def one_fold(settings, data):
    seconds, gp = timed(lambda: GPRegressor(**settings, device=args.device).fit(data.X, data.y))
    scores = score(data.y_test, *gp.predict(data.X_test, return_std=True))
    return *scores, seconds, gp.certificate_.kl_per_row


options = parser(__doc__)
options.add_argument("--sets", nargs="+", default=["elevators", "protein"])
options.add_argument("--folds", type=int, default=10)
args = options.parse_args()

header("set", "model", "RMSE / NLPD", "published", "coverage", "seconds", "certified KL a row")
for name in args.sets:
    for model, settings in {"Deep Fourier": DEEP_FOURIER, "Deep Mercer": DEEP_MERCER}.items():
        folds = [one_fold(settings, uci(args.data, name, k)) for k in range(args.folds)]
        rmse, nlpd, coverage, seconds, kl = np.mean(folds, 0)
        scores, published = f"{rmse:.4f} / {nlpd:.3f}", PUBLISHED.get((name, model), "")
        row(name, model, scores, published, f"{coverage:.1%}", f"{seconds:.1f}", f"{kl:.2g}")
