"""One source's table while it is checked: its columns by name, its rows in use, and its problems."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import get_args

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats, Ints
from halengine.cohort.advice import FOR_FILES, Advice, advice_for
from halengine.cohort.cells import SHEET_ERRORS, Cells, Kind, as_number, fold, kind_of
from halengine.errors import did_you_mean
from halengine.results.findings import Finding, note
from halengine.spec.periods import period_columns
from halengine.spec.study import Study

# A reader may add these columns, to say where each row was found and why it is not eligible.
FILE, ROW, EXCLUDED = "(file)", "(row)", "(excluded)"

LARGEST = 1e100
"""Beyond this, sums of squares overflow."""
ROWS_SHOWN = 5
LABELS_SHOWN = 12
FEWEST_TO_NAME = 5
"""A value that fewer patients share may identify one, and no message quotes it."""
DETECTION_LIMIT = re.compile(r"[<>≤≥]=? ?[-+]?[\d.,]+")
RETYPED = "A spreadsheet may have changed the cell's format"
NUMBER_WITH_COMMA = re.compile(r"[-+]?[\d. ]*,[\d.,]+")


def columns_used(study: Study, *, external: bool = False, target: bool = False) -> list[str]:
    """The columns that a study reads from a source."""
    if target:
        return [
            name
            for name in dict.fromkeys([study.id, *study.covariates, study.weights, study.cluster])
            if name
        ]
    chances = () if external else (*study.treatment.probability, *study.treatment.strata)
    outcomes = [name for item in study.outcomes for name in item.columns]
    treatment = None if arms_hidden(study, external=external) else study.treatment.column
    names = [study.id, treatment, *outcomes, *study.covariates, study.weights, study.cluster]
    return [
        name for name in dict.fromkeys([*names, *chances, *period_columns(study)]) if isinstance(name, str)
    ]


def arms_hidden(study: Study, *, external: bool) -> bool:
    """Whether a blinded study can do without a source's arms. With clusters they show how it randomised."""
    return not (study.outcome or external or study.cluster) and bool(study.treatment.probability)


def optional_columns(study: Study, *, external: bool, target: bool = False) -> list[str]:
    """External data need not have the negative controls. A target needs covariates alone.

    With a target, sampling weights may belong to either side. A single-arm study's roles give its arms.
    """
    lacking = [study.weights, *[study.id, study.cluster] * target] if study.target else []
    optional = [
        name
        for name in (*lacking, study.design and study.treatment.column)
        if name and name not in study.covariates
    ]
    if not external:
        return optional
    needed = columns_used(study.model_copy(update={"negative_control": ()}), external=True)
    measured = [item for item in study.negative_control if item.column]
    return optional + [name for item in measured for name in item.columns if name not in needed]


def no_such_column(where: str, name: str, headers: Sequence[str], advice: Advice = FOR_FILES) -> str:
    # The headers are not listed: in a file that lacks a header row, they are a patient's values.
    hint = did_you_mean(name, headers) or f" Check the name, or rename the column {advice.by_renaming}."
    return f"{where} has no column {name!r}.{hint}"


def name_rows(rows: Sequence[int] | Ints, count: int) -> str:
    shown = ", ".join(str(row) for row in rows[:ROWS_SHOWN])
    if count <= ROWS_SHOWN:
        return f"row {shown}" if count == 1 else f"rows {shown}"
    return f"rows {shown} and {count - ROWS_SHOWN:,} more"


def locate(frame: pd.DataFrame, title: str, column: str, positions: Ints) -> str:
    """Where these cells are: in their file if the frame says so, else in the frame, counting from 1."""
    if ROW not in frame:
        return f"{title}, column {column!r}, {name_rows(np.sort(positions) + 1, len(positions))}"
    files = frame[FILE].iloc[np.sort(positions)]
    first = (files == files.iloc[0]).to_numpy()
    rows = np.sort(frame[ROW].to_numpy()[np.sort(positions)[first]])
    others = ""
    if not first.all():
        rest = files[~first]
        others = f" (and {len(rest):,} in {rest.iloc[0]}{' and other files' * (rest.nunique() > 1)})"
    return f"{files.iloc[0]}, column {column!r}, {name_rows(rows, len(rows))}{others}"


class Source:
    def __init__(
        self, name: str, frame: pd.DataFrame, study: Study, problems: list[str], findings: list[Finding]
    ) -> None:
        self.name, self.frame, self.study = name, frame, study
        self.problems, self.findings, self.advice = problems, findings, advice_for(study)
        self.external, self.is_target = study.is_external(name), name == study.target
        self.title = f"Source {name!r}" if study.trial or name != "data" else "The data"
        self.rows: Ints = np.arange(len(frame))
        """The positions of the rows in use, in the cohort's order."""
        self.exclusions: list[tuple[str, str, Ints]] = []
        """The step, the reason and the positions of rows that were left out."""
        self._headers = defaultdict[str, list[object]](list)
        for header in frame.columns.tolist():
            self._headers[fold(str(header))].append(header)
        optional = optional_columns(study, external=self.external, target=self.is_target)
        used = columns_used(study, external=self.external, target=self.is_target)
        self._columns = {name: self._find(name, name in optional) for name in used}

    def __len__(self) -> int:
        return len(self.rows)

    def _find(self, name: str, optional: bool) -> pd.Series | None:
        """The column of this name or, failing that, the one that differs in letter case or stray spaces."""
        alike = self._headers.get(fold(name), [])
        found = [header for header in alike if header == name] or alike
        if len(found) == 1:
            return self.frame[found[0]]
        if found:
            self.problems.append(f"{self.title} has {len(found)} columns named {name!r}. Keep or rename one.")
        elif not optional:
            headers = list(map(str, self.frame.columns))
            self.problems.append(no_such_column(self.title, name, headers, self.advice))
        return None

    def has(self, name: str | None) -> bool:
        return self._columns.get(name or "") is not None

    def column(self, name: str) -> pd.Series:
        """A whole column. One that is hidden, or absent and so complained of, reads as missing."""
        column = self._columns.get(name)
        return pd.Series(np.full(len(self.frame), np.nan)) if column is None else column

    def cells(self, name: str) -> Cells:
        """A column's cells in the rows in use. Whatever its role, how they were read is put on record."""
        cells = Cells.of(self.column(name), self.rows)
        if cells.flag:
            self.findings.append(
                note("blank_flag", f"{name!r} holds only Y and blanks: a blank is read as no.")
            )
        if cells.kind == "duration":
            self.findings.append(note("duration", f"{name!r} is a length of time, and is counted in days."))
        if cells.text.any():
            self.refuse_sheet_errors(name, cells.where(SHEET_ERRORS.__contains__))
        return cells

    def refuse_sheet_errors(self, name: str, rows: Bools) -> None:
        remedy = f"Mend its formula, or {self.advice.as_missing}"
        self.complain(name, rows, "the cell holds a spreadsheet's error, not a value", remedy)

    def is_shared(self, rows: Bools) -> bool:
        """Whether these rows are of enough patients for a message to quote what they have in common."""
        if not self.study.id or rows.sum() < FEWEST_TO_NAME:
            return bool(rows.sum() >= FEWEST_TO_NAME)
        return self.column(self.study.id).iloc[self.rows[rows]].astype("str").nunique() >= FEWEST_TO_NAME

    def shared_values(self, cells: Cells, rows: Bools) -> list[str]:
        """The labels in these rows that a message may quote: none, if they are too many to be categories."""
        codes, labels = cells.labelled()
        found = [code for code in np.unique(codes[rows]) if code >= 0]
        if len(labels) > max(LABELS_SHOWN, len(codes) // 10) or len(found) > LABELS_SHOWN:
            return []
        return sorted({labels[code] for code in found if self.is_shared(codes == code)})

    def name_values(self, cells: Cells, rows: Bools) -> str:
        """The common labels in these rows, and the number of the others."""
        codes, labels = cells.labelled()
        shared = self.shared_values(cells, rows)
        others = len({labels[code] for code in np.unique(codes[rows]) if code >= 0}) - len(shared)
        quoted = ", ".join(repr(label[:60]) for label in shared)
        if not others:
            return quoted
        rest = "a rare value" if others == 1 else f"{others:,} different values"
        return f"{quoted} and {rest}" if shared else rest

    def locate(self, column: str, rows: Bools) -> str:
        return locate(self.frame, self.title, column, self.rows[rows])

    def exclude(self, step: str, reason: str, rows: Bools) -> None:
        if rows.any():
            self.exclusions.append((step, reason, self.rows[rows]))
            self.rows = self.rows[~rows]

    def complain(self, column: str, rows: Bools, problem: str, remedy: str) -> None:
        """Record a problem in these rows, if there are any, by their numbers and never their values."""
        if rows.any() and self._columns.get(column) is not None:
            message = f"{self.locate(column, rows)}: {problem}. {remedy}."
            if message not in self.problems:
                self.problems.append(message)

    def numbers(self, name: str, *, required: bool = False) -> Floats:
        """A column that must hold numbers, and if `required` one in every row."""
        cells = self.cells(name)
        self.check_numbers(name, cells)
        if required:
            self.require(name, cells.missing)
        return cells.numbers

    def require(self, name: str, missing: Bools) -> None:
        remedy = f"Fill it in, or leave the row out {self.advice.by_filter}"
        self.complain(name, missing, "the value is missing", remedy)

    def check_numbers(self, name: str, cells: Cells, otherwise: str = "") -> None:
        advice = self.advice
        infinite = np.abs(cells.numbers) > LARGEST
        self.complain(name, infinite, "the value is infinite, or nearly", "Correct it, or leave it blank")
        if not cells.text.any():
            return
        left = cells.text & ~cells.where(SHEET_ERRORS.__contains__)
        correct = f"Correct it, or {advice.as_missing}"
        causes: list[tuple[Callable[[str], object], str, str]] = [
            (
                DETECTION_LIMIT.fullmatch,
                "a limit, written with < or >, stands where a number is needed",
                f"Choose a number for it {advice.by_recoding}{otherwise}",
            ),
            (NUMBER_WITH_COMMA.fullmatch, "a number is written with a comma", advice.for_commas),
            *(
                (partial(_spells, kind), f"a {kind} stands among {cells.kind}s", f"{RETYPED}. {correct}")
                for kind in get_args(Kind)
            ),
            (bool, f"there is text where a {cells.kind} is needed", f"{correct}{otherwise}"),
        ]
        for test, problem, remedy in causes:
            found = left & cells.where(test)
            self.complain(name, found, problem, remedy)
            left &= ~found


def _spells(kind: Kind, word: str) -> bool:
    return kind_of(word) == kind and not np.isnan(as_number(word))
