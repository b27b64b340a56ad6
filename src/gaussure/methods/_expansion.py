"""A user's own finite basis, as a method."""

from typing import Any

from torch import Generator, Tensor

from gaussure._core.data import Rows, generator
from gaussure._core.errors import GaussureError, brief
from gaussure.kernels import Kernel
from gaussure.methods._base import Prior
from gaussure.methods._bases.base import FeatureMap
from gaussure.methods._finite import FiniteMethod

_SHOWN = 10_000  # rows that a basis is placed among


class Expansion(FiniteMethod):
    """The base of your own finite basis: `rank` features with φ(x)·φ(x') ≈ k(x, x').

    A subclass defines `features`, and `place` if the basis depends on the rows or on chance. It
    then trains, streams, updates, draws functions and is certified, also behind `Deep`. An unset
    rank comes from `tolerance`, or is 64 behind a network and 256 without one.

    >>> import torch
    >>> class Waves(Expansion):
    ...     def place(self, kernel, X, random):
    ...         return torch.randn(X.shape[1], self.rank // 2, generator=random).to(X)
    ...
    ...     def features(self, kernel, X, placed):
    ...         phase = X / kernel.lengthscale @ placed
    ...         waves = torch.cat([phase.cos(), phase.sin()], 1)
    ...         return waves * (2 * kernel.variance / self.rank).sqrt()
    >>> Waves(rank=100)
    Waves(rank=100)
    """

    def place(self, kernel: Any, X: Tensor, random: Generator) -> Any:
        """What stays fixed while the hyperparameters move: a tensor, or a tuple of tensors.

        X (n, d) is up to 10,000 of the rows, or one minibatch, and `random` is a seeded CPU
        generator. A `GaussureError` from here refuses the kernel before any training.
        """

    def features(self, kernel: Any, X: Tensor, placed: Any) -> Tensor:
        """φ at the rows of X (n, d), as a new (n, rank), in the target's units.

        The kernel's hyperparameters are float64 tensors, in which autograd gives the gradient.
        Behind `Deep`, the kernel is its base and X the network's output.
        """
        raise GaussureError(f"{type(self).__name__} must define features(self, kernel, X, placed).")

    def _default_rank(self, columns: int, learned: bool) -> int:
        return 64 if learned else 256

    def _check(self, prior: Prior, rows: Rows) -> None:
        super()._check(prior, rows)
        few = rows.sample(64, seed=0)
        basis, X = self._basis(prior, few, self._size(few), seed=0), few.all().X
        features, name = basis.raw(prior.kernel, X), type(self).__name__
        if not isinstance(features, Tensor) or features.dtype != X.dtype:
            given = getattr(features, "dtype", type(features).__name__)
            raise GaussureError(f"{name}'s features must be a float64 tensor, not {brief(given)}.")
        if not features.isfinite().all():
            raise GaussureError(f"{name}'s features hold NaN or infinity.")

    def _basis(self, prior: Prior, rows: Rows, rank: int, seed: int) -> FeatureMap:
        sized, X = self._with(rank=rank), rows.sample(_SHOWN, seed).all().X
        return ExpansionMap(sized, sized.place(prior.kernel, X, generator(seed)))


class ExpansionMap(FeatureMap, tag="ExpansionMap"):
    """It claims nothing of K − ΦΦᵀ, so its certificate is by a witness and cannot be wrong."""

    method: Expansion
    placed: Any

    @property
    def rank(self) -> int:
        return self.method.rank or 0

    def raw(self, kernel: Kernel, X: Tensor) -> Tensor:
        features = self.method.features(kernel, X, self.placed)
        if (shape := tuple(getattr(features, "shape", ()))) != (len(X), self.rank):
            raise GaussureError(
                f"{self.method!r} must turn {len(X)} rows into features of shape ({len(X)}, "
                f"{self.rank}), and gave {shape}."
            )
        return features
