"""`gaussure fit` on generated Parquet shards: time and memory by size, two processes, and kills.

Shards are sorted by their first column. The noise has a std of 0.1, which is the least RMSE.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import header, parser, row

import gaussure as gs

SHARD = 500_000


def table(rows, seed, part=0, parts=1):
    draws = np.random.default_rng(seed)
    X = draws.uniform(size=(rows, 8))
    X[:, 0] = (part + np.sort(X[:, 0])) / parts
    y = np.sin(6 * X[:, 0] * X[:, 1]) + 4 * (X[:, 2] - 0.5) ** 2 + X[:, 3]
    return pd.DataFrame(X).add_prefix("x").assign(y=y + 0.1 * draws.normal(size=rows)).astype("f4")


def shards(folder, rows):
    parts = rows // SHARD
    for i in range(parts):
        table(SHARD, i + 1, i, parts).to_parquet(folder / f"{rows}-{i:03}.parquet")
    return sorted(folder.glob(f"{rows}-*.parquet"))


def start(files, model, *flags, processes=1, threads=None):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    launch = [*torchrun, f"--nproc-per-node={processes}"] if processes > 1 else []
    line = ["-m", "gaussure", "fit", *files, "--target", "y", "-o", model, "--device", args.device]
    env = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([sys.executable, *launch, *line, *flags], env=env, **quiet)


def fit(label, files, model, *flags, **how):
    began = time.perf_counter()
    _, status, usage = os.wait4(start(files, model, *flags, **how).pid, 0)
    seconds, test = time.perf_counter() - began, table(20_000, 0)
    assert status == 0
    predicted = gs.load(model).predict_distribution(test)
    scores = (f"{score(test['y'], predicted):.4f}" for score in (gs.metrics.rmse, gs.metrics.nlpd))
    row(label, f"{seconds:.0f}", f"{usage.ru_maxrss / 1024:,.0f}", *scores)
    return seconds


def kills(folder):
    """SIGKILL at twenty random moments of one fit, which is resumed each time."""
    files, flags = shards(folder, 1_000_000), ["--training", "Training(epochs=6)", "--resume"]
    seconds = fit("1 million rows, unbroken", files, folder / "whole", *flags)
    moments, kept = random.Random(0), 0
    for _ in range(20):
        process = start(files, folder / "broken", *flags)
        time.sleep(moments.uniform(1, 0.22 * seconds))
        assert process.poll() is None, "The fit ended before its last kill."
        process.send_signal(signal.SIGKILL)
        process.wait()
        kept += (folder / "broken.checkpoint").exists()
    assert kept, "No kill came after a checkpoint."
    fit(f"its rest after 20 kills, {kept} with a checkpoint", files, folder / "broken", *flags)
    whole, broken = (gs.load(folder / n).predict(table(1000, 0), True) for n in ("whole", "broken"))
    gap = np.abs(np.subtract(whole, broken)).max()
    print(f"\nThe largest difference in a mean or a std is {gap:g}.")


arguments = parser(__doc__, data=False)
arguments.add_argument("--parts", nargs="+", default=["sizes", "processes", "kills"])
args = arguments.parse_args()
header("fit", "seconds", "peak MB of a process", "RMSE", "NLPD")
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    small = shards(folder, 2_000_000)
    if "sizes" in args.parts:
        fit("2 million rows", small, folder / "m")
        fit("20 million rows", shards(folder, 20_000_000), folder / "m")
    if "processes" in args.parts:
        for count in 1, 2:
            fit(f"2 million, {count} × 1 thread", small, folder / "m", processes=count, threads=1)
    if "kills" in args.parts:
        kills(folder)
