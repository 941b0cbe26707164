"""What later looks cost, and erasing a patient from all of them."""

import shutil

import pandas as pd
import pytest

from halengine import InputError
from halengine.audit.erase import erase_patient
from halengine.audit.export import export_run
from halengine.audit.verify import verify_run
from halengine.query.command import query
from halengine.results.manifest import key_of
from halengine.store.base import DamagedError
from halengine.store.collect import collect_garbage
from halengine.store.parquet import open_store
from tests.flows.commands import halengine
from tests.flows.studies import Project, patients

pytestmark = pytest.mark.xdist_group("prefect")

SIZES = (2000, 2200, 2201)
DATA = patients(SIZES[-1])
PATIENT, OUTCOME = "P02100", 2.718281828
DATA.loc[2100, "y"] = OUTCOME
FITS = "select run_id, avg(held_out) as mean, count(*) as rows from predictions group by 1 order by 1"


@pytest.fixture(scope="module")
def looks(server, tmp_path_factory):
    """Three looks, with each one's id, the store's size after it, and its predictions at the time."""
    project, seen = Project(tmp_path_factory.mktemp("looks")), []
    for rows in SIZES:
        halengine(*project.write(DATA[:rows]).run)
        files = open_store(project.store).files
        size = sum(file.size for folder in ("entries", "runs") for file in files.under(folder))
        fits = query(FITS, str(project.store), str(project.out)).iloc[0]
        seen.append({"size": size, **fits})
    return project, pd.DataFrame(seen)


@pytest.fixture
def past(looks, tmp_path):
    return Project(shutil.copytree(looks[0].folder, tmp_path / "copy"))


def files_with(past, value):
    tables = ((file, pd.read_parquet(file)) for file in past.store.rglob("*.parquet"))
    return [file for file, table in tables if table.isin([value]).to_numpy().any()]


def kinds(past, run_id):
    return [item.kind for item in verify_run(run_id, str(past.store)).differences if item.fails]


def test_a_look_that_adds_a_row_costs_under_half_of_the_first(looks):
    first, second, third = looks[1]["size"]
    assert third - second < first / 2


def test_an_earlier_look_verifies_and_its_fits_can_still_be_queried(looks, past):
    seen = looks[1].drop(columns="size")
    assert kinds(past, seen["run_id"][0]) == []
    pd.testing.assert_frame_equal(query(FITS, str(past.store)), seen, rtol=1e-12)
    bundle = export_run(seen["run_id"][0], str(past.store), past.folder / "first.zip").path
    assert verify_run(str(bundle), "").passed


def test_a_run_whose_rows_were_freed_is_not_called_damaged(looks, past):
    collect_garbage(open_store(past.store), keep=1)
    assert [kinds(past, run_id) for run_id in looks[1]["run_id"]] == [["freed"], ["freed"], []]
    with pytest.raises(InputError, match="gc --keep"):
        export_run(looks[1]["run_id"][0], str(past.store), past.folder / "first.zip")


def test_erasing_removes_the_patient_and_names_the_runs_and_the_study_goes_on(looks, past):
    first, *later = looks[1]["run_id"]
    assert files_with(past, PATIENT)
    foreseen = erase_patient(open_store(past.store), PATIENT, dry_run=True)
    assert [run["run_id"] for run in foreseen.runs] == later[::-1]
    assert files_with(past, OUTCOME)

    said = halengine("erase", PATIENT, "--store", past.store).out
    assert [run_id in said for run_id in (first, *later)] == [False, True, True]
    assert files_with(past, PATIENT) == files_with(past, OUTCOME) == []
    assert [kinds(past, run_id) for run_id in (first, *later)] == [[], ["erased"], ["erased"]]
    sizes = query("select count(*) as rows from cohorts group by run_id order by run_id", str(past.store))
    assert sizes["rows"].tolist() == [2000, 2199, 2200]
    assert query(FITS, str(past.store))["run_id"].tolist() == [first]

    halengine(*past.write(DATA[DATA["patient"] != PATIENT]).run)
    assert (past.manifest["refresh"]["sequence"], past.estimates["n"][0]) == (2, 2200)
    crude = past.estimates["estimate"].iloc[-1]
    assert crude == round(crude, 3)
    assert files_with(past, OUTCOME) == []


def test_a_second_erasure_finds_the_right_row(past):
    for patient in ("P00003", "P00010"):
        erase_patient(open_store(past.store), patient)
    rows = query("select source_row from cohorts where source_row < 12", str(past.store), str(past.out))
    assert rows["source_row"].tolist() == [0, 1, 2, 4, 5, 6, 7, 8, 9, 11]


def test_an_erased_snapshot_is_never_taken_for_the_file_that_still_has_the_patient(past):
    erase_patient(open_store(past.store), PATIENT)
    halengine(*past.run)
    assert past.estimates["n"][0] == SIZES[-1]


def test_entries_of_no_recorded_run_go_too(past):
    store = open_store(past.store)
    store.write("a" * 32, "ingest", {"row_source": pd.DataFrame({"patient": ["Q1"]})})
    assert "Freed 1 entries" in str(erase_patient(store, "Q1"))
    assert files_with(past, "Q1") == []


def test_what_would_leave_the_patient_behind_is_refused_and_the_remedy_works(past):
    store = open_store(past.store)
    with pytest.raises(InputError, match="No recorded run holds that id"):
        erase_patient(store, "P2100")
    with pytest.raises(InputError, match="Did you mean 'clinic'"):
        erase_patient(store, PATIENT, study="clinics")
    with store.keeping(["a" * 32]), pytest.raises(InputError, match="--force"):
        erase_patient(store, PATIENT)
    store.files.write(f"entries/{key_of(past.manifest, 'ingest')}/entry.json", b"rot")
    with pytest.raises(DamagedError, match="--force"):
        erase_patient(store, PATIENT)
    assert files_with(past, PATIENT)
    with store.keeping(["a" * 32]):
        erase_patient(store, PATIENT, force=True)
    assert files_with(past, PATIENT) == files_with(past, OUTCOME) == []
