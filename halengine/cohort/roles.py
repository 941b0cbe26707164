"""Checks that each column suits its role in the study, once every cell has been read."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from halengine.cohort.cells import fold
from halengine.cohort.cohort import Layout
from halengine.cohort.leakage import revealing_events, revealing_values
from halengine.cohort.screen import ID_NAME, Columns, is_copy, looks_like_id, other_units, suspect_values
from halengine.cohort.source import Source
from halengine.errors import did_you_mean
from halengine.results.findings import Finding, note, warning
from halengine.spec.study import Outcome, Study

SURPRISING_Z = 5
UNEQUAL_MISSING, UNEQUAL_Z = 0.1, 2.58
"""A difference in the shares missing that earns a warning, and how far beyond chance it must be."""


def declaration_problems(study: Study) -> Iterator[str]:
    """Roles that contradict each other, whatever the data."""
    roles = {study.id: "id", study.treatment.column: "treatment"}
    for outcome in study.outcomes:
        for name in outcome.columns:
            if fold(name) == fold(study.treatment.column):
                yield f"{name!r} is both the treatment and an outcome. Correct one of the two."
            roles[name] = "outcome"
    listed = {*study.covariates, *study.time_varying}
    taken = {fold(name): role for name, role in roles.items() if name}
    for name in study.covariates:
        if fold(name) in taken:
            yield f"{name!r} is both the {taken[fold(name)]} and a covariate. Leave it out of `covariates`."
    for name in study.categorical:
        if name not in listed:
            hint = did_you_mean(name, study.covariates) or " Add it to `covariates`."
            yield f"`categorical` lists {name!r}, which is not a covariate.{hint}"


def data_problems(layout: Layout, primary: Columns, covariates: Columns) -> Iterator[str]:
    """Constant targets, and covariates that give a target away, among the primary rows."""
    treatment = primary["arm" if layout.arms else "dose"]
    targets = {f"the treatment {layout.treatment!r}": treatment}
    if not layout.arms and np.ptp(treatment) == 0:
        yield f"The dose {layout.treatment!r} is constant, so it has no effect to estimate. Check the column."
    for outcome in layout.outcomes:
        y = targets[f"the outcome {outcome.name!r}"] = primary[f"outcome.{outcome.name}"]
        if outcome.type == "time_to_event":
            targets[f"the status {outcome.status!r}"] = primary[f"event.{outcome.name}"]
        elif np.isnan(y).all():
            yield f"The outcome {outcome.name!r} is missing in every row. Check the column."
        elif outcome.type == "continuous" and np.fmin.reduce(y) == np.fmax.reduce(y):
            yield f"The outcome {outcome.name!r} is constant, so it can show no effect. Check the column."
    innocent = dict(covariates)
    for name, values in covariates.items():
        if (
            ID_NAME.fullmatch(name)
            and isinstance(values, np.ndarray)
            and looks_like_id(name, values[: len(treatment)])
        ):
            yield f"The covariate {name!r} is an id. Leave it out of `covariates`, and give it as `id`."
        for role, target in targets.items():
            if is_copy(values[: len(target)], target):
                yield f"The covariate {name!r} is a copy of {role}. Leave it out of `covariates`."
                innocent.pop(name, None)
    for outcome in layout.outcomes:
        yield from _giving_away(outcome, primary, innocent)


def _giving_away(outcome: Outcome, primary: Columns, covariates: Columns) -> Iterator[str]:
    y, role = primary[f"outcome.{outcome.name}"], f"the outcome {outcome.name!r}"
    if outcome.type == "binary":
        yield from revealing_events(covariates, y, role)
        return
    problems = list(revealing_values(covariates, y, role))
    if outcome.type == "count":
        problems += revealing_events(covariates, np.minimum(y, 1), role)
    elif outcome.type == "time_to_event":
        status = primary[f"event.{outcome.name}"]
        endings = [status == 1, status > 0, (status == 1) & (y <= outcome.horizon)]
        for events in {ending.tobytes(): ending for ending in endings}.values():
            problems += revealing_events(covariates, events.astype(float), role)
    yield from dict.fromkeys(problems)


def value_findings(layout: Layout, columns: Columns, spans: dict[Source, slice]) -> Iterator[Finding]:
    """Warnings about numeric columns, source by source. The first span is the primary source's."""
    primary, *_ = spans.values()
    binary = {f"outcome.{outcome.name}" for outcome in layout.outcomes if outcome.type == "binary"}
    stored = {f"outcome.{item.name}": item.columns[0] for item in layout.outcomes} | {
        "dose": layout.treatment
    }
    for key, values in columns.items():
        role, _, name = key.partition(".")
        if (
            role not in ("covariate", "outcome", "dose")
            or key in binary
            or isinstance(values, pd.Categorical)
        ):
            continue
        name = stored.get(key, name)
        for source, span in spans.items():
            yield from suspect_values(name, values[span], source)
            if span != primary:
                yield from other_units(name, values[primary], values[span], source)
        if role == "covariate" and looks_like_id(name, values[primary]):
            message = f"The covariate {name!r} has no two values alike. If it is an id, leave it out."
            yield warning("id_as_covariate", message)


def design_findings(study: Study, layout: Layout, primary: Columns) -> Iterator[Finding]:
    for declared, outcome in zip(study.outcomes, layout.outcomes, strict=True):
        y = primary[f"outcome.{outcome.name}"]
        two_valued = (np.isnan(y) | (y == np.fmin.reduce(y)) | (y == np.fmax.reduce(y))).all()
        if declared.type is None and outcome.type == "continuous" and two_valued:
            yield warning(
                "two_valued_outcome",
                f"The outcome {outcome.name!r} has two values, not 0 and 1, and is read as continuous. "
                'If it is binary, give its `event` and type = "binary".',
            )
        yield from _unequally_missing(layout, outcome.name, primary)
    if study.treatment.probability and not study.cluster:
        for arm, label in enumerate(layout.arms[1:], start=1):
            chance, count = primary[f"probability.{arm}"], int((primary["arm"] == arm).sum())
            if abs(count - chance.sum()) > SURPRISING_Z * np.sqrt(chance @ (1 - chance)):
                yield warning(
                    "probability_mismatch",
                    f"The arm {label!r} has {count:,} rows; `probability` predicts {chance.sum():,.0f}. "
                    "Check it: a wrong probability biases the result.",
                )


def _unequally_missing(layout: Layout, outcome: str, primary: Columns) -> Iterator[Finding]:
    missing = np.isnan(primary[f"outcome.{outcome}"])
    if not missing.any():
        return
    if layout.arms:
        group, names = primary["arm"], [f"in the arm {label!r}" for label in layout.arms]
    else:
        group, names = primary["dose"] > np.median(primary["dose"]), ["at low doses", "at high doses"]
    sizes = np.maximum(np.bincount(group, minlength=len(names)), 1)
    shares = np.bincount(group, missing, len(names)) / sizes
    for other in range(1, len(names)):
        less, more = sorted([0, other], key=lambda place: shares[place])
        gap, pooled = shares[more] - shares[less], missing[np.isin(group, (less, more))].mean()
        if gap >= max(
            UNEQUAL_MISSING, UNEQUAL_Z * np.sqrt(pooled * (1 - pooled) * (1 / sizes[less] + 1 / sizes[more]))
        ):
            yield warning(
                "unequal_missingness",
                f"The outcome {outcome!r} is missing more often {names[more]} than {names[less]}, by "
                f"{100 * gap:.0f} percentage points. The estimate assumes that, given treatment and "
                "covariates, missing outcomes are like observed ones. It is biased if people left because of "
                "how they fared.",
            )


def gap_findings(study: Study, covariates: Columns) -> Iterator[Finding]:
    if gappy := [repr(name) for name, values in covariates.items() if pd.isna(values).any()]:
        assumption = " This assumes that the observed values and the pattern of gaps control confounding."
        yield note(
            "missing_covariates",
            f"Gaps in {', '.join(gappy)} are filled with the median and flagged, or given their own level."
            + ("" if study.is_randomised else assumption),
        )
