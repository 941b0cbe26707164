"""A run's output folder."""

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from halengine.arrays import Tables
from halengine.errors import InputError
from halengine.report import write_csv, write_report, write_whole
from halengine.results.disclosure import disclosed, sent_manifest
from halengine.results.manifest import MANIFEST_FORMAT, Manifest

MANIFEST_FILE = "manifest.json"
RESULT_TABLES = ("estimates", "curves", "findings")
DRAFT_PREFIX = ".halengine-draft-"
ABANDONED_SECONDS = 3600


def check_folder(folder: str | Path, option: str = "--out") -> Path:
    """Its absolute path. A folder that cannot be written is refused now, not after the fits."""
    if "://" in str(folder):
        raise InputError(f"{option} is a folder on this machine, not an address.")
    path = Path(folder).expanduser().resolve()
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if not nearest.is_dir():
        raise InputError(f"{option} names a folder, but {nearest} is a file. Choose another.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"You may not write in {nearest}. Choose another {option}.")
    return path


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """Yields a draft folder. Only when all its files are written do they take the place of those in `out`."""
    out.mkdir(parents=True, exist_ok=True)
    for old in out.glob(f"{DRAFT_PREFIX}*"):
        with suppress(FileNotFoundError):
            if time.time() - old.stat().st_mtime > ABANDONED_SECONDS:
                shutil.rmtree(old, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=out) as draft:
        yield Path(draft)
        for file in sorted(Path(draft).iterdir(), key=lambda file: file.name == MANIFEST_FILE):
            file.replace(out / file.name)


def write_run(folder: Path, tables: Tables, manifest: Manifest) -> None:
    write_report(tables, manifest, folder / "report.html")
    write_tables(folder, {name: disclosed(name, tables, manifest) for name in RESULT_TABLES}, RESULT_TABLES)


def write_tables(folder: Path, tables: Tables, names: Sequence[str]) -> None:
    for name in names:
        write_csv(tables[name], folder / f"{name}.csv")


def seal(folder: Path, manifest: Manifest) -> Manifest:
    """Write the manifest, with the hash of every file beside it."""
    sealed = manifest | {"outputs": {file.name: file_hash(file) for file in sorted(folder.iterdir())}}
    write_manifest(folder, sealed)
    return sealed


def file_hash(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_whole(
        folder / MANIFEST_FILE, json.dumps(sent_manifest(manifest), indent=2, ensure_ascii=False) + "\n"
    )


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    try:
        manifest = json.loads(path.read_bytes())
        found, _ = manifest["format"], manifest["run_id"]
    except FileNotFoundError:
        raise InputError(f"{folder} has no {MANIFEST_FILE}. Name the --out folder of a run.") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is not the manifest of a `halengine run`, or it is damaged.") from None
    if found != MANIFEST_FORMAT:
        raise InputError(f"{path} has format {found}, which this release cannot read. Upgrade halengine.")
    return manifest
