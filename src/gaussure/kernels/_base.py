"""What every kernel offers to the layers above."""

import dataclasses
import numbers
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from gaussure._core.data import ColumnMetadata, generator
from gaussure._core.devices import guarded
from gaussure._core.errors import GaussureError, brief, whole_number
from gaussure._core.linalg import placed
from gaussure._core.names import find_column
from gaussure._core.parameters import Parametric, Role, Scales, at_start, duration_in, parameter
from gaussure._core.values import fields_of
from gaussure.kernels._network import Perceptron


class Binding(NamedTuple):
    """What a kernel learns of a table before it is fitted or used."""

    X: Tensor  # some of the rows
    metadata: ColumnMetadata
    seed: int
    train: bool
    dim: int = 4  # the columns that a network should return, if the user has not said


class Kernel(Parametric):
    """A covariance function k(x, x'), as a frozen value.

    Kernels combine by `+` and `*`. Each takes `columns=`, the names or positions of the
    columns that it reads; by default it reads all.

    A subclass declares its hyperparameters with `hyper` and defines `gram`, inside which
    each of them is a float64 tensor. Autograd gives its gradient.

    >>> from gaussure.kernels import hyper
    >>> class Cauchy(Kernel):
    ...     lengthscale: float | None = hyper("length")
    ...
    ...     def gram(self, a, b):
    ...         return 1 / (1 + ((a[:, None] - b) / self.lengthscale).square().sum(2))
    >>> Cauchy(lengthscale=2)([[0.0], [2.0]])
    array([[1. , 0.5],
           [0.5, 1. ]])
    """

    columns: Any = dataclasses.field(default=None, kw_only=True)
    _index: tuple[int, ...] | None = dataclasses.field(default=None, init=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self._ard, bool | None):
            raise GaussureError(f"ard must be True or False, not {brief(self._ard)}.")
        if self.columns is not None:
            given = self.columns
            listed = tuple(given) if np.iterable(given) and not isinstance(given, str) else (given,)
            if not listed or not all(isinstance(c, str | numbers.Integral) for c in listed):
                raise GaussureError(f"columns must be names or positions, not {brief(given)}.")
            self._set(columns=tuple(str(c) if isinstance(c, str) else int(c) for c in listed))

    def gram(self, a: Tensor, b: Tensor) -> Tensor:
        """k between the rows of `a` (n, d) and of `b` (m, d), as a new (n, m)."""
        raise GaussureError(f"{type(self).__name__} must define gram(self, a, b).")

    def diagonal(self, a: Tensor) -> Tensor:
        """k(x, x) for each row of `a`: shape (n,)."""
        return torch.cat([self.gram(part, part).diagonal() for part in a.split(128)])

    def _grams(self, blocks: Tensor) -> Tensor:
        """k within each of many small blocks of close rows: (n, m, d) → (n, m, m)."""
        return torch.stack([self.gram(block, block) for block in blocks])

    @guarded
    @torch.no_grad()
    def __call__(self, X: ArrayLike, Y: ArrayLike | None = None) -> NDArray[Any]:
        """k between the rows of X (n, d) and of Y (m, d), or of X again: shape (n, m).

        It is in the target's units squared. Unset hyperparameters take a scale of 1.

        >>> from gaussure.kernels import RBF
        >>> RBF(variance=4)([[0.0], [1.0]], [[0.0]]).round(3)
        array([[4.   ],
               [2.426]])
        """
        a, b = (torch.tensor(np.array(A, float)) for A in (X, X if Y is None else Y))
        if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
            raise GaussureError(
                f"A kernel takes two tables with the same columns, not shapes "
                f"{tuple(a.shape)} and {tuple(b.shape)}."
            )
        names = getattr(X, "column_names", None) or getattr(X, "columns", None)
        metadata = ColumnMetadata(None if names is None else tuple(map(str, names)))
        metadata = metadata._replace(codes=self._labels(metadata, a.shape[1]))
        kernel = self._bound(Binding(a, metadata, 0, False))
        a, b = kernel._embed(a), kernel._embed(b)
        head = kernel._head._started(Scales(a.new_ones(a.shape[1]), 1.0, 1.0))
        return at_start(head).gram(a, b).numpy()

    @guarded
    def sample(self, X: ArrayLike, count: int = 1, *, random_state: int = 0) -> NDArray[Any]:
        """`count` draws from the prior at the rows of X (n, d): shape (count, n). Time is n³.

        >>> from gaussure.kernels import RBF
        >>> RBF().sample([[0.0], [0.5], [1.0]], count=2).shape
        (2, 3)
        """
        values, vectors = torch.linalg.eigh(torch.from_numpy(self(X)))
        random = generator(whole_number("random_state", random_state, low=0))
        shape = whole_number("count", count), len(values)
        white = torch.randn(shape, generator=random, dtype=torch.float64)
        # The symmetric root makes draws of one seed change smoothly with the hyperparameters.
        return (white @ vectors * values.clamp_min(0).sqrt() @ vectors.mT).numpy()

    def __add__(self, other: "Kernel") -> "Kernel":
        return self._combinations["+"].of(self, other)

    def __mul__(self, other: "Kernel") -> "Kernel":
        return self._combinations["*"].of(self, other)

    # Filled by the sum and the product, which are kernels themselves.
    _combinations: ClassVar[dict[str, Any]] = {}

    # Starting values.

    def _started(self, scales: Scales) -> Self:
        """A copy whose hyperparameters are `Parameter`s for data of these scales."""
        special, changes = self._typical(scales), {}
        for field in fields_of(self):
            role: Role | None = field.metadata.get("role")
            if role:
                given, typical = getattr(self, field.name), special.get(field.name)
                changes[field.name] = parameter(given, role, scales, self._ard, typical)
        return self._with(**changes)

    def _typical(self, scales: Scales) -> dict[str, Tensor]:
        """Starts for the hyperparameters whose role alone does not give one."""
        return {}

    @property
    def _ard(self) -> bool | None:
        return getattr(self, "ard", None)

    def _rates(self, spread: Tensor) -> Tensor:
        """Each column's weight in a distance that orders rows roughly as the kernel does."""
        return 1 / spread

    # The spectrum, which stationary kernels have.

    @property
    def _has_spectrum(self) -> bool:
        return type(self)._spectrum is not Kernel._spectrum

    def _draws(self, count: int, columns: int, seed: int) -> Any:
        """CPU tensors, free of scale so that they outlast training, for `_spectrum`."""
        raise NotImplementedError

    def _spectrum(self, draws: Any) -> tuple[Tensor, Tensor]:
        """Frequencies ω (count, d) and powers p (count,): k(x, x') ≈ Σ p cos ω·(x − x')."""
        raise NotImplementedError

    # A kernel is an embedding of the rows, followed by a head that compares them. Methods
    # see only the head and the embedded rows, so none of them knows of networks.

    @property
    def _embeds(self) -> bool:
        """Whether the embedding does more than pick columns."""
        return False

    def _pick(self, X: Tensor) -> Tensor:
        if self._index is None:
            return X
        return X.index_select(-1, placed(self._index, X.device, torch.long))

    def _embed(self, X: Tensor) -> Tensor:
        return self._pick(X)

    @property
    def _head(self) -> "Kernel":
        return self if self._index is None else self._with(_index=None)

    def _with_head(self, head: "Kernel") -> "Kernel":
        return head._with(_index=self._index)

    @property
    def _trains(self) -> bool:
        """Whether it has a network, or will build one."""
        return False

    def _networks(self) -> list[torch.nn.Module]:
        return []

    @property
    def _has_users_network(self) -> bool:
        """Such a network may draw random numbers, or cache tensors."""
        return not all(isinstance(network, Perceptron) for network in self._networks())

    @property
    def _joint(self) -> bool:
        """Whether its networks train together with the GP, and not before it."""
        return True

    def _learned(self, width: int) -> list[bool]:
        """For each embedded column, whether it comes from a network that can train."""
        return [any(p.requires_grad for n in self._networks() for p in n.parameters())] * width

    def _bound(self, binding: Binding) -> Self:
        """A copy for this table: its columns found, and networks of its own built."""
        metadata, width, index = binding.metadata, binding.X.shape[1], self._index
        if self.columns is not None and (metadata.names or metadata.spans or index is None):
            index = tuple(i for column in self.columns for i in positions(column, metadata, width))
        elif self.columns is None and metadata.dates is not None:
            index = None  # Which columns it skipped in another table says nothing of this one.
        index = self._among(index, metadata, width)
        if not all(i < width for i in index or ()):
            raise GaussureError(f"columns={list(self.columns)} reaches past the columns of X.")
        lengths = (getattr(self, field.name) for field in fields_of(self))
        duration = next(filter(None, map(duration_in, lengths)), None)
        if (
            duration
            and metadata.dates is not None
            and set(index or range(width)) - {*metadata.dates}
        ):
            raise GaussureError(
                f"{duration!r} is a duration, so {type(self).__name__} must read only dates, "
                "unscaled; name a date column in its columns=, or give a number."
            )
        return self if index is self._index else self._with(_index=index)

    def _labels(self, metadata: ColumnMetadata, width: int) -> tuple[int, ...]:
        """The columns of a table of numbers that a `Group` in it keeps from the other kernels."""
        parts = getattr(self, "parts", ())
        return tuple(i for part in parts for i in part._labels(metadata, width))

    def _among(self, index: Any, metadata: ColumnMetadata, width: int) -> Any:
        """Of these encoded columns, or of all, those that it reads. Codes are for `Group`."""
        if not metadata.codes or (self.columns and not metadata.spans):
            return index
        kept = tuple(i for i in index or range(width) if i not in metadata.codes)
        if not kept and (
            self._embeds or any(f.metadata.get("dimensions") for f in fields_of(self))
        ):
            raise GaussureError(
                f"{type(self).__name__} has no column to read but the labels of a Group; give it "
                "other columns, or leave it out."
            )
        return kept or index


def positions(column: str | int, metadata: ColumnMetadata, width: int) -> tuple[int, ...]:
    """Where a user's column is among the encoded ones."""
    if isinstance(column, int):
        place, width = column, len(metadata.spans) if metadata.spans else width
        if not 0 <= place < width:
            raise GaussureError(
                f"columns= has {place}, which reaches past the {width} columns of X, whose "
                "positions start at 0."
            )
    elif metadata.names is None:
        raise GaussureError(
            f"columns= names {brief(column)}, but X has no column names; pass a data frame, "
            "or give positions."
        )
    else:
        place = metadata.names.index(find_column(column, metadata.names))
    if metadata.spans and not metadata.spans[place]:
        raise GaussureError(
            f"columns= names {brief(column)}, which was left out as constant, an identifier or "
            "ignored; give its type to keep it."
        )
    return metadata.spans[place] if metadata.spans else (place,)
