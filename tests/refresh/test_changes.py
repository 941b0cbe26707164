import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from halengine.cohort.build import build_cohort
from halengine.refresh.changes import compare_rows
from halengine.refresh.drift import covariate_drift
from halengine.spec.study import Study
from tests.flows.studies import SETTINGS, followed, patients


def cohort(frame, **settings):
    return build_cohort(Study.parse(SETTINGS | settings), {"registry": frame})


@settings(max_examples=20, deadline=None, derandomize=True)
@given(*[st.integers(0, 15)] * 3, st.sampled_from(["age", "y", "site", "arm"]), st.booleans())
def test_rows_are_counted_whatever_their_order(added, removed, revised, column, has_id):
    before, after = patients(80), patients(80 + added)[removed:].reset_index(drop=True)
    edit = {"site": lambda old: "east", "arm": lambda old: 1 - old}.get(column, lambda old: old + 0.001)
    after.loc[: revised - 1, column] = edit(after.loc[: revised - 1, column])
    keys = {} if has_id else {"id": None}
    changes = compare_rows(cohort(before, **keys), cohort(after.sample(frac=1, random_state=0), **keys))
    expected = (added, removed, revised) if has_id else (added + revised, removed + revised, 0)
    assert tuple(changes.total(kind) for kind in ("added", "removed", "revised")) == expected
    assert changes.counts[["before", "after"]].to_numpy().tolist() == [[80, len(after)]]


def test_a_copy_of_a_row_is_a_new_row():
    before = patients(80)
    changes = compare_rows(cohort(before, id=None), cohort(pd.concat([before, before[:2]]), id=None))
    assert (changes.total("added"), changes.total("removed")) == (2, 0)


DEATH = {"time": "months", "status": "died", "event": 1, "horizon": 3}


@pytest.mark.parametrize("keys", [{}, {"id": None}, {"id": None, "covariates": ["site"]}])
def test_longer_follow_up_and_late_outcomes_mature_a_row(keys):
    before, after = followed(300, 10), followed(300, 14)
    before = before.assign(y=before["y"].where((before["died"] == 1) | (before["months"] > 2)))
    keys = keys | {"outcome": [DEATH, "y"] if "covariates" not in keys else DEATH}
    changes = compare_rows(cohort(before, **keys), cohort(after.iloc[::-1], **keys))
    counts = [changes.total(kind) for kind in ("added", "removed", "matured", "revised")]
    assert counts == [len(after) - len(before), 0, (before["died"] == 0).sum(), 0]


@pytest.mark.parametrize(
    ("died", "edit"), [(0, {"months": 0.001}), (1, {"months": 99}), (1, {"died": 0}), (0, {"y": np.nan})]
)
def test_taking_something_back_is_a_revision(died, edit):
    before = followed(200, 16)
    after, row = before.copy(), before.index[before["died"] == died][0]
    after.loc[row, list(edit)] = list(edit.values())
    changes = compare_rows(*(cohort(frame, outcome=[DEATH, "y"]) for frame in (before, after)))
    assert (changes.total("matured"), changes.total("revised")) == (0, 1)


@pytest.mark.parametrize("id", ["patient", None])
def test_new_rows_do_not_revise_the_weights_of_the_old(id):
    frame = patients(120).assign(w=lambda frame: frame["age"] / 7)
    before = cohort(frame[:80], weights="w", id=id)
    grown = compare_rows(before, cohort(frame, weights="w", id=id))
    assert [grown.total(kind) for kind in ("added", "removed", "revised")] == [40, 0, 0]
    frame.loc[3, "w"] += 1
    assert compare_rows(before, cohort(frame, weights="w", id=id)).total("revised" if id else "removed") == 1


def test_drift_shows_in_the_new_rows():
    old, new = patients(400), patients(100, start=400)
    new["age"] += 10
    before, after = cohort(old), cohort(pd.concat([old, new]))
    drift = covariate_drift(before, after, compare_rows(before, after).added).set_index(["name", "level"])
    spread = np.sqrt((old["age"].var(ddof=0) + new["age"].var(ddof=0)) / 2)
    assert drift.loc[("age", ""), "new_rows"] == pytest.approx(
        (new["age"].mean() - old["age"].mean()) / spread
    )
    assert drift.loc[("site", "west"), "before"] == (old["site"] == "west").mean()
