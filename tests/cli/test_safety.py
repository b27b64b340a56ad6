"""Commands and calls that change a model or a file lose nothing."""

import contextlib
import os
import stat
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import make
from support import held

import gaussure as gs
from gaussure._cli import outputs
from gaussure._cli.commands.change import update_model
from gaussure._cli.flags import Job
from gaussure._estimators.sketch import RowKeys, Sketch


def frame(rows, seed=0):
    random = np.random.default_rng(seed)
    a, shop = random.uniform(0, 6, rows).round(3), random.integers(40, size=rows)
    y = 100 + 20 * np.sin(a) + shop / 4 + random.normal(0, 2, rows)
    a[::11] = np.nan
    return pd.DataFrame({"a": a, "shop": [f"s{i}" for i in shop], "y": y.round(2)})


FIT = "fit train.csv --target y --kernel RBF --method Exact -o m.gaussure"
SAVED = {}  # the bytes of the model, once a test has fitted it


@pytest.fixture
def model(command):
    frame(150).to_csv("train.csv", index=False)
    path = Path("m.gaussure")
    if not SAVED:
        assert "holds training rows" in command(FIT).err
        SAVED[path] = path.read_bytes()
    path.write_bytes(SAVED[path])
    return path


def rows_in(path):
    return gs.load(path).certificate_.rows


def test_a_model_that_holds_no_rows_is_not_said_to(command, model):
    assert "holds" not in command("fit train.csv --target y --method Fourier(8) -o m.gaussure").err


def test_updates_take_turns(model):
    for seed in 1, 2:
        frame(10 * seed, seed).to_csv(f"{seed}.csv", index=False)
    jobs = [Job(model, [Path(f"{seed}.csv")]) for seed in (1, 2)]
    options = {"force": False, "output": model}
    with outputs.lock_model(model):  # Both begin while a third command has the model.
        threads = [
            threading.Thread(target=update_model, args=[job], kwargs=options) for job in jobs
        ]
        for thread in threads:
            thread.start()
        threads[0].join(0.3)
        assert rows_in(model) == 150
    for thread in threads:
        thread.join()
    assert rows_in(model) == 180


@pytest.mark.parametrize("verb", ["update", "calibrate"])
def test_rows_that_have_joined_are_refused_unless_forced(command, model, verb):
    frame(3, 1).to_csv("few.csv", index=False)
    frame(3, 1)[::-1].to_parquet("few.parquet")
    pd.concat([frame(150)[60:], frame(60, 2)]).sample(frac=1).to_csv("mixed.csv", index=False)
    command("update m.gaussure few.csv")
    before = model.read_bytes()
    for name in "few.parquet", "train.csv", "mixed.csv":
        assert "already joined" in command(f"{verb} m.gaussure {name}", 2).err
    assert model.read_bytes() == before
    command(f"{verb} m.gaussure mixed.csv --force")
    assert model.read_bytes() != before


@pytest.mark.parametrize("verb", ["update", "calibrate"])
@pytest.mark.parametrize(("factor", "share"), [(100, 1), (0.01, 1), (2.2, 1), (1000, 0.1)])
def test_rows_in_a_wrong_unit_are_refused_unless_forced(command, model, verb, factor, share):
    rows = frame(60, 1)
    rows.to_csv("right.csv", index=False)
    rows.loc[: 60 * share, "y"] *= factor
    rows.to_csv("wrong.csv", index=False)
    assert "'y' is far from" in command(f"{verb} m.gaussure wrong.csv", 2).err
    command(f"{verb} m.gaussure wrong.csv --force -o other.gaussure")
    command(f"{verb} m.gaussure right.csv")


@pytest.mark.parametrize("classes", [False, True])
def test_calibrating_on_some_training_rows_is_refused_after_loading(tmp_path, classes):
    rows = frame(300)
    X, y = rows[["a", "shop"]], rows.y > 105 if classes else rows.y
    kind = gs.GPClassifier if classes else gs.GPRegressor
    kind("RBF", "Fourier(8)", optimize=False).fit(X[:200], y[:200]).save(tmp_path / "model")
    gp, some = gs.load(tmp_path / "model"), np.random.default_rng(0).permutation(200)[:60]
    with pytest.raises(gs.GaussureError, match="too sure"):
        gp.calibrate(X.iloc[some], y.iloc[some])
    gp.calibrate(X[200:], y[200:])


def test_a_file_with_no_sketch_knows_its_whole_training_table():
    X, y, _ = make.table("exact")
    with pytest.raises(gs.GaussureError, match="these very targets"):
        gs.load(make.HERE / "exact-1.gaussure").calibrate(X[:40], y[:40])


@settings(max_examples=60)
@given(st.integers(0, 999), st.integers(20, 3000), st.sampled_from([3, 50, 2000, 10**9]))
def test_a_tables_own_duplicates_are_no_overlap(seed, rows, levels):
    cells = (levels * np.random.default_rng(seed).random((rows + 500, 1)) ** 3).round()
    first, *later = np.array_split(cells[:rows], 1 + seed % 7)
    sketch = Sketch.of(keys := keys_of(first)).keep_hashes(keys)
    for part in later:
        sketch = sketch.add(keys_of(part))
    assert sketch.find_repeat(keys_of(cells[rows:])) is None
    assert sketch._with(hashes=None).find_repeat(keys_of(cells[rows:])) is None


def keys_of(cells):
    return RowKeys.of(cells, cells)


def test_a_sketch_is_small_and_cannot_show_one_row():
    cells = np.random.default_rng(0).normal(size=(1_100_000, 1))
    others = keys_of(cells[-100_000:]).hashes
    for rows in 100, 1_000_000:
        (bloom,) = (sketch := Sketch.of(keys_of(cells[:rows]))).filters
        assert bloom.planes.numel() <= min(4 * rows, 2**16)
        assert (bloom.counts()[bloom._places(others)] > 0).mean() > 0.05
        assert sketch.find_repeat(keys_of(cells[: min(rows, 2000) - 1]))


@pytest.mark.parametrize(
    ("line", "victim"),
    [
        ("predict m.gaussure train.csv", "other.gaussure"),
        ("predict m.gaussure train.csv", "model.csv"),
        ("predict m.gaussure train.csv", "script.py"),
        ("fit train.csv --target y", "test.csv"),
        ("update m.gaussure train.csv", "test.csv"),
        ("report m.gaussure train.csv", "model.html"),
        ("demo", "model.png"),
    ],
)
def test_an_output_never_replaces_a_file_of_another_kind(command, model, line, victim):
    content = b"a,y\n1,2\n" if victim in ("test.csv", "script.py") else model.read_bytes()
    Path(victim).write_bytes(content)
    assert "would replace" in command(f"{line} -o {victim}", 2).err
    assert Path(victim).read_bytes() == content


def test_predictions_replace_predictions_under_any_name(command, model):
    for name in "out.dat", "out.dat", "out.parquet", "out.parquet":
        command(f"predict m.gaussure train.csv -o {name}")
    assert len(pd.read_parquet("out.parquet")) == len(pd.read_csv("out.dat")) == 150


def test_a_draft_is_never_more_readable_than_its_target(tmp_path, monkeypatch):
    gp, modes = held("RBF", "Exact").fit([[0], [1]], [1, 2]), []
    gp.save(path := tmp_path / "model")
    path.chmod(0o640)
    monkeypatch.setattr(os, "fsync", lambda file: modes.append(os.fstat(file).st_mode))
    gp.save(path)
    assert [stat.S_IMODE(mode) for mode in (*modes, path.stat().st_mode)] == [0o600, 0o640]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="There is no full device.")
@pytest.mark.parametrize("line", ["predict m.gaussure train.csv", "inspect m.gaussure"])
def test_a_full_stdout_gets_one_line(command, model, line):
    with open("/dev/full", "w") as full, contextlib.redirect_stdout(full):
        assert command(line, 2).err == "Error: Cannot write the output: No space left on device.\n"
