"""All that a saved regressor is held to beyond its means, stds and intervals.

Only public calls are used, so the same questions can be put to any release.
"""

import copy
import warnings

import numpy as np
import pyarrow as pa

import gaussure as gs


def rows(X):
    """A list of rows, or a dict of columns, as a model takes it."""
    return pa.table(X) if isinstance(X, dict) else X


def described(distribution, y):
    shares = (0.02, 0.5, 0.9)
    return {
        "mean": distribution.mean,
        "std": distribution.std,
        "log_prob": distribution.log_prob(y),
        "cdf": distribution.cdf(y),
        "quantiles": [distribution.quantile(q) for q in shares],
    }


def questions(gp, case, count):
    """Functions by name. `case` has the training rows and new ones, and `count` is of draws."""
    T, y = rows(case["X"]), np.array(case["y"])
    (old, old_y), (more, more_y) = case["fitted"], case["more"]
    gappy = T if isinstance(case["X"], dict) else np.where(np.eye(*np.shape(T)), np.nan, T)

    def updated():
        new = copy.deepcopy(gp).partial_fit(rows(more), more_y)
        return described(new.predict_distribution(T), y) | {"evidence": new.log_evidence_}

    def draws():
        values = gp.sample_functions(count)(T)
        return {"mean": values.mean(0), "std": values.std(0)}

    return {
        "observed": lambda: described(gp.predict_distribution(T), y),
        "crps": lambda: gp.predict_distribution(T).crps(y),
        "latent": lambda: described(d := gp.predict_distribution(T, latent=True), d.mean),
        "weighted": lambda: gp.predict(T, True, sample_weight=np.arange(1.0, 5)),
        "known": lambda: gp.predict(T, True, noise_variance=np.arange(4.0) / 10),
        "exposed": lambda: gp.predict(T, True, exposure=np.arange(1.0, 5)),
        "gaps": lambda: gp.predict(gappy, True),
        "far": lambda: gp.predict(T if isinstance(case["X"], dict) else 6 * np.array(T), True),
        "covariance": lambda: gp.predict(T, return_cov=True)[1],
        "latent covariance": lambda: gp.predict(T, return_cov=True, latent=True)[1],
        "evidence": lambda: gp.log_evidence_,
        "loo": lambda: described(gp.loo(rows(old), old_y), np.array(old_y)),
        "updated": updated,
        "draws": draws,
    }


def answered(gp, case, names=None, count=4000):
    """As JSON. Without `names`, it has every question that the model does not refuse."""
    found = {}
    for name, ask in questions(gp, case, count).items():
        if names is None or name in names:
            try:
                with warnings.catch_warnings(action="ignore"):
                    found[name] = plain(ask())
            except gs.GaussureError:
                if names is not None:
                    raise
    return found


def plain(answer):
    if isinstance(answer, dict):
        return {name: plain(part) for name, part in answer.items()}
    return np.asarray(answer, dtype=float).tolist()
