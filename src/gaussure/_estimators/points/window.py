"""Where points were looked for: a box, two of whose axes a polygon may cut down."""

import math
from typing import Self

import numpy as np
import pyarrow as pa
import shapely
import torch
from torch import Tensor

from gaussure._core.data import Array, Mask
from gaussure._core.errors import GaussureError, brief, counted
from gaussure._core.values import Value
from gaussure._estimators.points.axes import Coordinates, as_table
from gaussure._tables.encode.arrays import UserData
from gaussure._tables.encode.globe import POLE, TURN, is_flat
from gaussure.kernels._sphere import RADIUS

DEGREE = math.radians(RADIUS)  # in kilometres along a meridian
_SLACK = 1e-7  # of the window's width, so that rounding puts no point outside
_POINTS_AT_ONCE = 1000  # that are moved onto the window, so that a wrong one is refused early
_FORMS = {
    1: "(start, end)",
    2: "[(x0, x1), (y0, y1)], or three or more corners (x, y)",
    3: "three pairs (low, high), or [corners, (start, end)]",
}


class Window(Value, tag="Window"):
    """Its geometry is computed in unit coordinates, in which the box is [0, 1]ᵈ."""

    ends: Tensor  # (2, d)
    outline: Tensor | None = None  # (k, 2), the polygon's corners in unit coordinates
    first: int = 0  # the first of the outline's two axes
    degrees: tuple[int, int] | None = None  # as `Coordinates` has them

    @classmethod
    def read(cls, given: UserData, axes: Coordinates, what: str = "window") -> Self:
        """Returns the window that a user wrote. `what` is its name in messages."""
        count = len(axes.columns)
        parts = _split_into_parts(given, count)
        if parts is None:
            raise GaussureError(
                f"For points of {counted(count, 'coordinate')} the {what} is {_FORMS[count]}, "
                f"not {brief(given)}."
            )
        try:
            return cls._of_parts(parts, axes)
        except GaussureError as error:
            raise GaussureError(f"Bad {what}: {error}") from None

    @classmethod
    def _of_parts(cls, parts: list[UserData], axes: Coordinates) -> Self:
        ends = np.empty((2, len(axes.columns)))
        outline = None
        first = 0
        axis = 0
        for part in parts:
            if _is_pair(part):
                ends[:, axis] = _read_interval(part, axes, axis)
                axis += 1
            else:
                ends[:, axis : axis + 2], outline = _read_outline(part, axes.as_written, axis)
                first = axis
                axis += 2
        if axes.degrees:
            longitudes, latitudes = ends.T[list(axes.degrees)]
            if np.ptp(longitudes) > TURN or np.abs(latitudes).max() > POLE:
                raise GaussureError("it may span 360° of longitude, and latitudes up to ±90°.")
        return cls(torch.from_numpy(ends), outline, first, axes.degrees)

    @classmethod
    def around(cls, points: Array, axes: Coordinates) -> Self:
        """Returns the smallest box that holds the points."""
        if not np.ptp(points, axis=0).all():
            raise GaussureError("The points span no box; give the window that they were seen in.")
        return cls(torch.from_numpy(np.stack([points.min(0), points.max(0)])), degrees=axes.degrees)

    @property
    def low(self) -> Array:
        """The box's low corner."""
        return self.ends[0].cpu().numpy()

    @property
    def extent(self) -> Array:
        """The lengths of the box's sides."""
        return self.ends[1].cpu().numpy() - self.low

    @property
    def corners(self) -> Array | None:
        """The outline, as an array."""
        return None if self.outline is None else self.outline.cpu().numpy()

    @property
    def plane(self) -> slice:
        """The outline's two axes."""
        return slice(self.first, self.first + 2)

    @property
    def middle(self) -> Array:
        """The box's centre."""
        return self.low + self.extent / 2

    @property
    def is_flat(self) -> bool:
        """Whether a length scale along each axis can describe its distances."""
        if self.degrees is None:
            return True
        east, north = self.degrees
        return is_flat(self.extent[east], float(self.ends[:, north].abs().max()))

    def turn_towards(self, other: "Window") -> Self:
        """Returns the same part of the Earth, with longitudes that are counted as the other's."""
        if self.degrees is None:
            return self
        east, _ = self.degrees
        ends = self.ends.clone()
        ends[:, east] += TURN * round((other.middle - self.middle)[east] / TURN)
        return self._with(ends=ends)

    def measure(self, low: Array, high: Array) -> Array:
        """Returns the volume of each box from its unit corners. On the Earth, areas are in km²."""
        sides = (high - low) * self.extent
        if self.degrees is not None:
            east, north = self.degrees
            bottom, top = (np.radians(self.from_unit(corner)[:, north]) for corner in (low, high))
            sides[:, east] *= DEGREE
            sides[:, north] = RADIUS * (np.sin(top) - np.sin(bottom))
        return sides.prod(1)

    @property
    def volume(self) -> float:
        """In the units of the coordinates, even if those are degrees."""
        share = 1.0 if self.outline is None else self._polygon().area
        return float(self.extent.prod()) * share

    def to_unit(self, points: Array) -> Array:
        return (points - self.low) / self.extent

    def from_unit(self, unit: Array) -> Array:
        return self.low + unit * self.extent

    def share(self, low: Array, high: Array) -> Array:
        """Returns the share of each box that is inside, from its corners in unit coordinates."""
        if self.outline is None:
            return np.ones(len(low))
        polygon = self._polygon()
        boxes = shapely.box(*low[:, self.plane].T, *high[:, self.plane].T)
        share = shapely.covers(polygon, boxes).astype(float)
        is_cut = shapely.intersects(polygon, boxes) & (share == 0)  # Only these need the slow way.
        overlaps = shapely.intersection(polygon, boxes[is_cut])
        share[is_cut] = shapely.area(overlaps) / shapely.area(boxes[is_cut])
        return np.where(share > 1e-9, share.round(12), 0.0)

    def holds(self, unit: Array) -> Mask:
        """Returns whether each point is inside, from its unit coordinates."""
        inside = np.all((unit >= 0) & (unit <= 1), axis=1)
        if self.outline is not None:
            inside &= shapely.intersects_xy(self._polygon(), unit[:, self.plane])
        return inside

    def nearest(self, unit: Array) -> Array:
        """Returns each point if it is inside, or else the window's nearest point to it."""
        unit = unit.clip(0, 1)
        outside = ~self.holds(unit)
        if self.outline is not None and outside.any():
            points = shapely.points(unit[outside, self.plane])
            paths = shapely.shortest_line(self._polygon(), points)
            unit[outside, self.plane] = shapely.get_coordinates(paths)[::2]  # where each starts
        return unit

    def check(self, points: Array, axes: Coordinates) -> None:
        """Refuses points that lie outside by more than rounding."""
        unit = self.to_unit(points)
        outside = np.flatnonzero(~self.holds(unit))
        for rows in np.array_split(outside, len(outside) // _POINTS_AT_ONCE + 1):
            is_far = np.abs(self.nearest(unit[rows]) - unit[rows]).max(1) > _SLACK
            if is_far.any():
                row = rows[is_far][0]
                raise GaussureError(
                    f"The point at row index {row} ({axes.describe(points[row])}) is outside the "
                    f"window ({self.describe(axes)}); widen the window, or drop such points."
                )

    def describe(self, axes: Coordinates) -> str:
        """Returns the window in words."""
        box = ", ".join(
            f"{axes.names[j]} from {axes.spell(j, low)} to {axes.spell(j, high)}"
            for j, (low, high) in enumerate(self.ends.T.tolist())
        )
        return box if self.outline is None else f"a polygon of {len(self.outline):,} corners, {box}"

    def _polygon(self) -> shapely.Polygon:
        """Returns a new one for each call, since threads cannot share a prepared geometry."""
        polygon = shapely.Polygon(self.corners)
        shapely.prepare(polygon)
        return polygon


def _split_into_parts(given: UserData, count: int) -> list[UserData] | None:
    """Returns a window's pairs and outlines in order, or None unless they cover `count` axes."""
    if _is_pair(given) or (count == 2 and _is_outline(given)):
        parts = [given]
    elif np.iterable(given) and not isinstance(given, str | dict):
        parts = list(given)
    else:
        return None
    if not all(_is_pair(part) or _is_outline(part) for part in parts):
        return None
    return parts if sum(1 if _is_pair(part) else 2 for part in parts) == count else None


def _is_pair(given: UserData) -> bool:
    """Returns whether it is two single values, such as (low, high)."""
    is_flat = isinstance(given, list | tuple) or getattr(given, "ndim", 0) == 1
    if not is_flat or len(given) != 2:
        return False
    return not any(isinstance(end, list | tuple) or np.ndim(end) for end in given)


def _is_outline(given: UserData) -> bool:
    """Returns whether it is three or more pairs."""
    if len(getattr(given, "shape", ())) == 2:
        return given.shape[0] > 2 and given.shape[1] == 2
    return isinstance(given, list | tuple) and len(given) > 2 and all(map(_is_pair, given))


def _read_interval(pair: UserData, axes: Coordinates, axis: int) -> tuple[float, float]:
    # One at a time, as they may be written in different ways.
    low, high = (_read_end(end, axes.as_written, axis) for end in pair)
    if axes.degrees and axis == axes.degrees[0] and high < low - TURN / 2:
        high += TURN  # It crosses the date line.
    if not low < high:
        name = brief(axes.names[axis])
        raise GaussureError(f"{name} must run from low to high, not {brief(tuple(pair))}.")
    return low, high


def _read_end(end: UserData, axes: Coordinates, axis: int) -> float:
    is_date = axis in axes.dates
    try:
        return axes.along(axis, pa.array([str(end) if is_date else float(end)]))[0]
    except (TypeError, ValueError):
        name = brief(axes.names[axis])
        kind = "a date like the points', as in '2024-01-31'" if is_date else "a finite number"
        raise GaussureError(f"each end for {name} must be {kind}, not {brief(end)}.") from None


def _read_outline(given: UserData, axes: Coordinates, first: int) -> tuple[Array, Tensor]:
    """Returns the ends (2, 2) of a polygon's box, and its corners in unit coordinates."""
    columns = axes.columns[first : first + 2]
    table, _ = as_table(given)
    is_named = set(table.column_names) == {column.name for column in columns}
    corners = Coordinates(columns, is_named).read(table)
    ends = np.stack([corners.min(0), corners.max(0)])

    # A ring may end on its first corner.
    distinct = np.flatnonzero((corners != np.roll(corners, -1, 0)).any(1))
    unit = (corners[distinct] - ends[0]) / (ends[1] - ends[0]).clip(1e-300)
    if len(unit) < 3 or np.linalg.matrix_rank(unit - unit[0], _SLACK) < 2:
        raise GaussureError("the polygon has no area; give three corners that are not in line.")
    if crossing := _find_crossing(unit):
        i, j = distinct[crossing]
        raise GaussureError(
            f"the polygon crosses or touches itself, on the edges from corners {i} "
            f"and {j}; list its corners in order around it."
        )
    return ends, torch.from_numpy(unit)


def _find_crossing(corners: Array) -> list[int] | None:
    """Returns the first two edges of a polygon that meet and are not neighbours."""
    edges = shapely.linestrings(np.stack([corners, np.roll(corners, -1, 0)], 1))
    for i, j in sorted(shapely.STRtree(edges).query(edges, "intersects").T.tolist()):
        if 1 < j - i < len(edges) - 1:
            return [i, j]
    return None
