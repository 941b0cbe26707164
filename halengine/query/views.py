"""The store as tables for SQL. Each is stacked over runs, and opens with `run_id` and `study`."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from halengine.arrays import Tables
from halengine.audit.past_runs import losses
from halengine.cohort.cohort import Cohort
from halengine.errors import InputError
from halengine.refresh.history import look_rows
from halengine.results.manifest import Manifest, key_of
from halengine.store.base import DamagedError, MemoryStore
from halengine.store.collect import is_fit
from halengine.store.parquet import ParquetStore
from halengine.store.runs import history_of, retractions

logger = logging.getLogger(__name__)

Row = dict[str, Any]

RECORD_VIEWS = ("runs", "steps", "history", "changes", "drift")
ORIGIN = ["source", "source_row"]
TEXT = ("run_id", "study", "analysis", "estimand", "severity", "code", "message")
"""An empty table has no types, and a query on it should still find no rows instead of failing."""


def views_for(
    sql: str, store: ParquetStore, runs: Sequence[Manifest], held: Iterable[Manifest] = ()
) -> Tables:
    """The views that a query may mean. If it names none, as SHOW TABLES does, all for the latest run."""
    entries = _Entries(store)
    results = {name for run in runs for name in entries.names(key_of(run, "report"))}
    known = {*RECORD_VIEWS, *entries.row_views, *results}
    named = known & set(re.findall(r"\w+", sql.lower()))
    oldest_first = sorted(runs if named else runs[:1], key=lambda run: run["run_id"])
    retracted = retractions(store) if (named or known) & {"runs", "history"} else {}

    def view(name: str) -> pd.DataFrame:
        if name == "runs":
            return _runs(oldest_first, retracted, held)
        if name == "history":
            return _from_records(name, [run for run in oldest_first if run["run_id"] not in retracted])
        return (
            _from_records(name, oldest_first) if name in RECORD_VIEWS else entries.stacked(name, oldest_first)
        )

    views = {name: view(name) for name in sorted(named or known)}
    return {name: _tidy(table) for name, table in views.items()}


def _tidy(table: pd.DataFrame) -> pd.DataFrame:
    table = table.reindex(columns=list(dict.fromkeys(["run_id", "study", *table.columns])))
    return table if len(table) else table.astype({name: "str" if name in TEXT else float for name in table})


def _from_records(name: str, runs: Sequence[Manifest]) -> pd.DataFrame:
    def rows(run: Manifest) -> list[Row]:
        if name == "history":
            return [] if run["refresh"]["unchanged"] else look_rows(run)
        return run["steps"] if name == "steps" else run["refresh"][name]

    return pd.DataFrame(
        [{"run_id": run["run_id"], "study": run["study"]["name"], **row} for run in runs for row in rows(run)]
    )


def _runs(runs: Sequence[Manifest], retracted: dict[str, Manifest], held: Iterable[Manifest]) -> pd.DataFrame:
    latest = {history_of(run): run["run_id"] for run in runs if run["run_id"] not in retracted}
    rows = [
        _describe(run)
        | {
            "latest": run["run_id"] in latest.values(),
            "state": "retracted" if run["run_id"] in retracted else "published",
            "reasons": retracted.get(run["run_id"], {}).get("reason")
            or " ".join(run["refresh"].get("accepted", ())),
        }
        for run in runs
    ]
    rows += [
        {name: notice[name] for name in ("run_id", "study", "plan_hash")}
        | _times(notice)
        | {"latest": False, "state": "held", "reasons": " ".join(why["message"] for why in notice["reasons"])}
        for notice in held
    ]
    table = pd.DataFrame(sorted(rows, key=lambda row: row["run_id"]))
    whole = {"seed", "sequence", "look", "steps", "computed"} & set(table.columns)
    return table.astype(dict.fromkeys(whole, "Int64"))


def _times(run: Manifest) -> Row:
    return {name: datetime.fromisoformat(run[name]) for name in ("started", "finished")}


def _describe(run: Manifest) -> Row:
    return {
        "run_id": run["run_id"],
        "study": run["study"]["name"],
        **_times(run),
        **{name: run[name] for name in ("plan_hash", "cohort_hash", "engine_hash", "seed", "platform")},
        "version": run["software"]["halengine"],
        **{name: run["refresh"][name] for name in ("sequence", "look", "unchanged", "reason")},
        "steps": len(run["steps"]),
        "computed": sum(not step["cached"] for step in run["steps"]),
    }


class _Entries:
    """The views that are read from entries. Reruns share most of those, so each table is read once."""

    def __init__(self, store: ParquetStore) -> None:
        self._store = store
        self._read = cache(lambda key, name: store.read_some(key, name.__eq__).get(name))
        self._last_refitted: dict[str, MemoryStore] = {}
        self.names = cache(self._names)
        self.row_views: dict[str, Callable[[Manifest], Iterator[pd.DataFrame]]] = {
            "cohorts": lambda run: iter([self._cohort(run).frame]),
            "knots": self._knots,
            "predictions": self._predictions,
            "influence": self._influence,
        }

    def stacked(self, name: str, runs: Sequence[Manifest]) -> pd.DataFrame:
        tables_of = self.row_views.get(name, partial(self._result, name))
        parts: list[tuple[Manifest, pd.DataFrame]] = []
        for run in runs:
            try:
                parts += [(run, table) for table in tables_of(run)]
            except DamagedError as error:
                logger.warning("Run %s is left out of %s: %s", run["run_id"], name, error)
        parts = [part for part in parts if len(part[1])] or parts[:1]
        if not parts:
            return pd.DataFrame()
        owners = pd.DataFrame([{"run_id": run["run_id"], "study": run["study"]["name"]} for run, _ in parts])
        owners = owners.take(np.repeat(np.arange(len(parts)), [len(table) for _, table in parts]))
        stacked = pd.concat([table for _, table in parts], ignore_index=True)
        return stacked.assign(**owners.reset_index(drop=True))

    def _names(self, key: str) -> list[str]:
        try:
            return list(self._store.contents(key))
        except DamagedError:
            return ["estimates", "curves", "findings"]  # reading them will say what is wrong

    def _result(self, name: str, run: Manifest) -> Iterator[pd.DataFrame]:
        return (table for _, table in self._of_stage(run, "report", name))

    def _cohort(self, run: Manifest) -> Cohort:
        if self._store.is_absent(key_of(run, "fuse")):
            raise DamagedError(losses(self._store, run)[0].text)
        return Cohort.from_tables(
            {name: self._read(key_of(run, "fuse"), name) for name in ("row_cohort", "layout")}
        )

    def _knots(self, run: Manifest) -> Iterator[pd.DataFrame]:
        for step, table in self._of_stage(run, "knots", "row_knots"):
            knots = table.melt(var_name="covariate", value_name="knot").dropna().drop_duplicates()
            yield knots.assign(population=step["population"])

    def _predictions(self, run: Manifest) -> Iterator[pd.DataFrame]:
        for step, table in self._of_stage(run, "nuisance", "row_predictions"):
            origin = self._origin(run, step, len(table)).assign(fit=step["label"])
            for name in table.columns:
                if name.startswith("held_out."):
                    scenario = name.removeprefix("held_out.")
                    yield origin.assign(
                        scenario=scenario, held_out=table[name], full=table.get(f"full.{scenario}")
                    )

    def _influence(self, run: Manifest) -> Iterator[pd.DataFrame]:
        for step, table in self._of_stage(run, "target", "row_influence"):
            origin = self._origin(run, step, len(table)).assign(
                analysis=step["label"].removeprefix("target ")
            )
            for contrast, influence in table.items():
                yield origin.assign(contrast=contrast, influence=influence)

    def _of_stage(self, run: Manifest, stage: str, name: str) -> Iterator[tuple[Manifest, pd.DataFrame]]:
        for step in run["steps"]:
            if step["stage"] == stage and (table := self._table(run, step, name)) is not None:
                yield step, table

    def _table(self, run: Manifest, step: Manifest, name: str) -> pd.DataFrame | None:
        if is_fit(step) and self._store.is_absent(step["key"]):
            return self._refitted(run).read(step["key"]).get(name)
        return self._read(step["key"], name)

    def _refitted(self, run: Manifest) -> MemoryStore:
        """The fits of an earlier look are not kept. Equal keys show that these are the same again."""
        from halengine.audit.recompute import computed, past_plan

        if run["run_id"] not in self._last_refitted:
            for loss in losses(self._store, run):
                raise DamagedError(loss.text)
            other_software = "its fits were freed, and only the software that made them can refit them."
            try:
                plan, cohort = past_plan(self._store, run)
            except InputError:
                raise DamagedError(other_software) from None
            if {step["key"] for step in run["steps"] if is_fit(step)} - {job.key for job in plan.jobs}:
                raise DamagedError(other_software)
            logger.warning(
                "Refitting run %s, whose fits were freed. --run reads one run alone.", run["run_id"]
            )
            self._last_refitted = {run["run_id"]: computed(plan, cohort)}
        return self._last_refitted[run["run_id"]]

    def _origin(self, run: Manifest, step: Manifest, rows: int) -> pd.DataFrame:
        """Where the rows that a step saw came from."""
        cohort = self._cohort(run)
        seen = cohort if rows == len(cohort) else cohort.restrict(step.get("population", "primary"))
        return seen.frame[ORIGIN] if rows == len(seen) else pd.DataFrame(index=range(rows), columns=ORIGIN)
