"""Statuses, counts and times."""

import numpy as np
import pandas as pd
import pytest

from halengine import InputError, analyze
from halengine.spec.study import Study
from tests.cohort.studies import KEYS, changed, codes_of, cohort_of, patients, refusal

DATA = patients().assign(
    days=lambda d: d["id"] * 2,
    status=np.resize([0, 1, 2, 3, 1], 200),
    attacks=np.resize([0, 0, 1, 4, 2], 200),
    years=np.resize([0, 1.5, 2, 0.25, 1], 200),
)
TIMED = {"time": "days", "status": "status", "event": 1, "horizon": 100}
COUNT = {"column": "attacks", "type": "count", "exposure": "years"}


def statuses(data=DATA, **keys):
    return cohort_of(data, outcome=TIMED | keys).frame["event.days"][:5].tolist()


def test_each_list_of_statuses_gives_its_code():
    assert statuses(competing=[2, 3]) == [0, 1, 2, 2, 1]
    assert statuses(competing=2, censored=[0, 3]) == [0, 1, 2, 0, 1]
    assert statuses(event=[1, np.int64(3)], censored=[0, 2]) == [0, 1, 0, 1, 1]
    words = DATA.assign(status=DATA["status"].map({0: "Alive", 1: "Relapse", 2: "Died", 3: "Lost"}))
    assert statuses(words, event="relapse", competing="Died", censored=["Alive", "Lost"]) == [0, 1, 2, 0, 1]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "third status code.*`censored`.*`competing`"),
        ({"competing": 2}, "third status code"),
        ({"competing": 2, "censored": 0}, "the status is '3', which the outcome does not list"),
        ({"competing": [2, 1]}, "in two of"),
        ({"competing": [2, 3], "censored": [0, "3.0"]}, "in two of"),
    ],
)
def test_a_status_is_in_exactly_one_list(keys, message):
    with pytest.raises(InputError, match=message):
        statuses(**keys)


@pytest.mark.parametrize("name", ["CNSR", "os_cnsr"])
def test_every_positive_cnsr_is_censoring(name):
    data = DATA.rename(columns={"status": name})
    assert statuses(data, status=name, event=0) == [1, 0, 0, 0, 0]
    assert statuses(data, status=name, event=0, competing=3) == [1, 0, 0, 2, 0]
    two_codes = data.assign(**{name: data[name].clip(upper=1)})
    assert "Set event = 0" in refusal(two_codes, outcome=TIMED | {"status": name})
    assert statuses(two_codes, status=name, censored=0) == [0, 1, 1, 1, 1]


def test_one_event_has_the_hash_that_it_always_had():
    hashes = {Study.parse(KEYS | {"outcome": TIMED | {"event": event}}).fingerprint() for event in (1, [1])}
    assert hashes == {"b16a97ed08164a9aafdad463d2bc71ed8348d21916d94d1c90bc2862dd2b4351"}


def test_a_count_has_an_exposure_of_one_unless_given():
    assert cohort_of(DATA, outcome=COUNT).frame["exposure.attacks"].equals(DATA["years"])
    cohort = cohort_of(DATA, outcome={"column": "attacks", "type": "count"})
    assert cohort.y("attacks").tolist() == DATA["attacks"].tolist()
    assert set(cohort.frame["exposure.attacks"]) == {1}
    assert cohort_of(DATA, outcome=COUNT | {"type": None}).layout.outcomes[0].type == "count"


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("attacks", -1, "count is negative"),
        ("attacks", 0.5, "not a whole number"),
        ("years", 0, "events in no time at risk"),
        ("years", -1, "exposure is negative"),
        ("years", np.nan, "value is missing"),
    ],
)
def test_impossible_counts_are_refused(column, value, message):
    assert message in (text := refusal(changed(DATA, column, [3], value), outcome=COUNT))
    assert f"{column!r}, row 4:" in text


@pytest.mark.parametrize(
    ("step", "horizon"), [(0.1, 0.3), (np.float32(0.3), 0.9), (1 / 12, 0.25), (0.7, 2.1), (0.1, 3 * 0.1)]
)
def test_rounding_moves_no_event_across_the_horizon(step, horizon):
    rng = np.random.default_rng(0)
    visits = rng.integers(1, 6, 200)
    data = pd.DataFrame({"a": DATA["a"], "visits": visits, "status": rng.random(200) < 0.7})
    # Half are differences of decimal years, whose error is of another size and sign.
    times = visits.astype(type(step)) * step
    data["days"] = np.where(DATA["id"] % 2, times, (2020 + times.astype(float)) - 2020)
    estimates = [
        analyze(data, treatment="a", outcome=TIMED | keys).estimates["estimate"].tolist()
        for keys in ({"horizon": horizon}, {"time": "visits", "horizon": 3})
    ]
    assert estimates[0] == pytest.approx(estimates[1], abs=1e-6)


def test_times_that_really_differ_are_left_alone():
    times = np.random.default_rng(0).exponential(100, 200)
    cohort = cohort_of(DATA.assign(days=times), outcome=TIMED | {"competing": [2, 3]})
    np.testing.assert_allclose(cohort.y("days"), times, rtol=1e-11)


@pytest.mark.parametrize(("lost", "warned"), [((3, 38), True), ((30, 2), True), ((20, 26), False)])
def test_an_outcome_missing_far_more_in_one_arm_is_flagged(lost, warned):
    gaps = DATA.groupby("a").cumcount() < DATA["a"].map(dict(enumerate(lost)))
    assert ("unequal_missingness" in codes_of(cohort_of(DATA.assign(y=DATA["y"].mask(gaps))))) == warned


@pytest.mark.parametrize("codes", [(77, 99), (97, 98, 99), (-7, -8, -9), (888, -99), (77, 77), (666, 999)])
def test_missing_value_codes_do_not_hide_one_another(codes):
    data = changed(DATA.assign(y=DATA["id"] % 2 + DATA["id"] % 3 / 4), "y", range(len(codes)), codes)
    assert "missing-value code" in refusal(data)


def test_measurements_near_a_hundred_are_not_codes():
    for values in ([96, 97, 98, 99, 100, 101], [88, 95, 96, 97, 98, 99]):
        assert not codes_of(cohort_of(DATA.assign(y=np.resize(values, 200))))
