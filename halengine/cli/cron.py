"""Checking a schedule before anything is served."""

import asyncio
from zoneinfo import available_timezones

from halengine.errors import InputError, did_you_mean


def check_schedule(cron: str, timezone: str) -> None:
    if timezone not in available_timezones():
        # An abbreviation near the one typed may be on another continent.
        places = [zone for zone in available_timezones() if "/" in zone]
        hint = did_you_mean(timezone, places) or " Give a name such as Europe/London."
        raise InputError(f"There is no time zone {timezone!r}.{hint}")
    # Other schedulers put a field of seconds first. Prefect reads it as the last, and would run every second.
    if len(cron.split()) > 5 or not _comes_round(cron):
        raise InputError(
            f"{cron!r} is not a schedule. Give five fields, in quotes: minute, hour, day, month and weekday, "
            'for a date that exists. "0 6 * * 1" is Mondays at 06:00.'
        )


def _comes_round(cron: str) -> bool:
    from prefect.server.schemas.schedules import CronSchedule

    try:
        return bool(asyncio.run(CronSchedule(cron=cron).get_dates(1)))
    except ValueError:
        return False
