"""A few seeded runs of the validation. They catch gross faults; `validation.fusion` has the precision."""

import pandas as pd
import pytest

from tests.fusion.studies import QUICK, bounded, run
from validation.fusion import LIMITS, Experiment, tabulate
from validation.fusion_designs import DESIGNS


def test_small_biases_spare_protected_and_bounded_within_its_bound():
    experiment = Experiment("small trial", ("none", "1 SE", "2 SE"))
    tables = tabulate(pd.DataFrame(row for seed in range(30) for row in experiment.run(seed, **QUICK)))
    protected, within, bias = tables["protected"], tables["bounded"][:2], tables["bias"]
    assert protected.coverage.min() >= 0.8
    assert protected.width_ratio.max() < 0.96
    assert within.coverage.min() >= 0.8
    assert within.MSE_ratio[0] < 0.5
    assert within.width_ratio.max() < 0.8
    assert (abs(bias.estimated - bias.true) < 3 * bias.estimated_mcse).all()


@pytest.mark.parametrize(("design", "scenario"), [("standard", "constant"), ("controls only", "1 SE")])
def test_a_shifted_run_equals_a_refitted_one(design, scenario):
    shifted = pd.DataFrame(Experiment(design, ("none", scenario)).run(0)[2:])
    refitted = run(*DESIGNS[design].draw(0, scenario), {}, bounded(0.125)).tables["fusion"]
    pd.testing.assert_frame_equal(shifted[LIMITS], refitted[LIMITS], atol=2e-3)
