"""Shapley values: how far each of the user's columns moves a prediction from a typical row's."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gaussure._core.data import Array, numpy_generator
from gaussure._core.errors import GaussureError
from gaussure._estimators import answers, classes
from gaussure._estimators.state import State
from gaussure._tables.encode.schema import Encoded

_EXACT, _PREDICTIONS = 8, 160  # the most columns for exact values, and else the cost of one row
MAX_COLUMNS, _MAX_BACKGROUND, _CELLS = 1000, 1000, 2**22


class Explanation(NamedTuple):
    """`base` (n,) plus the sum of `values` (n, columns) is the prediction."""

    base: Array
    values: Array
    columns: list[str]


def explained(state: State, X: Any, background: Any, place: int | None = None) -> Explanation:
    """For classes it is the probability of the one at `place`, or of each row's likeliest."""
    schema, rows = state.schema, state.schema.encode(X)
    spans = schema.metadata.spans or [(j,) for j in range(schema.count)]
    players = [j for j, c in enumerate(schema.columns) if c.width and c.kind != "series"]
    if len(players) > MAX_COLUMNS:
        raise GaussureError(
            f"{len(players):,} columns are too many to explain; the limit is {MAX_COLUMNS:,}."
        )
    owners = np.full(rows.X.shape[1], len(players))  # The last stands for what a row always keeps.
    for i, j in enumerate(players):
        owners[[*spans[j]]] = i
    if background is None and schema.gaps is None:
        raise GaussureError("This model knows no typical row; give some rows as background=.")
    usual = schema.inputs(schema.made_up() if background is None else background)
    if background is None:  # A typical row does not lack its cells.
        flags = len(schema.flagged) + schema.grouped
        usual[:, usual.shape[1] - flags :][:, : len(schema.flagged)] = 0
    elif len(usual) > _MAX_BACKGROUND:
        raise GaussureError(
            f"background has {len(usual):,} rows, and the limit is {_MAX_BACKGROUND:,}."
        )
    coalitions, weights = _design(len(players))
    keeps = np.pad(coalitions, ((0, 0), (0, 1)), constant_values=True)[:, owners]
    worths = np.concatenate([*_worths(_predictor(state), rows.X, usual, keeps)])
    base, shares = worths[:, 0], np.einsum("pc,nck->npk", weights, worths)
    if rows.gappy is not None:  # The doubt from a missing cell may move a mean a little.
        whole = (
            classes.probabilities(state, X) if state.labels else np.asarray(answers.mean(state, X))
        )
        rest, sizes = whole.reshape(base.shape) - base - shares.sum(1), np.abs(shares) + 1e-300
        shares += rest[:, None] * (sizes / sizes.sum(1, keepdims=True))
    values = np.zeros((len(base), len(spans), base.shape[1]))
    values[:, players], names = shares, [column.name for column in schema.columns]
    if state.labels:
        each = np.arange(len(base)), (base + values.sum(1)).argmax(1) if place is None else place
        return Explanation(base[each], values[each[0], :, each[1]], names)
    return (
        Explanation(base, values, names)
        if base.shape[1] > 1
        else Explanation(base[:, 0], values[..., 0], names)
    )


def _predictor(state: State) -> Callable[[Array], Array]:
    if state.labels:
        return lambda X: classes.of_encoded(state, Encoded(X))
    return lambda X: np.stack([model.mean(X) for model in state.fits], 1)


def _worths(
    predict: Callable[[Array], Array], X: Array, usual: Array, keeps: Any
) -> Iterator[Array]:
    """(rows, coalitions, outputs). A mixed row that comes up twice is predicted once."""
    size = max(_CELLS // (keeps.size * len(usual)), 1)
    for start in range(0, len(X), size):
        some = X[start : start + size]
        mixed = np.where(keeps[None, :, None], some[:, None, None], usual).reshape(-1, X.shape[1])
        whole = np.ascontiguousarray(mixed).view(f"V{8 * X.shape[1]}").ravel()
        firsts, places = np.unique(whole, return_index=True, return_inverse=True)[1:]
        yield predict(mixed[firsts])[places].reshape(len(some), len(keeps), len(usual), -1).mean(2)


def _design(count: int) -> tuple[Any, Array]:
    """Coalitions, the empty one first, and each column's weights on their worths.

    With many columns they come from orders and their reverses, which is exact for interactions of
    two columns (Mitchell et al., 2022).
    """
    if count <= _EXACT:
        coalitions = np.array([*itertools.product([False, True], repeat=count)])
        others = coalitions.sum(1) - coalitions.T
        chances = 1 / (count * np.array([math.comb(count - 1, k) for k in range(count)]))
        return coalitions, np.where(coalitions.T, 1, -1) * chances[others]
    random, pairs = numpy_generator(0), max(_PREDICTIONS // (2 * count), 1)
    ranks = [
        r
        for _ in range(pairs)
        for one in [random.permutation(count)]
        for r in (one, count - 1 - one)
    ]
    steps = np.arange(count + 1)
    weights = [(steps == r[:, None] + 1) * 1.0 - (steps == r[:, None]) for r in ranks]
    return np.concatenate([r < steps[:, None] for r in ranks]), np.concatenate(weights, 1) / len(
        ranks
    )
