"""Rows with known targets, as numbers that a model can take."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaussure._core.data import Array, Data, Mask, Positions, Rows, as_tensor
from gaussure._estimators.sketch import RowKeys

_NO_KEYS = RowKeys.of(np.zeros((0, 1)), np.zeros((0, 1)))


class LabelledRows(NamedTuple):
    """Encoded rows that have some target and a weight above zero."""

    X: Array
    y: Array  # (rows, targets), with NaN where a row lacks one of several
    weight: Array | None = None
    known: Array | None = None  # the user's known noise, (rows,)
    imputation: Array | None = None  # (rows, targets), what missing inputs add to it
    skipped: int = 0  # rows with no target
    exposure: Array | None = None
    keys: RowKeys = _NO_KEYS  # by which the same rows are recognised later
    censored: Array | None = None

    def take(self, which: Mask | Positions) -> "LabelledRows":
        """Returns some of the rows."""
        return self._replace(
            X=self.X[which],
            y=self.y[which],
            keys=self.keys.take(which) if len(self.keys.hashes) else self.keys,
            weight=take_values(self.weight, which),
            known=take_values(self.known, which),
            imputation=take_values(self.imputation, which),
            exposure=take_values(self.exposure, which),
            censored=take_values(self.censored, which),
        )

    def without_keys(self) -> "LabelledRows":
        """Returns the rows as a model remembers them, once its sketch holds their keys."""
        return self._replace(keys=_NO_KEYS)

    def noise(self, target: int) -> Array | None:
        """Returns all of a target's known noise: the user's, and that of filled gaps."""
        if self.imputation is None:
            return self.known
        return self.imputation[:, target] + (0.0 if self.known is None else self.known)

    def full_arrays(self) -> list[Array]:
        """Returns X, y, weight, known, imputation, exposure and censored, with none as None."""
        count = len(self.X)
        return [
            self.X,
            self.y,
            np.ones(count) if self.weight is None else self.weight,
            np.zeros(count) if self.known is None else self.known,
            np.zeros_like(self.y) if self.imputation is None else self.imputation,
            np.ones(count) if self.exposure is None else self.exposure,
            np.zeros(count) if self.censored is None else self.censored,
        ]

    def targets(self, device: torch.device, classes: bool = False) -> list[Rows]:
        """Returns the rows under each target. The outputs of `classes` are together one."""

        def to_device(array: Array | None) -> Tensor | None:
            return None if array is None else as_tensor(array, device)

        X = as_tensor(self.X, device)
        y = as_tensor(self.y, device)
        shared = Data(
            X,
            y,
            weight=to_device(self.weight),
            exposure=to_device(self.exposure),
            censored=to_device(self.censored),
        )
        return [
            Rows(shared._replace(y=target.contiguous(), noise=to_device(self.noise(j))))
            for j, target in enumerate([y] if classes else y.mT)
        ]


def take_values(values: Array | None, which: Mask | Positions) -> Array | None:
    """Returns those of some rows, if there are any values."""
    return None if values is None else values[which]
