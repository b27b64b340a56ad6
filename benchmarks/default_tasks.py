"""`GPRegressor()` on a map, a series, several targets and a wide table, and its speed."""

from functools import partial
from operator import itemgetter

import numpy as np
import pandas as pd
import torch
from common import header, median_time, parser, peak_megabytes, row, timed
from sklearn.datasets import make_friedman1
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk
from sklearn.linear_model import RidgeCV

import gaussure as gs
from gaussure import metrics


def default(**settings):
    return gs.GPRegressor(device=args.device, **settings)


def modis():
    import gpboost

    table = pd.read_parquet(args.data / "modis_lst.parquet")
    (X, y), (T, truth) = (
        (part[["lon", "lat"]].to_numpy(), part["temperature"].to_numpy())
        for part in (table[table.split == name] for name in ("train", "test"))
    )

    def ours():
        return default().fit(X, y).predict_distribution(T), None

    def theirs():
        settings = {"gp_approx": "vecchia", "num_parallel_threads": torch.get_num_threads()}
        model = gpboost.GPModel(gp_coords=X, cov_function="exponential", **settings)
        model.fit(y=y, X=np.ones((len(y), 1)))
        found = model.predict(gp_coords_pred=T, X_pred=np.ones((len(T), 1)), predict_var=True)
        return found["mu"], np.sqrt(found["var"])

    for name, work in ("gaussure", ours), ("GPBoost", theirs):
        seconds, (mean, std) = timed(work)
        scores = f"RMSE {metrics.rmse(truth, mean):.3f}, CRPS {metrics.crps(truth, mean, std):.3f}"
        row("modis, fit and predict", name, scores, f"{seconds:.1f}")


def co2():
    table = pd.read_csv(args.data / "mauna_loa_co2_weekly.csv", parse_dates=[0]).dropna()
    years = 1970 + (table.iloc[:, 0] - pd.Timestamp("1970")).dt.days.to_numpy()[:, None] / 365.25
    ppm, past = table["co2"].to_numpy(), years[:, 0] < 1992
    # Rasmussen and Williams, section 5.4.3, started from their fitted values.
    season = sk.ExpSineSquared(1.3, 1.0, periodicity_bounds="fixed")
    kernel = 66**2 * sk.RBF(67) + 2.4**2 * sk.RBF(90) * season
    kernel += 0.66**2 * sk.RationalQuadratic(1.2, 0.78) + 0.18**2 * sk.RBF(1.6 / 12)
    theirs = GaussianProcessRegressor(kernel + sk.WhiteKernel(0.19**2))
    for name, model, X, y in [
        ("gaussure", default(), table.iloc[:, :1], ppm),
        ("Rasmussen and Williams", theirs, years, ppm - ppm[past].mean()),
    ]:
        seconds, _ = timed(partial(model.fit, X[past], y[past]))
        mean, std = model.predict(X[~past], return_std=True)
        covered = np.mean(np.abs(y[~past] - mean) <= 1.96 * std)
        scores = f"RMSE {metrics.rmse(y[~past], mean):.2f}, {covered:.1%} covered"
        row("CO₂, 1992 to 2001", name, scores, f"{seconds:.1f}")


def airline():
    from statsforecast.models import AutoETS

    y = pd.read_csv(args.data / "airline_passengers.csv")["passengers"].to_numpy(float)
    X = pd.DataFrame({"month": pd.date_range("1949", periods=len(y), freq="MS")})

    def ours():
        gp = default().fit(X[:96], y[:96])
        return gp.predict(X[96:]), *gp.predict_interval(X[96:])

    def theirs():
        return itemgetter("mean", "lo-95", "hi-95")(AutoETS(12).forecast(y[:96], 48, level=[95]))

    for name, work in ("gaussure", ours), ("AutoETS", theirs):
        seconds, (mean, *ends) = timed(work)
        error, covered = metrics.rmse(y[96:], mean), metrics.coverage(y[96:], *ends)
        scores = f"RMSE {error:.1f}, {covered:.1%} covered"
        row("airline, the last four years", name, scores, f"{seconds:.1f}")


def sarcos():
    table = pd.read_parquet(args.data / "sarcos_test.parquet").to_numpy()
    test = np.random.default_rng(0).random(len(table)) < 0.2
    X, Y = table[:, :21], table[:, 21:] / table[~test, 21:].std(0)
    for name, groups in ("one model", [slice(None)]), ("seven models", range(7)):
        seconds, fits = timed(lambda gs=groups: [default().fit(X[~test], Y[~test, g]) for g in gs])
        pairs = [
            (Y[test, g], f.predict_distribution(X[test])) for g, f in zip(groups, fits, strict=True)
        ]
        rmse = np.mean([np.sqrt(np.mean((y - d.mean) ** 2, 0)) for y, d in pairs])
        nlpd = np.mean([metrics.nlpd(*pair) for pair in pairs])
        row("sarcos", name, f"{rmse:.4f} / {nlpd:.3f}", f"{seconds:.1f}")


def spectra():
    """Mixtures of 30 peaks, whose target is linear in the amounts of five."""
    random, place = np.random.default_rng(0), np.linspace(0, 1, 20_000)
    shapes = np.exp(
        -(((place - random.random((30, 1))) / random.uniform(0.002, 0.05, (30, 1))) ** 2)
    )
    amounts = random.gamma(2, size=(500, 30))
    X = amounts @ shapes + 0.5 * random.normal(size=(500, 20_000))
    y = amounts[:, :5] @ random.normal(size=5) + 0.2 * random.normal(size=500)
    for name, model in ("gaussure", default()), ("RidgeCV", RidgeCV(np.geomspace(1e-3, 1e6, 40))):
        seconds, _ = timed(lambda model=model: model.fit(X[:200], y[:200]))
        scores = f"RMSE {metrics.rmse(y[200:], model.predict(X[200:])):.3f}"
        row(
            "200 rows, 20,000 columns",
            name,
            f"{scores}, {peak_megabytes():.0f} MB",
            f"{seconds:.1f}",
        )


def small():
    X, y = make_friedman1(100, 5, noise=1.0, random_state=0)
    kernel = sk.ConstantKernel() * sk.Matern(np.ones(5), nu=2.5) + sk.WhiteKernel()
    theirs = GaussianProcessRegressor(kernel, normalize_y=True)
    for name, model in ("gaussure", default()), ("scikit-learn", theirs):
        row("100 rows", name, "", f"{median_time(lambda model=model: model.fit(X, y))[0]:.3f}")


# The wide table is first, so that the peak memory is its own.
TASKS = {task.__name__: task for task in (spectra, modis, co2, airline, sarcos, small)}
options = parser(__doc__)
options.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
args = options.parse_args()
header("task", "model", "score", "seconds")
for task in args.tasks:
    TASKS[task]()
