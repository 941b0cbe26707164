"""How runs and garbage collection keep out of each other's way, without a lock.

Each first announces itself and then looks for the other, so at least one of them sees the other:
a sweep spares what a lease names, and a new lease waits for a sweep to end.
"""

import logging
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

from halengine.store.base import DamagedError
from halengine.store.files import Files, Listed

logger = logging.getLogger(__name__)

LEASE_SECONDS = 7 * 24 * 3600
"""An older lease belongs to a run that was killed."""
SWEEP_SECONDS = 120
"""A sweep that has been silent for longer was killed."""
RENEWAL_SECONDS = 5


@contextmanager
def lease(files: Files, keys: Iterable[str]) -> Iterator[None]:
    with _notice(files, "leases", sorted(keys)):
        for attempt in count():
            if not _current(files, "sweeps", SWEEP_SECONDS):
                break
            if attempt == 10:
                logger.warning("Waiting for `halengine gc` to finish with this store.")
            time.sleep(0.2)
        yield


def leased_keys(files: Files) -> set[str]:
    keys: set[str] = set()
    for file in _current(files, "leases", LEASE_SECONDS):
        with suppress(FileNotFoundError, DamagedError):
            keys.update(files.read_document(file.name)["keys"])
    return keys


@contextmanager
def sweep(files: Files) -> Iterator[Callable[[], None]]:
    """Hold back new leases. Call what this yields before each deletion, to show that the sweep lives."""
    renewed = time.time()
    with _notice(files, "sweeps", []) as name:

        def renew() -> None:
            nonlocal renewed
            if time.time() - renewed > SWEEP_SECONDS / 2:
                raise TimeoutError("Garbage collection stalled and has stopped, to be safe. Run it again.")
            if time.time() - renewed > RENEWAL_SECONDS:
                renewed = time.time()
                files.write_document(name, {"keys": []})

        yield renew


def abandoned(files: Files) -> list[Listed]:
    """The notices that killed processes left behind."""
    notices = [*files.under("leases"), *files.under("sweeps")]
    return [file for file in notices if time.time() - file.modified > LEASE_SECONDS]


@contextmanager
def _notice(files: Files, folder: str, keys: list[str]) -> Iterator[str]:
    name = f"{folder}/{uuid.uuid4().hex}.json"
    files.write_document(name, {"keys": keys})
    try:
        yield name
    finally:
        files.delete(name)


def _current(files: Files, folder: str, seconds: float) -> list[Listed]:
    recent = [file for file in files.under(folder) if time.time() - file.modified < seconds]
    return [file for file in recent if file.name.endswith(".json")]
