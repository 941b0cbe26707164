"""Keeping two reports of one study from giving away the few people in whom they differ.

Counts and means are published again only once `min_cell` people have changed. Until then, the last run that
published them stands in.
"""

from contextlib import suppress

from halengine.arrays import Tables
from halengine.results.disclosure import Disclosure
from halengine.results.manifest import Manifest, key_of
from halengine.results.small_counts import is_small
from halengine.results.tables import TABLES
from halengine.store.base import DamagedError, Store

CHANGES = ("added", "removed", "revised", "matured")


def with_disclosure(record: Manifest, results: Tables, previous: Manifest | None, store: Store) -> Manifest:
    """The record, with what its outputs may show. `previous` is the study's last published run."""
    least = record["study"]["min_cell"]
    state: Manifest = {"changed": 0, "follows_few": False, "described_at": None}
    if previous and previous["plan_hash"] == record["plan_hash"]:
        earlier = state | previous.get("disclosure", {})
        changes = record["refresh"]["changes"]
        changed = sum(int(row.get(kind) or 0) for row in changes for kind in CHANGES)
        # An erased patient is gone from the earlier rows too, and so is not among the changes.
        sizes = [run["refresh"]["estimates"][0]["n"] for run in (previous, record)]
        changed = changed or abs(sizes[1] - sizes[0])
        state["follows_few"] = is_small(earlier["changed"], least)
        state["changed"] = changed + earlier["changed"] * state["follows_few"]
        described = earlier["described_at"] or {
            "run_id": previous["run_id"],
            "finished": previous["finished"],
            "key": key_of(previous, "report"),
        }
        with suppress(DamagedError):
            then = store.read(described["key"])
            if is_small(state["changed"], least) or _sizes_are_close(then, results, least):
                state["described_at"] = described
    record = record | {"disclosure": state}
    return record | {"disclosure": state | {"refresh": Disclosure(results, record).refresh()}}


def sendable_tables(record: Manifest, store: Store) -> Tables:
    """The tables behind a run's outputs. Those of an earlier release gain the columns that they lack."""
    tables = store.read(key_of(record, "report"))
    if described := record.get("disclosure", {}).get("described_at"):
        earlier = store.read(described["key"])
        tables = {name: table for name, table in tables.items() if not _describes(name)}
        tables |= {name: table for name, table in earlier.items() if _describes(name)}
    return {
        name: table.reindex(columns=list(dict.fromkeys([*table.columns, *(TABLES[name].columns or ())])))
        for name, table in tables.items()
        if name in TABLES
    }


def _describes(name: str) -> bool:
    return name in TABLES and TABLES[name].describes


def _sizes_are_close(then: Tables, now: Tables, least: int) -> bool:
    """Whether the rows read, or those analysed in some source and arm, differ by a small count."""
    old, new = (
        table[table["step"] == "analysed"].groupby(["source", "arm"])["rows"].sum()
        for table in (then["attrition"], now["attrition"])
    )
    read = now["attrition"]["rows"].sum() - then["attrition"]["rows"].sum()
    return any(is_small(abs(int(gap)), least) for gap in [read, *new.sub(old, fill_value=0)])
