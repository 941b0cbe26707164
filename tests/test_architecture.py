"""Imports run from the command line to the flows, the tasks and the engine."""

import ast
import re
import subprocess
import sys

import pytest

from halengine.estimation.catalogue import PARTS
from halengine.estimation.support import support_table
from halengine.pipeline.steps import Step
from halengine.spec.study import OUTCOME_TYPES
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


def test_no_step_is_more_than_three_classes_deep():
    def depth(kind):
        return max(
            (1 + depth(child) for child in kind.__subclasses__() if "halengine." in child.__module__),
            default=0,
        )

    assert depth(Step) == 3


def test_the_manuals_table_of_support_is_the_engines():
    assert support_table() in (ROOT / "docs" / "estimators.md").read_text(encoding="utf-8")


@pytest.fixture
def manuals_parts():
    """The manual's examples, each run as a module of its own and added to the catalogue."""
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    listed, types = list(PARTS), list(OUTCOME_TYPES)
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        module = {"__name__": __name__}
        exec(example, module)
        PARTS.append(module[re.search(r"^class (\w+)", example, re.MULTILINE)[1]])
    yield
    PARTS[:], OUTCOME_TYPES[:] = listed, types


@pytest.mark.usefixtures("manuals_parts")
def test_the_manuals_new_parts_need_only_their_registration(tmp_path):
    frame = linear_world().assign(y=lambda rows: rows.y * 6)
    new = run(
        frame,
        {"estimator": "linear_tmle", "population": "untreated", "by": "z"},
        outcome={"column": "y", "type": "percentage"},
    )
    mirrored = run(frame.assign(a=1 - frame.a), {"fluctuation": "linear", "estimand": "att", "by": "z"})
    assert new.estimates.estimate[:2].tolist() == pytest.approx(-mirrored.estimates.estimate[:2], abs=0.1)
    assert "percentage" in new.tables["methods"].text[0]
    new.report(tmp_path / "report.html")
    assert "linear update" in (tmp_path / "report.html").read_text(encoding="utf-8")
