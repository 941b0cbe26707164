"""What the trial and each donor say about one contrast, and the bias that their difference reveals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.estimation.borrowing.transport import Standardised
from halengine.estimation.overlap import MOST_EXTRAPOLATED
from halengine.inference.estimate import Estimate, Scale, contrast
from halengine.inference.variance import Inference
from halengine.results.findings import Finding, warning


@dataclass(frozen=True)
class Evidence:
    """Estimates of one contrast or arm mean: the trial's, then each donor's. A ratio is on the log scale."""

    label: str
    values: Floats
    covariance: Floats
    donors: tuple[Standardised, ...]
    inference: Inference
    log_scale: bool
    limits: tuple[float, float]

    def shown(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(values) if self.log_scale else np.clip(values, *self.limits)

    def gaps(self) -> Iterator[tuple[Standardised, dict[str, Any]]]:
        """For each donor, its estimate, and that estimate's excess over the trial's."""
        sides, covariance = np.array([0, -1, 1]) * self.inference.critical, self.covariance
        for k, donor in enumerate(self.donors, start=1):
            estimate = self.shown(self.values[k] + sides * np.sqrt(covariance[k, k]))
            bias = self.values[k] - self.values[0]
            error = np.sqrt(max(covariance[0, 0] + covariance[k, k] - 2 * covariance[0, k], 1e-300))
            names = ["estimate", "lower", "upper", "bias", "bias_lower", "bias_upper"]
            test = {"bias_std_error": error, "bias_p_value": float(self.inference.p_values(bias / error))}
            yield donor, dict(zip(names, [*estimate, *(bias + sides * error)], strict=True)) | test


def weigh_evidence(
    trial_means: Estimate, donors: Sequence[Standardised], scale: Scale, inference: Inference
) -> list[Evidence]:
    """The evidence on each contrast, or on each arm's mean."""
    trial, evidence = contrast(trial_means, scale), []
    effects, errors = [donor.effect(trial_means, scale) for donor in donors], inference.std_errors(trial)
    for k, label in enumerate(trial.labels):
        arms = [k] if scale == "none" else [0, k + 1]
        used = [
            (donor, effect)
            for donor, effect in zip(donors, effects, strict=True)
            if np.isin(arms, donor.arms["arm"]).any() and np.isfinite(effect.values[k] - trial.values[k])
        ]
        estimates = [trial, *(effect for _, effect in used)]
        covariance = inference.covariance(np.column_stack([item.influence[:, k] for item in estimates]))
        covariance += np.diag([0.0, *(effect.added["external"][k, k] for _, effect in used)])
        covariance[0, 0] = errors[k] ** 2
        freedom = min([inference.degrees_of_freedom, *(donor.degrees_of_freedom for donor, _ in used)])
        values, sources = np.array([item.values[k] for item in estimates]), tuple(donor for donor, _ in used)
        sampled = replace(inference, degrees_of_freedom=freedom)
        evidence.append(Evidence(label, values, covariance, sources, sampled, trial.log_scale, trial.limits))
    return evidence


def bias_table(contrasts: Sequence[Evidence], arms: Sequence[str]) -> pd.DataFrame:
    """A row for each contrast and donor."""
    return pd.DataFrame(
        {
            "source": donor.source,
            "contrast": evidence.label,
            "arms": ", ".join(arms[arm] for arm in donor.arms["arm"]),
            "n": donor.arms["rows"].sum(),
            "effective_n": donor.arms["effective_size"].sum(),
            **gap,
        }
        for evidence in contrasts
        for donor, gap in evidence.gaps()
    )


def shift_table(arms: Sequence[Evidence]) -> pd.DataFrame:
    """A row for each arm and each donor that has it."""
    return pd.DataFrame(
        {"source": donor.source, "arm": evidence.label, "trial_estimate": evidence.values[0], **gap}
        for evidence in arms
        for donor, gap in evidence.gaps()
    )


def shift_findings(shifts: pd.DataFrame, outcome: str, alpha: float, consequence: str) -> list[Finding]:
    """A warning for each donor of several arms whose outcomes differ from the trial's (Bonferroni).

    A bias in one arm shows more clearly here than in the effect, which also carries the other arm's noise.
    """
    findings = []
    for source in dict.fromkeys(shifts.get("source", ())):
        rows = [row for row in shifts.itertuples() if row.source == source]
        if len(rows) > 1 and min(row.bias_p_value for row in rows) < alpha / len(rows):
            listed = " and by ".join(
                f"{row.bias:.3g} ({row.bias_lower:.3g} to {row.bias_upper:.3g}) in arm {row.arm!r}"
                for row in rows
            )
            message = (
                f"Bias detected in the outcomes of {source!r}: at the trial's covariates, {outcome!r} "
                f"differs from the trial's by {listed}. {consequence}"
            )
            findings.append(warning("external_shift", message))
    return findings


def bias_findings(biases: pd.DataFrame, consequence: str, bound: float | None = None) -> list[Finding]:
    """A warning for each donor whose bias the data place beyond `bound`, or away from zero."""
    return [
        warning(
            "external_bias" if bound is None else "bias_beyond_bound",
            f"Bias detected in {row.source!r}: its effect ({row.contrast}) differs from the trial's by "
            f"{row.bias:.3g}, with the interval {row.bias_lower:.3g} to {row.bias_upper:.3g}. {consequence}",
        )
        for row in biases.itertuples()
        if max(row.bias_lower, -row.bias_upper) > (bound or 0)
    ]


def overlap_findings(donors: Sequence[Standardised], arms: Sequence[str]) -> list[Finding]:
    return [
        warning(
            "external_overlap",
            f"About {row.extrapolated:.0%} of the trial's patients have no counterparts in arm "
            f"{arms[row.arm]!r} of {row.source!r}{row.whom}, so that source's effect is partly an "
            "extrapolation. Check its units and codings, or narrow the trial with `where`.",
        )
        for donor in donors
        for row in donor.arms.itertuples()
        if row.extrapolated > MOST_EXTRAPOLATED
    ]
