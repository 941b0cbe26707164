"""Counts of who was left out and what is missing."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from halengine.arrays import Ints
from halengine.cohort.cells import Cells
from halengine.cohort.cohort import Layout
from halengine.cohort.screen import Columns
from halengine.cohort.source import Source, arms_hidden
from halengine.cohort.treatment import match_arms
from halengine.spec.study import Study


def attrition(study: Study, layout: Layout, sources: list[Source], arms: list[Ints]) -> pd.DataFrame:
    """Every input row, counted once: at the step that left it out, or as `analysed`."""
    rows = []
    for source, analysed in zip(sources, arms, strict=True):
        by_arm = layout.arms and not source.is_target and not arms_hidden(study, external=source.external)
        names = ["(other)", *layout.arms] if by_arm else ["all"]
        column = source.column(study.treatment.column)
        steps = [
            (step, reason, match_arms(Cells.of(column, positions), study.treatment))
            for step, reason, positions in source.exclusions
        ]
        for step, reason, arm in [*steps, ("analysed", "", analysed)]:
            counts = np.bincount(arm + 1, minlength=len(names)).tolist()
            rows += [
                (source.name, names[code], step, reason, counts[code])
                for code in [*range(1, len(names)), 0]
                if counts[code] or (step == "analysed" and (code or not by_arm))
            ]
    return _table(rows, "source", "arm", "step", "reason", "rows")


def missingness(
    sources: list[Source], spans: list[slice], outcomes: Columns, covariates: Columns
) -> pd.DataFrame:
    gaps = {name: pd.isna(values) for name, values in {**outcomes, **covariates}.items()}
    rows = [
        (source.name, name, np.count_nonzero(missing[span]), len(source))
        for source, span in zip(sources, spans, strict=True)
        for name, missing in gaps.items()
        if name in covariates or not source.is_target
    ]
    return _table(rows, "source", "variable", "missing", "rows")


def _table(rows: Sequence[tuple[object, ...]], *names: str) -> pd.DataFrame:
    columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    return pd.DataFrame(columns, copy=False)
