"""Coverage where the rows are few: small draws of real tables, extrapolation, and simulators."""

import time
import warnings

import numpy as np
import pandas as pd
from common import header, parser, row
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

from gaussure import GPRegressor
from gaussure.kernels import RBF, Periodic

PARTS = ("draws", "beyond", "simulators", "intervals")
options = parser(__doc__)
options.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
options.add_argument("--repeats", type=int, default=3)
options.add_argument("--sets", type=int, default=200, help="drawn from a known GP")
options.add_argument("--alone", action="store_true", help="leave out the peers")
args = options.parse_args()
warnings.simplefilter("ignore")


def tables():
    for folder in "small", "regression":
        for path in sorted((args.data / "tables" / folder).glob("*.parquet")):
            table = pd.read_parquet(path)
            yield table.iloc[:, :-1], table.iloc[:, -1].to_numpy(float)


def ours(X, y, T, t):
    gp = GPRegressor(device=args.device).fit(X, y)
    lower, upper = gp.predict_interval(T)
    return np.mean((lower <= t) & (t <= upper)), gp.predict_distribution(T).crps(t).mean()


def encoded(X, T, scaler):
    X, T = (A.select_dtypes(exclude="datetime") for A in (X, T))
    labels = list(X.select_dtypes(exclude=["number", "bool"]))
    X, T = (A.astype({c: str if c in labels else float for c in A}) for A in (X, T))
    numbers = make_pipeline(SimpleImputer(strategy="median"), scaler)
    flags = OneHotEncoder(handle_unknown="ignore", sparse_output=False, max_categories=100)
    both = make_column_transformer((flags, labels), remainder=numbers).fit(X)
    return both.transform(X), both.transform(T)


def normal_scores(mean, std, t):
    z = (t - mean) / std
    crps = std * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    return np.mean(np.abs(z) < 1.96), crps.mean()


def ridge(X, y, T, t):
    (X, T), unit = encoded(X, T, StandardScaler()), y.std() or 1.0
    mean, std = BayesianRidge().fit(X, (y - y.mean()) / unit).predict(T, return_std=True)
    return normal_scores(y.mean() + unit * mean, unit * std, t)


def botorch(X, y, T, t):
    import torch
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from gpytorch.mlls import ExactMarginalLogLikelihood

    X, T = map(torch.tensor, encoded(X, T, MinMaxScaler()))
    model = SingleTaskGP(X, torch.tensor(y)[:, None])
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    with torch.no_grad():
        posterior = model.posterior(T, observation_noise=True)
        return normal_scores(
            posterior.mean[:, 0].numpy(), posterior.variance[:, 0].sqrt().numpy(), t
        )


def compare(task, splits):
    """CRPS is over the table's std, as a geometric mean over the tables."""
    splits = [list(each) for each in splits]
    for model in [ours] if args.alone else [ours, ridge, botorch]:
        start = time.process_time()
        scores = np.array(
            [
                np.mean([model(X.iloc[a], y[a], X.iloc[b], y[b]) for X, y, a, b in each], 0)
                / [1, each[0][1].std()]
                for each in splits
            ]
        )
        inside, crps = scores[:, 0], np.exp(np.log(scores[:, 1]).mean())
        seconds = time.process_time() - start
        cells = f"{inside.mean():.1%}", f"{inside.min():.1%}", f"{crps:.3f}", f"{seconds:.0f}"
        row(task, model.__name__.replace("ours", "gaussure"), *cells)


def draws(X, y, count):
    for seed in range(args.repeats):
        order = np.random.default_rng([seed, count]).permutation(len(y))
        yield X, y, order[:count], order[count : count + 200]


def beyond(X, y):
    """At most 200 rows, split along the number that follows the target most closely."""
    some = np.random.default_rng(0).permutation(len(y))[:200]
    numbers = X.select_dtypes("number").iloc[some].dropna(axis=1)
    numbers = numbers.loc[:, numbers.nunique() > 9]
    name = numbers.corrwith(pd.Series(y[some], numbers.index), method="spearman").abs().idxmax()
    order = some[numbers[name].to_numpy().argsort(stable=True)]
    yield X, y, *np.split(order, [int(0.7 * len(order))])


def borehole(U):
    low = np.array([0.05, 100, 63070, 990, 63.1, 700, 1120, 9855])
    high = np.array([0.15, 50000, 115600, 1110, 116, 820, 1680, 12045])
    rw, r, tu, hu, tl, hl, length, kw = (low + U * (high - low)).T
    log = np.log(r / rw)
    return 2 * np.pi * tu * (hu - hl) / log / (1 + 2 * length * tu / log / rw**2 / kw + tu / tl)


def welch(U):
    """The screening function of Welch et al. (1992)."""
    x = np.c_[np.zeros(len(U)), U - 0.5].T
    small = [0.05, 0.08, -0.03, 0.03, -0.09, -0.01, -0.07, -0.04, 0.06, -0.01, -0.03]
    rest = small @ x[[2, 3, 6, 7, 9, 10, 11, 14, 15, 17, 18]] + 0.25 * x[13] ** 2
    return (
        5 * x[12] / (1 + x[1]) + 5 * (x[4] - x[20]) ** 2 + x[5] + 40 * x[19] ** 3 - 5 * x[19] + rest
    )


if {"draws", "beyond"} & {*args.parts}:
    header("rows", "model", "covered", "the least table", "CRPS", "CPU seconds")
    for count in (10, 20) * ("draws" in args.parts):
        compare(str(count), (draws(X, y, count) for X, y in tables()))
    if "beyond" in args.parts:
        compare("the lower 70% of one input", (beyond(X, y) for X, y in tables()))

if "simulators" in args.parts:
    header("function", "runs", "RMSE / std", "covered")
    for function, columns, count in (borehole, 8, 80), (welch, 20, 30), (welch, 20, 80):
        scores = []
        for seed in range(args.repeats):
            X = stats.qmc.LatinHypercube(columns, seed=seed).random(count)
            t = function(T := np.random.default_rng(seed).random((1000, columns)))
            gp = GPRegressor(device=args.device).fit(X, function(X))
            lower, upper = gp.predict_interval(T)
            error = np.sqrt(np.mean((gp.predict(T) - t) ** 2)) / t.std()
            scores.append((error, np.mean((lower <= t) & (t <= upper))))
        error, inside = np.mean(scores, 0)
        row(function.__name__, count, f"{error:.4f}", f"{inside:.1%}")

if "intervals" in args.parts:
    truth = {"RBF.lengthscale": 3.0, "Periodic.period": 1.3, "noise.variance": 0.09}
    known, held = RBF(3.0, 1.0) + Periodic(1.3, 1.0, 1.0), []
    for seed in range(args.sets):
        random = np.random.default_rng(seed)
        X = random.uniform(0, 25, (120, 1))
        y = known.sample(X, random_state=seed)[0] + 0.3 * random.normal(size=len(X))
        gp = GPRegressor(RBF() + Periodic(1.3), "Exact", device=args.device).fit(X, y)
        ends = gp.hyperparameters_
        held.append([ends[name][1] <= value <= ends[name][2] for name, value in truth.items()])
    header("hyperparameter", "covered")
    for name, share in zip(truth, np.mean(held, 0), strict=True):
        row(name, f"{share:.1%}")
