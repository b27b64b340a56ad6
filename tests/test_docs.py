"""Every example in the README and the manual runs."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples(page, capsys):
    exec("\n".join(blocks(page, "python")), {"__name__": "__main__"})
    assert capsys.readouterr().out


def test_command_line_examples(command):
    """In this process, since each new one would take seconds to load torch."""
    script = "\n".join(blocks(ROOT / "docs" / "command-line.md", "sh"))
    setup, *lines = script.split("\ngaussure ")
    exec(shlex.split(setup)[2], {})
    assert re.search(r"calibration rows +92", "".join(command(line).out for line in lines))


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda p: p.name)
def test_examples_draw_the_manuals_pictures(script, monkeypatch):
    monkeypatch.setattr(sys, "argv", [script.name])
    runpy.run_path(str(script))
    drawn = {path.name for path in Path().glob("*.png")}
    assert drawn
    assert drawn <= {path.name for path in ROOT.glob("docs/images/*")}


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_benchmark_page_is_made_from_the_files_of_results():
    everything = runpy.run_path(str(ROOT / "benchmarks" / "everything.py"))
    page = (ROOT / "docs" / "benchmarks.md").read_text("utf-8")
    assert page == everything["filled"](page)
    for command in everything["RUNS"].values():
        assert f"*From `{command}`" in page
