"""Writes a small bandit and a small agent for the current format, with what they then do.

Run it once for each new format version. Files of released formats are never rewritten.
"""

import json
from pathlib import Path

import gymnasium
import numpy as np

import gaussure as gs
from gaussure._rl import world
from gaussure._store.container import FORMAT


class Ledge(gymnasium.Env):
    """A walk on a line, which pays more towards the right and ends with a fine past the edge."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, action_space=None, unit=1.0):
        self.action_space = action_space or gymnasium.spaces.Discrete(3, start=-1)
        self.unit, self.place = unit, np.zeros(1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place[:], self.steps = self.unit * self.np_random.uniform(-0.5, 0.5), 0
        return self.place, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.place += 0.2 * self.unit * np.ravel(action)[0]  # in place, as some environments do
        self.steps += 1
        fell = bool(self.place[0] > self.unit)
        reward = -5 * self.unit if fell else self.unit + self.place[0]
        return self.place, reward, fell, self.steps == 15, {}


def serve(bandit, steps, seed):
    chosen = []
    for degrees, wind in np.random.default_rng(seed).uniform(0, 30, (steps, 2)):
        context = {"degrees": degrees, "wind": wind}
        chosen.append(arm := bandit.act(context))
        bandit.update(context, arm, (arm == "tea") == (degrees < 15))
    return chosen


def steer(agent):
    return [agent.act([place]) for place in (-0.4, 0.1, 0.4, 0.95)]


if __name__ == "__main__":
    world._rank = lambda columns: 16  # keeps the file small
    here = Path(__file__).parent
    bandit, agent = gs.rl.Bandit(["tea", "juice"], rank=16), gs.rl.Agent(Ledge(), horizon=8)
    serve(bandit, 70, seed=0)
    agent.learn(4).act([0.0])
    for name, model in {"bandit": bandit, "agent": agent}.items():
        if not (path := here / f"{name}-{FORMAT}.gaussure").exists():
            model.save(path)
            record = serve(bandit, 40, seed=1) if model is bandit else steer(agent)
            path.with_suffix(".json").write_text(json.dumps(record) + "\n")
