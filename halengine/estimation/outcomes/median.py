"""The difference in median time. An arm's median is where its survival curve falls to a half."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimation.estimands import OfCurves
from halengine.estimation.outcomes.risk_curves import survival_intervals
from halengine.estimation.outcomes.risks import Risks
from halengine.estimation.part import Answer
from halengine.estimation.sample import Result
from halengine.estimation.scores import Scores
from halengine.inference.variance import Inference
from halengine.results.findings import Finding, warning

SLOPE_REACH = 1.96
"""The curve's slope is taken between the levels this many standard errors from a half (Woodruff 1952)."""


class Median(OfCurves):
    name = "median"
    only: ClassVar = {**OfCurves.only, "interval": ("wald",)}
    words = "An arm's median has the interval of times at which its survival could be a half."

    @property
    def summary(self) -> str:
        return "median"

    def overall(self) -> dict[str, str]:
        return {"estimand": "ate"}

    def problems(self, cohort: Cohort) -> list[str]:
        if cohort.outcome(self.analysis.outcome).competing:
            return ["With a competing event, some never have the event, so it has no median. Ask for 'rmst'."]
        return super().problems(cohort)

    def summarise(self, scores: Scores, risks: Risks) -> Scores:
        times, cohort = risks.readings.risks, risks.weights.cohort
        inference, columns = self.analysis.inference(cohort), []
        for column in range(len(risks.arms)):
            curve = risks.curve(column, None)
            survival = np.minimum.accumulate(curve.values)
            place = int(np.argmax(survival <= 0.5 + 1e-9))
            median = (_falls_to(times, survival, 0.5 + 1e-9) + _falls_to(times, survival, 0.5 - 1e-9)) / 2
            median = _falls_to(times, survival, 0.5 + 1e-9) if np.isinf(median) else median
            reach = SLOPE_REACH * np.sqrt(inference.covariance(curve.influence[:, [place]]).item())
            early, late = (_falls_to(times, survival, 0.5 + side * reach) for side in (1, -1))
            span = late - early if np.isfinite(late) else 2 * (median - early) if np.isfinite(median) else 0.0
            # With heavy ties both levels may fall at one time, which is then known only to the nearest step.
            slope = max(
                span, times[place] - np.append(0, times)[np.argmax(survival <= survival[place] + 1e-12)]
            ) / max(2 * reach, 1e-12)
            columns.append((curve.fitted[:, place] * slope, curve.residuals[:, place] * slope, median))
        fitted, residuals, medians = (np.array(own).T for own in zip(*columns, strict=True))
        linear = scores.linearised(fitted, residuals, np.where(np.isinf(medians), np.nan, medians))
        return replace(linear, limits=(0.0, np.inf), beside=scores.beside)

    def annotate(self, result: Result, inference: Inference, answer: Answer) -> Answer:
        """Each arm's interval inverts its curve's. Where that is open, so is the difference's."""
        risks, limits = result.scores.detail, []
        for column in range(len(risks.arms)):
            table = survival_intervals(risks.curve(column, None).means(floor=False), inference)
            bounds = (table[name].fillna(table["estimate"]).to_numpy() for name in ("lower", "upper"))
            limits.append([_falls_to(risks.readings.risks, bound, 0.5) for bound in bounds])
        lower, upper = np.where(
            np.isnan(result.means.values) | (not result.means.has_interval), np.nan, np.array(limits).T
        )
        answer.tables["arm_means"] = answer.tables["arm_means"].assign(
            lower=lower, upper=upper, band_lower=np.nan, band_upper=np.nan
        )
        estimates = answer.tables["estimates"]
        known = estimates["std_error"].notna()
        estimates.loc[known & np.isinf(upper[1:]), ["upper", "band_upper"]] = np.inf
        estimates.loc[known & np.isinf(upper[0]), ["lower", "band_lower"]] = -np.inf
        estimates.loc[
            (estimates["lower"] < 0) & (estimates["upper"] > 0) & (estimates["p_value"] < inference.alpha),
            "p_value",
        ] = np.nan
        return answer

    def why_undefined(self) -> Finding:
        message = (
            "In an arm, the median is not reached: over half are free of the event at the horizon. "
            "Ask for 'rmst'."
        )
        return warning("median_not_reached", message)


def _falls_to(times: Floats, survival: Floats, level: float) -> float:
    """The first time at which a curve is at or below a level; infinite if it never is."""
    return float(np.append(times, np.inf)[np.argmax(np.append(survival, -np.inf) <= level)])
