"""Knot reduction: each covariate's values cut down to a grid of quantiles, once for every fit."""

import pandas as pd

from halengine.arrays import Floats, Tables
from halengine.cohort.cohort import Cohort, Population
from halengine.learners.knots import quantile_grid
from halengine.pipeline.steps import Inputs, Step


class Knots(Step):
    stage = "knots"

    population: Population = "primary"

    def label(self, cohort: Cohort) -> str:
        return "knots" if cohort.layout.trial is None else f"knots ({self.population} rows)"

    def view(self, cohort: Cohort) -> Cohort:
        return cohort.restrict(self.population).select(["covariate.", "weight"])

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        X, features = cohort.design
        grid = quantile_grid(X, features, cohort.weights if "weight" in cohort.frame else None)
        # Quantiles are patients' own values, so this table stays in the store.
        return {"row_knots": pd.DataFrame(grid)}


def read_grid(tables: Tables) -> dict[str, Floats]:
    return {str(name): column.to_numpy() for name, column in tables["row_knots"].items()}
