import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from halengine.report.charts.scale import Scale
from halengine.report.numbers import estimate_text, p_value, plain, with_limits


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ((3.4412, 2.4101, 4.4723), "3.44 (2.41 to 4.47)"),
        ((8084.4, 5900.6, 10267.9), "8,084 (5,901 to 10,268)"),
        ((-0.0213, -0.0651, 0.0225), "-0.021 (-0.065 to 0.022)"),
        ((-0.001, -1.0, 1.0), "0.00 (-1.00 to 1.00)"),
        ((1.0, 0.0004, 2.0), "1.0000 (0.0004 to 2.0000)"),
        ((1.5, 1.004, 2.24, 1.0), "1.500 (1.004 to 2.240)"),
        ((2.0, 0.01, 400.0, 1.0), "2.00 (0.01 to 400.00)"),
        ((2.0, 0.5, math.inf, 1.0), "2.00 (0.50 to infinity)"),
        ((3e-12, 1e-12, 5e-12), "3.00e-12 (1.00e-12 to 5.00e-12)"),
        ((3.2345, None, None), "3.23"),
        ((None, None, None), "\N{EN DASH}"),
    ],
)
def test_an_estimate_has_the_digits_that_its_interval_earns(values, text):
    assert estimate_text(*values) == text


def test_chosen_values_and_p_values():
    assert [plain(value) for value in (1826.0, 0.125, 100.0, 0.0)] == ["1,826", "0.125", "100", "0"]
    assert [p_value(value) for value in (0.0004, 0.0314)] == ["<0.001", "0.031"]


@settings(derandomize=True, deadline=None)
@given(st.floats(-50, 50), st.integers(-9, 9))
def test_rounding_moves_nothing_by_more_than_a_tenth_of_a_standard_error(z, power):
    error = 10.0**power
    values = [(z + shift) * error for shift in (0, -1.96, 1.96)]
    centre, limits = with_limits(*values)
    shown = [float(text.replace(",", "")) for text in (centre, *limits.split(" to "))]
    assert shown == pytest.approx(values, abs=error / 10 if power > -8 else error / 2)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e12, 1e12) | st.sampled_from([math.inf, None]), max_size=4), st.booleans())
def test_any_values_get_an_axis_whose_ticks_lie_on_it(values, log):
    scale = Scale.covering(values, 0, 100, log)
    ticks = scale.ticks(6)
    assert 1 <= len(ticks) <= 6
    assert all(scale.holds(value) for value, _ in ticks)
    assert all(0 <= scale(value) <= 100 for value in values if value is not None)
