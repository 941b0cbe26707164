import numpy as np
import pytest

from tests.cohort.studies import changed, codes_of, cohort_of, patients, refusal

DATA = patients().assign(w=1.0, p=0.5, status=np.resize([0, 1, 1], 200), days=lambda d: d["id"] * 2)
LABELLED = DATA.assign(a=DATA["a"].map({0: "Placebo", 1: "Drug"}))
DRUG = {"column": "a", "treated": "Drug", "control": "Placebo"}
SURVIVAL = {"outcome": {"time": "days", "status": "status", "event": 1, "horizon": 100}}
BINARY = {"outcome": {"column": "status", "type": "binary"}}

REFUSED = [
    (DATA, {"covariates": ["bmii"]}, "no column 'bmii'. Did you mean 'bmi'?"),
    (DATA.rename(columns={"w": "age"}), {}, "2 columns named 'age'"),
    (DATA[:0], {"id": "id"}, "no rows"),
    (DATA.assign(a=1), {}, "one arm only"),
    (DATA.assign(a=DATA["a"] + 1), {}, "'1', '2', not 0 and 1, so it has no direction"),
    (changed(DATA, "a", [2], 9), {}, "column 'a', row 3: the study names no arm for a rare value"),
    (changed(DATA, "bmi", [2], 1e308), {}, "row 3: the value is infinite, or nearly"),
    (changed(DATA, "a", [2], np.nan), {}, "column 'a', row 3: the value is missing"),
    (
        changed(LABELLED, "a", slice(5), "Screen failure"),
        {"treatment": DRUG},
        "no arm for 'Screen failure'",
    ),
    (LABELLED, {"treatment": DRUG | {"treated": "Drugg"}}, "Did you mean 'Drug'?"),
    (changed(DATA, "id", [5], 1), {"id": "id"}, "column 'id', rows 1, 6: there are duplicate ids"),
    (changed(DATA, "id", [5], " "), {"id": "id"}, "column 'id', row 6: the value is missing"),
    (changed(DATA, "site", [5], ""), {"cluster": "site"}, "column 'site', row 6: the value is missing"),
    (changed(DATA, "bmi", [5], np.inf), {}, "column 'bmi', row 6: the value is infinite"),
    (changed(DATA, "y", [5], "-Inf"), {}, "column 'y', row 6: the value is infinite"),
    (changed(DATA, "bmi", [5], "<0.5"), {}, "column 'bmi', row 6: a limit"),
    (changed(DATA, "bmi", slice(150), "<0.5"), {}, "and 145 more: a limit"),
    (changed(DATA, "age", [5], "old"), {}, "column 'age', row 6: there is text"),
    (DATA.assign(bmi=np.resize(["1,5", "2,5"], 200)), {}, "written with a comma"),
    (DATA.assign(age=DATA["age"].astype("str") + " y"), {}, "there is text where a number"),
    (DATA.assign(site=np.resize(["03/04/2020", "04/04/2020"], 200)), {}, "order of day, month and year"),
    (changed(DATA, "y", slice(5), 999), {}, "4, 5: 999 .* missing-value code"),
    (changed(DATA, "status", [5], 9), {"outcome": "status"}, "row 6: the value .* missing-value code"),
    (changed(DATA, "status", [5], 2), BINARY, "row 6: the outcome holds a rare value, not 0 and 1"),
    (DATA, {"outcome": {"column": "y", "bounds": [0, 5]}}, "outside its `bounds`"),
    (DATA.assign(y=3.5), {}, "'y' is constant"),
    (DATA.assign(y=np.nan), {}, "'y' is missing in every row"),
    (DATA.assign(y=DATA["y"].where(DATA["a"] == 0)), {}, "rows: 0 in the arm '1' with 'y' observed"),
    (DATA.assign(a=5.0), {"treatment": {"column": "a", "type": "dose"}}, "dose 'a' is constant"),
    (changed(DATA, "days", [5], -1), SURVIVAL, "column 'days', row 6: the time is negative"),
    (changed(DATA, "days", [5], np.nan), SURVIVAL, "column 'days', row 6: the value is missing"),
    (changed(DATA, "status", [5], 2), SURVIVAL, "column 'status', row 6: there is a third status code"),
    (DATA.assign(status=0), SURVIVAL, "no events"),
    (DATA.assign(days="2020-01-01"), SURVIVAL, "dates where a length of time"),
    (changed(DATA, "w", [5], -1), {"weights": "w"}, "column 'w', row 6: the weight is negative"),
    (
        changed(DATA, "p", [5], 1),
        {"treatment": {"column": "a", "probability": "p"}},
        "row 6: the probability",
    ),
    (DATA, {"covariates": ["a"]}, "both the treatment and a covariate"),
    (DATA, {"covariates": ["id"]}, "'id' is an id"),
    (DATA, {"categorical": ["sight"]}, "not a covariate. Did you mean 'site'?"),
    (DATA.assign(site=LABELLED["a"]), {}, "'site' is a copy of the treatment"),
    (DATA.assign(bmi=1 - DATA["a"]), {}, "'bmi' is a copy of the treatment"),
    (DATA.assign(bmi=DATA["y"] * 2.2 + 1), {}, "'bmi' is a copy of the outcome"),
    (
        DATA.assign(a=np.resize([0, 1, 2], 200), bmi=np.resize([0, 81, 54], 200)),
        {"treatment": {"column": "a", "treated": [1, 2], "control": 0}},
        "'bmi' is a copy of the treatment",
    ),
    (DATA.assign(site="p" + DATA["id"].astype("str")), {}, "200 levels in 200 rows, like an id"),
    (
        patients(9000).assign(site=lambda d: "c" + (d["id"] % 3000).astype("str")),
        {},
        "3,000 levels and the limit",
    ),
    ({"rct": DATA, "ehr": DATA}, {}, "no `trial`"),
    ({"rct": DATA, "ehr": DATA}, {"trial": "rtc"}, "no source has that name"),
    ({"rct": DATA, "ehr": DATA.drop(columns="bmi")}, {"trial": "rct"}, "Source 'ehr' has no column 'bmi'"),
    (
        {"rct": DATA, "ehr": changed(DATA, "site", [1], "Rome")},
        {"trial": "rct"},
        "row 2: .* no level for a rare",
    ),
    ({"rct": DATA, "ehr": patients(first_id=200)}, {"trial": "rct", "id": "id"}, "row 1: the id is also in"),
    (
        {"rct": DATA, "ehr": DATA.assign(status=DATA["status"] + 1)},
        {"trial": "rct", "outcome": "status"},
        "not 0 and 1",
    ),
    ({"data": DATA.to_numpy()}, {}, "must be a pandas DataFrame"),
]


@pytest.mark.parametrize(("data", "keys", "message"), REFUSED, ids=[case[2] for case in REFUSED])
def test_bad_input_is_refused_by_name(data, keys, message):
    with pytest.raises(ValueError, match=message.replace("?", r"\?")):
        cohort_of(data, **keys)


def test_all_problems_are_listed_at_once_and_no_value_is_quoted():
    data = DATA.assign(id=DATA["id"] + 7_654_000)
    for column, value in [
        ("id", 7_654_001),
        ("bmi", "<17.31"),
        ("age", "Ms Jones"),
        ("w", -3.21),
        ("y", np.inf),
    ]:
        data = changed(data, column, [9], value)
    message = refusal(data, id="id", weights="w", covariates=["age", "bmi", "absent"])
    assert message.startswith("6 problems")
    assert not [secret for secret in ("7654001", "17.31", "Jones", "3.21") if secret in message]


def test_measurements_given_as_a_treatment_are_not_listed():
    assert "different values" in refusal(DATA, treatment="bmi", covariates=[])


FLAGGED = [
    (changed(DATA, "bmi", [1, 2], 999), {}, "likely_missing_code"),
    (changed(DATA, "age", [1], -99), {}, "likely_missing_code"),
    (DATA.assign(age=DATA["id"]), {}, "id_as_covariate"),
    (DATA.assign(y=DATA["status"] + 1), {}, "two_valued_outcome"),
    (DATA, {"treatment": {"column": "a", "probability": 0.2}}, "probability_mismatch"),
    (changed(DATA, "bmi", [1], np.nan), {}, "missing_covariates"),
    ({"rct": DATA, "ehr": DATA.assign(bmi=DATA["bmi"] * 2.2)}, {"trial": "rct"}, "other_units"),
    (
        {"rct": DATA, "ehr": DATA.assign(status=DATA["status"] + 1)},
        {"trial": "rct", "covariates": ["status"]},
        "other_units",
    ),
]


@pytest.mark.parametrize(("data", "keys", "code"), FLAGGED, ids=[case[2] for case in FLAGGED])
def test_what_may_mislead_is_flagged(data, keys, code):
    assert codes_of(cohort_of(data, **keys)) == {code}


@pytest.mark.parametrize("seed", range(20))
def test_sound_data_raise_no_alarm(seed):
    rng = np.random.default_rng(seed)
    sources = {
        name: patients(150, seed + shift).assign(
            y=rng.poisson(2, 150), income=rng.lognormal(10, 0.7, 150).round(), age=rng.integers(60, 100, 150)
        )
        for name, shift in [("rct", 0), ("ehr", 100)]
    }
    assert not codes_of(cohort_of(sources, trial="rct", covariates=["age", "bmi", "site", "income"]))


def test_bounds_vouch_for_an_outcome_that_looks_like_a_code():
    assert (
        cohort_of(changed(DATA, "y", [0], 99), outcome={"column": "y", "bounds": [-9, 100]}).y("y")[0] == 99
    )
