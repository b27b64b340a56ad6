"""The cells that a window is cut into, which are smaller where points are dense."""

import itertools
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from gaussure._core.data import Array, Positions
from gaussure._core.values import Value
from gaussure._estimators.points.window import Window

_GUIDES = 4000  # the points that show where the pattern is dense


class Pieces(NamedTuple):
    """Equal parts of cells, for integrals. Those outside the window are left out."""

    cell: Positions
    low: Array  # unit corners
    high: Array
    X: Array  # a place for each, in the window
    volume: Array  # of the part inside

    def total(self, values: Array | float = 1.0) -> Array:
        """Returns each cell's integral of a function that has these values on the pieces."""
        return np.asarray(np.bincount(self.cell, self.volume * values), float)

    def average(self, values: Array) -> Array:
        """Returns each cell's mean (cells, k) of the values (pieces, k)."""
        return np.column_stack([self.total(column) for column in values.T]) / self.total()[:, None]


class Mesh(Value, tag="Mesh"):
    """Boxes that together cover a window."""

    window: Window
    boxes: Tensor  # (2, cells, d): their low and high corners, in the window's unit coordinates

    @classmethod
    def of(cls, window: Window, points: Array, size: int, lengths: Array) -> tuple[Self, Positions]:
        """Returns a mesh of `size` cells shaped like `lengths` (d,), and the cell of each point."""
        partition = _Partition(window, points, lengths)
        while partition.size < size:
            partition.halve(min(partition.size // 3 + 1, size - partition.size))
        is_inside = partition.share > 0
        boxes = np.stack([partition.low[is_inside], partition.high[is_inside]])
        numbers = is_inside.cumsum() - 1
        return cls(window, torch.from_numpy(boxes)), numbers[partition.box_of_point]

    def __len__(self) -> int:
        return self.boxes.shape[1]

    @property
    def cuts(self) -> int:
        """How many cuts along each axis of a cell suffice to integrate the intensity."""
        return 4 if self.boxes.shape[2] == 1 else 2

    def pieces(self, cuts: int) -> Pieces:
        """Returns the pieces of every cell, when it is cut in `cuts` along each axis."""
        window = self.window
        cell_low, cell_high = self.boxes.cpu().numpy()
        steps = np.array(list(itertools.product(range(cuts), repeat=cell_low.shape[1])))
        cell = np.arange(len(self)).repeat(len(steps))
        sides = (cell_high - cell_low)[cell] / cuts
        low = cell_low[cell] + sides * np.tile(steps, (len(self), 1))
        high = low + sides
        volume = window.share(low, high) * window.measure(low, high)
        is_inside = volume > 0
        centres = (low + sides / 2)[is_inside]
        return Pieces(
            cell=cell[is_inside],
            low=low[is_inside],
            high=high[is_inside],
            X=window.from_unit(window.nearest(centres)),
            volume=volume[is_inside],
        )


class _Partition:
    """The boxes of a mesh while it is made, in unit coordinates. It starts with one box."""

    def __init__(self, window: Window, points: Array, lengths: Array) -> None:
        self._window = window
        # Both are rounded, so that a change of units moves no point across an edge.
        self._points = window.to_unit(points).round(7)
        self._stretch = (window.extent / lengths).round(3).clip(1e-3)
        guides = np.lexsort(self._points.T)[:: len(points) // _GUIDES + 1]
        self._guides = KDTree(self._stretch * self._points[guides])

        self.low = np.zeros((1, len(lengths)))
        self.high = np.ones((1, len(lengths)))
        self.share = window.share(self.low, self.high)  # of each box that is in the window
        self.box_of_point = np.zeros(len(points), np.intp)
        self._window_share = self.share[0]
        self._priority = np.ones(1)

    @property
    def size(self) -> int:
        """The number of boxes that reach into the window."""
        return int(np.count_nonzero(self.share))

    def halve(self, count: int) -> None:
        """Cuts the boxes of highest priority across their longest sides.

        Each keeps its lower half, and its upper half becomes a new box.
        """
        lower = np.argsort(-self._priority, kind="stable")[:count]
        upper = len(self.low) + np.arange(len(lower))
        axis = ((self.high - self.low)[lower] * self._stretch).argmax(1)
        middle = (self.low + self.high)[lower, axis] / 2
        self.low = np.r_[self.low, self.low[lower]]
        self.high = np.r_[self.high, self.high[lower]]
        self.high[lower, axis] = middle
        self.low[upper, axis] = middle

        halves = np.r_[lower, upper]
        self.share = np.pad(self.share, (0, len(upper)))
        self.share[halves] = self._window.share(self.low[halves], self.high[halves])
        self._priority = np.pad(self._priority, (0, len(upper)))
        self._priority[halves] = self._priority_of(halves)
        self._move_points(lower, upper, axis)

    def _move_points(self, lower: Positions, upper: Positions, axis: Positions) -> None:
        """Moves to the upper halves the points that lie in them."""
        cut_of_box = np.full(len(self.low), -1)
        cut_of_box[lower] = np.arange(len(lower))
        points = np.flatnonzero(cut_of_box[self.box_of_point] >= 0)
        cut = cut_of_box[self.box_of_point[points]]
        is_above = self._points[points, axis[cut]] >= self.low[upper, axis][cut]
        # A point on the window's edge stays with the half that is inside.
        moves = (is_above | (self.share[lower[cut]] == 0)) & (self.share[upper[cut]] > 0)
        self.box_of_point[points[moves]] = upper[cut[moves]]

    def _priority_of(self, boxes: Positions) -> Array:
        """Returns each box's width, times a mass that counts its volume and the points near it.

        Counting the points near it, and not only in it, keeps a wide cell from lying beside a peak.
        """
        sides = (self.high - self.low)[boxes]
        centres = (self.low + self.high)[boxes] / 2
        width = (sides * self._stretch).max(1)
        near = self._guides.query_ball_point(
            centres * self._stretch, width, p=np.inf, return_length=True
        )
        of_points = near / self._guides.n / 2 ** len(self._stretch)
        of_volume = 0.5 * sides.prod(1) * self.share[boxes] / self._window_share
        return np.where(self.share[boxes] > 0, (of_points + of_volume) * width, 0.0)
