"""The in-process runner of a simulation."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from halengine.cohort.build import build_cohort
from halengine.pipeline.run import run_plan
from halengine.simulation.plan import blinded, plan_simulation
from halengine.spec.study import Study
from halengine.store.base import Store


class SimulationResults(NamedTuple):
    table: pd.DataFrame
    """A row for each analysis, contrast and scenario."""
    findings: pd.DataFrame


def simulate(
    data: pd.DataFrame | Mapping[str, pd.DataFrame],
    *,
    store: str | os.PathLike[str] | Store | None = None,
    jobs: int = 1,
    **settings: Any,
) -> SimulationResults:
    """Try a study's analyses on its real covariates, with outcomes drawn as its `simulation` key declares.

    The arguments are those of `analyze`. Outcome columns are never read, and need not exist. With `store`,
    an interrupted or lengthened simulation carries on from the replicates already run.
    """
    study = Study.parse(settings)
    cohort = build_cohort(blinded(study), data if isinstance(data, Mapping) else {"data": data})
    tables = run_plan(plan_simulation(study, cohort), cohort, store, jobs).tables
    return SimulationResults(tables["simulation"], tables["findings"])
