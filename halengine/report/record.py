"""A run's stored tables and manifest, arranged for looking things up."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from halengine.arrays import Tables

Row = dict[str, Any]
"""A table's row. A gap is `None`."""

CODE = re.compile(r"[-+.\d]+|true|false|yes|no|.", re.IGNORECASE)


class Record:
    def __init__(self, tables: Tables, manifest: dict[str, Any]) -> None:
        self.manifest = manifest
        self.study: Row = manifest["study"]
        self.analyses: dict[str, Row] = {analysis["name"]: analysis for analysis in manifest["analyses"]}
        self._tables = tables
        self._rows: dict[str, list[Row]] = {}

    def rows(self, table: str, **wanted: Any) -> list[Row]:
        """The rows with the wanted values; none if the run has no such table."""
        if table not in self._rows and table in self._tables:
            cells = self._tables[table].to_numpy(dtype=object, na_value=None, copy=True).tolist()
            names = list(self._tables[table].columns)
            self._rows[table] = [dict(zip(names, row, strict=True)) for row in cells]
        return [row for row in self._rows.get(table, []) if all(row.get(k) == v for k, v in wanted.items())]

    def first(self, table: str, **wanted: Any) -> Row | None:
        return next(iter(self.rows(table, **wanted)), None)

    @cached_property
    def layout(self) -> Row:
        return json.loads(self.rows("layout")[0]["layout"])

    @cached_property
    def primary(self) -> list[str]:
        """The analyses that answer the study's question: those declared primary, or else the first."""
        names = [name for name, analysis in self.analyses.items() if analysis["role"] == "primary"]
        return names or list(self.analyses)[:1]

    def outcome(self, analysis: str) -> Row:
        name = self.analyses[analysis]["outcome"]
        return next(outcome for outcome in self.layout["outcomes"] if outcome["name"] == name)

    def arm(self, label: str) -> str:
        """An arm's name in prose. A bare code says nothing without its column."""
        return f"{self.layout['treatment']} = {label}" if CODE.fullmatch(label) else label

    def treated_arm(self, contrast: str) -> str | None:
        """The arm that `contrast` sets against control, if that is all it does."""
        arms = self.layout["arms"]
        return next((arm for arm in arms[1:] if contrast == f"{arm} vs {arms[0]}"), None)


def grouped(rows: Iterable[Row], key: str | Callable[[Row], Any]) -> dict[Any, list[Row]]:
    """Rows by a column or a function of the row, in order of first appearance."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.get(key) if isinstance(key, str) else key(row)].append(row)
    return dict(groups)
