"""A quick, rough model of the target, for what an encoding must know before any GP exists."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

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
                learning_rate=0.3,
                max_iter=25,
                max_leaf_nodes=12,
                max_bins=63,
                min_samples_leaf=min(len(rows) // 20 + 2, 20),
                early_stopping=False,
                random_state=0,
            )
            filled = ~np.isnan(X[rows]).all(0)
            if filled.any():
                trees.fit(X[rows][:, filled], (y[rows] - self._level) / self._unit)
                self._trees.append((trees, filled))

    def __call__(self, X: Array) -> Array:
        each = [trees.predict(X[:, filled]) for trees, filled in self._trees] or [np.zeros(len(X))]
        return self._level + self._unit * np.mean(each, 0)

    def out_of_fold(self, X: Array) -> Array:
        """Predicts each training row with the trees that were fitted to the other half."""
        values = np.zeros(len(X))
        for rows, (trees, filled) in zip(self._halves[::-1], self._trees, strict=False):
            values[rows] = trees.predict(X[rows][:, filled])
        return self._level + self._unit * values


def level_effects(codes: Array, residual: Array, seed: int) -> tuple[Array, Array]:
    """Each level's effect, and each row's from the other rows, so that no row reveals its target.

    An effect is the level's mean residual, shrunk by empirical Bayes. A code of −1 gets NaN.
    """
    known = np.flatnonzero(codes >= 0)
    X, y = codes[known, None], residual[known] - residual[known].mean()
    encoder, rows = TargetEncoder(target_type="continuous"), np.full(len(codes), np.nan)
    # `fit_transform` does the same, but takes its seed differently from scikit-learn 1.9 on.
    for others, fold in KFold(10, shuffle=True, random_state=seed % 2**32).split(X):
        rows[known[fold]] = encoder.fit(X[others], y[others]).transform(X[fold])[:, 0]
    return encoder.fit(X, y).encodings_[0], rows
