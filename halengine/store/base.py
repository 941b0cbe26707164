"""What a runner asks of a store, and the store that lives only in memory."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from halengine.arrays import Tables


class DamagedError(RuntimeError):
    """Something in the store is missing, or is not what was written."""


class Store(Protocol):
    def has(self, key: str) -> bool:
        """Whether a whole, undamaged entry exists."""

    def read(self, key: str, *, row_level: bool = True) -> Tables:
        """An entry's tables. With `row_level` false, those with patient rows may be left out."""

    def write(self, key: str, stage: str, tables: Tables) -> None:
        """Publish an entry, whole or not at all."""

    def keeping(self, keys: Iterable[str]) -> AbstractContextManager[None]:
        """A context in which garbage collection spares these entries, written yet or not."""


class MemoryStore:
    def __init__(self) -> None:
        self._entries: dict[str, Tables] = {}

    def has(self, key: str) -> bool:
        return key in self._entries

    def read(self, key: str, *, row_level: bool = True) -> Tables:
        return self._entries[key]

    def write(self, key: str, stage: str, tables: Tables) -> None:
        self._entries[key] = tables

    def keeping(self, keys: Iterable[str]) -> AbstractContextManager[None]:
        return nullcontext()
