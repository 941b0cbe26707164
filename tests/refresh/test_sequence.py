import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from halengine import analyze
from halengine.inference.sequence import sequence_critical, sequence_p_values
from tests.flows.studies import LINEAR, SETTINGS, patients


def test_the_sequence_is_half_as_wide_again_at_its_planned_information():
    critical = sequence_critical(1.0, 0.05)
    assert critical / norm.ppf(0.975) == pytest.approx(1.549, abs=0.001)
    assert sequence_p_values(critical, 1.0, 0.05) == pytest.approx(0.05)


@pytest.mark.parametrize("fraction", [0.1, 1, 7])
def test_the_boundary_is_where_the_mixture_of_likelihood_ratios_reaches_one_over_alpha(fraction):
    information = fraction * (-2 * np.log(0.05) + np.log(1 - 2 * np.log(0.05)))
    score = sequence_critical(fraction, 0.05) * np.sqrt(information)
    mixture, _ = quad(lambda mu: np.exp(mu * score - mu**2 * information / 2) * norm.pdf(mu), -12, 12)
    assert mixture == pytest.approx(20)


def test_an_analysis_follows_information_once_its_planned_errors_are_fixed():
    keys = {"interval": "sequential", "planned_size": 900}
    analyses = [keys, keys | {"planned_std_errors": {"1 vs 0": 0.02}}]
    by_units, by_information = (
        analyze(patients(300), **SETTINGS, learners=LINEAR, analyses=analyses).estimates[:2].itertuples()
    )
    for row, fraction in (by_units, 1 / 3), (by_information, (0.02 / by_information.std_error) ** 2):
        assert row.upper == pytest.approx(row.estimate + row.std_error * sequence_critical(fraction, 0.05))
