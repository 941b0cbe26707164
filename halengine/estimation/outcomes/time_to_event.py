"""A censored time to an event, perhaps with a competing one (Moore and van der Laan 2009)."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimation.estimands import OfCurves
from halengine.estimation.outcomes import follow_up as checks
from halengine.estimation.outcomes.hazards import Readings, walk
from halengine.estimation.outcomes.kind import OutcomeKind
from halengine.estimation.outcomes.risk_curves import cause_table, curve_table, curve_times
from halengine.estimation.outcomes.risks import Risks
from halengine.estimation.part import Answer, unless_numbers
from halengine.estimation.sample import Result, Sample
from halengine.estimation.scores import Scores
from halengine.estimation.targeting import Update
from halengine.estimation.weights import Weights, effective_size
from halengine.inference.variance import Inference, few_events_variance
from halengine.nuisance.hazard import FollowUp, Rates, hazard_needs
from halengine.pipeline.steps import Step
from halengine.results.findings import Finding

MOST_CURVE_TIMES = 500


class TimeToEvent(OutcomeKind):
    name = "time_to_event"
    keys = ("at",)
    refuses = ("fluctuation", "form")

    def describe(self, cohort: Cohort) -> str:
        competing = cohort.outcome(self.analysis.outcome).competing
        if self.analysis.estimator == "unadjusted":
            return f"Risks are {'Aalen-Johansen' if competing else 'Kaplan-Meier'} estimates."
        causes = "the event, the competing event" if competing else "the event"
        return f"The hazards of {causes} and censoring were fitted on a grid of times."

    def fits(self, cohort: Cohort) -> Mapping[str, Step]:
        return hazard_needs(cohort, self.analysis.outcome, self.analysis.learners, self.analysis.seed)

    def too_thin(self, cohort: Cohort) -> str | None:
        return checks.no_events(cohort.restrict("primary"), self.analysis.outcome)

    def problems(self, cohort: Cohort) -> list[str]:
        analysis = self.analysis
        if not analysis.question.is_curve:
            horizon = FollowUp.of(cohort, analysis.outcome).horizon
            if problems := unless_numbers(analysis.at, "times", MOST_CURVE_TIMES):
                return problems
            if outside := [time for time in analysis.points if not 0 <= time <= horizon]:
                return [
                    f"`at` holds {outside[0]:g}, past the horizon of {horizon:g} or below 0. "
                    "Give times between."
                ]
        return checks.horizon_problems(cohort.restrict("primary"), analysis.outcome)

    def scores(self, sample: Sample, weights: Weights, update: Update | None) -> Scores:
        question, follow_up = self.analysis.question, FollowUp.of(sample.cohort, self.analysis.outcome)
        horizon = np.array([follow_up.horizon])
        shown = horizon if question.is_curve else curve_times(follow_up, self.analysis.points)
        times = np.union1d(shown, question.times(follow_up)) if isinstance(question, OfCurves) else shown
        readings = Readings(times, shown if question.summary == "rmst" else horizon)
        risks = self._risks(sample, weights, readings, shown, targeted=update is not None)
        scores = risks.summary(question.summary)
        scores = replace(scores, beside={} if question.is_curve else risks.beside(), detail=risks)
        return question.summarise(scores, risks) if isinstance(question, OfCurves) else scores

    def pseudo_outcomes(self, sample: Sample, weights: Weights) -> tuple[Floats, Floats]:
        """Given arm and covariates, a prediction plus its residual is right if either hazard is."""
        horizon = np.array([FollowUp.of(sample.cohort, self.analysis.outcome).horizon])
        risks = self._risks(sample, weights, Readings(horizon, horizon), horizon, targeted=True)
        scores = risks.summary(self.analysis.question.summary)
        return scores.fitted, np.sum(scores.fitted * weights.seen + scores.residuals, axis=1)

    def _risks(
        self, sample: Sample, weights: Weights, readings: Readings, shown: Floats, targeted: bool
    ) -> Risks:
        cohort, outcome = sample.cohort, self.analysis.outcome
        names = ["outcome", *["competing"] * bool(cohort.outcome(outcome).competing), "censoring"]
        *causes, censoring = (
            Rates.of(cohort, sample.predicted[name], sample.inputs[name])
            if name in sample.predicted
            else Rates()
            for name in names
        )
        columns = range(len(weights.group.arms))
        arms = [walk(outcome, causes, censoring, weights, column, readings, targeted) for column in columns]
        return Risks(weights, FollowUp.of(cohort, outcome), readings, shown, arms)

    def event_size(self, cohort: Cohort) -> float:
        """An event costs half the horizon, on average."""
        horizon = FollowUp.of(cohort, self.analysis.outcome).horizon
        return 1.0 if self.analysis.question.summary == "mean" else horizon / 2

    def counts(self, weights: Weights) -> dict[str, Floats]:
        return {"events": FollowUp.of(weights.cohort, self.analysis.outcome).event @ (weights.seen * 1)}

    def few_events_variance(self, weights: Weights) -> Floats:
        rarer = self.counts(weights)["events"]
        if self.analysis.question.summary == "mean":
            rarer = np.minimum(rarer, weights.seen.sum(axis=0) - rarer)
        return few_events_variance(rarer, effective_size(weights.applied) / self.event_size(weights.cohort))

    def log_risk_ratios(
        self, result: Result, inference: Inference, tipping: Floats
    ) -> tuple[Floats, Floats, bool]:
        if self.analysis.question.summary == "mean":
            return super().log_risk_ratios(result, inference, tipping)
        return np.full_like(tipping, np.nan), np.full_like(tipping, np.nan), False

    def unobserved(self, sample: Sample, result: Result) -> tuple[Floats, Floats] | None:
        question, risks = self.analysis.question, result.scores.detail
        if isinstance(question, OfCurves) or question.is_curve or not risks.follow_up.censored.any():
            return None
        return risks.among_censored(question.summary)

    def why_undefined(self, result: Result) -> Finding:
        question = self.analysis.question
        return (
            question.why_undefined() if isinstance(question, OfCurves) else None
        ) or super().why_undefined(result)

    def annotate(self, sample: Sample, result: Result, answer: Answer) -> Answer:
        analysis, risks, question = self.analysis, result.scores.detail, self.analysis.question
        table = checks.follow_up_table(risks.follow_up, result.weights)
        answer |= Answer({"follow_up": table}, checks.follow_up_findings(risks, table))
        if question.is_curve:
            return answer
        inference = analysis.inference(sample.cohort).among(result.weights.group.rows)
        answer.tables["curves"] = curve_table(result, inference).assign(
            variable=sample.cohort.outcome(analysis.outcome).time
        )
        if risks.competes:
            answer.tables["causes"] = cause_table(result, inference)
        return question.annotate(result, inference, answer) if isinstance(question, OfCurves) else answer
