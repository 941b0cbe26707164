"""What an analysis of a cohort with codes may be, and how well its weights balance them."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from halengine.cohort.codes import CODE, Codes
from halengine.cohort.cohort import Cohort
from halengine.estimation.weights import Weights, in_each_arm
from halengine.spec.learners import Hal

if TYPE_CHECKING:
    from halengine.estimation.analysis import Analysis

ESTIMATORS = ("cv_tmle", "tmle", "aipw", "iptw", "gcomp", "unadjusted", "fusion", "trial_only")
"""Those that see the covariates through the cross-fitted regressions alone."""


def code_problems(analysis: "Analysis", cohort: Cohort) -> list[str]:
    """A method that cannot adjust for the codes must not answer without them."""
    if "codes" not in cohort.frame:
        return []
    without = "Remove `codes` or, for an OMOP source, set `windows = []`"
    others = [role for role, learner in analysis.learners if not isinstance(learner, Hal)]
    refused = [
        (not cohort.layout.arms, "a dose", without),
        (analysis.estimator not in ESTIMATORS, f"the estimator {analysis.estimator!r}", "Choose 'cv_tmle'"),
        (analysis.borrowing not in (None, "protected"), "borrowing", "Remove `borrowing`"),
        (analysis.interval == "bootstrap", "the bootstrap", "Remove `interval`"),
        (bool(others), "a learner other than HAL", f"Remove {', '.join(others)} from `learners`"),
    ]
    return [f"Codes are not available with {what}. {remedy}." for applies, what, remedy in refused if applies]


def code_balance(codes: Codes, weights: Weights) -> pd.DataFrame:
    """Rows of the balance table. `fewest` is the least count above 0, in an arm, with the code or without."""
    cohort, group = weights.cohort, weights.group
    members = (in_each_arm(cohort)[:, group.arms] * group.rows[:, None]).astype(float)
    before, after = codes.means(members * cohort.weights[:, None]), codes.means(weights.applied)
    variance = before * (1 - before)
    pooled = (variance[1:] + variance[0]) / 2
    spread = np.sqrt(np.where(pooled > 1e-12, pooled, np.nan))
    having = codes.matrix.T @ members
    counts = np.hstack([having, members.sum(axis=0) - having])
    control, *treated = group.labels(cohort)
    return pd.DataFrame(
        {
            "contrast": np.repeat([f"{arm} vs {control}" for arm in treated], len(codes.names)),
            "covariate": CODE,
            "level": pd.array(list(codes.names) * len(treated), dtype="str"),
            "smd_before": ((before[1:] - before[0]) / spread).ravel(),
            "smd_after": ((after[1:] - after[0]) / spread).ravel(),
            "fewest": np.tile(np.where(counts > 0, counts, len(cohort)).min(axis=1), len(treated)),
        }
    )
