"""What is drawn is what the model predicts."""

import io
import warnings

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from matplotlib.figure import Figure

import gaussure as gs
from gaussure import plot

random = np.random.default_rng(0)
X = random.uniform(-3, 3, (120, 3))
y = 2 * np.sin(X[:, 0]) + 0.3 * X[:, 1] + 0.1 * random.normal(size=120)
LINE = X[:, :1]


def held(X, y, kernel="RBF(1.5, variance=2)", method="Exact", noise=0.01, **settings):
    likelihood = f"Gaussian({noise})"
    return gs.GPRegressor(kernel, method, likelihood, optimize=False, **settings).fit(X, y)


def new():
    return Figure().subplots()


def band(ax):
    """The lower and upper edge of the shading, from left to right."""
    corners = pd.DataFrame(ax.collections[0].get_paths()[0].vertices).groupby(0)[1]
    return corners.min().to_numpy(), corners.max().to_numpy()


def names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def close(drawn, expected):
    np.testing.assert_allclose(drawn, expected, rtol=1e-7, atol=1e-9)


@pytest.fixture(scope="module")
def gp():
    return held(X, y, "RBF([1.5, 6, 50], variance=2)")


@pytest.fixture(scope="module")
def shop():
    """A table with every kind of column, and gaps."""
    random = np.random.default_rng(1)
    table = pd.DataFrame(
        {
            "day": pd.date_range("2024-03-01", periods=90, tz="Europe/Paris"),
            "price": random.uniform(1, 5, 90),
            "town": random.choice(["Ayr", "Ely", "Rye"], 90, p=[0.2, 0.5, 0.3]),
            "sale": random.random(90) < 0.3,
            "flat": 1.0,
        }
    )
    sold = 3 * (table.town == "Rye") - table.price + table.sale + 0.1 * random.normal(size=90)
    table.loc[::11, "price"] = np.nan
    table.loc[::13, "town"] = None
    return gs.GPRegressor(optimize=False).fit(table, sold.rename("sold")), table, sold


@pytest.mark.parametrize("latent", [False, True])
@pytest.mark.parametrize("transform", ["none", "log"])
def test_fit_draws_the_mean_and_the_interval(latent, transform):
    gp = held(LINE, y + 5, target_transform=transform)
    ax = plot.fit(gp, LINE, y + 5, extend=(0.1, 0.5), level=0.8, latent=latent, ax=new())
    grid, mean = ax.lines[0].get_data()
    close(grid[[0, -1]], [LINE.min() - 0.1 * np.ptp(LINE), LINE.max() + 0.5 * np.ptp(LINE)])
    close(mean, gp.predict_distribution(grid[:, None], latent=latent).mean)
    close(band(ax), gp.predict_interval(grid[:, None], 0.8, latent=latent))
    close(ax.collections[1].get_offsets(), np.c_[LINE, y + 5])


def test_fit_holds_other_columns_at_typical_values_and_keeps_to_local_midnights(shop):
    gp, table, _ = shop
    grid, mean = plot.fit(gp, table, extend=0.1, ax=new()).lines[0].get_data()
    days = pd.date_range("2024-03-01", periods=99, tz="Europe/Paris")
    assert np.array_equal(grid, days.tz_localize(None))
    price = table.price.quantile(0.5, "higher")
    close(
        mean, gp.predict(pd.DataFrame({"day": days, "price": price, "town": "Ely", "sale": False}))
    )


def test_monthly_rows_are_extended_in_months():
    table = pd.DataFrame({"month": pd.date_range("2020-01-01", periods=41, freq="MS")})
    gp = gs.GPRegressor(optimize=False).fit(table, y[:41])
    ax = plot.fit(gp, table, y[:41], extend=0.25, ax=new())
    assert np.array_equal(ax.lines[0].get_xdata(), pd.date_range("2020", periods=51, freq="MS"))
    close(ax.collections[1].get_offsets()[:, 0], dates.date2num(table.month))


def test_draws_are_the_models_functions_for_the_chosen_target():
    gp = held(LINE, pd.DataFrame({"up": y, "down": -y}))
    ax = plot.draws(gp, LINE, count=3, random_state=4, target="down", ax=new())
    expected = gp.sample_functions(3, random_state=4)(ax.lines[0].get_xdata()[:, None])
    close([line.get_ydata() for line in ax.lines], expected[..., 1])
    assert ax.get_ylabel() == "down"
    with pytest.raises(gs.GaussureError, match="choose with target="):
        plot.draws(gp, LINE)


@pytest.mark.parametrize("show", ["mean", "std"])
def test_surface_maps_each_cell(gp, show):
    mesh = plot.surface(gp, X, columns=(1, 0), show=show, ax=new()).collections[0]
    corners = mesh.get_coordinates()
    across, up = ((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2).T
    rows = np.c_[up, across, np.full(len(up), np.sort(X[:, 2])[60])]
    close(mesh.get_array().ravel(), getattr(gp.predict_distribution(np.asarray(rows)), show))


@pytest.mark.parametrize("conformal", [False, True])
def test_calibration_is_the_coverage_of_predict_interval(conformal):
    both, weight = np.c_[y, y**2], np.linspace(0.5, 2, 50)
    gp = held(X[:40], both[:40])
    if conformal:
        gp.calibrate(X[40:70], both[40:70])
    ax = plot.calibration(gp, X[70:], both[70:], sample_weight=weight, target=1, ax=new())
    levels, shares = ax.lines[0].get_data()
    assert levels[-1] == (0.95 if conformal else 0.99)
    for level, share in zip(levels, shares, strict=True):
        lower, upper = gp.predict_interval(X[70:], level, sample_weight=weight)
        assert share == gs.metrics.coverage(both[70:, 1], lower[:, 1], upper[:, 1])


def test_residuals_mark_rows_outside_and_skip_rows_with_no_target(gp):
    spoilt = np.r_[np.nan, 50.0, gp.predict(X[2:]) + 0.01]
    inside, outside = plot.residuals(gp, X, spoilt, column=2, ax=new()).collections
    close(inside.get_offsets(), np.c_[X[2:, 2], np.full(118, 0.01)])
    close(outside.get_offsets(), [[X[1, 2], 50 - gp.predict(X[1:2])[0]]])


def test_effect_of_a_number_follows_the_columns_that_move_with_it():
    """Where the second column is near the first, the slope of their product is the first."""
    random = np.random.default_rng(0)
    rows = random.uniform(0, 2, (300, 1)) + [0, 0.01] * random.normal(size=(300, 2))
    free = random.uniform(0, 2, (40, 2))
    gp = gs.GPRegressor("Polynomial(2)", "Exact", "Gaussian(1e-6)", optimize=False)
    ax = plot.effect(gp.fit(free, free.prod(1)), rows, 0, ax=new())
    grid, mean = ax.lines[0].get_data()
    np.testing.assert_allclose(mean, (grid**2 + np.mean(rows[:, 0] ** 2)) / 2, atol=0.04)


def test_effect_of_a_category_and_of_a_boolean(shop):
    gp, table, _ = shop
    for name, levels in {
        "town": {"Ayr": "Ayr", "Ely": "Ely", "Rye": "Rye", "(missing)": None},
        "sale": {"True": True, "False": False},
    }.items():
        ax = plot.effect(gp, table, name, ax=new())
        assert set(names(ax)) == set(levels)
        expected = [gp.predict(table.assign(**{name: levels[n]})).mean() for n in names(ax)]
        close(ax.lines[0].get_xdata(), expected)


def test_importance_is_the_rise_in_mae(gp):
    ax = plot.importance(gp, X, y, ax=new())
    assert names(ax) == ["column 0", "column 1", "column 2"]
    # A shuffle gives each row another row's term of the sum, and leaves it its own noise.
    terms = np.array([2 * np.sin(X[:, 0]), 0.3 * X[:, 1], 0 * X[:, 2]])
    noise = y - terms.sum(0)
    after = np.abs((terms + noise)[:, :, None] - terms[:, None]).mean((1, 2))
    rises = [bar.get_width() for bar in ax.patches]
    assert rises == pytest.approx(after - np.abs(noise).mean(), rel=0.1, abs=0.01)


@pytest.mark.parametrize("dim", [1, 2, 4])
def test_latent_shows_the_embedding(dim):
    gp = held(X, y, f"Deep(RBF(), dim={dim})")
    points, z = plot.latent(gp, X, y, ax=new()).collections[0], gp.embed(X)
    if dim == 4:
        close(np.linalg.norm(points.get_offsets(), axis=0), np.linalg.svdvals(z - z.mean(0))[:2])
    else:
        close(points.get_offsets(), np.c_[z, y][:, :2])
    if dim > 1:
        close(points.get_array(), y)


@pytest.mark.parametrize("method", ["Mercer", "Inducing", "Fourier"])
def test_certificate_is_what_a_fit_at_each_rank_gives(method):
    rows, noise = (LINE, y + 5), {"sample_weight": np.arange(120) % 3, "noise_variance": 0.02}
    settings = {"optimize": False, "target_transform": "log", "mean": "linear"}
    fits = [
        gs.GPRegressor("RBF(0.7)", f"{method}(rank={r})", "Gaussian(0.01)", **settings).fit(
            *rows, **noise
        )
        for r in (4, 8)
    ]
    curve, star = plot.certificate(fits[1], *rows, ranks=[8, 4], **noise, ax=new()).lines
    expected = [[gp.certificate_.rank, gp.certificate_.kl_per_row] for gp in fits]
    close(curve.get_xydata(), expected)
    close(star.get_xydata(), expected[1:])


def test_a_large_table_is_sampled_the_same_way_each_time(gp):
    many = np.tile(X, (100, 1)), np.tile(y, 100)
    first, second = (plot.residuals(gp, *many, ax=new()).collections for _ in range(2))
    assert sum(len(each.get_offsets()) for each in first) == 3000
    close(first[0].get_offsets(), second[0].get_offsets())


def test_a_place_counts_the_columns_that_are_left_out():
    gp = held(X, y, column_types={0: "ignore"})
    assert set(names(plot.importance(gp, X, y, ax=new()))) == {"column 1", "column 2"}
    close(plot.residuals(gp, X, gp.predict(X), column=2, ax=new()).dataLim.x1, X[:, 2].max())


def test_large_numbers_get_short_ticks():
    ax = plot.fit(held(LINE * 1e5, y), LINE * 1e5, ax=new())
    assert {"−200k", "0", "200k"} <= {label.get_text() for label in ax.get_xticklabels()}


def test_names_stay_text():
    odd = [r"$\bad{ and $", "价格 \U0010fffd\0", "start" + "x" * 500 + "end"]
    table = pd.DataFrame(X, columns=odd)
    gp = held(table, pd.Series(y, name="$_$"))
    along, bars = Figure(layout="constrained").subplots(2)
    plot.surface(gp, table, columns=odd[:2], ax=along)
    plot.importance(gp, table, y, ax=bars)
    with warnings.catch_warnings(action="error"):
        along.figure.savefig(io.BytesIO(), format="png")
    assert along.get_xlabel() == odd[0]
    assert {odd[0], "startxxxxxxxxx…xxxxend"} <= set(names(bars))


def test_with_no_axes_pyplot_holds_the_figure_and_no_setting_changes(gp):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    before = dict(mpl.rcParams)
    ax = plot.residuals(gp, X, y)
    assert pyplot.gca() is ax
    pyplot.close(ax.figure)
    assert dict(mpl.rcParams) == before


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda gp, X, y: plot.fit(gp, X, column="town"), "no order to draw along"),
        (lambda gp, X, y: plot.fit(gp, X, column="cost"), "no column 'cost'"),
        (lambda gp, X, y: plot.fit(gp, X, extend=-1), "extend must be"),
        (lambda gp, X, y: plot.fit(gp, X, level=95), "level must be"),
        (lambda gp, X, y: plot.fit(gs.GPRegressor(), X), "not fitted"),
        (lambda gp, X, y: plot.fit(X, y), "needs a fitted GPRegressor"),
        (lambda gp, X, y: plot.effect(gp, X, "flat"), "leaves out column 'flat'"),
        (lambda gp, X, y: plot.effect(gp, X.assign(price=np.nan), "price"), "empty in X"),
        (lambda gp, X, y: plot.surface(gp, X, columns="price"), "two different columns"),
        (lambda gp, X, y: plot.residuals(gp, X, y * np.nan), "No row has"),
        (lambda gp, X, y: plot.latent(gp, X), "no network"),
        (lambda gp, X, y: plot.certificate(gp, X, y, method="Exact"), "no rank to vary"),
    ],
)
def test_mistakes_are_named(shop, draw, message):
    with pytest.raises(gs.GaussureError, match=message):
        draw(*shop)


def test_neighbors_have_effects_and_draws():
    gp = held(X, y, method="Neighbors")
    assert np.isfinite(band(plot.effect(gp, X[:5], 0, ax=new()))).all()
    assert plot.draws(gp, X, column=0, ax=new()).lines
    with pytest.raises(gs.GaussureError, match="no certificate"):
        plot.certificate(held(X, y, method="Neighbors(4, objective='loo')"), X, y)
    with pytest.raises(gs.GaussureError, match="choose with column="):
        plot.fit(gp, X)
