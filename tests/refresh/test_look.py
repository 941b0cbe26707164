import json

import numpy as np
import pandas as pd
import pytest

from halengine.cohort.build import build_cohort
from halengine.inference.sequence import sequence_critical
from halengine.pipeline.plan import make_plan
from halengine.pipeline.run import run_jobs
from halengine.refresh.describe import describe_look
from halengine.refresh.history import refresh_tables
from halengine.refresh.look import next_look
from halengine.results.manifest import StepRecord, make_manifest
from halengine.spec.study import Study
from halengine.store.parquet import open_store
from halengine.store.runs import earlier_looks, new_run_id, readable_runs, record_file, record_run
from tests.flows.studies import LINEAR, SETTINGS, followed, patients


@pytest.fixture
def store(tmp_path):
    return open_store(tmp_path)


def refresh(store, frame, **settings):
    """What the flow does, without Prefect. Returns the run's manifest and its history."""
    study = Study.parse(SETTINGS | {"learners": LINEAR} | settings)
    cohort = build_cohort(study, {"registry": frame})
    plan = make_plan(study, cohort)
    look = next_look(plan, cohort, next(readable_runs(store, study.name), None), store)
    store.write(cohort.key, "fuse", cohort.to_tables())
    steps = [StepRecord("fuse", "fuse", cohort.key, False), *run_jobs(plan.jobs, cohort, store)]
    section = describe_look(look, store.read(plan.jobs[-1].key), "today")
    manifest = make_manifest(plan, cohort, steps) | {"run_id": new_run_id(), "refresh": section}
    json.dumps(manifest, allow_nan=False)
    record_run(store, manifest)
    return manifest, refresh_tables(manifest, earlier_looks(store, manifest))["history"]


def place(manifest):
    return manifest["refresh"]["sequence"], manifest["refresh"]["look"]


def test_the_sequence_is_tuned_once_and_starts_at_200_units(store):
    for rows in (150, 250, 250, 600):
        _, history = refresh(store, patients(rows))
    primary = history[history["role"] == "primary"]
    assert primary["n"].tolist() == [150, 250, 600]
    assert primary["planned_size"].tolist() == [750] * 3
    assert primary["sequence_lower"].isna().tolist() == [True, False, False]


def test_a_ratio_has_its_sequence_on_the_log_scale(store):
    frame = patients(400).assign(y=lambda frame: (frame["y"] > 1).astype(int))
    row = refresh(store, frame, analyses=[{"estimand": "risk_ratio"}], planned_size=1000)[1].iloc[0]
    reach = row["std_error"] * sequence_critical(400 / 1000, 0.05)
    assert np.log([row["sequence_lower"], row["sequence_upper"]]) == pytest.approx(
        np.log(row["estimate"]) + np.array([-reach, reach])
    )


def test_an_estimator_without_a_valid_sequence_gets_none(store):
    for rows in (300, 400):
        manifest, history = refresh(store, patients(rows), analyses=[{"estimator": "gcomp"}])
    assert history[history["role"] == "primary"]["sequence_lower"].isna().all()
    assert "No confidence sequence" in manifest["refresh"]["advice"]


def test_removed_rows_and_grown_clusters_start_a_new_sequence(store):
    frame = patients(500).assign(ward=lambda frame: frame.index // 4)
    looks = [frame[:300], frame[:402], frame[:420], frame[4:440]]
    manifests = [refresh(store, rows, cluster="ward")[0] for rows in looks]
    assert [place(manifest) for manifest in manifests] == [(1, 1), (1, 2), (2, 1), (3, 1)]
    assert "earlier clusters" in manifests[2]["refresh"]["reason"]
    assert "4 removed" in manifests[3]["refresh"]["reason"]


def test_a_reordered_file_is_a_new_look_only_if_it_moves_the_estimates(store):
    frames = [patients(300), patients(400), patients(400).iloc[::-1]]
    with_id = [refresh(store, frame, trial="registry")[0] for frame in frames]
    assert [place(manifest) for manifest in with_id] == [(1, 1), (1, 2), (1, 2)]
    without = [refresh(store, frame, trial="registry", id=None, name="other")[0] for frame in frames]
    assert [place(manifest) for manifest in without] == [(1, 1), (1, 2), (1, 3)]
    assert "the order of the rows" in without[2]["refresh"]["reason"]


def test_longer_follow_up_extends_the_sequence_on_the_clock_of_information(store):
    outcome = {"time": "months", "status": "died", "event": 1, "horizon": 6}
    for month in (12, 18, 30):
        manifest, history = refresh(store, followed(400, month), outcome=outcome, planned_size=600)
    first, _, last = history[history["role"] == "primary"].itertuples()
    assert place(manifest) == (1, 3)
    assert manifest["refresh"]["changes"][0]["added"] == 0
    planned_information = 600 / first.n / first.std_error**2
    reach = last.std_error * sequence_critical(last.std_error**-2 / planned_information, 0.05)
    assert last.sequence_upper == pytest.approx(last.estimate + reach)


def test_lost_rows_do_not_shrink_the_planned_size(store):
    manifests = [refresh(store, patients(rows))[0] for rows in (400, 60, 400)]
    assert {size for run in manifests for size in run["refresh"]["planned_sizes"].values()} == {2000}


def test_studies_in_one_store_have_their_own_histories(store):
    refresh(store, patients(300))
    assert place(refresh(store, patients(400), name="another")[0]) == (1, 1)


def test_damage_to_the_past_does_not_stop_a_refresh(store):
    manifests = [refresh(store, patients(rows))[0] for rows in (250, 300, 350)]
    store.files.write(record_file(manifests[1]), b"{")
    store.files.delete_folder(f"entries/{manifests[2]['cohort_hash']}")
    manifest, history = refresh(store, patients(400))
    assert pd.unique(history["n"]).tolist() == [250, 350, 400]
    assert "could not be read" in manifest["refresh"]["reason"]
