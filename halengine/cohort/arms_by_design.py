"""What a study's design says of each source's arms: one source holds the treated, or strata balance them."""

import numpy as np
import pandas as pd

from halengine.arrays import Ints
from halengine.cohort.cohort import Layout
from halengine.cohort.source import Source
from halengine.cohort.treatment import match_arms, read_arms
from halengine.results.findings import note
from halengine.spec.study import Study


def leave_out_treated(source: Source, study: Study) -> None:
    """Beside a single-arm trial, other sources give controls alone."""
    treated = match_arms(source.cells(study.treatment.column), study.treatment) > 0
    if treated.any():
        message = (
            f"{source.title} gives controls, so its {treated.sum():,} patients who were treated are left out."
        )
        source.findings.append(note("treated_outside_trial", message))
    source.exclude("design", "treated outside the trial", treated)


def single_arm(source: Source, study: Study) -> Ints:
    """A source may lack the treatment column, since its role gives its arm."""
    treatment = study.treatment
    if not source.has(treatment.column):
        if len(treatment.treated) > 1 and not source.external:
            source.problems.append(
                f"{source.title} needs the column {treatment.column!r} to tell its arms apart."
            )
        return np.full(len(source), int(not source.external))
    arm = read_arms(source, treatment)
    if not source.external:
        remedy = f"Remove `design` if it was randomised, or leave them out {source.advice.by_filter}"
        source.complain(treatment.column, arm == 0, "a single-arm trial has controls", remedy)
    return arm


def undeclared_single_arm(study: Study, layout: Layout, arm: Ints, sources: int) -> list[str]:
    if study.design or not (study.trial and layout.arms) or (arm == 0).any() or not len(arm):
        return []
    remedy = "add a source of controls and " * (sources == 1)
    return [
        f"The trial {study.trial!r} has no patient in the control arm {layout.arms[0]!r}. If it is a "
        f'single-arm trial, {remedy}declare `design = "single_arm"`. Otherwise check how its arms are coded.'
    ]


def read_strata(source: Source, names: tuple[str, ...]) -> Ints:
    """A code from 0 for each combination of the columns' values."""
    codes = {}
    for name in names:
        cells = source.cells(name)
        source.require(name, cells.missing)
        found, labels = cells.labelled()
        codes[name] = np.array([*(label.casefold() for label in labels), ""])[found]
    return pd.DataFrame(codes).groupby(list(names)).ngroup().to_numpy()
