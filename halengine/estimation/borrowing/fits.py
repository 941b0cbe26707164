"""Regressions on one donor's rows. Each predicts for the trial's rows first, then for the donor's."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from halengine.arrays import Bools, Floats
from halengine.cohort.cohort import Cohort, Population
from halengine.estimation.borrowing.donors import Donor
from halengine.estimation.borrowing.precision import at_one_precision
from halengine.nuisance.base import Predicted, Training, predictions
from halengine.nuisance.hazard import Hazard, hazard_needs
from halengine.nuisance.regressions import (
    Missingness,
    OutcomeRegression,
    Propensity,
    Regression,
    on_rows,
    read_propensity,
)
from halengine.pipeline.steps import Inputs, Step
from halengine.spec.analysis import Learners

CONTROLS_PER_CASE = 20
"""External rows for each trial row in the model of enrolment. More would add 5% to its information."""
FEWEST_UNOBSERVED = 5
"""With fewer missing outcomes than this, a donor's are taken to be missing by chance alone."""


class OfDonor(Regression):
    donor: Donor
    population: Population = "all"
    train_on: Population = "external"

    def view(self, cohort: Cohort) -> Cohort:
        # Splits are repeated for a small trial's sake. A donor's barely moves the result, so one will do.
        pair = super().view(self.donor.beside_trial(cohort))
        return pair.select([name for name in pair.frame if name == "fold.0" or not name.startswith("fold.")])

    def rows_named(self, cohort: Cohort) -> str:
        return f" ({'trial + ' * (self.train_on == 'all')}{self.donor.name})"


class DonorOutcome(OfDonor, OutcomeRegression):
    pass


class DonorHazard(OfDonor, Hazard):
    pass


class DonorMissingness(OfDonor, Missingness):
    pass


class DonorPropensity(OfDonor, Propensity):
    pass


class Enrolment(OfDonor):
    """The chance of being in the trial, fitted as a case-control study if the donor is far the larger."""

    train_on: Population = "all"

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
) -> dict[str, Step]:
    """The donor's fits of the outcome, and of its being observed or censored."""
    pair = donor.beside_trial(cohort)
    if cohort.outcome(outcome).type == "time_to_event":
        return {
            name: DonorHazard(donor=donor, **{**dict(fit), "population": "all", "train_on": "external"})
            for name, fit in hazard_needs(pair, outcome, learners, seed, "external").items()
        }
    needs: dict[str, Step] = {
        "outcome": DonorOutcome(donor=donor, outcome=outcome, learner=learners.outcome, seed=seed)
    }
    if np.isnan(pair.y(outcome)[pair.rows_of("external")]).sum() >= FEWEST_UNOBSERVED:
        needs["observed"] = DonorMissingness(
            donor=donor, outcome=outcome, learner=learners.missingness, seed=seed
        )
    return needs


def donor_propensity_needs(donor: Donor, learners: Learners, seed: int) -> Mapping[str, Step]:
    """The fits behind `donor_propensity`: none for one arm, one for two, else one for each."""
    return {
        f"propensity.{arm}": DonorPropensity(donor=donor, arm=arm, learner=learners.propensity, seed=seed)
        for arm in (donor.arms if len(donor.arms) > 2 else donor.arms[1:])
    }


def selection_needs(donor: Donor, learners: Learners, seed: int) -> Mapping[str, Step]:
    """The fits of who is in the trial and who gets which arm outside it."""
    enrolment = Enrolment(donor=donor, learner=learners.propensity, seed=seed)
    return {"enrolment": enrolment, **donor_propensity_needs(donor, learners, seed)}


def donor_propensity(pair: Cohort, donor: Donor, inputs: Inputs, kind: Predicted = "held_out") -> Floats:
    """The chance of each arm outside the trial, rows by arms: zero for an arm that the donor lacks."""
    chances = np.zeros((len(pair), len(pair.layout.arms)))
    chances[:, donor.arms] = read_propensity(pair, inputs, kind) if donor.arms[1:] else 1.0
    return chances


def enrolment_odds(pair: Cohort, inputs: Inputs) -> Floats:
    """For each row, the trial's patients for every one of the donor's with the same covariates."""
    chance = np.clip(predictions(inputs["enrolment"])[:, 0], 1e-6, 1 - 1e-6)
    return chance / (1 - chance) * _sampled_share(pair)


def _sampled_share(pair: Cohort) -> float:
    return min(CONTROLS_PER_CASE * pair.rows_of("primary").sum() / pair.rows_of("external").sum(), 1.0)
