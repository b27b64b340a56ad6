"""What the commands make of a regressor's distributions."""

from typing import Any

import numpy as np
import pyarrow as pa

from gaussure._cli.tables import Held, TableTask
from gaussure._cli.task import Columns, Scores
from gaussure._estimators import answers
from gaussure._estimators.intake import Measured

_SCORES = ("rmse", "mae", "nlpd", "crps", "coverage")


class Regression(TableTask):
    @property
    def target_kind(self) -> str:
        return "number"

    def results(self, X: pa.Table, noise: dict[str, Any], level: float, latent: bool) -> Columns:
        now = self.gp._fitted
        predicted, lower, upper = answers.intervals(now, X, level, latent, Measured(**noise))
        if now.counts and not latent:
            lower, upper = lower.astype(int), upper.astype(int)
        parts = {"mean": predicted.mean, "std": predicted.std, "lower": lower, "upper": upper}
        if len(targets := now.schema.targets) == 1:
            return parts
        return {
            f"{target or j}_{name}": values[:, j]
            for j, target in enumerate(targets)
            for name, values in parts.items()
        }

    def pooled(self, parts: Held, level: float) -> dict[str, Scores]:
        totals, count = np.zeros(()), 0
        for now, rows in parts:
            y, measured = rows.truth, Measured(**rows.noise)
            predicted, lower, upper = answers.intervals(now, rows.X, level, False, measured)
            error, covered = np.abs(y - predicted.mean), (lower <= y) & (y <= upper)
            terms = np.stack([error**2, error, -predicted.log_prob(y), predicted.crps(y), covered])
            totals, count = totals + terms.reshape(len(terms), len(y), -1).sum(1), count + len(y)
        means = zip(rows.y.column_names, (totals / count).T.tolist(), strict=True)
        return {
            target: dict(zip(_SCORES, [square**0.5, *rest], strict=True))
            for target, (square, *rest) in means
        }

    def page(self, title: str, level: float) -> str:
        from gaussure._report.regression import page

        rows = self.labelled()[1]
        return page(self.gp, rows.X, rows.y, title=title, level=level, **rows.noise)

    def update(self, force: bool) -> int:
        rows = self.labelled()[1]
        self.gp.partial_fit(rows.X, rows.y, **rows.noise)
        return int(rows.counted.sum())
