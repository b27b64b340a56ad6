"""Receding-horizon planning, by evolving a few plans from one step to the next.

A plan is a sequence of actions plus a linear feedback on the state. Without the feedback, almost
every long sequence would fail in an unstable world, and the search would have nothing to rank.
"""

from typing import Self

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from gaussure._core.values import Value
from gaussure.rl._spaces import Spaces
from gaussure.rl._waves import Floats
from gaussure.rl._world import World

_TRIED, _KEPT, _FRESH = 64, 6, 10
_GAIN = 3.0  # of a fresh plan
_SURPRISE = 0.15  # a miss in the scaled state that makes the old plans suspect
_ROUNDS_AFTER_SURPRISE = 5
_LURE = 100.0  # in largest rewards, so that no cost of effort outweighs it
_EVERY = 2  # steps between rounds otherwise


class Plans(Value, tag="Plans"):
    """The best plans so far, best first. A plan wishes for `offsets[t] + gains · state`."""

    offsets: Tensor  # (horizon, codes, plans)
    gains: Tensor  # (d, codes, plans)
    foreseen: Tensor | None = None  # (d,), the state that they should meet next
    age: int = 0

    @classmethod
    def fresh(cls, spaces: Spaces, horizon: int, random: np.random.Generator) -> Self:
        offsets, gains = _fresh(horizon, len(spaces.low), spaces.codes, _KEPT, random)
        return cls(torch.from_numpy(offsets), torch.from_numpy(gains))

    def step(
        self, world: World, spaces: Spaces, state: Floats, random: np.random.Generator
    ) -> tuple[Floats, "Plans"]:
        """The code to act by in this state, and the plans for the step after."""
        offsets, gains = self.offsets.numpy(), self.gains.numpy()
        surprised = self.foreseen is None or abs(state - self.foreseen.numpy()).max() > _SURPRISE
        for _ in range(_ROUNDS_AFTER_SURPRISE if surprised else self.age % _EVERY == 0):
            offsets, gains = _varied(offsets, gains, state, random)
            # The stable sort keeps a plan until another is better.
            best = np.argsort(-returns(world, spaces, state, offsets, gains), stable=True)[:_KEPT]
            offsets, gains = offsets[..., best], gains[..., best]
        code = spaces.code(offsets[0, :, :1] + (state @ gains[..., 0])[:, None])
        given = np.vstack([state[:, None], code, np.ones_like(code[:1])])
        foreseen = state + world.change(given)[:, 0]
        later = np.concatenate([offsets[1:], offsets[-1:]]), gains, foreseen
        offsets_, gains_, foreseen_ = (torch.from_numpy(np.ascontiguousarray(a)) for a in later)
        return code[:, 0], Plans(offsets_, gains_, foreseen_, self.age + 1)


def returns(world: World, spaces: Spaces, state: Floats, offsets: Floats, gains: Floats) -> Floats:
    """Each plan's expected discounted return from `state`: shape (plans,)."""
    (horizon, _, count), d = offsets.shape, len(state)
    path = np.ones((horizon + 1, d + spaces.codes + 1, count), np.float32)
    path[0, :d] = state[:, None]
    for t, offset in enumerate(offsets):
        present, later = path[t], path[t + 1, :d]
        present[d:-1] = spaces.code(offset + np.einsum("dn,dcn->cn", present[:d], gains))
        np.add(present[:d], world.change(present), out=later)
        np.minimum(np.maximum(later, world.low, out=later), world.high, out=later)

    flat = path.transpose(1, 0, 2).reshape(path.shape[1], -1)
    paid = world.reward(flat[:, :-count]).reshape(horizon, count).astype(float)
    reached = flat[[*range(d), -1], count:]
    if world.lure is not None:
        paid += _LURE * abs(world.lure(reached).reshape(horizon, count))
    if world.ending is not None:
        ends = expit(world.ending(reached).reshape(horizon, count).astype(float))
        if world.last_reward is not None:
            paid += ends * (world.last_reward(reached).reshape(horizon, count) - paid)
        paid[1:] *= np.cumprod(1 - ends[:-1], 0)
    # With nothing distant to reach or avoid, a plan's luck late on would only hide its start.
    decay = 5 if world.ending is None and world.lure is None else 2
    return np.exp(-decay * np.arange(horizon) / horizon) @ paid


def _varied(
    offsets: Floats, gains: Floats, state: Floats, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """The plans themselves, changed copies of them, and some fresh ones."""
    (horizon, codes, _), d, count = offsets.shape, len(state), _TRIED - _KEPT - _FRESH
    parents = (_KEPT * random.random(count) ** 2).astype(int)
    sizes = 10 ** random.uniform(-1.5, 0.3, (2, count))
    # Half of the changes to the actions fade, so that they leave the rest of a good plan alone.
    spans = np.where(random.random(count) < 0.5, np.inf, 10 ** random.uniform(0, 1.3, count))
    fading = np.exp(-np.arange(horizon)[:, None, None] / spans)
    nudges = sizes[0] * fading * _drifts(horizon, codes, count, random)
    turns = random.standard_normal((d, codes, count)) * sizes[1] * (random.random(count) < 0.6)
    turns *= 1 + abs(gains[..., parents]) / 2
    # Others drop the sequence, to let a pure feedback show its worth.
    keeps = np.where(random.random(count) < 0.2, random.random(count) ** 2, 1)
    changed = keeps * (offsets[..., parents] + nudges), (gains[..., parents] + turns).clip(-30, 30)
    groups = zip((offsets, gains), changed, _fresh(horizon, d, codes, _FRESH, random), strict=True)
    offsets, gains = (np.concatenate(group, -1, dtype=np.float32) for group in groups)
    return offsets, gains


def _fresh(
    horizon: int, d: int, codes: int, count: int, random: np.random.Generator
) -> tuple[Floats, Floats]:
    share = random.random(count)
    offsets = 1.5 * share * _drifts(horizon, codes, count, random)
    gains = _GAIN * (1 - share) * random.standard_normal((d, codes, count))
    return offsets.astype(np.float32), gains.astype(np.float32)


def _drifts(horizon: int, codes: int, count: int, random: np.random.Generator) -> Floats:
    """Standard normal sequences, each held for its own number of steps between draws."""
    holds = (horizon ** random.random(count)).astype(int)
    knots = (np.arange(horizon)[:, None] + random.integers(holds)) // holds
    white = random.standard_normal((horizon, codes, count))
    return np.take_along_axis(white, knots[:, None], 0)
