"""Letter recognition as a 26-armed bandit that pays 1 for the right letter, beside tuned peers.

Regret is the number of wrong letters. Each peer is tuned on the first order of the rows.
"""

import itertools
import time

import numpy as np
import pandas as pd
from common import header, parser, row

from gaussure.rl import Bandit

ARMS = 26


class LinearThompson:
    """Ridge regression for each arm, with draws of `scale` times its posterior's spread."""

    def __init__(self, width, scale, ridge, seed):
        self.inverses = np.tile(np.eye(width) / ridge, (ARMS, 1, 1))
        self.weights, self.scale = np.zeros((ARMS, width)), scale
        self.random = np.random.default_rng(seed)

    def act(self, x):
        spread = self.scale * np.sqrt(self.inverses @ x @ x)
        return (self.weights @ x + spread * self.random.standard_normal(ARMS)).argmax()

    def update(self, x, arm, reward):
        gain = self.inverses[arm] @ x
        self.weights[arm] += gain * (reward - self.weights[arm] @ x) / (1 + gain @ x)
        self.inverses[arm] -= np.outer(gain, gain) / (1 + gain @ x)


class EpsilonGreedy:
    """The bandit's own features, training and posterior mean, with random pulls for its draws."""

    def __init__(self, epsilon, seed):
        self.greedy, self.epsilon = Bandit(ARMS, exploration=0, random_state=seed), epsilon
        self.update, self.random = self.greedy.update, np.random.default_rng(seed)

    def act(self, x):
        explores = self.random.random() < self.epsilon
        return self.random.integers(ARMS) if explores else self.greedy.act(x)


def play(policy, X, letters, seed):
    """Whether each pull was wrong, and the CPU seconds of each update."""
    order = np.random.default_rng(seed).permutation(len(X))
    wrong, seconds = [], []
    for i in itertools.islice(itertools.cycle(order), args.steps):
        arm = policy.act(X[i])
        began = time.process_time()
        policy.update(X[i], arm, float(arm == letters[i]))
        seconds.append(time.process_time() - began)
        wrong.append(arm != letters[i])
    return np.array(wrong), np.array(seconds)


def compare(name, make, grid, X):
    def run(setting, seed):
        began = time.process_time()
        wrong, _ = play(make(**setting, seed=seed), X, letters, seed)
        return wrong, time.process_time() - began

    first, setting = min(((run(s, 0), s) for s in grid), key=lambda pair: pair[0][0].sum())
    wrong, seconds = zip(first, *(run(setting, k) for k in range(1, args.seeds)), strict=True)
    regrets = ", ".join(f"{own.sum():,}" for own in wrong)
    chosen = ", ".join(f"{key} {value}" for key, value in setting.items() if key != "width")
    row(name, chosen or "defaults", regrets, f"{np.sum(wrong, 1).mean():,.0f}", round(seconds[0]))
    return np.mean(wrong, 0).cumsum()


arguments = parser(__doc__)
arguments.add_argument("--steps", type=int, default=20_000)
arguments.add_argument("--seeds", type=int, default=3)
arguments.add_argument("--epsilons", nargs="*", type=float, default=[0.01, 0.04, 0.1, 0.2])
arguments.add_argument("--picture", help="where to draw the regrets")
arguments.add_argument("--cost", action="store_true", help="only time the updates")
args = arguments.parse_args()
table = pd.read_parquet(args.data / "letter.parquet")
letters, X = pd.factorize(table.pop("lettr"), sort=True)[0], table.to_numpy(float)

if args.cost:
    seconds = play(Bandit(ARMS), X, letters, 0)[1]
    header("update", "median CPU ms of the 50 up to it")
    for step in (s for s in (100, 1000, 10_000, 100_000) if s <= args.steps):
        row(f"{step:,}", f"{1e3 * np.median(seconds[step - 50 : step]):.2f}")
    print(f"\nThe slowest update, which trained the kernel, took {seconds.max():.1f} CPU seconds.")
    raise SystemExit

standard = np.column_stack([(X - X.mean(0)) / X.std(0), np.ones(len(X))])
linear = [
    {"width": standard.shape[1], "scale": scale, "ridge": ridge}
    for scale, ridge in itertools.product([0.05, 0.1, 0.2, 0.4], [0.1, 1, 10])
]
greedy = [{"epsilon": epsilon} for epsilon in args.epsilons]
header("policy", "setting", "regret on each order", "mean", "CPU seconds")
curves = {
    name: compare(name, *rest)
    for name, *rest in [
        ("gaussure", lambda seed: Bandit(ARMS, random_state=seed), [{}], X),
        ("ε-greedy, same features", EpsilonGreedy, greedy, X),
        ("linear Thompson sampling", LinearThompson, linear, standard),
    ]
    if rest[1]
}
if args.picture:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot(curve, label=name)
    axes.set(xlabel="step", ylabel="wrong letters so far", title="Letters as a 26-armed bandit")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(0)
    axes.legend(frameon=False)
    figure.savefig(args.picture, dpi=110)
