"""What is needed to repeat the run."""

import json
from collections.abc import Iterator
from datetime import datetime

from halengine.report import words
from halengine.report.blocks import Aside, Block, Cell, Facts, Heading, Rows, Table, Verbatim
from halengine.report.numbers import number
from halengine.report.record import Record, Row

MOST_FILES, MOST_ANALYSES = 20, 20


def provenance(record: Record) -> Iterator[Block]:
    manifest, steps = record.manifest, record.manifest["steps"]
    hashes = {
        "Run": "run_id",
        "Plan hash": "plan_hash",
        "Cohort hash": "cohort_hash",
        "Engine hash": "engine_hash",
    }
    yield Facts(
        [
            *((name, Cell(manifest[key], code=True)) for name, key in hashes.items() if key in manifest),
            ("Finished", words.moment(manifest["finished"]) + _duration(manifest)),
            (
                "Steps",
                f"{len(steps):,} ({sum(step['cached'] for step in steps):,} reused from the store)",
            ),
            ("Seed", str(manifest["seed"])),
            ("Software", ", ".join(f"{name} {version}" for name, version in manifest["software"].items())),
            ("Platform", ", ".join(manifest[key] for key in ("platform", "processor") if manifest.get(key))),
        ]
    )
    if inputs := manifest.get("inputs"):
        yield _inputs(inputs)
    study = {
        key: value for key, value in record.study.items() if key not in ("analyses", "protocol", "labels")
    }
    lines = [f"{key}: {_compact(value)}" for key, value in study.items() if not _is_empty(value)]
    for analysis in manifest["analyses"][:MOST_ANALYSES]:
        own = {key: value for key, value in analysis.items() if key != "name" and study.get(key) != value}
        lines.append(f"analysis {_compact(analysis['name'])}: {_compact(own)}")
    yield Aside(
        "Below, settings that are empty or that an analysis shares with the study are left out. "
        + f"Only the first {MOST_ANALYSES} analyses are shown. " * (len(record.analyses) > MOST_ANALYSES)
        + "The run's manifest has every setting and the key of every step."
    )
    yield Heading("Settings")
    yield Verbatim("\n".join(lines))


def _duration(manifest: Row) -> str:
    if "started" not in manifest:
        return ""
    taken = datetime.fromisoformat(manifest["finished"]) - datetime.fromisoformat(manifest["started"])
    return f", after {number(max(taken.total_seconds(), 0), 1)} s"


def _inputs(inputs: list[Row]) -> Table:
    rows: Rows = []
    for source in inputs:
        rows.append([source["source"]])
        rows.append(["Snapshot", Cell(source["key"], code=True)])
        rows += [
            [name, Cell(digest, code=True)] for name, digest in list(source["files"].items())[:MOST_FILES]
        ]
    many = any(len(source["files"]) > MOST_FILES for source in inputs)
    note = f"Only a source's first {MOST_FILES} files are shown; the manifest has all." * many
    return Table("The inputs and their hashes.", ["Input", "Hash"], rows, note, words=2)


def _is_empty(value: object) -> bool:
    return value is None or value == [] or value == {}


def _compact(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k}: {_compact(v)}" for k, v in value.items() if not _is_empty(v)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_compact, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
