"""Refreshing one study on a schedule, from this process."""

import sys
from typing import Any

from prefect import flow
from prefect.schedules import Cron
from prefect.states import State
from prefect.types.entrypoint import EntrypointType

from halengine.flows.analysis import analyse_study
from halengine.report.words import moment
from halengine.results.manifest import now
from halengine.tasks.publishing import record_crash


def _tell_of_crash(flow: Any, flow_run: Any, state: State[Any]) -> None:
    print(f"\n{moment(now())}: the refresh crashed. {state.message}", file=sys.stderr)


@flow(name="halengine-analysis", persist_result=False, on_crashed=[record_crash, _tell_of_crash])
def refresh_study(
    study: str,
    out: str,
    store: str,
    jobs: int | None = None,
    dask: str | None = None,
    accept: bool = False,
    word: bool = False,
) -> Any:
    """One scheduled run, told to whoever watches `serve` as a summary or as one message."""
    try:
        ending = analyse_study.fn(study, out, store, jobs, dask, accept, word)
    except Exception as error:
        print(f"\n{moment(now())}: the refresh failed, and the report is unchanged. {error}", file=sys.stderr)
        raise
    if isinstance(ending, State):
        print(f"\n{moment(now())}: {ending.message}", file=sys.stderr)
    else:
        print(f"\n{moment(now())}: refreshed {out}.\n{ending}", flush=True)
    return ending


def serve(name: str, cron: str, timezone: str, parameters: dict[str, Any]) -> None:
    """Each refresh runs in a process of its own, one at a time, so a failure ends only that refresh."""
    refresh_study.serve(
        name=name,
        schedule=Cron(cron, timezone=timezone),
        parameters=parameters,
        limit=1,
        print_starting_message=False,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
