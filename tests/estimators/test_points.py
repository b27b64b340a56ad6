"""The point process, against known intensities, plain geometry and Poisson regression."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from matplotlib.path import Path as Outline
from scipy import stats
from scipy.optimize import minimize
from scipy.spatial import ConvexHull

import gaussure as gs
from gaussure._estimators.points.axes import Coordinates
from gaussure._estimators.points.mesh import Mesh
from gaussure._estimators.points.window import Window

SQUARE = [(0, 1), (0, 1)]
ELL = [(0, 0), (1, 0), (1, 0.5), (0.5, 0.5), (0.5, 1), (0, 1)]
FEW = np.random.default_rng(0).random((60, 2)) ** 1.5
TICKS = np.linspace(0, 1, 5)


def thinned(intensity, top, window, seed=0):
    random, (low, high) = np.random.default_rng(seed), np.transpose(window)
    X = random.uniform(low, high, (random.poisson(top * np.prod(high - low)), len(low)))
    return X[top * random.random(len(X)) < intensity(X)]


def midpoints(count):
    ticks = (np.arange(count) + 0.5) / count
    return np.stack(np.meshgrid(ticks, ticks), -1).reshape(-1, 2)


def quick(kernel="Matern(lengthscale=0.4, variance=0.5)", method="auto", cells=48):
    return gs.GPPointProcess(kernel, method, cells=cells, optimize=False)


def hill(X):
    return 100 + 1500 * np.exp(-((X - 0.35) ** 2).sum(1) / 0.08)


def east(X):
    return X[:, 0]


@pytest.fixture(scope="module")
def gp():
    return gs.GPPointProcess(cells=200).fit(thinned(hill, 1600, SQUARE), SQUARE)


def test_a_known_intensity_in_time_is_recovered_with_bands_that_cover_it():
    def wave(X):
        return 40 * np.exp(np.sin(X[:, 0]))

    grid, covered = np.linspace(0, 10, 101)[:, None], []
    for seed in range(3):
        gp = gs.GPPointProcess(cells=100).fit(thinned(wave, 110, [(0, 10)], seed), (0, 10))
        lower, upper = gp.predict_interval(grid)
        covered.append((lower < wave(grid)) & (wave(grid) < upper))
        assert np.abs(gp.predict(grid) - wave(grid)).mean() < 0.18 * wave(grid).mean()
        assert np.median(upper / lower) < 2
    assert np.mean(covered) > 0.9


def test_a_known_intensity_in_space_is_recovered_with_bands_that_cover_it(gp):
    grid = midpoints(20)
    lower, upper = gp.predict_interval(grid)
    assert np.mean((lower < hill(grid)) & (hill(grid) < upper)) > 0.9
    assert np.abs(gp.predict(grid) - hill(grid)).mean() < 0.18 * hill(grid).mean()
    assert gp.certificate_.kind == "none"
    assert "normal noise" in gp.certificate_.reason


def test_counts_and_scores_are_integrals_of_the_prediction(gp):
    grid, other = midpoints(80), thinned(hill, 1600, SQUARE, 1)
    mean, inside = gp.predict(grid), Outline(ELL).contains_points(grid)
    assert gp.expected_count(ELL) == pytest.approx((mean * inside).mean(), rel=3e-3)
    total, std = gp.expected_count(return_std=True)
    assert std == pytest.approx(total**0.5, rel=0.1)  # A Poisson total is known that well.
    assert gp.score(other) == pytest.approx(np.log(gp.predict(other)).sum() - mean.mean(), abs=1)
    assert gp.score([]) == pytest.approx(-total)


def test_simulated_counts_vary_as_the_posterior_says():
    gp = quick(cells=24).fit(FEW[Outline(ELL).contains_points(FEW)], ELL)
    patterns = [gp.simulate(random_state=seed) for seed in range(150)]
    (mean, std), counts = gp.expected_count(return_std=True), [*map(len, patterns)]
    assert Outline(ELL).contains_points(np.concatenate(patterns)).all()
    assert np.mean(counts) == pytest.approx(mean, rel=0.05)
    assert np.var(counts) == pytest.approx(mean + std**2, rel=0.3)
    corner = np.mean([(own < 0.25).all(1).sum() for own in patterns])
    assert corner == pytest.approx(gp.expected_count([(0, 0.25)] * 2), rel=0.1)
    np.testing.assert_array_equal(gp.simulate(), patterns[0])


@pytest.mark.parametrize("method", ["Exact", "Inducing(20)", "Fourier(20)", "Mercer(10)"])
def test_with_no_field_an_effect_is_that_of_poisson_regression(method):
    points = thinned(lambda X: 200 * np.exp(2 * X[:, 0]), 1500, SQUARE)
    x = (np.arange(1000) + 0.5) / 1000
    loss = lambda w: np.exp(w[0] + w[1] * x).mean() - (w[0] + w[1] * points[:, 0]).sum()  # noqa: E731
    slope = minimize(loss, [5, 0]).x[1]
    spread = np.cov(x, aweights=np.exp(slope * x))
    gp = quick("RBF(lengthscale=1, variance=1e-6)", method, 200).fit(points, SQUARE, east)
    assert gp.effects_["east"] == pytest.approx((slope, (len(points) * spread) ** -0.5), rel=0.03)


def test_functions_rasters_and_tables_agree():
    def height(X):
        return X[:, 0] - 2 * X[:, 1]

    places = np.random.default_rng(0).random((4000, 2))
    lattice = midpoints(40)[::-1]
    forms = [
        {"x": TICKS, "y": TICKS[::-1], "height": TICKS - 2 * TICKS[::-1, None]},
        *(
            pd.DataFrame({"Y": X[:, 1], "x": X[:, 0], "height": height(X)})
            for X in (lattice, places)
        ),
    ]
    expected = quick().fit(FEW, SQUARE, height).predict(FEW)
    for form in forms:
        np.testing.assert_allclose(quick().fit(FEW, SQUARE, form).predict(FEW), expected, rtol=0.05)


def test_units_and_offsets_change_nothing():
    scale, offset = np.array([3e4, 0.02]), np.array([6e5, 5e3])
    plain = gs.GPPointProcess(cells=48).fit(FEW, SQUARE)
    moved = gs.GPPointProcess(cells=48).fit(FEW * scale + offset, np.c_[offset, offset + scale])
    again = moved.predict(FEW * scale + offset) * scale.prod()
    np.testing.assert_allclose(again, plain.predict(FEW), rtol=1e-3)
    plain.set_params(average=False).fit(FEW, SQUARE)
    pasted = quick(repr(plain.kernel_)).fit(FEW, SQUARE)
    np.testing.assert_allclose(pasted.predict(FEW), plain.predict(FEW), rtol=0.02)


def test_one_point_and_very_many():
    one = gs.GPPointProcess(cells=32).fit([[2.0, 1.0]], [(0, 10), (0, 4)])
    mean, std = one.expected_count(return_std=True)
    assert mean == pytest.approx(1)
    assert 0.7 < std < 2
    many = np.random.default_rng(0).beta(2, 2, 100_000)
    gp, grid = quick(cells=100).fit(many, (0, 1)), np.linspace(0.1, 0.9, 9)
    np.testing.assert_allclose(gp.predict(grid), 1e5 * stats.beta(2, 2).pdf(grid), rtol=0.05)
    some = many[:20_000]
    assert gp.score(some) == pytest.approx(np.log(gp.predict(some)).sum() - 1e5, abs=0.1)


def test_whole_days_are_no_peaks():
    days = np.datetime64("2024-01-01") + np.arange(10).repeat(200)
    gp = gs.GPPointProcess(cells=64).fit(days, ("2024-01-01", np.datetime64("2024-01-11")))
    np.testing.assert_allclose(gp.predict(["2024-01-05", "2024-01-05 12:00"]), 200, rtol=0.15)


def test_a_polygon_during_dates(tmp_path):
    table = pd.DataFrame(FEW[Outline(ELL).contains_points(FEW)], columns=["east", "north"])
    table["when"] = pd.date_range("2024-03-01", periods=len(table), freq="5h", tz="Europe/Paris")
    kernel = "RBF(0.5, columns=['east', 'north']) * RBF('7d', columns='when')"
    gp = quick(kernel).fit(table, [ELL, ("2024-03-01", "2024-03-21")])
    assert gp.expected_count([ELL, ("2024-03-01", "2024-03-21")]) == pytest.approx(len(table), 0.05)
    assert np.isfinite(gp.score(gp.simulate()))
    gp.save(tmp_path / "model")
    shuffled = table[["when", "north", "east"]]
    np.testing.assert_allclose(gs.load(tmp_path / "model").predict(shuffled), gp.predict(table))
    ax = gs.plot.intensity(gp, table, ax=Figure().subplots())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("east", "north")


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(4, 30), st.booleans())
def test_cells_fill_a_polygon_and_hold_its_points(seed, count, clockwise):
    random = np.random.default_rng(seed)
    angles = (np.arange(count) + 0.9 * random.random(count)) * 2 * np.pi / count
    star = np.c_[np.cos(angles), np.sin(angles)] * random.uniform(0.2, 1, (count, 1))
    area = sum(ConvexHull([(0, 0), star[k - 1], star[k]]).volume for k in range(count))
    X, axes = random.uniform(-1, 1, (300, 2)), Coordinates.of(star)
    window, inside = (
        Window.read(star[::-1] if clockwise else star, axes),
        Outline(star).contains_points(X),
    )
    np.testing.assert_array_equal(window.holds(window.to_unit(X)), inside)
    X = np.r_[X[inside], star]
    window.check(X, axes)
    mesh, cell = Mesh.of(window, X, 60, np.ones(2))
    assert mesh.pieces(2).volume.sum() == pytest.approx(area)
    low, high = mesh.boxes.numpy()[:, cell]
    assert ((low - 1e-6 <= window.to_unit(X)) & (window.to_unit(X) <= high + 1e-6)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"points": np.empty((0, 2))}, "pattern is empty"),
        ({"points": [[0.5, 0.5], [0.2, np.nan]]}, "'y' is missing .* index 1"),
        ({"points": [[0.5, np.inf]]}, "infinit"),
        ({"points": np.zeros((3, 4))}, "one to three coordinates"),
        ({"points": [[0.5, 0.5], [1.5, 0.5]]}, r"index 1 \(x = 1.5, y = 0.5\) is outside"),
        ({"points": [[0.9, 0.9]], "window": ELL}, "outside the window"),
        ({"points": [[0.5, 0.5]], "window": None}, "span no box"),
        ({"window": (0, 1)}, "2 coordinates the window is"),
        ({"window": [(0, 1), (1, 0)]}, "low to high"),
        ({"window": [(0, 1), (0, np.nan)]}, "finite number"),
        ({"window": [(0, 0), (1, 1), (1, 0), (0, 1)]}, "crosses"),
        ({"window": [(0, 0), (1, 1), (2, 2)]}, "no area"),
        ({"covariates": {"x": TICKS / 2, "y": TICKS, "h": np.eye(5)}}, "'h' does not cover"),
        ({"covariates": {"x": FEW[:, 0] / 9, "y": FEW[:, 1], "h": FEW[:, 0]}}, "does not cover"),
        ({"covariates": {"x": TICKS, "y": TICKS[1:], "h": np.eye(5, 4)}}, "transpose"),
        ({"covariates": {"h": np.eye(5)}}, "need coordinates"),
        ({"covariates": lambda X: X}, "must turn places"),
        ({"covariates": lambda X: np.ones(len(X))}, "same all over"),
        ({"covariates": np.eye(5)}, "must be a function"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(gs.GaussureError, match=message):
        quick().fit(**{"points": FEW, "window": SQUARE} | change)


@pytest.mark.parametrize("parts", [("auto", "Neighbors"), ("Deep(RBF())",), ("Matern", "Mercer")])
def test_a_pair_that_cannot_work_is_refused(parts):
    with pytest.raises(gs.GaussureError, match="use "):
        quick(*parts).fit(FEW, SQUARE)


def test_a_function_is_saved_by_name(tmp_path):
    gp = quick().fit(FEW, SQUARE, east)
    gp.save(tmp_path / "model")
    assert gs.load(tmp_path / "model", {"east": east}).effects_ == gp.effects_


PLAIN = "--kernel Matern(lengthscale=0.4) --no-optimize -o model"


def test_the_commands(command):
    name = "<b>$x$"
    table = pd.DataFrame(FEW / 2, columns=[name, "y"])
    table.assign(kind="oak").to_csv("trees.csv", index=False)
    pd.DataFrame(ELL, columns=[name, "y"]).to_csv("plot.csv", index=False)
    np.savez("land.npz", **{name: TICKS, "y": TICKS, "<i>wet": np.outer(TICKS, TICKS)})
    flags = f"--point {name} --point Y --window plot.csv --covariates land.npz --cells 64"
    command(f"fit trees.csv {flags} {PLAIN}")
    gp = gs.load("model")
    assert gp.cells == 64
    assert "a polygon of 6 corners" in command("inspect model").out
    command("predict model trees.csv --level 0.5 -o found.csv")
    np.testing.assert_allclose(
        pd.read_csv("found.csv").T, [*gp.predict(table, True), *gp.predict_interval(table, 0.5)]
    )
    scores = json.loads(command("evaluate model trees.csv --json").out)
    assert scores["log_likelihood"] == pytest.approx(gp.score(table))
    assert scores["uniform_log_likelihood"] == pytest.approx(60 * np.log(60 / 0.75) - 60)
    command("report model trees.csv --level 0.9")
    page = Path("report.html").read_text("utf-8")
    assert page.count("<img") == 2
    assert "&lt;i&gt;wet" in page
    assert name not in page


def test_the_window_flag(command):
    Path("calls.csv").write_text("when,id\n2024-01-02 10:00,1\n2024-01-05 11:30,2\n")
    fit = f"fit calls.csv --point when {PLAIN}"
    for window in ("2024-01-01:2024-01-09", "2024-01-01T00:00..2024-01-09 00:00"):
        command(f"{fit} --window '{window}'")
        scores = json.loads(command("evaluate model calls.csv --json").out)
        assert scores["uniform_log_likelihood"] == pytest.approx(2 * np.log(2 / 8) - 2)
    command("report model calls.csv")
    assert "<img" in Path("report.html").read_text("utf-8")
    for line, message in [
        (f"{fit} --window lost.csv", "neither a file"),
        (f"{fit} --window 0:9", "must be a date"),
        (f"{fit} --tolerance 0.1", "--tolerance does not apply"),
        ("predict model --horizon 3", "--horizon does not apply"),
        ("evaluate model calls.csv --folds 2", "--folds does not apply"),
        ("calibrate model calls.csv", "no targets"),
    ]:
        assert message in command(line, 2).err


def on_the_earth(count, longitudes=(-180, 180), latitudes=(-90, 90)):
    """Returns places that are even over a box of the sphere."""
    random = np.random.default_rng(0)
    sines = random.uniform(*np.sin(np.radians(latitudes)), count)
    east = (random.uniform(*longitudes, count) + 180) % 360 - 180
    return pd.DataFrame({"lon": east, "lat": np.degrees(np.arcsin(sines))})


def test_an_even_pattern_across_the_date_line_has_one_intensity_per_square_kilometre(tmp_path):
    points = on_the_earth(1500, (160, 200), (10, 80))
    quick("RBF(100, 0.5)").fit(points, [(160, -160), (10, 80)]).save(tmp_path / "m")
    gp = gs.load(tmp_path / "m")
    area = 6371**2 * np.radians(40) * np.ptp(np.sin(np.radians([10, 80])))
    places = pd.DataFrame({"lon": [-175, 185, 170], "lat": [20, 20, 70]})
    intensity = gp.predict(places)
    assert intensity[0] == pytest.approx(intensity[1])
    np.testing.assert_allclose(intensity, 1500 / area, rtol=0.15)
    east_of_it = gp.expected_count([(-180, -160), (10, 80)])
    assert east_of_it == pytest.approx((points.lon < 0).sum(), rel=0.08)
    assert gp.simulate()[:, 1].mean() == pytest.approx(points.lat.mean(), abs=2.5)
    with pytest.raises(gs.GaussureError, match="latitudes up to"):
        gp.expected_count([(160, 170), (10, 100)])


def test_the_globe_has_no_seam_at_the_date_line_or_the_pole():
    points = on_the_earth(500)
    points = points[(points.lon > 90) | (points.index % 6 == 0)]
    gp = gs.GPPointProcess(cells=64, average=False).fit(points, [(-180, 180), (-90, 90)])
    places = {"lon": [179.99, -179.99, 0, 120, 135, -45], "lat": [0, 0, 90, 90, 0, 0]}
    west, east, pole, same_pole, dense, sparse = gp.predict(places)
    assert (west, pole) == pytest.approx((east, same_pole), rel=0.01)
    assert dense > 2.5 * sparse
