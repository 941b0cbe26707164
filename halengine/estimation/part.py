"""What every part of an analysis says of itself, and what a part may add to the answer."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd

from halengine.arrays import Tables
from halengine.cohort.cohort import Cohort
from halengine.errors import did_you_mean
from halengine.results.findings import Finding
from halengine.results.tables import holds_patients

if TYPE_CHECKING:
    from halengine.estimation.analysis import Analysis

MEASURED = ("continuous", "binary")
"""The outcomes that are one number for each person."""


@dataclass
class Answer:
    """Tables, of which `estimates` and `curves` are the results proper, and findings."""

    tables: Tables = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    def __or__(self, other: "Answer") -> Self:
        return type(self)(self.tables | other.tables, [*self.findings, *other.findings])

    def confined(self) -> Self:
        """With whatever disqualifies it written into its own rows, so that answers beside it still stand."""
        sound = not any(finding.disqualifies for finding in self.findings)
        marked = {
            name: table.assign(supported=table.get("supported", True) & sound)
            for name, table in self.tables.items()
            if name in ("estimates", "curves")
        }
        return type(self)(
            self.tables | marked, [Finding(f.severity, f.code, f.message) for f in self.findings]
        )


def stacked(answers: Sequence[Answer], names: Sequence[str], subgroups: Sequence[str | None]) -> Answer:
    """Summaries one below another, labelled by subgroup; patient-level tables side by side, by name."""
    if len(answers) == 1 and subgroups[0] is None:
        return answers[0]
    parts: dict[str, list[pd.DataFrame]] = {}
    answers = [answer.confined() for answer in answers]
    for answer, label, subgroup in zip(answers, names, subgroups, strict=True):
        for name, table in answer.tables.items():
            if holds_patients(name):
                table = table.add_suffix(f" ({label})")
            elif subgroup is not None:
                table = table.assign(subgroup=subgroup)
            parts.setdefault(name, []).append(table)
    tables = {
        name: pd.concat(own, axis=1) if holds_patients(name) else pd.concat(own, ignore_index=True)
        for name, own in parts.items()
    }
    return Answer(tables, [finding for answer in answers for finding in answer.findings])


class Part:
    """One choice in an analysis, such as its estimand. The catalogue lists them all."""

    axis: ClassVar[str]
    """The key of the analysis that chooses it."""
    name: ClassVar[str]
    only: ClassVar[Mapping[str, Collection[str]]] = {}
    """For other axes and for the study's `design`, the only choices that it goes with."""
    keys: ClassVar[tuple[str, ...]] = ()
    """The optional keys that it reads."""
    refuses: ClassVar[tuple[str, ...]] = ()
    """Keys of other parts that have no meaning beside it."""
    words: ClassVar[str] = ""
    """What it does, for the methods text."""

    def __init__(self, analysis: "Analysis") -> None:
        self.analysis = analysis

    @classmethod
    def goes_with(cls, axis: str, name: str) -> bool:
        return name in cls.only.get(axis, [name])

    def describe(self, cohort: Cohort) -> str:
        return self.words

    def problems(self, cohort: Cohort) -> list[str]:
        """Reasons why it cannot run on this cohort, each with its remedy. It fits nothing."""
        return []

    def companions(self, cohort: Cohort) -> list[dict[str, Any]]:
        """The changes to the analysis that give each one to show beside it."""
        return []


def unless_covariate(key: str, name: str, covariates: Collection[str]) -> list[str]:
    """The problem, if `key` names something that is not a covariate."""
    if name in covariates:
        return []
    return [
        f"{key} names {name!r}, which is not in `covariates`.{did_you_mean(name, covariates) or ' Add it.'}"
    ]


def unless_numbers(at: object, meaning: str, most: int) -> list[str]:
    """The problem, if `at` is not a short list of numbers."""
    if isinstance(at, tuple) and len(at) <= most and not any(isinstance(value, str) for value in at):
        return []
    return [f"`at` lists the {meaning} at which the curve is given. Give up to {most} numbers."]
