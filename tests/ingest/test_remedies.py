"""Each remedy that a message suggests is followed, and works. No message quotes a rare value."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest

from halengine import InputError
from halengine.ingest import read_cohort
from tests.cohort.studies import changed, cohort_of, patients
from tests.ingest.studies import cohort_from, refusal, study_of, write

DATA = patients().assign(
    status=np.resize([0, 1, 1], 200),
    days=np.random.default_rng(0).integers(1, 200, 200),
    visits=np.resize([0, 2, 5, 1, 1], 200),
    w=1.0,
    p=0.5,
)
TIMED = {"time": "days", "status": "status", "event": 1, "horizon": 100}
COUNT = {"column": "visits", "exposure": "days"}
DRUG = {"column": "a", "treated": "Drug", "control": "Placebo"}
WORDED = DATA.assign(a=DATA["a"].map({0: "Placebo", 1: "Drug"}))
DATES = pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA["days"], unit="D")
LOCAL_DATES = DATA.assign(site=np.resize(["03/04/2020", "04/05/2020"], 200))
SOURCE_KEYS = re.compile(r"`(where|recode|missing|scale|columns|decimal|date_format)`|query =")
EXTERNAL = patients(seed=1, first_id=1000)
LEAVE_OUT = {"where": "id > 5"}


@dataclass
class Case:
    """Bad input, and for each phrase of its message the keys that follow it."""

    data: pd.DataFrame
    keys: dict
    by_study: dict = field(default_factory=dict)
    by_source: dict = field(default_factory=dict)


def spoilt(column, value, data=DATA):
    return changed(data, column, slice(5), value)


def dropping(column, value, keys, data=DATA):
    return Case(spoilt(column, value, data), keys, {}, {"`where`": LEAVE_OUT})


CASES = {
    "an absent column": Case(
        DATA.rename(columns={"bmi": "quetelet"}), {}, {}, {"`columns`": {"columns": {"bmi": "quetelet"}}}
    ),
    "a misspelt column": Case(DATA, {"covariates": "bmii"}, {"mean 'bmi'": {"covariates": "bmi"}}),
    "no direction": Case(WORDED, {}, {"treated = ": {"treatment": DRUG}}),
    "a dose": Case(
        DATA.assign(a=DATA["visits"]), {}, {'"dose"': {"treatment": {"column": "a", "type": "dose"}}}
    ),
    "a third arm": Case(
        spoilt("a", "Diet", WORDED),
        {"treatment": DRUG},
        {"`treated`": {"treatment": DRUG | {"treated": ["Drug", "Diet"]}}},
        {"`recode`": {"recode": {"a": {"Diet": "Placebo"}}}, "`where`": LEAVE_OUT},
    ),
    "no arm": dropping("a", np.nan, {}),
    "no cluster": dropping("site", "", {"cluster": "site"}),
    "no weight": dropping("w", np.nan, {"weights": "w"}),
    "no status": dropping("status", np.nan, {"outcome": TIMED}),
    "a negative time": dropping("days", -1, {"outcome": TIMED}),
    "no time at risk": dropping("days", 0, {"outcome": COUNT}),
    "a negative count": Case(spoilt("visits", -1), {"outcome": COUNT}, {}, {"`missing`": {"missing": -1}}),
    "a rate": Case(
        DATA.assign(rate=DATA["visits"] / DATA["days"]),
        {"outcome": {"column": "rate", "type": "count"}},
        {"`exposure`": {"outcome": COUNT}},
    ),
    "repeated ids": Case(DATA.assign(id=DATA["id"] // 2), {"id": "id"}, {"`cluster`": {"cluster": "id"}}),
    "two eyes": Case(
        DATA.assign(id=DATA["id"] // 2),
        {"id": "id", "outcome": TIMED},
        {"`cluster` and remove `id`": {"cluster": "id", "id": None}},
    ),
    "a limit": Case(spoilt("bmi", "<15"), {}, {}, {"`recode`": {"recode": {"bmi": {"<15": 12}}}}),
    "text": Case(
        spoilt("age", "old"),
        {},
        {"`categorical`": {"categorical": "age"}},
        {"`missing`": {"missing": "old"}},
    ),
    "an error value": Case(spoilt("site", "#REF!"), {}, {}, {"`missing`": {"missing": "#REF!"}}),
    "local dates": Case(
        LOCAL_DATES,
        {},
        {"`categorical`": {"categorical": "site"}},
        {"date_format": {"date_format": "%d/%m/%Y"}},
    ),
    "commas": Case(
        DATA.assign(y=DATA["id"], age=1, bmi=np.resize(["1,234", "2,345"], 200)),
        {},
        {},
        {'decimal = ","': {"decimal": ","}, 'decimal = "."': {"decimal": "."}},
    ),
    "a missing code": Case(
        spoilt("y", 999),
        {},
        {"`bounds`": {"outcome": {"column": "y", "bounds": [-9, 1000]}}},
        {"`missing`": {"missing": 999}},
    ),
    "an unnamed event": Case(
        DATA.assign(y=np.resize(["Dead", "Alive"], 200)),
        {"outcome": {"column": "y", "type": "binary"}},
        {"event = ": {"outcome": {"column": "y", "type": "binary", "event": "Dead"}}},
    ),
    "a third value": Case(
        spoilt("status", 2),
        {"outcome": {"column": "status", "event": 1}},
        {"under `event`": {"outcome": {"column": "status", "event": [1, 2]}}},
        {"`recode`": {"recode": {"status": {"2": 0}}}},
    ),
    "a third status": Case(
        spoilt("status", 2),
        {"outcome": TIMED},
        {
            "`censored`": {"outcome": TIMED | {"censored": [0, 2]}},
            "`competing`": {"outcome": TIMED | {"competing": 2}},
        },
    ),
    "CNSR of 1": Case(
        DATA.assign(CNSR=DATA["status"]),
        {"outcome": (cnsr := TIMED | {"status": "CNSR"})},
        {"event = 0": {"outcome": cnsr | {"event": 0}}, "censored = 0": {"outcome": cnsr | {"censored": 0}}},
    ),
    "dates for times": Case(
        DATA.assign(days=DATES, ended=DATES, began=pd.Timestamp("2020-01-01")).drop(columns="days"),
        {"outcome": TIMED | {"time": "ended"}},
        {},
        {"SELECT *, ended - began AS days FROM data": {"query": "SELECT *, ended - began AS days FROM data"}},
    ),
    "an id as a covariate": Case(DATA, {"covariates": "id"}, {"as `id`": {"covariates": [], "id": "id"}}),
    "a copy": Case(DATA.assign(bmi=DATA["y"]), {}, {"out of `covariates`": {"covariates": "age"}}),
    "a stray category": Case(DATA, {"categorical": "w"}, {"to `covariates`": {"covariates": "w"}}),
}


@pytest.mark.parametrize("name", CASES)
def test_remedies_for_a_study_file(tmp_path, name):
    case = CASES[name]
    source = write(case.data, tmp_path, "csv")
    message = refusal(tmp_path, source, **case.keys)
    for phrase, keys in case.by_study.items():
        assert phrase in message
        assert len(cohort_from(tmp_path, source, **case.keys | keys)) == 200
    for phrase, keys in case.by_source.items():
        assert phrase in message
        study = {"outcome": TIMED} if "query" in keys else case.keys
        assert len(cohort_from(tmp_path, source | keys, **study)) >= 195


@pytest.mark.parametrize("name", CASES)
def test_remedies_for_a_dataframe_name_no_key_of_a_source(name):
    case = CASES[name]
    with pytest.raises(InputError) as caught:
        cohort_of(case.data, **case.keys)
    assert not SOURCE_KEYS.search(str(caught.value))
    for phrase, keys in case.by_study.items():
        assert phrase in str(caught.value)
        assert len(cohort_of(case.data, **case.keys | keys)) == 200


def test_remedies_that_edit_a_dataframe():
    began = pd.Timestamp("2020-01-01")
    assert cohort_of(DATA.assign(days=DATES - began), outcome=TIMED).y("days").tolist() == list(DATA["days"])
    dated = LOCAL_DATES.assign(site=pd.to_datetime(LOCAL_DATES["site"], format="%d/%m/%Y"))
    assert cohort_of(dated).covariates["site"].diff()[1] == 31


def test_remedies_for_a_query_that_cannot_be_read(tmp_path):
    source = write(spoilt("bmi", "n.d."), tmp_path, "csv")
    for keys, remedy in [
        ({"where": "bmi > 20"}, {"missing": "n.d."}),
        ({"where": "bmi > 20"}, {"recode": {"bmi": {"n.d.": 25}}}),
        ({"scale": {"bmi": 2}}, {"missing": "n.d."}),
    ]:
        assert f"`{next(iter(remedy))}`" in refusal(tmp_path, source | keys)
        assert len(cohort_from(tmp_path, source | keys | remedy)) > 150


@pytest.mark.parametrize(
    ("external", "phrase", "remedy"),
    [
        (spoilt("site", "Rome", EXTERNAL), "`recode`", {"recode": {"site": {"Rome": "Lyon"}}}),
        (spoilt("site", "Rome", EXTERNAL), "`where`", {"where": "site <> 'Rome'"}),
        (changed(EXTERNAL, "id", [0], 1), "`where`", {"where": "id > 1"}),
        (EXTERNAL.assign(bmi=EXTERNAL["bmi"] * 10), "`scale`", {"scale": {"bmi": 0.1}}),
        (spoilt("bmi", 999, EXTERNAL), "`missing`", {"missing": 999, "where": "bmi > 0"}),
    ],
)
def test_remedies_for_an_external_source(tmp_path, external, phrase, remedy):
    def read(**keys):
        sources = {"rct": write(DATA, tmp_path, "csv"), "ehr": write(external, tmp_path, "csv", "ehr") | keys}
        return read_cohort(study_of({}, id="id", trial="rct", sources=sources), tmp_path)

    assert phrase in said(read)
    assert not said(lambda: read(**remedy))


@pytest.mark.parametrize(
    ("content", "phrase", "remedy"),
    [
        (DATA.to_csv(sep="~", index=False), "`delimiter`", {"delimiter": "~"}),
        ("Notes\n" * 120 + DATA.to_csv(index=False), "`header_row`", {"header_row": 121}),
        (DATA.to_csv().encode("utf-16-le"), "`encoding`", {"encoding": "utf-16-le"}),
        (changed(DATA, "site", [0], "Oslo.").to_csv(), "`recode`", {"recode": {"site": {"Oslo.": "Oslo"}}}),
    ],
    ids=lambda value: str(value)[:12],
)
def test_remedies_for_a_text_file(tmp_path, content, phrase, remedy):
    (tmp_path / "data.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert phrase in said(lambda: cohort_from(tmp_path, {"path": "data.csv"}))
    assert not said(lambda: cohort_from(tmp_path, {"path": "data.csv"} | remedy))


def said(read):
    try:
        return " ".join(read().summaries["findings"]["message"])
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("secret", ["Ada Quill", "Lyon Q", "lYoN", "7654.321", "1987-06-05", "<3.21", "8888"])
@pytest.mark.parametrize("column", ["a", "y", "status", "days", "visits", "site", "bmi", "w", "p", "id"])
def test_no_message_quotes_a_rare_value(tmp_path, column, secret):
    data = changed(WORDED, column, [6, 7], secret)
    keys = {
        "id": "id",
        "weights": "w",
        "treatment": DRUG | {"probability": "p"},
        "outcome": ["y", TIMED, COUNT, {"column": "status", "event": 1}],
    }
    clean = WORDED.assign(id=WORDED["id"] + 1000)
    for read in (
        lambda: cohort_of(data, **keys),
        lambda: cohort_of({"rct": clean, "ehr": data}, trial="rct", **keys),
        lambda: cohort_from(tmp_path, write(data, tmp_path, "csv"), **keys),
    ):
        assert secret not in said(read)


def test_one_patients_many_rows_do_not_make_a_value_common():
    data = spoilt("a", "Ada Quill", WORDED).assign(id=(WORDED["id"] - 1) // 5)
    assert "Quill" not in said(lambda: cohort_of(data, treatment=DRUG, id="id", cluster="id"))


def test_a_query_over_a_file_with_no_header_quotes_no_cell(tmp_path):
    (tmp_path / "data.csv").write_text("Ada Quill,1,2\nBea,2,3\n")
    message = refusal(tmp_path, {"path": "data.csv", "query": "select * from data where adult > 1"})
    assert "adult" in message
    assert "Quill" not in message
