"""One source's table while it is checked: its columns by name, its rows in use, and its problems."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats, Ints
from halengine.cohort.cells import Cells, fold
from halengine.errors import did_you_mean
from halengine.spec.study import Study

# A reader may add these columns, to say where each row was found and why it is not eligible.
FILE, ROW, EXCLUDED = "(file)", "(row)", "(excluded)"

LARGEST = 1e100
"""Beyond this, sums of squares overflow."""
ROWS_SHOWN = 5
LABELS_SHOWN = 12
DETECTION_LIMIT = re.compile(r"[<>≤≥]=? ?[-+]?[\d.,]+")
NUMBER_WITH_COMMA = re.compile(r"[-+]?[\d. ]*,[\d.,]+")


def columns_used(study: Study, *, external: bool = False) -> list[str]:
    """The columns that a study reads from a source."""
    chances = () if external else study.treatment.probability
    outcomes = [name for item in study.outcomes for name in (item.column, item.time, item.status)]
    treatment = None if arms_hidden(study, external=external) else study.treatment.column
    names = [study.id, treatment, *outcomes, *study.covariates, study.weights, study.cluster]
    return [name for name in dict.fromkeys([*names, *chances]) if isinstance(name, str)]


def arms_hidden(study: Study, *, external: bool) -> bool:
    """Whether a blinded study can do without a source's arms. With clusters they show how it randomised."""
    return not (study.outcome or external or study.cluster) and bool(study.treatment.probability)


def optional_columns(study: Study, *, external: bool) -> list[str]:
    """External data need not have the negative controls."""
    if not external:
        return []
    needed = columns_used(study.model_copy(update={"negative_control": ()}), external=True)
    return [item.column for item in study.negative_control if item.column and item.column not in needed]


def no_such_column(where: str, name: str, headers: Sequence[str]) -> str:
    # The headers are not listed: in a file that lacks a header row, they are a patient's values.
    hint = did_you_mean(name, headers) or " Check the name, or map it with `columns`."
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


def name_labels(cells: Cells, rows: Bools) -> str:
    """The labels in these rows, or only their number if they are too many to be categories."""
    codes, labels = cells.labelled()
    found = sorted({labels[code] for code in np.unique(codes[rows]) if code >= 0})
    if len(labels) > max(LABELS_SHOWN, len(codes) // 10) or len(found) > LABELS_SHOWN:
        return f"{len(found):,} different value{'s' * (len(found) != 1)}"
    return ", ".join(repr(label[:60]) for label in found)


class Source:
    def __init__(self, name: str, frame: pd.DataFrame, study: Study, problems: list[str]) -> None:
        self.name, self.frame, self.problems = name, frame, problems
        self.external = study.trial not in (None, name)
        self.title = f"Source {name!r}" if study.trial or name != "data" else "The data"
        self.rows: Ints = np.arange(len(frame))
        """The positions of the rows in use, in the cohort's order."""
        self.exclusions: list[tuple[str, str, Ints]] = []
        """The step, the reason and the positions of rows that were left out."""
        headers, optional = frame.columns.tolist(), optional_columns(study, external=self.external)
        used = columns_used(study, external=self.external)
        self._columns = {name: self._find(name, headers, name in optional) for name in used}

    def __len__(self) -> int:
        return len(self.rows)

    def _find(self, name: str, headers: list[object], optional: bool) -> pd.Series | None:
        """The column of this name or, failing that, the one that differs in letter case or stray spaces."""
        found: list[object] = [header for header in headers if header == name]
        found = found or [header for header in headers if fold(str(header)) == fold(name)]
        if len(found) == 1:
            return self.frame[found[0]]
        if found:
            self.problems.append(f"{self.title} has {len(found)} columns named {name!r}. Keep or rename one.")
        elif not optional:
            self.problems.append(no_such_column(self.title, name, list(map(str, headers))))
        return None

    def column(self, name: str) -> pd.Series:
        """A whole column. One that is hidden, or absent and so complained of, reads as missing."""
        column = self._columns.get(name)
        return pd.Series(np.full(len(self.frame), np.nan)) if column is None else column

    def cells(self, name: str) -> Cells:
        return Cells.of(self.column(name), self.rows)

    def exclude(self, step: str, reason: str, rows: Bools) -> None:
        if rows.any():
            self.exclusions.append((step, reason, self.rows[rows]))
            self.rows = self.rows[~rows]

    def complain(self, column: str, rows: Bools, problem: str, remedy: str) -> None:
        """Record a problem in these rows, if there are any, by their numbers and never their values."""
        if rows.any() and self._columns[column] is not None:
            self.problems.append(
                f"{locate(self.frame, self.title, column, self.rows[rows])}: {problem}. {remedy}."
            )

    def numbers(self, name: str, *, required: bool = False) -> Floats:
        """A column that must hold numbers, and if `required` one in every row."""
        cells = self.cells(name)
        self.check_numbers(name, cells)
        if required:
            self.require(name, cells.missing)
        return cells.numbers

    def require(self, name: str, missing: Bools) -> None:
        self.complain(name, missing, "the value is missing", "Fill it in, or leave the row out with `where`")

    def check_numbers(self, name: str, cells: Cells, otherwise: str = "") -> None:
        infinite = np.abs(cells.numbers) > LARGEST
        self.complain(name, infinite, "the value is infinite, or nearly", "Correct it, or leave it blank")
        if not cells.text.any():
            return
        codes, labels = cells.labelled()
        limit, comma = (
            np.array([bool(pattern.fullmatch(label)) for label in labels])[codes] & cells.text
            for pattern in (DETECTION_LIMIT, NUMBER_WITH_COMMA)
        )
        problem = "a limit, written with < or >, stands where a number is needed"
        self.complain(name, limit, problem, f"Choose a number for it with `recode`{otherwise}")
        remedy = "Convert the column to numbers, or set the source's `decimal`"
        self.complain(name, comma, "a number is written with a comma", remedy)
        remedy = f"Correct it, or declare it under `missing` or `recode`{otherwise}"
        self.complain(name, cells.text & ~limit & ~comma, "there is text where a number is needed", remedy)
