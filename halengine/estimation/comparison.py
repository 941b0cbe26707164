"""From each group's result to the rows of an answer, with joint intervals over all the groups."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimation.part import Answer, stacked
from halengine.estimation.sample import Result, Sample
from halengine.estimation.subgroups import interaction_tests
from halengine.inference.estimate import Estimate, contrast
from halengine.inference.sensitivity import bias_table, e_values
from halengine.inference.variance import Inference
from halengine.pipeline.steps import Inputs
from halengine.results.findings import Finding, unsupported, warning

if TYPE_CHECKING:
    from halengine.estimation.analysis import Analysis

BAND = ["band_lower", "band_upper"]
FEWEST_CLUSTERS = 30


def compare_arms(analysis: "Analysis", cohort: Cohort, inputs: Inputs) -> Answer:
    method = analysis.method
    sample, groups = method.sample(cohort, inputs), method.groups(cohort)
    results = [analysis.bounds.refine(result, inputs) for result in method.results(sample, groups, inputs)]
    results = [_unless_one_cluster(result) for result in results]
    answers = [tabulate(sample, result) for result in results]
    answer = stacked(answers, [group.name for group in groups], [group.subgroup for group in groups])
    if len(groups) > 1:
        _join(analysis, cohort, results, answer)
    return answer | method.overview(sample) | analysis.setting.overview(cohort, inputs)


def tabulate(sample: Sample, result: Result) -> Answer:
    """One group's estimates, arm means, diagnostics and sensitivity to its assumptions."""
    analysis, group, effect = sample.analysis, result.weights.group, result.effect
    inference = analysis.inference(sample.cohort).among(group.rows)
    estimates = analysis.bounds.table(inference, effect)
    arm_means = analysis.bounds.table(inference, contrast(result.means, "none")).drop(columns="p_value")
    parts = inference.variances(effect)
    tables = {
        "estimates": estimates.assign(supported=~np.isnan(effect.values)),
        "arm_means": arm_means.rename(columns={"contrast": "arm"}).assign(
            **analysis.kind.counts(result.weights)
        ),
        "variance": pd.DataFrame(
            {
                "contrast": effect.labels * len(parts),
                "part": np.repeat(list(parts), len(effect.labels)),
                "variance": np.concatenate(list(parts.values())),
            }
        ),
        "row_influence": pd.DataFrame(effect.influence, columns=list(effect.labels)),
    }
    if group.subgroup is not None:
        tables["estimates"] = tables["estimates"].assign(
            n=int((group.rows & sample.cohort.rows_of("primary")).sum()),
            independent_units=_units(inference, result),
        )
    if analysis.question.scale != "none" and analysis.role != "companion":
        tables |= _sensitivity(sample, result, estimates, inference)
    answer = Answer(tables, cluster_findings(inference, group.within)) | result.extra
    if np.isnan(effect.values).any():
        answer.findings.append(analysis.kind.why_undefined(result))
    return analysis.method.annotate(sample, result, analysis.kind.annotate(sample, result, answer))


def _units(inference: Inference, result: Result) -> int:
    return int(result.weights.group.rows.sum()) if inference.clusters is None else inference.units


def _sensitivity(
    sample: Sample, result: Result, estimates: pd.DataFrame, inference: Inference
) -> dict[str, pd.DataFrame]:
    analysis, unadjusted = sample.analysis, sample.unadjusted()
    crude = unadjusted.result(unadjusted.weights(result.weights.group), None).effect.values
    table = bias_table(result.effect, estimates, crude, analysis.causal_gap)
    tipping = table["tipping_point"].to_numpy()
    log_ratio, reach, approximate = analysis.kind.log_risk_ratios(result, inference, tipping)
    tables = {
        "sensitivity": table.assign(**e_values(log_ratio, reach, tipping), e_value_approximate=approximate)
    }
    if analysis.question.scale == "difference" and (unobserved := analysis.kind.unobserved(sample, result)):
        tables["missing_outcomes"] = _shifts_to_tip(result, table, *unobserved)
    return tables


def _shifts_to_tip(
    result: Result, sensitivity: pd.DataFrame, missing: Floats, predicted: Floats
) -> pd.DataFrame:
    """How far an arm's unobserved outcomes must be from their predictions for the interval to reach zero.

    The shift is infinite if it would take them beyond the outcome's range.
    """
    low, high = result.means.limits

    def shift(column: int, gap: float) -> float:
        if missing[column] <= 1e-4 or np.isnan(gap):
            return np.nan
        needed = gap / missing[column]
        reached = np.clip(predicted[column], low, high) + needed
        return needed if low <= reached <= high else np.copysign(np.inf, gap)

    tipping_points = zip(sensitivity["contrast"], sensitivity["tipping_point"], strict=True)
    rows = [
        (name, result.means.labels[column], missing[column], shift(column, sign * tipping))
        for treated, (name, tipping) in enumerate(tipping_points, 1)
        for column, sign in ((treated, -1), (0, 1))
    ]
    return pd.DataFrame(rows, columns=["contrast", "arm", "missing_share", "shift_to_tip"])


def _unless_one_cluster(result: Result) -> Result:
    """Residuals add up to zero within an arm, so an arm that is one cluster shows no variance at all."""
    weights, clusters = result.weights, result.weights.cohort.clusters
    if clusters is None or all(len(np.unique(clusters[own > 0])) > 1 for own in weights.applied.T):
        return result
    message = (
        f"An arm{weights.group.within} has outcomes from one cluster only, so there is no interval. "
        + ("Merge the subgroup with another." if weights.group.subgroup else "Collect more clusters.")
    )
    means, effect = (replace(own, has_interval=False) for own in (result.means, result.effect))
    return replace(result, means=means, effect=effect).noting(
        Answer({}, [unsupported("one_cluster", message)])
    )


def cluster_findings(inference: Inference, within: str = "") -> list[Finding]:
    if inference.clusters is None or inference.units >= FEWEST_CLUSTERS:
        return []
    message = (
        f"There are only {inference.units} clusters{within}; with fewer than {FEWEST_CLUSTERS}, "
        "intervals may be too narrow."
    )
    return [warning("few_clusters", message)]


def _join(analysis: "Analysis", cohort: Cohort, results: Sequence[Result], answer: Answer) -> None:
    """Give the stacked rows intervals that hold together, and test whether subgroups differ."""
    estimates, whole = answer.tables["estimates"], analysis.inference(cohort)
    freedom = min(whole.among(result.weights.group.rows).degrees_of_freedom for result in results)
    values = np.concatenate([result.effect.values for result in results])
    influence = np.hstack([result.effect.influence for result in results])
    first = results[0].effect
    together = Estimate(tuple(estimates["contrast"]), values, influence, None, first.limits, first.log_scale)
    together = together.plus(
        "rest", estimates["std_error"].to_numpy() ** 2 - np.diag(whole.covariance(influence))
    )
    estimates[BAND] = analysis.bounds.table(replace(whole, degrees_of_freedom=freedom), together)[BAND]
    if analysis.by and analysis.question.scale != "none" and analysis.role != "companion":
        answer.tables["subgroup_tests"] = interaction_tests(together, analysis.by[0], whole)
