"""Making a run its study's latest: its record in the store and its files in the folder, both or neither."""

from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock

from halengine.arrays import Tables
from halengine.refresh.describe import describe_look
from halengine.refresh.history import refresh_tables
from halengine.refresh.look import Look
from halengine.results.differencing import sendable_tables, with_disclosure
from halengine.results.manifest import Manifest, key_of
from halengine.results.outputs import replacing, seal, write_run
from halengine.store.engines import keep_engine
from halengine.store.parquet import ParquetStore
from halengine.store.runs import earlier_looks, new_run_id, record_file, record_run, short_hash


def turn_to_publish(store: ParquetStore, history: str, out: Path) -> FileLock:
    """A lock, so that a study's runs publish one at a time. S3 has none, so the output folder stands in."""
    if store.files.is_local:
        return FileLock(Path(store.address, "locks", short_hash(history)))
    return FileLock(out / ".halengine-lock")


def publish(
    manifest: Manifest, look: Look, store: ParquetStore, out: Path, *, word: bool = False
) -> tuple[Manifest, Tables]:
    """Returns the run's record, and the tables behind its outputs."""
    results = store.read(key_of(manifest, "report"))
    run_id = new_run_id(after=look.previous["run_id"] if look.previous else None)
    record = {"run_id": run_id, **manifest, "refresh": describe_look(look, results, manifest["finished"])}
    if "restores" not in record:
        record["engine"] = keep_engine(store.files)
    record = with_disclosure(record, results, look.previous, store)
    tables = sendable_tables(record, store) | refresh_tables(record, earlier_looks(store, record))
    with ExitStack() as undo:
        with replacing(out) as draft:
            write_run(draft, tables, record, word=word)
            undo.callback(store.files.delete, record_file(record))
            record_run(store, seal(draft, record))
        undo.pop_all()
    return record, tables
