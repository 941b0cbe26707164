"""Long rows as users keep them, and what is refused."""

import numpy as np
import pandas as pd
import pytest

from halengine.cohort.build import build_cohort
from halengine.errors import InputError
from halengine.pipeline.plan import make_plan
from halengine.spec.study import Study
from tests.periods.studies import DIED, PERIODS, SETTINGS, main, run, world

DATA = world(150).sort_values(["id", "month"], ignore_index=True)
VISITS = world(150, deaths=False).sort_values(["id", "month"], ignore_index=True)
SCORE = {"column": "score", "horizon": PERIODS}
CLOCK = {"start": "start", "stop": "stop", "length": 10}
LAST = DATA.index[DATA["month"] == PERIODS][0]


def cohort(data, **changes):
    study = Study.parse(SETTINGS | changes)
    built = build_cohort(study, {"data": data})
    make_plan(study, built)
    return built


def same(one, other):
    pd.testing.assert_frame_equal(*(own.frame.drop(columns="source_row") for own in (one, other)))


def test_the_order_of_rows_and_blank_repeats_of_the_baseline_change_nothing():
    untidy = DATA.assign(age=DATA["age"].where(DATA["month"] == 1)).sample(frac=1, random_state=0)
    same(cohort(untidy), cohort(DATA))


def test_rows_past_the_horizon_change_nothing():
    early = {"outcome": DIED | {"horizon": 2}}
    same(cohort(DATA, **early), cohort(DATA[DATA["month"] <= 2], **early))


@pytest.mark.parametrize("filled", [[], ["drug"]])
def test_blank_rows_after_dropout_count_as_absent(filled):
    every = pd.MultiIndex.from_product([range(150), [1, 2, 3]], names=["id", "month"])
    padded = VISITS.set_index(["id", "month"]).reindex(every).reset_index()
    padded[filled] = padded[filled].ffill()
    assert len(padded) > len(VISITS)
    same(cohort(padded, outcome=SCORE), cohort(VISITS, outcome=SCORE))


def test_start_stop_rows_are_cut_into_periods():
    rows = [
        (0, 0, 4, 0, 0), (0, 4, 25, 1, 1),  # starts within the first period, and dies in the third
        (1, 0, 10, 0, 0), (1, 10, 14, 1, 0),  # censored early in the second
        (2, 0, 16, 0, 0),  # censored late in it
        (3, 0, 2, 0, 0), (3, 2, 3, 1, 1),  # starts and dies within the first
        (4, 0, 45, 1, 1),  # dies after the horizon
    ]  # fmt: skip
    rows += [(number, 0, 30, number % 2, 0) for number in range(5, 15)]
    data = pd.DataFrame(rows, columns=["id", "start", "stop", "drug", "status"])
    frame = cohort(data, period=CLOCK, covariates=[], time_varying=[], outcome=DIED | {"horizon": 30}).frame[
        :5
    ]
    arms = frame[[f"period.{t}.arm" for t in range(3)]].to_numpy().tolist()
    assert arms == [[0, 1, 1], [0, -1, -1], [0, 0, -1], [0, -1, -1], [1, 1, 1]]
    assert frame["outcome.status"].tolist() == [30, 10, 20, 10, 30]
    assert frame["event.status"].tolist() == [1, 0, 0, 1, 0]


def test_labels_categories_gaps_and_a_third_treatment_are_read():
    data = world(600)
    stopped = (data["drug"] == 0) & (data.groupby("id")["drug"].transform("first") == 1)
    worded = data.assign(
        drug=data["drug"].map({0: "old", 1: "new"}).mask(stopped, "none"),
        stage=pd.cut(data["marker"], [-9, -0.5, 0.5, 9], labels=["a", "b", "c"])
        .astype(str)
        .mask(data.index % 9 == 0),
    )
    arms = {"column": "drug", "treated": "new", "control": "old"}
    results, coded = run(worded, treatment=arms, time_varying=["marker", "stage"]), run(data)
    assert "other_treatment" in results.findings["code"].tolist()
    assert main(results, "periods")["following"].tolist() == main(coded, "periods")["following"].tolist()
    assert abs(main(results)["estimate"][0] - main(coded)["estimate"][0]) < main(coded)["std_error"][0]


def test_a_covariate_that_only_varies_later_is_used():
    data = world(1000)
    data["marker"] *= data["month"] > 1
    results = run(data)
    assert not results.findings["message"].str.contains("marker").any()
    assert "marker" in results.tables["period_balance"]["covariate"].tolist()


def edited(row, **values):
    data = DATA.copy()
    data.loc[row, list(values)] = list(values.values())
    return data


SPELLS = DATA.assign(start=10 * DATA["month"] - 10, stop=10 * DATA["month"])
CUT = {"period": CLOCK, "outcome": DIED | {"horizon": 30}}


@pytest.mark.parametrize(
    ("data", "changes", "message"),
    [
        (edited(LAST, month=2), {}, f"rows {LAST}, {LAST + 1}: there are duplicate periods"),
        (edited(LAST - 1, status=1), {}, f"row {LAST + 1}: there are rows after an event"),
        (edited(LAST, age=50.0), {}, f"'age', row {LAST + 1}: a baseline value changes.*`time_varying`"),
        (edited(LAST, drug=np.nan), {}, f"'drug', row {LAST + 1}: the value is missing"),
        (edited(LAST, drug=2), {}, "names no arm"),
        (edited(LAST, month=np.nan), {}, "'month'.*the value is missing"),
        (DATA.drop(LAST - 1), {}, f"row {LAST}: the period before this row is missing"),
        (DATA.drop(LAST - 2), {}, "start after the first period"),
        (DATA.assign(month=pd.to_datetime(DATA["month"], unit="D")), {}, "dates where a period"),
        (DATA, {"outcome": DIED | {"horizon": 12}}, "not a period that anyone reached.*such as 3"),
        (
            DATA,
            {"outcome": {"column": "status", "horizon": 3}},
            'always end with this event.*"time_to_event"',
        ),
        (DATA, {"outcome": "score"}, "a `column` and a `horizon`"),
        (DATA, {"outcome": SCORE | {"type": "count"}}, "a count cannot be followed"),
        (DATA, {"id": None}, "`period` needs `id`"),
        (DATA, {"period": None}, "`time_varying` needs `period`"),
        (DATA, {"time_varying": ["status"]}, "is an outcome"),
        (DATA, {"treatment": {"column": "marker", "type": "dose"}}, "a dose cannot"),
        (SPELLS.assign(start=SPELLS["start"] * 0.9), CUT, "does not start where"),
        (SPELLS.assign(stop=SPELLS["start"]), CUT, "no later than it starts"),
        (SPELLS, CUT | {"outcome": DIED | {"horizon": 25}}, "a multiple of `length`, such as 20"),
        (SPELLS, CUT | {"period": {"start": "start", "stop": "stop"}}, "length"),
        (edited(LAST, never=5), {"analyses": [{"rules": {"a": "when_sick", "b": "never"}}]}, "names no arm"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rows_and_settings_that_would_mislead_are_refused(data, changes, message):
    with pytest.raises(InputError, match=message):
        cohort(data, **changes)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"estimator": "tmle"}, "not available with.*cv_tmle, aipw, unadjusted"),
        ({"estimand": "cate", "by": "age"}, "not available.*`period`"),
        ({"estimand": "hazard_ratio"}, "`period`. Choose from ate, risk_ratio, odds_ratio, arm_means, rmst."),
        ({"borrowing": "protected"}, "Remove `borrowing`"),
        ({"population": "treated"}, "not available with a study with `period`"),
        ({"interval": "bootstrap"}, "not available with"),
        ({"adherence": "initial", "grace": 2}, "'grace' does not apply"),
        ({"grace": 4}, "`grace` counts periods"),
        ({"grace": 2, "rules": {"a": "when_sick", "b": "never"}}, "Remove one"),
        ({"rules": {"a": "when_sick"}}, "nothing to compare"),
        ({"at": [1.5]}, "not a period"),
    ],
    ids=str,
)
def test_analyses_that_are_not_offered_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        cohort(DATA, analyses=[keys])


@pytest.mark.parametrize("keys", [{"adherence": "initial"}, {"grace": 2}])
def test_the_keys_of_periods_need_periods(keys):
    plain = {"period": None, "time_varying": [], "outcome": "score"}
    with pytest.raises(InputError, match="`period`"):
        cohort(DATA[DATA["month"] == 1], **plain, analyses=[keys])
