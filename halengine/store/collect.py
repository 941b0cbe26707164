"""Garbage collection: free what no kept run and no live run needs."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from halengine.results.manifest import key_of
from halengine.store.base import DamagedError
from halengine.store.files import Listed
from halengine.store.leases import abandoned, leased_keys, sweep
from halengine.store.parquet import ParquetStore, index_of
from halengine.store.runs import record_files

ENTRY_FILE = re.compile(r"entries/([0-9a-f]{64})/[^/]+")


@dataclass(frozen=True)
class Freed:
    entries: int
    size: int


def collect_garbage(store: ParquetStore, *, keep: int | None = None, dry_run: bool = False) -> Freed:
    """With `keep`, only that many recent runs of each study keep more than their record and results."""
    with sweep(store.files) as renew:
        # A run writes its record before it drops its lease, so this order cannot miss both.
        live = leased_keys(store.files)
        kept: set[str] = set()
        seen: Counter[str] = Counter()
        for file in record_files(store).values():
            renew()
            try:
                manifest = store.files.read_document(file)
            except DamagedError as error:
                raise DamagedError(f"{error} Restore or delete it: nothing was freed.") from None
            seen[manifest["study"]["name"]] += 1
            whole = keep is None or seen[manifest["study"]["name"]] <= keep
            kept.update(
                [step["key"] for step in manifest["steps"]] if whole else [key_of(manifest, "report")]
            )
        entries = {key: files for key, files in _entries(store).items() if key not in live}
        unneeded = [key for key in entries if key not in kept]
        strays = abandoned(store.files)
        for key in entries.keys() & kept:
            renew()
            strays += _strays(store, key, entries[key])
        if not dry_run:
            for key in unneeded:
                renew()
                store.files.delete_folder(f"entries/{key}")
            for stray in strays:
                renew()
                store.files.delete(stray.name)
    freed = [*strays, *(file for key in unneeded for file in entries[key])]
    return Freed(len(unneeded), sum(file.size for file in freed))


def _entries(store: ParquetStore) -> dict[str, list[Listed]]:
    entries = defaultdict(list)
    for file in store.files.under("entries"):
        if match := ENTRY_FILE.fullmatch(file.name):
            entries[match[1]].append(file)
    return entries


def _strays(store: ParquetStore, key: str, files: list[Listed]) -> list[Listed]:
    """What killed or racing writers left in an entry's folder. A damaged entry is left as evidence."""
    try:
        listed = {index_of(key), *store.contents(key).values()}
    except DamagedError:
        return []
    return [file for file in files if file.name not in listed]
