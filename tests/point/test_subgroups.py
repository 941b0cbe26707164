import numpy as np
import pytest
from scipy.stats import chi2

from tests.point.studies import linear_world, run


@pytest.mark.parametrize("estimand", ["ate", "att", "odds_ratio"])
def test_the_interaction_of_two_subgroups_is_their_standardised_difference(estimand):
    results = run(linear_world(binary=True), {"by": "z", "estimand": estimand})
    rows, (test,) = results.estimates[:2], results.tables["subgroup_tests"].itertuples()
    effects = np.log(rows.estimate) if estimand == "odds_ratio" else rows.estimate
    statistic = np.diff(effects)[0] ** 2 / np.sum(rows.std_error**2)
    assert (test.statistic, test.degrees_of_freedom) == (pytest.approx(statistic), 1)
    assert test.p_value == pytest.approx(chi2.sf(statistic, 1), abs=2e-3)
    assert f"the effect is the same at each level of z gives p = {test.p_value:.3f}" in " ".join(
        str(results).split()
    )


def test_each_contrast_is_tested_on_its_own():
    frame = linear_world(3000, arms=3)
    frame["y"] += frame.z * (frame.a == 2)
    treatment = {"column": "a", "treated": [1, 2], "control": 0}
    tests = run(frame, {"by": "z"}, treatment=treatment).tables["subgroup_tests"].set_index("contrast")
    assert tests.p_value["2 vs 0"] < 1e-6 < 0.001 < tests.p_value["1 vs 0"]


def test_an_estimator_without_intervals_has_no_test():
    assert "subgroup_tests" not in run(linear_world(), {"by": "z", "estimator": "gcomp"}).tables
