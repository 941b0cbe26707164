"""Freeing space: what no kept run and no live run needs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from halengine.results.manifest import Manifest, key_of
from halengine.store.base import DamagedError
from halengine.store.files import Listed
from halengine.store.leases import Sweep, sweep
from halengine.store.parquet import GROWING_STAGES, SHARED_ROWS, ParquetStore, index_of
from halengine.store.runs import UNNAMED, history_of, readable_runs, record_files, retracted_ids

ENTRY_FILE = re.compile(r"entries/([0-9a-f]{32,64})/[^/]+")


@dataclass(frozen=True)
class Freed:
    entries: int
    size: int


def collect_garbage(store: ParquetStore, *, keep: int | None = None, dry_run: bool = False) -> Freed:
    """With `keep`, only that many recent runs of each study keep more than their record and results."""
    with sweep(store.files, dry_run=dry_run) as held:
        # A run writes its record before it drops its lease, so this order cannot miss both.
        live = held.leased()
        kept: set[str] = set()
        seen: Counter[str] = Counter()
        retracted = retracted_ids(store)
        for manifest in every_run(store, held):
            whole = keep is None or seen[history_of(manifest)] < keep
            seen[history_of(manifest)] += manifest["run_id"] not in retracted
            kept.update(keys_of(manifest) if whole else [key_of(manifest, "report")])
        return free_all_but(store, held, kept, live, dry_run=dry_run)


def free_superseded_fits(store: ParquetStore, previous: Manifest | None, record: Manifest) -> None:
    """Once new data are published, free the fits of the look before, if its rows can give them again."""
    if not previous or previous["cohort_hash"] == record["cohort_hash"]:
        return
    if any(previous[key] != record[key] for key in ("plan_hash", "engine_hash")):
        return
    with sweep(store.files) as held:
        fits = {step["key"] for step in previous["steps"] if is_fit(step)} - held.leased()
        for latest in _latest_runs(store):
            fits -= keys_of(latest)
        for key in fits - keys_of(record):
            held.renew()
            store.files.delete_folder(f"entries/{key}")


def _latest_runs(store: ParquetStore) -> Iterator[Manifest]:
    """Of each study. Only those without a name share a folder, and have to be read to be told apart."""
    newest = {file.rpartition("/")[0]: file for file in reversed(record_files(store).values())}
    for file in newest.values():
        with suppress(DamagedError, FileNotFoundError):
            yield store.files.read_document(file)
    yield from {history_of(run): run for run in reversed(list(readable_runs(store, UNNAMED)))}.values()


def is_fit(step: Manifest) -> bool:
    """Whether a step lies between the cohort and the results. Neither `verify` nor a refresh reads those."""
    return step["stage"] not in (*GROWING_STAGES, "report")


def keys_of(manifest: Manifest) -> set[str]:
    return {step["key"] for step in manifest["steps"]}


def every_run(store: ParquetStore, held: Sweep) -> Iterator[Manifest]:
    """Newest first. Nothing may be freed on the word of some of the records."""
    for file in record_files(store).values():
        held.renew()
        try:
            yield store.files.read_document(file)
        except FileNotFoundError:
            continue  # a run that could not replace its outputs has taken its record back
        except DamagedError as error:
            raise DamagedError(f"{error} Restore or delete it: nothing was freed.") from None


def free_all_but(
    store: ParquetStore, held: Sweep, kept: set[str], live: set[str], *, dry_run: bool = False
) -> Freed:
    """Free the other entries, the shared rows that only they use, and what killed writers left."""
    files = store.files.under("entries")
    entries = defaultdict(list)
    for file in files:
        if match := ENTRY_FILE.fullmatch(file.name):
            entries[match[1]].append(file)
    unneeded = [key for key in entries if key not in kept and key not in live]
    strays, used = held.abandoned(), set(live)
    shared = [file for file in files if file.name.startswith(f"{SHARED_ROWS}/")]
    for key in entries.keys() - unneeded:
        held.renew()
        try:
            listed = {index_of(key)}.union(*store.contents(key).values())
        except DamagedError:
            # It is left as evidence, and so are the rows that a restored index might name.
            shared = shared if key in live else []
            continue
        used |= listed
        strays += [file for file in entries[key] if file.name not in listed and key not in live]
    strays += [file for file in shared if file.name not in used and not _may_be_live(file, live)]
    if not dry_run:
        for key in unneeded:
            held.renew()
            store.files.delete_folder(f"entries/{key}")
        for stray in strays:
            held.renew()
            store.files.delete(stray.name)
    freed = [*strays, *(file for key in unneeded for file in entries[key])]
    return Freed(len(unneeded), sum(file.size for file in freed))


def _may_be_live(file: Listed, live: set[str]) -> bool:
    """A draft has no name that a lease could give."""
    return not file.name.endswith(".parquet") and any(name.startswith(SHARED_ROWS) for name in live)
