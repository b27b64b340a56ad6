"""The default network of a deep kernel, and the scaling of a network's inputs."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gaussure._rows import Batch, Rows, generator, spreads
from gaussure._values.value import Value, items_of

SCALINGS = ("auto", "none", "standard", "whiten")
MAX_WHITENED = 512
_CLIP = 8.0
_RIDGE = 0.03


class Perceptron(nn.Module):
    """A gain for each input, then linear layers with SiLU between them.

    Under weight decay the gains shrink a whole useless column at once, which finds a
    few relevant columns among many where the layers alone stall.
    """

    def __init__(self, state: dict[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in state.items():
            self.register_parameter(name, nn.Parameter(tensor))
        self.layers = [(f"weight{i}", f"bias{i}") for i in range(len(state) // 2)]

    @classmethod
    def random(cls, widths: list[int], seed: int) -> "Perceptron":
        random = generator(seed)  # nn.Linear would draw on torch's global state.
        state = {"gain": torch.ones(widths[0], dtype=torch.float32)}
        for i, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
            for name, shape in ((f"weight{i}", (outputs, inputs)), (f"bias{i}", (outputs,))):
                draws = torch.rand(shape, generator=random, dtype=torch.float32)
                state[name] = (2 * draws - 1) / inputs**0.5
        return cls(state)

    def forward(self, x: Tensor) -> Tensor:
        state: Any = self._parameters
        x = x * state["gain"]
        for weight, bias in self.layers[:-1]:
            x = functional.silu(functional.linear(x, state[weight], state[bias]))
        weight, bias = self.layers[-1]
        return functional.linear(x, state[weight], state[bias])


class Scaler(Value):
    """Standardises columns, may append their whitened form, and softly clips at ±8.

    Whitening exposes small differences between correlated columns, and the standard
    columns beside it keep a sparse signal sparse.
    """

    centre: Tensor
    spread: Tensor
    whitening: Tensor | None
    clip: float = _CLIP

    @classmethod
    def of(cls, sample: Batch, whiten: bool) -> "Scaler":
        centre, spread = spreads(Rows(sample))
        if not whiten:
            return cls(centre, spread, None)
        standard = (sample.X - centre) / spread
        values, vectors = torch.linalg.eigh(standard.mT @ standard / len(standard))
        inverse_root = vectors * (values + _RIDGE).rsqrt() @ vectors.mT
        return cls(centre, spread, inverse_root)

    def on(self, device: torch.device) -> "Scaler":
        tensors = ((k, v) for k, v in items_of(self) if isinstance(v, Tensor))
        return self._with(**{name: tensor.to(device) for name, tensor in tensors})

    def __call__(self, X: Tensor) -> Tensor:
        X = (X - self.centre) / self.spread
        gain = self.clip
        if self.whitening is not None:
            X, gain = torch.cat([X, X @ self.whitening], 1), gain * 0.5**0.5
        return X * (X.square() + self.clip**2).rsqrt() * gain
