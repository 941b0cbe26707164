"""The store as tables for SQL. Each is stacked over runs, and opens with `run_id` and `study`."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import pandas as pd

from halengine.arrays import Tables
from halengine.cohort.cohort import Cohort
from halengine.manifest import Manifest, key_of
from halengine.refresh.history import look_rows
from halengine.store.base import DamagedError
from halengine.store.parquet import ParquetStore

logger = logging.getLogger(__name__)

RUN_COLUMNS = ("started", "finished", "plan_hash", "cohort_hash", "engine_hash", "seed", "platform")
TEXT = ("run_id", "study", "analysis", "estimand", "severity", "code", "message")
"""An empty table has no types, and a query on it should still find no rows instead of failing."""
ORIGIN = ["source", "source_row"]


def views_for(sql: str, store: ParquetStore, runs: Sequence[Manifest]) -> Tables:
    """The views that a query may mean. If it names none, as SHOW TABLES does, all for the latest run."""
    views = _Views(store, runs)
    known = {*views.derived, *(name for run in runs for name in views.result_names(key_of(run, "report")))}
    named = known & set(re.findall(r"\w+", sql.lower()))
    return {name: views.stacked(name, runs if named else runs[:1]) for name in sorted(named or known)}


class _Views:
    """Reruns share most entries, so each table is read once."""

    def __init__(self, store: ParquetStore, runs: Sequence[Manifest]) -> None:
        self._store = store
        self._latest = {run["study"]["name"]: run["run_id"] for run in reversed(runs)}
        self._read = cache(lambda key, name: store.read_some(key, name.__eq__).get(name))
        self.result_names = cache(self._result_names)
        self.derived: dict[str, Callable[[Manifest], Iterator[pd.DataFrame]]] = {
            "runs": self._runs,
            "steps": lambda run: iter(
                [pd.DataFrame(run["steps"], columns=["stage", "label", "key", "cached"])]
            ),
            "history": lambda run: iter(
                [] if run["refresh"]["unchanged"] else [pd.DataFrame(look_rows(run))]
            ),
            "changes": lambda run: iter([pd.DataFrame(run["refresh"]["changes"])]),
            "drift": lambda run: iter([pd.DataFrame(run["refresh"]["drift"])]),
            "cohorts": lambda run: iter([self._cohort(run).frame]),
            "knots": self._knots,
            "predictions": self._predictions,
            "influence": self._influence,
        }

    def stacked(self, name: str, runs: Sequence[Manifest]) -> pd.DataFrame:
        parts = []
        for run in reversed(runs):
            try:
                tables = list(self.derived[name](run)) if name in self.derived else [self._result(run, name)]
            except DamagedError as error:
                logger.warning("Run %s is left out of %s: %s", run["run_id"], name, error)
                continue
            parts += [
                t.assign(run_id=run["run_id"], study=run["study"]["name"]) for t in tables if t is not None
            ]
        filled = (
            [part for part in parts if len(part)] or parts[:1] or [pd.DataFrame(columns=["run_id", "study"])]
        )
        table = pd.concat(filled, ignore_index=True)
        table = table[list(dict.fromkeys(["run_id", "study", *table.columns]))]
        return table if len(table) else table.astype({c: "str" if c in TEXT else float for c in table})

    def _result_names(self, key: str) -> list[str]:
        try:
            return list(self._store.contents(key))
        except DamagedError:
            return ["estimates", "curves", "findings"]  # reading them will say what is wrong

    def _result(self, run: Manifest, name: str) -> pd.DataFrame | None:
        return self._read(key_of(run, "report"), name)

    def _runs(self, run: Manifest) -> Iterator[pd.DataFrame]:
        place = {name: run["refresh"][name] for name in ("sequence", "look", "unchanged", "reason")}
        place["latest"] = run["run_id"] == self._latest[run["study"]["name"]]
        computed = sum(not step["cached"] for step in run["steps"])
        row = {name: run[name] for name in RUN_COLUMNS} | {"version": run["software"]["halengine"]}
        table = pd.DataFrame([row | place | {"steps": len(run["steps"]), "computed": computed}])
        yield table.astype({"started": "datetime64[s, UTC]", "finished": "datetime64[s, UTC]"})

    def _cohort(self, run: Manifest) -> Cohort:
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
            if step["stage"] == stage and (table := self._read(step["key"], name)) is not None:
                yield step, table

    def _origin(self, run: Manifest, step: Manifest, rows: int) -> pd.DataFrame:
        """Where the rows that a step saw came from."""
        cohort = self._cohort(run)
        seen = cohort if rows == len(cohort) else cohort.restrict(step.get("population", "primary"))
        return seen.frame[ORIGIN] if rows == len(seen) else pd.DataFrame(index=range(rows), columns=ORIGIN)
