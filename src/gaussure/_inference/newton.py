"""Damped Newton steps within bounds, for an objective that comes with its curvature."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from gaussure._core.data import Array

_REACH = 1.0  # the first bound on a step, in any one coordinate

# From a position, to the value, the gradient, and a semi-definite stand-in for minus the Hessian.
Curved = Callable[[Array], tuple[float, Array, Array]]


def ascend(
    objective: Curved, low: Array, high: Array, tolerance: float, after_step: Callable[[], None]
) -> None:
    """From zero, until a step would gain less than `tolerance` or `after_step` raises.

    Each coordinate is damped in proportion to its own slope. That bounds the step where the
    curvature vanishes, as it does for a length scale that has grown long, and fades at the peak.
    """
    position, reach = np.zeros(len(low)), _REACH
    value, gradient, curvature = objective(position)
    while reach > 1e-3:
        free = np.where(gradient > 0, position < high, position > low)
        damping = np.abs(gradient) / reach + 1e-9 * curvature.diagonal() + 1e-9
        damped, step = (curvature + np.diag(damping))[np.ix_(free, free)], np.zeros(len(low))
        step[free] = linalg.lapack.dposv(damped, gradient[free])[1] if free.any() else 0
        if not gradient @ step > tolerance:
            return
        step *= min(1, 2 * reach / np.abs(step).max())
        step = np.clip(position + step, low, high) - position
        expected = gradient @ step - step @ curvature @ step / 2
        trial = objective(position + step)
        gain = trial[0] - value
        if not gain > expected / 4:
            reach = min(reach, np.abs(step).max()) / 3
        elif gain > expected * 3 / 4:
            reach = min(2 * reach, 3 * _REACH)
        if gain > 0:
            position, (value, gradient, curvature) = position + step, trial
            after_step()
