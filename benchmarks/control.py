"""The default agent on Gymnasium's classic control tasks: ten test episodes after training."""

import time

import gymnasium
import numpy as np
from common import header, parser, row

from gaussure.rl import Agent

EPISODES = {
    "Pendulum-v1": 10,
    "CartPole-v1": 30,
    "MountainCar-v0": 10,
    "MountainCarContinuous-v0": 10,
    "Acrobot-v1": 10,
}


def rewards(agent, env, seed):
    observation, done = env.reset(seed=seed)[0], False
    while not done:
        observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
        done = terminated or truncated
        yield reward


arguments = parser(__doc__, data=False)
arguments.add_argument("--tasks", nargs="+", default=list(EPISODES), choices=list(EPISODES))
arguments.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
arguments.add_argument("--picture", help="where to draw the returns in training")
args = arguments.parse_args()
header("task", "training episodes", "mean return, by seed", "CPU seconds to learn", "CPU ms a step")
curves = {}
for task in args.tasks:
    returns, costs = [], []
    for seed in args.seeds:
        env, began = gymnasium.make(task), time.process_time()
        agent = Agent(env, random_state=seed).learn(EPISODES[task])
        learned = time.process_time()
        tests = [list(rewards(agent, env, 1000 + 10 * seed + k)) for k in range(10)]
        pace = 1e3 * (time.process_time() - learned) / sum(map(len, tests))
        returns.append(f"{np.mean([sum(test) for test in tests]):.0f}")
        costs.append((learned - began, pace))
        curves.setdefault(task, []).append(agent.returns_)
    row(task, EPISODES[task], ", ".join(returns), *(f"{cost:.1f}" for cost in np.mean(costs, 0)))

if args.picture:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.8 + 2.8 * len(curves), 3.2), layout="constrained")
    for axes, task in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves, strict=True):
        for seed, returns in zip(args.seeds, curves[task], strict=True):
            axes.plot(np.arange(len(returns)) + 1, returns, ".-", lw=1, label=f"seed {seed}")
        axes.set(title=task, xlabel="training episode")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("return")
    figure.axes[0].legend(frameon=False)
    figure.savefig(args.picture, dpi=110)
