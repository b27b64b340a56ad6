"""The benchmarks' downloader, against a server of the test's own."""

import functools
import gzip
import http.server
import runpy
import threading
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from scipy.io import savemat

main = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "download.py"))["main"]
ROWS = np.random.default_rng(0).normal(size=(30, 28))
FOLD = np.arange(30) % 10


@pytest.fixture
def download(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    site = tmp_path / "site"
    for name in "elevators", "protein", "3droad", "song", "buzz", "houseelectric":
        (site / name).mkdir(parents=True)
        parts = {"data": ROWS[:20], "data1": ROWS[20:]} if name == "song" else {"data": ROWS}
        for part, numbers in (parts | {"test_mask": np.eye(10)[FOLD]}).items():
            with gzip.open(site / name / f"{part}.csv.gz", "wt") as file:
                np.savetxt(file, numbers, delimiter=",")
    for part, numbers in ("sarcos_inv", ROWS[:25]), ("sarcos_inv_test", ROWS[25:]):
        savemat(site / f"{part}.mat", {part: numbers})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        source = f"http://127.0.0.1:{server.server_port}"
        yield lambda *more: main([str(tmp_path / "data"), "--source", source, *more])
        server.shutdown()


def test_all_seven_sets_arrive(download, tmp_path):
    download()
    paths = sorted((tmp_path / "data" / "uci").iterdir())
    assert len(paths) == 7
    for path in paths:
        table = pyarrow.parquet.read_table(path)
        last = 21 if path.stem == "sarcos" else 27
        assert table.column_names[-3:] == [f"x{last}", "y", "fold"]
        np.testing.assert_array_equal(table["y"], ROWS[:, last])
        assert sorted(table["fold"].to_pylist()) == sorted(FOLD)


@pytest.mark.parametrize("name", ["protein", "unknown"])
def test_a_failed_download_leaves_no_file(download, tmp_path, name):
    cut = tmp_path / "site" / "protein" / "data.csv.gz"
    cut.write_bytes(cut.read_bytes()[:500])
    with pytest.raises(SystemExit, match=f"Cannot download {name}"):
        download("--sets", name)
    assert not list((tmp_path / "data" / "uci").iterdir())
