"""Small counts of people outside a trial are hidden, and subtraction does not bring them back."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest

from halengine.report.blocks import Cell, Flow, Table
from halengine.report.files import csv_text
from halengine.results.disclosure import Disclosure, disclosed
from halengine.results.small_counts import hidden_parts, hide_in_text
from tests.report import studies
from tests.report.test_content import blocks, text

LINEAR = dict.fromkeys(["outcome", "propensity", "missingness"], "linear")
CRUDE = {"analyses": [{"estimator": "unadjusted"}]}


def with_rare_people(**options):
    """Among the treated, two are from the East, three have no age and one has `rare`."""
    data = studies.people(**options).assign(rare=0)
    treated = data.index[data["arm"] == "Drug"]
    data.loc[treated[:2], "site"] = "East"
    data.loc[treated[2:5], "age"] = np.nan
    data.loc[treated[5], "rare"] = 1
    return data


@cache
def observational():
    return studies.run(with_rare_people(), covariates=["age", "site", "rare"], learners=LINEAR)


def lines(results, caption):
    (table,) = (table for table in blocks(results, Table) if table.caption.startswith(caption))
    cells = [[cell.text if isinstance(cell, Cell) else cell for cell in row] for row in table.rows]
    return {row[0]: row[1:] for row in cells}


@pytest.mark.parametrize("parts", [2, 3])
def test_no_small_part_is_fixed_by_the_total_and_what_is_shown(parts):
    def fits(count, shown):
        if isinstance(shown, str):
            return 0 < count < 5 if shown == "<5" else count > int(shown[1:])
        return shown in (None, count)

    everything = list(product(range(13), repeat=parts))
    for counts in (counts for counts in everything if 5 <= sum(counts) <= 12):
        shown = hidden_parts(counts, 5)
        assert all(map(fits, counts, shown))
        rivals = [other for other in everything if sum(other) == sum(counts) and all(map(fits, other, shown))]
        for place in (place for place, count in enumerate(counts) if 0 < count < 5):
            assert len({other[place] for other in rivals}) > 1, (counts, shown)


def test_the_baseline_table_hides_the_count_its_percentage_its_complement_and_its_balance():
    table = lines(observational(), "Baseline")
    treated = {level: table[level][1] for level in ("East", "North", "South", "West")}
    assert table["East"] == ["0 (0.0%)", "<5", "\N{EN DASH}", "\N{EN DASH}"]
    assert sum(cell.startswith(">") and "%" not in cell for cell in treated.values()) == 1
    assert table["rare = 1"][1] == "<5"
    assert lines(observational(), "Missing")["age"][1] == "<5 of 400"
    assert "East" not in observational().plot("balance").svg


@pytest.mark.parametrize("treatment", [{}, {"probability": 0.5}])
def test_a_level_that_one_person_has_is_not_named(treatment):
    data = studies.people(randomised=True)
    data.loc[7, "site"] = "Ada Byron"
    treatment |= {"column": "arm", "treated": "Drug", "control": "Placebo"}
    shown = text(studies.run(data, treatment=treatment, learners=LINEAR))
    assert "Byron" not in shown
    assert "(rare level 1)" in shown


def test_the_tables_in_memory_stay_exact():
    baseline = observational().tables["baseline"]
    assert baseline.query("level == 'East'")["count"].tolist() == [0, 2]


def test_zero_shows_all_and_changes_no_hash():
    shown = studies.run(with_rare_people(), covariates=["age", "site", "rare"], learners=LINEAR, min_cell=0)
    assert lines(shown, "Baseline")["East"][1].startswith("2 (")
    assert "<5" not in text(shown)
    for key in ("plan_hash", "steps"):
        assert shown.manifest[key] == observational().manifest[key]


def test_a_trial_is_shown_in_full_and_the_data_beside_it_are_not():
    data = {"rct": with_rare_people(seed=1, randomised=True), "registry": with_rare_people()}
    _, trial, _, registry = lines(studies.run(data, trial="rct", **CRUDE), "Baseline")["East"]
    assert (trial[:3], registry) == ("2 (", "<5")


def test_rows_read_less_rows_analysed_does_not_give_those_left_out():
    data = studies.people().assign(chance=1.0)
    data.loc[:2, "chance"] = 0
    (flow,) = blocks(studies.run(data, weights="chance", **CRUDE), Flow)
    read, analysed = flow.columns[0][1]
    assert (read.count, read.detail, analysed.count) == (">397", "", "397")
    assert analysed.excluded == [("<5", "left out: weight of zero", "")]


def test_a_subgroups_events_are_not_the_arms_less_the_others():
    data = studies.people()
    women = data.index[(data["arm"] == "Drug") & (data["sex"] == 1)]
    data.loc[women, "died"] = (np.arange(len(women)) < 2).astype(int)
    analyses = [{"estimator": "unadjusted"}, {"estimator": "unadjusted", "by": "sex", "name": "by_sex"}]
    results = studies.run(data, outcome="died", analyses=analyses)
    rows = Disclosure(results.tables, results.manifest).rows("arm_means")
    events = {row["subgroup"]: row["events"] for row in rows if row["arm"] == "Drug"}
    assert events == {None: data.query("arm == 'Drug'")["died"].sum(), "sex = 0": None, "sex = 1": "<5"}


def test_numbers_at_risk_in_the_file_are_never_a_few_apart():
    outcome = {"time": "days", "status": "status", "event": 1, "horizon": 900}
    results = studies.run(studies.people(120), outcome=outcome, **CRUDE)
    curves = disclosed("curves", results.tables, results.manifest)
    assert "<5" in set(curves["at_risk"])
    assert ".0" not in csv_text(curves[["n", "at_risk"]])
    exact = pd.to_numeric(curves["at_risk"], errors="coerce").dropna()
    assert exact.tolist() == results.curves["at_risk"][exact.index].tolist()
    for _, counts in exact.groupby(curves["contrast"]):
        assert counts.nunique() > 3
        assert np.diff(np.unique([0, *counts])).min() >= 5


def test_a_subgroups_number_at_risk_is_not_the_arms_less_the_others():
    outcome = {"time": "days", "status": "status", "event": 1, "horizon": 600}
    analyses = [{"estimator": "unadjusted"}, {"estimator": "unadjusted", "by": "sex", "name": "by_sex"}]
    results = studies.run(studies.people(120), outcome=outcome, analyses=analyses)
    curves = disclosed("curves", results.tables, results.manifest)
    small = curves[(curves["at_risk"] == "<5") & curves["subgroup"].notna()]
    whole = curves[curves["subgroup"].isna()].merge(small[["contrast", "x"]])
    assert len(whole)
    assert set(whole["at_risk"].dropna()) <= {"<5"}


def test_a_file_with_nothing_to_hide_is_the_table_itself():
    results = observational()
    assert csv_text(disclosed("estimates", results.tables, results.manifest)) == csv_text(results.estimates)


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Only 3 with arm = 1 had the event.", "Only <5 with arm = 1 had the event."),
        ("'age' is 999 in 1 rows of 'data'.", "'age' is 999 in <5 rows of 'data'."),
        ("It has 4 observed outcomes, and needs 20.", "It has <5 observed outcomes, and needs 20."),
        ("Rows with arm = 1 are worth only 2.3 people.", "Rows with arm = 1 are worth only <5 people."),
        ("It uses 4 folds; 1,003 rows, 0 events, sex = 1 with", None),
    ],
)
def test_counts_in_findings(message, shown):
    assert hide_in_text(message, 5) == (shown or message)
