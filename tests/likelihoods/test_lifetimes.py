"""Rows that are censored one by one, against numerical integration and by counting pairs."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import gaussure as gs
from gaussure.likelihoods._bounds import Bounds
from gaussure.likelihoods._distribution import Normal

GRID = np.linspace(-7, 7, 401)


def held(likelihood, transform="none", kernel="RBF(1, 0.5)"):
    settings = {"mean": "zero", "optimize": False, "target_transform": transform}
    return gs.GPRegressor(kernel, "Exact", likelihood, **settings)


def machines(rows, seed=0, shape=2):
    random = np.random.default_rng(seed)
    X = random.uniform(0, 1, (rows, 2))
    life = np.exp(3 + X[:, 0] - X[:, 1]) * random.weibull(shape, rows)
    return X, life, random.uniform(5, 30, rows)


@pytest.mark.parametrize("sides", [(0, 1), (-1, 0), (1, -1)])
@pytest.mark.parametrize(
    ("likelihood", "transform", "given", "error"),
    [
        ("Censored(variance=0.2)", "log", lambda f: stats.lognorm(0.2**0.5, 0, np.exp(f)), 0.01),
        ("Weibull(shape=1.5)", "none", lambda f: stats.weibull_min(1.5, 0, np.exp(f)), 0.03),
    ],
)
def test_the_posterior_is_near_the_integral(likelihood, transform, given, error, sides):
    X, y = np.array([[0.0], [0.7]]), np.array([0.8, 2.0])
    f = np.stack(np.meshgrid(GRID, GRID, indexing="ij"), -1).reshape(-1, 2)
    noise, side = given(f), np.array(sides)
    terms = np.select([side > 0, side < 0], [noise.sf(y), noise.cdf(y)], noise.pdf(y))
    prior = stats.multivariate_normal(cov=0.5 * np.exp(-((X - X.T) ** 2) / 2))
    joint = prior.pdf(f) * terms.prod(1)
    gp = held(likelihood, transform).fit(X, y, censored=sides)
    expected = joint @ noise.cdf(1.3) / joint.sum()
    np.testing.assert_allclose(gp.predict_distribution(X).cdf(1.3), expected, atol=error)
    evidence = np.log(joint.sum() * (GRID[1] - GRID[0]) ** 2)
    jacobian = np.log(y[side == 0]).sum() * (transform == "log")
    assert gp.log_evidence_ - jacobian == pytest.approx(evidence, abs=error)


@pytest.mark.parametrize("shape", [0.6, 1.4, 30])
def test_a_weibull_prediction_is_the_integral_over_its_scale(shape):
    predicted = held(f"Weibull(shape={shape})").fit([[0]], [1]).predict_distribution([[50]])

    def averaged(of_weibull):
        def term(f):
            return of_weibull(stats.weibull_min(shape, 0, np.exp(f))) * stats.norm.pdf(
                f, 0, 0.5**0.5
            )

        return integrate.simpson(term(f := np.linspace(-7, 7, 8001)), x=f)

    with np.errstate(over="ignore"):
        for t in 0.05, 0.9, 4:
            assert predicted.cdf(t)[0] == pytest.approx(averaged(lambda w, t=t: w.cdf(t)), abs=1e-7)
            density = averaged(lambda w, t=t: np.exp(w.logpdf(t)))
            assert np.exp(predicted.log_prob(t)[0]) == pytest.approx(density, rel=1e-5)
    mean = averaged(lambda w: w.mean())
    variance = averaged(lambda w: w.var() + (w.mean() - mean) ** 2)
    np.testing.assert_allclose([*predicted.mean, *predicted.std], [mean, variance**0.5], rtol=1e-6)
    shares = np.array([[1e-6], [0.3], [0.999]])
    np.testing.assert_allclose(predicted.cdf(predicted.quantile(shares)), shares, rtol=1e-8)
    assert (predicted.cdf(0), predicted.log_prob(-1)) == (0, -np.inf)


@pytest.mark.parametrize("side", [1, -1])
def test_the_default_predicts_the_real_values(side):
    X, life, bound = machines(1150)
    is_hidden = side * (life - bound) > 0
    y = np.where(is_hidden, bound, life)
    gp = gs.GPRegressor(average=False).fit(X[:150], y[:150], censored=side * is_hidden[:150])
    shares = gp.predict_distribution(X[150:]).cdf(life[150:])
    assert 0.4 < np.mean(shares < 0.5) < 0.6
    assert np.mean(abs(shares - 0.5) < 0.475) > 0.88


def test_a_time_of_zero_is_one_below_the_shortest():
    X, life, bound = machines(80, shape=1)
    days = np.floor(np.minimum(life, bound) / 2)
    gp = gs.GPRegressor(average=False).fit(X, days, censored=life > bound)
    predicted = gp.predict_distribution(X)
    assert (days == 0).any()
    assert predicted.quantile(0.001).min() > 0
    np.testing.assert_allclose(predicted.log_prob(0), np.log(predicted.cdf(1)))
    assert gp.partial_fit([[0.5, 0.5]], [0]).predict([[0.5, 0.5]]) < predicted.mean.max()


def test_units_that_outlast_a_test_together_are_no_copies():
    stress = np.repeat(np.arange(4.0), 15)[:, None]
    life = np.exp(5 - 0.5 * stress[:, 0]) * np.random.default_rng(0).weibull(2, 60)
    ends = np.array([90, 70, 45, 30]).repeat(15)
    gp = gs.GPRegressor(average=False).fit(stress, np.minimum(life, ends), censored=life > ends)
    assert gp.certificate_.rows == 60


def test_dated_rows_keep_their_censoring():
    X = pd.DataFrame({"date": pd.date_range("2023", periods=40)})
    y = np.sin(np.arange(40) / 4) + 0.2 * np.random.default_rng(0).normal(size=40)
    gp = gs.GPRegressor(average=False).fit(X, y.clip(-0.2), censored=-1 * (y < -0.2))
    assert gp.predict(X).min() < -0.5


@pytest.mark.parametrize("likelihood", ["Censored(variance=0.2)", "Weibull(shape=2)"])
def test_an_update_is_near_a_fit_to_all_the_rows(likelihood):
    X, life, bound = machines(60)
    y, censored = np.minimum(life, bound) / 20, life > bound
    whole = held(likelihood).fit(X, y, censored=censored)
    gp = held(likelihood).fit(X[:40], y[:40], censored=censored[:40])
    gp.partial_fit(X[40:], y[40:], censored=censored[40:])
    np.testing.assert_allclose(gp.predict(X), whole.predict(X), rtol=0.03)
    np.testing.assert_allclose(gp.loo(X, y, censored=censored).mean, gp.loo().mean)
    with pytest.raises(gs.GaussureError, match="not the rows"):
        gp.loo(X, y)


def test_the_concordance_counts_the_pairs_whose_order_is_known():
    random = np.random.default_rng(0)
    y, predicted, sides = random.integers([[0], [0], [-1]], [[20], [30], [2]], (3, 700))
    predicted += y
    highest = np.where(sides > 0, np.inf, y + 0.1 * sides)
    lowest = np.where(sides < 0, -np.inf, y + 0.1 * sides)
    signs = np.sign(predicted - predicted[:, None])[highest[:, None] < lowest]
    assert gs.metrics.concordance(y, predicted, censored=sides) == pytest.approx(
        signs.mean() / 2 + 0.5
    )
    assert np.isnan(gs.metrics.concordance([1, 2], [1, 2], censored=[1, 1]))


def test_scores_of_bounds_are_fair_to_right_predictions_and_catch_wrong_ones():
    real, bound, toss = np.random.default_rng(0).normal(size=(3, 4000))
    sides = np.where(np.sign(toss) * (real - bound) > 0, np.sign(toss), 0)
    bounds = Bounds(np.where(sides, bound, real), sides)
    right, narrow = (Normal(0 * real, 0 * real + std) for std in (1, 0.4))
    assert bounds.coverage(right, *right.quantile([[0.1], [0.9]])).mean() == pytest.approx(
        0.8, abs=0.02
    )
    assert bounds.coverage(narrow, *narrow.quantile([[0.1], [0.9]])).mean() < 0.55
    assert stats.kstest(bounds.complete(right), "norm").pvalue > 0.01
    terms = stats.norm.logsf(bounds.y), stats.norm.logcdf(bounds.y)
    expected = -np.select([sides > 0, sides < 0], terms, stats.norm.logpdf(bounds.y)).mean()
    assert gs.metrics.nlpd(bounds.y, right, censored=sides) == pytest.approx(expected)


def test_a_check_takes_a_bound_for_a_bound():
    X, life, bound = machines(500)
    gp = gs.GPRegressor("RBF", likelihood="Weibull", average=False)
    y, censored = np.minimum(life, bound), life > bound
    gp.fit(X[:150], y[:150], censored=censored[:150])
    assert gp.check(X[150:], y[150:], censored=censored[150:]) == []
    assert "bias" in [finding.kind for finding in gp.check(X[150:], y[150:])]
    assert gp.check(X[150:], 60 * y[150:], censored=censored[150:])


@pytest.mark.parametrize(
    ("settings", "y", "censored", "cause"),
    [
        ({}, [1, 2, 3], [0, 2, 1], "censored is 2 at row index 1"),
        ({}, [1, 2, 3], [0, np.nan, 1], "censored has"),
        ({}, [1, 2, 3], [0, 1], "lengths must match"),
        ({}, [1, 2, 3], True, "Every row is censored"),
        ({}, np.ones((3, 2)), [0, 0, 1], "one target"),
        ({"likelihood": "StudentT"}, [1, 2, 3], [0, 0, 1], "takes no censored rows"),
        ({"likelihood": "Weibull"}, [0, 2, 3], [0, 0, 1], "above zero"),
        ({"mean": "linear"}, [1, 2, 3], [0, 0, 1], "add Linear"),
    ],
)
def test_mistakes_name_their_cause(settings, y, censored, cause):
    with pytest.raises(gs.GaussureError, match=cause):
        gs.GPRegressor(**settings).fit([[0], [1], [2]], y, censored=censored)


def test_no_call_takes_a_bound_for_the_value():
    plain = gs.GPRegressor("RBF", optimize=False).fit([[0], [1]], [1, 2])
    with pytest.raises(gs.GaussureError, match="fitted with no censoring"):
        plain.partial_fit([[2]], [3], censored=[True])
    with pytest.raises(gs.GaussureError, match="no known error to calibrate"):
        plain.calibrate([[2], [3]], [3, 4], censored=[True, False])


@pytest.mark.parametrize("settings", [("Weibull(1.5)",), ("Censored(variance=0.5)", "log")])
def test_a_contrast_is_of_the_time_within_the_follow_up(settings):
    X, life, _ = machines(40)
    end = float(np.median(life))
    gp = held(*settings, kernel="RBF(1, 4)").fit(X, life.clip(max=end), censored=life > end)
    both = np.r_[X[:3], X[:3]]
    both[:, 0] = np.repeat([0.1, 0.6], 3)
    draws = gp.sample_y(both, 40_000).reshape(2, 3, -1)
    for until in None, end / 2:
        before, after = draws.clip(max=until or end).mean((1, 2))
        change = gp.contrast(X[:3], {0: (0.1, 0.6)}, until=until)
        assert change.mean[0] == pytest.approx(after - before, abs=0.01 * end)
        assert 0 < change.std[0] < (until or end) / 2
    whole = gp.contrast(X[:3], {0: (0.1, 0.6)}, until=np.inf)
    assert whole.mean[0] == pytest.approx(np.diff(gp.predict(both).reshape(2, 3).mean(1))[0])


def test_a_horizon_far_past_every_lifetime_gives_the_whole_mean_and_its_doubt():
    X, life, bound = machines(60)
    gp = held("Weibull(2)", kernel="RBF(1, 4)").fit(X, life.clip(max=bound), censored=life > bound)
    far, whole = (gp.contrast(X[:5], {0: (0.1, 0.6)}, until=t) for t in (8 * life.max(), np.inf))
    np.testing.assert_allclose([far.mean, far.std], [whole.mean, whole.std], rtol=0.08)
    with pytest.raises(gs.GaussureError, match="until must be"):
        gp.contrast(X, {0: (0, 1)}, until=-1)
    with pytest.raises(gs.GaussureError, match="until is for lifetimes"):
        held("Gaussian").fit(X, life).contrast(X, {0: (0, 1)}, until=1)


def test_a_rough_kernel_does_not_take_the_scatter_of_censored_rows():
    random = np.random.default_rng(1)
    X = random.normal(size=(100, 4))
    y = X[:, 0] / 2 + 2 * random.normal(size=100)
    gp = gs.GPRegressor(average=False).fit(X, y.clip(max=0.5), censored=y > 0.5)
    assert gp.likelihood_.variance == pytest.approx(4, rel=0.45)
