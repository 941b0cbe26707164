"""A run's stored tables and manifest, arranged for looking things up."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from halengine.arrays import Tables
from halengine.report import scales
from halengine.report.analyses import settled, titles
from halengine.report.labels import CODE, Labels
from halengine.report.numbers import precision
from halengine.results.disclosure import Disclosure, sent_manifest

Row = dict[str, Any]
"""A table's row. A gap is `None`."""


class Record:
    def __init__(self, tables: Tables, manifest: dict[str, Any]) -> None:
        self.manifest = sent_manifest(manifest)
        self.study: Row = manifest["study"]
        self.disclosure = Disclosure(tables, manifest)
        self.labels = Labels(manifest.get("labels", {}), self.study.get("labels", {}))
        self.layout: Row = json.loads(self.disclosure.rows("layout")[0]["layout"])
        self._outcomes = {outcome["name"]: outcome for outcome in self.layout["outcomes"]}
        self._shown: dict[str, list[Row]] = {}

    def rows(self, table: str, **wanted: Any) -> list[Row]:
        """The rows with the wanted values; none if the run has no such table.

        They are fit to send, so a count of people may be text, such as "<5", or a gap. Risks are in
        percent, and subgroups are in the reader's words.
        """
        if table not in self._shown:
            self._shown[table] = self._paired([self._worded(table, r) for r in self.disclosure.rows(table)])
        return [row for row in self._shown[table] if all(row.get(k) == v for k, v in wanted.items())]

    def first(self, table: str, **wanted: Any) -> Row | None:
        return next(iter(self.rows(table, **wanted)), None)

    @cached_property
    def analyses(self) -> dict[str, Row]:
        """Each analysis's settings by name, with its `title` and the kind of interval that it really gave."""
        gave = {row["analysis"]: row["interval"] for row in self.disclosure.rows("estimates")}
        switches = {"switches": self.layout.get("switches", False)}
        analyses = [
            settled(keys | switches, self._outcomes[keys["outcome"]]) for keys in self.manifest["analyses"]
        ]
        named = titles(analyses, self.study, self.labels)
        return {
            own["name"]: scales.shown("estimates", own, own)
            | {"title": named[own["name"]], "interval": gave.get(own["name"], own["interval"])}
            for own in analyses
        }

    @cached_property
    def covariates(self) -> list[str]:
        """Those that were used: a constant or repeated one is dropped."""
        return list(grouped(self.rows("baseline"), "covariate"))

    @cached_property
    def codes(self) -> int:
        """How many were covariates."""
        return max((row["codes"] for row in self.rows("diagnostics")), default=0)

    @property
    def adjusts(self) -> bool:
        return bool(self.covariates or self.codes)

    @cached_property
    def primary(self) -> list[str]:
        """The analyses that answer the study's question: those declared primary, or else the first."""
        names = [name for name, analysis in self.analyses.items() if analysis["role"] == "primary"]
        return names or list(self.analyses)[:1]

    @property
    def population(self) -> str:
        """To whom the first analysis applies."""
        name = self.primary[0]
        return [*self.rows("estimates", analysis=name), *self.rows("curves", analysis=name)][0]["population"]

    @property
    def single_arm(self) -> bool:
        return self.study.get("design") == "single_arm"

    @property
    def randomised(self) -> bool:
        treatment = self.study["treatment"]
        return (
            bool(self.layout["trial"] or treatment["probability"] or treatment.get("strata"))
            and not self.single_arm
        )

    @property
    def people(self) -> str:
        """What the rows are. Those of a cluster may be one person's."""
        return "records" if self.study["cluster"] else "people"

    def outcome(self, analysis: str) -> Row:
        return self._outcomes[self.analyses[analysis]["outcome"]]

    def title(self, analysis: str) -> str:
        """One that an earlier look had, and this one has not, keeps its name."""
        return self.analyses[analysis]["title"] if analysis in self.analyses else analysis

    def arm(self, label: str, source: str | None = None) -> str:
        """An arm's name in prose. A source's own control, such as usual care, need not be the trial's."""
        treatment = self.layout["treatment"]
        if label not in self.layout["arms"] and any(
            label in own.get("rules", ()) for own in self.analyses.values()
        ):
            return f"the rule “{self.labels.name(label)}”"
        if source is not None and (own := self.labels.level(source, label)) != label:
            return own
        name = self.labels.value(treatment, label)
        recoded = self.study.get("sources", {}).get(source, {}).get("recode", {}).get(treatment, {})
        recorded = [code for code, arm in recoded.items() if arm == label and not CODE.fullmatch(code)]
        is_other_control = self.layout["trial"] not in (None, source) and label == self.layout["arms"][0]
        if not is_other_control or len(recorded) != 1 or recorded == [label]:
            return name
        return f"{name} (recorded as “{recorded[0]}”)"

    def sides(self, contrast: str) -> tuple[str, ...]:
        """The names in prose of the two things that a contrast compares, or of its one arm."""
        arms = self.layout["arms"]
        if not arms:
            units, name = self.study["treatment"]["units"] or "", self.labels.name(self.layout["treatment"])
            first, *rest = contrast.split(" vs ")
            if units:
                return f"{name} of {first} {units}", *(f"{dose} {units}" for dose in rest)
            return tuple(f"{name} = {dose}" for dose in (first, *rest))
        for *rules, reference in (own["rules"] for own in self.analyses.values() if own.get("rules")):
            if named := [rule for rule in rules if contrast == f"{rule} vs {reference}"]:
                return self.arm(named[0]), self.arm(reference)
        treated = [arm for arm in arms[1:] if contrast == f"{arm} vs {arms[0]}"]
        return (self.arm(treated[0]), self.arm(arms[0])) if treated else (self.arm(contrast),)

    def decimals(self, analysis: str, summary: str | None = None) -> int | None:
        """The precision of a quantity throughout the report: that which its first estimate earns.

        The quantity is the analysis's estimate or, if given, this summary of an arm's outcomes.
        """
        return self._decimals.get(self._quantity(analysis, summary))

    def flag(self, row: Row) -> str:
        """What must be printed beside any number from this row, whichever table it is from."""
        related = [row] if "supported" in row else self._estimates_behind(row)
        invalid = any(estimate.get("caveat") for estimate in self._estimates_behind(row))
        unsupported = not all(estimate["supported"] for estimate in related)
        return ", ".join(["not supported"] * unsupported + ["not valid"] * invalid)

    def is_current(self, look: Row) -> bool:
        """Whether a row of `history` asked what this run asks."""
        return look["sequence"] == self.manifest["refresh"]["sequence"] and look["analysis"] in self.analyses

    def _worded(self, table: str, row: Row) -> Row:
        analysis = self.analyses.get(row.get("analysis") or "")
        if analysis is None or (table == "history" and not self.is_current(row)):
            return dict(row)
        groups = {
            k: self.labels.condition(row[k], analysis["by"]) for k in ("subgroup", "group") if row.get(k)
        }
        return scales.shown(table, row, analysis) | groups

    def _paired(self, rows: list[Row]) -> list[Row]:
        """Each treated arm is a population, whose rows follow its own control's. `among` tells which."""
        arms, treated = self.layout["arms"], None
        for row in reversed(rows) if len(arms) > 2 else ():
            analysis = self.analyses.get(row.get("analysis") or "", {})
            if analysis.get("population") == "treated" and analysis["estimator"] != "unadjusted":
                named = (row.get("arm"), row.get("contrast"))
                treated = next((a for a in arms[1:] if {a, f"{a} vs {arms[0]}"} & {*named}), treated)
                row["among"] = treated
        return rows

    def _quantity(self, name: str, summary: str | None) -> tuple[str, str]:
        analysis = self.analyses[name]
        return analysis["outcome"], summary or analysis[
            "estimand" if scales.is_ratio(analysis) else "summarises"
        ]

    @cached_property
    def _decimals(self) -> dict[tuple[str, str], int]:
        found: dict[tuple[str, str], int] = {}
        for table in ("estimates", "arm_means", "causes"):
            for row in self.rows(table):
                figures, analysis = (
                    (row["estimate"], row["lower"], row["upper"]),
                    self.analyses[row["analysis"]],
                )
                if None not in figures and not self.flag(row):
                    summary = None if table == "estimates" else row.get("measure", analysis["summarises"])
                    null = scales.is_ratio(analysis) and not summary
                    found.setdefault(self._quantity(row["analysis"], summary), precision(*figures, null))
        return {(outcome, "risk"): 1 for outcome in self._outcomes} | found

    def _estimates_behind(self, row: Row) -> list[Row]:
        estimates = self._estimates_by_analysis.get(row["analysis"], [])
        for key in ("subgroup", "among", "contrast"):
            estimates = [other for other in estimates if other.get(key) == row.get(key)] or estimates
        return estimates

    @cached_property
    def _estimates_by_analysis(self) -> dict[str, list[Row]]:
        return grouped(self.rows("estimates"), "analysis")


def grouped(rows: Iterable[Row], key: str | Callable[[Row], Any]) -> dict[Any, list[Row]]:
    """Rows by a column or a function of the row, in order of first appearance."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.get(key) if isinstance(key, str) else key(row)].append(row)
    return dict(groups)


def distinct(rows: Iterable[Row], columns: Sequence[str]) -> dict[str, list[Row]]:
    """Each analysis's rows, less the analyses that repeat an earlier one in these columns."""
    first: dict[tuple[Any, ...], tuple[str, list[Row]]] = {}
    for name, own in grouped(rows, "analysis").items():
        first.setdefault(fingerprint(own, columns), (name, own))
    return dict(first.values())


def fingerprint(rows: Iterable[Row], columns: Sequence[str]) -> tuple[Any, ...]:
    """Equal for rows that are the same but for rounding error."""
    values = (row.get(column) for row in rows for column in columns)
    return tuple(f"{value:z.9g}" if isinstance(value, float) else value for value in values)
