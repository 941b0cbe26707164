import numpy as np
import pytest

from halengine.inference.sensitivity import e_value
from tests.point.studies import codes, linear_world, run


def test_e_values_match_the_published_example():
    assert e_value(np.array([2, 0.5, 1])) == pytest.approx([3.41421, 3.41421, 1], rel=1e-5)


def test_a_binary_outcome_gets_the_e_value_of_its_risk_ratio():
    results = run(linear_world(3000, binary=True), {"estimand": "ate"}, {"estimand": "risk_ratio"})
    ratio, table = results.estimates.iloc[1], results.tables["sensitivity"]
    assert table.e_value.to_numpy() == pytest.approx(e_value(ratio.estimate))
    assert table.e_value_limit.to_numpy() == pytest.approx(e_value(ratio.lower))
    assert table.tipping_point[1] == pytest.approx(np.log(ratio.lower))


def test_the_causal_gap_moves_each_limit_the_opposite_way():
    frame = linear_world()
    results = run(frame, {"causal_gap": [-0.1, 0.3]})
    (row, crude), table = results.estimates.itertuples(), results.tables["sensitivity"].iloc[0]
    assert (table.gap_lower, table.gap_upper) == pytest.approx((row.lower - 0.3, row.upper + 0.1))
    assert table.tipping_point_in_adjustments == pytest.approx(row.lower / (crude.estimate - row.estimate))
    assert table.e_value == pytest.approx(e_value(np.exp(0.91 * row.estimate / frame.y.std(ddof=0))))
    assert table.e_value_approximate


def test_an_interval_that_holds_the_null_needs_no_confounder():
    frame = linear_world().assign(y=lambda rows: rows.y - rows.a)
    table = run(frame, alpha=0.001).tables["sensitivity"].iloc[0]
    assert (table.e_value_limit, table.tipping_point) == (1, 0)


@pytest.mark.parametrize(
    ("bias", "margin", "verdict"), [(1, None, "bias"), (0, 0.6, "within_margin"), (0, 0.01, "inconclusive")]
)
def test_a_negative_control_gets_a_verdict(bias, margin, verdict):
    frame = linear_world().assign(
        sham=lambda rows: rows.x + bias * rows.a + np.random.default_rng(8).normal(size=600)
    )
    results = run(frame, negative_control={"column": "sham", "margin": margin}, alpha=0.001)
    assert f"negative_control_{verdict}" in codes(results)
    assert results.estimates.role.tolist() == ["primary", "companion", "negative_control"]


def test_no_shift_of_missing_outcomes_leaves_their_range():
    frame = linear_world(6000, binary=True)
    few, many = (run(frame.assign(y=frame.y.where(frame.index % step > 0))) for step in (50, 2))
    assert np.isinf(few.tables["missing_outcomes"].shift_to_tip).all()
    table, tipping = many.tables["missing_outcomes"], many.tables["sensitivity"].tipping_point[0]
    assert (table.shift_to_tip * table.missing_share).tolist() == pytest.approx([-tipping, tipping])
