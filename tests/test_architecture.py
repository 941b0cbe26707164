"""Imports run from the command line to the flows, the tasks and the engine."""

import ast
import re
import subprocess
import sys

import pytest

from halengine.estimation import resolve
from tests.conftest import ROOT
from tests.point.studies import linear_world, run

PREFECT_LAYER = ("halengine.flows", "halengine.tasks", "prefect")
FORBIDDEN = {
    "halengine": (*PREFECT_LAYER, "validation", "benchmarks"),
    "tasks": ("halengine.flows", "halengine.cli", "validation", "benchmarks"),
    "flows": ("halengine.cli", "validation", "benchmarks"),
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize("package", FORBIDDEN)
def test_no_package_imports_one_above_it(package):
    paths = [path for path in (ROOT / package).rglob("*.py") if path.parent.name != "cli"]
    assert paths
    assert not [
        (path.name, name) for path in paths for name in imported(path) if name.startswith(FORBIDDEN[package])
    ]


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("from halengine import analyze", {"prefect", "duckdb", "matplotlib", "sklearn"}),
        ("import halengine.cli.app", {"prefect", "numba", "pandas"}),
    ],
)
def test_an_entry_point_loads_only_what_it_needs(statement, absent):
    program = f"{statement}; import sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not absent & set(loaded.split())


def test_the_manuals_new_estimator_needs_only_its_registration(monkeypatch, tmp_path):
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    module = {"__name__": __name__}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], module)
    monkeypatch.setattr(resolve, "ESTIMATORS", (*resolve.ESTIMATORS, module["LinearTmle"]))

    results = run(
        linear_world(), {"estimator": "linear_tmle", "by": "z"}, {"fluctuation": "linear", "by": "z"}
    )
    new, built_in = results.estimates[:2], results.estimates[2:4]
    assert new.upper.tolist() == built_in.upper.tolist()
    results.report(tmp_path / "report.html")
    assert "linear_tmle" in (tmp_path / "report.html").read_text(encoding="utf-8")
