"""The command line, from files to predictions."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, LeaveOneGroupOut, TimeSeriesSplit
from support import Net, held, table

import gaussure as gs
from gaussure._core.run import Run

X, y, _ = table(160)
FRAME = pd.DataFrame({"id": [f"{i:03}" for i in range(160)], "a": X[:, 0], "b": X[:, 1], "y": y})
FIT = "fit train.csv --target Y --drop id -o model"
PROGRAM = [sys.executable, "-m", "gaussure"]


@pytest.fixture
def run(command):
    """Runs a command in a folder that has train.csv, test.parquet and a model."""
    FRAME[:120].to_csv("train.csv", index=False)
    FRAME[120:].to_parquet("test.parquet")
    held("RBF", "Mercer(30)").fit(FRAME[["a", "b"]][:120], FRAME["y"][:120]).save("model")
    return command


def test_fit_predict_and_evaluate_agree_with_python(run):
    assert run(FIT).out == "This is the exact GP, computed with no approximation.\n"
    gp = gs.GPRegressor().fit(X[:120], y[:120])
    printed = run("predict model test.parquet --keep ID --level 0.5").out
    result = pd.read_csv(io.StringIO(printed), dtype={"id": str})
    assert list(result) == ["id", "mean", "std", "lower", "upper"]
    assert list(result["id"]) == list(FRAME["id"][120:])
    expected = [*gp.predict(X[120:], return_std=True), *gp.predict_interval(X[120:], 0.5)]
    np.testing.assert_allclose(result.iloc[:, 1:].T, expected, atol=1e-9)

    scores = json.loads(run("evaluate model test.parquet --json").out)
    assert list(scores) == ["rmse", "mae", "nlpd", "crps", "coverage"]
    assert scores["nlpd"] == pytest.approx(
        gs.metrics.nlpd(y[120:], gp.predict_distribution(X[120:]))
    )


def test_several_files_a_tolerance_and_inspect(run):
    sentence = run(f"{FIT} test.parquet --kernel rbf --method mercer --tolerance 1e-3").out.strip()
    assert "meets the tolerance of 0.001, and a typical mean" in sentence
    assert sentence in run("inspect model").out
    summary = json.loads(run("inspect model --json").out)
    assert (summary["rows"], summary["columns"], summary["target"]) == (160, ["a", "b"], "y")
    assert (summary["written_by"], summary["holds_training_rows"]) == (gs.__version__, False)
    assert summary["certificate"]["kl"] == gs.load("model").certificate_.kl


@pytest.mark.filterwarnings("default")
def test_a_missed_tolerance_is_a_warning(run):
    assert "Warning: At rank 2" in run(f"{FIT} --method Inducing(2) --tolerance 1e-9").err


def test_inspect_needs_no_code_of_the_users(run):
    held(gs.kernels.Deep(network=Net()), "Exact").fit(X, y).save("own")
    assert "network=Net" in run("inspect own").out
    assert "custom=" in run("predict own train.csv", status=2).err


def test_calibrate(run):
    expected = gs.load("model").calibrate(X[120:], y[120:]).predict_interval(X[:120])
    run("calibrate model test.parquet")
    run("predict model train.csv -o out.parquet")
    np.testing.assert_allclose(pd.read_parquet("out.parquet")[["lower", "upper"]].T, expected)


def read(printed):
    return pd.read_csv(io.StringIO(printed.out))


def test_a_file_as_people_save_it_gives_the_same_model(run, monkeypatch):
    frame = FRAME[:60].assign(
        kind=["p", "q", "é"] * 20, day=pd.date_range("2020-01-01", periods=60)
    )
    frame.loc[3, "a"] = frame.loc[5, "y"] = np.nan
    frame.to_csv("clean.csv", index=False)
    saved = frame.to_csv(
        index=False,
        sep=";",
        decimal=",",
        na_rep="N/A",
        date_format="%d/%m/%Y",
        lineterminator="\r\n",
    )
    Path("saved.csv").write_bytes(f"\ufeffSales 2020\r\n\r\n{saved};;;;;\r\n".encode())
    expected = gs.GPRegressor("RBF", optimize=False).fit(frame.drop(columns="y"), frame["y"])
    for name in "clean.csv", "saved.csv":
        err = run(f"fit {name} --target Y --kernel RBF --no-optimize -o m").err
        assert "Skipped 1 row with no target." in err
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(name).read_bytes())))
        result = read(run("predict m -"))
        np.testing.assert_allclose(result[["mean", "std"]].T, expected.predict(frame, True))
    assert "kind (category), day (date)" in run("inspect m").out


def test_types_weights_known_errors_and_several_targets_agree_with_python(run):
    frame = FRAME[:40].assign(id=[1, 2] * 20, w=[1, 3] * 20, e=0.2, z=-FRAME["y"])
    frame.to_csv("t.csv", index=False)
    flags = "--weight W --noise-std e"
    run(f"fit t.csv --target y --target z --type ID=category {flags} --no-optimize -o m")
    noise = {"sample_weight": frame["w"], "noise_variance": 0.04}
    gp = gs.GPRegressor(optimize=False, column_types={"id": "category"})
    gp.fit(frame[["id", "a", "b"]], frame[["y", "z"]], **noise)
    for extra, arguments in (flags, noise), ("--latent", {"latent": True}):
        result = read(run(f"predict m t.csv {extra}"))
        mean, std = gp.predict(frame, True, **arguments)
        np.testing.assert_allclose(result[["y_mean", "z_mean", "y_std", "z_std"]], np.c_[mean, std])
    scores = json.loads(run("evaluate m t.csv --json").out)
    assert scores["z"]["rmse"] == pytest.approx(gs.metrics.rmse(frame["z"], mean[:, 1]))


def test_a_forecast_has_future_dates_and_seasons_and_follows_an_update(run):
    months = pd.date_range("2010-01-01", periods=72, freq="MS")
    truth = 50 + np.arange(72) / 4 + 8.0 * (months.month == 12) + 3 * np.sin(months.month / 2)
    frame = pd.DataFrame({"month": months.strftime("%Y-%m"), "sales": truth + 0.1 * X[:72, 0]})
    frame[:48].to_csv("past.csv", index=False)
    frame[48:60].to_csv("more.csv", index=False)
    run("fit past.csv --target sales -o m")
    result = read(run("predict m --horizon 24"))
    assert list(result["month"]) == list(months[48:].strftime("%Y-%m-%d"))
    np.testing.assert_allclose(result["mean"], truth[48:], atol=1.5)
    run("update m more.csv")
    later = read(run("predict m --horizon 12"))
    assert list(later["month"]) == list(result["month"][12:])
    assert (later["std"] < result["std"][12:].to_numpy()).all()
    assert "thousands of years" in run("predict m --horizon 999999", status=2).err


def test_update_equals_partial_fit(run):
    expected = gs.load("model").partial_fit(X[120:], y[120:])
    assert run("update model test.parquet -o new").out == f"{expected.certificate_}\n"
    np.testing.assert_allclose(gs.load("new").predict(X), expected.predict(X))


@pytest.mark.parametrize(
    ("flags", "splitter"),
    [
        ("--folds 3", KFold(3, shuffle=True, random_state=0)),
        ("--group g --folds 4", LeaveOneGroupOut()),
        ("--forward t --folds 3", TimeSeriesSplit(3)),
    ],
)
def test_cross_validation_agrees_with_scikit_learns_splits(run, flags, splitter):
    frame = FRAME.assign(g=list("pqrs") * 40, t=pd.date_range("2020-01-01", periods=160))
    frame[:: -1 if "forward" in flags else 1].to_csv("all.csv", index=False)
    errors = [
        held("RBF", "Mercer(30)").fit(X[train], y[train]).predict(X[test]) - y[test]
        for train, test in splitter.split(X, groups=frame["g"] if "group" in flags else None)
    ]
    scores = json.loads(run(f"evaluate model all.csv --json {flags}").out)
    assert scores["mae"] == pytest.approx(np.abs(np.concatenate(errors)).mean(), rel=1e-3)


def test_report(run):
    run("report model test.parquet -o page.html")
    assert "model on test.parquet" in Path("page.html").read_text("utf-8")


def test_kept_text_cannot_become_a_formula(run):
    Path("new.csv").write_text("a,b,=note\n0,0,=1+1\n0,0,-2.5\n0,0,@x\n")
    run("predict model new.csv --keep =note -o out.csv")
    first = [line.split(",")[0] for line in Path("out.csv").read_text().splitlines()]
    assert first == ["'=note", "'=1+1", "-2.5", "'@x"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit train.csv --target price -o model", "no column 'price'"),
        ("fit train.csv --target y --drop idd -o model", "no column 'idd'"),
        ("fit absent.csv --target y -o model", "No such file"),
        ("fit empty.csv --target y -o model", "is empty"),
        ("fit stray.csv --target y -o model", "Column 'a' has 'big' in data row 2"),
        (f"{FIT} --type a", "COL=KIND"),
        (f"{FIT} --type a=word", "must be one of"),
        (f"{FIT} --weight a", "Column 'a' is empty or negative in data row"),
        (f"{FIT} --target y", "named twice"),
        (f"{FIT} --noise-std a --noise-variance a", "not both"),
        ("predict model", "either DATA"),
        ("predict model train.csv --horizon 3", "either DATA"),
        ("predict model --horizon 3 --keep x", "--keep does not apply"),
        ("report model train.csv -o report.pdf", "name an .html file"),
        ("predict model --horizon 3", "one column of dates"),
        ("evaluate model train.csv --folds 1", "--folds must be"),
        ("evaluate model test.parquet --folds 50", "at least 50 rows"),
        ("report model train.csv -o train.csv", "also an input"),
        ("update model train.csv -o train.csv", "also an input"),
        ("update model gaps.csv", "no column 'b'"),
        (f"{FIT} --kernel RFB", "Unknown name 'RFB'"),
        (f"{FIT} --kernel Matern --method Mercer", "RBF kernel only"),
        (f"{FIT} --drop a --drop b", "no column left"),
        ("fit train.csv --target y -o train.csv", "also an input"),
        ("fit train.csv --target y -o absent/model", "does not exist"),
        ("predict model gaps.csv", "no column 'b'"),
        ("predict model train.csv -o model", "also an input"),
        ("predict model train.csv --level 95", "level must be"),
        ("predict cut train.csv", "cut off"),
        ("inspect train.csv", "not a gaussure model"),
        ("calibrate model test.parquet --level 0.99", "at least 99 calibration rows"),
    ],
)
def test_a_mistake_gets_one_line_and_loses_nothing(run, line, cause):
    Path("empty.csv").touch()
    Path("gaps.csv").write_text("a,y\n1,2\n,3\n")
    Path("stray.csv").write_text("a,y\n1,2\nbig,3\n4,5\n")
    Path("cut").write_bytes(Path("model").read_bytes()[:-9])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    out, err = run(line, status=2)
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_interrupted_fit_leaves_the_model_file(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = Path("model").read_bytes()
    monkeypatch.setattr(Run, "log", interrupt)
    run(FIT, status=130)
    assert Path("model").read_bytes() == before


def test_a_bar_with_the_time_left_appears_only_on_a_terminal(run, monkeypatch):
    assert "Training" not in run(FIT).err
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    out, err = run(FIT)
    assert "Training" in err
    assert "left" in err.partition("Fitted")[0]
    assert "\x1b" not in out


def test_a_closed_pipe_ends_quietly(run):
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [*PROGRAM, "predict", "model", "train.csv"]
    assert subprocess.run(command, stdout=write_end, stderr=subprocess.PIPE).stderr == b""
    os.close(write_end)


def test_help_does_not_load_torch():
    command = [sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "predict" in done.stdout
    assert "torch" not in done.stderr


def test_demo(run, monkeypatch):
    monkeypatch.setattr("gaussure._cli.commands.demo._TOY_TRAINING_ROWS", 600)
    out = run("demo").out
    assert out.count("rmse") == 2
    assert "meets the tolerance" in out
    assert matplotlib.image.imread("gaussure-demo.png").std() > 0.05


def test_exact_bounds_and_simulations(command):
    x = np.linspace(0, 6, 50)
    pd.DataFrame({"x": x, "y": np.sin(x)}).to_csv("map.csv", index=False)
    command("fit map.csv --target y --method Neighbors(3) --no-average -o m")
    command("predict m map.csv --exact-bounds -o p.csv")
    gp, rows = gs.load("m"), pd.read_csv("p.csv")
    ends = *gp.exact_mean_bounds(x[:, None]), *gp.exact_std_bounds(x[:, None])
    np.testing.assert_allclose(rows.filter(like="exact_").T, ends, atol=1e-12)
    command("simulate m map.csv --count 3 --seed 4 --keep x -o s.csv")
    draws = pd.read_csv("s.csv")
    assert list(draws) == ["x", "draw_1", "draw_2", "draw_3"]
    np.testing.assert_allclose(draws.T[1:], gp.sample_functions(3, random_state=4)(x[:, None]))
    assert "--count" in command("simulate m map.csv --count 0", status=2).err
