"""Plane geometry on a simple polygon, whose corners (k, 2) lie in the unit square."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gaussure._core.data import Array

_PAIRS = 2**21


def area(corners: Array) -> float:
    """Positive if the corners run anticlockwise."""
    return float(_cross(corners, np.roll(corners, -1, 0)).sum() / 2)


def crossing(corners: Array) -> tuple[int, int] | None:
    """Two edges, by their first corners, that meet though they are not neighbours."""
    a, b, count = corners, np.roll(corners, -1, 0), len(corners)
    low, high = np.minimum(a, b), np.maximum(a, b)

    def straddles(i: NDArray[np.intp], j: NDArray[np.intp]) -> NDArray[np.bool_]:
        return _cross(b[i] - a[i], a[j] - a[i]) * _cross(b[i] - a[i], b[j] - a[i]) <= 0

    for rows in _blocks(count, count):
        i, j = np.nonzero((low[rows, :1] <= high[:, 0]) & (high[rows, :1] >= low[:, 0]))
        i += rows.start
        near = (j > i + 1) & (j - i < count - 1)
        near &= (low[i, 1] <= high[j, 1]) & (high[i, 1] >= low[j, 1])
        i, j = i[near], j[near]
        for first in np.flatnonzero(straddles(i, j) & straddles(j, i))[:1]:
            return int(i[first]), int(j[first])
    return None


def contains(corners: Array, points: Array) -> NDArray[np.bool_]:
    """By the parity of the edges to a point's right. One on an edge may go either way."""
    order = points[:, 1].argsort()
    (x, y), odd = points[order].T, np.zeros(len(points), bool)
    levels = y.searchsorted(corners[:, 1])
    for k in np.flatnonzero(levels != np.roll(levels, 1)):
        (x0, y0), (x1, y1) = corners[k - 1], corners[k]
        band = slice(*sorted((levels[k - 1], levels[k])))
        odd[order[band]] ^= x[band] < x0 + (y[band] - y0) * (x1 - x0) / (y1 - y0)
    return odd


def on_edge(corners: Array, points: Array) -> Array:
    """The nearest point of the boundary to each."""
    edges, nearest = np.roll(corners, -1, 0) - corners, np.empty_like(points)
    for rows in _blocks(len(points), len(corners)):
        offset = points[rows, None] - corners
        along = ((offset * edges).sum(2) / (edges**2).sum(1)).clip(0, 1)
        gaps = offset - along[..., None] * edges
        nearest[rows] = points[rows] - gaps[np.arange(len(gaps)), (gaps**2).sum(2).argmin(1)]
    return nearest


def overlap(corners: Array, low: Array, high: Array) -> Array:
    """The area that each box shares with an anticlockwise polygon, by Green's theorem."""
    a, b = corners, np.roll(corners, -1, 0)
    a, b = a[a[:, 0] != b[:, 0]], b[a[:, 0] != b[:, 0]]
    left, right = np.minimum(a, b)[:, 0], np.maximum(a, b)[:, 0]
    slope, areas = (b - a)[:, 1] / (b - a)[:, 0], np.zeros(len(low))
    for rows in _blocks(len(low), len(a)):
        i, j = np.nonzero((low[rows, :1] < right) & (high[rows, :1] > left))
        i += rows.start
        ends = np.stack([a[j, 0], b[j, 0]]).clip(low[i, 0], high[i, 0])
        heights = a[j, 1] + slope[j] * (ends - a[j, 0])
        under = _mean_above(heights - low[i, 1]) - _mean_above(heights - high[i, 1])
        np.add.at(areas, i, (ends[0] - ends[1]) * under)
    return areas


def _mean_above(ends: Array) -> Array:
    """The mean of max(y, 0) along lines, from the y (2, n) at their ends."""
    low, high = np.sort(ends, 0)
    through = high.clip(0) ** 2 / (2 * (high - low).clip(1e-300))
    return np.where(low >= 0, (low + high) / 2, through)


def _cross(u: Array, v: Array) -> Array:
    return u[:, 0] * v[:, 1] - u[:, 1] * v[:, 0]


def _blocks(rows: int, columns: int) -> Iterator[slice]:
    size = max(_PAIRS // columns, 1)
    return (slice(start, start + size) for start in range(0, rows, size))
