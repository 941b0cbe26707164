"""A replicate's patients: the real covariates resampled, with arms drawn afresh."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from halengine.arrays import Floats, Ints, Tables
from halengine.cohort.cohort import Cohort
from halengine.cohort.treatment import NO_ARM
from halengine.estimation.borrowing.donors import find_donors
from halengine.inference.variance import is_assigned_by_cluster
from halengine.nuisance.external import donor_propensity, donor_propensity_needs
from halengine.nuisance.regressions import propensity_needs, read_propensity
from halengine.pipeline.steps import Inputs, Step
from halengine.spec.analysis import Learners


class Assignment(Step):
    """Gives `row_chances`: each real patient's chance of each arm, known or fitted within their source."""

    stage = "simulate"

    learners: Learners
    seed: int

    def label(self, cohort: Cohort) -> str:
        return "chances of each arm"

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        if cohort.layout.design:
            return {}
        needs = dict(propensity_needs(cohort, self.learners.propensity, self.seed))
        for index, donor in enumerate(find_donors(cohort, None)):
            fits = donor_propensity_needs(donor, self.learners, self.seed)
            needs |= {f"{index}/{name}": fit for name, fit in fits.items()}
        return needs

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        # External rows too few to model keep the arm that they had.
        chances = np.eye(len(cohort.layout.arms))[cohort.arm]
        primary = cohort.restrict("primary")
        if not cohort.layout.design:  # In a single-arm study, the source decides.
            chances[: len(primary)] = read_propensity(primary, inputs, "full")
        for index, donor in enumerate(find_donors(cohort, None)):
            own = {
                name.removeprefix(f"{index}/"): fit
                for name, fit in inputs.items()
                if name.startswith(f"{index}/")
            }
            fitted = donor_propensity(donor.beside_trial(cohort), donor, own, "full")
            chances[donor.rows(cohort)] = fitted[len(primary) :]
        return {"row_chances": pd.DataFrame(chances).rename(columns=str)}


def resample(cohort: Cohort, generator: np.random.Generator) -> tuple[Ints, Ints]:
    """Rows drawn with replacement, in whole clusters and within each source, and each one's new cluster."""
    unit = np.arange(len(cohort)) if cohort.clusters is None else cohort.clusters
    members, sizes = np.argsort(unit, kind="stable"), np.bincount(unit)
    starts = np.cumsum(sizes) - sizes
    source = cohort.frame["source"].cat.codes.to_numpy()[members[starts]]
    of_each_source = [np.flatnonzero(source == code) for code in np.unique(source)]
    drawn = np.concatenate([generator.choice(units, len(units)) for units in of_each_source])
    cluster = np.repeat(np.arange(len(drawn)), sizes[drawn])
    place = np.arange(len(cluster)) - np.searchsorted(cluster, cluster)
    return members[starts[drawn][cluster] + place], cluster


def draw_arms(
    cohort: Cohort, chances: Floats, rows: Ints, cluster: Ints, generator: np.random.Generator
) -> Ints:
    """An arm for each resampled row, or for each cluster where that is how arms were really given."""
    sides = [cohort.restrict("primary"), cohort.restrict("external")]
    by_cluster = np.array([len(side) > 0 and is_assigned_by_cluster(side) for side in sides])
    together = by_cluster[cohort.rows_of("external")[rows].astype(int)]
    leader = np.where(together, np.searchsorted(cluster, cluster), np.arange(len(rows)))
    thresholds = np.cumsum(chances[rows], axis=1)[:, :-1]
    draws = generator.random(len(rows))
    if "stratum" in cohort.frame:
        # Evenly spaced draws within each stratum balance its arms, as permuted blocks do.
        strata = pd.Series(draws).groupby(cohort.frame["stratum"].to_numpy()[rows])
        spaced = (strata.rank() - strata.transform("first")) / strata.transform("size")
        draws = spaced.fillna(pd.Series(draws)).to_numpy()
    return np.where(cohort.arm[rows] == NO_ARM, NO_ARM, (draws[:, None] >= thresholds).sum(axis=1)[leader])
