"""A study with periods as a file, in the store, in a bundle and in the report."""

import json
import re

import pandas as pd
import pytest

from halengine import analyze
from halengine.audit.comparison import table_differences
from halengine.audit.pseudonyms import Pseudonymised
from halengine.errors import InputError
from halengine.ingest import fuse, read_cohort, read_source
from halengine.results.disclosure import disclosed
from halengine.spec.sources import StudyFile
from halengine.store.parquet import open_store
from tests.periods.studies import DIED, SETTINGS, run, world

DATA = world(300, competing=0.05).sample(frac=1, random_state=0)
COMPETING = DIED | {"competing": 2}


def study_file(folder, where):
    DATA.assign(id=DATA["id"].map("P{:03}".format)).to_csv(folder / "visits.csv", index=False)
    source = {"path": "visits.csv", "where": where}
    return StudyFile.parse(SETTINGS | {"outcome": COMPETING, "sources": {"clinic": source}})


def test_eligibility_counts_patients_and_may_not_choose_among_their_rows(tmp_path):
    attrition = read_cohort(study_file(tmp_path, "age > -1"), tmp_path).summaries["attrition"]
    young = DATA[DATA["age"] <= -1]["id"].nunique()
    assert attrition.groupby("step")["rows"].sum().to_dict() == {
        "eligibility": young,
        "analysed": 300 - young,
    }
    with pytest.raises(InputError, match="others of the same patient are not"):
        read_cohort(study_file(tmp_path, "marker < 1"), tmp_path)


def test_a_bundle_holds_every_row_of_those_analysed_under_other_ids(tmp_path):
    study, store = study_file(tmp_path, "age > -1"), open_store(tmp_path / "store")
    snapshot = read_source(study, "clinic", tmp_path)
    cohort = fuse(study, {"clinic": snapshot})
    steps = [{"key": "a" * 32, "stage": "ingest"}, {"key": "b" * 32, "stage": "fuse"}]
    for step, tables in zip(steps, [snapshot, cohort.to_tables()], strict=True):
        store.write(step["key"], step["stage"], tables)
    inputs = [{"source": "clinic", "key": "a" * 32}]
    record = {"study": study.model_dump(mode="json"), "inputs": inputs, "steps": steps}
    (_, bundled), (_, recorded) = Pseudonymised(store, record).entries()
    assert len(bundled["row_source"]) == (DATA["age"] > -1).sum()
    assert bundled["row_source"]["id"].str.startswith("anon").all()
    again = fuse(study, {"clinic": bundled}).frame
    pd.testing.assert_frame_equal(again.drop(columns="id"), recorded["row_cohort"].drop(columns="id"))


@pytest.fixture(scope="module")
def results():
    rules = {"rules": {"sick": "when_sick", "never": "never"}, "estimand": "rmst"}
    return run(DATA, {}, rules, outcome=COMPETING)


def test_a_stored_rerun_from_the_manifest_is_identical(results, tmp_path):
    again = analyze(DATA, store=tmp_path, jobs=2, **json.loads(json.dumps(results.manifest["study"])))
    for name, table in results.tables.items():
        assert table_differences(name, table, again.tables[name], tolerance=0) == []


def test_the_report_tells_the_regimes_apart(results, tmp_path):
    results.report(tmp_path / "report.html")
    text = re.sub(r"\s+", " ", (tmp_path / "report.html").read_text(encoding="utf-8"))
    risk = results.curves.query("estimand == 'incidence' and group == 'competing' and x == 2").iloc[0]
    for expected in (
        "Adjusted, per protocol",
        "Adjusted, intention to treat",
        "the rule “sick” vs the rule “never”",
        "had everyone kept to each treatment throughout",
        "Who still follows each regime",
        f"{100 * risk['estimate']:.1f} ({100 * risk['lower']:.1f} to",
    ):
        assert expected in text


def test_no_small_count_follows_from_two_counts_of_followers():
    data = world(200, deaths=False, enforce=lambda t, natural, previous, _: previous if t else natural)
    results = run(data[(data["month"] < 3) | (data["id"] > 1)], outcome={"column": "score", "horizon": 3})
    shown = disclosed("periods", results.tables, results.manifest)
    assert results.tables["periods"].groupby("arm")["following"].nunique().max() == 2
    assert shown.groupby("arm")["following"].nunique().max() == 1
    assert shown["effective_size"][shown["following"].isna()].isna().all()
