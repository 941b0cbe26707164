"""Subgroups: who is in each, whether the data can carry it, and whether their effects differ."""

import numpy as np
import pandas as pd

from halengine.arrays import Bools
from halengine.cohort.cells import level_name
from halengine.cohort.cohort import Cohort
from halengine.estimation.part import unless_covariate
from halengine.estimation.weights import seen_under_each_arm
from halengine.inference.estimate import Estimate
from halengine.inference.variance import Inference
from halengine.spec.study import MIN_CELL

MOST_SUBGROUPS = 20
FEWEST_IN_SUBGROUP_ARM = 5


def subgroups(cohort: Cohort, by: str | None = None) -> dict[str | None, Bools]:
    """Each subgroup's rows by its name; without `by`, everyone."""
    if by is None:
        return {None: np.ones(len(cohort), dtype=bool)}
    codes, levels = pd.factorize(cohort.covariates[by], sort=True, use_na_sentinel=False)
    return {f"{by} = {level_name(level)}": codes == code for code, level in enumerate(levels)}


def subgroup_problems(cohort: Cohort, outcome: str, by: tuple[str, ...]) -> list[str]:
    if not by:
        return []
    if len(by) > 1:
        return ["`by` takes one covariate for subgroups. Combine the two into one column."]
    if problems := unless_covariate("`by`", by[0], cohort.covariates.columns):
        return problems
    if (levels := cohort.covariates[by[0]].nunique()) > MOST_SUBGROUPS:
        curve = ", or ask for the estimand 'cate'" * bool(cohort.layout.arms)
        curve *= cohort.covariates[by[0]].dtype.kind == "f" and cohort.outcome(outcome).type != "count"
        return [
            f"{by[0]!r} has {levels} values, and subgroups stop at {MOST_SUBGROUPS}. Group its values{curve}."
        ]
    if not cohort.layout.arms:
        return []
    seen = seen_under_each_arm(cohort, outcome) & (cohort.weights > 0)[:, None]
    return [
        f"The subgroup {discreet(cohort, name, rows, by)} has fewer than {FEWEST_IN_SUBGROUP_ARM} observed "
        f"outcomes in arm {label!r}. Merge it with another, or leave its rows out."
        for name, rows in subgroups(cohort, by[0]).items()
        for label, count in zip(cohort.layout.arms, seen[rows].sum(axis=0), strict=True)
        if count < FEWEST_IN_SUBGROUP_ARM
    ]


def discreet(cohort: Cohort, name: str | None, rows: Bools, by: tuple[str, ...]) -> str:
    """A subgroup's name for an error. A level that few have may point to them, so their rows are given."""
    if name is None or rows.sum() >= MIN_CELL:
        return name or ""
    numbers = ", ".join(str(row + 1) for row in cohort.frame["source_row"][rows])
    return f"of {' and '.join(by)} that holds the data's row{'s' * int(rows.sum() > 1)} {numbers}"


def interaction_tests(effects: Estimate, by: str, inference: Inference) -> pd.DataFrame:
    """For each contrast, the test that it is the same in every subgroup where it has an interval."""
    std_errors = inference.std_errors(effects)
    covariance, tests = inference.covariance(effects.influence), []
    np.fill_diagonal(covariance, std_errors**2)
    for label in dict.fromkeys(effects.labels):
        rows = np.flatnonzero((np.array(effects.labels) == label) & np.isfinite(effects.values + std_errors))
        if len(rows) > 1:
            from_first = np.column_stack([-np.ones(len(rows) - 1), np.eye(len(rows) - 1)])
            spread = from_first @ covariance[np.ix_(rows, rows)] @ from_first.T
            test = inference.joint_test(from_first @ effects.values[rows], spread)
            tests.append(
                {"contrast": label, "hypothesis": f"the effect is the same at each level of {by}", **test}
            )
    return pd.DataFrame(tests)
