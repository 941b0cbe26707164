"""Patterns such as `dx_*` among a study's covariates, and the columns that they stand for."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from halengine.cohort.cells import fold, tidy
from halengine.cohort.source import EXCLUDED, FILE, ROW, columns_used
from halengine.spec.study import Study

AnyStudy = TypeVar("AnyStudy", bound=Study)


def is_pattern(name: str) -> bool:
    return any(mark in name for mark in "*?[")


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(fold(name), fold(pattern)) for pattern in patterns)


def other_roles(study: Study) -> set[str]:
    """The folded names that no pattern stands for."""
    used = columns_used(study.model_copy(update={"covariates": ()}))
    return set(map(fold, [*used, *study.outcome_columns, study.treatment.column, FILE, ROW, EXCLUDED, ""]))


def spelt_out(study: AnyStudy, headers: Sequence[str]) -> AnyStudy:
    """The study with each pattern replaced by its columns. One that matches none stays, to be refused."""
    if not any(map(is_pattern, (*study.covariates, *study.categorical))):
        return study
    covariates = _expand(study.covariates, headers, other_roles(study))
    categorical = _expand(study.categorical, covariates, set())
    return study.model_copy(update={"covariates": covariates, "categorical": categorical})


def _expand(names: Sequence[str], headers: Sequence[str], taken: set[str]) -> tuple[str, ...]:
    present, spelling = set(map(fold, headers)), {fold(name): name for name in names}
    free = [spelling.get(fold(header), tidy(header)) for header in headers if fold(header) not in taken]
    expanded = []
    for name in names:
        # A column may really be called "Weight [kg]".
        literal = fold(name) in present or not is_pattern(name)
        expanded += [name] if literal else [other for other in free if matches(other, [name])] or [name]
    return tuple(dict.fromkeys(expanded))
