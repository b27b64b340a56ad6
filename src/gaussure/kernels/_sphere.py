"""A kernel on the surface of the Earth."""

import dataclasses
from typing import Any, Self

import torch
from torch import Tensor

from gaussure._core.errors import GaussureError, brief
from gaussure._core.names import find_coordinates
from gaussure.kernels._base import Binding, Kernel
from gaussure.kernels._stationary import Matern, Stationary

RADIUS = 6371.0088  # The mean radius in kilometres, by the IUGG.


class Sphere(Kernel, tag="Sphere"):
    """`base` on longitude and latitude in degrees, with distance in kilometres.

    Columns with such names as "lon" and "Latitude" may be in either order. Otherwise the
    longitude comes first.

    The distance is the chord through the Earth, since the arc does not give a valid
    covariance for smooth kernels. Up to 3,000 km they differ by under 1%.

    >>> Sphere(Matern(0.5, lengthscale=111.2))([[179.5, 0]], [[-179.5, 0]]).round(3)
    array([[0.368]])
    """

    base: Kernel = dataclasses.field(default_factory=Matern)
    _positional = 1
    _embeds = True

    def __post_init__(self) -> None:
        super().__post_init__()
        base: Any = self.base
        if not isinstance(base, Stationary) or base.columns is not None or base._ard:
            raise GaussureError(
                f"Sphere takes RBF, Matern or RationalQuadratic with one length scale, and "
                f"columns= goes on Sphere itself, not {brief(base)}."
            )

    def _embed(self, X: Tensor) -> Tensor:
        longitude, latitude = self._pick(X).deg2rad().unbind(1)
        # Checking would stall a GPU in training, and conditioning checks the same rows later.
        checks = X.is_cpu or not torch.is_grad_enabled()
        if checks and (latitude.abs() > torch.pi / 2 + 1e-9).any():
            raise GaussureError(
                "Sphere found a latitude beyond ±90°; its columns are longitude, then latitude."
            )
        ring = latitude.cos()
        direction = [ring * longitude.cos(), ring * longitude.sin(), latitude.sin()]
        return RADIUS * torch.stack(direction, 1)

    @property
    def _head(self) -> Kernel:
        return self.base._with(ard=False)

    def _with_head(self, head: Kernel) -> Self:
        return self._with(base=head._with(ard=None))

    def _bound(self, binding: Binding) -> Self:
        bound = super()._bound(binding)
        if (count := bound._pick(binding.X).shape[1]) != 2:
            raise GaussureError(
                f"Sphere reads two columns and was given {count}; name them, as in "
                "Sphere(columns=['lon', 'lat'])."
            )
        index = bound._index or (0, 1)
        for pair in find_coordinates(binding.metadata.names or ()):
            spans = binding.metadata.spans
            named = tuple(i for j in pair for i in (spans[j] if spans else [j]))
            if named == index[::-1]:
                return bound._with(_index=named)
        return bound
