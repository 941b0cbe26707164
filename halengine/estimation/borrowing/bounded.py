"""Borrowing under a declared bound on the external bias, with an interval that allows for it."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd
import scipy

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimation.borrowing.bias_aware import Tradeoff
from halengine.estimation.borrowing.evidence import Evidence, bias_findings, overlap_findings, weigh_evidence
from halengine.estimation.borrowing.fusion import FUSED, read_donors
from halengine.estimation.borrowing.protected import Protected, scored_inputs
from halengine.estimation.borrowing.transport import Standardised
from halengine.estimation.part import Answer
from halengine.pipeline.steps import Inputs
from halengine.results.findings import Finding, note

GRID_POINTS = 41
GRID_STD_ERRORS = 4
KEPT = ("arm_means", "curves", "causes", "follow_up")
LIMITS = ["estimate", "lower", "upper"]


class Bounded(Protected):
    """A weighted mean of the protected estimate and the donors' effects in the trial population.

    The bound is on the estimand alone. So the arm means and curves beside a contrast are the protected ones.
    """

    name = "bounded"
    only: ClassVar = {
        **FUSED,
        "estimand": ("ate", "risk_ratio", "odds_ratio", "rmst", "arm_means"),
        "population": ("all",),
        "interval": ("wald",),
    }
    keys = ("bias_bound",)
    refuses = ("by", "causal_gap")
    under_bias = "A shift that the arms share cancels in a difference; `bias_bound` must cover the rest."
    words = (
        "The estimate is a weighted average of the protected estimate and the external data's, "
        "with the weight "
        "that gives the shortest interval that covers under any bias up to the declared bound."
    )

    @property
    def bias_bound(self) -> float:
        return self.analysis.bias_bound or 0.0

    def problems(self, cohort: Cohort) -> list[str]:
        message = (
            "'bounded' needs `bias_bound`: the most by which the external effect may differ from the "
            "trial's, in outcome units. It has no default, as the data cannot vouch for it."
        )
        return [message] * (self.analysis.bias_bound is None)

    def borrow(self, trial: Cohort, inputs: Inputs) -> Answer:
        protected, scale = super().borrow(trial, inputs), self.analysis.question.scale
        means, donors = self.arm_means(trial, scored_inputs(inputs)), read_donors(inputs)
        evidence = weigh_evidence(means, donors, scale, self.analysis.inference(trial))
        rows, grids = protected.tables["estimates"].to_dict("records"), []
        for row, item in zip(rows, evidence, strict=True):
            if item.donors:
                changes, grid = self._trade_off(item, len(evidence))
                row |= changes
                grids.append(grid)
        estimates = pd.DataFrame(rows).assign(interval="bias_aware", plain_std_error=np.nan, mc_error=np.nan)
        tables = {name: protected.tables[name] for name in KEPT if name in protected.tables}
        if scale == "none":
            estimates["p_value"] = np.nan
            tables["arm_means"].update(estimates[tables["arm_means"].columns.intersection(estimates.columns)])
        findings = [*protected.findings, self._assumption(trial, donors)]
        if any(row.get("external_weight") for row in rows):
            strained = overlap_findings(donors, trial.layout.arms)
            findings += [replace(finding, disqualifies=True) for finding in strained]
        bounds = pd.concat(grids, ignore_index=True) if grids else pd.DataFrame()
        return Answer(tables | {"estimates": estimates, "bias_bounds": bounds}, findings)

    def judge_bias(self, biases: pd.DataFrame) -> list[Finding]:
        consequence = (
            f"That lies beyond the declared bound of {self.bias_bound:g}, on which this interval rests. "
            "Rely on the protected or trial-only result."
        )
        refuted = bias_findings(biases, consequence, self.bias_bound)
        return [replace(finding, disqualifies=True) for finding in refuted]

    def _trade_off(self, evidence: Evidence, contrasts: int) -> tuple[dict[str, float], pd.DataFrame]:
        """One contrast's row at the declared bound, and its results over a grid of bounds."""
        mix = _trial_and_pooled(evidence.covariance)
        tradeoff = Tradeoff(mix @ evidence.values, mix @ evidence.covariance @ mix.T, evidence.inference)
        declared, tipping = self.bias_bound, tradeoff.tipping_bound()
        widest = max(
            GRID_STD_ERRORS * np.sqrt(evidence.covariance[0, 0]),
            2 * declared,
            1.25 * tipping if np.isfinite(tipping) else 0.0,
        )
        grid = tradeoff.at(np.union1d(np.linspace(0, widest, GRID_POINTS), [declared]))
        grid[LIMITS] = evidence.shown(grid[LIMITS].to_numpy())
        row = grid[grid["bias_bound"] == declared].iloc[0].to_dict()
        # Bonferroni's intervals hold together; they are centred differently, so the band takes in both.
        jointly = replace(
            tradeoff, inference=replace(evidence.inference, alpha=self.analysis.alpha / contrasts)
        )
        low, high = evidence.shown(jointly.at(np.array([declared]))[["lower", "upper"]].to_numpy()[0])
        band = {"band_lower": min(low, row["lower"]), "band_upper": max(high, row["upper"])}
        grid = grid.drop(columns=["std_error", "p_value"])
        described = grid.assign(contrast=evidence.label, declared=grid["bias_bound"] == declared)
        return row | band | {
            "tipping_bound": np.nan if self.analysis.question.scale == "none" else tipping
        }, described

    def _assumption(self, trial: Cohort, donors: list[Standardised]) -> Finding:
        scale = " on the log scale" if self.analysis.question.is_ratio else ""
        what = "mean in each arm" if self.analysis.question.scale == "none" else "effect"
        message = (
            f"This interval is valid only if each source's {what}, in the trial population, is within "
            f"{self.bias_bound:g} of the trial's{scale}. The data cannot confirm that."
        )
        if partial := [repr(donor.source) for donor in donors if len(donor.arms) < len(trial.layout.arms)]:
            message += f" Where a source lacks an arm ({', '.join(partial)}), any shift in it counts in full."
        return note("declared_bound", message)


def _trial_and_pooled(covariance: Floats) -> Floats:
    """Two rows of weights: the trial alone, and the mean of the donors with least variance.

    No weight is negative, so the mean's bias is within the bound if every donor's is.
    """
    variances, axes = np.linalg.eigh(covariance[1:, 1:] / covariance[1:, 1:].max())
    root = (axes * np.sqrt(np.maximum(variances, 0))).T
    shares = scipy.optimize.nnls(np.vstack([root, np.ones(len(root))]), np.append(np.zeros(len(root)), 1.0))[
        0
    ]
    return np.array([np.eye(len(covariance))[0], np.append(0.0, shares / shares.sum())])
