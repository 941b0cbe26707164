import json
import subprocess
import sys
import threading
from functools import wraps

import docx
import pandas as pd
import pytest

import halengine as library
from halengine.store.parquet import open_store
from tests.flows.commands import Command, eventually, halengine
from tests.flows.studies import SETTINGS, Project, patients

pytestmark = pytest.mark.xdist_group("prefect")

OUTPUTS = {"report.html", "estimates.csv", "curves.csv", "findings.csv", "manifest.json"} | {
    f"table-{name}.csv" for name in ("baseline", "estimates", "arms", "sensitivity")
}
NUMBERS = ["estimate", "std_error", "lower", "upper", "p_value"]


def test_a_run_shows_named_tasks_and_gives_the_numbers_of_analyze(project, server):
    project.write(learners=None)
    printed = halengine(*project.run, "--jobs", 2).out
    expected = library.analyze(patients(300), **SETTINGS).estimates
    pd.testing.assert_frame_equal(project.estimates[NUMBERS], expected[NUMBERS], check_exact=True)
    assert set(project.outputs) == OUTPUTS
    assert "ate_cv_tmle" in printed

    steps = project.manifest["steps"]
    assert {"ingest", "fuse", "knots", "nuisance", "target", "report"} <= {step["stage"] for step in steps}
    assert not any(step["cached"] for step in steps)
    (flow_run,) = server.flow_runs(project)
    labels = sorted([*(step["label"] for step in steps), "publish"])
    eventually(lambda: sorted(task["name"] for task in server.task_runs(flow_run)) == labels)
    (artifact,) = server.find("artifacts", flow_runs={"id": {"any_": [flow_run["id"]]}})
    assert "ate_cv_tmle" in artifact["data"]


def test_a_stata_files_labels_reach_the_word_report_and_the_studys_own_refit_nothing(project):
    frame = patients(300).assign(ward=lambda rows: rows.index % 2 + 9 * (rows.index == 7))
    described = {"y": "Change in pain score", "age": "Age at entry", "arm": "Treatment"}
    coded = {"arm": {0: "Sham", 1: "Acupuncture"}, "ward": {0: "Medical", 1: "Surgical", 10: "Ada Byron"}}
    frame.to_stata(project.folder / "data.dta", variable_labels=described, value_labels=coded)
    keys = {"sources": {"registry": {"path": "data.dta"}}, "covariates": ["age", "ward"]}
    halengine(*project.write(**keys).run, "--word")
    first, word = project.manifest, docx.Document(project.out / "report.docx")
    assert word.paragraphs[0].text == "The effect of Acupuncture against Sham on Change in pain score"
    assert b"Age at entry" in project.outputs["table-baseline.csv"]
    assert not any(b"Byron" in content for content in project.outputs.values())

    halengine(*project.write(**keys, labels={"age": "Age (years)"}).run)
    assert (project.computed(), project.manifest["plan_hash"]) == ([], first["plan_hash"])
    assert b"Age (years)" in project.outputs["table-baseline.csv"]
    assert "report.docx" not in project.outputs


def forbid_work():
    from halengine.pipeline import intake
    from halengine.store.parquet import ParquetStore

    intake.fuse = wraps(intake.fuse)(lambda: None)  # its module is part of a key
    ParquetStore.write = None


def test_only_what_a_change_touches_is_computed_again(project):
    halengine(*project.run)
    first = project.outputs
    project.data.touch()
    halengine(*project.run, prepare=forbid_work)
    assert project.computed() == []
    assert project.outputs["estimates.csv"] == first["estimates.csv"]

    project.write(outcome="other")
    halengine(*project.run)
    fits = {
        step["label"]: step["cached"] for step in project.manifest["steps"] if step["stage"] == "nuisance"
    }
    assert sorted(fits.values()) == [False, True]
    assert all(cached == ("propensity" in label) for label, cached in fits.items())


def test_damaged_entries_are_computed_again(project):
    halengine(*project.run)
    first, store = project.outputs, open_store(project.store)
    for step in project.manifest["steps"]:
        store.files.write(next(iter(store.contents(step["key"]).values()))[0], b"rot")
    halengine(*project.run)
    assert len(project.computed()) == len(project.manifest["steps"])
    assert project.outputs["estimates.csv"] == first["estimates.csv"]


def make_fits_wait_for_each_other():
    from halengine.nuisance.base import Nuisance

    both, compute = threading.Barrier(2, timeout=30), Nuisance.compute
    Nuisance.compute = lambda *arguments: (both.wait(), compute(*arguments))[1]


def test_independent_fits_run_side_by_side(project):
    halengine(*project.run, "--jobs", 2, prepare=make_fits_wait_for_each_other)
    assert sum(step["stage"] == "nuisance" for step in project.manifest["steps"]) == 2


def test_two_runs_at_once_share_one_store(project, tmp_path):
    commands = [
        Command("run", project.study, "--out", tmp_path / out, "--store", project.store) for out in "ab"
    ]
    assert [command.wait().status for command in commands] == [0, 0]
    assert (tmp_path / "a/estimates.csv").read_bytes() == (tmp_path / "b/estimates.csv").read_bytes()
    for out in "ab":
        assert "identical" in halengine("verify", tmp_path / out, "--store", project.store).out


def test_several_studies_each_get_a_folder(project, tmp_path):
    second = Project(tmp_path / "second").write(name="../Second study")
    halengine(*project.run, second.study)
    assert sorted(path.name for path in project.out.iterdir()) == ["Second-study", "clinic"]

    def states():
        return [json.loads(file.read_text())["state"] for file in sorted(project.out.glob("*/status.json"))]

    project.write(patients(100))
    halengine(*project.run, second.study, status=3)
    assert states() == ["published", "held"]
    second.study.write_text("not TOML")
    halengine(*project.run, second.study, status=2)
    assert states() == ["failed", "failed"]
    assert "own `name`" in halengine(*project.run, project.study, status=2).err


def forbid_server():
    from halengine.cli import launch

    launch.prefect_api = None


@pytest.mark.parametrize(
    ("frame", "settings", "cause"),
    [
        (None, {"sources": {"registry": {"path": "absent.csv"}}}, "absent.csv"),
        (None, {"covariates": ["agee"]}, "agee"),
        (None, {"covariats": ["age"]}, "covariats"),
        (None, {"analyses": [{"estimator": "tmel"}]}, "tmel"),
        (None, {"plan_hash": "0" * 64}, "pinned"),
        (patients(99).assign(arm=1), {}, "arm"),
        (patients(99).replace({"arm": {0: "Placebo", 1: "Drug"}}), {}, "treated"),
    ],
)
def test_bad_input_is_refused_before_any_server_or_write(project, frame, settings, cause):
    project.write(frame, **settings)
    ended = halengine(*project.run, status=2, prepare=forbid_server)
    assert cause in ended.err
    assert ended.err.count("Error:") == 1
    assert not project.store.exists()
    assert (project.outputs, project.status["state"]) == ({}, "failed")
    assert cause in project.status["reasons"][0]["message"]


@pytest.mark.parametrize(
    ("command", "option", "value", "cause"),
    [
        ("run", "--out", "{data}/out", "is a file"),
        ("run", "--store", "{data}", "a file is in the way"),
        ("run", "--dask", "nowhere", "tcp://"),
        ("run", "--jobs", "0", "--jobs"),
        ("serve", "--cron", "daily", "five fields"),
        ("serve", "--cron", "0 0 6 * * *", "five fields"),
        ("serve", "--cron", "0 0 30 2 *", "a date that exists"),
    ],
)
def test_a_bad_option_is_refused(project, command, option, value, cause):
    arguments = (command, project.study, option, value.format(data=project.data))
    assert cause in halengine(*arguments, status=2, prepare=forbid_server).err


def test_help_loads_no_heavy_library():
    script = (
        "import sys, halengine.cli.app; print({'numpy', 'pandas', 'prefect', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
