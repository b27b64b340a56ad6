"""The benchmarks need peers and data that the tests lack, so only their imports are checked."""

import ast
from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parents[1] / "benchmarks").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_every_name_that_a_benchmark_imports_from_gaussure_exists(script):
    for node in ast.walk(ast.parse(script.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("gaussure"):
            names = [alias.name for alias in node.names]
            module = __import__(node.module, fromlist=names)
            assert [name for name in names if not hasattr(module, name)] == []
