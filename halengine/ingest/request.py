"""What a study asks of one source: which columns, coded how, and which rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from halengine.cohort.cells import fold
from halengine.cohort.source import columns_used, optional_columns
from halengine.errors import did_you_mean
from halengine.ingest.eligibility import Criterion, criteria
from halengine.ingest.raw import Wanted
from halengine.ingest.values import Coding
from halengine.spec.sources import EVERY_COLUMN, Files, Source, StudyFile
from halengine.spec.study import Label

Value = TypeVar("Value")


@dataclass(frozen=True)
class Request:
    study: StudyFile
    name: str

    @property
    def source(self) -> Source:
        return self.study.sources[self.name]

    @property
    def external(self) -> bool:
        return self.study.trial not in (None, self.name)

    @cached_property
    def used(self) -> list[str]:
        return columns_used(self.study, external=self.external)

    @cached_property
    def trial_rules(self) -> tuple[Criterion, ...]:
        trial = self.study.sources.get(self.study.trial or "")
        return criteria(trial.where) if trial and self.external else ()

    @cached_property
    def rules(self) -> tuple[Criterion, ...]:
        """The source's own criteria, then those of the trial's that speak of covariates alone.

        The trial's others, such as `study = 1` or a protocol flag, say nothing of who could have joined it.
        """
        covariates = {fold(name) for name in self.study.covariates}
        shared = [
            rule for rule in self.trial_rules if rule.columns and set(map(fold, rule.columns)) <= covariates
        ]
        return (*criteria(self.source.where), *shared)

    @cached_property
    def names(self) -> list[str]:
        """The study's columns, then any others that the criteria mention."""
        return list(
            dict.fromkeys(
                [*self.used, *(self.known_as(name) for rule in self.rules for name in rule.columns)]
            )
        )

    def known_as(self, name: str) -> str:
        """The study's own spelling of a name in SQL."""
        return next((used for used in self.used if fold(used) == fold(name)), name)

    def header(self, name: str) -> str:
        return _look_up(self.source.columns, name) or name

    def wanted(self) -> Wanted:
        optional = optional_columns(self.study, external=self.external)
        required = [self.header(name) for name in self.names if name not in optional]
        hint = """ In `where`, double quotes name a column and single quotes hold text: "Age (years)" > 40."""
        hints = {name: hint for name in self.names if name not in self.used}
        exact = list(self.source.columns.values())
        return Wanted(required, [self.header(name) for name in optional], exact, hints=hints)

    def coding(self, name: str) -> Coding:
        study, treatment = self.study, self.study.treatment
        named: dict[str | None, list[Label | None]] = {
            item.column or item.status: [*(item.event or ()), *(item.competing or ()), *(item.censored or ())]
            for item in study.outcomes
        }
        named[treatment.column] = [treatment.control, *treatment.treated]
        return replace(
            self.stored_coding(self.header(name), self.source),
            recode=self._setting(self.source.recode, name) or {},
            scale=self._setting(self.source.scale, name),
            named_values=[value for value in named.get(name, ()) if value is not None],
            prefers_labels=name in study.covariates,
        )

    def stored_coding(self, header: str, options: Files) -> Coding:
        """What holds of a column under the source's own name for it, before any query."""
        name = next((name for name in self.names if fold(self.header(name)) == fold(header)), header)
        is_id = name in (self.study.id, self.study.cluster) and name not in self.study.covariates
        everywhere = () if is_id else options.missing.get(EVERY_COLUMN, ())
        missing = (*everywhere, *(self._setting(options.missing, name) or ()))
        return Coding(missing, is_id=is_id, is_category=name in self.study.categorical)

    def _setting(self, settings: Mapping[str, Value], name: str) -> Value | None:
        """A column's setting, under the study's name or else the source's."""
        by_header = self.header(name) not in self.names
        found = _look_up(settings, name)
        return _look_up(settings, self.header(name)) if found is None and by_header else found

    def misspelt_settings(self) -> Iterator[str]:
        """Settings for a column that is nearly, but not quite, one in use. They would silently do nothing."""
        known = {fold(name) for name in [*self.names, *map(self.header, self.names)]}
        for key in ("recode", "scale") if self.source.query else ("recode", "scale", "missing"):
            for name in getattr(self.source, key):
                if fold(name) not in known and (hint := did_you_mean(name, self.names)):
                    yield f"sources.{self.name}.{key}: the study uses no column {name!r}.{hint}"


def _look_up(settings: Mapping[str, Value], name: str) -> Value | None:
    return settings.get(
        name, next((value for key, value in settings.items() if fold(key) == fold(name)), None)
    )
