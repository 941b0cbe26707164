"""A CDM's new users as one table: who is eligible, and when and how their follow-up ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from halengine.arrays import Bools, Floats, Ints
from halengine.cohort.codes import FEWEST_WITH_CODE, packed
from halengine.cohort.outcomes import CENSORED, COMPETING, EVENT
from halengine.errors import InputError, refuse
from halengine.omop import queries
from halengine.omop.databases import Cdm
from halengine.omop.model import SEXES
from halengine.spec.omop import Omop

BY_CHANCE = 0.001
"""A drug was out of use if a run of starts without it, at either end of the calendar, is less likely."""


@dataclass(frozen=True)
class NewUsers:
    """Everyone who ever had one of the drugs, in the order of their ids. Days count from 1970."""

    cdm: Cdm
    omop: Omop
    prior: Sequence[str]
    """The outcomes whose history excludes."""

    @cached_property
    def design(self) -> queries.Design:
        return queries.Design(self.cdm.tables, self.omop)

    @cached_property
    def starters(self) -> pd.DataFrame:
        found = self.cdm.select(self.design.starters())
        found = found.set_column(found.column_names.index("known"), "known", found["known"].is_valid())
        frame = found.to_pandas().set_index("person")
        if not frame.index.is_unique:
            raise InputError(
                f"The table 'person' of {self.cdm.title} has rows that share a person_id and differ in sex "
                "or year of birth. Keep one row for each person."
            )
        return frame

    @cached_property
    def index_day(self) -> Ints:
        return self.starters["index_day"].to_numpy(np.int64)

    @cached_property
    def exclusions(self) -> pd.Categorical:
        """The first criterion that each person fails. None looks past the index date."""
        people, omop, day = self.starters, self.omop, self.index_day
        failed = {
            "in the person table": ~people["known"],
            "one arm's drug alone on the index date": people["arms"] > 1,
            "under observation on the index date": people["first_day"].isna(),
            "alive at the index date": people["died"] < day,
            f"{omop.washout} days of observation before the index date": day - people["first_day"]
            < omop.washout,
        }
        if omop.common_period:
            failed["started when all the drugs were in use"] = self._out_of_period(
                ~np.any(list(failed.values()), axis=0)
            )
        failed |= {f"no {name} by the index date": self.first_record(name) <= day for name in self.prior}
        marks = np.array(list(failed.values()), dtype=bool)
        codes = np.where(marks.any(axis=0), marks.argmax(axis=0), -1)
        reasons = pd.Categorical.from_codes(codes, list(failed))
        refuse([problem for arm in range(len(omop.arms)) for problem in self._unless_filled(arm, reasons)])
        return reasons

    def baseline(self) -> dict[str, pa.Array]:
        people, dates = self.starters, self.index_day.astype("datetime64[D]")
        years = dates.astype("datetime64[Y]").astype(np.int64) + 1970
        sexes = {
            code: SEXES.get(code, f"concept {code:.0f}") for code in people["gender"].unique() if code > 0
        }
        arms = np.array(list(self.omop.arms), dtype=object)[people["arm"].to_numpy(np.int64)]
        return {
            "person_id": pa.array(people.index.to_numpy()),
            "arm": pa.array(arms, pa.string(), mask=(people["arms"] > 1).to_numpy()),
            "age": pa.array(years - people["born"].where(people["born"] > 0), from_pandas=True),
            "sex": pa.array(people["gender"].map(sexes).astype("str"), pa.string(), from_pandas=True),
            "index_date": pa.array(dates),
            "index_year": pa.array(years),
        }

    def table(self) -> pa.Table:
        """The columns that a study may use."""
        columns = self.baseline() | {
            name: self.first_record(name) < self.index_day for name in self.omop.covariates
        }
        for name in self.omop.outcomes:
            columns[name], days = self.ending(name)
            columns[f"{name}_days"] = pa.array(days, from_pandas=True)
        return pa.table(columns)

    def ending(self, outcome: str) -> tuple[Ints, Floats]:
        """How follow-up ends, and after how many days. An event on the day of death is an event."""
        event, death = self._outcome(outcome, "next_day"), self.starters["died"].to_numpy(float)
        day = np.fmin(np.fmin(event, death), self.last_followed)
        status = np.select([event == day, death == day], [EVENT, COMPETING], CENSORED)
        return status, np.where(self.starters["first_day"].isna(), np.nan, day - self.index_day)

    @cached_property
    def last_followed(self) -> Floats:
        observed = self.starters["last_day"].to_numpy(float)
        if self.omop.follow_up == "observation":
            return observed
        eras, people = self.eras, self.starters.index
        is_own = eras["arm"].to_numpy() == self.starters["arm"].reindex(eras["person"]).to_numpy()
        stopped = eras[is_own].groupby("person")["last_day"].min().reindex(people).to_numpy(float)
        switched = eras[~is_own].groupby("person")["first_day"].min().reindex(people).to_numpy(float)
        return np.fmin(observed, np.fmin(stopped + self.omop.days_after_era, switched))

    @cached_property
    def eras(self) -> pd.DataFrame:
        return self.cdm.select(self.design.eras()).to_pandas()

    def first_record(self, name: str) -> Floats:
        """The day of each person's first record of an outcome or covariate, if there is one."""
        return self._outcome(name, "earliest")

    def codes(self, eligible: Bools) -> tuple[pd.Series, pd.DataFrame]:
        """Each eligible person's codes, written CONCEPT@WINDOW, and the names of all but the rarest."""
        history = self.cdm.select(self.design.history())
        rows = self.starters.index.get_indexer(history["person"].to_numpy()).astype(np.int32)
        places, concepts = pd.factorize(history["concept"].to_numpy())
        places, days = (
            places.astype(np.int32),
            history["days_before"].to_numpy(),
        )
        del history
        windows = sorted(set(self.omop.windows))
        within = [eligible[rows] & (days <= window) for window in windows]
        codes = np.concatenate([places[own] * len(windows) + place for place, own in enumerate(within)])
        tokens = [f"{concept}@{window}" for concept in concepts for window in windows]
        cells = packed(np.concatenate([rows[own] for own in within]), codes, tokens, len(eligible))
        shared = np.flatnonzero(np.bincount(codes, minlength=len(tokens)) >= FEWEST_WITH_CODE)
        return cells, self._names(sorted(tokens[code] for code in shared))

    def _names(self, tokens: list[str]) -> pd.DataFrame:
        parts = [tuple(map(int, token.split("@"))) for token in tokens]
        found = self.cdm.select(queries.concepts(self.cdm.tables, {0, *(concept for concept, _ in parts)}))
        words = dict(zip(found["concept"].to_pylist(), found["name"].to_pylist(), strict=True))
        names = [
            f"{words.get(concept) or 'Concept'} ({concept}), last {days} days" for concept, days in parts
        ]
        return pd.DataFrame({"code": tokens, "name": names}, dtype="str")

    @cached_property
    def _outcomes(self) -> pd.DataFrame:
        return self.cdm.select(self.design.outcomes()).to_pandas()

    def _outcome(self, name: str, column: str) -> Floats:
        own = self._outcomes[self._outcomes["outcome"] == list(self.omop.sought).index(name)]
        return own.set_index("person")[column].reindex(self.starters.index).to_numpy(float)

    def _out_of_period(self, eligible: Bools) -> Bools:
        """Some drug always starts first by chance, which is no reason to exclude anyone."""
        day, outside = self.index_day, np.zeros(len(eligible), dtype=bool)
        for arm in np.unique(self.starters["arm"][eligible]):
            own = eligible & (self.starters["arm"] == arm).to_numpy()
            for run in (day < day[own].min(), day > day[own].max()):
                if (1 - own.sum() / eligible.sum()) ** (run & eligible).sum() < BY_CHANCE:
                    outside |= run
        return outside

    def _unless_filled(self, arm: int, reasons: pd.Categorical) -> list[str]:
        name, people = list(self.omop.arms)[arm], self.starters
        own = reasons[((people["arm"] == arm) & (people["arms"] == 1)).to_numpy()]
        if own.isna().any():
            return []
        if not len(own):
            return [
                f"The arm {name!r} is empty: nobody starts on its drugs alone. Check that its concepts are "
                "standard ones, that they are in `drug_exposure`, and that no other arm has them."
            ]
        return [
            f"The arm {name!r} is empty: all who start its drugs are excluded, most by the criterion "
            f'"{own.value_counts().idxmax()}". Relax `washout`, `common_period` or `exclude_prior`.'
        ]
