"""Files that are read in pieces, by one process or by two."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import streamed
from hypothesis import given, settings
from hypothesis import strategies as st
from streamed import DEEP, HELD, answers, frame

import gaussure as gs
from gaussure._inference.schedule import Schedule
from gaussure._tables.read import formats, source
from gaussure._tables.read.origin import Reading

DATA, TEST = frame(20_000), frame(200, 1)
ROUGH = {"kernel": "Matern(0.5)", "likelihood": "Gaussian", "training": "Training(6)"}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    DATA.to_csv(folder / "one.csv", index=False)
    for name, cut in ("even", 10_000), ("uneven", 300):
        DATA[:cut].to_parquet(folder / f"{name}-0.parquet")
        DATA[cut:].to_parquet(folder / f"{name}-1.parquet")
    return folder


@pytest.fixture(autouse=True)
def files(originals, tmp_path, monkeypatch):
    for limit in streamed.LIMITS:
        monkeypatch.setattr(*limit)
    monkeypatch.chdir(shutil.copytree(originals, tmp_path, dirs_exist_ok=True))


@pytest.mark.parametrize("method", ["Fourier(40)", "Basis(degree=3)"])
def test_streamed_rows_give_the_posterior_of_one_fit(method):
    given = (
        HELD
        | {"method": method, "mean": "zero"}
        | ({"kernel": "Linear(1)"} if "B" in method else {})
    )
    whole = gs.GPRegressor(**given).fit(DATA[["a", "b"]], DATA["y"])
    for pattern in "one.csv", "uneven-*.parquet":
        gp = gs.GPRegressor(**given).fit_files(pattern, target="Y")
        np.testing.assert_allclose(gp.predict(TEST, True), whole.predict(TEST, True), atol=1e-8)
        assert gp.log_evidence_ == pytest.approx(whole.log_evidence_, rel=1e-9)
        assert gp.certificate_.rows == 20_000
        assert gp.certificate_.kl == pytest.approx(whole.certificate_.kl, rel=0.01)


def test_a_small_file_is_fitted_as_its_table_is():
    DATA[::200].assign(w=2.0, note="x").to_csv("small.csv", index=False)
    gp = gs.GPRegressor("RBF").fit_files(Path("small.csv"), "y", drop="note", sample_weight="w")
    same = gs.GPRegressor("RBF").fit(DATA[["a", "b"]][::200], DATA["y"][::200], sample_weight=2.0)
    np.testing.assert_allclose(gp.predict(TEST), same.predict(TEST), atol=1e-6)
    with pytest.raises(gs.GaussureError, match="No file matches"):
        gp.fit_files("absent/*.csv", "y")


@pytest.mark.parametrize("likelihood", ["auto", "VaryingNoise(StudentT())"])
def test_a_sorted_file_trains_a_network_and_its_noise(likelihood):
    gp = gs.GPRegressor(likelihood=likelihood, **DEEP).fit_files("one.csv", "y")
    assert gs.metrics.rmse(TEST["y"], gp.predict(TEST)) < 0.115
    assert 0.9 < gs.metrics.coverage(TEST["y"], *gp.predict_interval(TEST)) < 0.99
    assert (repr(gp.method_), gp.certificate_.rows) == ("Fourier(rank=40)", 20_000)


def test_a_network_trains_on_streamed_rows_with_gaps():
    DATA.assign(b=DATA["b"].where(DATA.index % 50 > 0)).to_csv("gaps.csv", index=False)
    gp = gs.GPRegressor(**DEEP).fit_files("gaps.csv", "y")
    assert gs.metrics.rmse(TEST["y"], gp.predict(TEST)) < 0.12
    assert gp.certificate_.rows == 20_000


def test_a_rough_series_gets_neighbours_on_every_row(monkeypatch):
    monkeypatch.setattr(source, "WIDEST_ROWS", 4000)
    walk = np.random.default_rng(0).normal(size=8000).cumsum()
    rough = pd.DataFrame({"t": np.arange(8000.0) ** 1.01, "y": walk})
    test = np.arange(8000) % 20 == 7
    rough[~test].assign(note="n" * 20).to_csv("rough.csv", index=False)
    gp = gs.GPRegressor(**ROUGH).fit_files("rough.csv", "y", drop="note")
    # Between two known steps of a random walk the best error is √½.
    assert gs.metrics.rmse(walk[test], gp.predict(rough[test])) < 0.78
    assert gp.certificate_.rows == 7600


def test_a_streamed_table_gets_a_stack_whose_leader_has_every_row(monkeypatch):
    monkeypatch.setattr(source, "WIDEST_ROWS", 3000)
    X = np.random.default_rng(0).random((9000, 4))
    y = np.sin(6 * X[:, 0]) + (X[:, 1] > 0.5) + 0.3 * X[:, 2] * np.sin(1e6 * X[:, 3])
    rows = pd.DataFrame(X).add_prefix("x").assign(y=y)
    rows[:8000].to_csv("rows.csv", index=False)
    gp = gs.GPRegressor(training="Training(20)").fit_files("rows.csv", "y")
    leader, *others = (member.certificate_.rows for member in gp.members_)
    assert leader == 8000 > 2 * max(others)
    assert gs.metrics.rmse(y[8000:], gp.predict(rows[8000:])) < 0.15
    assert 0.92 < gs.metrics.coverage(y[8000:], *gp.predict_interval(rows[8000:])) < 0.98


def test_the_sample_is_bounded_in_bytes_even_with_no_time_for_a_stack(monkeypatch):
    monkeypatch.setattr(source, "WIDEST_BYTES", 2 * 2**20)
    X = np.random.default_rng(0).random((9000, 4))
    pd.DataFrame(X).add_prefix("x").assign(y=np.sin(9 * X).sum(1)).to_csv("rows.csv", index=False)
    gp = gs.GPRegressor(time_limit=0.3).fit_files("rows.csv", "y")
    assert gp.certificate_.rows == 9000
    assert not isinstance(gp.method_, gs.methods.Neighbors)


def test_a_smooth_map_streams_every_row(monkeypatch):
    monkeypatch.setattr(source, "WIDEST_ROWS", 4000)
    gp = gs.GPRegressor("RBF", likelihood="Gaussian").fit_files("one.csv", "y")
    assert (type(gp.method_).__name__, gp.certificate_.rows) == ("Inducing", 20_000)
    assert gs.metrics.rmse(TEST["y"], gp.predict(TEST)) < 0.11


def test_raw_columns_are_read_alike_in_every_piece(command):
    """The first pieces have no day past the 12th, so alone they would not show the date order."""
    when = pd.Timestamp("2020-03-01") + pd.to_timedelta(np.arange(20_000), "min")
    raw = DATA.assign(when=when, kind=np.where(DATA["b"] > 0, "up\nhill", None))
    raw.loc[::50, "y"] = raw.loc[::70, "b"] = np.nan
    raw.to_csv("raw.csv", index=False, date_format="%d/%m/%Y %H:%M", sep=";", decimal=",")
    err = command("fit raw.csv --target y --method Fourier(20) --no-optimize -o m").err
    assert "Skipped 400 rows" in err
    assert "Fitted 19,600 rows" in err
    gp = gs.load("m")
    assert gp._fitted_state.schema.columns[2].future(1)[0].as_py() == when[-1] + pd.Timedelta(
        "1min"
    )

    written = pd.read_csv(io.StringIO(command("predict m raw.csv --keep a").out))
    command("predict m raw.csv -o out.parquet")
    for result in written, pd.read_parquet("out.parquet"):
        np.testing.assert_allclose(result[["mean", "std"]].T, gp.predict(raw, True), atol=1e-9)
    scores, known = json.loads(command("evaluate m raw.csv --json").out), raw.dropna(subset="y")
    assert scores["rmse"] == pytest.approx(gs.metrics.rmse(known["y"], gp.predict(known)))


@pytest.mark.parametrize("row", range(17_000, 17_004))
def test_a_stray_word_is_named_by_its_row_whether_sampled_or_not(row):
    DATA.astype({"b": object}).replace(DATA["b"][row], "oops").to_csv("bad.csv", index=False)
    with pytest.raises(gs.GaussureError, match=f"'oops' in data row {row + 1:,} of bad.csv"):
        gs.GPRegressor(method="Fourier(4)", **HELD).fit_files("bad.csv", "y")


@settings(max_examples=30, suppress_health_check=["function_scoped_fixture"])
@given(
    st.lists(
        st.sampled_from(["a", "", "b\nc", 'say "x"', "d,e", "é\n\n"]), min_size=1, max_size=60
    ),
    st.integers(40, 200),
)
def test_pieces_of_text_add_up_to_the_file(monkeypatch, cells, size):
    monkeypatch.setattr(formats, "PIECE_BYTES", size)
    pd.DataFrame({"text": cells, "n": range(len(cells))}).to_csv("t.csv", index=False)
    pieces = [table for table, _ in formats.read_pieces(Path("t.csv"), Reading(separator=","), ())]
    assert pa.concat_tables(pieces)["text"].to_pylist() == cells


def test_two_processes_give_the_posterior_of_one():
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    done = subprocess.run(
        [*launch, "--nproc-per-node=2", streamed.__file__],
        env=os.environ
        | {
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        },
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    first, second = (json.loads(Path(f"{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    assert gs.metrics.rmse(TEST["y"], first.pop("deep")[:200]) < 0.115
    assert first.pop("parted")[-1] == 20_000
    for pattern, result in first.items():
        alone = gs.GPRegressor(method="Mercer(40)", **HELD).fit_files(pattern, "y")
        np.testing.assert_allclose(result, answers(alone), atol=1e-8, rtol=1e-8)
    assert done.stderr.count("Fitted 20,000 rows") == 1
    assert gs.load("m").certificate_.rows == 20_000


def test_a_stray_world_size_is_named(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.delenv("RANK", raising=False)
    with pytest.raises(gs.GaussureError, match="RANK is not set"):
        gs.GPRegressor().fit_files("one.csv", "y")


@pytest.mark.parametrize(("rows", "processes", "times"), [(2e6, 2, 2), (2e6, 32, 4), (2e4, 2, 1)])
def test_processes_share_out_the_steps_of_a_long_training(rows, processes, times):
    alone = Schedule.of(gs.Training(), int(rows), 50)
    spread = alone.spread(processes)
    assert spread.batch_size == times * alone.batch_size
    assert spread.steps == pytest.approx(alone.steps / times, abs=1)
    assert spread.steps * spread.weight_decay == pytest.approx(
        alone.steps * alone.weight_decay, 0.01
    )


def line():
    return gs.GPRegressor("Linear", "Basis", "Gaussian(0.01)", optimize=False)


def test_every_level_is_kept_however_rare():
    kind = np.array(["usual"] * len(DATA), object)
    kind[[5, 9000, 19_990]] = "p", "q", "r"
    rare = DATA.assign(kind=kind, y=DATA["b"] + 5 * (kind == "q"))
    rare.to_parquet("rare.parquet")
    gp = line().fit_files("rare.parquet", "y")
    assert gp._fitted_state.schema.columns[2].levels == ("usual", "p", "q", "r")
    assert gp.certificate_.rows == len(DATA)
    assert gp.predict(rare[kind != "usual"]) == pytest.approx(rare["y"][kind != "usual"], abs=0.1)


@pytest.mark.parametrize("change", ["replace", "append", "remove"])
def test_a_file_that_changes_between_passes_is_an_error(monkeypatch, change):
    def changed(self, *_, usual=source.Source.between, **options):
        if change == "append":
            DATA[:9].to_csv("one.csv", mode="a", header=False, index=False)
        elif change == "replace":
            DATA[::-1].to_csv("one.csv", index=False)
        else:
            os.remove("one.csv")
        return usual(self, *_, **options)

    monkeypatch.setattr(source.Source, "between", changed)
    with pytest.raises(gs.GaussureError, match=r"one.csv changed while"):
        line().fit_files("one.csv", "y")


@pytest.mark.parametrize("row", [0, 9000, 20_000])
def test_a_total_is_found_wherever_it_stands_in_a_streamed_file(row):
    rows = DATA.abs().round(2)
    pd.concat([rows[:row], rows.sum().to_frame().T, rows[row:]]).to_csv("t.csv", index=False)
    with pytest.raises(gs.GaussureError, match=f"data row {row + 1:,} of t.csv, which is a total"):
        line().fit_files("t.csv", "y")
    assert line().fit_files("t.csv", "y", totals="drop").certificate_.rows == 20_000


def test_units_footnotes_codes_and_other_columns_of_streamed_files():
    DATA[:1].assign(more=1).to_csv("two.csv", index=False)
    head, body = (
        DATA.replace(DATA["b"][[7, 15_000]].values, -999).to_csv(index=False).split("\n", 1)
    )
    Path("one.csv").write_text(f"{head}\nm,s,kg\n{body}\nSource: us\n")
    with pytest.raises(gs.GaussureError, match="--missing -999"):
        line().fit_files(["one.csv", "two.csv"], "y")
    gp = line().fit_files(["one.csv", "two.csv"], "y", missing=-999)
    assert gp.certificate_.rows == 20_001
    assert [note.split("'")[1] for note in gp.notes_] == ["more", "m s kg", "Source: us"]


@pytest.mark.parametrize("likelihood", ["Poisson", "Binomial"])
def test_streamed_counts_are_near_those_of_one_fit(likelihood):
    trials = np.random.default_rng(0).integers(1, 9, len(DATA))
    counts = np.random.default_rng(1).binomial(trials, 1 / (1 + np.exp(-DATA["y"])))
    DATA.assign(y=counts, trials=trials).to_csv("counts.csv", index=False)
    given = HELD | {"method": "Fourier(40)", "likelihood": likelihood}
    whole = gs.GPRegressor(**given).fit(DATA[["a", "b"]], counts, exposure=trials)
    gp = gs.GPRegressor(**given).fit_files("counts.csv", "y", exposure="trials")
    assert (gp._fitted_state.digest, gp.certificate_.rows) == (None, 20_000)
    mean, std = whole.predict(TEST, True, latent=True)
    assert np.abs((gp.predict(TEST, latent=True) - mean) / std).mean() < 0.3
    np.testing.assert_allclose(gp.predict(TEST, True, latent=True)[1], std, rtol=0.2)


def test_copies_in_a_stream_count_once():
    once = frame(3000)
    pd.concat([once] * 4, ignore_index=True).to_csv("copies.csv", index=False)
    settings = {"kernel": "RBF", "method": "Inducing(40)", "average": False}
    whole = gs.GPRegressor(**settings).fit(once[["a", "b"]], once["y"])
    gp = gs.GPRegressor(**settings).fit_files("copies.csv", "y")
    assert gp.certificate_.rows == 3000
    assert "Left out 9,000 rows that copied another, target and all." in gp.notes_
    found, expected = (model.predict(TEST, True, latent=True)[1] for model in (gp, whole))
    assert np.median(found / expected) == pytest.approx(1, abs=0.1)


def test_a_rough_series_keeps_one_of_its_copied_rows(monkeypatch):
    monkeypatch.setattr(source, "WIDEST_ROWS", 5000)
    random = np.random.default_rng(0)
    walk = random.normal(size=4500).cumsum() + random.normal(size=4500)
    once = pd.DataFrame({"a": np.sort(random.random(4500)), "y": walk})
    pd.concat([once] * 2, ignore_index=True).to_csv("copies.csv", index=False)
    gp = gs.GPRegressor(**ROUGH).fit_files("copies.csv", "y")
    assert gp._state.fits[0].lead.posterior.grows
    assert gp.certificate_.rows == 4500
    assert 0.7 < gp.likelihood_.variance < 2


def test_a_streamed_fit_checks_new_rows():
    gp = gs.GPRegressor(**HELD | {"method": "Fourier(40)"}).fit_files("one.csv", target="y")
    assert gp.check(TEST) == []
    assert [finding.column for finding in gp.check(TEST.assign(b=100 * TEST["b"]))] == ["b"]


def test_a_skewed_target_gets_a_log_scale_that_a_stray_refund_does_not_stop(monkeypatch):
    monkeypatch.setattr(source, "WIDEST_ROWS", 0)
    skewed = DATA.assign(y=np.exp(2 * DATA["y"]))
    skewed.loc[len(DATA) - 1, "y"] = -5  # The sample does not draw this row.
    skewed.to_csv("skewed.csv", index=False)
    gp = gs.GPRegressor(training="Training(3, 512)").fit_files("skewed.csv", "y")
    assert gp.target_transform_ == "log"
    assert gp.certificate_.rows == len(DATA)
    assert "Moved the target of 1 row" in gp.notes_[-1]
    assert gs.metrics.rmse(TEST["y"], np.log(gp.predict(TEST)) / 2) < 0.15
    with pytest.raises(gs.GaussureError, match="needs every target above zero"):
        gs.GPRegressor(**HELD, method="Fourier(20)", target_transform="log").fit_files(
            "skewed.csv", "y"
        )


@pytest.mark.parametrize("last", [0, -5])
def test_a_streamed_target_stops_at_zero_unless_some_row_is_negative(monkeypatch, last):
    monkeypatch.setattr(source, "WIDEST_ROWS", 0)
    monkeypatch.setattr(source, "SAMPLE_ROWS", 500)
    monkeypatch.setattr(source, "LEAST_SAMPLE", 500)
    amounts = DATA.assign(y=DATA["y"].abs().round(1))
    amounts.loc[15_000, "y"] = last  # The sample does not draw this row.
    amounts.to_csv("amounts.csv", index=False)
    gp = gs.GPRegressor(training="Training(1, 512)").fit_files("amounts.csv", "y")
    assert gp.certificate_.rows == len(DATA)
    assert np.sign(gp.predict_interval(TEST)[0].min()) == np.sign(last)
