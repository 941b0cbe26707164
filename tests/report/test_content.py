import re
import subprocess
import sys
from dataclasses import replace
from functools import cache
from html import unescape

import numpy as np
import pandas as pd
import pytest

from halengine.report import measures
from halengine.report.blocks import Cell, Flow, Table
from halengine.report.document import document
from halengine.report.opening import opening
from halengine.report.page import page
from halengine.report.record import Record
from tests.report import studies

ALWAYS = {"Question and plan", "People", "Results", "Methods", "Assumptions and limits", "Provenance"}


def record(results):
    return Record(results.tables, results.manifest)


@cache
def render(results):
    return page(document(record(results)))


def text(results, until="</html>"):
    shown = re.sub("</(text|td|th)>", " ", render(results).partition(until)[0])
    return unescape(re.sub(r"<style>.*?</style>|<[^>]+>", "", shown, flags=re.DOTALL))


def body(results):
    return text(results, until="<aside")


def blocks(results, kind):
    return list(document(record(results)).blocks(kind))


def with_first_estimate(results, **values):
    estimates = results.estimates.copy()
    estimates.loc[0, list(values)] = list(values.values())
    return replace(results, tables=results.tables | {"estimates": estimates})


@pytest.mark.parametrize(
    ("values", "ending"),
    [
        (
            (2.0, 1.0, 3.0),
            "2.00 kg higher with Drug than with Placebo (95% confidence interval 1.00 to 3.00).",
        ),
        (
            (-0.5, -1.5, 0.5),
            "0.50 kg lower with Drug than with Placebo (difference -0.50, 95% confidence interval -1.50 to "
            "0.50). The data are also compatible with no difference.",
        ),
        (
            (2.0, np.nan, np.nan),
            "2.00 kg higher with Drug than with Placebo (this estimator gives no interval).",
        ),
    ],
)
def test_the_answer_gives_population_direction_units_and_interval(values, ending):
    results = with_first_estimate(
        studies.simple(), **dict(zip(["estimate", "lower", "upper"], values, strict=True))
    )
    start = "In the study population (n = 400), the mean weight is an estimated "
    assert opening(record(results)).answers == [start + ending]


def test_ratios_and_risks_are_said_in_their_own_terms():
    results = studies.varied()
    first = results.estimates.groupby("analysis")["estimate"].first()
    risk, odds, difference, arm = opening(record(results)).answers
    assert f"risk of died with Drug is an estimated {first['risk']:.2f} times that with Placebo" in risk
    assert f"odds of died with Drug are an estimated {first['odds']:.2f} times those with Placebo" in odds
    assert f"{-100 * first['difference']:.1f} percentage points lower with Drug" in difference
    assert f"with Placebo is an estimated {100 * first['risks']:.1f}% (90% confidence interval" in arm


def test_an_effect_on_the_treated_names_them():
    results = studies.run(studies.people(), analyses=[{"estimand": "att"}])
    assert opening(record(results)).answers[0].startswith("Among those with Drug in the study population, ")


def test_an_undefined_estimate_is_never_printed_as_a_number():
    gaps = dict.fromkeys(["estimate", "std_error", "lower", "upper", "p_value"], np.nan)
    results = with_first_estimate(studies.simple(), **gaps, supported=False)
    assert "is not supported by the data, and none is given" in text(results)
    assert not re.search(r"\b(nan|None)\b", text(results) + repr(results))


@pytest.mark.parametrize(
    ("study", "flag"), [(studies.unsupported, "not supported"), (studies.fused, "not valid")]
)
def test_a_flag_follows_its_number_everywhere(study, flag):
    results = study()
    row = results.estimates.iloc[0]
    shown = measures.estimate(record(results), record(results).rows("estimates")[0]).text
    cells = [cell for table in blocks(results, Table) for line in table.rows for cell in line]
    holding = [cell for cell in cells if shown == (cell.text if isinstance(cell, Cell) else cell)]
    assert any(cell.flag == flag for cell in holding)
    lines = [line for line in repr(results).splitlines() if line.strip().startswith(f"{row['analysis']} ")]
    for place in (
        opening(record(results)).answers[0],
        lines[0],
        results._repr_html_(),
        results.plot("forest")[0].svg,
    ):
        assert flag in place
    for table in blocks(results, Table):
        if table.caption.startswith(
            ("The outcome in each arm", "The bias that would", "What borrowing", "The estimate under")
        ):
            own = [
                line for line in table.rows if Cell.of(line[0]).text == record(results).title(row["analysis"])
            ]
            assert all(any(getattr(cell, "flag", "") == flag for cell in line) for line in own), table.caption


def test_a_sound_study_has_no_flags_and_a_subgroup_keeps_its_own():
    assert "not supported" not in text(studies.simple()).lower()
    results = studies.varied()
    spoiled = (results.estimates["analysis"] == "by_sex") & (results.estimates["subgroup"] == "sex = 1")
    changed = record(
        replace(results, tables=results.tables | {"estimates": results.estimates.assign(supported=~spoiled)})
    )
    flags = {(row["subgroup"], changed.flag(row)) for row in changed.rows("arm_means", analysis="by_sex")}
    assert flags == {("sex = 0", ""), ("sex = 1", "not supported")}


@pytest.mark.parametrize(
    ("study", "titles", "kinds"),
    [
        (studies.simple, {"Sensitivity", "Model checks"}, {"forest", "overlap", "balance", "cv"}),
        (studies.varied, {"Sensitivity"}, {"plateau"}),
        (studies.survival, {"Curves", "Sensitivity"}, {"survival", "rmst"}),
        (studies.competing, {"Curves", "Sensitivity"}, {"incidence", "rmst"}),
        (studies.single_arm, {"External controls", "Sensitivity"}, {"controls"}),
        (studies.carried, {"Sensitivity"}, {"target"}),
        (studies.effects, {"Curves"}, {"effect"}),
        (studies.dose, {"Curves"}, {"dose_response"}),
        (studies.fused, {"External data"}, {"fusion", "tipping"}),
        (studies.refreshed, {"Refresh history"}, {"history"}),
    ],
)
def test_each_kind_of_study_gets_its_sections_and_figures(study, titles, kinds):
    results = study()
    report = document(record(results))
    found = {section.title for section in (*report.body, *report.appendix)}
    assert found >= ALWAYS | titles
    assert not found & {"Curves", "External data", "Refresh history"} - titles
    assert {figure.kind for figure in results.plot().figures} >= kinds
    assert not re.search(r"\b(nan|None|inf)\b|conform|complian|(?<!cross-)validated", text(results))


def test_after_the_first_look_the_answer_quotes_the_confidence_sequence():
    results = studies.refreshed()
    now = results.tables["history"].query("look == 4 and role == 'primary'").iloc[0]
    start = opening(record(results))
    assert (
        f"95% confidence sequence {now['sequence_lower']:.3f} to {now['sequence_upper']:.3f}"
        in start.answers[0]
    )
    assert results.manifest["refresh"]["advice"] in start.doubts


def test_the_methods_say_what_ran():
    plain, varied = text(studies.simple()), text(studies.varied())
    for phrase in (
        "50 bootstrap resamples",
        "replaced by the median",
        "Outcomes missing at random",
        "g-computation",
    ):
        assert phrase in varied
        assert phrase not in plain
    assert "No unmeasured confounding" in plain
    assert "No unmeasured confounding" not in text(studies.fused())
    assert "bias-aware interval" in text(studies.fused())


def test_attrition_adds_up_by_source_and_arm():
    attrition = pd.DataFrame(
        [
            ("data", "Drug", "eligibility", "age >= 25", 7),
            ("data", "(other)", "eligibility", "age >= 25", 5),
            ("data", "Drug", "analysed", "", 190),
            ("data", "Placebo", "analysed", "", 210),
        ],
        columns=["source", "arm", "step", "reason", "rows"],
    )
    results = studies.simple()
    (flow,) = blocks(replace(results, tables=results.tables | {"attrition": attrition}), Flow)
    read, analysed = flow.columns[0][1]
    assert (read.count, analysed.count) == ("412", "400")
    assert read.detail == "197 with Drug; 5 in no named arm; 210 with Placebo"
    assert analysed.excluded == [("12", "did not meet: age ≥ 25", "7 with Drug; 5 in no named arm")]


@pytest.mark.parametrize(
    "learner", [{}, {"knot_rule": "kmeans", "order": 0}, {"knot_rule": "all", "order": 1}]
)
def test_no_patients_value_reaches_the_page(learner):
    data = studies.people()
    data.loc[0, ["age", "weight"]] = [117.391, 241.8372]
    data.loc[1, "age"] = 11.2843
    analyses = [{}, {"estimand": "cate", "by": "age"}]
    results = studies.run(data, id="id", analyses=analyses, learners={"outcome": learner})
    shown = text(results) + repr(results)
    assert not re.search(r"(?<![\d.,])(117\.[34]\d*|age\W+117|241\.8\d*|11\.28\d*|90,?417,?\d{3})\b", shown)


def test_two_fits_of_one_outcome_are_shown_apart():
    results = studies.run(
        studies.people(), learners=studies.HAL, analyses=[{}, {"learners": {"outcome": {"order": 0}}}]
    )
    assert len(results.plot("cv")) == len(results.tables["fits"]) == 3


def test_the_size_does_not_grow_with_rows():
    small, large = (len(render(studies.run(studies.people(n)))) for n in (500, 20_000))
    assert large < 1.05 * small


def test_many_analyses_and_covariates_are_capped_and_the_page_says_so():
    results, copies = studies.simple(), range(200)

    def repeated(name, column):
        table = results.tables[name]
        return pd.concat([table, *(table.assign(**{column: table[column] + str(k)}) for k in copies)])

    tables = {name: repeated(name, "analysis") for name in ("estimates", "sensitivity", "arm_means")}
    tables |= {name: repeated(name, "covariate") for name in ("baseline", "balance")}
    analyses = results.manifest["analyses"]
    more = [keys | {"name": f"{keys['name']}{k}"} for k in copies for keys in analyses]
    wide = replace(
        results, tables=results.tables | tables, manifest=results.manifest | {"analyses": analyses + more}
    )
    assert len(render(wide)) < 250_000
    assert "of 202 estimates" in text(wide)
    assert "of 1,005 covariates and levels" in text(wide)


def test_the_summary_and_csv_load_no_plotting_or_template_library():
    code = (
        "import sys, halengine.report; sys.exit(bool({'matplotlib', 'jinja2', 'numba'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
