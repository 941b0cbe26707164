"""How much a source may hold, and the failure that is no fault of the input."""

from halengine.errors import InputError
from halengine.query.sql import MAX_BYTES, MAX_ROWS

MAX_COLUMNS = 20_000
MAX_SHEET_CELLS = 30_000_000
MAX_EXPANSION = 100
"""How many times its own size a compressed file may unpack to, once past `ALWAYS_UNPACKED` bytes."""
ALWAYS_UNPACKED = 256 * 2**20


class SourceUnavailable(ConnectionError):
    """A source cannot be read just now, and may be on another try. The text holds no address or password."""


def check_size(origin: str, *, rows: int = 0, columns: int = 0, size: int = 0) -> None:
    for count, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (size, MAX_BYTES, "bytes"),
    ):
        if count > limit:
            raise InputError(
                f"{origin} is over the limit of {limit:,} {unit}. Export only what the study needs."
            )


def check_unpacked(origin: str, packed: int, unpacked: int) -> None:
    check_size(origin, size=unpacked)
    if unpacked > max(ALWAYS_UNPACKED, MAX_EXPANSION * packed):
        raise InputError(
            f"{origin} unpacks to over the limit of {MAX_EXPANSION} times its size. "
            "If it is sound, save it without compression."
        )
