"""Calibrated intervals and p-values, for a study with enough negative controls."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from halengine.arrays import Tables
from halengine.estimation.analysis import Analysis
from halengine.inference.calibration import SystematicError
from halengine.results.findings import Finding, findings_table, note, warning

FEWEST_CONTROLS = 20
MOST_SYSTEMATIC_ERROR = 0.25
"""OHDSI's limit on the mean absolute bias of a log ratio."""
METHOD = ("estimand", "population", "estimator", "borrowing", "learners", "truncation")
"""An analysis that differs from the controls in one of these may have another bias."""
FIGURES = ["estimate", "std_error", "lower", "upper", "p_value"]


def calibrate(answers: Sequence[tuple[Analysis, Tables]]) -> Tables:
    """Gives `systematic_error` for each contrast, and `calibration` for the analyses that it applies to."""
    first = answers[0][0]
    controls = [pair for pair in answers if pair[0].role == "negative_control"]
    if len(controls) < FEWEST_CONTROLS:
        return {}
    model = next((own for own, _ in controls if own.estimand == first.estimand), controls[0][0])
    alike = [pair for pair in answers if _is_like(pair[0], model)]
    asked = [pair for pair in alike if pair[0].role != "negative_control"]
    if reason := _unsuited(first, model, bool(asked)):
        return _with_findings({}, first, [note("negative_control_uncalibrated", reason)])
    first, nulls = asked[0][0], _usable([pair for pair in alike if pair[0].role == "negative_control"])
    targets, fitted, tables, findings = _usable(asked), [], [], []
    for contrast in dict.fromkeys(asked[0][1]["estimates"]["contrast"]):
        own = nulls[nulls["contrast"] == contrast]
        if len(own) < FEWEST_CONTROLS:
            message = (
                f"{contrast} is not calibrated: that takes {FEWEST_CONTROLS} negative controls with a "
                f"supported estimate on one scale, and {len(own)} of the {len(controls)} "
                "have one. Add controls, or choose commoner ones of the outcome's type."
            )
            findings.append(note("negative_control_uncalibrated", message))
            continue
        error = SystematicError.fit(np.log(own["estimate"].to_numpy()), own["std_error"].to_numpy())
        tables.append(_calibrated(pd.concat([targets[targets["contrast"] == contrast], own]), error))
        fitted.append((first.name, contrast, len(own), error.mean, error.sd, error.mean_absolute))
        findings.append(_finding(contrast, error, tables[-1][tables[-1]["analysis"] == first.name]))
    if not fitted:
        return _with_findings({}, first, findings)
    errors = pd.DataFrame(fitted, columns=["analysis", "contrast", "controls", "mean", "sd", "mean_absolute"])
    found = {"systematic_error": errors, "calibration": pd.concat(tables, ignore_index=True)}
    return _with_findings(found, first, findings)


def _unsuited(first: Analysis, control: Analysis, is_matched: bool) -> str | None:
    if not first.question.is_ratio:
        return (
            "Nothing is calibrated: a bias carries over from one outcome to another as a ratio, not as a "
            "difference. Put first an analysis whose `estimand` is a ratio."
        )
    if not (is_matched and control.question.is_ratio):
        return (
            f"Nothing is calibrated: the negative controls show the bias of {control.estimand!r} by "
            f"{control.estimator!r}, with a single look. Put first such an analysis, of a ratio."
        )
    return None


def _is_like(analysis: Analysis, control: Analysis) -> bool:
    """A calibrated interval would not allow for repeated looks."""
    same = all(getattr(analysis, key) == getattr(control, key) for key in METHOD)
    return same and analysis.interval != "sequential"


def _usable(answers: Sequence[tuple[Analysis, Tables]]) -> pd.DataFrame:
    """The supported estimates for everyone: a subgroup's bias is not the controls'."""
    columns = ["analysis", "outcome", "role", "contrast", "level", *FIGURES]
    rows = [
        [row[name] for name in columns]
        for _, tables in answers
        for row in tables["estimates"].to_dict("records")
        if row["supported"] and pd.isna(row.get("subgroup"))
        if 0 < row["estimate"] < np.inf and 0 < row["std_error"] < np.inf
    ]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(["level", *FIGURES], float))


def _calibrated(rows: pd.DataFrame, error: SystematicError) -> pd.DataFrame:
    estimates, errors, levels = (rows[name].to_numpy() for name in ("estimate", "std_error", "level"))
    figures = error.calibrate(np.log(estimates), errors, 1 - levels)
    return rows.assign(**{f"calibrated_{name}": values for name, values in figures.items()})


def _finding(contrast: str, error: SystematicError, own: pd.DataFrame) -> Finding:
    results = "".join(
        f" Calibrated, the ratio for {row.outcome!r} is {row.calibrated_estimate:.3g} "
        f"({row.calibrated_lower:.3g} to {row.calibrated_upper:.3g})."
        for row in own.itertuples()
    )
    size = f"For {contrast}, the negative controls show a mean absolute systematic error of "
    size += f"{error.mean_absolute:.2f} in the log ratio"
    if error.mean_absolute > MOST_SYSTEMATIC_ERROR:
        return warning(
            "negative_control_systematic_error",
            f"{size}, over the usual limit of {MOST_SYSTEMATIC_ERROR}.{results} Review the design.",
        )
    return note("negative_control_calibrated", f"{size}.{results}")


def _with_findings(tables: Tables, first: Analysis, findings: list[Finding]) -> Tables:
    return tables | {"findings": findings_table(findings).assign(analysis=first.name)}
