"""Whether a kernel has the structure that a grid's algebra relies on.

For built-in kernels that follows from their form. A user's code is compared with that algebra on
every pair of cells, as far as `_PAIRS` allows.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gaussure._core.linalg import EPS
from gaussure.kernels import RBF, Constant, Kernel, Periodic, SpectralMixture
from gaussure.kernels._combination import Combination, Product
from gaussure.methods._grids.layout import axis_factors, outer, points_of

_PAIRS = 2**28
Axes = tuple[Tensor, ...]


def is_product(kernel: Kernel, axes: Axes) -> bool | None:
    """Whether it is a product over columns. None if it seems so, but the cells are too many."""
    if _separates(kernel, list(range(len(axes)))):
        return True
    if _is_built_in(kernel) or min(map(len, axes)) == 1:
        return False

    return _agrees(kernel, axes, lambda X, places: outer(axis_factors(kernel, axes, X[places])))


def is_stationary(kernel: Kernel, axes: Axes) -> bool | None:
    """Whether it depends on differences alone, on these even axes. None is as in `is_product`."""
    if _is_built_in(kernel):
        return kernel._has_spectrum

    def by_lags(points: Tensor, places: Tensor) -> Tensor:
        lags = (points - points[places, None] + points[0]).flatten(0, 1)
        return kernel.gram(points[:1], lags).view(len(places), -1)

    return _agrees(kernel, axes, by_lags)


def _is_built_in(kernel: Kernel) -> bool:
    if isinstance(kernel, Combination):
        return all(map(_is_built_in, kernel.parts))
    return type(kernel).__module__.startswith("gaussure.")


def _parts(kernel: Combination, columns: list[int]) -> list[tuple[Kernel, list[int]]]:
    return [(p, [columns[i] for i in p._index] if p._index else columns) for p in kernel.parts]


def _depends_on(kernel: Kernel, columns: list[int]) -> set[int]:
    if isinstance(kernel, Combination):
        return set().union(*(_depends_on(*part) for part in _parts(kernel, columns)))
    return set() if type(kernel) is Constant else set(columns)


def _separates(kernel: Any, columns: list[int]) -> bool:
    if len(_depends_on(kernel, columns)) <= 1 or type(kernel) in (RBF, Periodic):
        return True
    if isinstance(kernel, Product):
        return all(_separates(*part) for part in _parts(kernel, columns))
    return type(kernel) is SpectralMixture and kernel.components == 1


@torch.no_grad()
def _agrees(kernel: Kernel, axes: Axes, rows: Callable[[Tensor, Tensor], Tensor]) -> bool | None:
    """Whether `rows` of the kernel's matrix are its own, to within the rounding of the axes."""
    points = points_of(axes)
    rounding = max((float(a.abs().max() / a.diff().min()) for a in axes if len(a) > 1), default=0)
    allowed = (1e-12 + 8 * EPS * rounding) * float(kernel.diagonal(points).max())
    stride = math.ceil(len(points) ** 2 / _PAIRS)
    places = torch.arange(0, len(points), stride, device=points.device)
    for part in places.split(max(2**19 // len(points), 1)):
        if not (kernel.gram(points[part], points) - rows(points, part)).abs().max() <= allowed:
            return False
    return stride == 1 or None
