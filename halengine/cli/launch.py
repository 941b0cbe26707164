"""Starting a flow from the command line. Bad input is refused first, before any server starts."""

import os
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import chdir
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from halengine.cli.runtime import prefect_api
from halengine.errors import InputError
from halengine.pipeline.intake import Intake, checked_intake
from halengine.pipeline.progress import progress
from halengine.results.outputs import check_folder
from halengine.store.parquet import open_store

QUIET = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}
"""The command prints progress and one message of its own. Prefect's log still goes to its server."""


def run_studies(studies: Sequence[Path], out: str, store: str, jobs: int | None, dask: str | None) -> None:
    folder = check_folder(out)
    intakes = [_checked(study, store, dask) for study in studies]
    folders = [folder] if len(intakes) == 1 else _folder_each(intakes, folder)
    os.environ.update(QUIET | dict(os.environ))
    with prefect_api(meanwhile=lambda: import_module("halengine.flows.analysis")):
        from halengine.flows.analysis import analyse_study

        for intake, folder in zip(intakes, folders, strict=True):
            print(_call(analyse_study, intake, folder, jobs, dask).rstrip())
            print(f"\nReport: {folder / 'report.html'}\n", flush=True)


def run_simulation(study: Path, out: str, store: str, jobs: int | None, dask: str | None) -> None:
    folder = check_folder(out)
    if (folder / "report.html").exists():
        raise InputError(
            f"{folder} holds a run, whose files a simulation would replace. Choose another --out."
        )
    intake = _checked(study, store, dask, blind=True)
    os.environ.update(QUIET | dict(os.environ))
    with prefect_api(meanwhile=lambda: import_module("halengine.flows.simulation")):
        from halengine.flows.simulation import simulate_study

        print(_call(simulate_study, intake, folder, jobs, dask))
        print(f"\nTable: {folder / 'simulation.csv'}\nplan_hash: {intake.study.fingerprint()}", flush=True)


def serve_study(
    study: Path, cron: str, timezone: str, out: str, store: str, jobs: int | None, dask: str | None
) -> None:
    os.environ.update(QUIET | dict(os.environ))
    from halengine.flows.schedule import check_schedule, serve

    check_schedule(cron, timezone)
    folder = check_folder(out)
    intake = _checked(study, store, dask)
    name, parameters = intake.study.name, _parameters(intake, folder, jobs, dask)
    del intake  # each refresh reads the data afresh
    # Prefect imports from the working folder first, so a user's modules there could hide a library.
    with prefect_api(), tempfile.TemporaryDirectory() as empty, chdir(empty):
        print(f"Refreshing {name!r} on {cron!r} ({timezone}), into {folder}.", file=sys.stderr)
        print("Nothing runs until the first scheduled time. Ctrl-C stops.", file=sys.stderr)
        serve(_plain(name), cron, timezone, parameters)


def _checked(study: Path, store: str, dask: str | None, *, blind: bool = False) -> Intake:
    if dask and not find_spec("prefect_dask"):
        raise InputError("--dask needs an extra: pip install 'halengine[dask]'.")
    if dask and not re.fullmatch(r"(\w+://)?[\w.\[\]:-]+:\d+/?", dask):
        raise InputError("--dask is the address of a scheduler, such as tcp://127.0.0.1:8786.")
    opened = open_store(store)
    if opened.files.is_local:
        check_folder(opened.address, "--store")
    intake = Intake(study, opened, blind=blind)
    with progress(f"Reading the data of {intake.study.name!r}"):
        intake.check()
    return intake


def _call(flow: Any, intake: Intake, folder: Path, jobs: int | None, dask: str | None) -> str:
    token = checked_intake.set(intake)
    try:
        return flow(**_parameters(intake, folder, jobs, dask))
    finally:
        checked_intake.reset(token)


def _parameters(intake: Intake, folder: Path, jobs: int | None, dask: str | None) -> dict[str, Any]:
    return {
        "study": str(intake.path),
        "out": str(folder),
        "store": intake.store.address,
        "jobs": jobs,
        "dask": dask,
    }


def _folder_each(intakes: Sequence[Intake], out: Path) -> list[Path]:
    names = [_plain(intake.study.name) for intake in intakes]
    for name in names:
        if sum(other.casefold() == name.casefold() for other in names) > 1:
            raise InputError(f"Two studies would both write to {out / name}. Give each its own `name`.")
    return [check_folder(out / name) for name in names]


def _plain(name: str) -> str:
    """A study's name, fit to name a folder or a deployment."""
    return re.sub(r"[^\w.-]+", "-", name).strip(".-") or "study"
