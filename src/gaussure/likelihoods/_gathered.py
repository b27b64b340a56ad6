"""A distribution whose rows are picked from those of others."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gaussure._core.data import Array
from gaussure.likelihoods._distribution import ByParts, Distribution


@dataclass(frozen=True, eq=False, repr=False)
class Gathered(ByParts):
    """Row i is row `places[i]` of the `parts`, laid end to end. Rows may repeat."""

    parts: tuple[Distribution, ...]
    places: np.ndarray

    @classmethod
    def of(cls, parts: list[Distribution], places: np.ndarray) -> Distribution:
        if len(parts) == 1 and np.array_equal(places, np.arange(len(parts[0].mean))):
            return parts[0]
        mean, std = np.concatenate([(part.mean, part.std) for part in parts], 1)[:, places]
        return cls(mean, std, tuple(parts), places)

    def _each(self, name: str, values: Any) -> Array:
        """A part takes one value a row, so repeats with other values wait for a later round."""
        values = np.broadcast_arrays(values, self.mean)[0]
        ends = np.cumsum([len(part.mean) for part in self.parts])
        answers, waiting = np.empty(values.shape), np.arange(len(self.places))
        asked = np.full((*values.shape[:-1], ends[-1]), 0.5)
        while len(waiting):
            places, wanted = self.places[waiting], values[..., waiting]
            asked[..., places] = wanted
            pairs = zip(self.parts, np.split(asked, ends[:-1], -1), strict=True)
            given = np.concatenate([getattr(part, name)(some) for part, some in pairs], -1)
            answers[..., waiting] = given[..., places]
            same = (asked[..., places] == wanted) | (
                np.isnan(asked[..., places]) & np.isnan(wanted)
            )
            waiting = waiting[~same.reshape(-1, len(waiting)).all(0)]
        return answers
