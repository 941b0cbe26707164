"""One plan of content-keyed steps: what is shared, what is reused, and what never changes a number."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from halengine import InputError
from halengine.store.base import MemoryStore
from tests.point.studies import codes, linear_world, run


def fitted(results):
    return [
        step["label"]
        for step in results.manifest["steps"]
        if step["stage"] == "nuisance" and not step["cached"]
    ]


def test_estimators_and_outcomes_share_their_fits():
    frame = linear_world().assign(y2=lambda rows: rows.y**2)
    results = run(frame, {}, {"estimator": "aipw"}, {"estimand": "att"}, outcome=["y", "y2"])
    assert sorted(fitted(results)) == ["outcome y", "outcome y2", "propensity a = 1"]
    assert results.estimates.analysis.is_unique
    assert results.estimates.estimator.tolist() == [
        *["cv_tmle"] * 2,
        *["aipw"] * 2,
        *["cv_tmle"] * 2,
        *["unadjusted"] * 4,
    ]


def test_only_what_a_change_touches_is_fitted_again(tmp_path):
    frame = linear_world()
    fresh, again = run(frame, store=tmp_path), run(frame, store=tmp_path)
    assert all(step["cached"] for step in again.manifest["steps"])
    pd.testing.assert_frame_equal(again.estimates, fresh.estimates)
    assert fitted(run(frame.assign(y=frame.y + frame.x), store=tmp_path)) == ["outcome y"]
    assert len(fitted(run(frame.assign(x=frame.x.where(frame.index > 0, 0.5)), store=tmp_path))) == 2
    assert len(fitted(run(frame, store=tmp_path, seed=1))) == 2


def test_threads_and_stores_change_no_number(tmp_path):
    frame = linear_world(binary=True)
    plain = run(frame, learners={}, repeats=2)
    for other in (
        run(frame, learners={}, repeats=2, jobs=3),
        run(frame, learners={}, repeats=2, store=tmp_path),
    ):
        pd.testing.assert_frame_equal(other.estimates, plain.estimates, check_exact=True)


def test_a_super_learner_prefers_the_right_member_and_reuses_its_fit():
    frame, store = linear_world(), MemoryStore()
    results = run(
        frame, learners={"outcome": ["mean", LinearRegression()], "propensity": "linear"}, store=store
    )
    assert results.tables["ensemble"].weight.tolist() == pytest.approx([0, 1], abs=0.03)
    assert results.estimates.estimate[0] == pytest.approx(run(frame).estimates.estimate[0], abs=0.01)
    grown = run(
        frame,
        learners={"outcome": ["mean", LinearRegression(), "ridge"], "propensity": "linear"},
        store=store,
    )
    assert fitted(grown) == ["outcome y, member 3", "outcome y"]


def test_a_member_that_fails_is_dropped_with_a_warning():
    failing = {"name": "nearest_neighbours", "params": {"n_neighbors": 10_000}}
    results = run(linear_world(), learners={"outcome": [failing, "linear"], "propensity": "linear"})
    assert "member_dropped" in codes(results)
    assert np.isfinite(results.estimates.estimate[0])


def test_a_pinned_plan_refuses_an_edit():
    frame = linear_world()
    pinned = run(frame).manifest["plan_hash"]
    assert run(frame, plan_hash=pinned, protocol={"title": "Reworded"}).manifest["plan_hash"] == pinned
    with pytest.raises(InputError, match="plan has changed"):
        run(frame, plan_hash=pinned, covariates=["x"])


def test_a_misspelt_key_is_named():
    with pytest.raises(InputError, match=r"unknown key 'clustr'\. Did you mean 'cluster'"):
        run(linear_world(), clustr="z")


def test_no_summary_grows_with_the_rows():
    small, large = (run(linear_world(n)).tables for n in (300, 3000))
    assert {name: len(small[name]) for name in ("baseline", "overlap", "balance")} == {
        name: len(large[name]) for name in ("baseline", "overlap", "balance")
    }
    assert max(len(table) for table in large.values()) < 100
