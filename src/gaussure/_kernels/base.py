"""What every kernel offers to the layers above."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from gaussure._errors import GaussureError
from gaussure._rows import Batch
from gaussure._values.hyper import Parametric, Scales, at_start, map_hypers, tunable


class Kernel(Parametric):
    """A covariance function k(x, x'), as a frozen value.

    A kernel is an embedding of the rows followed by a `_head` that compares them.
    Methods see only the head and the embedded rows, so none of them knows of networks.
    Inside `gram` and `diagonal` each hyperparameter field is a float64 tensor.
    """

    def gram(self, a: Tensor, b: Tensor) -> Tensor:
        """k between the rows of `a` (n, d) and of `b` (m, d), as a new (n, m)."""
        raise NotImplementedError

    def diagonal(self, a: Tensor) -> Tensor:
        """k(x, x) for each row of `a`: shape (n,)."""
        return torch.cat([self.gram(part, part).diagonal() for part in a.split(128)])

    @torch.no_grad()
    def __call__(self, X: ArrayLike, Y: ArrayLike | None = None) -> NDArray[Any]:
        """The matrix k(X, Y), or k(X, X). Unset hyperparameters count as 1."""
        a, b = (torch.tensor(np.array(A, float)) for A in (X, X if Y is None else Y))
        if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
            raise GaussureError(
                f"A kernel takes two tables with the same columns, not shapes "
                f"{tuple(a.shape)} and {tuple(b.shape)}."
            )
        kernel = self._with_networks(Batch(a, a[:, 0]), seed=0, train=False)
        a, b = kernel._embed(a), kernel._embed(b)
        head = kernel._head._started(Scales(a.new_ones(a.shape[1]), 1.0, 1.0))
        return at_start(head).gram(a, b).numpy()

    def _started(self, scales: Scales) -> Self:
        """A copy whose hyperparameters are `Tunable`s for data of these scales."""
        return map_hypers(self, lambda old, role: tunable(old, role, scales, self._ard))

    @property
    def _ard(self) -> bool | None:
        return getattr(self, "ard", None)

    # Fourier features.

    def _frequencies(self, count: int, columns: int, seed: int) -> Tensor:
        """Draws from the spectrum, at unit scale so that they outlast training."""
        raise GaussureError(
            f"{type(self).__name__} has no Fourier features, which method Fourier and "
            "function draws need; methods Exact and Inducing work with any kernel."
        )

    def _waves(self, a: Tensor, frequencies: Tensor) -> Tensor:
        """Features of shape (n, 2 count) whose inner products approximate k."""
        raise NotImplementedError

    # The embedding, which is the identity unless the kernel holds a network.

    @property
    def _head(self) -> "Kernel":
        return self

    def _with_head(self, head: "Kernel") -> "Kernel":
        return head

    def _embed(self, X: Tensor) -> Tensor:
        return X

    def _networks(self) -> list[torch.nn.Module]:
        return []

    def _with_networks(self, sample: Batch, seed: int, train: bool) -> Self:
        """A copy with networks of its own, built if need be, to train or to use."""
        return self
