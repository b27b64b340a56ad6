"""Torch is imported only where it is used, so that xdist starts its workers without waiting."""

import functools
import gc
import shlex
import sys

import hypothesis
import pytest
import typer

from gaussure import GaussureError
from gaussure._cli.app import main

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--device", help='the torch device that "auto" means in this process')


def pytest_configure(config):
    """A patch for the whole run, so that it also reaches shared fixtures and doctests."""
    if config.getoption("numprocesses", None) and not hasattr(config, "workerinput"):
        return  # This process runs no test.
    gc.disable()  # until the tests are collected, since imports leave little garbage
    from simulated_gpu import backend

    from gaussure._core import devices

    chosen = config.getoption("device")
    if chosen in (None, "cpu", backend.NAME):  # Torch would put it in the place of a real GPU.
        backend.register()
    if chosen:
        patch = pytest.MonkeyPatch()
        try:
            devices.resolve(chosen)
        except GaussureError as error:
            raise pytest.UsageError(error) from None
        patch.setattr(devices, "automatic", lambda: chosen)
        config.add_cleanup(patch.undo)


def pytest_collection_finish():
    """The imported libraries live to the end, so the garbage collector need not scan them."""
    gc.freeze()
    gc.set_threshold(200_000)
    gc.enable()


@pytest.fixture(scope="module", autouse=True)
def small_averages(request):
    """A few members take the same paths as many, so only the tests of their accuracy have more."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name not in ("auto", "inference"):
            patch.setattr("gaussure._inference.averaging._MOST", 3)
            patch.setattr("gaussure._inference.series.fitter._MEMBERS", 6)
            patch.setattr("gaussure._inference.series.fitter._MEMBERS_WITH_SITES", 4)
        yield


@pytest.fixture
def by_formula(monkeypatch):
    """`loo` gives a network's or a stack's cavities, as a fit uses them, and fits nothing again."""
    monkeypatch.setattr("gaussure._models.model.Model.has_networks", False)


@pytest.fixture
def no_witness(monkeypatch):
    """For tests that read no certificate of a basis, whose witness may cost more than the fit."""
    monkeypatch.setattr("gaussure.methods._bounds.witness_for", lambda *_, **__: None)


@pytest.fixture
def gpu():
    """The name of the simulated device."""
    import torch
    from simulated_gpu import backend

    if not hasattr(torch, backend.NAME):
        pytest.skip("a real device is being tested")
    return backend.NAME


build_parser_once = functools.cache(typer.main.get_command)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a line of gaussure's arguments in this process and an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(typer.main, "get_command", build_parser_once)

    def call(line, status=0):
        monkeypatch.setattr(sys, "argv", ["gaussure", *shlex.split(line)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return call
