"""The nonparametric bootstrap of HAL-TMLE, with the plateau selector (Cai and van der Laan 2020)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimation.intervals.resampling import Resamples, Supports, read_resamples
from halengine.estimation.intervals.wald import Interval
from halengine.estimation.part import MEASURED, Answer
from halengine.estimation.sample import Result
from halengine.nuisance.base import Nuisance
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import note, warning

BATCH = 125
MOST_ROWS = 20_000
MOST_REDRAWN = 0.05


class Bootstrap(Interval):
    """A standard error from refitting HAL's terms on resamples, where that exceeds Wald's."""

    name = "bootstrap"
    only: ClassVar = {
        "outcome": MEASURED,
        "estimator": ("cv_tmle", "tmle", "trial_only"),
        "population": ("all", "treated"),
    }
    keys = ("resamples",)

    def describe(self, cohort: Cohort) -> str:
        return (
            f"HAL was refitted on {self.analysis.resamples:,} bootstrap resamples, and the larger of their "
            "standard error and the influence curve's was taken."
        )

    def problems(self, cohort: Cohort) -> list[str]:
        if len(self.analysis.view(cohort)) > MOST_ROWS:
            return [
                f'The bootstrap stops at {MOST_ROWS:,} rows, where it adds nothing. Use `interval = "wald"`.'
            ]
        return [
            problem
            for fit in self._fits(cohort).values()
            for problem in fit.unless_hal(cohort, "The bootstrap")
        ]

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        supports = {
            name: Supports(fit=fit, walk=name == "outcome") for name, fit in self._fits(cohort).items()
        }
        # What cannot change a resample is left out of the batches' keys.
        neutral = {"name": "resampled", "role": "companion", "alpha": 0.05, "resamples": BATCH}
        analysis, count = (
            self.analysis.but(**neutral, estimator="cv_tmle", causal_gap=None),
            self.analysis.resamples,
        )
        batches = {
            f"resamples.{first}": Resamples(
                analysis=analysis, supports=supports, first=first, count=min(BATCH, count - first)
            )
            for first in range(0, count, BATCH)
        }
        return {"supports": supports["outcome"], **batches}

    def _fits(self, cohort: Cohort) -> dict[str, Nuisance]:
        return {
            name: fit for name, fit in self.analysis.method.fits(cohort).items() if isinstance(fit, Nuisance)
        }

    def refine(self, result: Result, inputs: Inputs) -> Result:
        effect, group = result.effect, result.weights.group
        inference = self.analysis.inference(result.weights.cohort).among(group.rows)
        deviations, redrawn = read_resamples(inputs, group.name)
        # A resample in which a ratio is undefined says nothing of its spread.
        defined = np.isfinite(deviations)
        spread = np.sqrt(
            np.sum(np.where(defined, deviations, 0) ** 2, axis=0) / np.maximum(defined.sum(axis=0), 1)
        )
        rising = np.maximum.accumulate(spread, axis=0)
        plateaus = [plateau(curve) for curve in rising.T]
        chosen = [len(rising) - 1 if index is None else index for index in plateaus]
        at_plateau = rising[chosen, np.arange(len(chosen))]
        excess = np.maximum(at_plateau**2 - inference.std_errors(effect) ** 2, 0)
        path, widths = inputs["supports"]["path"], 2 * inference.critical * rising
        curves = [
            path.assign(
                contrast=label, std_error=spread[:, k], width=widths[:, k], chosen=path.index == chosen[k]
            )
            for k, label in enumerate(effect.labels)
        ]
        answer = Answer({"plateau": pd.concat(curves, ignore_index=True)})
        if None in plateaus:
            answer.findings.append(
                note("no_plateau", "The bootstrap's width found no plateau, so its widest value is used.")
            )
        if redrawn > MOST_REDRAWN:
            message = (
                f"{redrawn:.0%} of resamples lacked an arm and were drawn again. "
                "The arms are too small for a bootstrap; prefer Wald's interval."
            )
            answer.findings.append(warning("resamples_redrawn", message))
        return replace(result, effect=effect.plus("bootstrap", excess)).noting(answer)


def plateau(widths: Floats) -> int | None:
    """The interior point at which a rising curve bends most towards flat, if it does anywhere."""
    bend = np.diff(widths, 2)
    return int(np.argmin(bend)) + 1 if bend.min(initial=0) < 0 else None
