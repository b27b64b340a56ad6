"""What a fitted model of one target answers."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gaussure._core.data import Array, Rows, as_tensor, chunk_rows
from gaussure._core.devices import free_memory
from gaussure._core.errors import GaussureError
from gaussure._core.linalg import root
from gaussure._core.values import WithConstants, constant
from gaussure.likelihoods._distributions.base import Distribution, Normal
from gaussure.likelihoods._distributions.student import Parts, Student
from gaussure.methods._base import Certificate, Draws, Method

if TYPE_CHECKING:
    from gaussure._fitted.single import Fit


class Observed(NamedTuple):
    """How new rows are observed: with noise variance / weight + known, or as the function."""

    weight: Array | float = 1.0
    known: Array | float = 0.0
    latent: bool = False
    doubt: Array | float = 0.0  # the variance from missing inputs, which the function shares
    exposure: Array | float = 1.0  # of counts

    def take(self, rows: slice) -> "Observed":
        return Observed(*(a[rows] if isinstance(a, np.ndarray) else a for a in self))  # type: ignore[arg-type]


class Fitted(WithConstants):
    """Methods with an underscore take a chunk of rows as a tensor; the others any array."""

    transform: ClassVar[str] = "none"
    # Whether heavy tails belong to the whole error, and not to the noise alone.
    _heavy_throughout: ClassVar[bool] = False

    @property
    def members(self) -> tuple["Fitted", ...]:
        return (self,)

    @property
    def lead(self) -> "Fit":
        """The GP whose kernel, likelihood and features stand for the model."""
        raise NotImplementedError

    @property
    def method(self) -> Method:
        return self.lead.posterior.method

    @property
    def guarantee(self) -> Certificate:
        return self.lead.certificate

    @property
    def _stray(self) -> tuple[float, float]:
        """The chance of an error out of all proportion, and the variance that it adds."""
        return 0.0, 0.0

    @constant
    def _keeps_nothing(self) -> bool:
        """Whether its moments are known to cache no tensor but those that are `constant`."""
        return False

    def _mean(self, x: Tensor) -> Tensor:
        return self._moments(x)[:, 0]

    def _moments(self, x: Tensor) -> Tensor:
        """(n, 4): the mean, the latent variance, the noise at weight 1, and df or infinity."""
        raise NotImplementedError

    def _covariance(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def draws(self, count: int, seed: int) -> Draws:
        """Whole functions of the table's rows."""
        raise NotImplementedError

    def updated(self, rows: Rows, seed: int) -> Self:
        """The same model, conditioned on these rows of the table as well."""
        raise NotImplementedError

    def tally(self, rows: Rows) -> Tensor:
        """What its posterior needs of these rows of the table. Tallies add, in any order."""
        raise NotImplementedError

    def plus(self, tally: Tensor, count: int) -> Self:
        """The same model, with the `count` rows of this tally as well."""
        raise NotImplementedError

    def _left_out(self, rows: Rows) -> Tensor:
        """The `_moments` of all its training rows, each left out in turn."""
        raise NotImplementedError

    def left_out(self, rows: Rows, seen: Observed) -> Distribution:
        return self._distribution(self._left_out(rows).cpu().numpy(), seen)

    def exact_variance_bounds(self, X: Array) -> Array:
        """Lower and upper ends, of shape (2, n)."""
        raise NotImplementedError

    def mean(self, X: Array) -> Array:
        return self.by_chunk(X, self._mean, self._keeps_nothing)

    def distribution(self, X: Array, seen: Observed) -> Distribution:
        return self._distribution(self.by_chunk(X, self._moments, self._keeps_nothing), seen)

    def _distribution(self, moments: Array, seen: Observed) -> Distribution:
        columns = moments.T.copy()  # Unpacking an array would end in a costly IndexError.
        mean, latent, noise, df = columns[0], columns[1], columns[2], columns[3]
        if seen.latent:
            return Normal(mean, np.sqrt(latent + seen.doubt))
        noise, known = noise / seen.weight, seen.known + seen.doubt
        if math.isinf(df[0]):
            return Normal(mean, np.sqrt(latent + (noise + known)))
        if self._heavy_throughout:
            latent, noise = np.zeros_like(latent), noise + latent
        return Student.of(mean, Parts(latent + known, noise, df), self._stray)

    # What autograd can follow of that distribution.

    def _noise(self, moments: Tensor, seen: Observed) -> Tensor:
        """What each row adds to the function's variance."""
        weight, known, doubt = map(moments.new_tensor, (seen.weight, seen.known, seen.doubt))
        if seen.latent:
            return doubt.expand(len(moments))
        return moments[:, 2] / weight + known + doubt + math.prod(self._stray)

    def _spread(self, moments: Tensor, seen: Observed) -> Tensor:
        """(n, 2): the mean and the std."""
        return torch.stack([moments[:, 0], root(moments[:, 1] + self._noise(moments, seen))], 1)

    def _ends(self, moments: Tensor, seen: Observed, half: Tensor) -> Tensor:
        """(n, 2): the interval that reaches `half` stds to either side."""
        mean, std = self._spread(moments, seen).unbind(1)
        return torch.stack([mean - half * std, mean + half * std], 1)

    def _joint(self, x: Tensor, seen: Observed) -> Tensor:
        whole = self._covariance(x)
        whole = (whole + whole.mT) / 2
        noise = self._noise(self._moments(x), seen)
        return whole.diagonal_scatter(whole.diagonal().clamp_min(0) + noise)

    @torch.inference_mode(False)
    @torch.no_grad()
    def covariance(self, X: Array, seen: Observed) -> Array:
        need = 8 * len(X) * (5 * len(X) + 3 * self.lead.posterior.width)
        if need > free_memory(self.lead.device):
            raise GaussureError(
                f"The covariance of {len(X):,} rows needs {need / 1e9:,.1f} GB, more "
                "than is free; ask for fewer rows, or use return_std=True."
            )
        return self._joint(as_tensor(X, self.lead.device), seen).cpu().numpy()

    def by_chunk(
        self, X: Array, answer: Callable[[Tensor], Tensor], inference: bool = False
    ) -> Array:
        """`inference` mode is quicker, but autograd can never use a factor that is cached in it."""
        if torch.is_inference_mode_enabled() and not inference:
            with torch.inference_mode(False):
                return self.by_chunk(X, answer)
        (device, width), result = self._workspace, np.empty(0)
        size = chunk_rows(max(width, X.shape[1]), device)
        with torch.inference_mode() if inference else torch.no_grad():
            for i in range(0, len(X), size):
                part = answer(as_tensor(X[i : i + size], device)).cpu().numpy()
                if len(X) <= size:
                    return part.astype(float, order="C")  # a copy, since it may be a view of X
                if i == 0:
                    result = np.empty((len(X), *part.shape[1:]))
                result[i : i + size] = part
        return result

    @constant
    def _workspace(self) -> tuple[torch.device, int]:
        """Where rows are worked on, and how many numbers each becomes."""
        return self.lead.device, max(128, *(own.lead.posterior.width for own in self.members))
