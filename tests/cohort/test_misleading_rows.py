"""Data that read without error and would give a wrong effect: leaked outcomes and start-stop rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tests.cohort.studies import changed, codes_of, cohort_of, patients, refusal

RNG = np.random.default_rng(0)
DATA = patients(400).assign(
    died=(RNG.random(400) < 0.3).astype(int), days=RNG.exponential(90, 400), year=RNG.integers(83, 93, 400)
)
DIED = DATA["died"] == 1
TIMED = {"time": "days", "status": "died", "event": 1, "horizon": 100}
CAUSES = pd.Series(np.resize(["Heart", "Cancer", "Other"], 400))

AFTER_THE_EVENT = {
    "filled for the dead": DATA["year"].where(DIED),
    "and for two of the living": DATA["year"].where(DIED | DATA.index.isin(DATA.index[~DIED][:2])),
    "for most of the dead": CAUSES.where(DIED & (DATA["id"] % 3 > 0)),
    "filled for the living": DATA["bmi"].mask(DIED),
    "zero for the living": (DATA["days"] + 1).where(DIED, 0),
    "a level for the living": CAUSES.where(DIED, "Alive"),
    "a copy with two slips": DATA["died"].mask(DATA["id"] <= 2, 1 - DATA["died"]),
}


@pytest.mark.parametrize("outcome", ["died", TIMED, {"column": "died", "type": "count"}], ids=str)
@pytest.mark.parametrize("form", AFTER_THE_EVENT)
def test_a_covariate_that_gives_the_event_away_is_refused(form, outcome):
    data = DATA.assign(later=AFTER_THE_EVENT[form])
    assert "covariate 'later'" in refusal(data, outcome=outcome, covariates=["age", "later"])


@pytest.mark.parametrize(
    "later",
    [
        DATA["y"].round(),
        np.exp(DATA["y"]),
        DATA["y"] > 4,
        pd.cut(DATA["y"], 3, labels=["mild", "fair", "severe"]),
        DATA["bmi"].where(DATA["y"] > 4),
        DATA["y"] + DATA["age"],
    ],
)
def test_a_covariate_computed_from_a_measured_outcome_is_refused(later):
    assert "'later'" in refusal(DATA.assign(later=later), covariates=["age", "bmi", "later"])


@pytest.mark.parametrize("shift", [5, 6, 7, 50])
def test_a_covariate_may_part_the_outcomes_into_two_heaps(shift):
    sick = DATA["id"] % 3 == 0
    y = np.random.default_rng(shift).normal(size=400) + shift * sick
    assert "sick" in cohort_of(DATA.assign(sick=sick, y=y), covariates=["sick"]).covariates


def test_the_year_of_death_is_no_covariate_of_death(nhefs):
    for name in ("yrdth", "modth"):
        assert name in refusal(nhefs, treatment="qsmk", outcome="death", covariates=["age", name])


@pytest.mark.parametrize("seed", range(20))
def test_strong_predictors_and_informative_gaps_are_welcome(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([60, 200, 1000]))
    risk, man = rng.normal(size=rows), rng.random(rows) < 0.6
    data = patients(rows, seed).assign(
        risk=risk,
        lab=np.where(rng.random(rows) < expit(2 * risk), rng.normal(size=rows), np.nan),
        in_men=np.where(man, rng.normal(size=rows), np.nan),
        clinic=rng.integers(0, rows // 3, rows).astype(str),
        event=man & (rng.random(rows) < expit(4 * risk)),
        score=risk + 0.01 * rng.normal(size=rows),
    )
    covariates = ["risk", "lab", "in_men", "clinic"]
    cohort = cohort_of(data, outcome=["event", "score"], covariates=covariates, categorical="clinic")
    assert list(cohort.covariates) == covariates


def start_stop(switch=True):
    """Half the patients have a row for their wait, and a row for what follows."""
    last = DATA.assign(a=DATA["a"] if switch else DATA["id"] % 4 // 2)
    waits = last[DATA["a"] == 1].assign(died=0, days=lambda d: d["days"] / 2)
    return pd.concat([waits.assign(a=0) if switch else waits, last])


@pytest.mark.parametrize("keys", [{"id": "id", "cluster": "id"}, {"cluster": "id"}])
def test_start_stop_rows_are_refused(keys):
    assert "one patient is in both arms" in refusal(start_stop(), outcome=TIMED, **keys)
    assert "one patient is in both arms" in refusal(start_stop(), outcome="died", **keys)
    assert "start-stop rows" in refusal(start_stop(switch=False), outcome=TIMED, **keys)


def test_the_transplant_data_are_refused(reference_data):
    heart = pd.read_csv(reference_data / "heart" / "stanford_heart.csv")
    outcome = {"time": "stop", "status": "event", "event": 1, "horizon": 365}
    keys = {"treatment": "transplant", "outcome": outcome, "covariates": ["age"]}
    assert "start-stop" in refusal(heart, id="id", **keys)
    for ids in ({"id": "id"}, {}):
        assert "both arms" in refusal(heart, cluster="id", **ids, **keys)


def test_two_eyes_and_crossovers_are_accepted():
    pairs = DATA.assign(id=np.arange(400) // 2, a=np.arange(400) % 2)
    assert "remove `id`" in refusal(pairs, outcome=TIMED, id="id", cluster="id")
    assert not codes_of(cohort_of(pairs, outcome=TIMED, cluster="id"))
    assert not codes_of(cohort_of(pairs.assign(a=pairs["id"] % 2), outcome=TIMED, id="id", cluster="id"))
    assert codes_of(cohort_of(pairs, id="id", cluster="id")) == {"patient_in_both_arms"}


@pytest.mark.parametrize("slip", ["Lyon.", "Lyno", "Lyons", "Zurich", "L yon"])
def test_a_slip_of_a_common_level_is_flagged_by_its_row(slip):
    findings = cohort_of(changed(DATA, "site", [6], slip)).summaries["findings"]
    assert findings["code"].tolist() == ["similar_levels"]
    assert "'site', row 7: a rare spelling is nearly" in findings["message"][0]


@pytest.mark.parametrize(
    ("common", "rare"),
    [("Stage II", "Stage III"), ("Site 1", "Site 2"), ("A+", "A-"), ("Male", "Female"), ("West", "East")],
)
def test_levels_that_are_meant_to_be_alike_are_not(common, rare):
    assert not codes_of(cohort_of(changed(DATA.assign(site=common), "site", [6], rare)))
