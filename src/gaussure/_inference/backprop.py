"""Dense SiLU layers on the CPU, with their gradient by formula and in float32.

A step is then little more than its matrix products.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from llvmlite import binding

from gaussure._core.compiled import compiled
from gaussure._core.lanes import single_decay

_SHARED_WORK = 2**21  # the fewest multiplications that threads make quicker


class Backprop:
    """Weights are (inputs, outputs). Any first axis of them all counts several networks.

    The arrays are kept and not copied, so that an optimiser may change them in place.
    """

    def __init__(self, gain: Any, weights: Sequence[Any], biases: Sequence[Any]) -> None:
        self.gain, self.weights, self.biases = gain[..., None], weights, biases

    def forward(self, x: Any) -> Any:
        self._inputs, self._slopes = [x], []
        self._scaled = [self.gain * self.weights[0], *self.weights[1:]]
        for weight, bias in zip(self._scaled[:-1], self.biases, strict=False):
            x = product(x, weight)
            slopes, width = np.empty_like(x), x.shape[-1]
            _activate(
                x.reshape(-1, *x.shape[-2:]), bias.reshape(-1, width), x.ravel(), slopes.ravel()
            )
            self._inputs.append(x)
            self._slopes.append(slopes)
        return product(x, self._scaled[-1]) + self.biases[-1][..., None, :]

    def backward(self, adjoint: Any) -> list[Any]:
        """The gradients in the gain, and then in each weight and its bias."""
        ones, gradients = np.ones(adjoint.shape[-2], np.float32), []
        for i in reversed(range(len(self.weights))):
            x, weight = self._inputs[i], self.weights[i]
            by_rows = weight.flags.c_contiguous  # The gradient is laid out as its weight is.
            by_weight = product(x.mT, adjoint) if by_rows else product(adjoint.mT, x).mT
            gradients.append([by_weight, ones @ adjoint])
            if i:
                adjoint = product(adjoint, weight.mT)
                adjoint *= self._slopes[i - 1]
        by_gain = np.einsum("...ij,...ij->...i", by_weight, weight)
        by_weight *= self.gain
        return [by_gain, *itertools.chain(*reversed(gradients))]


def product(a: Any, b: Any) -> Any:
    """By NumPy's BLAS, which a fit holds to one thread, unless torch's threads are worth more."""
    large = a.size * b.shape[-1] >= _SHARED_WORK and a.ndim == b.ndim
    if large and torch.get_num_threads() > _numpy_advantage():
        return (torch.from_numpy(a) @ torch.from_numpy(b)).numpy()
    return a @ b


@functools.cache
def _numpy_advantage() -> int:
    """On AMD's processors, torch's BLAS leaves AVX-512 unused and runs at half the speed."""
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return 2 if wide and binding.get_host_cpu_name().startswith("znver") else 1


@compiled
def _activate(layers: Any, biases: Any, x: Any, slopes: Any) -> None:
    """Adds the biases and applies SiLU, in place. `x` is a flat view of `layers`."""
    for k in range(len(layers)):
        for i in range(layers.shape[1]):
            for j in range(layers.shape[2]):
                layers[k, i, j] += biases[k, j]
    one, far = np.float32(1), np.float32(30)
    for i in range(len(x)):
        gate = one / (one + single_decay(min(max(x[i], -far), far)))
        x[i] = value = x[i] * gate
        slopes[i] = gate + value * (one - gate)
