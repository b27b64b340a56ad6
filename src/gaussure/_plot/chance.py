"""One class's probability, dressed as a regression so that the same pictures serve it."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy import stats

from gaussure import _chances as chances
from gaussure._distributions.base import Array
from gaussure._errors import GaussureError, brief, positive_number
from gaussure._estimators.class_state import ClassState
from gaussure._plot import canvas


class Chance:
    def __init__(self, state: ClassState, target: Any) -> None:
        names, labels = state.names, state.labels
        if target is None and (labels.several or len(names) > 2):
            raise GaussureError(f"This model tells apart {brief(names)}; choose with target=.")
        known = [*names, *labels.values]
        if target is not None and target not in known:
            raise GaussureError(f"The model has no class {brief(target)}, but {brief(names)}.")
        self._fitted, self.place = state, 1 if target is None else known.index(target) % len(names)
        self.name = f"chance of {names[self.place]}"

    def predict(self, X: Any) -> Array:
        return self._fitted.probabilities(X)[:, self.place]

    def _predictions(self, X: Any, level: float, *_: Any) -> tuple[Any, Array, Array]:
        ends = self._fitted.bands(X, positive_number("level", level, below=1))[..., self.place]
        return SimpleNamespace(mean=self.predict(X)), ends[0], ends[1]


def draw_reliability(given: Array, truth: Array, several: bool, ax: Axes | None) -> Axes:
    counts, said, seen = chances.binned(*chances.claims(given, truth, several))
    low, high = np.array(stats.binom.interval(0.95, counts, said)) / counts
    ax = canvas.axes(ax)
    ax.plot(said, seen, "o", color=canvas.MODEL, ms=4.5, zorder=3, label="model")
    ax.plot([0, 1], [0, 1], "--", color=canvas.DATA, lw=0.8, label="ideal")
    ax.vlines(said, low, high, color=canvas.DATA, alpha=0.3, lw=5, label="chance")
    ax.set(xlim=(said[0] - 0.05, 1.02), ylim=(-0.02, 1.02))
    ax.set(xlabel="how sure it was", ylabel="how often it was right")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.legend(loc="lower right", fontsize="small")
    return ax
