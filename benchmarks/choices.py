"""Choices, scores and one-row latency on a spread of small generated problems.

It uses public names alone, so it runs under any release. Each row is set beside that of the latest
release, from choices.json, and marked if its choice differs or its score is clearly worse. Times
compare only on one machine: run the release there with --record first.
"""

import argparse
import json
import sys
import time
import timeit
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import gaussure as gs

RECORD = Path(__file__).with_suffix(".json")
TEST_ROWS = 1000
NETWORK = "Deep(RBF(), dim=2, hidden=[32, 32])"


def smooth(X):
    return np.sin(2 * X[:, 0]) + X[:, -1] * np.cos(X[:, X.shape[1] // 2])


def problem(rows, columns, target, seed=0):
    random = np.random.default_rng(seed)
    X = random.uniform(-2, 2, (rows + TEST_ROWS, columns))
    f, white = smooth(X), random.normal(size=len(X))
    rough = np.abs(np.sin(9 * X[:, 0]) + np.sin(11 * X[:, -1] + 5 * X[:, 0] ** 2))
    return X, {
        "normal": lambda: f + 0.1 * white,
        "varying": lambda: f + 0.1 * np.exp(X[:, 0]) * white,
        "outliers": lambda: f + 0.1 * white + 8 * (random.random(len(X)) < 0.04),
        "heavy": lambda: f + 0.1 * random.standard_t(4, len(X)),
        "skewed": lambda: np.exp(f + 0.2 * white),
        "rough": lambda: rough + 0.03 * white,
        "counts": lambda: random.poisson(np.exp(f + 1)),
        "classes": lambda: np.digitize(f + 0.3 * white, [-0.5, 0.5]),
    }[target]()


def series(rows):
    days = np.arange(rows + 50)
    y = (
        np.sin(2 * np.pi * days / 7)
        + days / 200
        + np.random.default_rng(0).normal(0, 0.2, len(days))
    )
    order = np.random.default_rng(1).permutation(len(days))
    X = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})
    return X.iloc[order].reset_index(drop=True), y[order]


def grid(side):
    X = np.stack(np.meshgrid(*[np.linspace(-2, 2, side)] * 2), -1).reshape(-1, 2)
    X = np.r_[X, np.random.default_rng(0).uniform(-2, 2, (TEST_ROWS, 2))]
    return X, smooth(X) + np.random.default_rng(1).normal(0, 0.1, len(X))


def cases():
    """By name: an estimator, a table, and the number of its first rows to fit."""
    for rows, columns, target in [
        *((rows, 3, "normal") for rows in (15, 200, 1500)),
        *((300, 2, target) for target in ("varying", "outliers", "heavy", "skewed")),
        (80, 30, "normal"),
        (4000, 2, "normal"),
        (4000, 2, "rough"),
        (4000, 6, "varying"),
        (4000, 6, "outliers"),
    ]:
        yield (
            f"{rows} x {columns}, {target}",
            gs.GPRegressor(),
            *problem(rows, columns, target),
            rows,
        )
    yield "series", gs.GPRegressor(), *series(400), 400
    yield "grid", gs.GPRegressor(), *grid(60), 3600
    for rows, columns in (300, 3), (4000, 6):
        counts = problem(rows, columns, "counts")
        yield f"{rows} counts", gs.GPRegressor(likelihood="Poisson"), *counts, rows
        yield f"{rows} classes", gs.GPClassifier(), *problem(rows, columns, "classes"), rows
    for name, gp in {
        "network": gs.GPRegressor(NETWORK, "Fourier"),
        "tolerance": gs.GPRegressor("RBF", tolerance=1e-3),
        "t on a basis": gs.GPRegressor("RBF", "Inducing(60)", "StudentT"),
        "neighbours": gs.GPRegressor("Matern", "Neighbors(8)"),
    }.items():
        yield name, gp, *problem(1200, 2, "heavy"), 1200


def measured(gp, X, y, rows):
    began = time.perf_counter()
    gp.fit(X[:rows], y[:rows])
    seconds, new, truth = time.perf_counter() - began, X[rows:], y[rows:]
    if isinstance(gp, gs.GPClassifier):
        ask, chances = gp.predict_proba, gp.predict_proba(new)
        error, loss = 1 - gp.score(new, truth), -np.log(chances[range(len(truth)), truth]).mean()
    else:
        ask, predicted = lambda row: gp.predict(row, True), gp.predict_distribution(new)
        error, loss = gs.metrics.rmse(truth, predicted), gs.metrics.nlpd(truth, predicted)
    parts = gp.kernel_, gp.method_, gp.likelihood_
    choice = [type(part).__name__ for part in parts] + [getattr(gp, "target_transform_", "none")]
    row = new[:1]
    latency = min(timeit.repeat(lambda: ask(row), number=10, repeat=15)) * 100
    figures = {"error": error, "loss": loss, "seconds": seconds, "ms": latency}
    return {"choice": " ".join(choice)} | {name: float(f"{v:.4g}") for name, v in figures.items()}


def files_entered():
    """Of the library, by a default fit of 200 rows."""
    (X, y), folder, entered = problem(200, 3, "normal"), str(Path(gs.__file__).parent), set()
    gs.GPRegressor().fit(X[:200], y[:200])
    sys.setprofile(lambda frame, event, _: entered.add(frame.f_code.co_filename))
    gs.GPRegressor().fit(X[:200], y[:200])
    sys.setprofile(None)
    return sorted(name.removeprefix(folder) for name in entered if name.startswith(folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the problems to run")
    parser.add_argument("--record", action="store_true", help="write choices.json")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"A default fit of 200 rows enters {len(files_entered())} files.\n")
    print("| problem | choice | error | log loss | seconds | ms a row | |\n" + "|---" * 7 + "|")
    release, results = {} if args.record else json.loads(RECORD.read_text()), {}
    for name, *case in cases():
        if args.names and not any(part in name for part in args.names):
            continue
        new = results[name] = measured(*case)
        old = release.get(name, new)
        worse = new["error"] > 1.05 * old["error"] or new["loss"] > old["loss"] + 0.05
        marks = ["WORSE"] * worse + [f"was {old['choice']}"] * (old["choice"] != new["choice"])
        cells = [f"{new[key]:.3g} ({old[key]:.3g})" for key in ("error", "loss", "seconds", "ms")]
        print("| " + " | ".join([name, new["choice"], *cells, ", ".join(marks)]) + " |", flush=True)
    if args.record:
        RECORD.write_text(json.dumps(results, indent=1) + "\n")
