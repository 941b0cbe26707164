"""format-1.zip is a bundle of a made-up study's second run. Every later release must open its store."""

import zipfile
from pathlib import Path

import pytest

from halengine.audit.verify import verify_run
from halengine.cohort.build import build_cohort
from halengine.pipeline.plan import make_plan
from halengine.query.command import query
from halengine.refresh.look import next_look
from halengine.spec.sources import StudyFile
from halengine.store.collect import collect_garbage
from halengine.store.parquet import open_store
from halengine.store.runs import readable_runs
from tests.flows.studies import patients

BUNDLE = Path(__file__).with_name("format-1.zip")


@pytest.fixture
def store(tmp_path):
    zipfile.ZipFile(BUNDLE).extractall(tmp_path)
    return str(tmp_path / "store")


def test_its_run_verifies():
    verdict = verify_run(str(BUNDLE), address="")
    assert verdict.passed, str(verdict)


def test_its_tables_can_be_queried(store):
    means = patients(240).groupby("arm")["y"].mean()
    assert query("from estimates", store)["estimate"].tolist() == pytest.approx([means[1] - means[0]])
    assert query("select count(*) as rows from cohorts", store)["rows"][0] == 240
    assert query(
        "select look, added from history join changes using (run_id)", store
    ).to_numpy().tolist() == [[2, 40]]


def test_collection_keeps_all_of_it(store):
    assert collect_garbage(open_store(store)).size == 0


def test_its_sequence_continues(store):
    (previous,) = readable_runs(open_store(store))
    study = StudyFile.parse(previous["study"])
    cohort = build_cohort(study, {"registry": patients(300)})
    look = next_look(make_plan(study, cohort), cohort, previous, open_store(store))
    assert (look.sequence, look.number, look.reason) == (1, 3, "")
