"""Regressions on one donor's rows. Each predicts for the trial's rows first, then for the donor's."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from halengine.arrays import Bools, Floats
from halengine.cohort.cohort import Cohort, Population
from halengine.nuisance.base import Nuisance, Predicted
from halengine.nuisance.donor import Donor
from halengine.nuisance.hazard import hazard_needs
from halengine.nuisance.precision import at_one_precision
from halengine.nuisance.regressions import (
    Missingness,
    OutcomeRegression,
    Propensity,
    on_rows,
    read_propensity,
)
from halengine.nuisance.training import Training
from halengine.pipeline.steps import Inputs, Step
from halengine.spec.analysis import Learners

CONTROLS_PER_CASE = 20
"""External rows for each trial row in the model of enrolment. More would add 5% to its information."""
FEWEST_UNOBSERVED = 5
"""With fewer missing outcomes than this, a donor's are taken to be missing by chance alone."""


class Enrolment(Nuisance):
    """The chance of being in the study, fitted as a case-control study if the donor is far the larger."""

    population: Population = "all"

    def inverted(self) -> tuple[int, ...]:
        return (0, 1)

    def subject(self, cohort: Cohort) -> str:
        return f"enrolment{self.rows_named(cohort)}"

    def reads(self) -> Sequence[str]:
        return ["external"]

    def training_rows(self, cohort: Cohort) -> Bools:
        sampled = np.random.default_rng(self.seed).random(len(cohort)) < _sampled_share(cohort)
        return cohort.rows_of("primary") | sampled

    def training(self, cohort: Cohort, inputs: Inputs) -> Training:
        enrolled = cohort.rows_of("primary").astype(float)
        X = at_one_precision(cohort.design[0], cohort.rows_of("primary"))
        return on_rows(X, cohort.design[1], enrolled, "logistic", self.training_rows(cohort))

    def scenarios(self, cohort: Cohort, inputs: Inputs) -> Iterator[tuple[str, Floats]]:
        yield "trial", at_one_precision(cohort.design[0], cohort.rows_of("primary"))


def outcome_needs(
    cohort: Cohort, donor: Donor, outcome: str, learners: Learners, seed: int
) -> dict[str, Nuisance]:
    """The donor's fits of the outcome, and of its being observed or censored."""
    pair = donor.beside_trial(cohort)
    if cohort.outcome(outcome).type == "time_to_event":
        fits = dict(hazard_needs(pair, outcome, learners, seed, "external"))
    else:
        fits = {"outcome": OutcomeRegression(outcome=outcome, learner=learners.outcome, seed=seed)}
        if np.isnan(pair.y(outcome)[pair.rows_of("external")]).sum() >= FEWEST_UNOBSERVED:
            fits["observed"] = Missingness(outcome=outcome, learner=learners.missingness, seed=seed)
    return {name: _of_donor(fit, donor) for name, fit in fits.items()}


def donor_propensity_needs(donor: Donor, learners: Learners, seed: int) -> Mapping[str, Step]:
    """The fits behind `donor_propensity`: none for one arm, one for two, else one for each."""
    return {
        f"propensity.{arm}": _of_donor(Propensity(arm=arm, learner=learners.propensity, seed=seed), donor)
        for arm in (donor.arms if len(donor.arms) > 2 else donor.arms[1:])
    }


def _of_donor(fit: Nuisance, donor: Donor) -> Nuisance:
    return fit.model_copy(update={"donor": donor, "population": "all", "train_on": "external"})


def selection_needs(donor: Donor, learners: Learners, seed: int) -> Mapping[str, Step]:
    """The fits of who is in the trial and who gets which arm outside it."""
    enrolment = Enrolment(donor=donor, learner=learners.propensity, seed=seed)
    return {"enrolment": enrolment, **donor_propensity_needs(donor, learners, seed)}


def donor_propensity(pair: Cohort, donor: Donor, inputs: Inputs, kind: Predicted = "held_out") -> Floats:
    """The chance of each arm outside the trial, rows by arms: zero for an arm that the donor lacks."""
    chances = np.zeros((len(pair), len(pair.layout.arms)))
    chances[:, donor.arms] = read_propensity(pair, inputs, kind) if donor.arms[1:] else 1.0
    return chances


def enrolment_odds(pair: Cohort, predicted: Floats) -> Floats:
    """For each row, the trial's patients for every one of the donor's with the same covariates."""
    chance = np.clip(predicted[:, 0], 1e-6, 1 - 1e-6)
    return chance / (1 - chance) * _sampled_share(pair)


def _sampled_share(pair: Cohort) -> float:
    return min(CONTROLS_PER_CASE * pair.rows_of("primary").sum() / pair.rows_of("external").sum(), 1.0)
