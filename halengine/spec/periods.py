"""The keys of a study that follows treatment over time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from halengine.spec.base import Settings

if TYPE_CHECKING:
    from halengine.spec.study import Study


class StartStop(Settings):
    """Rows that each cover a stretch of follow-up, to be cut into periods."""

    start: str
    stop: str
    length: Annotated[float, Field(gt=0)]
    """Of one period, in the units of `start` and `stop`. A period is known by the time at which it ends."""


def clock_columns(study: "Study") -> list[str]:
    """The columns that place a row in time."""
    if isinstance(study.period, StartStop):
        return [study.period.start, study.period.stop]
    return [study.period] if study.period else []


def rule_columns(study: "Study") -> list[str]:
    rules = [keys.get("rules") for keys in study.analyses if study.period]
    names = [name for own in rules if isinstance(own, dict) for name in own.values() if isinstance(name, str)]
    return list(dict.fromkeys(names))


def period_columns(study: "Study") -> list[str]:
    """Those that only a study with `period` reads."""
    return [*clock_columns(study), *study.time_varying, *rule_columns(study)]


def period_problems(study: "Study") -> Iterator[str]:
    """Keys that need `period`, and keys that do not go with it."""
    if study.period is None:
        if study.time_varying:
            yield "`time_varying` needs `period`, the column that says which period a row is. Add it"
        for outcome in study.outcomes:
            if outcome.column and outcome.horizon is not None:
                yield (
                    "an outcome with `column` and `horizon` needs `period`. Add it or, with one row for "
                    "each patient, give `time`, `status`, `event` and `horizon` and no `column`"
                )
        return
    if study.id is None:
        yield "`period` needs `id`, the column that says whose row it is. Add it"
    if study.treatment.type == "dose":
        yield "a dose cannot be followed over time. Group the doses into arms, or remove `period`"
    if study.simulation:
        yield "a study with `period` cannot be simulated. Remove `simulation`"
    for outcome in study.outcomes:
        if outcome.type == "count" or outcome.exposure:
            yield 'a count cannot be followed over time. Give it type = "continuous" and no `exposure`'
        elif outcome.column is None or outcome.horizon is None:
            yield (
                "with `period`, an outcome is a `column` and a `horizon`, as in "
                '{ column = "died", type = "time_to_event", horizon = 12 }'
            )
        elif isinstance(study.period, StartStop) and outcome.type != "time_to_event":
            yield 'start-stop rows need outcomes of type = "time_to_event". For visits, give each a row'
    fixed = {study.id, study.treatment.column, study.weights, study.cluster, *clock_columns(study)}
    for name in study.time_varying:
        if name in study.covariates:
            yield f"{name!r} is in `covariates` and in `time_varying`. List it once"
        elif any(name in outcome.columns for outcome in study.outcomes):
            yield (
                f"{name!r} is an outcome, which follows its period's treatment. Leave it out of "
                "`time_varying`: its own earlier values are used without being listed"
            )
        elif name in fixed or study.time_varying.count(name) > 1:
            yield f"{name!r} is listed twice, or has another role. Leave it out of `time_varying`"
