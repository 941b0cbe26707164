"""Recomputing a past run from its stored snapshots, and naming whatever differs.

Only the record and the snapshots are relied on, never a step's key, so a later release can verify it too.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel

from halengine.arrays import Tables
from halengine.audit.comparison import table_differences
from halengine.audit.environment import PYTHON_FILE, rebuild_command
from halengine.audit.past_runs import find_run, losses
from halengine.audit.recompute import computed, past_plan
from halengine.errors import InputError
from halengine.ingest import load_study, open_source
from halengine.results.disclosure import sent_manifest
from halengine.results.manifest import Manifest, environment, key_of
from halengine.results.outputs import MANIFEST_FILE, file_hash, read_manifest
from halengine.spec.sources import StudyFile
from halengine.store.bundle import STORE_FOLDER, bundled_files, unpacked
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
    advice: str = ""

    @property
    def passed(self) -> bool:
        return not any(difference.fails for difference in self.differences)

    def __str__(self) -> str:
        lines = [
            f"{'Verified' if self.passed else 'NOT VERIFIED'}: run {self.run_id}. {self.agreement}".rstrip()
        ]
        ordered = sorted(self.differences, key=lambda difference: not difference.fails)
        lines += [f"- {difference.kind}: {difference.text}" for difference in ordered]
        return "\n".join([*lines, self.advice]).rstrip()


def verify_run(run: str, address: str, study_file: Path | None = None, jobs: int = 1) -> Verdict:
    """`run` is an output folder, a run's id or a bundle. Nothing is written to the store."""
    if Path(run).is_file() and Path(run).name != MANIFEST_FILE:
        with unpacked(Path(run)) as folder:
            store = open_store(folder / STORE_FOLDER, must_exist=True)
            record, _ = find_run(str(folder), store)
            verdict = _verify(store, record, folder, study_file, jobs)
            return replace(verdict, advice=_how_to_rebuild(Path(run), folder, record))
    store = open_store(address, must_exist=True)
    record, outputs = find_run(run.removesuffix(MANIFEST_FILE) or ".", store)
    recorded = Path(record["study_file"] or "")
    verdict = _verify(store, record, outputs, study_file or (recorded if recorded.is_file() else None), jobs)
    kinds = {difference.kind for difference in verdict.differences}
    if "software" in kinds and not kinds & {"freed", "erased"}:
        advice = "To use the software that made the run, `halengine export` it and verify the bundle."
        return replace(verdict, advice=advice)
    return verdict


def _how_to_rebuild(bundle: Path, folder: Path, record: Manifest) -> str:
    lines = []
    if "engine" not in record:
        versions = ", ".join(f"{name} {version}" for name, version in record["software"].items())
        lines.append(f"The run kept no copy of its software. That too can verify this bundle: {versions}.")
    if (folder / PYTHON_FILE).is_file():
        whose = "made" if "engine" in record else "exported"
        lines.append(f"To rebuild the software that {whose} the run, and verify with it:")
        lines.append(rebuild_command(bundle, (folder / PYTHON_FILE).read_text(errors="replace")))
    return "\n".join(lines)


def _verify(
    store: ParquetStore, record: Manifest, outputs: Path | None, study_file: Path | None, jobs: int
) -> Verdict:
    software, lost, bundled = list(_software_changes(record)), losses(store, record), bundled_files(store)
    differences = [
        *(Difference(loss.kind, loss.text, True) for loss in lost),
        *(_edits(outputs, record, bundled) if outputs else ()),
        *(_changes_since(study_file, record) if study_file else ()),
        *software,
    ]
    if any(loss.step["stage"] in ("ingest", "report") or loss.kind == "erased" for loss in lost):
        return Verdict(
            record["run_id"], differences, "Without its snapshots and results, nothing was recomputed."
        )
    try:
        plan, cohort = past_plan(store, record, recorded_folds=bool(software))
        again = computed(plan, cohort, jobs).read(plan.jobs[-1].key)
    except InputError as error:
        refusal = Difference("plan", f"this release refuses the recorded study. {error}", True)
        return Verdict(record["run_id"], [*differences, refusal])
    if changed := _settled_differently(record["analyses"], plan.analyses):
        differences.append(Difference("plan", f"this release settles {', '.join(changed)} differently."))
    # The layout repeats settings, to which a later release may add.
    original = store.read_some(key_of(record, "report"), lambda name: name != "layout")
    if bundled:  # a message may name the rows of a file, which a bundle does not number
        original["findings"] = original["findings"].drop(columns="message")
    numbers, agreement = _compare(original, again, same_software=not software)
    return Verdict(record["run_id"], differences + numbers, agreement)


def _settled_differently(recorded: list[Manifest], analyses: Sequence[BaseModel]) -> list[str]:
    """A key that the run did not have, or that is empty in another way, is no change."""
    resolved = [analysis.model_dump(mode="json") for analysis in analyses]
    if len(resolved) == len(recorded):
        resolved = [
            {key: (new.get(key) if value or new.get(key) else value) for key, value in old.items()}
            for old, new in zip(recorded, resolved, strict=True)
        ]
    return _changed_keys(recorded, resolved, "analyses")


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


def _edits(outputs: Path, record: Manifest, bundled: dict[str, str]) -> Iterator[Difference]:
    if changed := _changed_keys(sent_manifest(record), read_manifest(outputs)):
        kind = (
            "plan"
            if any(key.startswith(("study", "analyses", "plan", "seed")) for key in changed)
            else "output"
        )
        yield Difference(
            kind, f"{MANIFEST_FILE} differs from the store's record in {', '.join(changed)}.", True
        )
    bundled = {name: digest for name, digest in bundled.items() if name != MANIFEST_FILE}
    for name, original in (record["outputs"] | bundled).items():
        found = file_hash(outputs / name)
        if found and found != original:
            yield Difference("output", f"{name} is not the file that the run wrote.", True)
        elif not found:
            # The original may have been replaced by a later run's before this one was exported.
            lost_before = name not in bundled if bundled else (outputs / f"redrawn-{name}").is_file()
            text = (
                f"{name} was no longer at hand when the run was exported."
                if lost_before
                else f"{name} is absent."
            )
            yield Difference("output", text, not lost_before)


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
