"""What the benchmarks share: arguments, data, scores and tables."""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet
import torch

from gaussure import GPRegressor, kernels, likelihoods, metrics
from gaussure._core.parameters import Scales
from gaussure.methods._base import Prior

DEEP_FOURIER = {"kernel": "Deep(RBF(), dim=4)", "method": "Fourier(rank=40)"}
DEEP_MERCER = {"kernel": "Deep(RBF(), dim=1)", "method": "Mercer(rank=15)"}


class Split(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    def standardised(self):
        """Inputs as the peers need them. gaussure is given the raw ones."""
        centre, spread = self.X.mean(0), self.X.std(0).clip(1e-12)
        return self._replace(X=(self.X - centre) / spread, X_test=(self.X_test - centre) / spread)


def parser(doc, data=True):
    result = argparse.ArgumentParser(description=doc)
    if data:
        result.add_argument("data", type=Path, help="the data folder; see docs/benchmarks.md")
    result.add_argument("--device", default="cpu")
    return result


def uci(folder, name, fold):
    """Fold `fold` as the test rows, with y standardised by the training rows."""
    table = pyarrow.parquet.read_table(folder / "uci" / f"{name}.parquet")
    X = np.column_stack(table.drop_columns(["y", "fold"]).columns).astype(float)
    y, test = np.asarray(table["y"], float), np.asarray(table["fold"]) == fold
    y = (y - y[~test].mean()) / y[~test].std()
    return Split(X[~test], y[~test], X[test], y[test])


def our_model(X, lengthscale, variance, noise):
    """An RBF model below the estimator, for timing one objective."""
    scales = Scales(X.new_tensor(lengthscale), variance, noise)
    return Prior(kernels.RBF()._started(scales), likelihoods.Gaussian()._started(scales)._noise)


def score(y, mean, std):
    """RMSE, NLPD and the coverage of 95% intervals."""
    covered = metrics.coverage(y, mean - 1.96 * std, mean + 1.96 * std)
    return metrics.rmse(y, mean), metrics.nlpd(y, mean, std), covered


def fit_and_score(folder, name, fold, settings):
    """The three scores on one fold of a UCI set, and the seconds of the fit."""
    data, gp = uci(folder, name, fold), GPRegressor(**settings)
    seconds, _ = timed(lambda: gp.fit(data.X, data.y))
    return *score(data.y_test, *gp.predict(data.X_test, return_std=True)), seconds


def timed(work):
    """On one thread it counts CPU time, which other work on the machine hardly changes."""
    alone = torch.get_num_threads() == 1 and not torch.cuda.is_available()
    clock = time.process_time if alone else time.perf_counter
    began = clock()
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return clock() - began, result


def median_time(work, repeats=5):
    """The median over `repeats` calls after one to warm up, and the last result."""
    runs = [timed(work) for _ in range(repeats + 1)][1:]
    return float(np.median([seconds for seconds, _ in runs])), runs[-1][1]


def peak_megabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def in_new_process(*arguments):
    """Runs this benchmark again with more arguments, so that its peak memory is its own."""
    command = [sys.executable, *sys.argv, *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
