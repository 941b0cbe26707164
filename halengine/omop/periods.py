"""New users as a long table, with a row for each person and period, for per-protocol effects."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from halengine.arrays import Ints
from halengine.cohort.outcomes import CENSORED
from halengine.ingest.limits import check_size
from halengine.omop.cohort import NewUsers

NO_DRUG = "(no drug)"


def long_table(users: NewUsers, column: str, outcomes: Sequence[str], horizon: int) -> tuple[pa.Table, Ints]:
    """The table, and whose each row is. Rows go on while any of `outcomes` does, up to period `horizon`.

    Period 1 starts on the index date. As in a life table, a later period counts if follow-up reaches its
    middle, or ends in it with an event. Someone who is not eligible has one row.
    """
    length, endings = users.omop.period_days, {}
    for name in users.omop.outcomes:
        status, days = users.ending(name)
        last = np.where(status == CENSORED, np.floor(days / length + 0.5), np.ceil(days / length))
        endings[name] = status, np.fmax(last, 1).astype(np.int64)
    reached = np.max([endings[name][1] for name in outcomes or endings], axis=0)
    counts = np.where(users.exclusions.isna(), np.minimum(reached, max(horizon, 1)), 1)
    check_size("The table of people and periods", rows=int(counts.sum()))
    person = np.repeat(np.arange(len(counts)), counts)
    period = np.arange(len(person)) - (np.cumsum(counts) - counts)[person] + 1
    start = users.index_day[person] + (period - 1) * length
    columns = {name: values.take(person) for name, values in users.baseline().items()}
    columns["arm"] = pa.array(
        np.where(period == 1, columns["arm"], _taken(users, person, start)), pa.string()
    )
    columns |= {name: users.first_record(name)[person] < start for name in users.omop.covariates}
    columns |= {name: status[person] * (period == last[person]) for name, (status, last) in endings.items()}
    return pa.table(columns | {column: period}), person


def _taken(users: NewUsers, person: Ints, day: Ints) -> np.ndarray:
    """The arm whose era covers each day. Of two, that which began later, as a switch would."""
    rows = pd.DataFrame({"person": users.starters.index[person], "day": day}).reset_index()
    pairs = rows.merge(users.eras, on="person")
    covers = pairs["day"].between(pairs["first_day"], pairs["last_day"] + users.omop.days_after_era)
    latest = pairs[covers].sort_values(["first_day", "arm"]).drop_duplicates("index", keep="last")
    taken = np.full(len(rows), NO_DRUG, dtype=object)
    taken[latest["index"]] = np.array(list(users.omop.arms), dtype=object)[latest["arm"]]
    return taken
