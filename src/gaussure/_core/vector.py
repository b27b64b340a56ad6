"""The free hyperparameters as one vector for an optimiser or a sampler, and their prior."""

import functools
import math
from typing import Generic, NamedTuple

import numpy as np
import torch
from scipy import linalg, special
from torch import Tensor

from gaussure._core.data import Array
from gaussure._core.parameters import Parameter, Role, V, map_parameters, moved_to, parameters_of


class Hyperprior(NamedTuple):
    """Independent t's on `contrasts @ position + offset`.

    The columns of a pooled parameter give their mean log, and each one's distance from that. So
    length scales stay alike until the rows tell them apart.
    """

    contrasts: Array
    offset: Array
    df: Array
    constant: float

    @classmethod
    def of(cls, free: list[Parameter]) -> "Hyperprior":
        blocks, offsets, dfs, constant = [np.zeros((0, 0))], [np.zeros(0)], [np.zeros(0)], 0.0
        for parameter in free:
            if (prior := parameter.prior) is None:
                blocks.append(np.zeros((0, parameter.start.numel())))
                continue
            logs = (parameter.start / prior.median).log().numpy(force=True).ravel()
            step, count = parameter.step.numpy(force=True).ravel(), len(logs)
            block = np.eye(count) / prior.sigma
            if prior.pooled:
                shared = np.full((1, count), 1 / count / prior.sigma)
                block = np.r_[block - shared, shared / math.sqrt(1 + 1 / count)]
            peak = -special.betaln(0.5, prior.df / 2) - math.log(prior.df) / 2
            constant += count * peak + np.linalg.slogdet(block.T @ block)[1] / 2
            constant += np.log(step).sum()
            blocks.append(block * step)
            offsets.append(block @ logs)
            dfs.append(np.full(len(block), prior.df))
        offset, df = np.concatenate(offsets), np.concatenate(dfs)
        return cls(linalg.block_diag(*blocks), offset, df, constant)

    def __call__(self, position: Array) -> tuple[float, Array]:
        """The log density and its gradient."""
        z = self.contrasts @ position + self.offset
        value = self.constant - (self.df + 1) @ np.log1p(z * z / self.df) / 2
        return float(value), -((self.df + 1) * z / (self.df + z * z)) @ self.contrasts

    def precision(self, position: Array) -> Array:
        """Of the normal that touches it from below here, which unlike its Hessian is definite."""
        z = self.contrasts @ position + self.offset
        return self.contrasts.T * ((self.df + 1) / (self.df + z * z)) @ self.contrasts


class ParameterVector(Generic[V]):
    """The position is log(value / start) / step, so it begins at zero in any units.

    `live` is the value that objectives see. Its free hyperparameters are leaves that
    share one buffer, as do their gradients, so a step costs the same for any number.
    """

    def __init__(self, parameters: V, device: torch.device) -> None:
        self._parameters = parameters
        free = [parameter for parameter in parameters_of(parameters) if parameter.free]
        self.free = free
        none = torch.zeros(0, dtype=torch.float64, device=device)
        self._start, low, high, self._step = (
            torch.cat([none, *(getattr(t, part).flatten() for t in free)])
            for part in ("start", "low", "high", "step")
        )
        adds = (torch.full_like(t.start, t.role == "unbounded").flatten() for t in free)
        self._adds = torch.cat([none, *adds]).bool()
        self._any_adds = any(t.role == "unbounded" for t in free)
        self.low, self.high = (
            end.where(self._adds, (end / self._start).log() / self._step) for end in (low, high)
        )
        self.position = torch.zeros_like(self._start)
        self.values, self._gradient = self._start.clone(), torch.zeros_like(self._start)

        sizes = [t.start.numel() for t in free]
        slots = zip(self.values.split(sizes), self._gradient.split(sizes), strict=True)

        self.leaves: list[Tensor] = []

        def leaf(parameter: Parameter, _: Role) -> Tensor:
            value = parameter.start
            if parameter.free:
                value, gradient = (part.view_as(value) for part in next(slots))
                value = value.detach().requires_grad_()
                value.grad = gradient
                self.leaves.append(value)
            return value

        self.live = map_parameters(parameters, leaf)

    def __len__(self) -> int:
        return len(self.position)

    @functools.cached_property
    def hyperprior(self) -> Hyperprior:
        return Hyperprior.of(self.free)

    def move(self, position: Tensor) -> None:
        """Sets the values, within their bounds, and clears the gradient."""
        torch.clamp(position, self.low, self.high, out=self.position)
        moved = self.position * self._step
        torch.exp(moved, out=self.values).mul_(self._start)
        if self._any_adds:
            torch.where(self._adds, self._start + moved, self.values, out=self.values)
        self._gradient.zero_()

    def at(self, position: Array) -> V:
        """The value with tensors of its own, once it has moved to this position."""
        self.move(self.position.new_tensor(position))
        return map_parameters(self.live, lambda value, _: value.detach().clone())

    def gradient(self) -> Tensor:
        """What objectives have left since the last move, with respect to the position."""
        return self._gradient * self.rates

    @property
    def rates(self) -> Tensor:
        """The derivative of each value in its position."""
        rates = self.values.masked_fill(self._adds, 1) if self._any_adds else self.values
        return rates * self._step

    def reached(self) -> V:
        """The `Parameter`s, now starting from the current values."""
        return moved_to(self._parameters, self.live)
