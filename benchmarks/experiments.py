"""The optimiser's median regret and time to ask, beside Optuna's GPSampler and BoTorch's LogEI.

python benchmarks/experiments.py [--seeds N] [--peers optuna botorch] [FUNCTION...]
"""

import argparse
import time
import warnings

import numpy as np
import torch
from botorch import test_functions

import gaussure as gs

# Each with its noise and its budget of runs.
FUNCTIONS = {
    "branin": (test_functions.Branin(), 0, 30),
    "hartmann": (test_functions.Hartmann(), 0, 50),
    "noisy-hartmann": (test_functions.Hartmann(), 0.1, 50),
    "levy": (test_functions.Levy(10), 0, 60),
    "ackley": (test_functions.Ackley(20), 0, 60),
}


def gaussure(measure, width, budget, seed):
    search = gs.optimize.Optimizer({f"x{j}": (0, 1) for j in range(width)}, random_state=seed)
    for _ in range(budget):
        (row,) = search.ask()
        search.tell(row, measure([*row.values()]))


def optuna(measure, width, budget, seed):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed))
    study.optimize(
        lambda t: measure([t.suggest_float(f"x{j}", 0, 1) for j in range(width)]), budget
    )


def botorch(measure, width, budget, seed):
    from botorch import acquisition, fit_gpytorch_mll, models, optim
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    X = torch.quasirandom.SobolEngine(width, True, seed).draw(min(2 * width + 1, 10)).double()
    y, cube = (
        [-measure(x.tolist()) for x in X],
        torch.tensor([[0.0], [1.0]]).double().repeat(1, width),
    )
    while len(y) < budget:
        model = models.SingleTaskGP(X, X.new_tensor(y)[:, None])
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        x = optim.optimize_acqf(
            acquisition.LogExpectedImprovement(model, max(y)), cube, 1, 10, 512
        )[0]
        X, y = torch.cat([X, x]), [*y, -measure(x[0].tolist())]


def trial(search, name, seed):
    """The true regret of the run that measured best, and the seconds for each of the last five."""
    (function, noise, budget), random, runs = FUNCTIONS[name], np.random.default_rng(seed), []
    low, high = function.bounds.double()

    def measure(x):
        true = float(function((low + (high - low) * low.new_tensor(x)).clamp(low, high)[None]))
        runs.append((true + noise * random.normal(), true, time.perf_counter()))
        return runs[-1][0]

    search(measure, function.dim, budget, seed)
    return min(runs)[1] - function.optimal_value, (runs[-1][2] - runs[-6][2]) / 5


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=[*FUNCTIONS])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--peers", nargs="*", default=["optuna", "botorch"])
    asked = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| function | optimiser | median regret | seconds an ask |\n" + "|---" * 4 + "|")
    for name in asked.names:
        for search in (
            gaussure,
            *(peer for peer in (optuna, botorch) if peer.__name__ in asked.peers),
        ):
            regret, seconds = np.median(
                [trial(search, name, seed) for seed in range(asked.seeds)], 0
            )
            print(f"| {name} | {search.__name__} | {regret:.3g} | {seconds:.2f} |", flush=True)
