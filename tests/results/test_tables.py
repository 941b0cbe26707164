"""Tables are written as declared, and what reaches a reader rests on the declaration."""

import pandas as pd
import pytest

from halengine.cohort.baseline import Baseline
from halengine.results.tables import DTYPES, TABLES, UndeclaredError, holds_patients, patients, working
from tests.report import studies


def unadjusted():
    return studies.run(studies.people(60), analyses=[{"estimator": "unadjusted"}])


def baseline_also_gives(monkeypatch, **tables):
    compute = Baseline.compute
    monkeypatch.setattr(Baseline, "compute", lambda *arguments: compute(*arguments) | tables)


@pytest.mark.parametrize("study", [studies.simple, studies.survival, studies.effects, studies.fused])
def test_every_study_has_the_same_columns_and_types(study):
    for name, table in study().tables.items():
        declared = [(column, DTYPES[kind]) for column, kind in TABLES[name].columns.items()]
        assert list(table.dtypes.astype(str).items()) == declared


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        ({"ages": pd.DataFrame({"age": [61.5]})}, "'ages' is not declared"),
        ({"cv_curve": pd.DataFrame({"age": [61.5]})}, "cv_curve.age is not declared"),
        ({"cv_curve": pd.DataFrame({"alpha": ["Ada"]})}, "declared as a float"),
        ({"terms": pd.DataFrame({"term": ["age"]})}, "terms.degree has gaps"),
    ],
)
def test_a_step_cannot_write_what_is_not_declared(monkeypatch, tables, said):
    baseline_also_gives(monkeypatch, **tables)
    with pytest.raises(UndeclaredError, match=said):
        unadjusted()


@pytest.mark.parametrize("declared", [patients("age"), working("age")])
def test_only_a_table_for_readers_reaches_the_results_whatever_its_name(monkeypatch, declared):
    monkeypatch.setitem(TABLES, "ages", declared)
    baseline_also_gives(monkeypatch, ages=pd.DataFrame({"age": [61.5]}))
    assert "ages" not in unadjusted().tables


def test_an_unknown_table_is_taken_to_hold_patients():
    assert holds_patients("ages")
    assert not holds_patients("estimates")
