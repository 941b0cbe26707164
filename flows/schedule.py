"""Refreshing one study on a schedule, from this process."""

from typing import Any
from zoneinfo import available_timezones

from halengine.errors import InputError, did_you_mean


def check_schedule(cron: str, timezone: str) -> None:
    from prefect.client.schemas.schedules import CronSchedule

    if timezone not in available_timezones():
        hint = did_you_mean(timezone, available_timezones()) or " Give a name such as Europe/London."
        raise InputError(f"There is no time zone {timezone!r}.{hint}")
    try:
        CronSchedule(cron=cron)
    except ValueError:
        raise InputError(
            f"{cron!r} is not a schedule. Give five fields, in quotes: minute, hour, day, month and weekday. "
            '"0 6 * * 1" is Mondays at 06:00.'
        ) from None


def serve(name: str, cron: str, timezone: str, parameters: dict[str, Any]) -> None:
    """Each refresh runs in a process of its own, one at a time, so a failure ends only that refresh."""
    from prefect.schedules import Cron
    from prefect.types.entrypoint import EntrypointType

    from flows.analysis import analyse_study

    analyse_study.serve(
        name=name,
        schedule=Cron(cron, timezone=timezone),
        parameters=parameters,
        limit=1,
        print_starting_message=False,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
