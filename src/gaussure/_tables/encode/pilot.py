"""A quick, rough model of the target, for what an encoding must know before any GP exists."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from gaussure._core.data import Array, numpy_generator

_CELLS = 2**19


class Pilot:
    """Two sets of boosted trees, each fitted to half of the rows. X may hold NaN."""

    def __init__(self, X: Array, y: Array, seed: int) -> None:
        order = numpy_generator(seed).permutation(len(y))
        self._halves, self._trees = (order[::2], order[1::2]), []
        self._level, self._unit = float(y.mean()), float(y.std()) or 1.0
        for half in self._halves if X.shape[1] and len(y) >= 10 else ():
            rows = half[: max(min(_CELLS // X.shape[1], 20_000), 200)]
            trees = HistGradientBoostingRegressor(
                learning_rate=0.2,
                max_iter=50,
                min_samples_leaf=min(len(rows) // 20 + 2, 20),
                early_stopping=False,
                random_state=0,
            )
            seen = ~np.isnan(X[rows]).all(0)
            if seen.any():
                trees.fit(X[rows][:, seen], (y[rows] - self._level) / self._unit)
                self._trees.append((trees, seen))

    def __call__(self, X: Array) -> Array:
        each = [trees.predict(X[:, seen]) for trees, seen in self._trees] or [np.zeros(len(X))]
        return self._level + self._unit * np.mean(each, 0)

    def unseen(self, X: Array) -> Array:
        """Each of its own rows, predicted from the other half."""
        values = np.zeros(len(X))
        for rows, (trees, seen) in zip(self._halves[::-1], self._trees, strict=False):
            values[rows] = trees.predict(X[rows][:, seen])
        return self._level + self._unit * values


def level_effects(codes: Array, count: int, residual: Array, seed: int) -> tuple[Array, Array]:
    """Each level's effect, and each row's from the other rows, so that no row reveals its target.

    Effects are shrunk as in a one-way random-effects model. A code of −1 gets NaN.
    """
    seen = codes >= 0
    level, gap = codes[seen].astype(int), residual[seen] - residual[seen].mean()
    sizes, sums = np.bincount(level, minlength=count), np.bincount(level, gap, count)
    within = np.square(gap - (sums / sizes)[level]).sum() / max(len(gap) - count, 1)
    between = max(gap.var() - within, 1e-3 * gap.var())
    prior = max(within / between, 1e-3) if between else 1.0

    # Leaving out single rows would rank a level's rows by their own targets. Folds blur that.
    folds, own = numpy_generator(seed).integers(10, size=len(gap)), np.empty(len(gap))
    for inside in folds == np.arange(10)[:, None]:
        others = sums - np.bincount(level[inside], gap[inside], count)
        rest = sizes - np.bincount(level[inside], minlength=count)
        own[inside] = (others / (rest + prior))[level[inside]]
    rows = np.full(len(codes), np.nan)
    rows[seen] = own
    return sums / (sizes + prior), rows
