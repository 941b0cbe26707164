"""What may be sent out of a run's tables and manifest. The store keeps the exact numbers."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import pandas as pd

from halengine.arrays import Tables
from halengine.results.small_counts import (
    COUNT_IN_TEXT,
    RULES,
    Row,
    groups,
    hide_in_text,
    is_small,
    shown_count,
)
from halengine.results.tables import TABLES, declaration
from halengine.spec.study import MIN_CELL

__all__ = ["Disclosure", "disclosed", "sent_manifest", "shown_count"]

REFRESH_COUNTS = {
    "history": ["n", "independent_units"],
    "changes": ["before", "after", "added", "removed", "revised", "matured"],
}
"""These tables come from the records of runs, and not from steps."""
OF_ALL_SOURCES = ("estimates", "history", "findings", "fusion")
TOTALS = ("n_trial", "n_external")
DRIFT_DIGITS = 3
COARSE_STEP = 5
"""A crude estimate is rounded to at least this many times the shift that one typical person causes."""


class Disclosure:
    """A run's tables as rows that are fit to send."""

    def __init__(self, tables: Tables, manifest: Row) -> None:
        self._tables, self._manifest, study = tables, manifest, manifest["study"]
        self.least: int = study.get("min_cell", MIN_CELL)
        self._trial: str | None = study["trial"]
        self._randomised = not study.get("design") and bool(
            self._trial or study["treatment"]["probability"] or study["treatment"].get("strata")
        )
        self._target: str | None = study.get("target")
        state = manifest.get("disclosure", {})
        self.described_at: Row | None = state.get("described_at")
        """The earlier run whose description of the people stands in for this one's."""
        self.few_changed = is_small(state.get("changed"), self.least)
        self._no_drift = self.few_changed or state.get("follows_few", False)
        self._crude = {keys["name"] for keys in manifest["analyses"] if keys["estimator"] == "unadjusted"}
        self._rows: dict[str, list[Row]] = {}

    def rows(self, name: str) -> list[Row]:
        if name not in self._rows:
            # A table from an earlier release lacks some of today's columns.
            declared = declaration(name)
            blank = dict.fromkeys((declared.columns if declared else None) or ())
            rows = _rows(self._tables[name]) if name in self._tables else []
            self._rows[name] = self.of_rows(name, [blank | row for row in rows]) if rows else []
        return self._rows[name]

    def of_rows(self, name: str, rows: list[Row]) -> list[Row]:
        rows = _with_totals(rows) if name == "attrition" else [dict(row) for row in rows]
        if not self.least:
            return rows
        declared = declaration(name)
        counts = declared.counts if declared else REFRESH_COUNTS.get(name, [])
        if name == "drift":
            return self._drift(rows)
        if name == "baseline":
            rows = [row | {"level": self._lone_levels.get(_level(row), row["level"])} for row in rows]
        if name.endswith("balance"):
            return [row | self._balance(row) for row in rows]
        if self.described_at and not (declared and declared.describes):
            rows = self._against_differencing(name, rows, counts)
        if guarded := [row for row in rows if self._outside_trial(name, row)]:
            if name in RULES:
                RULES[name](guarded, self.least)
            for row in guarded:
                row |= {
                    key: f"<{self.least}"
                    for key in counts
                    if key != "n_trial" and is_small(row.get(key), self.least)
                }
        return rows

    def refresh(self) -> Row:
        """The manifest's `refresh` section."""
        refresh = self._manifest["refresh"]
        estimates = self.of_rows("history", [row | {"reason": ""} for row in refresh["estimates"]])
        return _texts(refresh, lambda text: hide_in_text(text, self.least)) | {
            "estimates": [{key: row[key] for key in row if key != "reason"} for row in estimates],
            "changes": self.of_rows("changes", refresh["changes"]),
            "drift": self.of_rows("drift", refresh["drift"]),
            "overlap": {
                name: round(value, 2) if self.least else value
                for name, value in refresh["overlap"].items()
                if not self.described_at
            },
        }

    def _outside_trial(self, name: str, row: Row) -> bool:
        """A trial's people consented, and its counts are reported in full."""
        if not self._randomised:
            return True
        if row.get("source") is not None:
            return self._trial not in (None, row["source"]) or row["source"] == self._target
        return name in OF_ALL_SOURCES and self._has_external

    @cached_property
    def _has_external(self) -> bool:
        return self._trial is not None and self._tables["missingness"]["source"].nunique() > 1

    def _against_differencing(self, name: str, rows: list[Row], counts: list[str]) -> list[Row]:
        """Only totals and model-based numbers stay exact, as the rest would differ by the few who changed."""
        if name == "curves":
            rows = [row for row in rows if row["analysis"] not in self._crude or row["role"] != "companion"]
        for row in rows:
            pooled = name in ("estimates", "history")
            if row.get("analysis") in self._crude and (self.few_changed or not pooled):
                _coarsen(row, row.get("observed") or row.get("n") or self._tables["estimates"]["n"].min())
            if name == "findings":
                row["message"] = COUNT_IN_TEXT.sub("some", row["message"])
            whole = (pooled or name == "curves") and not row.get("subgroup")
            kept = ("n", "independent_units") if whole else TOTALS
            row |= {key: None for key in counts if key not in kept and name != "changes"}
        return rows

    def _balance(self, row: Row) -> Row:
        """A standardised difference can be solved for the counts behind it."""
        if row.get("fewest") is not None:  # a code, which the baseline table does not list
            return dict.fromkeys(
                ["fewest", *["smd_before", "smd_after"] * is_small(row["fewest"], self.least)]
            )
        name = row["covariate"].removesuffix(" (missing)")
        level = "(missing)" if name != row["covariate"] else row["level"] or "1"
        hidden = (name, level) in self._hidden_levels or (name, level) in self._lone_levels
        return {"smd_before": None, "smd_after": None} if hidden else {}

    @cached_property
    def _lone_levels(self) -> dict[tuple[str, str], str]:
        """A stand-in for each level that one person alone has, as its text may be anything, even a name."""
        lone: dict[tuple[str, str], str] = {}
        for own in groups(_rows(self._tables.get("baseline", pd.DataFrame())), "covariate"):
            levels = groups(own, "level")
            alone = [rows[0] for rows in levels if sum(row["count"] or 0 for row in rows) == 1]
            lone |= {_level(row): f"(rare level {k})" for k, row in enumerate(alone, 1) if len(levels) > 1}
        return lone

    @cached_property
    def _hidden_levels(self) -> set[tuple[str, str]]:
        """Those of the sources that are balanced: all but the data from which a trial borrows."""
        study = self._manifest["study"]
        borrows = self._trial and not study.get("design") and not study.get("target")
        own = [row for row in self.rows("baseline") if not borrows or row["source"] == self._trial]
        return {(row["covariate"], row["level"]) for row in own if row["share"] is None and row["level"]} | {
            (row["covariate"], "(missing)") for row in own if not isinstance(row["missing"], int)
        }

    def _drift(self, rows: list[Row]) -> list[Row]:
        """Means before and after give the sum of the new rows, and a share gives a count."""
        if self._no_drift:
            return []
        changes = self._manifest["refresh"]["changes"]
        sizes = {side: sum(row[side] for row in changes) for side in ("before", "after")}

        def is_rare(row: Row) -> bool:
            return row["kind"] == "covariate" and any(
                is_small(round(min(row[side], 1 - row[side]) * size), self.least)
                for side, size in sizes.items()
                if row[side] is not None
            )

        def rounded(row: Row) -> Row:
            digits = DRIFT_DIGITS if row["kind"] == "covariate" else None
            return row | {
                key: float(f"{value:.{digits}g}") if digits and key in sizes else round(value, 2)
                for key, value in row.items()
                if isinstance(value, float)
            }

        kept = (own for own in groups(rows, "name") if not any(map(is_rare, own)))
        return [rounded(row) for own in kept for row in own]


def disclosed(name: str, tables: Tables, manifest: Row) -> pd.DataFrame:
    """One table, for a file."""
    table = pd.DataFrame(Disclosure(tables, manifest).rows(name), columns=tables[name].columns, dtype=object)
    counts = [column for column in TABLES[name].counts if column in table]
    return table.assign(**{column: table[column].convert_dtypes() for column in counts})


def sent_manifest(record: Row) -> Row:
    """The manifest that goes beside the report. It is kept in the record, so any release can check it."""
    state = record.get("disclosure", {})
    if "refresh" not in state:
        return record
    return record | {"refresh": state["refresh"], "disclosure": {"described_at": state["described_at"]}}


def _level(row: Row) -> tuple[str, str]:
    return row["covariate"], row["level"]


def _rows(table: pd.DataFrame) -> list[Row]:
    cells = table.to_numpy(dtype=object, na_value=None, copy=True).tolist()
    return [dict(zip(table.columns, row, strict=True)) for row in cells]


def _with_totals(attrition: list[Row]) -> list[Row]:
    """Each step's total, with an arm of None, before its arms; and first the step `read`, which sums them."""
    rows = []
    for own in groups(attrition, "source"):
        read = [
            part[0] | {"step": "read", "reason": "", "rows": sum(row["rows"] for row in part)}
            for part in groups(own, "arm")
        ]
        for step in [read, *groups(own, "step", "reason")]:
            rows += [step[0] | {"arm": None, "rows": sum(row["rows"] for row in step)}, *map(dict, step)]
    return rows


def _texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _texts(inner, change) for key, inner in value.items()}
    if isinstance(value, list):
        return [_texts(inner, change) for inner in value]
    return change(value) if isinstance(value, str) else value


def _coarsen(row: Row, people: int | None) -> None:
    """Round a crude estimate, and its limits outwards. One person shifts it by about SE / sqrt(n)."""
    if not people or not row.get("std_error") or row.get("estimate") is None:
        return
    scale = row["estimate"] if (row.get("estimand") or "").endswith("_ratio") else 1
    least = COARSE_STEP * row["std_error"] * scale / math.sqrt(people)
    if not 0 < least < math.inf:
        return
    unit = 10.0 ** math.floor(math.log10(least))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)
    for key, value in row.items():
        if isinstance(value, float) and math.isfinite(value):
            if key == "estimate" or key.endswith(("lower", "upper")):
                direction = round if key == "estimate" else math.floor if "lower" in key else math.ceil
                row[key] = float(f"{direction(value / step) * step:.12g}")
            elif key.endswith("error"):
                row[key] = float(f"{value:.2g}")
            elif key.startswith("p_"):
                row[key] = None  # even two digits of a small one give the estimate to four
