"""Recomputing a past run from its stored snapshots, and naming whatever differs.

Only the record and the snapshots are relied on, never a step's key, so a later release can verify it too.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from halengine.arrays import Tables
from halengine.audit.comparison import table_differences
from halengine.audit.past_runs import find_run
from halengine.errors import InputError
from halengine.ingest import fuse, load_study, open_source
from halengine.pipeline.plan import Plan, make_plan
from halengine.pipeline.progress import progress
from halengine.pipeline.run import run_jobs
from halengine.refresh.look import as_recorded
from halengine.results.disclosure import sent_manifest
from halengine.results.manifest import Manifest, environment, key_of
from halengine.results.outputs import MANIFEST_FILE, file_hash, read_manifest
from halengine.spec.sources import StudyFile
from halengine.store.base import MemoryStore
from halengine.store.bundle import STORE_FOLDER, unpacked
from halengine.store.parquet import ParquetStore, open_store

TOLERANCE = 1e-6
"""For sums that another processor, or another version of a library, takes in another order."""
DECISIVE_TABLES = ("estimates", "curves")


@dataclass(frozen=True)
class Difference:
    kind: str
    text: str
    fails: bool = False
    """False for what has changed since the run but leaves it reproducible."""


@dataclass(frozen=True)
class Verdict:
    run_id: str
    differences: list[Difference]
    agreement: str = ""
    """How closely the numbers agreed, if they did."""

    @property
    def passed(self) -> bool:
        return not any(difference.fails for difference in self.differences)

    def __str__(self) -> str:
        lines = [
            f"{'Verified' if self.passed else 'NOT VERIFIED'}: run {self.run_id}. {self.agreement}".rstrip()
        ]
        ordered = sorted(self.differences, key=lambda difference: not difference.fails)
        return "\n".join(lines + [f"- {difference.kind}: {difference.text}" for difference in ordered])


def verify_run(run: str, address: str, study_file: Path | None = None, jobs: int = 1) -> Verdict:
    """`run` is an output folder, a run's id or a bundle. Nothing is written to the store."""
    if Path(run).is_file() and Path(run).name != MANIFEST_FILE:
        with unpacked(Path(run)) as folder:
            store = open_store(folder / STORE_FOLDER, must_exist=True)
            return _verify(store, *find_run(str(folder), store), study_file, jobs)
    store = open_store(address, must_exist=True)
    record, outputs = find_run(run.removesuffix(MANIFEST_FILE) or ".", store)
    recorded = Path(record["study_file"] or "")
    return _verify(store, record, outputs, study_file or (recorded if recorded.is_file() else None), jobs)


def _verify(
    store: ParquetStore, record: Manifest, outputs: Path | None, study_file: Path | None, jobs: int
) -> Verdict:
    software = list(_software_changes(record))
    damage = {step["key"]: (step, text) for step in record["steps"] if (text := store.damage(step["key"]))}
    differences = [
        *(Difference("damaged entry", f"{step['label']}: {text}", True) for step, text in damage.values()),
        *(_edits(outputs, record) if outputs else ()),
        *(_changes_since(study_file, record) if study_file else ()),
        *software,
    ]
    if damage.keys() & {key_of(record, "report"), *(source["key"] for source in record["inputs"])}:
        return Verdict(
            record["run_id"], differences, "Without its snapshots and results, nothing was recomputed."
        )
    try:
        plan, again = _recompute(store, record, jobs)
    except InputError as error:
        refusal = Difference("plan", f"this release refuses the recorded study. {error}", True)
        return Verdict(record["run_id"], [*differences, refusal])
    resolved = [analysis.model_dump(mode="json") for analysis in plan.analyses]
    if changed := _changed_keys(record["analyses"], resolved, "analyses"):
        differences.append(Difference("plan", f"this release settles {', '.join(changed)} differently."))
    numbers, agreement = _compare(store.read(key_of(record, "report")), again, same_software=not software)
    return Verdict(record["run_id"], differences + numbers, agreement)


def _recompute(store: ParquetStore, record: Manifest, jobs: int) -> tuple[Plan, Tables]:
    study = StudyFile.parse(record["study"] | {"plan_hash": None})
    cohort = fuse(study, {source["source"]: store.read(source["key"]) for source in record["inputs"]})
    plan = as_recorded(make_plan(study, cohort), cohort, record)
    labels = {job.key: job.label for job in plan.jobs}
    with progress("Recomputing", len(labels)) as advance:

        class Watched(MemoryStore):
            def write(self, key: str, stage: str, tables: Tables) -> None:
                super().write(key, stage, tables)
                advance(labels[key])

        run_jobs(plan.jobs, cohort, fresh := Watched(), jobs)
    return plan, fresh.read(plan.jobs[-1].key)


def _compare(original: Tables, again: Tables, *, same_software: bool) -> tuple[list[Difference], str]:
    """Some diagnostics are rounding error and nothing else, so only the results proper can fail a run."""

    def compared(names: Iterable[str], tolerance: float) -> list[str]:
        return [
            text
            for name in names
            for text in table_differences(name, original[name], again.get(name, pd.DataFrame()), tolerance)
        ]

    unequal = [name for name in original if compared([name], 0)]
    if not unequal:
        return [], f"Every number in its {len(original)} tables was recomputed, and is identical."
    if failures := compared(DECISIVE_TABLES, TOLERANCE):
        return [Difference("numbers", text, True) for text in failures], ""
    text = f"not identical in {', '.join(unequal)}."
    if same_software:
        text += " Steps from a shared store or a cluster may have run on another processor."
    return [Difference("numbers", text)], f"Its estimates and curves agree to within {TOLERANCE:g}."


def _software_changes(record: Manifest) -> Iterator[Difference]:
    now = environment()
    then, today = (
        {**side["software"], "platform": side["platform"], "processor": side["processor"]}
        for side in (record, now)
    )
    changed = [name for name in then if then[name] != today.get(name)]
    for name in changed:
        yield Difference("software", f"{name} was {then[name]} and is now {today.get(name)}.")
    if record["engine_hash"] != now["engine_hash"] and record["software"] == now["software"]:
        yield Difference("software", "halengine's code has changed, though its release number has not.")


def _edits(outputs: Path, record: Manifest) -> Iterator[Difference]:
    if changed := _changed_keys(sent_manifest(record), read_manifest(outputs)):
        kind = (
            "plan"
            if any(key.startswith(("study", "analyses", "plan", "seed")) for key in changed)
            else "output"
        )
        yield Difference(
            kind, f"{MANIFEST_FILE} differs from the store's record in {', '.join(changed)}.", True
        )
    for name, original in record["outputs"].items():
        found = file_hash(outputs / name)
        if found != original:
            text = f"{name} is not the file that the run wrote." if found else f"{name} is absent."
            yield Difference("output", text, found is not None)


def _changes_since(study_file: Path, record: Manifest) -> Iterator[Difference]:
    """How today's study file and data files differ from the run's. No database is asked."""
    try:
        study = load_study(study_file)
        planned = StudyFile.parse(record["study"]).planned()
    except InputError:
        yield Difference(
            "plan", f"{study_file} cannot be compared with the run's: `halengine check` says why."
        )
        return
    if study.planned() != planned:
        changed = _changed_keys(planned, study.planned())
        yield Difference("plan", f"{study_file} has changed since the run, in {', '.join(changed)}.")
    for source in record["inputs"]:
        if source["files"] and source["source"] in study.sources:
            try:
                found = open_source(study, source["source"], study_file.parent).inputs
                today = dict(zip(found["file"], found["sha256"], strict=True))
            except (InputError, OSError):
                today = {}
            if changed := _changed_keys(source["files"], today):
                text = f"{', '.join(changed)} changed, came or went since the run. Its snapshot was used."
                yield Difference("data", text)


def _changed_keys(old: Any, new: Any, place: str = "") -> list[str]:
    """Where two JSON values differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = {f"{place}.{key}".lstrip("."): (old.get(key), new.get(key)) for key in old | new}
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = {f"{place}[{index}]": pair for index, pair in enumerate(zip(old, new, strict=True), 1)}
    else:
        return [] if old == new else [place]
    return [key for inner, pair in pairs.items() for key in _changed_keys(*pair, inner)]
