"""The baseline table: covariates summarised by source and arm."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Tables
from halengine.cohort.cohort import Cohort
from halengine.pipeline.steps import Inputs, Step

FEWEST_TO_SUMMARISE = 3
"""The mean and spread of fewer people would give their values away."""


class Baseline(Step):
    stage = "describe"

    def label(self, cohort: Cohort) -> str:
        return "baseline table"

    def view(self, cohort: Cohort) -> Cohort:
        return cohort.select(["source", "arm", "covariate."])

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        rows = [
            {"source": source, "arm": arm, "n": int(members.sum()), "covariate": name, **summary}
            for source, arm, members in _groups(cohort)
            for name, column in cohort.covariates.items()
            for summary in _summaries(column, members)
        ]
        columns = ["source", "arm", "n", "covariate", "level", "missing", "mean", "sd", "count", "share"]
        return {"baseline": pd.DataFrame(rows, columns=columns).astype({"level": "str"})}


def _groups(cohort: Cohort) -> Iterator[tuple[str, str, Bools]]:
    source_of_row, sources = pd.factorize(cohort.frame["source"])
    for code, source in enumerate(sources):
        arms = () if source == cohort.layout.target else cohort.layout.arms
        for arm, label in enumerate(arms or ["all"]):
            members = (source_of_row == code) & (cohort.arm == arm if arms else True)
            if members.any():
                yield str(source), label, members


def _summaries(column: pd.Series, members: Bools) -> list[dict[str, Any]]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.array.categories
        missing, *counts = np.bincount(column.array.codes[members].astype(int) + 1, minlength=len(levels) + 1)
        seen = max(sum(counts), 1)
        return [
            {"level": str(level), "missing": missing, "count": count, "share": count / seen}
            for level, count in zip(levels, counts, strict=True)
        ]
    everyone = column.to_numpy()
    gaps = np.isnan(everyone)
    values, missing = everyone[members & ~gaps], int((members & gaps).sum())
    if ((everyone == 0) | (everyone == 1) | gaps).all():
        share = values.sum() / max(len(values), 1)
        return [{"level": "1", "missing": missing, "count": values.sum(), "share": share}]
    if len(values) < FEWEST_TO_SUMMARISE:
        return [{"missing": missing}]
    return [{"missing": missing, "mean": values.mean(), "sd": values.std(ddof=1)}]
