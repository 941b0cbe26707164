"""How runs and garbage collection keep out of each other's way, without a lock.

Each first announces itself and then looks for the other, so at least one of them sees the other:
a sweep spares what a lease names, and a new lease waits for a sweep to end. Ages are taken by the store's
clock, read from one's own announcement, since this machine's may be minutes out.
"""

import logging
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count

from halengine.store.base import DamagedError
from halengine.store.files import Files, Listed

logger = logging.getLogger(__name__)

LEASE_SECONDS = 7 * 24 * 3600
"""An older lease belongs to a run that was killed."""
SWEEP_SECONDS = 120
"""A sweep that has been silent for longer was killed."""
RENEWAL_SECONDS = 5


Clock = Callable[[], float]


@contextmanager
def lease(files: Files, names: Iterable[str]) -> Iterator[None]:
    """`names` are the keys of entries, or the files of shared rows."""
    with _notice(files, "leases", sorted(names)) as notice:
        now = _store_clock(files, notice)
        for attempt in count():
            if not _current(files, "sweeps", now() - SWEEP_SECONDS):
                break
            if attempt == 10:
                logger.warning("Waiting for `halengine gc` to finish with this store.")
            time.sleep(0.2)
        yield


@dataclass(frozen=True)
class Sweep:
    files: Files
    now: Clock = time.time
    renew: Callable[[], None] = lambda: None
    """To be called before each deletion, to show that the sweep lives."""

    def leased(self) -> set[str]:
        names: set[str] = set()
        for file in _current(self.files, "leases", self.now() - LEASE_SECONDS):
            with suppress(FileNotFoundError, DamagedError):
                names.update(self.files.read_document(file.name)["keys"])
        return names

    def abandoned(self) -> list[Listed]:
        """The notices that killed processes left behind."""
        notices = [*self.files.under("leases"), *self.files.under("sweeps")]
        return [file for file in notices if self.now() - file.modified > LEASE_SECONDS]


@contextmanager
def sweep(files: Files, *, dry_run: bool = False) -> Iterator[Sweep]:
    """Hold back new leases. A dry run deletes nothing, so it announces nothing."""
    if dry_run:
        yield Sweep(files)
        return
    renewed = time.time()
    with _notice(files, "sweeps", []) as name:

        def renew() -> None:
            nonlocal renewed
            if time.time() - renewed > SWEEP_SECONDS / 2:
                raise TimeoutError("Garbage collection stalled and has stopped, to be safe. Run it again.")
            if time.time() - renewed > RENEWAL_SECONDS:
                renewed = time.time()
                files.write_document(name, {"keys": []})

        yield Sweep(files, _store_clock(files, name), renew)


@contextmanager
def _notice(files: Files, folder: str, keys: list[str]) -> Iterator[str]:
    name = f"{folder}/{uuid.uuid4().hex}.json"
    files.write_document(name, {"keys": keys})
    try:
        yield name
    finally:
        files.delete(name)


def _store_clock(files: Files, just_written: str) -> Clock:
    ahead = time.time() - files.modified(just_written)
    return lambda: time.time() - ahead


def _current(files: Files, folder: str, since: float) -> list[Listed]:
    return [file for file in files.under(folder) if file.modified > since and file.name.endswith(".json")]
