"""Subgroups: whether the data can carry each, and whether their effects differ."""

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimators.base import unless_covariate
from halengine.estimators.point.means import crude_weights
from halengine.estimators.point.sample import targets
from halengine.inference.estimate import Estimate, Inference

MOST_SUBGROUPS = 20
FEWEST_IN_SUBGROUP_ARM = 5


def subgroup_problems(cohort: Cohort, outcome: str, estimand: str, by: str) -> list[str]:
    if problems := unless_covariate("`by`", by, cohort.covariates.columns):
        return problems
    if (levels := cohort.covariates[by].nunique()) > MOST_SUBGROUPS:
        return [
            f"{by!r} has {levels} values, and subgroups stop at {MOST_SUBGROUPS}. "
            "Group its values, or ask for the estimand 'cate'."
        ]
    return [
        f"The subgroup {target.subgroup} has {count} observed outcomes in arm {label!r}, and needs "
        f"{FEWEST_IN_SUBGROUP_ARM}. Merge it with another, or leave it out with `where`."
        for target in targets(cohort, estimand, by)
        for label, count in zip(
            target.labels(cohort), (crude_weights(cohort, outcome, target) > 0).sum(axis=0), strict=True
        )
        if count < FEWEST_IN_SUBGROUP_ARM
    ]


def interaction_tests(effects: Estimate, std_errors: Floats, by: str, inference: Inference) -> pd.DataFrame:
    """For each contrast, the test that it is the same in every subgroup where it has an interval."""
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
