"""What a study asks of one source: which columns, coded how, and which rows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from halengine.cohort.cells import fold
from halengine.cohort.patterns import is_pattern, matches, other_roles, spelt_out
from halengine.cohort.source import columns_used, optional_columns
from halengine.errors import did_you_mean
from halengine.ingest.coding import Coding
from halengine.ingest.eligibility import Criterion, criteria
from halengine.ingest.raw import Wanted
from halengine.spec.periods import rule_columns
from halengine.spec.sources import EVERY_COLUMN, Files, Source, StudyFile
from halengine.spec.study import Label

Value = TypeVar("Value")


@dataclass(frozen=True)
class Request:
    study: StudyFile
    name: str
    spelt_out: bool = False
    """The study's patterns have been replaced by this source's columns."""

    @property
    def source(self) -> Source:
        return self.study.sources[self.name]

    @property
    def external(self) -> bool:
        return self.study.is_external(self.name)

    @cached_property
    def used(self) -> list[str]:
        return columns_used(self.study, external=self.external, target=self.name == self.study.target)

    @cached_property
    def patterns(self) -> list[str]:
        return [] if self.spelt_out else [name for name in self.study.covariates if is_pattern(name)]

    def given(self, headers: Iterable[str]) -> "Request":
        """The request with its patterns spelt out, once these headers have been read."""
        renamed = {fold(header): name for name, header in self.source.columns.items()}
        names = dict.fromkeys(renamed.get(fold(header), header) for header in headers)
        return Request(spelt_out(self.study, list(names)), self.name, spelt_out=True)

    @cached_property
    def _covariates(self) -> set[str]:
        return set(map(fold, self.study.covariates))

    def is_covariate(self, name: str) -> bool:
        return fold(name) in self._covariates or (
            matches(name, self.patterns) and fold(name) not in other_roles(self.study)
        )

    @cached_property
    def trial_rules(self) -> tuple[Criterion, ...]:
        trial = self.study.sources.get(self.study.trial or "")
        return criteria(trial.where) if trial and self.external and self.name != self.study.target else ()

    @cached_property
    def rules(self) -> tuple[Criterion, ...]:
        """The source's own criteria, then those of the trial's that speak of covariates alone.

        The trial's others, such as `study = 1` or a protocol flag, say nothing of who could have joined it.
        """
        shared = [
            rule for rule in self.trial_rules if rule.columns and all(map(self.is_covariate, rule.columns))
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
        optional = optional_columns(self.study, external=self.external, target=self.name == self.study.target)
        optional += [
            *self.patterns,
            *(
                name
                for name in self.source.columns
                if matches(name, self.patterns) and self.is_covariate(name)
            ),
        ]
        required = [self.header(name) for name in self.names if name not in optional]
        hint = """ In `where`, double quotes name a column and single quotes hold text: "Age (years)" > 40."""
        hints = dict.fromkeys(self.names[len(self.used) :], hint)
        exact = list(self.source.columns.values())
        taken = (
            {*other_roles(self.study), *map(fold, [*self.source.columns, *exact])} if self.patterns else ()
        )
        return Wanted(
            required,
            list(map(self.header, optional)),
            exact,
            hints=hints,
            patterns=self.patterns,
            not_matched=sorted(taken),
        )

    def coding(self, name: str) -> Coding:
        study, treatment = self.study, self.study.treatment
        named: dict[str | None, list[Label | None]] = {
            item.column or item.status: [*(item.event or ()), *(item.competing or ()), *(item.censored or ())]
            for item in study.outcomes
        }
        for column in (treatment.column, *rule_columns(study)):
            named[column] = [treatment.control, *treatment.treated]
        return replace(
            self.stored_coding(self.header(name), self.source),
            recode=self._setting(self.source.recode, name) or {},
            scale=self._setting(self.source.scale, name),
            named_values=[value for value in named.get(name, ()) if value is not None],
            prefers_labels=self.is_covariate(name) or name in study.time_varying,
        )

    def stored_coding(self, header: str, options: Files) -> Coding:
        """What holds of a column under the source's own name for it, before any query."""
        name = self.name_of(header)
        is_id = name in (self.study.id, self.study.cluster) and not self.is_covariate(name)
        everywhere = () if is_id else options.missing.get(EVERY_COLUMN, ())
        missing = (*everywhere, *(self._setting(options.missing, name) or ()))
        is_category = name in self.study.categorical or matches(
            name, filter(is_pattern, self.study.categorical)
        )
        return Coding(missing, is_id=is_id, is_category=is_category)

    @cached_property
    def _names_by_header(self) -> dict[str, str]:
        return {fold(self.header(name)): name for name in reversed(self.names)}

    def name_of(self, header: str) -> str:
        return self._names_by_header.get(fold(header), header)

    def _setting(self, settings: Mapping[str, Value], name: str) -> Value | None:
        """A column's setting, under the study's name or else the source's."""
        if not settings:
            return None
        by_header = self.header(name) not in self.names
        found = _look_up(settings, name)
        return _look_up(settings, self.header(name)) if found is None and by_header else found

    def misspelt_settings(self) -> Iterator[str]:
        """Settings for a column that is nearly, but not quite, one in use. They would silently do nothing."""
        known = {fold(name) for name in [*self.names, *map(self.header, self.names)]}
        renamed = {fold(header) for name, header in self.source.columns.items() if self.is_covariate(name)}
        for key in ("recode", "scale") if self.source.query else ("recode", "scale", "missing"):
            for name in getattr(self.source, key):
                unused = (
                    fold(name) not in known and not matches(name, self.patterns) and fold(name) not in renamed
                )
                if unused and (hint := did_you_mean(name, self.names)):
                    yield f"sources.{self.name}.{key}: the study uses no column {name!r}.{hint}"


def _look_up(settings: Mapping[str, Value], name: str) -> Value | None:
    return settings.get(
        name, next((value for key, value in settings.items() if fold(key) == fold(name)), None)
    )
