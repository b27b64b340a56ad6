"""A kernel on the output of a neural network."""

import copy
import dataclasses
import math
from typing import Any, Self

import torch
from torch import Tensor, nn

from gaussure._core.data import ColumnMetadata, Data
from gaussure._core.devices import moved
from gaussure._core.errors import GaussureError, brief, cause, one_of, whole_number
from gaussure.kernels._base import Binding
from gaussure.kernels._combination import Wrapper
from gaussure.kernels._network import MAX_WHITENED, SCALINGS, Perceptron, Scaler

_MAX_WIDTH = 8192
_MAX_LAYERS = 32


class Deep(Wrapper, tag="Deep"):
    """`base` applied to z = network(x). The network trains with the GP.

    Args:
        base: the kernel on z. Its length scales are in the units of z.
        dim: the number of columns of z. Unset, it is 4 (2 for `Kiss`), or what `network`
            returns.
        network: a `torch.nn.Module` from (n, columns) to (n, dim). A fit trains a copy,
            in the module's own precision. Unset, it is a SiLU perceptron, which trains in
            float32 (its inner layers in bfloat16 on a GPU) and predicts in float64.
        hidden: the widths of that perceptron's hidden layers.
        scaling: what the network is fed. "none" is the raw columns; "standard" is
            standardised columns, softly clipped at ±8; "whiten" appends a decorrelated
            copy of those, so it doubles the columns; "bins" appends soft indicators of
            each column's values or quantiles, for effects with steps. "auto" is "whiten" for the
            default network on up to 512 columns, "none" for a network of yours that is not
            being trained, and "standard" otherwise.
        image: the shape of each row, (height, width) or (channels, height, width), if the
            columns are pixels. Unset, it is that of the rows of an X with more than two axes.
            A network of yours gets rows in that shape, and the default one begins with
            convolutions. All pixels share one scaling.
        joint: False trains the network alone by least squares, then freezes it and fits the GP.

    A fitted `Deep` holds its trained network, which its text does not.

    >>> from gaussure.kernels import RBF
    >>> Deep(RBF(), dim=4)
    Deep(RBF(), dim=4)
    """

    dim: int | None = None
    _: dataclasses.KW_ONLY
    network: nn.Module | None = None
    hidden: tuple[int, ...] = (128, 128, 128)
    scaling: str = "auto"
    image: tuple[int, ...] | None = None
    joint: bool = True
    _scaler: Scaler | None = dataclasses.field(default=None, init=False, compare=False)

    _trains = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.network, nn.Module | None):
            raise GaussureError(
                f"Deep's network must be a torch.nn.Module, not {brief(self.network)}."
            )
        if not isinstance(self.hidden, list | tuple) or len(self.hidden) > _MAX_LAYERS:
            raise GaussureError(
                f"Deep's hidden must be a list of at most {_MAX_LAYERS} widths, not "
                f"{brief(self.hidden)}."
            )
        hidden = (whole_number("A hidden width", w, high=_MAX_WIDTH) for w in self.hidden)
        self._set(hidden=tuple(hidden), scaling=one_of("scaling", self.scaling, SCALINGS))
        if not isinstance(self.joint, bool):
            raise GaussureError(f"Deep's joint must be True or False, not {brief(self.joint)}.")
        if self.image is not None:
            if not isinstance(self.image, list | tuple) or len(self.image) not in (2, 3):
                raise GaussureError(
                    "Deep's image must be (height, width) or (channels, height, width), not "
                    f"{brief(self.image)}."
                )
            self._set(image=tuple(whole_number("An image's size", n) for n in self.image))
        if self.dim is not None:
            self._set(dim=whole_number("Deep's dim", self.dim, high=_MAX_WIDTH))

    def _prints(self, field: dataclasses.Field[Any], value: object) -> bool:
        return not isinstance(value, Perceptron) and super()._prints(field, value)

    @property
    def _joint(self) -> bool:
        return self.joint

    def _networks(self) -> list[nn.Module]:
        return [] if self.network is None else [self.network]

    def _inputs(self, X: Tensor) -> Tensor:
        """What the network is fed."""
        X = self._pick(X)
        if self._scaler is not None:
            X = self._scaler(X)
        return X if self.image is None else X.unflatten(1, self.image)

    def _embed(self, X: Tensor) -> Tensor:
        assert self.network is not None
        X = self._inputs(X)
        if isinstance(self.network, Perceptron):
            return self.network.forward(X).double()
        # A user's network may have hooks, and may write to its input.
        like = next(self.network.parameters(), X)
        return self.network(X.to(like.dtype, copy=True)).double()

    def _bound(self, binding: Binding) -> Self:
        picking = super()._bound(binding)
        X, seed, train = picking._pick(binding.X), binding.seed, binding.train
        try:
            network = copy.deepcopy(self.network)
        except (RuntimeError, TypeError) as error:
            raise GaussureError(f"Deep's network cannot be copied: {cause(error)}.") from error
        image = self.image or (None if self.columns else binding.metadata.image)
        if image and math.prod(image) != X.shape[1]:
            raise GaussureError(
                f"An image of shape {image} has {math.prod(image)} pixels, and the rows have "
                f"{X.shape[1]} columns."
            )
        scaling, scaler = self.scaling, moved(self._scaler, X.device)
        if scaling == "auto":
            scaling = self._default_scaling(X.shape[1] <= MAX_WHITENED and not image, train)
        if image and scaling in ("whiten", "bins"):
            raise GaussureError("An image cannot be whitened or binned; use scaling='standard'.")
        if scaler is None and scaling != "none":
            scaler = Scaler.of(Data(X, X[:, 0]), whiten=scaling == "whiten", shared=bool(image))
            scaler = scaler.with_bins(X) if scaling == "bins" else scaler
        if scaler is not None and len(scaler.centre) != X.shape[1]:
            raise GaussureError(
                f"This Deep kernel was fitted to {len(scaler.centre)} columns and the "
                f"data have {X.shape[1]}; start from a new Deep kernel."
            )
        if network is None:
            inputs = (X if scaler is None else scaler(X[:1])).shape[1]
            network = Perceptron.random(
                image or (inputs,), [*self.hidden, self.dim or binding.dim], seed
            )
        if isinstance(network, Perceptron):
            # float32 trains faster; in float64 a row's result does not depend, in any
            # digit that matters, on the device or on the rows beside it.
            network.to(torch.float32 if train else torch.float64)
        network.to(X.device).eval().zero_grad()
        ready = picking._with(network=network, scaling=scaling, image=image, _scaler=scaler)
        dim = ready._output_width(binding.X[:2])
        for rows in binding.X[:1], binding.X[:1024]:
            ready._output_width(rows)
        latent = Binding(X.new_zeros(2, dim), ColumnMetadata(), seed, train)
        return ready._with(dim=dim, base=self.base._bound(latent))

    def _default_scaling(self, whiten: bool, train: bool) -> str:
        if self.network is None:
            return "whiten" if whiten else "standard"
        learns = train and any(p.requires_grad for p in self.network.parameters())
        return "standard" if learns else "none"

    def _output_width(self, X: Tensor) -> int:
        try:
            with torch.no_grad():
                shape = tuple((latent := self._embed(X)).shape)
        except (RuntimeError, AttributeError, ValueError, IndexError, TypeError) as error:
            raise GaussureError(
                f"Deep's network fails on rows of {X.shape[1]} columns with "
                f"scaling={self.scaling!r}: {cause(error)}."
            ) from error
        if len(shape) != 2 or shape != (len(X), self.dim or shape[1]):
            raise GaussureError(
                f"Deep's network must turn {len(X)} rows into shape ({len(X)}, "
                f"{self.dim or 'dim'}), and gave {shape}."
            )
        if not latent.isfinite().all():
            raise GaussureError(
                f"Deep's network returns NaN or infinity with scaling={self.scaling!r}; if it "
                "needs the raw columns, give scaling='none'."
            )
        return shape[1]
