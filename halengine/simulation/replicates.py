"""A batch of replicates: every planned analysis, in every scenario, on freshly drawn data."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from pydantic import SerializeAsAny

from halengine.arrays import Floats, Tables
from halengine.cohort.cohort import Cohort
from halengine.cohort.splits import too_thin, with_new_folds
from halengine.cohort.treatment import NO_ARM
from halengine.errors import InputError
from halengine.estimation.analysis import Analysis
from halengine.pipeline.plan import schedule
from halengine.pipeline.steps import Inputs, Step
from halengine.simulation.model import OutcomeModel, draw_noise
from halengine.simulation.patients import Assignment, draw_arms, resample
from halengine.spec.study import Study
from halengine.store.base import MemoryStore

RECORDED = ["estimate", "std_error", "lower", "upper"]


class Simulated(Step):
    """A step of a simulation. Its cohort is the real one, without outcomes."""

    stage = "simulate"

    study: Study
    """With the one outcome that is simulated, and nothing that leaves the replicates unchanged."""
    analyses: tuple[SerializeAsAny[Analysis], ...]

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {"assignment": Assignment(learners=self.study.learners, seed=self.study.seed)}

    def model(self, cohort: Cohort) -> OutcomeModel:
        assert self.study.simulation is not None
        return OutcomeModel(self.study.simulation, self.study.outcome[0], cohort)


class Replicates(Simulated):
    """Gives `replicates`: a row for each estimate. An analysis that refuses its data leaves none."""

    start: int
    stop: int

    def label(self, cohort: Cohort) -> str:
        return f"replicates {self.start + 1} to {self.stop}"

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        model, chances = self.model(cohort), inputs["assignment"]["row_chances"].to_numpy()
        predictors = [model.predictors(scenario, biased=True) for scenario in model.scenarios]
        records = []
        for replicate in range(self.start, self.stop):
            # The scenarios differ only in some outcomes, so many fits serve several of them.
            store = MemoryStore()
            for scenario, drawn in enumerate(
                draw_cohorts(model, predictors, chances, (self.study.seed, replicate))
            ):
                for name, estimates in self._estimates(drawn, store):
                    rows = enumerate(estimates[RECORDED].to_numpy())
                    records += [(replicate, scenario, name, row, *values) for row, values in rows]
        names = ["replicate", "scenario", "analysis", "row", *RECORDED]
        return {"replicates": pd.DataFrame(records, columns=names)}

    def _estimates(self, drawn: Cohort, store: MemoryStore) -> Iterator[tuple[str, pd.DataFrame]]:
        try:
            cohort = with_folds(self.study, drawn)
        except InputError:
            return
        for analysis in self.analyses:
            if (
                too_thin(cohort, analysis.outcome)
                or analysis.kind.too_thin(cohort)
                or analysis.problems(cohort)
            ):
                continue
            jobs = schedule([analysis], cohort)
            try:
                for job in jobs:
                    job.run(cohort, store)
            except InputError:
                continue
            yield analysis.name, store.read(jobs[-1].key)["estimates"]


def draw_cohorts(
    model: OutcomeModel, predictors: list[Floats], chances: Floats, seed: tuple[int, int]
) -> Iterator[Cohort]:
    """One replicate's cohort under each scenario's predictors. Its folds are yet to be drawn."""
    real, generator = model.cohort, np.random.default_rng(seed)
    rows, cluster = resample(real, generator)
    arm, noise = draw_arms(real, chances, rows, cluster, generator), draw_noise(cluster, generator)
    frame = real.frame.iloc[rows].reset_index(drop=True).assign(arm=arm.astype(real.arm.dtype))
    frame["original"] = rows if real.clusters is None else real.clusters[rows]
    if real.clusters is not None:
        frame["cluster"] = cluster
    layout = real.layout.model_copy(update={"outcomes": (model.outcome,)})
    for predictor in predictors:
        drawn = model.draw(predictor[rows, arm], noise)
        yield Cohort(
            frame.assign(**{name: np.where(arm == NO_ARM, np.nan, own) for name, own in drawn.items()}),
            layout,
        )


def with_folds(study: Study, drawn: Cohort) -> Cohort:
    """Folds that keep the copies of a resampled patient together.

    Copies share their covariates and their source. Across folds, they would teach the model of enrolment to
    recognise individuals, and the sources would seem to overlap less than they do.
    """
    folded = with_new_folds(study, Cohort(drawn.frame.assign(cluster=drawn.frame["original"]), drawn.layout))
    folds = {f"fold.{repeat}": labels for repeat, labels in enumerate(folded.folds)}
    return Cohort(
        drawn.frame.drop(columns=list(drawn.frame.filter(regex=r"^fold\."))).assign(**folds), drawn.layout
    )
