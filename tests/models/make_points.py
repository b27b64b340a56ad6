"""Writes the saved point process of today's file format. Run it once for each format."""

import json
from pathlib import Path

import numpy as np

import gaussure as gs
from gaussure._store.container import FORMAT

if __name__ == "__main__":
    random = np.random.default_rng(0)
    points = random.random((80, 2)) ** 2
    points = points[points.sum(1) < 1]
    ticks, places = np.linspace(0, 1, 4), random.random((30, 2))
    covariates = [
        {"x": ticks, "y": ticks, "height": np.outer(ticks, ticks)},
        {"x": places[:, 0], "y": places[:, 1], "damp": np.sin(5 * places[:, 0])},
    ]
    gp = gs.GPPointProcess(method="Inducing(rank=8)", cells=32)
    gp.fit(points, [(0, 0), (1, 0), (0, 1)], covariates)
    path, X = Path(__file__).with_name(f"points-{FORMAT}.gaussure"), points[:4]
    gp.save(path)
    recorded = {
        "X": X.tolist(),
        "answers": np.array([*gp.predict(X, True), *gp.predict_interval(X, 0.9)]).tolist(),
        "count": gp.expected_count(return_std=True),
        "effects": gp.effects_,
    }
    path.with_suffix(".json").write_text(json.dumps(recorded) + "\n")
