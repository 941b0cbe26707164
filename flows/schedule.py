"""Refreshing one study on a schedule, from this process."""

import sys
from typing import Any
from zoneinfo import available_timezones

from prefect import flow
from prefect.client.schemas.schedules import CronSchedule
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from halengine.errors import InputError, did_you_mean
from halengine.flows.analysis import analyse_study
from halengine.report.words import moment
from halengine.results.manifest import now


def check_schedule(cron: str, timezone: str) -> None:
    if timezone not in available_timezones():
        # An abbreviation near the one typed may be on another continent.
        places = [zone for zone in available_timezones() if "/" in zone]
        hint = did_you_mean(timezone, places) or " Give a name such as Europe/London."
        raise InputError(f"There is no time zone {timezone!r}.{hint}")
    try:
        CronSchedule(cron=cron)
    except ValueError:
        raise InputError(
            f"{cron!r} is not a schedule. Give five fields, in quotes: minute, hour, day, month and weekday. "
            '"0 6 * * 1" is Mondays at 06:00.'
        ) from None


@flow(name="halengine-analysis", persist_result=False)
def refresh_study(study: str, out: str, store: str, jobs: int | None = None, dask: str | None = None) -> None:
    """One scheduled run, told to whoever watches `serve` as a summary or as one message."""
    try:
        text = analyse_study.fn(study, out, store, jobs, dask)
    except Exception as error:
        print(f"\n{moment(now())}: the refresh failed, and {out} is unchanged. {error}", file=sys.stderr)
        raise
    print(f"\n{moment(now())}: refreshed {out}.\n{text}", flush=True)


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
