"""A step's key depends on the code that the step can reach, and on no other."""

import ast

import pytest

from halengine.cohort.build import build_cohort
from halengine.pipeline import code
from halengine.pipeline.plan import make_plan
from halengine.spec.study import Study
from tests.flows.studies import SETTINGS, patients

FAR_FROM_ANY_STEP = ("report", "cli", "store", "audit", "query", "refresh", "flows", "tasks")


def keys():
    for cached in (code.reachable, code._digest_of, code._imported_by):
        cached.cache_clear()
    study = Study.parse(SETTINGS)
    return {job.label: job.key for job in make_plan(study, build_cohort(study, {"data": patients(60)})).jobs}


@pytest.fixture
def rekeyed(monkeypatch):
    """The steps whose keys change when a comment is added to every file in these folders."""

    def edit(*folders):
        before, source = keys(), code.engine_source()
        edited = [name for name in source if name.split("/")[1] in folders]
        assert {name.split("/")[1] for name in edited} == set(folders)
        for name in edited:
            monkeypatch.setitem(source, name, source[name] + "# reworded\n")
        return {label for label, key in keys().items() if key != before[label]}

    yield edit
    monkeypatch.undo()
    keys()


def test_rewording_the_report_or_the_plumbing_refits_nothing(rekeyed):
    assert rekeyed(*FAR_FROM_ANY_STEP) == set()


def test_an_edit_to_the_solver_refits_but_keeps_the_baseline(rekeyed):
    changed = rekeyed("hal")
    assert {"outcome y", "propensity arm = 1", "report"} <= changed
    assert "baseline table" not in changed


def test_an_edit_to_inference_keeps_the_fits(rekeyed):
    changed = rekeyed("inference")
    assert "target ate_cv_tmle" in changed
    assert not {"outcome y", "propensity arm = 1"} & changed


def test_every_import_that_a_parser_finds_is_followed():
    for file, text in code.engine_source().items():
        named = set()
        for node in ast.walk(ast.parse(text)) if file.endswith(".py") else ():
            if isinstance(node, ast.Import):
                named |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                named |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        assert set(map(code._file_of, named)) - {None} <= set(code._imported_by(file)), file
