"""Imports run flows -> tasks -> halengine."""

import ast
import subprocess
import sys

import pytest

from tests.conftest import ROOT

FORBIDDEN = {
    "halengine": {"tasks", "flows", "prefect", "prefect_dask", "duckdb", "validation", "benchmarks"},
    "tasks": {"flows", "validation", "benchmarks"},
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize("package", FORBIDDEN)
def test_no_package_imports_one_above_it(package):
    paths = list((ROOT / package).rglob("*.py"))
    assert paths
    assert not [
        (path.name, name)
        for path in paths
        for name in imported(path)
        if name.split(".")[0] in FORBIDDEN[package]
    ]


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("from halengine import analyze", {"prefect", "duckdb", "matplotlib", "sklearn"}),
        ("import flows.cli", {"prefect", "numba", "pandas"}),
    ],
)
def test_an_entry_point_loads_only_what_it_needs(statement, absent):
    program = f"{statement}; import sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not absent & set(loaded.split())
