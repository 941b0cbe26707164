"""Borrowing that cannot bias: external data improve the trial's outcome regression, and nothing else."""

from collections.abc import Mapping
from typing import ClassVar

from halengine.cohort.cohort import Cohort
from halengine.estimation.borrowing.fusion import FUSED, SCORED, Borrowing, own_inputs
from halengine.estimation.part import Answer
from halengine.nuisance.donor import Donor
from halengine.nuisance.external import outcome_needs
from halengine.nuisance.periods import Continuation, PeriodOutcome
from halengine.nuisance.prognostic import PrognosticScores
from halengine.pipeline.steps import Inputs, Step


class Protected(Borrowing):
    """The trial's CV-TMLE, which randomisation keeps valid whatever its outcome regression is."""

    name = "protected"
    only: ClassVar = {**FUSED, "population": ("all", "treated", "overlap")}
    under_bias = "The protected estimate does not inherit it."
    words = (
        "The estimator is CV-TMLE on the trial's rows. The external data only improve the outcome "
        "regression, "
        "so bias in them cannot bias the estimate."
    )

    def borrowing_needs(self, cohort: Cohort, donors: tuple[Donor, ...]) -> Mapping[str, Step]:
        analysis, plain = self.analysis, self.trial_only.needs(cohort)
        fits = [
            outcome_needs(cohort, donor, analysis.outcome, analysis.learners, analysis.seed)
            for donor in donors
        ]
        scores = [needs["outcome"] for needs in fits if "outcome" in needs]
        update = {"scores": PrognosticScores(fits=tuple(scores))}
        return {
            SCORED + name: fit.model_copy(update=update)
            for name, fit in plain.items()
            if scores and (name == "outcome" or isinstance(fit, PeriodOutcome | Continuation))
        }

    def borrow(self, trial: Cohort, inputs: Inputs) -> Answer:
        return self.trial_only.answer(trial, scored_inputs(inputs))


def scored_inputs(inputs: Inputs) -> Inputs:
    """The inputs of the trial-only analysis, with the scored regressions in place of its own."""
    scored = {name.removeprefix(SCORED): own for name, own in inputs.items() if name.startswith(SCORED)}
    return {**own_inputs(inputs), **scored}
