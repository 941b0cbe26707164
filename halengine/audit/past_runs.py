"""Finding a past run, and packing it for another machine."""

import re
import shutil
import tempfile
from pathlib import Path

from halengine.errors import InputError
from halengine.refresh.history import refresh_tables
from halengine.results.differencing import sendable_tables
from halengine.results.manifest import Manifest
from halengine.results.outputs import check_folder, file_hash, read_manifest, write_manifest, write_run
from halengine.store.bundle import write_bundle
from halengine.store.parquet import ParquetStore, open_store
from halengine.store.runs import earlier_looks, read_run

RUN_ID = re.compile(r"\d{8}T\d{12}Z-[0-9a-f]+")


def find_run(run: str, store: ParquetStore) -> tuple[Manifest, Path | None]:
    """The store's record of a run, named by its id or by its output folder, which is returned too."""
    if Path(run).is_dir():
        return read_run(store, str(read_manifest(Path(run))["run_id"])), Path(run)
    if RUN_ID.fullmatch(run):
        return read_run(store, run), None
    raise InputError(
        f"{run} is neither a run's folder nor a run's id. To list ids: halengine query 'select * from runs'."
    )


def export_run(run: str, address: str, path: Path | None) -> Path:
    store = open_store(address, must_exist=True)
    manifest, folder = find_run(run, store)
    path = path or Path(f"{manifest['run_id']}.zip")
    check_folder(path.parent)
    if path.exists():
        raise InputError(f"{path} exists already. Name a new file with --out.")
    with tempfile.TemporaryDirectory() as outputs:
        _restore_outputs(Path(outputs), store, manifest, folder)
        write_bundle(path, store, manifest, Path(outputs))
    return path


def _restore_outputs(into: Path, store: ParquetStore, manifest: Manifest, folder: Path | None) -> None:
    """The files that the run wrote. Where a later release draws one differently, its name says so."""
    tables = sendable_tables(manifest, store) | refresh_tables(manifest, earlier_looks(store, manifest))
    write_run(into, tables, {key: value for key, value in manifest.items() if key != "outputs"})
    for file in list(into.iterdir()):
        original = manifest["outputs"].get(file.name)
        if folder and original and file_hash(folder / file.name) == original:
            shutil.copyfile(folder / file.name, file)
        elif file_hash(file) != original:
            file.rename(file.with_name(f"redrawn-{file.name}"))
    write_manifest(into, manifest)
