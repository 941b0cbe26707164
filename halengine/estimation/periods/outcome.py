"""An outcome of a study with `period`: a time to event, or a measurement at each visit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.cohort.history import Gate, History
from halengine.cohort.outcomes import EVENT
from halengine.estimation.outcomes.kind import OutcomeKind
from halengine.estimation.part import Answer
from halengine.estimation.periods.adherence import Adherence
from halengine.estimation.periods.curves import curve_tables
from halengine.estimation.periods.diagnostics import by_period
from halengine.estimation.periods.recursion import Backward, Pass, stage_name
from halengine.estimation.periods.weights import GATES, Following
from halengine.estimation.sample import Result, Sample
from halengine.estimation.scores import Scores
from halengine.estimation.targeting import Submodel, Update
from halengine.estimation.weights import Weights, effective_size
from halengine.inference.estimate import UNBOUNDED
from halengine.inference.variance import Inference, few_events_variance
from halengine.nuisance.periods import Cause, Passing, Recursion, causes_of, facing, learner_for
from halengine.pipeline.steps import Step

if TYPE_CHECKING:
    from halengine.estimation.analysis import Analysis


@dataclass(frozen=True)
class Passes:
    """Every backward pass of one group."""

    backward: dict[int, list[Backward]]
    """By target, then by regime."""
    results: dict[tuple[int, Cause | None], list[Pass]]
    shown: list[int]


class OverPeriods(OutcomeKind):
    """It stands in for the kind that the outcome has with one row for each patient, which is `plain`."""

    def __init__(self, analysis: "Analysis", plain: OutcomeKind, adherence: Adherence) -> None:
        super().__init__(analysis)
        self.plain, self.adherence = plain, adherence
        self.timed = analysis.outcome_type == "time_to_event"

    def describe(self, cohort: Cohort) -> str:
        if self.analysis.estimator == "unadjusted":
            return "Patients count until they leave the regime or the study, whatever their reason."
        return (
            "The outcome was regressed backwards from the horizon, one period at a time, and residuals were "
            "weighted by the chances of having kept to the regime and stayed in the study. "
            "Each period's fits "
            "see the baseline covariates, past treatment, and the time-varying covariates"
            f"{' and earlier outcomes' * (not self.timed)} with {self.analysis.history} "
            f"period{'s' * (self.analysis.history != 1)} of their "
            "history. This assumes that these hold every reason for changing treatment or dropping out that "
            "also bears on the outcome."
        )

    def fits(self, cohort: Cohort) -> Mapping[str, Step]:
        cohort = cohort.restrict("primary")
        analysis, courses, fits = self.analysis, self.adherence.courses(cohort), dict(self._passing(cohort))
        history, relaxed = courses[0].history, bool(fits) or cohort.known_propensity is None
        recursion = Recursion(history, analysis.learners.outcome, analysis.seed, analysis.history, relaxed)
        for target in self.adherence.targets(cohort):
            fits |= recursion.outcomes(target)
            for column, course in enumerate(courses):
                fits |= {
                    stage_name(column, target, cause, stage): recursion.stage(course, target, cause, stage)
                    for cause in causes_of(history)
                    for stage in course.stages(target)
                }
        return fits

    def _passing(self, cohort: Cohort) -> dict[str, Step]:
        """The fits of the weights after the first period's, for each gate that anyone failed."""
        analysis, history, fits = self.analysis, History(cohort, self.analysis.outcome), {}
        gates: list[Gate | int] = ["stays"] if self.timed else [*GATES]
        gates += range(len(cohort.layout.arms) * (analysis.adherence == "sustained"))
        for gate in gates:
            faced, passed = facing(history, gate)
            if (failed := faced & ~passed).any():
                is_arm = isinstance(gate, int)
                learner = analysis.learners.propensity if is_arm else analysis.learners.missingness
                fits[f"passing.{gate}"] = Passing(
                    outcome=analysis.outcome,
                    gate=gate,
                    either_way=is_arm and not self.adherence.starts_with_arms,
                    learner=learner_for(cohort, learner, failed),
                    seed=analysis.seed,
                    lags=analysis.history,
                )
        return dict(fits)

    def too_thin(self, cohort: Cohort) -> str | None:
        return self.plain.too_thin(cohort)

    def scores(self, sample: Sample, weights: Weights, update: Update | None) -> Scores:
        passes, cohort = self._passes(sample, weights, update), sample.cohort
        history = History(cohort, self.analysis.outcome)
        causes, limits = causes_of(history), self._limits(cohort)

        def scores(own: list[Pass]) -> Scores:
            fitted, residuals, initial = (
                np.column_stack([getattr(one, name) for one in own])
                for name in ("fitted", "residuals", "initial")
            )
            return Scores(weights, fitted, residuals, limits, initial)

        beside = {f"{cause}.at.{target}": scores(own) for (target, cause), own in passes.results.items()}
        main = beside[f"{causes[0]}.at.{history.horizon}"]
        if self.timed:
            beside |= {f"{cause}.risk": beside[f"{cause}.at.{history.horizon}"] for cause in causes}
        if self.analysis.question.summary == "rmst":
            beside |= {f"{cause}.time_lost": _time_lost(beside, str(cause), history) for cause in causes}
            main = beside["event.time_lost"]
            if len(causes) == 1:
                main = replace(main, fitted=main.limits[1] - main.fitted, residuals=-main.residuals)
        is_one_trial = not history.horizon and self.analysis.outcome_type != "continuous"
        return replace(main, beside=beside, detail=passes, bernoulli=is_one_trial)

    def pseudo_outcomes(self, sample: Sample, weights: Weights) -> tuple[Floats, Floats]:
        """Those of an external source, which lends only its first rows and its outcomes at the horizon."""
        return self.plain.pseudo_outcomes(sample, weights)

    def event_size(self, cohort: Cohort) -> float:
        return self.plain.event_size(cohort)

    def _passes(self, sample: Sample, weights: Weights, update: Update | None) -> Passes:
        cohort, courses = sample.cohort, self.adherence.courses(sample.cohort)
        history, submodel = courses[0].history, None
        if update is not None:
            limits = self._limits(cohort)
            low, high = limits if np.isfinite(limits).all() else (np.nanmin(history.y), np.nanmax(history.y))
            submodel = Submodel(update.fluctuation if high > low else "linear", low, high)
        chances = None if sample.crude else sample.predicted
        followings = [Following(course, weights, column, chances) for column, course in enumerate(courses)]
        backward = {
            target: [Backward(own, target, sample.predicted, submodel) for own in followings]
            for target in self.adherence.targets(cohort)
        }
        results = {
            (target, cause): [own.run(cause) for own in regimes]
            for target, regimes in backward.items()
            for cause in causes_of(history)
        }
        return Passes(backward, results, self.adherence.shown(cohort))

    def _limits(self, cohort: Cohort) -> tuple[float, float]:
        if self.analysis.outcome_type == "continuous":
            return cohort.outcome(self.analysis.outcome).bounds or UNBOUNDED
        return (0.0, 1.0)

    def counts(self, weights: Weights) -> dict[str, Floats]:
        """Among each regime's followers. For a time to event, `observed` are those whose fate is known."""
        rows, observed, events = weights.group.rows, [], []
        for course in self.adherence.courses(weights.cohort):
            history = course.history
            known = course.follows & (history.y > 0) & self.timed
            known[:, -1] = course.seen_at(history.horizon)
            observed.append(known[rows].sum())
            events.append((known & (history.y == EVENT))[rows].sum())
        counts = {"observed": np.array(observed), "events": np.array(events)}
        return {"observed": counts["observed"]} if self.analysis.outcome_type == "continuous" else counts

    def few_events_variance(self, weights: Weights) -> Floats:
        counts = self.counts(weights)
        if "events" not in counts:
            return super().few_events_variance(weights)
        rarer = np.minimum(counts["events"], counts["observed"] - counts["events"])
        sizes = effective_size(weights.applied) * counts["observed"] / weights.seen.sum(axis=0)
        return few_events_variance(rarer, sizes / self.plain.event_size(weights.cohort))

    def log_risk_ratios(
        self, result: Result, inference: Inference, tipping: Floats
    ) -> tuple[Floats, Floats, bool]:
        return self.plain.log_risk_ratios(result, inference, tipping)

    def unobserved(self, sample: Sample, result: Result) -> tuple[Floats, Floats] | None:
        passes = result.scores.detail
        horizon, cause = passes.shown[-1], "event" if self.timed else None
        regimes = zip(passes.backward[horizon], passes.results[horizon, cause], strict=True)
        shares, predicted = np.array([backward.unobserved(own) for backward, own in regimes]).T
        return (shares, predicted) if shares.any() and self.analysis.question.summary == "mean" else None

    def annotate(self, sample: Sample, result: Result, answer: Answer) -> Answer:
        passes, analysis = result.scores.detail, self.analysis
        inference = analysis.inference(sample.cohort).among(result.weights.group.rows)
        diagnostics, support = by_period(passes.backward, passes.shown, judged=not sample.crude)
        history = History(sample.cohort, analysis.outcome)
        curves = curve_tables(result, inference, history, passes.shown, support, analysis.question)
        # Marked here and not by a finding, which would condemn the earlier periods too.
        last = support.carried[-1]
        answer.tables["estimates"]["supported"] &= (
            last if analysis.question.scale == "none" else last[1:] & last[0]
        )
        return answer | diagnostics | Answer(curves)


def _time_lost(risks: Mapping[str, Scores], cause: str, history: History) -> Scores:
    """The area under the risk. An event is taken to happen at the end of its period."""
    length = float(history.periods[1] - history.periods[0])
    earlier = [risks[f"{cause}.at.{target}"] for target in range(history.horizon)]
    fitted, residuals = (
        length * np.sum([getattr(own, name) for own in earlier], axis=0) for name in ("fitted", "residuals")
    )
    return Scores(earlier[0].weights, fitted, residuals, (0.0, length * len(history.periods)))
