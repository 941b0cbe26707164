"""A past run's cohort and plan, from its record and its stored snapshots."""

import json
from contextlib import suppress
from dataclasses import replace

import pandas as pd

from halengine.arrays import Tables
from halengine.cohort.cohort import Cohort
from halengine.ingest import fuse
from halengine.pipeline.plan import Plan, make_plan
from halengine.pipeline.progress import progress
from halengine.pipeline.run import run_jobs
from halengine.refresh.look import as_recorded
from halengine.results.manifest import Manifest, key_of
from halengine.spec.sources import StudyFile
from halengine.store.base import DamagedError, MemoryStore
from halengine.store.parquet import ParquetStore


def past_plan(store: ParquetStore, record: Manifest, *, recorded_folds: bool = False) -> tuple[Plan, Cohort]:
    """A later release may draw other folds from the same seed, and can be given those that were used."""
    study = StudyFile.parse(record["study"] | {"plan_hash": None})
    cohort = fuse(study, {source["source"]: store.read(source["key"]) for source in record["inputs"]})
    if any(store.alteration(source["key"]) == "bundled" for source in record["inputs"]):
        cohort = _with_exclusions(cohort, store.read(key_of(record, "report"))["attrition"])
    if recorded_folds:
        with suppress(DamagedError):
            cohort = _with_folds(cohort, store.read(key_of(record, "fuse")))
    return as_recorded(make_plan(study, cohort), cohort, record), cohort


def computed(plan: Plan, cohort: Cohort, jobs: int = 1) -> MemoryStore:
    """Every step of the plan, with no cache."""
    labels = {job.key: job.label for job in plan.jobs}
    with progress("Recomputing", len(labels)) as advance:

        class Watched(MemoryStore):
            def write(self, key: str, stage: str, tables: Tables) -> None:
                super().write(key, stage, tables)
                advance(labels[key])

        run_jobs(plan.jobs, cohort, fresh := Watched(), jobs)
    return fresh


def _with_exclusions(cohort: Cohort, recorded: pd.DataFrame) -> Cohort:
    """A bundle has only the counts of those left out. Those analysed are counted again."""
    counted = cohort.summaries["attrition"]
    parts = [
        table[(table["source"] == source) & ((table["step"] == "analysed") == (table is counted))]
        for source in counted["source"].unique()
        for table in (recorded, counted)
    ]
    return replace(cohort, summaries=cohort.summaries | {"attrition": pd.concat(parts, ignore_index=True)})


def _with_folds(cohort: Cohort, recorded: Tables) -> Cohort:
    frame = cohort.frame
    if not frame["source_row"].equals(recorded["row_cohort"]["source_row"]):
        return cohort
    folds = recorded["row_cohort"].filter(regex=r"^fold\.")
    frame = pd.concat([frame.drop(columns=frame.filter(regex=r"^fold\.").columns), folds], axis=1)
    layout = cohort.layout
    if "repeats" not in json.loads(recorded["layout"].iloc[0, 0]):  # release 0.1.0 averaged every split
        layout = layout.model_copy(update={"repeats": len(folds.columns)})
    return Cohort(frame, layout, cohort.summaries)
