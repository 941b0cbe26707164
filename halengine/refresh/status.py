"""`status.json`: how the last attempt to refresh an output folder ended."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from halengine.errors import InputError
from halengine.pipeline.failures import safe_error
from halengine.refresh.gates import Reason
from halengine.report import write_whole
from halengine.results.manifest import instant
from halengine.results.outputs import patiently, read_manifest
from halengine.results.small_counts import hide_in_text
from halengine.spec.study import MIN_CELL

STATUS_FILE = "status.json"
STATUS_FORMAT = 1


def is_later(other: str | None, own: str) -> bool:
    """A time still to come was told by a wrong clock, and must not block every run until then."""
    return other is not None and own < other <= instant()


def read_status(out: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        status = json.loads((out / STATUS_FILE).read_bytes())
        if isinstance(status, dict):
            return status
    return {}


def write_status(
    out: Path, state: str, started: str, run_id: str | None = None, reasons: Sequence[Reason] = ()
) -> None:
    """Of attempts that overlap, the one that started last has the say."""
    status = read_status(out)
    if not is_later(status.get("started"), started):
        running = status.get("running_since")
        status = {
            "format": STATUS_FORMAT,
            "state": state,
            "run_id": run_id,
            "started": started,
            "finished": instant(),
            "reasons": [asdict(reason) for reason in reasons],
            "running_since": running if is_later(running, started) else None,
        }
    _write(out, status | {"published": _published(out)})


@contextmanager
def attempting(out: Path, started: str) -> Iterator[None]:
    """Record a failure. A process that is killed cannot, but it leaves `running_since` behind."""
    status = read_status(out)
    if status and not is_later(status.get("started"), started):
        with suppress(OSError):
            _write(out, status | {"running_since": started})
    try:
        yield
    except BaseException as error:
        record_failure(out, started, error)
        raise
    if (status := read_status(out)).get("running_since") == started:  # it was superseded
        _write(out, status | {"running_since": None})


def record_failure(out: Path, started: str, error: BaseException) -> None:
    if isinstance(error, Exception):
        code = "bad_input" if isinstance(error, InputError) else "error"
        reason = Reason(code, hide_in_text(str(safe_error(error, "running the study")), MIN_CELL))
    else:
        reason = Reason("stopped", "The run was stopped.")
    with suppress(OSError):  # the failure itself matters more
        write_status(out, "failed", started, reasons=[reason])


def _published(out: Path) -> dict[str, str] | None:
    """The run whose files are in the folder."""
    with suppress(InputError):
        manifest = read_manifest(out)
        return {key: manifest[key] for key in ("run_id", "finished")}
    return None


def _write(out: Path, status: dict[str, Any]) -> None:
    patiently(lambda: write_whole(out / STATUS_FILE, json.dumps(status, indent=2) + "\n"))
