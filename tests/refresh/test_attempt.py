"""Holding, accepting, retracting and overlapping, with the flow's own code and no Prefect."""

import shutil
from pathlib import Path

import pytest

from halengine.errors import InputError
from halengine.pipeline.failures import RunError
from halengine.pipeline.intake import Intake
from halengine.pipeline.run import run_jobs
from halengine.refresh.attempt import Attempt, Run
from halengine.refresh.describe import describe_look
from halengine.refresh.look import tuned
from halengine.refresh.retraction import retract
from halengine.refresh.status import attempting
from halengine.results import outputs
from halengine.results.manifest import StepRecord, instant, key_of
from halengine.store.parquet import open_store
from halengine.store.runs import earlier_looks, held_runs, read_run, readable_runs, retractions
from tests.flows.studies import Project, patients

CHEAP = {"analyses": [{"estimator": "unadjusted"}]}


class Refresh:
    """A run that has read its data, and ends when it is told to."""

    def __init__(self, project, out=None, accept=False):
        self.intake = intake = Intake(project.study, open_store(project.store))
        for name in intake.study.sources:
            intake.store.write(intake.input(name).key, "ingest", intake.snapshot(name))
        intake.store.write(intake.cohort_key, "fuse", intake.cohort.to_tables())
        self.attempt = Attempt(intake, out or project.out, intake.started, accept=accept)
        self.look = self.attempt.screen()

    def end(self):
        cohort, fused = self.intake.cohort, StepRecord("fuse", "fuse", self.intake.cohort_key, False)
        while not isinstance(self.look, Run):
            plan = tuned(self.intake.plan, cohort, self.look)
            steps = [fused, *run_jobs(plan.jobs, cohort, self.intake.store)]
            self.look = self.attempt.publish(plan, steps, self.look) or self.attempt.screen()
        return self.look


def refresh(project, frame, accept=False, **settings):
    return Refresh(project.write(frame, **CHEAP, **settings), accept=accept).end()


def place(project):
    return project.manifest["refresh"]["sequence"], project.manifest["refresh"]["look"]


def withdraw(project, run_id):
    store = open_store(project.store)
    return retract(read_run(store, run_id), "Wrong extract.", store, project.out)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project")
    refresh(project, patients(300))
    return project


def test_a_held_run_is_recorded_and_is_no_look(project):
    good, first = project.outputs, project.manifest["run_id"]
    run = refresh(project, patients(30))
    assert (run.state, project.outputs) == ("held", good)
    (notice,) = held_runs(open_store(project.store))
    status = project.status
    assert (status["state"], status["published"]["run_id"]) == ("held", first)
    assert (notice["run_id"], notice["reasons"]) == (status["run_id"], status["reasons"])
    with pytest.raises(InputError, match="was held"):
        read_run(open_store(project.store), run.run_id)
    assert refresh(project, patients(350)).state == "published"
    assert (place(project), project.status["reasons"]) == ((1, 2), [])


def test_an_accepted_run_says_so_and_is_the_new_standard(project):
    assert refresh(project, patients(100), accept=True).state == "published"
    assert "has lost 200 rows" in (project.out / "report.html").read_text()
    assert refresh(project, patients(120)).state == "published"


def test_a_changed_plan_is_not_gated(project):
    assert refresh(project, patients(100), seed=1).state == "published"


def test_rows_are_still_counted_when_the_last_looks_are_gone(project, monkeypatch):
    monkeypatch.setattr("halengine.refresh.look.cohort_of", lambda *arguments: None)
    assert refresh(project, patients(100)).state == "held"


@pytest.mark.parametrize("ends_lines", [True, False])
def test_a_file_cut_inside_its_last_cell_is_held(tmp_path, ends_lines):
    project = Project(tmp_path).write(**CHEAP)

    def run(rows, cut=0):
        frame = patients(rows).drop(columns="other").assign(y=lambda frame: (130 + frame["y"]).round(1))
        text = frame.to_csv(index=False)
        project.data.write_text(text[: len(text) - (cut or not ends_lines)])
        return Refresh(project).end()

    assert run(300).state == "published"
    assert "cut short" in run(350, cut=5).summary
    assert "cut short" in run(300, cut=5).summary
    assert (run(350).state, place(project)) == ("published", (1, 2))


def test_a_retracted_look_leaves_the_history_and_stays_out_until_corrected(project):
    good = project.outputs["estimates.csv"]
    wrong = patients(450).assign(y=lambda frame: frame["y"].where(frame.index < 300, frame["y"] + 0.1))
    runs = [refresh(project, wrong[:400]) for _ in range(2)]
    assert "now has look 1" in withdraw(project, runs[0].run_id)
    assert set(retractions(open_store(project.store))) == {run.run_id for run in runs}
    assert project.outputs["estimates.csv"] == good
    assert project.status["reasons"][0]["code"] == "retracted"
    assert refresh(project, wrong).state == "held"
    assert (refresh(project, patients(450)).state, place(project)) == ("published", (1, 2))


def test_a_look_in_the_middle_can_be_retracted(project):
    middle, _ = (refresh(project, patients(rows)) for rows in (350, 400))
    withdraw(project, middle.run_id)
    refresh(project, patients(450))
    earlier = earlier_looks(open_store(project.store), project.manifest)
    assert (place(project), [run["refresh"]["look"] for run in earlier]) == ((1, 4), [3, 1])


def test_retracting_the_only_look_empties_the_folder(project):
    withdraw(project, project.manifest["run_id"])
    assert (project.outputs, project.status["published"]) == ({}, None)
    assert refresh(project, patients(300)).state == "held"
    assert (refresh(project, patients(300), accept=True).state, place(project)) == ("published", (1, 1))


def test_the_newest_data_win_whichever_run_ends_first(project, tmp_path):
    project.write(patients(350), **CHEAP)
    slow, elsewhere = Refresh(project), Refresh(project, out=tmp_path / "elsewhere")
    newer = refresh(project, patients(400))
    assert (slow.end().state, elsewhere.end().state) == ("superseded", "held")
    assert (project.estimates["n"][0], project.status["run_id"], place(project)) == (
        400,
        newer.run_id,
        (1, 2),
    )

    older, newest = (Refresh(project.write(patients(rows), **CHEAP)) for rows in (450, 500))
    assert [older.end().state, newest.end().state] == ["published"] * 2
    assert (project.estimates["n"][0], place(project)) == (500, (1, 4))


def test_studies_without_a_name_have_their_own_histories_even_when_moved(tmp_path):
    first, second, moved = (Project(tmp_path / name) for name in ("first", "second", "moved"))
    second.store = moved.store = first.store = tmp_path / "store"
    refresh(first, patients(300), name=None)
    assert refresh(second, patients(100, start=900), name=None).state == "published"
    refresh(first, patients(350), name=None)
    assert (place(first), place(second)) == ((1, 2), (1, 1))
    shutil.rmtree(first.folder)
    refresh(moved, patients(400), name=None)
    assert place(moved) == (1, 3)


def test_an_engine_that_moves_the_estimates_makes_a_new_look(project):
    again = Refresh(project)
    again.look.previous["engine_hash"] = "another"
    results = again.intake.store.read(key_of(project.manifest, "report"))
    assert describe_look(again.look, results, "today")["unchanged"]
    results["estimates"]["estimate"] += 1e-4
    moved = describe_look(again.look, results, "today")
    assert (moved["unchanged"], moved["sequence"], moved["look"]) == (False, 1, 2)
    assert "code or its libraries have changed" in moved["reason"]


@pytest.mark.parametrize("locked", ["estimates.csv", "manifest.json"])
def test_a_file_held_open_as_on_windows_stops_the_whole_publication(project, monkeypatch, locked):
    def replace(source, target, replace=Path.replace):
        if target == project.out / locked:
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    good = project.outputs
    with monkeypatch.context() as windows:
        windows.setattr(Path, "replace", replace)
        windows.setattr(outputs, "LOCKED_RETRY_SECONDS", [0])
        with (
            pytest.raises(RunError, match=f"{locked} cannot be replaced"),
            attempting(project.out, instant()),
        ):
            refresh(project, patients(400))
    assert (project.outputs, project.status["state"]) == (good, "failed")
    assert len(list(readable_runs(open_store(project.store)))) == 1
    assert (refresh(project, patients(400)).state, place(project)) == ("published", (1, 2))


def test_outputs_are_drafted_in_a_folder_with_ordinary_access(tmp_path):
    (tmp_path / "ordinary").mkdir()
    with outputs.replacing(tmp_path) as draft:
        assert draft.stat().st_mode == (tmp_path / "ordinary").stat().st_mode


def test_status_shows_an_attempt_that_has_not_ended_and_withholds_a_librarys_text(project):
    def fail():
        with attempting(project.out, started := instant()):
            assert (project.status["state"], project.status["running_since"]) == ("published", started)
            raise ValueError("Jane Doe")

    with pytest.raises(ValueError, match="Jane"):
        fail()
    assert (project.status["state"], project.status["running_since"]) == ("failed", None)
    assert "Jane" not in str(project.status)
