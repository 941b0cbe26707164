"""The nonparametric bootstrap of HAL-TMLE, with the plateau selector (Cai and van der Laan 2020)."""

from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimators.base import Answer
from halengine.estimators.point.resampling import Resamples, Supports, read_resamples
from halengine.estimators.point.sample import Sample, Target
from halengine.estimators.point.tmle import Targeted
from halengine.inference.estimate import contrast
from halengine.nuisance.base import Nuisance
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import note, warning

BATCH = 125
MOST_ROWS = 20_000
MOST_REDRAWN = 0.05


class Bootstrap(Targeted):
    """TMLE with a standard error from refitting HAL's terms on resamples, where that exceeds Wald's."""

    estimator: Literal["cv_tmle", "tmle", "trial_only"]
    interval: Literal["bootstrap"]
    resamples: Annotated[int, Field(ge=50, le=10_000)] = 500

    def problems(self, cohort: Cohort) -> list[str]:
        if len(self.view(cohort)) > MOST_ROWS:
            return [
                f'The bootstrap stops at {MOST_ROWS:,} rows, where it adds nothing. Use `interval = "wald"`.'
            ]
        fits = self._fits(cohort).values()
        return [
            *(problem for fit in fits for problem in fit.unless_hal(cohort, "The bootstrap")),
            *super().problems(cohort),
        ]

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        supports = {
            name: Supports(fit=fit, walk=name == "outcome") for name, fit in self._fits(cohort).items()
        }
        keys = {
            key: getattr(self, key)
            for key in ("outcome", "estimand", "by", "truncation", "fluctuation", "form", "seed")
        }
        return {
            **super().needs(cohort),
            "supports": supports["outcome"],
            **{
                f"resamples.{first}": Resamples(
                    supports=supports, first=first, count=min(BATCH, self.resamples - first), **keys
                )
                for first in range(0, self.resamples, BATCH)
            },
        }

    def _fits(self, cohort: Cohort) -> dict[str, Nuisance]:
        return {name: fit for name, fit in super().needs(cohort).items() if isinstance(fit, Nuisance)}

    def answer_for(self, sample: Sample, target: Target, inputs: Inputs) -> Answer:
        cohort, means = sample.cohort, self.means(sample, target, inputs)
        effect = contrast(means, self.estimand)
        deviations, redrawn = read_resamples(inputs, target.name)
        # A resample in which a ratio is undefined says nothing of its spread.
        defined = np.isfinite(deviations)
        spread = np.sqrt(
            np.sum(np.where(defined, deviations, 0) ** 2, axis=0) / np.maximum(defined.sum(axis=0), 1)
        )
        rising = np.maximum.accumulate(spread, axis=0)
        plateaus = [plateau(curve) for curve in rising.T]
        chosen = [len(rising) - 1 if index is None else index for index in plateaus]
        at_plateau = rising[chosen, np.arange(len(chosen))]
        wald = self.std_errors(cohort, means, target.weights(sample))
        answer = self.compare(cohort, target, means, target.weights(sample), np.maximum(at_plateau, wald))
        path, widths = inputs["supports"]["path"], 2 * self.inference(cohort).critical * rising
        curves = [
            path.assign(
                contrast=label, std_error=spread[:, k], width=widths[:, k], chosen=path.index == chosen[k]
            )
            for k, label in enumerate(effect.labels)
        ]
        answer.tables["plateau"] = pd.concat(curves, ignore_index=True)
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
        return answer


def plateau(widths: Floats) -> int | None:
    """The interior point at which a rising curve bends most towards flat, if it does anywhere."""
    bend = np.diff(widths, 2)
    return int(np.argmin(bend)) + 1 if bend.min(initial=0) < 0 else None
