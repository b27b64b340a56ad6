"""Longitude and latitude, encoded so that the date line and the poles leave no seam."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from gaussure._core.data import Array
from gaussure._core.errors import GaussureError, brief
from gaussure._tables.encode.columns import Column, Number
from gaussure._tables.encode.roles import find_degrees

TURN = 360  # degrees
POLE = 90
_FLAT = 120  # degrees of longitude that a region may span and still be taken as flat
_POLAR = 85  # Past this latitude, meridians meet.


class Longitude(Number, tag="Longitude"):
    """The longitude of a region, whose degrees are counted within half a turn of its middle."""

    middle: float = 0.0

    def encode(self, cells: pa.ChunkedArray) -> Array:
        degrees = super().encode(cells)
        return degrees - TURN * np.round((degrees - self.middle) / TURN)


class Globe(Column, tag="Globe"):
    """A point of the unit sphere: a longitude λ is (cos φ cos λ, cos φ sin λ), a latitude sin φ."""

    latitude: str = ""  # the name of that column, which may be this one
    kind = "number"

    @property
    def is_latitude(self) -> bool:
        return self.name == self.latitude

    @property
    def width(self) -> int:
        return 1 if self.is_latitude else 2

    def typical(self, medians: Mapping[str, Array]) -> pa.Array:
        point = medians[self.name]
        angle = np.arcsin(point[0]) if self.is_latitude else np.arctan2(point[1], point[0])
        return pa.array([np.degrees(angle)])

    def of_table(self, table: pa.Table) -> Array:
        latitude = np.radians(self.encode(table[self.latitude]))
        if (np.abs(latitude) > np.pi / 2 + 1e-9).any():
            raise GaussureError(f"Column {brief(self.latitude)} has a latitude beyond ±90°.")
        if self.is_latitude:
            return np.sin(latitude)
        longitude = np.radians(self.encode(table[self.name]))
        return np.cos(latitude) * np.column_stack([np.cos(longitude), np.sin(longitude)])


def with_places(columns: Sequence[Column], table: pa.Table) -> list[Column]:
    """Returns the columns, with each place that is in degrees encoded for a region or the globe."""
    encoders = list(columns)
    for east, north in find_degrees(columns):
        longitude = columns[east].name
        latitude = columns[north].name
        longitudes = table[longitude].drop_null().to_numpy()
        farthest = np.abs(table[latitude].drop_null().to_numpy()).max()
        if not are_degrees(longitudes, farthest):
            continue
        start, span = shortest_arc(longitudes)
        if not is_flat(span, farthest):
            encoders[east] = Globe(longitude, latitude=latitude)
            encoders[north] = Globe(latitude, latitude=latitude)
        else:
            middle = start + span / 2
            turns = round((middle - longitudes[0]) / TURN)  # The first row keeps its number.
            encoders[east] = Longitude(longitude, middle=middle - TURN * turns)
    return encoders


def are_degrees(longitudes: Array, farthest: float) -> bool:
    """Whether these can be longitudes, of places that lie at most so far from the equator."""
    return bool(farthest <= POLE and longitudes.min() >= -TURN / 2 and longitudes.max() <= TURN)


def is_flat(span: float, farthest: float) -> bool:
    """Whether a region of so many degrees of longitude may be taken for a plane."""
    return bool(span <= _FLAT and farthest <= _POLAR)


def shortest_arc(longitudes: Array) -> tuple[float, float]:
    """Returns the western end and the length of the shortest arc that holds all the longitudes."""
    around = np.unique(longitudes % TURN)
    gaps = np.diff(around, append=around[0] + TURN)
    return around[(gaps.argmax() + 1) % len(around)], TURN - gaps.max()
