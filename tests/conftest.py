import shlex
import sys

import hypothesis
import pytest

from gaussure._cli.app import main

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a line of gaussure's arguments in this process and an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        monkeypatch.setattr(sys, "argv", ["gaussure", *shlex.split(line)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return call
