"""What the trial and each donor say about one contrast, and the bias that their difference reveals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.estimators.fusion.transport import Standardised
from halengine.estimators.point.overlap import MOST_EXTRAPOLATED
from halengine.findings import Finding, warning
from halengine.inference import Estimate, Inference, contrast


@dataclass(frozen=True)
class Evidence:
    """Estimates of one contrast: the trial's, then each donor's. A ratio is on the log scale."""

    contrast: str
    values: Floats
    covariance: Floats
    donors: tuple[Standardised, ...]
    inference: Inference
    log_scale: bool

    def shown(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(values) if self.log_scale else values


def weigh_evidence(
    trial_means: Estimate,
    std_errors: Floats,
    donors: Sequence[Standardised],
    estimand: str,
    inference: Inference,
) -> Iterator[Evidence]:
    """Each contrast's evidence. `std_errors` are the trial's as reported, which may exceed its curve's."""
    trial = contrast(trial_means, estimand)
    effects = [donor.effect(trial_means, estimand) for donor in donors]
    for k, label in enumerate(trial.labels):
        used = [
            (donor, effect)
            for donor, effect in zip(donors, effects, strict=True)
            if donor.informs(k + 1) and np.isfinite([effect.values[k], trial.values[k]]).all()
        ]
        estimates = [trial, *(effect for _, effect in used)]
        covariance = inference.covariance(np.column_stack([item.influence[:, k] for item in estimates]))
        covariance += np.diag([0.0 if item.floor is None else item.floor[k, k] for item in estimates])
        covariance[0, 0] = std_errors[k] ** 2
        freedom = min([inference.degrees_of_freedom, *(d.arms["degrees_of_freedom"].min() for d, _ in used)])
        yield Evidence(
            label,
            np.array([item.values[k] for item in estimates]),
            covariance,
            tuple(donor for donor, _ in used),
            replace(inference, degrees_of_freedom=freedom),
            trial.log_scale,
        )


def bias_table(evidence: Sequence[Evidence], arms: Sequence[str]) -> pd.DataFrame:
    """A row for each contrast and donor: the donor's effect, and its excess over the trial's."""
    rows = []
    for item in evidence:
        sides, covariance = np.array([0, -1, 1]) * item.inference.critical, item.covariance
        for k, donor in enumerate(item.donors, start=1):
            bias = item.values[k] - item.values[0]
            error = np.sqrt(max(covariance[0, 0] + covariance[k, k] - 2 * covariance[0, k], 1e-300))
            effect = item.shown(item.values[k] + sides * np.sqrt(covariance[k, k]))
            rows.append(
                {
                    "source": donor.source,
                    "contrast": item.contrast,
                    "arms": ", ".join(arms[arm] for arm in donor.arms["arm"]),
                    "n": donor.arms["rows"].sum(),
                    "effective_n": donor.arms["effective_size"].sum(),
                    **dict(zip(["estimate", "lower", "upper"], effect, strict=True)),
                    **dict(zip(["bias", "bias_lower", "bias_upper"], bias + sides * error, strict=True)),
                    "bias_std_error": error,
                    "bias_p_value": float(item.inference.p_values(bias / error)),
                }
            )
    return pd.DataFrame(rows)


def bias_findings(biases: pd.DataFrame, bound: float, consequence: str) -> list[Finding]:
    """A warning for each donor whose bias the data place beyond `bound`."""
    return [
        warning(
            "bias_beyond_bound" if bound else "external_bias",
            f"Bias detected in {row.source!r}: its effect ({row.contrast}) differs from the trial's by "
            f"{row.bias:.3g}, with the interval {row.bias_lower:.3g} to {row.bias_upper:.3g}. {consequence}",
        )
        for row in biases.itertuples()
        if row.bias_lower > bound or row.bias_upper < -bound
    ]


def overlap_findings(donors: Sequence[Standardised], arms: Sequence[str]) -> list[Finding]:
    return [
        warning(
            "external_overlap",
            f"About {row.extrapolated:.0%} of the trial's patients have no counterparts in arm "
            f"{arms[row.arm]!r} of {row.source!r}, so that source's effect is partly an extrapolation. "
            "Check its units and codings, or narrow the trial with `where`.",
        )
        for donor in donors
        for row in donor.arms.itertuples()
        if row.extrapolated > MOST_EXTRAPOLATED
    ]
