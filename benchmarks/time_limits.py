"""The default under a time limit, beside LightGBM with 127 leaves that is stopped at that time."""

import time
import warnings

import lightgbm
import numpy as np
from common import header, parser, row, timed, uci

from gaussure import GPRegressor, metrics


def boosted(data, limit):
    """A tenth of the rows choose the number of trees, and their residual is the error bar."""
    began, held = time.perf_counter(), np.arange(len(data.y)) % 10 == 0
    errors = []

    def watch(state):
        errors.append(state.evaluation_result_list[0][2])
        if time.perf_counter() - began > limit:
            raise lightgbm.callback.EarlyStopException(
                int(np.argmin(errors)), state.evaluation_result_list
            )

    model = lightgbm.LGBMRegressor(
        num_leaves=127, n_estimators=100_000, verbose=-1, n_jobs=args.threads
    )
    model.fit(
        data.X[~held], data.y[~held], eval_set=[(data.X[held], data.y[held])], callbacks=[watch]
    )
    mean = model.predict(data.X_test)
    return metrics.rmse(data.y_test, mean), metrics.nlpd(
        data.y_test, mean, 0 * mean + min(errors) ** 0.5
    )


options = parser(__doc__)
options.add_argument("--threads", type=int, default=2, help="LightGBM's; set torch's to the same")
args = options.parse_args()
warnings.filterwarnings("ignore", "The argument .eval_set")
header("set", "limit", "seconds taken", "gaussure", "LightGBM")
for name in "protein", "kin40k", "elevators":
    data = uci(args.data, name, 0)
    GPRegressor(time_limit=3, device=args.device).fit(data.X[:4000], data.y[:4000])  # to warm up
    for limit in 1, 3, 10:
        gp = GPRegressor(time_limit=limit, device=args.device)
        seconds = timed(lambda gp=gp, data=data: gp.fit(data.X, data.y))[0]
        predicted = gp.predict_distribution(data.X_test)
        ours = metrics.rmse(data.y_test, predicted), metrics.nlpd(data.y_test, predicted)
        row(
            name,
            limit,
            f"{seconds:.1f}",
            *("{:.3f} / {:.2f}".format(*s) for s in (ours, boosted(data, limit))),
        )
