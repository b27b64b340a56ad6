"""Small files that are read as large ones are. Run by torchrun, it fits them in each process."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import gaussure as gs
from gaussure._cli.app import main
from gaussure._tables.read import formats, source
from gaussure.methods import _bounds
from gaussure.methods._bases import pivots

LIMITS = [
    (source, "WHOLE_ROWS", 5000),
    (source, "SAMPLE_ROWS", 3500),
    (source, "LEAST_SAMPLE", 3500),
    (_bounds, "_MAX_WITNESS", 160),
    (pivots, "_POOL", 2000),
    (formats, "PIECE_BYTES", 2**17),
]
HELD = {"kernel": "RBF([1, 2], 1)", "likelihood": "Gaussian(0.01)", "optimize": False}
DEEP = {"kernel": "Deep(RBF(), dim=2, hidden=[24, 24])", "training": "Training(6, 512)"}


def frame(rows, seed=0):
    """Sorted by its first column."""
    random = np.random.default_rng(seed)
    a, b = np.sort(random.uniform(-3, 3, rows)), random.normal(size=rows)
    return pd.DataFrame({"a": a, "b": b, "y": np.sin(2 * a) + b / 2 + random.normal(0, 0.1, rows)})


def answers(gp):
    mean, std = gp.predict(frame(200, 1), return_std=True)
    return [*mean, *std, gp.certificate_.kl, gp.certificate_.rows]


if __name__ == "__main__":
    for limit in LIMITS:
        setattr(*limit)
    results = {
        files: answers(gs.GPRegressor(method="Mercer(40)", **HELD).fit_files(files, "y"))
        for files in ("even-*.parquet", "uneven-*.parquet", "one.csv")
    }
    results["deep"] = answers(
        gs.GPRegressor(method="Fourier(30)", **DEEP).fit_files("one.csv", "y")
    )
    # The processes take different paths, as the rounding of GPUs may make them.
    uneven = DEEP | {"training": f"Training({2 + int(os.environ['RANK'])}, 512)"}
    results["parted"] = answers(gs.GPRegressor(**uneven).fit_files("one.csv", "y"))
    Path(f"{os.environ['RANK']}.json").write_text(json.dumps(results))
    line = "gaussure fit one.csv --target y --method Fourier(20) --no-optimize -o m"
    sys.argv = line.split()
    main()
