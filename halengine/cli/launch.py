"""Starting a flow from the command line. Bad input is refused first, before any server starts."""

import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from halengine.cli.cron import check_schedule
from halengine.cli.runtime import prefect_api, prefect_environment
from halengine.errors import InputError
from halengine.ingest import load_study
from halengine.pipeline.failures import RunError
from halengine.pipeline.intake import Intake, checked_intake, writable_store
from halengine.pipeline.progress import progress
from halengine.refresh.attempt import HeldError
from halengine.refresh.status import record_failure
from halengine.results.manifest import instant
from halengine.results.outputs import check_folder, read_manifest
from halengine.store.runs import history_name

DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", re.IGNORECASE)
"""Windows allows no folder with one of these names."""


def run_studies(
    studies: Sequence[Path],
    out: str,
    store: str,
    jobs: int | None,
    dask: str | None,
    *,
    accept: bool = False,
    word: bool = False,
) -> bool:
    """False if any was held. That does not stop the others."""
    root, published = check_folder(out), True
    waiting = _Waiting(studies, root)
    with waiting.told_of_failure():
        intakes = []
        for study in studies:
            with waiting.blaming(study):
                intakes.append(_checked(study, store, dask))
        folders = [root] if len(intakes) == 1 else _folder_each(intakes, root)
        with prefect_environment(), prefect_api(meanwhile=lambda: import_module("halengine.flows.analysis")):
            from halengine.flows.analysis import analyse_study

            for study, intake, folder in zip(studies, intakes, folders, strict=True):
                try:
                    with waiting.blaming(study):
                        run = _call(analyse_study, intake, folder, jobs, dask, accept=accept, word=word)
                except HeldError as held:
                    print(f"{study}: {held}\n", file=sys.stderr, flush=True)
                    published = False
                    run = None
                waiting.studies.remove(study)
                if run:
                    print(f"{run.summary.rstrip()}\n\nReport: {folder / 'report.html'}\n", flush=True)
    return published


class _Waiting:
    """The studies that have not ended. A failure outside their flows must still reach their status files."""

    def __init__(self, studies: Sequence[Path], root: Path) -> None:
        self.studies, self._root, self._alone = list(studies), root, len(studies) == 1
        self._started = instant()
        self._culprit: Path | None = None

    @contextmanager
    def blaming(self, study: Path) -> Iterator[None]:
        self._culprit = study
        yield
        self._culprit = None

    @contextmanager
    def told_of_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            other = RunError("The study was not run, because another in the same command failed.")
            for study in self.studies:
                for folder in self._folders(study):
                    record_failure(folder, self._started, error if self._culprit in (None, study) else other)
            raise

    def _folders(self, study: Path) -> list[Path]:
        if self._alone:
            return [self._root]
        with suppress(InputError):
            return [self._root / _plain(load_study(study).name)]
        found = []
        for folder in self._root.glob("*/"):
            with suppress(InputError, OSError):
                found += [folder] * (read_manifest(folder).get("study_file") == str(study.absolute()))
        return found


def run_simulation(study: Path, out: str, store: str, jobs: int | None, dask: str | None) -> None:
    folder = check_folder(out)
    if (folder / "report.html").exists():
        raise InputError(
            f"{folder} holds a run, whose files a simulation would replace. Choose another --out."
        )
    intake = _checked(study, store, dask, blind=True)
    with prefect_environment(), prefect_api(meanwhile=lambda: import_module("halengine.flows.simulation")):
        from halengine.flows.simulation import simulate_study

        print(_call(simulate_study, intake, folder, jobs, dask))
        print(f"\nTable: {folder / 'simulation.csv'}\nplan_hash: {intake.study.fingerprint()}", flush=True)


def serve_study(
    study: Path, cron: str, timezone: str, out: str, store: str, jobs: int | None, dask: str | None
) -> None:
    with prefect_environment():
        from halengine.flows.schedule import serve

        check_schedule(cron, timezone)
        folder = check_folder(out)
        intake = _checked(study, store, dask)
        name, parameters = intake.study.name, _parameters(intake, folder, jobs, dask)
        deployment = _plain(history_name(name, str(intake.path)))
        del intake  # each refresh reads the data afresh
        # Prefect imports from the working folder first, so a user's modules there could hide a library.
        with prefect_api(), tempfile.TemporaryDirectory() as empty, chdir(empty):
            print(f"Refreshing {name!r} on {cron!r} ({timezone}), into {folder}.", file=sys.stderr)
            print("Nothing runs until the first scheduled time. Ctrl-C stops.", file=sys.stderr)
            serve(deployment, cron, timezone, parameters)


def _checked(study: Path, store: str, dask: str | None, *, blind: bool = False) -> Intake:
    if dask and not find_spec("prefect_dask"):
        raise InputError("--dask needs an extra: pip install 'halengine[dask]'.")
    if dask and not re.fullmatch(r"(\w+://)?[\w.\[\]:-]+:\d+/?", dask):
        raise InputError("--dask is the address of a scheduler, such as tcp://127.0.0.1:8786.")
    intake = Intake(study, writable_store(store), blind=blind)
    with progress(f"Reading the data of {intake.study.name!r}"):
        intake.check()
    return intake


def _call(flow: Any, intake: Intake, folder: Path, jobs: int | None, dask: str | None, **more: Any) -> Any:
    token = checked_intake.set(intake)
    try:
        return flow(**_parameters(intake, folder, jobs, dask), **more)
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
    plain = re.sub(r"[^\w.-]+", "-", name).strip(".-") or "study"
    return f"study-{plain}" if DEVICE_NAME.match(plain) else plain
