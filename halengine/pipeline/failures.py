"""What may be said of a failure. Prefect keeps exception text, and other libraries' errors quote cells."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from halengine.errors import InputError
from halengine.results.tables import UndeclaredError
from halengine.store.base import DamagedError

FRAMES_SHOWN = 6


class RunError(RuntimeError):
    """A failure that is not the fault of the input, in words that are safe to log."""


class PassingError(RunError):
    """A failure that may not happen again, such as a database that cannot be reached."""


@contextmanager
def discreetly(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # The errors behind it are cut off too, since a traceback would print them.
        raise safe_error(error, doing) from None


def safe_error(error: Exception, doing: str) -> Exception:
    """Our own errors as they are; for any other, its kind and place."""
    if isinstance(error, InputError | RunError | DamagedError | UndeclaredError):
        return error
    kind = PassingError if isinstance(error, ConnectionError | TimeoutError) else RunError
    return kind(f"Failed while {doing}: {_describe(error)}")


def _describe(error: Exception) -> str:
    if isinstance(error, OSError):
        # These tell of files and connections, never of what is in them.
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory. Lower --jobs, or use a larger machine. Finished steps are kept."
    frames = traceback.extract_tb(error.__traceback__)[-FRAMES_SHOWN:]
    places = [f"  {'/'.join(Path(f.filename).parts[-3:])}:{f.lineno} in {f.name}" for f in frames]
    opening = f"{type(error).__name__}. Its text is withheld, as it may quote patient data. It came from"
    return "\n".join([opening, *places])
