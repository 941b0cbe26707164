"""Packing a past run for another machine."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from halengine.audit.environment import environment_files
from halengine.audit.past_runs import find_run, losses
from halengine.audit.pseudonyms import Pseudonymised
from halengine.errors import InputError
from halengine.refresh.history import refresh_tables
from halengine.results.differencing import sendable_tables
from halengine.results.manifest import Manifest
from halengine.results.outputs import check_folder, file_hash, write_manifest, write_run
from halengine.store.base import DamagedError
from halengine.store.bundle import CONTENTS_FILE, pack_store, write_bundle
from halengine.store.engines import read_engine, running_engine
from halengine.store.parquet import ParquetStore, open_store
from halengine.store.runs import earlier_looks, record_run


@dataclass(frozen=True)
class Exported:
    path: Path
    has_own_engine: bool

    def __str__(self) -> str:
        text = (
            f"Wrote {self.path}. It holds the rows that were analysed, with their ids replaced: "
            "share it as you would the data."
        )
        if self.has_own_engine:
            return text
        return (
            f"{text}\nThe release that made this run kept no copy of itself, so the bundle carries this one."
        )


def export_run(run: str, address: str, path: Path | None) -> Exported:
    store = open_store(address, must_exist=True)
    record, outputs = find_run(run, store)
    path = path or Path(f"{record['run_id']}.zip")
    check_folder(path.parent)
    if path.exists():
        raise InputError(f"{path} exists already. Name a new file with --out.")
    for loss in losses(store, record):
        kind = DamagedError if loss.kind == "damaged entry" else InputError
        raise kind(f"Run {record['run_id']} cannot be exported: {loss.text}")
    engine = read_engine(store.files, record["engine"]) if "engine" in record else running_engine()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        _restore_outputs(folder, store, record, outputs)
        record = _without_the_departed(record)
        write_manifest(folder, record)
        for name, content in environment_files(engine).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)
        files = [file for file in sorted(folder.rglob("*")) if file.is_file()]
        hashes = {file.relative_to(folder).as_posix(): file_hash(file) for file in files}
        packed = pack_store(folder, Pseudonymised(store, record).entries(), format_1="engine" not in record)
        packed.files.write_document(CONTENTS_FILE, {"files": hashes})
        record_run(packed, record)
        write_bundle(path, folder)
    return Exported(path, "engine" in record)


def _restore_outputs(into: Path, store: ParquetStore, record: Manifest, outputs: Path | None) -> None:
    """The files that the run wrote. Where a later release draws one differently, its name says so."""
    for name, original in record["outputs"].items() if outputs else ():
        if outputs and Path(name).name == name and file_hash(outputs / name) == original:
            shutil.copyfile(outputs / name, into / name)
    if all((into / name).exists() for name in record["outputs"]):
        return
    tables = sendable_tables(record, store) | refresh_tables(record, earlier_looks(store, record))
    with tempfile.TemporaryDirectory() as redrawn:
        write_run(Path(redrawn), tables, {key: value for key, value in record.items() if key != "outputs"})
        for file in Path(redrawn).iterdir():
            if not (into / file.name).exists():
                same = file_hash(file) == record["outputs"].get(file.name)
                shutil.copyfile(file, into / (file.name if same else f"redrawn-{file.name}"))


def _without_the_departed(record: Manifest) -> Manifest:
    """The last look's means, less the bundle's rows, would be the values of those who have left since."""
    if not any(row["removed"] or row["revised"] for row in record["refresh"]["changes"]):
        return record
    return record | {"refresh": record["refresh"] | {"drift": []}}
