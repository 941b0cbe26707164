import gzip

import numpy as np
import pandas as pd
import pytest

from halengine.cohort.build import build_cohort
from halengine.ingest.files import Found
from halengine.refresh.changes import compare_rows
from halengine.refresh.endings import unterminated
from halengine.refresh.gates import reasons_to_hold
from halengine.spec.study import Study
from tests.flows.studies import SETTINGS, followed, patients
from validation.gates import ordinary_refresh

OLD = 400
DEATH = {"outcome": {"time": "months", "status": "died", "event": 1, "horizon": 3}}


def reasons(before, after, **settings):
    study = Study.parse(SETTINGS | settings)
    old, new = (build_cohort(study, {"registry": frame}) for frame in (before, after))
    return reasons_to_hold(study, old, new, compare_rows(old, new), {})


def codes(*frames, **settings):
    return [reason.code for reason in reasons(*frames, **settings)]


def grown(added, **edits):
    return pd.concat([patients(OLD), patients(added, start=OLD).assign(**edits)])


@pytest.mark.parametrize(
    ("after", "code", "named"),
    [
        (patients(40), "vanished", "360 rows"),
        (patients(600, start=20), "vanished", "20 rows"),
        (patients(OLD).assign(y=lambda frame: frame["y"].where(frame.index > 50)), "vanished", "'y'"),
        (patients(OLD).assign(age=np.nan), "vanished", "'age'"),
        (grown(1, age=lambda new: new["age"] * 365), "units", "'age'"),
        (grown(8, age=lambda new: new["age"] * 2.2), "units", "'age'"),
        (grown(100, age=lambda new: new["age"] * np.where(new.index < 35, 2.2, 1)), "units", "'age'"),
        (grown(60, y=lambda new: new["y"] / 7.5), "units", "'y'"),
        (grown(60, site=lambda new: new["site"].str[0]), "units", "'site'"),
        (patients(OLD).assign(y=lambda frame: frame["y"] * 2.2), "units", "'y'"),
    ],
)
def test_a_faulty_extract_is_held_and_the_reason_names_the_fault(after, code, named):
    (reason,) = reasons(patients(OLD), after)
    assert reason.code == code
    assert named in reason.message


@pytest.mark.parametrize(
    "after",
    [
        grown(1),
        grown(2000),
        patients(OLD, start=3),
        grown(200, age=lambda new: new["age"] + 15),
        grown(100, site="east"),
        grown(100, y=np.nan),
        grown(100, age=lambda new: new["age"].where(new.index > 0, 600)),
    ],
)
def test_ordinary_changes_pass(after):
    assert codes(patients(OLD), after) == []


def test_outcomes_that_arrive_late_are_checked_too():
    early = patients(OLD).assign(y=lambda frame: frame["y"].where(frame.index < 300))
    late = patients(OLD).assign(y=lambda frame: frame["y"] * np.where(frame.index < 300, 1, 18))
    assert (codes(early, patients(OLD)), codes(early, late)) == ([], ["units"])


@pytest.mark.parametrize(("factor", "expected"), [(1, []), (1 / 12, ["units"]), (30, ["units"])])
def test_new_rows_times_are_judged_by_their_hazard(factor, expected):
    before, after = followed(900, 10), followed(900, 17)
    after.loc[after.index.difference(before.index), "months"] *= factor
    assert codes(before, after, **DEATH) == expected


def test_the_month_of_entry_and_a_new_sites_size_are_not_units():
    frame = patients(2 * OLD).assign(month=lambda frame: frame.index // 40 + 1)
    frame["beds"] = np.where(frame.index < OLD, 100 + 20 * (frame.index % 9), 700)
    assert codes(frame[:OLD], frame, covariates=["age", "month", "beds"]) == []


def test_thresholds_can_be_set_and_are_no_part_of_the_plan():
    faulty = grown(60, age=lambda new: new["age"] * 2.2)[40:]
    assert codes(patients(OLD), faulty) == ["vanished", "units"]
    for gates in (
        {"vanished": 0.2, "units": 3},
        {"vanished": 1, "units": False},
        {"vanished": 0.2, "drift": 5},
    ):
        assert codes(patients(OLD), faulty, gates=gates) == []
        assert Study.parse(SETTINGS | {"gates": gates}).fingerprint() == Study.parse(SETTINGS).fingerprint()


def test_a_reason_gives_no_small_count():
    (reason,) = reasons(patients(OLD), patients(OLD - 1), gates={"vanished": 0})
    assert "<5 rows" in reason.message
    assert str(OLD) not in reason.message


def test_simulated_refreshes_with_mild_drift_pass():
    assert [ordinary_refresh(seed, shift=0.3, spread=1.2) for seed in range(10)] == [False] * 10


@pytest.mark.parametrize(
    ("name", "whole", "cut"),
    [
        ("a.csv", b"x,y\r\n1,132.9\r\n", b"x,y\r\n1,1"),
        ("a.csv", "y\n132.9\n".encode("utf-16"), "y\n13".encode("utf-16")),
        ("a.csv.gz", gzip.compress(b"y\n132.9\n"), gzip.compress(b"y\n13")),
        ("a.xpt", b" " * 800, b" " * 795),
    ],
    ids=["csv", "utf-16", "gzip", "xpt"],
)
def test_a_file_that_stops_early_is_noticed(tmp_path, name, whole, cut):
    file = Found(tmp_path / name, name, name.split(".")[1])
    for content, expected in (whole, []), (cut, [name]):
        file.path.write_bytes(content)
        assert unterminated([file]) == expected
