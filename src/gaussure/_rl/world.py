"""What an agent has seen, and the posterior over worlds that follows from it."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gaussure._distributions.base import Array
from gaussure._rl import fitting
from gaussure._rl.spaces import Spaces
from gaussure._rl.waves import Functions, Waves
from gaussure._threads import quiet_blas
from gaussure._values.value import Value, items_of

_REACH = 1.5  # how far an imagined state may go, where those seen run from −1 to 1
_CALM_ROWS = 1500
_LAST_STEPS = 8


class Experience(Value):
    before: Tensor  # (n, d)
    codes: Tensor  # (n, codes)
    after: Tensor  # (n, d)
    rewards: Tensor  # (n,)
    ended: Tensor  # (n,): terminated, which a time limit is not

    def plus(self, other: "Experience") -> "Experience":
        return Experience(*(torch.cat([own, getattr(other, name)]) for name, own in items_of(self)))


class World(NamedTuple):
    """One world, on scaled states and rewards."""

    change: Functions  # of (state, code)
    reward: Functions  # of (state, code), for a step that goes on
    ending: Functions | None  # the log odds that a state is terminal
    last_reward: Functions | None  # of the terminal state
    low: Array  # (d, 1)
    high: Array
    lure: Functions | None  # of the state; its size is paid on top of the reward


class Beliefs(Value):
    """A GP for each part of a `World`."""

    centre: Tensor  # (d,)
    spread: Tensor
    change: tuple[Waves, ...]
    reward: Waves
    ending: Waves | None = None
    last_reward: Waves | None = None
    lure: Waves | None = None

    @classmethod
    def of(cls, seen: Experience, seed: int) -> Self:
        low, high = torch.cat([seen.before, seen.after]).aminmax(dim=0)
        centre, spread = (high + low) / 2, torch.where(high > low, (high - low) / 2, 1.0)
        before, after = (seen.before - centre) / spread, (seen.after - centre) / spread
        X, ended = torch.cat([before, seen.codes], 1), seen.ended
        rewards = seen.rewards / (float(seen.rewards.abs().max()) or 1.0)
        rank = min(max(32 * X.shape[1], 128), 512)
        # A terminal reward is often a prize or a fine that would spoil the fit of the others.
        usual = ended if ended.all() else ~ended
        with quiet_blas(), torch.inference_mode(False), torch.enable_grad():
            change = tuple(fitting.regression(X, y, rank, seed) for y in (after - before).mT)
            reward = fitting.regression(X[usual], rewards[usual], rank, seed)
            if not ended.any():
                lure = fitting.novelty(after, rank, seed) if _aimless(seen) else None
                return cls(centre, spread, change, reward, lure=lure)
            kept, weight = _thinned(ended)
            ending = fitting.log_odds(after[kept], ended[kept].double(), weight, rank, seed)
            last = fitting.regression(after[ended], rewards[ended], rank // 2, seed)
            if ended.all():  # Then the action, and not only where it led, may be what is paid for.
                return cls(centre, spread, change, reward, ending)
        return cls(centre, spread, change, reward, ending, last)

    def scaled(self, observation: Array) -> Array:
        state = (observation - self.centre.numpy()) / self.spread.numpy()
        return state.clip(-1e6, 1e6).astype(np.float32)

    def world(self, spaces: Spaces, random: np.random.Generator | None) -> World:
        """A draw from the posterior, or else its mean."""
        reward, ending, last, lure = (
            part and Functions.of([part], random)
            for part in (self.reward, self.ending, self.last_reward, random and self.lure)
        )
        assert reward is not None
        low = self.scaled(spaces.low.numpy()).clip(-_REACH, -1)[:, None]
        high = self.scaled(spaces.high.numpy()).clip(1, _REACH)[:, None]
        return World(Functions.of(self.change, random), reward, ending, last, low, high, lure)


def _aimless(seen: Experience) -> bool:
    """Whether the actions alone explain the rewards, as a cost for time or for effort does."""
    terms = torch.column_stack([torch.ones_like(seen.rewards), seen.codes, seen.codes.square()])
    rewards = seen.rewards[:, None]
    missed = rewards - terms @ torch.linalg.lstsq(terms, rewards, driver="gelsd").solution
    return bool(missed.abs().max() <= 1e-5 * rewards.abs().max())


def _thinned(ended: Tensor) -> tuple[Tensor, Tensor]:
    """The steps just before each ending, which mark the border, and a sample of the others."""
    close = torch.nn.functional.pad(ended, (0, _LAST_STEPS)).unfold(0, _LAST_STEPS + 1, 1).any(1)
    stride = len(ended) // _CALM_ROWS + 1
    kept = close | (torch.arange(len(ended)) % stride == 0)
    return kept, torch.where(close, 1, stride)[kept].double()
