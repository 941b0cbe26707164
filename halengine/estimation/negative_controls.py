"""One verdict on all of a study's negative controls, whose rate of false alarms is `alpha`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from halengine.arrays import Tables
from halengine.cohort.cohort import Cohort
from halengine.estimation.analysis import Analysis
from halengine.inference.multiplicity import sidak
from halengine.results.findings import Finding, findings_table, note, warning

MOST_NAMED = 3


def judge_negative_controls(cohort: Cohort, controls: Sequence[tuple[Analysis, Tables]]) -> Tables:
    """Gives `negative_controls`: each apparent effect, and each external source's gap from the trial."""
    if not controls:
        return {}
    table = pd.concat([_tests(cohort, *control) for control in controls], ignore_index=True)
    table["p_adjusted"] = sidak(table["p_value"].to_numpy())
    detected = table["p_adjusted"] < controls[0][0].alpha
    table["verdict"] = np.select([detected, table.pop("within")], ["bias", "within_margin"], "inconclusive")
    worst = table.sort_values("p_value")["analysis"].iloc[0]
    verdict = findings_table([_verdict(table, len(controls))]).assign(analysis=worst)
    return {"negative_controls": table, "findings": verdict}


def _tests(cohort: Cohort, analysis: Analysis, tables: Tables) -> pd.DataFrame:
    """Figures are on the estimand's scale. One that the data cannot carry is no test."""
    figures, is_ratio = ["estimate", "lower", "upper", "p_value"], analysis.question.is_ratio
    own = tables["estimates"]
    parts = [
        own[["contrast", *figures]].assign(
            p_value=own["p_value"].where(own["supported"]), sound=own["supported"]
        )
    ]
    if len(gaps := tables.get("external_bias", pd.DataFrame())):
        shown = gaps[["bias", "bias_lower", "bias_upper"]].set_axis(figures[:3], axis=1)
        shown = np.exp(shown) if analysis.borrower and analysis.borrower.overall.question.is_ratio else shown
        parts.append(
            shown.assign(
                contrast=gaps["contrast"], source=gaps["source"], p_value=gaps["bias_p_value"], sound=True
            )
        )
    table, margin = pd.concat(parts, ignore_index=True), cohort.outcome(analysis.outcome).margin or np.nan
    within = (
        table.pop("sound")
        & (table["lower"] >= (1 / margin if is_ratio else -margin))
        & (table["upper"] <= margin)
    )
    return table.assign(
        analysis=analysis.name,
        outcome=analysis.outcome,
        estimand=analysis.estimand,
        margin=margin,
        within=within,
    )


def _verdict(table: pd.DataFrame, count: int) -> Finding:
    subject = "The negative control" if count == 1 else f"The {count} negative controls"
    if len(biased := table[table["verdict"] == "bias"].sort_values("p_value")):
        allowing = f", allowing for {table['p_value'].count()} tests" * (len(table) > 1)
        message = (
            f"{subject}: bias detected{allowing}. {_intervals(biased)} "
            "Look for a confounder or a selection effect that the analysis misses."
        )
        return warning("negative_control_bias", message)
    named = f" {_intervals(table)}" * (len(table) <= MOST_NAMED)
    if (table["verdict"] == "within_margin").all():
        margins = ", ".join(f"{margin:g}" for margin in table["margin"].unique()[:MOST_NAMED])
        return note("negative_control_within_margin", f"{subject}: within the margin of {margins}.{named}")
    return note(
        "negative_control_inconclusive",
        f"{subject}: inconclusive, as no bias is shown and none is ruled out.{named}",
    )


def _intervals(table: pd.DataFrame) -> str:
    sentences = [
        f"{row['outcome']!r} ({row['contrast']}"
        + (f", {row['source']!r} against the trial" if isinstance(row.get("source"), str) else "")
        + (
            f") has the interval {row['lower']:.3g} to {row['upper']:.3g}."
            if row["lower"] <= row["upper"]
            else ") has no interval."
        )
        for row in table.head(MOST_NAMED).to_dict("records")
    ]
    return " ".join(sentences) + f" {len(table) - MOST_NAMED} more are in the table." * (
        len(table) > MOST_NAMED
    )
