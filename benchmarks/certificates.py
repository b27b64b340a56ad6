"""Certificates against dense algebra on random problems, and calibration over random splits."""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
from common import header, parser, row

from gaussure import GPRegressor, metrics

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import bracketed
import soundness
from soundness import slack

options = parser(__doc__, data=False)
options.add_argument("--problems", type=int, default=10_000)
args = options.parse_args()


def listed(names):
    return ", ".join(f"{count} of `{name}`" for name, count in Counter(names).items()) or "none"


outcomes = list(soundness.outcomes(range(args.problems)).values())
violations = Counter(name for o in outcomes for name in o.violations())
halved = sum("kl" in o._replace(kl_bound=o.kl_bound / 2).violations() for o in outcomes)
print(f"{len(outcomes):,} of {args.problems:,} problems get a certificate.")
print(f"Violations of its bounds: {listed(violations)}.")
print(f"With the KL bound halved, {halved:,} problems violate it.")

header("method", "kernel", "problems", "median of bound / truth", "90th percentile")
for method in ("Mercer", "Inducing", "Fourier", "FITC", "Fastfood", "SoR", "Variational", "Kiss"):
    for kernel in ("RBF", "Matérn"):
        if ratios := slack(outcomes, method, smooth=kernel == "RBF"):
            row(method, kernel, len(ratios), *(f"{q:.4f}" for q in np.quantile(ratios, [0.5, 0.9])))

ranges = [bracketed.outcome(seed) for seed in range(args.problems)]
broken = [name for one in ranges for name in one.violations()]
inside = np.concatenate([one.miss <= one.reach for one in ranges]).mean()
print(f"\nViolations of the bounds on predictions, on as many other problems: {listed(broken)}.")
halved = sum(bool(one.violations(0.5)) for one in ranges)
print(f"With those bounds halved, {halved:,} problems violate them.")
print(
    f"At a level of {bracketed.LEVEL:.0%}, `exact_mean_bounds` holds {inside:.1%} of exact means."
)

# Skewed noise that grows along x. Each split has a fit, a calibration and a test of its own.
random = np.random.default_rng(0)
X = random.uniform(0, 3, (900, 1))
y = np.sin(2 * X[:, 0]) + (0.05 + 0.3 * X[:, 0]) * (random.exponential(size=len(X)) - 1)
covered = []
for _ in range(300):
    train, unseen, test = np.split(random.permutation(len(X)), [100, 300])
    gp = GPRegressor(device=args.device).fit(X[train], y[train])
    plain = metrics.coverage(y[test], *gp.predict_interval(X[test], 0.9))
    gp.calibrate(X[unseen], y[unseen])
    covered.append((plain, metrics.coverage(y[test], *gp.predict_interval(X[test], 0.9))))
before, after = np.mean(covered, 0)
print(f"\nOver 300 splits with skewed noise, calibrated 90% intervals cover {after:.2%}.")
print(f"Before they are calibrated, they cover {before:.2%}.")
