"""Reasons to hold a refresh. They name sources and columns, and never a value or a small count."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from halengine.arrays import Bools
from halengine.cohort.cohort import Cohort
from halengine.refresh import units
from halengine.refresh.changes import RowChanges
from halengine.results.small_counts import shown_count
from halengine.spec.gates import Gates
from halengine.spec.study import Study

FALSE_HOLDS = 0.002
"""The significance level of the tests for other units, shared among all of a study's columns."""
MEASURES = ("dose", "outcome", "covariate")


@dataclass(frozen=True)
class Reason:
    code: str
    message: str


@dataclass(frozen=True)
class Endings:
    """A source's files that stop in the middle of a line or record: at the last look, and now."""

    before: Sequence[str] = ()
    now: Sequence[str] = ()


def reasons_to_hold(
    study: Study, before: Cohort, after: Cohort, rows: RowChanges, endings: Mapping[str, Endings]
) -> list[Reason]:
    """Compare each source with itself at the last published look."""
    columns = [name for name in before.frame if name.partition(".")[0] in MEASURES]
    level = FALSE_HOLDS / (len(columns) * len(rows.counts))
    reasons: list[Reason] = []
    for name in rows.counts["source"] if rows.moved or any(c not in after.frame for c in columns) else ():
        source = _Source(name, study, before.frame, after.frame, rows, columns)
        reasons += source.vanished_rows() or source.vanished_values()
        reasons += source.other_units(level)
        reasons += source.cut_short(endings.get(name, Endings()))
    return reasons


def fewer_rows(study: Study, before: int, after: int) -> list[Reason]:
    """All that can be checked once the last look's rows are no longer in the store."""
    if before - after <= study.gates.vanished * before:
        return []
    return [Reason("vanished", f"The study has lost {shown_count(before - after, study.min_cell)} rows.")]


@dataclass(frozen=True)
class _Source:
    name: str
    study: Study
    before: pd.DataFrame
    after: pd.DataFrame
    rows: RowChanges
    columns: list[str]

    @property
    def gates(self) -> Gates:
        return self.study.gates

    @cached_property
    def earlier(self) -> pd.DataFrame:
        return self.before[self.before["source"] == self.name]

    @cached_property
    def own(self) -> Bools:
        return (self.after["source"] == self.name).to_numpy()

    def pairs(self, column: str) -> tuple[pd.Series, pd.Series]:
        """The values of the rows that both looks have."""
        kept = self.own & ~self.rows.added
        then, now = self.before[column].iloc[self.rows.match[kept]], self.after[column][kept]
        return then.set_axis(now.index), now

    def vanished_rows(self) -> list[Reason]:
        lost = int(self.rows.counts.set_index("source").loc[self.name, "removed"])
        if lost <= self.gates.vanished * len(self.earlier):
            return []
        message = (
            f"Source {self.name!r} has lost {shown_count(lost, self.study.min_cell)} rows, "
            f"which is over {100 * self.gates.vanished:g}% of those it had."
        )
        unknown = " Without an `id`, a revised row counts as lost." * ("id" not in self.after)
        return [Reason("vanished", message + unknown)]

    def vanished_values(self) -> list[Reason]:
        def lost(column: str) -> int:
            if column not in self.after:  # It became empty or constant, and was dropped.
                return self.earlier[column].count()
            then, now = self.pairs(column)
            return (then.notna() & now.isna()).sum()

        emptied = [c for c in self.columns if lost(c) > self.gates.vanished * len(self.earlier)]
        message = f"In source {self.name!r}, earlier rows have lost their values of {self._named(emptied)}."
        return [Reason("vanished", message)] if emptied else []

    def other_units(self, level: float) -> list[Reason]:
        if not self.gates.units:
            return []
        odd = [c for c in self.columns if c in self.after and self._in_other_units(c, level)]
        message = f"In source {self.name!r}, new values of {self._named(odd)} look like other units or codes."
        return [Reason("units", message)] if odd else []

    def cut_short(self, endings: Endings) -> Iterator[Reason]:
        """Some programs never end the last line. Then only the last row itself can show a cut."""
        if self.gates.cut_short and endings.now and (not endings.before or self._last_row_is_odd()):
            message = f"{', '.join(endings.now)} stops in the middle of a line, so it may be cut short."
            yield Reason("cut_short", f"In source {self.name!r}, {message}")

    def _in_other_units(self, column: str, level: float) -> bool:
        if "exposure." + column.removeprefix("outcome.") in self.after:
            return False  # A count has no units, and grows with its exposure.
        factor, (then, now) = self.gates.units, self.pairs(column)
        arrived = self.own & self.rows.added
        arrived[now.index[then.isna() & now.notna()]] = True
        earlier, fresh = self.earlier[column], self.after[column][arrived]
        if units.recoded(earlier, fresh) or units.recoded(then, now):
            return True
        if isinstance(earlier.dtype, pd.CategoricalDtype):
            return False
        status = "event." + column.removeprefix("outcome.")
        is_time = status in self.before and status in self.after
        # Censored times grow with follow-up.
        settled = (self.pairs(status)[0] != 0).to_numpy() if is_time else then.notna().to_numpy()
        converted = units.converted(then.to_numpy()[settled], now.to_numpy()[settled], factor)
        if converted > self.gates.vanished * settled.sum():
            return True
        if is_time:
            own = self.after[self.own]
            times, events = own[column].to_numpy(), own[status].to_numpy() != 0
            return units.hazard_differs(times, events, arrived[self.own], factor**2, level)
        count = self.after["cluster"][arrived].nunique() if "cluster" in self.after else len(fresh)
        sizes = units.log_sizes(earlier.to_numpy()), units.log_sizes(fresh.to_numpy())
        return units.rescaled(*sizes, factor, self.gates.drift, level, count)

    def _last_row_is_odd(self) -> bool:
        if not self.own.any():
            return False
        last = self.after["source_row"][self.own].idxmax()
        if self.rows.revised[last] and self.rows.revised[self.own].sum() == 1:
            return True
        numbers = self.earlier[[c for c in self.columns if c in self.after]].select_dtypes(float)
        return self.rows.added[last] and any(
            units.far_out(
                units.log_sizes(numbers[column].to_numpy()),
                units.log_sizes(np.array([self.after.loc[last, column]])),
                self.gates.units or Gates().units,
            ).any()
            for column in numbers
            if self.after[column].dtype == float
        )

    def _named(self, columns: list[str]) -> str:
        return ", ".join(repr(c.partition(".")[2] or self.study.treatment.column) for c in columns)
