"""A run's stored tables and manifest, arranged for looking things up."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from halengine.arrays import Tables
from halengine.results.disclosure import Disclosure, sent_manifest

Row = dict[str, Any]
"""A table's row. A gap is `None`."""

CODE = re.compile(r"[-+.\d]+(e[-+]\d+)?|true|false|yes|no|.", re.IGNORECASE)


class Record:
    def __init__(self, tables: Tables, manifest: dict[str, Any]) -> None:
        self.manifest = sent_manifest(manifest)
        self.study: Row = manifest["study"]
        self.disclosure = Disclosure(tables, manifest)

    def rows(self, table: str, **wanted: Any) -> list[Row]:
        """The rows with the wanted values; none if the run has no such table.

        They are fit to send, so a count of people may be text, such as "<5", or a gap.
        """
        rows = self.disclosure.rows(table)
        return [row for row in rows if all(row.get(k) == v for k, v in wanted.items())]

    def first(self, table: str, **wanted: Any) -> Row | None:
        return next(iter(self.rows(table, **wanted)), None)

    @cached_property
    def layout(self) -> Row:
        return json.loads(self.rows("layout")[0]["layout"])

    @cached_property
    def analyses(self) -> dict[str, Row]:
        """Each analysis's settings by name, with the kind of interval that it really gave."""
        gave = {row["analysis"]: row["interval"] for row in self.rows("estimates")}
        return {
            keys["name"]: keys | {"interval": gave.get(keys["name"], keys["interval"])}
            for keys in self.manifest["analyses"]
        }

    @cached_property
    def covariates(self) -> list[str]:
        """Those that were used: a constant or repeated one is dropped."""
        return list(grouped(self.rows("baseline"), "covariate"))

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
    def randomised(self) -> bool:
        return bool(self.layout["trial"] or self.study["treatment"]["probability"])

    def outcome(self, analysis: str) -> Row:
        name = self.analyses[analysis]["outcome"]
        return next(outcome for outcome in self.layout["outcomes"] if outcome["name"] == name)

    def arm(self, label: str) -> str:
        """An arm's name in prose. A bare code says nothing without its column."""
        return f"{self.layout['treatment']} = {label}" if CODE.fullmatch(label) else label

    def sides(self, contrast: str) -> tuple[str, ...]:
        """The names in prose of the two things that a contrast compares, or of its one arm."""
        arms = self.layout["arms"]
        if not arms:
            units = self.study["treatment"]["units"] or ""
            return tuple(f"{self.arm(dose)} {units}".strip() for dose in contrast.split(" vs "))
        treated = [arm for arm in arms[1:] if contrast == f"{arm} vs {arms[0]}"]
        return (self.arm(treated[0]), self.arm(arms[0])) if treated else (self.arm(contrast),)

    def flag(self, row: Row) -> str:
        """What must be printed beside any number from this row, whichever table it is from."""
        related = [row] if "supported" in row else self._estimates_behind(row)
        invalid = any(estimate.get("caveat") for estimate in self._estimates_behind(row))
        unsupported = not all(estimate["supported"] for estimate in related)
        return ", ".join(["not supported"] * unsupported + ["not valid"] * invalid)

    def _estimates_behind(self, row: Row) -> list[Row]:
        estimates = self._estimates_by_analysis.get(row["analysis"], [])
        for key in ("subgroup", "contrast"):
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
        first.setdefault(tuple(row.get(column) for row in own for column in columns), (name, own))
    return dict(first.values())
