"""The last step: every table that a reader may see, stacked across analyses and fits."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import pandas as pd
from pydantic import SerializeAsAny

from halengine.arrays import Tables
from halengine.cohort.baseline import Baseline
from halengine.cohort.cohort import Cohort
from halengine.cohort.linkage import in_words
from halengine.estimation.analysis import Analysis
from halengine.estimation.calibration import calibrate
from halengine.estimation.negative_controls import judge_negative_controls
from halengine.estimation.testing import adjusted
from halengine.nuisance.base import Nuisance
from halengine.pipeline.steps import Inputs, Step
from halengine.results.tables import ALWAYS_PRESENT, completed, is_for_readers


class Gather(Step):
    stage = "report"

    analyses: tuple[SerializeAsAny[Analysis], ...]

    def label(self, cohort: Cohort) -> str:
        return "report"

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        fits = {fit.recipe(): fit for step in self.analyses for fit in _fits_behind(step, cohort)}
        return {
            "baseline": Baseline(),
            **{f"analysis.{index}": analysis for index, analysis in enumerate(self.analyses)},
            **{f"fit.{index}": fit for index, fit in enumerate(fits.values())},
        }

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        own = [(analysis, inputs[f"analysis.{index}"]) for index, analysis in enumerate(self.analyses)]
        judged = judge_negative_controls(cohort, [pair for pair in own if pair[0].role == "negative_control"])
        parts = defaultdict(list)
        for tables in [
            {"layout": cohort.to_tables()["layout"]},
            *_told_apart(inputs),
            judged,
            calibrate(own),
            cohort.summaries,
        ]:
            for name, table in tables.items():
                if is_for_readers(name) and len(table):
                    parts[name].append(table)
        stacked = {name: pd.concat(tables, ignore_index=True) for name, tables in parts.items()}
        stacked |= {name: pd.DataFrame() for name in ALWAYS_PRESENT if name not in stacked}
        stacked = {name: completed(name, table) for name, table in stacked.items()}
        stacked["estimates"] = adjusted(stacked["estimates"], self.analyses)
        for name, column in (("balance", "level"), ("terms", "term"), ("importance", "covariate")):
            if name in stacked:
                stacked[name][column] = in_words(cohort.summaries, stacked[name][column])
        # A finding about the data belongs to no one analysis.
        stacked["findings"] = stacked["findings"].fillna({"analysis": ""})
        return stacked


def _told_apart(inputs: Inputs) -> Iterator[Tables]:
    """Each step's tables. Fits of one subject with other learners or seeds are numbered."""
    seen: Counter[str] = Counter()
    for tables in inputs.values():
        if "fits" in tables:
            label = tables["fits"]["fit"].iloc[0]
            seen[label] += 1
            if seen[label] > 1:
                numbered = f"{label} ({seen[label]})"
                tables = {name: t.assign(fit=numbered) if "fit" in t else t for name, t in tables.items()}
        yield tables


def _fits_behind(step: Step, cohort: Cohort) -> list[Nuisance]:
    deeper = [fit for need in step.needs(cohort).values() for fit in _fits_behind(need, cohort)]
    return [step, *deeper] if isinstance(step, Nuisance) else deeper
