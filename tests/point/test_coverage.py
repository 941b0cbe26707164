"""The quick gate: the default estimator, with its real learners, against known truth."""

import pytest

from validation.designs import DESIGNS
from validation.harness import summarise
from validation.point import DEFAULT, simulate


@pytest.mark.parametrize("design", ["continuous", "binary", "missing outcomes"])
def test_the_default_interval_covers(design):
    summary = summarise(simulate(design, DEFAULT, range(200)), ["design"]).iloc[0]
    assert summary.coverage >= 0.90
    assert abs(summary.bias) <= 0.35 * summary.sd
    assert 0.85 <= summary.mean_se / summary.sd <= 1.25


def test_the_designs_have_their_integrated_truths():
    continuous, binary = DESIGNS["continuous"].truth, DESIGNS["binary"].truth
    assert (continuous["ate"], continuous["att"]) == pytest.approx((0.5, 0.5767), abs=1e-3)
    estimands = ("ate", "att", "risk_ratio", "odds_ratio")
    assert [binary[name] for name in estimands] == pytest.approx([0.1902, 0.2022, 1.4726, 2.1599], rel=2e-3)
