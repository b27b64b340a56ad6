"""Functions on a Fourier basis, in the form that is quickest to evaluate."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gaussure._core import linalg
from gaussure._core.values import Value

Floats = NDArray[Any]  # float32 where speed matters
_CHUNK = 512  # columns whose phases stay in cache


class Waves(Value, tag="Waves"):
    """The posterior of level + Σ aₖ cos ωₖ·x + bₖ sin ωₖ·x, where x is less any centre."""

    frequencies: Tensor  # (count, d)
    amplitude: Tensor  # (2 count,), which turns a weight into a or b
    weights: Tensor  # their mean
    factor: Tensor  # of their precision
    level: float = 0.0
    centre: Tensor | None = None

    @classmethod
    def of(cls, posterior: Any) -> Self:
        basis = posterior.phi.basis
        frequencies, power = basis._spectrum(posterior.prior.kernel)
        amplitude = power.sqrt().repeat(2)
        return cls(frequencies, amplitude, posterior.weights, posterior.factor, 0.0, basis.centre)

    def coefficients(self, random: np.random.Generator | None) -> Floats:
        """a − ib about the origin, of a draw or else of the mean."""
        weights = self.weights
        if random is not None:
            white = torch.from_numpy(random.standard_normal((1, len(weights))))
            weights = weights + linalg.solve_upper(self.factor, white)[0]
        a, b = (weights * self.amplitude).numpy().reshape(2, -1)
        shift = 0.0 if self.centre is None else (self.frequencies @ self.centre).numpy()
        return (a - 1j * b) * np.exp(-1j * shift)


class DrawnFunctions(NamedTuple):
    """Several functions in float32. Each pair of waves is one shifted cosine: half the work."""

    frequencies: Floats  # (functions × count, d + 1); the last column is the shift
    heights: Floats  # (functions, 1, count)
    levels: Floats  # (functions, 1)

    @classmethod
    def of(cls, parts: Sequence[Waves], random: np.random.Generator | None) -> Self:
        drawn = np.stack([part.coefficients(random) for part in parts])
        frequencies = np.concatenate([part.frequencies.numpy() for part in parts])
        return cls(
            np.column_stack([frequencies, np.angle(drawn).ravel()]).astype(np.float32),
            np.abs(drawn)[:, None].astype(np.float32),
            np.array([[part.level] for part in parts], np.float32),
        )

    def __call__(self, X: Floats) -> Floats:
        """(d + 1, n), whose last row is ones → (functions, n)."""
        if (n := X.shape[1]) > _CHUNK:
            return np.hstack([self(X[:, i : i + _CHUNK]) for i in range(0, n, _CHUNK)])
        phase = self.frequencies @ X
        np.cos(phase, out=phase)
        return (self.heights @ phase.reshape(len(self.levels), -1, n))[:, 0] + self.levels
