import json
import shutil

import pytest

from halengine import InputError
from halengine.audit.verify import verify_run
from halengine.results.manifest import key_of
from halengine.results.outputs import write_manifest
from halengine.store.base import DamagedError
from halengine.store.parquet import open_store
from halengine.store.runs import read_run, record_file, record_run
from tests.flows.studies import Project

pytestmark = pytest.mark.xdist_group("prefect")


@pytest.fixture
def past(finished_project, tmp_path):
    return Project(shutil.copytree(finished_project.folder, tmp_path / "copy"))


def failures(past):
    verdict = verify_run(str(past.out), str(past.store))
    assert verdict.passed == str(verdict).startswith("Verified")
    return [f"{difference.kind}: {difference.text}" for difference in verdict.differences if difference.fails]


def nudge_estimate(past, factor):
    """As if the run had computed another number: the entry is whole."""
    store, key = open_store(past.store), key_of(past.manifest, "report")
    tables = store.read(key)
    tables["estimates"]["estimate"] *= factor
    store.write(key, "report", tables)


def test_it_passes_and_writes_nothing(past):
    before = sorted(past.folder.rglob("*"))
    assert failures(past) == []
    assert sorted(past.folder.rglob("*")) == before


def test_no_cached_fit_is_trusted(past):
    store = open_store(past.store)
    for key in [step["key"] for step in past.manifest["steps"] if step["stage"] in ("nuisance", "target")]:
        store.write(key, "nuisance", {})
    assert failures(past) == []


def test_the_last_digit_is_noticed_and_the_fourth_fails(past):
    nudge_estimate(past, 1 + 1e-15)
    verdict = verify_run(str(past.out), str(past.store))
    assert verdict.passed
    assert "not identical in estimates" in str(verdict)
    nudge_estimate(past, 1 + 1e-4)
    (failure,) = failures(past)
    assert failure.startswith("numbers: estimates.estimate differs in 2 of 2 rows")


@pytest.mark.parametrize(("factor", "passes"), [(1 + 1e-9, True), (1.01, False)])
def test_other_software_is_named_and_allowed_a_tolerance(past, factor, passes):
    manifest = read_run(open_store(past.store), past.manifest["run_id"])
    manifest["software"]["numpy"] = "1.0"
    record_run(open_store(past.store), manifest)
    write_manifest(past.out, manifest)
    nudge_estimate(past, factor)
    verdict = verify_run(str(past.out), str(past.store))
    assert verdict.passed == passes
    assert "software: numpy was 1.0" in str(verdict)


@pytest.mark.parametrize("stage", ["ingest", "fuse", "nuisance", "report"])
def test_a_damaged_entry_is_named(past, stage):
    store = open_store(past.store)
    step = next(step for step in past.manifest["steps"] if step["stage"] == stage)
    store.files.write(next(iter(store.contents(step["key"]).values()))[0], b"rot")
    (failure,) = failures(past)
    assert failure.startswith(f"damaged entry: {step['label']}")


def test_an_edited_output_or_manifest_is_named(past):
    with (past.out / "estimates.csv").open("a") as file:
        file.write("another row\n")
    manifest = past.manifest
    manifest["study"]["seed"] = 7
    write_manifest(past.out, manifest)
    assert failures(past) == [
        "plan: manifest.json differs from the store's record in study.seed.",
        "output: estimates.csv is not the file that the run wrote.",
    ]


@pytest.mark.parametrize("name", ["report.html", "estimates.csv"])
def test_a_deleted_output_fails(past, name):
    (past.out / name).unlink()
    assert failures(past) == [f"output: {name} is absent."]


def test_an_entry_of_the_latest_run_is_never_taken_for_freed(past):
    open_store(past.store).files.delete_folder(f"entries/{key_of(past.manifest, 'ingest')}")
    (failure,) = failures(past)
    assert failure.startswith("damaged entry: ingest")


def test_an_edited_record_is_not_believed(past):
    path = past.store / record_file(past.manifest)
    document = json.loads(path.read_text())
    document["content"]["seed"] = 7
    path.write_text(json.dumps(document))
    with pytest.raises(DamagedError, match="checksum"):
        failures(past)


def test_what_is_no_run_is_refused(past):
    for run, cause in [(past.folder, "has no manifest.json"), ("latest", "neither"), (past.data, "bundle")]:
        with pytest.raises(InputError, match=cause):
            verify_run(str(run), str(past.store))
