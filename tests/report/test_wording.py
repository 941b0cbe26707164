"""What a clinician reads: each quantity once named, on one scale, and said for what it is."""

import re
import zipfile
from dataclasses import replace
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest

from halengine.refresh.history import refresh_tables
from halengine.report.blocks import Cell, Flow, Table
from halengine.report.opening import opening
from halengine.results.differencing import sendable_tables
from halengine.results.results import Results
from halengine.store.parquet import open_store
from halengine.store.runs import readable_runs
from tests.report import studies
from tests.report.test_content import blocks, body, record, text, with_first_estimate
from tests.store.test_format import BUNDLE

JARGON = r"_tmle|_unadjusted|_fusion|CV-TMLE|`|\b(?:nan|None|inf|infinity)\b|\d\.\d{4}|(?<!all the )\brows\b"


def cells(results, name):
    """The first table of this name, as text."""
    table = next(table for table in blocks(results, Table) if table.name == name)
    return [[Cell.of(cell).text for cell in row] for row in table.rows]


def numbers(cell):
    return [float(number) for number in re.findall(r"-?[\d.]+", cell)]


@pytest.mark.parametrize("study", [study for study in studies.STUDIES if study is not studies.hostile])
def test_the_body_has_no_word_of_the_analysts(study):
    assert [line for line in body(study()).splitlines() if re.search(JARGON, line)] == []


def test_a_remedy_is_in_the_terminal_and_the_notebook_but_not_on_the_page():
    results = studies.unsupported()
    assert body(results).count("almost no chance of being observed with Placebo") == 1
    assert "Narrow the study" not in text(results)
    assert "Narrow the study" in " ".join(repr(results).split())
    assert "Narrow the study" in results._repr_html_()


def test_a_risk_difference_has_one_scale_and_precision_everywhere():
    results = studies.competing()
    row = results.estimates.query("analysis == 'ate_cv_tmle'").iloc[0]
    shown = "{:.1f} ({:.1f} to {:.1f})".format(*100 * row[["estimate", "lower", "upper"]])
    for place in (repr(results), results._repr_html_(), results.plot("forest")[1].svg):
        assert shown in place
    assert all(any(shown in line for line in cells(results, name)) for name in ("estimates", "causes"))
    assert f"{row['estimate']:.3f}" not in body(results)


def test_with_a_competing_event_time_is_lost_and_both_causes_are_shown():
    results = studies.competing()
    lost = -results.estimates.loc[0, "estimate"]
    answer = opening(record(results)).answers[0]
    assert (
        f"mean time lost to stroke up to 360 days is an estimated {lost:.0f} days lower with warfarin"
        in answer
    )
    assert [figure.caption.partition(",")[0] for figure in results.plot("incidence").figures] == [
        "Risk of stroke",
        "Risk of death",
    ] * 3
    ended = results.tables["follow_up"].iloc[0][["n", "events", "competing", "censored"]]
    assert cells(results, "follow-up")[0][:5] == ["aspirin", *map(str, ended)]
    assert "no competing event prevents it" not in body(results)


def test_survival_is_drawn_in_steps_with_the_numbers_at_risk_under_the_ticks():
    results = studies.survival()
    root = ElementTree.fromstring(results.plot("survival")[0].svg)
    for line in root.iterfind("{*}polyline[@stroke-width='2']"):
        points = [point.split(",") for point in line.get("points").split()]
        assert all(x == x_next or y == y_next for (x, y), (x_next, y_next) in pairwise(points))
    under = {}
    for node in root.iterfind("{*}text[@text-anchor='middle']"):
        under.setdefault(node.get("x"), []).append(node.text)
    columns = [texts for texts in under.values() if len(texts) == 4]
    curves = results.curves.query("analysis == 'ate_cv_tmle'").set_index(["contrast", "x"])["at_risk"]
    assert columns == [
        [str(time), *(str(curves[arm, time]) for arm in ("Placebo", "Drug", "Other drug"))]
        for time in range(0, 301, 60)
    ]
    assert [row[0] for row in cells(results, "survival")] == [column[0] for column in columns[1:]]


def test_an_arm_has_one_interval_in_its_table_and_on_its_curve():
    results = studies.survival()
    risk, lower, upper = numbers(cells(results, "arms")[1][2])
    assert numbers(cells(results, "survival")[-1][1]) == pytest.approx([100 - risk, 100 - upper, 100 - lower])


def test_a_hazard_ratio_is_named_and_judged_against_its_margin():
    results = studies.survival()
    assert "Hazard ratio for relapse up to 300 days" in repr(results)
    assert opening(record(results)).answers[0].endswith("the interval excludes the margin of 1.25.")
    worse = with_first_estimate(results, upper=1.3, non_inferior=False)
    assert "Non-inferiority is not shown" in opening(record(worse)).answers[0]
    adjusted = results.estimates.query("estimand == 'rmst'")["p_adjusted"].iloc[0]
    assert any(row[4:5] == [f"{adjusted:.3f}"] for row in cells(results, "estimates"))


def test_a_median_that_is_not_reached_is_never_a_number():
    def medians(horizon):
        analysis = {"estimand": "median", "estimator": "unadjusted"}
        return studies.run(
            studies.people(), outcome=studies.TIMED | {"horizon": horizon}, analyses=[analysis]
        )

    results = medians(medians(700).tables["arm_means"].loc[0, ["estimate", "upper"]].mean())
    assert "the median time to the event is not reached" in opening(record(results)).answers[0]
    assert cells(results, "estimates")[1][2] == "not reached"
    placebo, drug = (row[2] for row in cells(results, "arms")[1:])
    assert re.fullmatch(r"[\d.]+ \([\d.]+ to not reached\)", placebo)
    assert drug == "not reached"


def test_each_treated_arm_is_its_own_population():
    captions = [figure.caption for figure in studies.survival().plot("survival").figures]
    assert [caption.partition("; ")[2] for caption in captions] == [
        "",
        "among those with Drug).",
        "among those with Other drug).",
    ]


def test_a_single_arm_trial_says_first_that_nothing_was_randomised():
    results = studies.single_arm()
    start = opening(record(results))
    assert start.setting.endswith("external controls from “east” and “west”. Nothing was randomised.")
    assert start.doubts[0].startswith("Nothing was randomised.")
    assert "Nothing was randomised" in repr(results)
    assert not re.search("Randomis|A randomised", body(results))
    assert [row[0] for row in cells(results, "controls")[1:]] == ["east", "west"]


def test_a_rate_in_a_target_population_beside_an_outcome_that_is_too_rare():
    results = studies.carried()
    start = opening(record(results))
    assert start.setting == "A randomised trial. Its results are carried to the population of “census”."
    assert start.answers[0].startswith(
        "In the target population (from 400 people studied), the rate of attacks"
    )
    assert " per year with Drug" in start.context
    assert "The risk of rare is not estimated" in body(results)
    assert body(results).count("Treatment appears to change the risk of died") == 1
    assert cells(results, "negative-controls")[1][1] == "Bias detected"


def test_the_unadjusted_estimate_has_its_direction_and_a_reversal_is_named():
    context = opening(record(with_first_estimate(studies.simple(), estimate=2.0))).context
    assert re.search(r"Without adjustment it is [\d.]+ kg lower with Drug .*reverses the direction", context)


def test_those_with_no_outcome_are_in_the_diagram_and_not_in_the_unadjusted_count():
    data = studies.people()
    data.loc[::10, "weight"] = np.nan
    results = studies.run(data)
    assert [row[-1] for row in cells(results, "estimates")[1:]] == ["400", "360"]
    last = blocks(results, Flow)[0].columns[0][1][-1]
    assert (last.count, last.excluded[0][:2]) == ("360", ("40", "with no outcome recorded"))


def test_no_estimate_is_listed_twice():
    assert len(cells(studies.effects(), "estimates")) == 2
    crude = [row[2] for row in cells(studies.varied(), "estimates") if row[0] == "Unadjusted"]
    assert len(crude) == len(set(crude)) < studies.varied().estimates.eval("estimator == 'unadjusted'").sum()


def test_a_gap_has_one_name_and_sign_and_is_told_once():
    results = studies.fused()
    shown, stored = body(results), results.tables["external_arms"].iloc[0]
    assert stored["bias"] > 0.5
    assert numbers(cells(results, "gaps")[1][3])[0] == pytest.approx(stored["bias"], abs=0.005)
    assert shown.count("Bias detected in the outcomes of the registry") == 1
    assert re.search(r"gap from the trial in mean weight is [\d.]+ kg \([^)]+\) with usual care", shown)
    assert "and the protected estimate the rest" in shown
    tipping = results.tables["fusion"].query("analysis == 'bounded'")["tipping_bound"].item()
    assert f"first reaches zero at a bound of {tipping:.2f} kg" in shown


def test_balance_is_judged_in_a_sentence():
    results = studies.simple()
    for size, verdict in ((0.02, "the arms are balanced"), (0.3, "the arms differ in age, sex and site")):
        balance = results.tables["balance"].assign(smd_after=size)
        assert verdict in body(replace(results, tables=results.tables | {"balance": balance}))


def test_a_dose_is_flagged_in_the_figure_as_in_the_answer_and_the_test_has_its_own_doubt():
    sound = replace(
        studies.dose(),
        tables=studies.dose().tables | {"curves": studies.dose().curves.assign(supported=True)},
    )
    results = with_first_estimate(sound, supported=False)
    assert "not supported" not in sound.plot("dose_response")[0].svg
    assert "not supported" in results.plot("dose_response")[0].svg
    assert re.search(r"gives p [=<] [\d.]+\.$", opening(record(results)).context)
    assert len(results.plot("dose_response")) == 3


def test_a_run_of_format_1_still_has_a_report(tmp_path):
    zipfile.ZipFile(BUNDLE).extractall(tmp_path)
    store = open_store(tmp_path / "store")
    (run,) = readable_runs(store)
    results = Results(sendable_tables(run, store) | refresh_tables(run, ()), run)
    shown = "{:.2f} ({:.2f} to {:.2f})".format(*results.estimates.loc[0, ["estimate", "lower", "upper"]])
    assert all(shown in place for place in (body(results), repr(results), results._repr_html_()))


def test_tables_that_lack_todays_columns_are_shown_all_the_same():
    results = studies.survival()
    older = results.tables | {
        name: results.tables[name].dropna(axis=1, how="all") for name in ("estimates", "curves", "arm_means")
    }
    assert "subgroup" not in older["estimates"]
    assert body(replace(results, tables=older)) == body(results)


def test_the_target_trial_stands_beside_its_emulation():
    assert ["Time zero", "Randomisation", "The first prescription"] in cells(
        studies.competing(), "target-trial"
    )
    assert "Emulation" not in body(studies.simple())
