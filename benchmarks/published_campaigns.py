"""Campaigns among designs that have all been measured, beside published campaigns and chance."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import header, parser, row

from gaussure.optimize import Optimizer

RANDOM_CAMPAIGNS = 1000


def regret(values, tried):
    return values.max() - values[tried].max()


def top_designs_missed(values, tried):
    top = values.nlargest(len(values) // 20).index
    return len(top.difference(tried))


class Task(NamedTuple):
    runs: int
    batch: int
    score: Callable
    meaning: str
    published: str


TASKS = {
    "direct_arylation": Task(30, 5, regret, "regret", "2.5, EDBO; 7.1, fifty chemists"),
    "crossed_barrel": Task(100, 1, top_designs_missed, "top 30 missed", "12, PV-Lab's GP"),
}


def campaign(task, designs, values, seed):
    """The labels of the designs that the optimiser tries, in search of high values."""
    search = Optimizer(candidates=designs, random_state=seed)
    labelled = designs.reset_index(names="label")
    tried = []
    for _ in range(task.runs // task.batch):
        asked = search.ask(task.batch)
        labels = pd.DataFrame(asked).merge(labelled)["label"]
        search.tell(asked, -values[labels].to_numpy())
        tried.extend(labels)
    return tried


options = parser(__doc__)
options.add_argument("--seeds", type=int, default=20)
args = options.parse_args()

header("designs", "runs", "score", "gaussure", "published", "random choice")
for name, task in TASKS.items():
    designs = pd.read_parquet(args.data / "published" / f"{name}.parquet")
    values = designs.pop(designs.columns[-1])
    ours = pd.Series(
        task.score(values, campaign(task, designs, values, seed)) for seed in range(args.seeds)
    )
    draws = (values.sample(task.runs, random_state=seed) for seed in range(RANDOM_CAMPAIGNS))
    chance = np.mean([task.score(values, drawn.index) for drawn in draws])
    cell = f"{ours.mean():.1f} ± {ours.sem():.1f}"
    row(name, task.runs, task.meaning, cell, task.published, f"{chance:.1f}")
