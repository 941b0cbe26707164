from dataclasses import replace

import pytest

from halengine import InputError
from tests.fusion.studies import SELECT, codes, run, study
from validation.fusion_designs import DESIGNS

ATMLE = {"borrowing": "atmle"}


@pytest.mark.parametrize("design", ["standard", "controls only"])
def test_it_finds_the_effect_in_the_pooled_population_under_a_large_bias(design):
    changes = {"trial_rows": 2000, "external_rows": 5000, "effect": lambda W: 0.5 + 3 * W.W1}
    row = run(*study(design, "large", **changes), ATMLE).estimates.iloc[0]
    truths = replace(DESIGNS[design], **changes)
    assert abs(row.estimate - truths.pooled_truth) < 3 * row.std_error < 0.2
    assert "pooled" in row.population


def test_the_bias_model_reads_as_the_true_bias():
    data, keys = study(trial_rows=2000, external_rows=3000)
    data["external"]["Y"] += data["external"].eval("2 * W3 + A")
    model = run(data, keys, ATMLE).tables["bias_model"].set_index("term").coefficient
    assert "W3" in model.index[1]
    assert model.iloc[1] == pytest.approx(-2, abs=0.3)
    assert model["(A = 1)"] == pytest.approx(-1, abs=0.4)


@pytest.mark.parametrize(("scenario", "kept"), [("none", False), ("large", True)])
def test_selection_narrows_the_interval_only_where_it_drops_the_treatment_term(scenario, kept):
    results = run(
        *study(scenario=scenario, external_rows=1500), ATMLE | {"name": "all"}, SELECT | {"name": "few"}
    )
    terms = results.tables["bias_model"].query("analysis == 'few'").term
    errors = results.estimates.std_error
    assert terms.str.contains("A = 1").any() == kept
    assert (errors[1] / errors[0] > 0.8) if kept else (errors[1] / errors[0] < 0.7)


def test_selection_is_labelled_wherever_it_appears(tmp_path):
    results = run(*study(), SELECT)
    assert "not valid" in results.estimates.caveat[0]
    assert "assumed_bias" in codes(results)
    assert "not valid" in repr(results)
    results.report(tmp_path / "report.html")
    assert "not valid" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_external_patients_unlike_the_trials_are_flagged():
    data, keys = study()
    data["external"].loc[:200, "W4"] += 5
    results = run(data, keys, ATMLE)
    assert "beyond_trial" in codes(results)
    assert not results.estimates.supported[0]


@pytest.mark.parametrize(
    ("design", "analysis", "message"),
    [
        ("standard", {"borrowing": "atmle_select"}, "bias_absent_or_large"),
        ("controls only", SELECT, "both arms"),
        ("binary", ATMLE | {"estimand": "risk_ratio"}, "`estimand` from ate"),
        ("standard", ATMLE | {"causal_gap": [0, 1]}, "causal_gap"),
    ],
)
def test_what_it_cannot_do_is_refused(design, analysis, message):
    with pytest.raises(InputError, match=message):
        run(*study(design), analysis)
