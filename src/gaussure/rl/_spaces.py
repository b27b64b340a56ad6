"""What an environment declares of its observations and actions, and checks on what it sends."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from gaussure._core.data import Array
from gaussure._core.errors import GaussureError, brief
from gaussure._core.values import Value
from gaussure.rl._checks import finite

_WIDEST = 64


class Spaces(Value, tag="Spaces"):
    """Inside, an action is a code: numbers from −1 to 1, or a one-hot row if it is discrete."""

    low: Tensor  # (d,), of observations; may be infinite
    high: Tensor
    least: Tensor  # of actions, in their shape
    most: Tensor
    dtype: str
    discrete: bool

    def __post_init__(self) -> None:
        if not 0 < self.codes <= _WIDEST:
            raise ValueError("there are no actions, or too many")

    @classmethod
    def of(cls, env: Any) -> Self:
        if not all(hasattr(env, n) for n in ("observation_space", "action_space", "reset", "step")):
            raise GaussureError(
                f"env must be an environment, as gymnasium.make returns, not {brief(env)}."
            )
        try:
            from gymnasium.spaces import Box, Discrete
        except ImportError:
            raise GaussureError("An Agent learns with Gymnasium; install gaussure[rl].") from None
        if hasattr(env, "single_action_space"):
            raise GaussureError("env is a vector of environments; pass a single one.")
        observations, actions = env.observation_space, env.action_space
        if not (isinstance(observations, Box) and 0 < observations.low.size <= _WIDEST):
            raise GaussureError(
                f"The observation space {brief(observations)} is not supported; wrap the "
                f"environment so that it is a Box of at most {_WIDEST} numbers."
            )
        ends: tuple[Any, Any]
        if isinstance(actions, Discrete) and actions.n <= _WIDEST:
            ends = int(actions.start), int(actions.start) + int(actions.n) - 1
        elif (
            isinstance(actions, Box)
            and actions.is_bounded()
            and actions.low.dtype.kind == "f"
            and 0 < actions.low.size <= _WIDEST
        ):
            ends = actions.low, actions.high
        else:
            raise GaussureError(
                f"The action space {brief(actions)} is not supported; wrap the environment so "
                f"that it is Discrete or a bounded Box of floats, of size at most {_WIDEST}."
            )
        bounds = observations.low.ravel(), observations.high.ravel(), *ends
        low, high, least, most = (torch.from_numpy(np.array(end, float)) for end in bounds)
        return cls(low, high, least, most, str(actions.dtype), isinstance(actions, Discrete))

    @property
    def codes(self) -> int:
        return int(self.most - self.least) + 1 if self.discrete else self.least.numel()

    def matches(self, other: "Spaces") -> bool:
        return (
            (len(self.low), self.discrete) == (len(other.low), other.discrete)
            and self.least.equal(other.least)
            and self.most.equal(other.most)
        )

    def observation(self, given: Any, label: str = "The observation") -> Array:
        return finite(label, given, len(self.low))

    def code(self, wishes: Array) -> Array:
        """The nearest code to each column of `wishes` (codes, n)."""
        if self.discrete:
            return (wishes.argmax(0) == np.arange(len(wishes))[:, None]).astype(wishes.dtype)
        return np.minimum(np.maximum(wishes, -1), 1)

    def action(self, code: Array) -> Any:
        if self.discrete:
            return int(self.least) + int(code.argmax())
        least, most = self.least.numpy(), self.most.numpy()
        share = (code.astype(float).reshape(least.shape) + 1) / 2
        return np.array((least * (1 - share) + most * share).clip(least, most), self.dtype)
