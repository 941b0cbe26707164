"""Where flows report: the configured Prefect server, or a private one for the length of a command."""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from halengine.pipeline.failures import RunError
from halengine.pipeline.progress import progress
from halengine.pipeline.telemetry import NO_TELEMETRY
from halengine.results.outputs import is_writable, nearest_existing

PRIVATE_SERVER = {
    "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": "http://127.0.0.1",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
}
SETTLE_SECONDS = 10
QUIET = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}
"""The command prints progress and one message of its own. Prefect's log still goes to its server."""


@contextmanager
def prefect_environment() -> Iterator[None]:
    """What Prefect reads when it is imported. If its home is read-only, a temporary folder stands in."""
    os.environ.update(QUIET | dict(os.environ))
    home = Path(os.path.expanduser(os.environ.get("PREFECT_HOME") or "~/.prefect"))  # noqa: PTH111
    with ExitStack() as stack:
        if not is_writable(nearest_existing(home.absolute())):
            if os.access(home / "profiles.toml", os.R_OK):
                os.environ.setdefault("PREFECT_PROFILES_PATH", str(home / "profiles.toml"))
            os.environ["PREFECT_HOME"] = stack.enter_context(
                tempfile.TemporaryDirectory(prefix="halengine-", ignore_cleanup_errors=True)
            )
        yield


@contextmanager
def prefect_api(meanwhile: Callable[[], object] = lambda: None) -> Iterator[None]:
    """A context with a server to report to. `meanwhile` is done while a private one starts."""
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    if settings.api.url:
        _check_reachable()
        yield
        _send_records()
        return
    with private_server(settings.home, meanwhile) as variables, _configured(variables):
        try:
            yield
        finally:
            _send_records()
            _await_records()


@contextmanager
def private_server(home: Path, meanwhile: Callable[[], object] = lambda: None) -> Iterator[dict[str, str]]:
    """Run a server on loopback, under a random password. Yields the variables that a client needs."""
    password = f"halengine:{secrets.token_urlsafe(24)}"
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log,
        subprocess.Popen(
            [sys.executable, "-P", "-m", "halengine.cli.server", str(home)],
            env=inherited | NO_TELEMETRY | PRIVATE_SERVER | {"PREFECT_SERVER_API_AUTH_STRING": password},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            # It must outlive Ctrl-C long enough to record it. Windows has its own way to ask for that.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        ) as server,
    ):
        try:
            with progress("Starting a private Prefect server"):
                meanwhile()
                port = _port(server, log)
            direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
            yield {
                "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
                "PREFECT_API_AUTH_STRING": password,
                "no_proxy": f"{direct},127.0.0.1" if direct and direct != "*" else direct or "127.0.0.1",
            }
        finally:
            server.kill()
            server.wait()


def _port(server: "subprocess.Popen[str]", log: IO[str]) -> int:
    assert server.stdout
    for line in server.stdout:
        if line.strip().isdigit():
            return int(line)
    log.seek(0)
    raise RunError("The private Prefect server did not start:\n" + "".join(log.readlines()[-5:]))


@contextmanager
def _configured(variables: dict[str, str]) -> Iterator[None]:
    """Prefect has read its settings already; the environment is for the processes that it starts."""
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    before = dict(os.environ)
    os.environ.update(variables)
    try:
        with temporary_settings(
            {key: variables[key.name] for key in (PREFECT_API_URL, PREFECT_API_AUTH_STRING)}
        ):
            yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _check_reachable() -> None:
    import httpx
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.request("POST", "/flows/count")
    except httpx.HTTPStatusError as error:
        raise RunError(
            f"The Prefect server at PREFECT_API_URL answered {error.response.status_code}. "
            "Check that address, which ends in /api, and PREFECT_API_AUTH_STRING."
        ) from None
    except httpx.HTTPError:
        raise RunError(
            "The Prefect server at PREFECT_API_URL cannot be reached. Start it, or unset that setting "
            "and halengine will run a server of its own."
        ) from None


def _send_records() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        worker.drain_all(timeout=SETTLE_SECONDS)


def _await_records() -> None:
    """Task runs are recorded from events, after the flow has returned. Wait until they stop arriving."""
    import httpx
    from prefect import get_client

    finished = {"task_runs": {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}}
    deadline, seen = time.monotonic() + SETTLE_SECONDS, None
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            count = client.request("POST", "/task_runs/count", json=finished).json()
            if count == seen:
                return
            seen = count
            time.sleep(0.25)
