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
from support import Net, held, table

import gaussure as gs
from gaussure._cli.app import main
from gaussure._training.watch import Watch

X, y, _ = table(160)
FRAME = pd.DataFrame({"id": [f"{i:03}" for i in range(160)], "a": X[:, 0], "b": X[:, 1], "y": y})
FIT = "fit train.csv --target Y --drop id -o model"
PROGRAM = [sys.executable, "-m", "gaussure"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that has train.csv, test.parquet and a model."""
    monkeypatch.chdir(tmp_path)
    FRAME[:120].to_csv("train.csv", index=False)
    FRAME[120:].to_parquet("test.parquet")
    held("RBF", "Mercer(30)").fit(FRAME[["a", "b"]][:120], FRAME["y"][:120]).save("model")

    def call(line, status=0):
        monkeypatch.setattr(sys, "argv", ["gaussure", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return call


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
    assert scores["nlpd"] == pytest.approx(gs.metrics.nlpd(y[120:], *expected[:2]))


def test_several_files_a_tolerance_and_inspect(run):
    sentence = run(f"{FIT} test.parquet --kernel rbf --method mercer --tolerance 1e-3").out.strip()
    assert sentence.endswith("meets the tolerance of 0.001.")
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
        ("fit gaps.csv --target y -o model", "missing value"),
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
    monkeypatch.setattr(Watch, "log", interrupt)
    run(FIT, status=130)
    assert Path("model").read_bytes() == before


def test_a_bar_with_the_time_left_appears_only_on_a_terminal(run, monkeypatch):
    assert "left" not in run(FIT).err
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    out, err = run(FIT)
    assert "Training" in err
    assert "left" in err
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


def test_demo(run):
    out = run("demo").out
    assert out.count("rmse") == 2
    assert "meets the tolerance" in out
    assert matplotlib.image.imread("gaussure-demo.png").std() > 0.05
