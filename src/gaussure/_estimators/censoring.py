"""What an estimator must do differently when some targets are only bounds."""

import numpy as np

from gaussure._core.data import Array
from gaussure._core.errors import GaussureError
from gaussure.likelihoods._bounds import Bounds
from gaussure.likelihoods._distribution import Distribution


def need_one_target(count: int) -> None:
    """Refuses several targets, since a row has one side."""
    if count > 1:
        raise GaussureError(f"Censoring is for one target, and there are {count}; fit each alone.")


def check_fit_rows(y: Array, sides: Array) -> None:
    """Refuses rows (rows, targets) that cannot say where the real values lie."""
    need_one_target(y.shape[1])
    if sides[0] and (sides == sides[0]).all():
        side = "above" if sides[0] > 0 else "below"
        raise GaussureError(
            f"Every row is censored, so nothing shows how far {side} its bound a value lies; check "
            "that censored is 0, or the event 1, where the value was measured."
        )


def find_follow_up(y: Array, sides: Array | None) -> float | None:
    """Returns the largest target, if the targets may be lifetimes and some were cut short."""
    if sides is None or sides.max() <= 0 or y.min() < 0:
        return None
    return float(y.max()) or None


def expected_ranks(y: Array, sides: Array) -> Array:
    """Returns the share of all real values that is expected below each row's (Prentice, 1978).

    Encodings learn from these, since y itself would also show how long each row was followed.
    """
    below = 1 - Bounds(y, sides).survival(y)
    return np.select([sides > 0, sides < 0], [(1 + below) / 2, below / 2], below)


def complete(y: Array, sides: Array | None, predicted: Distribution) -> Array:
    """Returns y (rows, targets) with each bound replaced by a draw of the value beyond it."""
    if sides is None:
        return y
    need_one_target(y.shape[1])
    return Bounds(y[:, 0], sides).complete(predicted)[:, None]


def spell(value: str, side: float) -> str:
    """Returns a target in words, as a bound if it is one."""
    return f"over {value}" if side > 0 else f"under {value}" if side < 0 else value
