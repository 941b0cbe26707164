"""A cohort with its fits' predictions, and the result that they give for one group."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimation.part import Answer
from halengine.estimation.scores import Scores
from halengine.estimation.strata import stratified
from halengine.estimation.targeting import Update
from halengine.estimation.weights import (
    Chances,
    Group,
    Predictions,
    Weights,
    default_bound,
    seen_under_each_arm,
)
from halengine.inference.estimate import Estimate, Scale, Splits, contrast
from halengine.nuisance.base import Predicted, predictions, split_count
from halengine.pipeline.steps import Inputs

if TYPE_CHECKING:
    from halengine.estimation.analysis import Analysis


@dataclass(frozen=True)
class Result:
    """One group's arm means and contrasts, before they are tabulated."""

    scores: Scores
    means: Estimate
    effect: Estimate
    splits: Mapping[str, Splits] = field(default_factory=dict)
    """For each summary in `scores.beside`, what each random split gives."""
    extra: Answer = field(default_factory=Answer)

    @property
    def weights(self) -> Weights:
        return self.scores.weights

    def beside(self, name: str, *, floor: bool = True) -> Estimate:
        return replace(self.scores.beside[name].means(floor=floor), splits=self.splits.get(name))

    def with_means(self, scale: Scale, **changes: Any) -> Self:
        means = replace(self.means, **changes)
        return replace(self, means=means, effect=contrast(means, scale))

    def noting(self, extra: Answer) -> Self:
        return replace(self, extra=self.extra | extra)


@dataclass(frozen=True)
class Sample:
    analysis: "Analysis"
    cohort: Cohort
    inputs: Inputs
    predicted: Predictions
    bound: float
    averaged: bool = False
    """Whether `predicted` is an average over the splits that `inputs` hold."""
    crude: bool = False
    """No weights: each arm is compared as it is."""

    @classmethod
    def read(
        cls, analysis: "Analysis", cohort: Cohort, inputs: Inputs, which: Predicted = "held_out"
    ) -> Self:
        fits = {name: tables for name, tables in inputs.items() if "row_predictions" in tables}
        bound = analysis.truncation or default_bound(cohort.restrict("primary"), analysis.outcome)
        predicted = {name: predictions(tables, which) for name, tables in fits.items()}
        return cls(analysis, cohort, fits, predicted, bound, which == "held_out")

    def unadjusted(self) -> Self:
        return replace(self, inputs={}, predicted={}, crude=True)

    def with_predictions(self, predicted: Predictions) -> Self:
        return replace(self, predicted={**self.predicted, **predicted}, averaged=False)

    @cached_property
    def splits(self) -> list[list[Self]]:
        """The sample as each random split has it. Fits with as many splits vary together, the rest held."""
        counts = {name: split_count(tables) for name, tables in self.inputs.items() if self.averaged}
        return [
            [
                self.with_predictions(
                    {name: predictions(self.inputs[name], split) for name in counts if counts[name] == count}
                )
                for split in range(count)
            ]
            for count in sorted(set(counts.values()) - {0, 1})
        ]

    @cached_property
    def chances(self) -> Chances:
        seen = seen_under_each_arm(self.cohort, self.analysis.outcome)
        if self.crude:
            return Chances.ignored(self.cohort, seen)
        return Chances.read(self.cohort, seen, self.predicted, self.bound)

    def weights(self, group: Group, *, normalised: bool = False) -> Weights:
        if self.crude:
            return Weights(self.chances, group, normalised=True)
        tilt = self.analysis.people.tilt(self.chances, group, self.predicted)
        return Weights(self.chances, group, tilt, normalised)

    def scores(self, weights: Weights, update: Update | None) -> Scores:
        """With no `update`, those of the one-step estimator."""
        analysis = self.analysis
        scores = analysis.kind.scores(self, weights, update)
        if "stratum" not in self.cohort.frame or analysis.population != "all" or analysis.question.is_curve:
            return scores
        if "effect" in scores.beside:
            effect = stratified(scores.beside["effect"], moves=False)
            scores = replace(scores, beside={**scores.beside, "effect": effect})
        # Only a targeted mean is moved: a crude one is what readers check, and curves must end at theirs.
        return stratified(scores, moves=update is not None and not scores.beside)

    def result(self, weights: Weights, update: Update | None) -> Result:
        """Normalised weights are taken as known, and so get no variance floor."""
        analysis, scores, floor = self.analysis, self.scores(weights, update), not weights.normalised
        each = [
            [_values(own.scores(own.weights(weights.group), update)) for own in alike]
            for alike in self.splits
        ]
        splits = {
            name: Splits.of([[own[name] for own in alike] for alike in each], len(values))
            for name, values in _values(scores).items()
            if each or not self.predicted
        }
        means = replace(scores.means(floor=floor), splits=splits.get("means"))
        means = means.plus("few_events", analysis.kind.few_events_variance(weights))
        result = Result(scores, means, contrast(means, analysis.question.scale), splits)
        if "effect" not in scores.beside:
            return result
        effect = contrast(result.beside("effect", floor=floor), "difference")
        return replace(result, effect=replace(effect, log_scale=result.effect.log_scale))


def _values(scores: Scores) -> dict[str, Floats]:
    return {"means": scores.values} | {name: other.values for name, other in scores.beside.items()}
