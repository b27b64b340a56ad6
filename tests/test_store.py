"""The model file."""

import importlib
import json
import os
import pkgutil
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import safetensors.torch
import torch
from support import QUICK, Net, held, table

import gaussure as gs
from gaussure._estimators.saving import own_values
from gaussure._store import container
from gaussure.kernels import Deep

X, y, T = table()
HERE = Path(__file__).parent


@pytest.fixture
def path(tmp_path):
    held("RBF", "Mercer(10)").fit(X, y).save(tmp_path / "model.gaussure")
    return tmp_path / "model.gaussure"


@pytest.mark.parametrize("kind", runpy.run_path(str(HERE / "models" / "make.py"))["KINDS"])
@pytest.mark.parametrize("version", range(1, container.FORMAT + 1))
def test_saved_models_predict_as_they_did(kind, version):
    path = HERE / "models" / f"{kind}-{version}.gaussure"
    gp, expected = gs.load(path), json.loads(path.with_suffix(".json").read_text())
    rows = pa.table(expected["X"]) if isinstance(expected["X"], dict) else expected["X"]
    answers = [*gp.predict(rows, True), *gp.predict_interval(rows, 0.9)]
    np.testing.assert_allclose(answers, expected["answers"], rtol=1e-8)
    assert np.ravel(gp.certificate_)[0].kl == expected["kl"]


@pytest.mark.parametrize("kind", ["classes", "labels"])
@pytest.mark.parametrize("version", range(1, container.FORMAT + 1))
def test_saved_classifiers_predict_as_they_did(kind, version):
    path = HERE / "models" / f"{kind}-{version}.gaussure"
    gp, expected = gs.load(path), json.loads(path.with_suffix(".json").read_text())
    np.testing.assert_allclose(gp.predict_proba(expected["X"]), expected["chances"], rtol=1e-8)
    assert gp.predict(expected["X"]).tolist() == expected["predicted"]


def test_no_two_parts_of_a_model_share_a_name():
    for module in pkgutil.walk_packages(gs.__path__, "gaussure."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    names = Counter(kind.__name__ for kind in set(own_values()))
    assert names.most_common(1)[0][1] == 1, names.most_common(1)


def test_a_new_process_predicts_the_same(tmp_path):
    kernels = {"plain": "Matern", "deep": "Deep", "own": Deep(network=Net())}
    fits = {
        n: gs.GPRegressor(k, "Fourier(20)", training=QUICK).fit(X, y) for n, k in kernels.items()
    }
    for name, gp in fits.items():
        gp.save(tmp_path / name)
    script = f"""
import json, gaussure, support
models = [gaussure.load(name, custom={{"Net": support.Net()}}) for name in {list(fits)}]
print(json.dumps([[a.tolist() for a in gp.predict(support.table()[2], True)] for gp in models]))
"""
    environment = os.environ | {"PYTHONPATH": str(HERE)}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    expected = [gp.predict(T, True) for gp in fits.values()]
    np.testing.assert_allclose(json.loads(printed), expected, rtol=1e-9)


def test_a_users_network_must_be_supplied_and_match(tmp_path):
    gs.GPRegressor(Deep(network=Net()), training=QUICK).fit(X, y).save(tmp_path / "model")
    with pytest.raises(gs.GaussureError, match=r"custom=\{'Net'"):
        gs.load(tmp_path / "model")
    with pytest.raises(gs.GaussureError, match="does not fit the saved weights"):
        gs.load(tmp_path / "model", custom={"Net": Net(width=3)})


def test_a_file_cut_off_anywhere_is_refused(path):
    whole = path.read_bytes()
    for size in [0, 4, *range(8, len(whole), 397), len(whole) - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(gs.GaussureError, match="cut off"):
            gs.load(path)


def test_a_changed_byte_is_refused(path):
    whole = path.read_bytes()
    for place in range(3, len(whole), 101):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(gs.GaussureError):
            gs.load(path)


def test_other_files_and_newer_formats(path, monkeypatch):
    gp = gs.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT", 99)
        gp.save(path)
    with pytest.raises(gs.GaussureError, match="upgrade gaussure"):
        gs.load(path)
    safetensors.torch.save_file({"w": torch.zeros(1)}, path)
    with pytest.raises(gs.GaussureError, match="not a gaussure model"):
        gs.load(path)
    with pytest.raises(gs.GaussureError, match="No such file"):
        gs.load(path.with_name("absent"))


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_save_leaves_the_old_file(path, monkeypatch, error):
    before = path.read_bytes()

    def fail(_):
        raise error

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((KeyboardInterrupt, gs.GaussureError)):
        held("RBF", "Exact").fit(X, y).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_an_exact_model_is_saved_without_its_factor(tmp_path):
    held("RBF", "Exact").fit(*table(1000)[:2]).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 50_000
