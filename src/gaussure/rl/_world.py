"""What an agent has seen, and the posterior over worlds that follows from it."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gaussure._core.data import Array
from gaussure._core.values import Value, items_of
from gaussure.rl._fitting import MOTION, REWARD, log_odds, novelty, regression
from gaussure.rl._spaces import Spaces
from gaussure.rl._waves import DrawnFunctions, Floats, Waves

_REACH = 1.5  # how far an imagined state may go, where those seen run from −1 to 1
_MISS = 0.1  # of the largest reward
_CALM_ROWS = 1500
_LAST_STEPS = 8


class Step(NamedTuple):
    before: Array
    code: Array
    after: Array
    reward: float
    ended: bool  # terminated, which a time limit is not


class Experience(Value, tag="Experience"):
    before: Tensor  # (n, d)
    codes: Tensor  # (n, codes)
    after: Tensor  # (n, d)
    rewards: Tensor  # (n,)
    ended: Tensor  # (n,)

    @classmethod
    def of(cls, earlier: Self | None, steps: list[Step]) -> Self:
        parts = [torch.from_numpy(np.array(part)) for part in zip(*steps, strict=True)]
        if earlier is None:
            return cls(*parts)
        pairs = zip(items_of(earlier), parts, strict=True)
        return cls(*(torch.cat([old, new]) for (_, old), new in pairs))


class World(NamedTuple):
    """One world, on scaled states and rewards."""

    change: DrawnFunctions  # of (state, code)
    reward: DrawnFunctions  # of (state, code), for a step that goes on
    ending: DrawnFunctions | None  # the log odds that a state is terminal
    last_reward: DrawnFunctions | None  # of the terminal state
    lure: DrawnFunctions | None  # of the state; its size is paid on top of the reward
    low: Floats  # (d, 1)
    high: Floats


class Beliefs(Value, tag="Beliefs"):
    """A GP for each part of a `World`."""

    centre: Tensor  # (d,)
    spread: Tensor
    unit: float  # of the rewards
    change: tuple[Waves, ...]
    reward: Waves
    ending: Waves | None = None
    last_reward: Waves | None = None
    lure: Waves | None = None

    @classmethod
    def of(cls, experience: Experience, seed: int) -> Self:
        low, high = torch.cat([experience.before, experience.after]).aminmax(dim=0)
        centre, spread = (high + low) / 2, torch.where(high > low, (high - low) / 2, 1.0)
        before, after = (experience.before - centre) / spread, (experience.after - centre) / spread
        X, ended = torch.cat([before, experience.codes], 1), experience.ended
        unit = float(experience.rewards.abs().max()) or 1.0
        rank, rewards = _rank(X.shape[1]), experience.rewards / unit
        # A terminal reward is often a prize or a fine, which would spoil the fit of the others.
        usual = ended if ended.all() else ~ended
        ending = last = lure = None
        change = tuple(regression(MOTION, X, y, rank, seed) for y in (after - before).mT)
        reward = regression(REWARD, X[usual], rewards[usual], max(rank, 2 * _rank(1)), seed)
        if not usual.all():
            last = regression(REWARD, after[ended], rewards[ended], rank // 2, seed)
        if ended.any():
            kept, weight = _thinned(ended)
            ending = log_odds(after[kept], ended[kept].double(), weight, rank, seed)
        elif _aimless(experience):
            lure = novelty(after, rank, seed)
        return cls(centre, spread, unit, change, reward, ending, last, lure)

    def scaled(self, observation: Array) -> Floats:
        state = (observation - self.centre.numpy()) / self.spread.numpy()
        return state.clip(-1e6, 1e6).astype(np.float32)

    def world(self, spaces: Spaces, random: np.random.Generator | None) -> World:
        """A draw from the posterior, or else its mean."""
        change, reward = (
            DrawnFunctions.of(self.change, random),
            DrawnFunctions.of([self.reward], random),
        )
        ending, last, lure = (
            None if part is None else DrawnFunctions.of([part], random)
            for part in (self.ending, self.last_reward, None if random is None else self.lure)
        )
        low = self.scaled(spaces.low.numpy()).clip(-_REACH, -1)[:, None]
        high = self.scaled(spaces.high.numpy()).clip(1, _REACH)[:, None]
        return World(change, reward, ending, last, lure, low, high)

    def refutes(self, world: World, step: Step) -> bool:
        """Whether a step has left the states that a world covers, or was paid far otherwise."""
        given = np.concatenate([self.scaled(step.before), step.code, [1]], dtype=np.float32)
        missed = abs(world.reward(given[:, None]).item() - step.reward / self.unit)
        return bool(missed > _MISS or abs(self.scaled(step.after)).max() > _REACH)


def _rank(columns: int) -> int:
    return min(max(32 * columns, 128), 512)


def _aimless(experience: Experience) -> bool:
    """Whether the actions alone explain the rewards, as a cost for time or for effort does."""
    codes, rewards = experience.codes, experience.rewards[:, None]
    terms = torch.column_stack([torch.ones_like(rewards), codes, codes.square()])
    missed = rewards - terms @ torch.linalg.lstsq(terms, rewards, driver="gelsd").solution
    return bool(missed.abs().max() <= 1e-5 * rewards.abs().max())


def _thinned(ended: Tensor) -> tuple[Tensor, Tensor]:
    """The steps just before each ending, which mark the border, and a sample of the others."""
    close = torch.nn.functional.pad(ended, (0, _LAST_STEPS)).unfold(0, _LAST_STEPS + 1, 1).any(1)
    stride = len(ended) // _CALM_ROWS + 1
    kept = close | (torch.arange(len(ended)) % stride == 0)
    return kept, torch.where(close, 1, stride)[kept].double()
