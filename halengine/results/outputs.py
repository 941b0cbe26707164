"""A run's output folder."""

import errno
import hashlib
import json
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from halengine.arrays import Tables
from halengine.errors import InputError
from halengine.pipeline.failures import RunError
from halengine.report import write_csv, write_reports, write_whole
from halengine.results.disclosure import disclosed, sent_manifest
from halengine.results.manifest import MANIFEST_FORMAT, Manifest

MANIFEST_FILE = "manifest.json"
RESULT_TABLES = ("estimates", "curves", "findings")
DRAFT_PREFIX = ".halengine-draft-"
ABANDONED_SECONDS = 3600
LOCKED_RETRY_SECONDS = (0.1, 0.4)


def check_folder(folder: str | Path, option: str = "--out") -> Path:
    """Its absolute path. A folder that cannot be written is refused now, not after the fits."""
    if "://" in str(folder):
        raise InputError(f"{option} is a folder on this machine, not an address.")
    path = Path(folder).expanduser().resolve()
    nearest = nearest_existing(path)
    if nearest.is_file():
        raise InputError(f"{option} names a folder, but {nearest} is a file. Choose another.")
    if not is_writable(nearest):
        raise InputError(f"You may not write in {nearest}. Choose another {option}.")
    return path


def nearest_existing(path: Path) -> Path:
    """What lies in a folder that may not be entered counts as absent."""
    return next((place for place in (path, *path.parents) if os.path.exists(place)), path)  # noqa: PTH110


def is_writable(folder: Path) -> bool:
    """Found by trying, since `os.access` knows nothing of Windows' permissions."""
    probe = folder / f"{DRAFT_PREFIX}{secrets.token_hex(4)}"
    try:
        probe.mkdir()
        probe.rmdir()
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT)  # a full disk is no fault of the input
    return True


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """Yields a draft folder. Once its files are written, all replace those in `out`, or none does."""
    for old in out.glob(f"{DRAFT_PREFIX}*"):
        with suppress(FileNotFoundError):
            if time.time() - old.stat().st_mtime > ABANDONED_SECONDS:
                shutil.rmtree(old, ignore_errors=True)
    # On Windows, files from a temporary folder would keep its owner-only access.
    draft = out / f"{DRAFT_PREFIX}{secrets.token_hex(4)}"
    draft.mkdir(parents=True)
    try:
        yield draft
        outdated = _outdated(draft, out)
        _swap(draft, out)
        for file in outdated:
            with suppress(OSError):
                file.unlink()
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def patiently(change: Callable[[], object]) -> None:
    """Windows refuses to replace a file that is open, as it often is for a moment in a virus scanner."""
    for seconds in LOCKED_RETRY_SECONDS:
        with suppress(PermissionError):
            change()
            return
        time.sleep(seconds)
    change()


def _outdated(draft: Path, out: Path) -> list[Path]:
    """The last run's files that this one does not replace. One that someone has edited is theirs."""
    try:
        written = read_manifest(out).get("outputs", {})
    except (InputError, OSError):
        return []
    stale = (file for file in out.iterdir() if file.name in written and not (draft / file.name).exists())
    return [file for file in stale if file_hash(file) == written[file.name]]


def _swap(draft: Path, out: Path) -> None:
    files = sorted(draft.iterdir(), key=lambda file: (file.name == MANIFEST_FILE, file.name))
    with ExitStack() as undo:
        for file in files:
            target, backup = out / file.name, draft / f"old-{file.name}"
            try:
                if target.exists():
                    shutil.copy2(target, backup)
                patiently(partial(file.replace, target))
            except PermissionError:
                raise RunError(
                    f"{target} cannot be replaced, so nothing was published. Close any program that has it "
                    "open, then run again: the fits are kept."
                ) from None
            undo.callback(partial(backup.replace, target) if backup.exists() else target.unlink)
        undo.pop_all()


def write_run(folder: Path, tables: Tables, manifest: Manifest, *, word: bool = False) -> None:
    write_reports(tables, manifest, folder, word=word)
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
