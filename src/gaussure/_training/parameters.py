"""A model's free hyperparameters, as one vector that an optimiser can move."""

from typing import Generic

import torch
from torch import Tensor

from gaussure._values.hyper import Role, Tunable, V, map_hypers


class Parameters(Generic[V]):
    """The position is log(value / start) / step, so it begins at zero in any units.

    `live` is the model that objectives see. Its free hyperparameters are leaves that
    share one buffer, as do their gradients, so a step costs the same for any number.
    """

    def __init__(self, model: V, device: torch.device) -> None:
        self._model = model
        free: list[Tunable] = []
        map_hypers(model, lambda t, _: free.append(t) if t.free else None)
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
        self._leaves: list[Tensor] = []

        def leaf(tunable: Tunable, _: Role) -> Tensor:
            value = tunable.start
            if tunable.free:
                value, gradient = (part.view_as(value) for part in next(slots))
                value = value.detach().requires_grad_()
                value.grad = gradient
            self._leaves.append(value)
            return value

        self.live = map_hypers(model, leaf)

    def __len__(self) -> int:
        return len(self.position)

    def move(self, position: Tensor) -> None:
        """Sets the values, within their bounds, and clears the gradient."""
        torch.clamp(position, self.low, self.high, out=self.position)
        moved = self.position * self._step
        torch.exp(moved, out=self.values).mul_(self._start)
        if self._any_adds:
            torch.where(self._adds, self._start + moved, self.values, out=self.values)
        self._gradient.zero_()

    def gradient(self) -> Tensor:
        """What objectives have left since the last move, with respect to the position."""
        rates = self.values.masked_fill(self._adds, 1) if self._any_adds else self.values
        return (self._gradient * rates).mul_(self._step)

    def reached(self) -> V:
        """The model of `Tunable`s, now starting from the current values."""
        leaves = iter(self._leaves)
        return map_hypers(self._model, lambda tunable, _: tunable.at(next(leaves)))
