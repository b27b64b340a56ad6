"""Held-out log likelihood on three point patterns, beside kernel density estimates.

Each pattern is halved at random, by a coin for each point. A model of one half gives the
other Σ log λ(point) − ∫λ.
"""

import itertools
import time

import numpy as np
import torch
from common import header, parser, row
from scipy.optimize import minimize
from scipy.special import ndtr

from gaussure import GPPointProcess

WINDOWS = {
    "coal_mining_disasters": [(1851, 1963)],
    "redwoods": [(0, 1), (0, 1)],
    "bei_trees": [(0, 1000), (0, 500)],
}


class Density:
    """A Gaussian kernel estimate, with the bandwidth of the best leave-one-out likelihood.

    The edge correction divides by the kernel's mass in the window: at each point of the pattern
    (Jones and Diggle's), or else at the place asked for. `each` gives every axis a bandwidth.
    """

    def __init__(self, points, window, diggle, each):
        self.points, self.ends, self.diggle = points, np.array(window, float).T, diggle
        squares = self._squares(points)
        squares.diagonal(dim1=1, dim2=2).fill_(1e25)  # leaves each point out

        def loss(log):
            return -self._score(points, squares, np.exp(log) * np.ones(len(window)))

        start = min(np.log(np.ptp(self.ends, axis=0).max() * np.geomspace(2e-3, 2, 16)), key=loss)
        start = np.full(len(window) if each else 1, start)
        simplex = start + 0.2 * np.eye(len(start) + 1)[:, 1:]
        options = {"xatol": 0.01, "fatol": 0.01, "initial_simplex": simplex}
        flat = [(None, np.log(100 * np.ptp(self.ends, axis=0).max()))] * len(start)
        found = minimize(loss, start, method="Nelder-Mead", bounds=flat, options=options)
        self.width = np.exp(found.x) * np.ones(len(window))

    def score(self, points):
        return self._score(points, self._squares(points), self.width)

    def _squares(self, X):
        return torch.tensor((X.T[:, :, None] - self.points.T[:, None]) ** 2).float().contiguous()

    def _score(self, X, squares, width):
        def mass(X):
            return ndtr((self.ends[1] - X) / width) - ndtr((self.ends[0] - X) / width)

        logs = torch.tensordot(torch.tensor(-0.5 / width**2).float(), squares, 1)
        top = logs.amax(1)
        terms = logs.sub_(top[:, None]).clamp_min_(-50).exp_()
        weights = 1 / mass(self.points).prod(1) if self.diggle else np.ones(len(self.points))
        logs = (top + (terms @ torch.tensor(weights).float()).log()).double().numpy()
        logs -= np.log(np.sqrt(2 * np.pi) * width).sum()
        if self.diggle:
            return logs.sum() - len(self.points)
        grid = self.ends[0] + np.ptp(self.ends, axis=0) * (np.arange(1000)[:, None] + 0.5) / 1000
        bumps = np.exp(-0.5 * ((grid - self.points[:, None]) / width) ** 2) / mass(grid)
        total = (bumps.mean(1) * np.ptp(self.ends, axis=0) / np.sqrt(2 * np.pi) / width).prod(1)
        return (logs - np.log(mass(X)).sum(1)).sum() - total.sum()


def halves(points, count):
    for seed in range(count):
        heads = np.random.default_rng(seed).random(len(points)) < 0.5
        yield points[heads], points[~heads]


def main():
    options = parser(__doc__)
    options.add_argument("--only", choices=WINDOWS, nargs="+", default=WINDOWS)
    options.add_argument("--halvings", type=int, default=10)
    args = options.parse_args()
    header("pattern", "uniform", "best KDE", "gaussure", "gain ± s.e.", "wins", "CPU s a fit")
    effects = []
    for name in args.only:
        path, window = next(args.data.rglob(f"{name}.csv")), WINDOWS[name]
        points = np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)
        splits, volume = list(halves(points, args.halvings)), np.ptp(window, axis=1).prod()
        uniform = np.mean([len(b) * np.log(len(a) / volume) - len(a) for a, b in splits])
        # The peer is whichever of its forms does best on the held-out halves themselves.
        forms = itertools.product((True, False), (False, True)[: len(window)])
        peers = ([Density(a, window, *form).score(b) for a, b in splits] for form in forms)
        peer, runs = max(peers, key=np.mean), {name: None}
        if name == "bei_trees":
            runs[f"{name}, with covariates"] = dict(np.load(path.with_name("bei_covariates.npz")))
        for label, covariates in runs.items():
            began = time.process_time()
            fits = [
                GPPointProcess(device=args.device).fit(a, window, covariates) for a, _ in splits
            ]
            seconds = (time.process_time() - began) / len(fits)
            ours = np.array([gp.score(b) for gp, (_, b) in zip(fits, splits, strict=True)])
            gain = ours - peer
            scores = (f"{np.mean(own):.2f}" for own in (uniform, peer, ours))
            error = gain.std(ddof=1) / len(gain) ** 0.5
            wins = f"{(gain > 0).sum()} of {len(gain)}"
            row(label, *scores, f"{gain.mean():+.2f} ± {error:.2f}", wins, f"{seconds:.1f}")
            effects += [(c, np.mean([gp.effects_[c] for gp in fits], 0)) for c in fits[0].effects_]
    for name, (mean, std) in effects:
        print(
            f"\n{name}: {mean:.3g} ± {std:.2g} in log intensity a unit, on average over the halves"
        )


if __name__ == "__main__":
    main()
