"""A new-user, active-comparator design on the OMOP Common Data Model."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from halengine.spec.base import Settings, listed

PERSON_COLUMNS = ("person_id", "arm", "age", "sex", "index_date", "index_year")

Concepts = Annotated[tuple[Annotated[int, Field(gt=0, lt=2**63, strict=True)], ...], BeforeValidator(listed)]
Days = Annotated[int, Field(ge=0, le=100_000)]


def _long_form(given: Any) -> Any:
    return given if isinstance(given, dict | ConceptSet) else {"concepts": given}


class ConceptSet(Settings):
    """Standard concepts, by their ids."""

    concepts: Annotated[Concepts, Field(min_length=1)]
    exclude: Concepts = ()
    descendants: bool = True
    """Whether each concept, included or excluded, stands for those below it too."""


AnyConceptSet = Annotated[ConceptSet, BeforeValidator(_long_form)]


class Omop(Settings):
    """Who enters the cohort, what is known of them beforehand, and how long they are followed."""

    arms: Annotated[dict[str, AnyConceptSet], Field(min_length=2)]
    """The drugs of each arm. A person enters on the first day of any: the index date."""
    outcomes: Annotated[dict[str, AnyConceptSet], Field(min_length=1)]
    """Each gives the columns NAME (0 censored, 1 the event, 2 died first) and NAME_days."""
    washout: Days = 365
    """The days of observation needed before the index date."""
    common_period: bool = True
    """Whether to leave out those who start when another arm's drug is not in use."""
    exclude_prior: Annotated[tuple[str, ...], BeforeValidator(listed)] | None = None
    """The outcomes of which a record by the index date excludes. If omitted, those in `outcome`."""
    follow_up: Literal["observation", "treatment"] = "observation"
    """Follow-up stops at the end of observation, or also when the first drug is stopped or switched."""
    gap: Days = 30
    """The most days without a supply that do not end a drug era."""
    extension: Days | None = None
    """The days at risk after a drug era ends. If omitted, `gap`."""
    windows: Annotated[tuple[Annotated[Days, Field(ge=1)], ...], BeforeValidator(listed)] = (365, 30)
    """Codes are taken from each of these numbers of days before the index date. With [], there are none."""
    leave_out: AnyConceptSet | None = None
    """Concepts that are no covariates, as the arms' drugs never are."""
    covariates: dict[str, AnyConceptSet] = Field(default_factory=dict)
    """Further columns: 1 if there is any record before the index date, or before a period's start."""
    period_days: Annotated[Days, Field(ge=1)] = 30
    """With `period`: the length of one."""

    @property
    def days_after_era(self) -> int:
        return self.gap if self.extension is None else self.extension

    @property
    def sought(self) -> dict[str, ConceptSet]:
        """The concept sets whose first records are needed."""
        return self.outcomes | self.covariates

    @model_validator(mode="after")
    def _check(self) -> Self:
        columns = [
            *PERSON_COLUMNS,
            *self.covariates,
            *(f"{name}{end}" for name in self.outcomes for end in ("", "_days")),
        ]
        folded = [name.casefold() for name in columns]
        if twice := [name for name in columns if folded.count(name.casefold()) > 1]:
            raise ValueError(f"two columns would be named {twice[0]!r}: rename one")
        if unknown := [name for name in self.exclude_prior or () if name not in self.outcomes]:
            raise ValueError(f"`exclude_prior` names {unknown[0]!r}: choose from {', '.join(self.outcomes)}")
        return self
