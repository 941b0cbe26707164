"""A value label may name a code, and never changes which rows are alike."""

import numpy as np
import pyreadstat
import pytest

from halengine import InputError
from halengine.ingest import read_cohort, read_source
from halengine.spec.sources import StudyFile
from tests.cohort.studies import KEYS, assert_same, changed, cohort_of, patients
from tests.ingest.studies import cohort_from, refusal, study_of

DATA = patients().assign(pain=lambda d: d["id"] % 7 + 1)
ARMS = {0: "Placebo", 1: "Drug"}
BY_LABEL = {"column": "a", "treated": "Drug", "control": "Placebo"}


@pytest.fixture(params=["dta", "sav"])
def save(request, tmp_path):
    def save(frame, stem="data", column_labels=None, **labels):
        path = tmp_path / f"{stem}.{request.param}"
        writer = getattr(pyreadstat, f"write_{request.param}")
        writer(frame, path, variable_value_labels=labels, column_labels=column_labels)
        return {"path": path.name}

    return save


@pytest.mark.parametrize("between", [[".."] * 5, ["a", "A", "b", "c", "d"], [".", "b", "c", "d", "e"]])
def test_codes_that_share_a_label_or_lack_one_stay_apart(tmp_path, save, between):
    source = save(DATA, pain=dict(enumerate(["never", *between, "always"], start=1)))
    assert_same(cohort_from(tmp_path, source, covariates="pain"), cohort_of(DATA, covariates="pain"))
    recoded = cohort_from(tmp_path, source | {"recode": {"pain": {"never": "none"}}}, covariates="pain")
    assert recoded.covariates["pain"].nunique() == 7


def test_labels_that_are_mostly_numbers_are_categories(tmp_path, save):
    names = ["0", "1", "2", "3", "4", "5", "lots"]
    cohort = cohort_from(tmp_path, save(DATA, pain=dict(enumerate(names, start=1))), covariates="pain")
    assert cohort.covariates["pain"].tolist() == [names[code - 1] for code in DATA["pain"]]


@pytest.mark.parametrize("form", ["stack", "query", "union"])
def test_files_that_label_their_codes_oppositely_are_read_by_label_or_refused(tmp_path, save, form):
    one = save(DATA[:100], "one", a=ARMS)["path"]
    two = save(DATA[100:].assign(a=1 - DATA["a"]), "two", a={0: "Drug", 1: "Placebo"})["path"]
    source = {
        "stack": {"path": [one, two]},
        "query": {"path": [one, two], "query": "from data"},
        "union": {"tables": {"s": one, "t": two}, "query": "from s union all from t"},
    }[form]
    assert "different labels" in refusal(tmp_path, source, id="id")
    assert_same(cohort_from(tmp_path, source, id="id", treatment=BY_LABEL), cohort_of(DATA, id="id"))
    recoded = source | {"recode": {"a": {"Drug": 1, "Placebo": 0}}}
    assert_same(cohort_from(tmp_path, recoded, id="id"), cohort_of(DATA, id="id"))


def test_a_file_without_labels_takes_those_of_the_others(tmp_path, save):
    source = {"path": [save(DATA[:100], "one", a=ARMS)["path"], save(DATA[100:], "two")["path"]]}
    assert_same(cohort_from(tmp_path, source, treatment=BY_LABEL), cohort_of(DATA))


def test_a_registry_that_swaps_the_trials_labels_is_read_by_label_or_refused(tmp_path, save):
    sources = {"rct": save(DATA, "rct", a=ARMS), "ehr": save(DATA, "ehr", a={0: "Drug", 1: "Placebo"})}
    keys = KEYS | {"trial": "rct", "sources": sources}
    with pytest.raises(InputError, match="different labels"):
        read_cohort(StudyFile.parse(keys), tmp_path)
    cohort = read_cohort(StudyFile.parse(keys | {"treatment": BY_LABEL}), tmp_path)
    assert cohort.arm.tolist() == [*DATA["a"], *(1 - DATA["a"])]


@pytest.mark.parametrize("column", ["y", "pain"])
@pytest.mark.parametrize("labels", [{8: "Refused", 9: "Don't know"}, {77: "Verweigert", 99: "Weiß nicht"}])
def test_codes_labelled_as_no_answer_are_refused_until_declared(tmp_path, save, column, labels):
    source = save(changed(DATA, column, [3, 4], list(labels)), **{column: labels})
    message = refusal(tmp_path, source, covariates="pain")
    assert "rows 4, 5" in message
    assert f'missing = {{ "{column}" = {list(labels)} }}' in message
    declared = cohort_from(tmp_path, source | {"missing": {column: list(labels)}}, covariates="pain")
    assert_same(declared, cohort_of(changed(DATA, column, [3, 4], np.nan), covariates="pain"))
    assert len(cohort_from(tmp_path, source | {"where": "id > 5"}, covariates="pain")) == 195
    measured = source | {"recode": {column: {str(code): 7 for code in labels}}}
    assert_same(
        cohort_from(tmp_path, measured, covariates="pain"),
        cohort_of(changed(DATA, column, [3, 4], 7), covariates="pain"),
    )


def test_the_anchors_of_a_scale_are_measurements(tmp_path, save):
    data = changed(DATA, "age", [0], 99)
    source = save(data, pain={1: "No missing teeth", 7: "Declined"}, age={99: "99 or older"})
    keys = {"covariates": ["pain", "age"]}
    assert_same(cohort_from(tmp_path, source, **keys), cohort_of(data, **keys))


def test_variable_labels_are_kept_with_the_snapshot(tmp_path, save):
    source = save(DATA, column_labels={"y": "Pressure (mmHg)", "pain": "Not in the study"}, a=ARMS)
    labels = read_source(study_of(source), "cohort", tmp_path)["labels"].fillna("").to_numpy().tolist()
    assert labels == [["a", "0", "Placebo"], ["a", "1", "Drug"], ["y", "", "Pressure (mmHg)"]]
