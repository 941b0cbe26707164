"""`halengine init`: a commented study file, drafted from a data file's columns."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from halengine.cli.draft_omop import cdm_schema, draft_cdm
from halengine.cohort.cells import Cells
from halengine.cohort.covariates import meant_as_numbers
from halengine.cohort.screen import ID_NAME, looks_like_id
from halengine.cohort.source import FEWEST_TO_NAME, LABELS_SHOWN
from halengine.ingest.preview import preview
from halengine.ingest.study import UNDECIDED

NAMES = {
    "id": ID_NAME.pattern,
    "treatment": r"treat(ment|ed)?|trt(01)?p?|arms?|intervention|exposure|exposed",
    "outcome": r"outcome|y|response|endpoint",
    "control": r"placebo|controls?|usual care|standard of care|sham|untreated",
}
CLOSING = """\
# where = "age >= 18"  # eligibility, in SQL; exclusions are counted
# missing = [999]  # codes that mean missing, beyond blank, NA, . and NULL
# recode = { sex = { 1 = "Male", 2 = "Female" } }  # values as written, then as the study has them

# Without this, the default analysis is run.
# [[analyses]]
# estimand = "ate"
# estimator = "cv_tmle"

# Text for the report.
# [protocol]
# title = ""
# population = ""
# time_zero = ""
"""
MOST_LEVELS = 50


@dataclass(frozen=True)
class Column:
    name: str
    kind: str
    """`number`, `date`, `text`, `id` or `empty`."""
    levels: list[str]
    """Its values, if it has few enough to be arms or categories."""
    distinct: int
    missing: int
    text_cells: int
    """Among numbers."""

    @classmethod
    def of(cls, name: str, values: pd.Series) -> Self:
        cells = Cells.of(values)
        codes, labels = cells.labelled()
        counts = np.bincount(codes[~cells.missing], minlength=len(labels))
        present = sorted(label for label, count in zip(labels, counts, strict=True) if count)
        unique = len(present) == len(values) > LABELS_SHOWN
        if not present:
            kind = "empty"
        elif unique and (cells.text.any() or looks_like_id(name, cells.numbers)):
            kind = "id"
        elif cells.text.any() and not meant_as_numbers(cells):
            kind = "text"
        else:
            kind = "date" if cells.dates else "number"
        few = 0 < len(present) <= LABELS_SHOWN and counts[counts > 0].min() >= FEWEST_TO_NAME
        levels = sorted(present, key=len if kind == "number" else str) if few and kind != "date" else []
        text_cells = int(cells.text.sum()) if kind == "number" else 0
        return cls(name, kind, levels, len(present), int(cells.missing.sum()), text_cells)

    def __str__(self) -> str:
        is_truth = self.kind == "number" and self.levels and all(map(str.isalpha, self.levels))
        levels = f": {', '.join(self.levels)}" if self.levels else f", {self.distinct:,} different"
        return (
            f"{'yes or no' if is_truth else self.kind}{levels}"
            + f"; {self.missing:,} missing" * bool(self.missing)
            + f"; {self.text_cells:,} with text, to declare under `missing` or `recode`"
            * bool(self.text_cells)
        )


def draft(data_path: Path, folder: Path | None = None) -> str:
    """The text of a study file that is to be saved in `folder`, by default the current one."""
    path = Path(os.path.relpath(data_path, folder or Path.cwd())).as_posix()
    if data_path.is_absolute() and path.startswith(".."):
        path = data_path.as_posix()
    if schema := cdm_schema(data_path):
        place = f"path = {_toml(path)}" + f"\nschema = {_toml(schema)}" * (schema != "main")
        return draft_cdm(data_path, schema, place)
    frame, source_keys = preview(data_path)
    columns = [Column.of(str(name), values) for name, values in frame.items()]
    identifier = next((c for c in columns if c.kind == "id" and _is("id", c.name)), None)
    treatment = next((c for c in columns if _is("treatment", c.name)), None)
    outcome = next((c for c in columns if _is("outcome", c.name)), None)
    others = [column for column in columns if column not in (identifier, treatment, outcome)]
    lines = [
        f"# A draft for {len(frame):,} rows and {len(columns)} columns. Check the guessed roles.",
        f"# Replace each {UNDECIDED}, then run `halengine check` on this file.",
        f"name = {_toml(re.split('[.*?]', data_path.name)[0].strip('-_ ') or 'study')}",
        f"id = {_toml(identifier.name)}" if identifier else f'# id = "{UNDECIDED}"',
        "",
        *_treatment(treatment),
        "",
        *_outcome(outcome),
        "",
        *_covariates(others),
        "",
        "[sources.cohort]",
        f"path = {_toml(path)}",
        *(f"{key} = {_toml(value)}{_remark(remark)}" for key, value, remark in source_keys),
        CLOSING,
    ]
    return "\n".join(lines)


def _treatment(column: Column | None) -> Iterator[str]:
    yield '# A 0/1 column; or { column = "arm", treated = "Drug", control = "Placebo" };'
    yield '# or { column = "mg", type = "dose" }.'
    if column is None or column.levels == ["0", "1"]:
        yield f"treatment = {_toml(column.name if column else UNDECIDED)}"
        return
    control = next((level for level in column.levels if _is("control", level)), None)
    treated = (
        [level for level in column.levels if level != control] if control else [f"{UNDECIDED} the treated"]
    )
    keys = {"column": column.name, "treated": treated[0] if len(treated) == 1 else treated}
    written = ", ".join(
        f"{key} = {_toml(value)}"
        for key, value in (keys | {"control": control or f"{UNDECIDED} the control"}).items()
    )
    yield f"treatment = {{ {written} }}{_remark(str(column))}"


def _outcome(column: Column | None) -> Iterator[str]:
    yield '# A numeric or 0/1 column; or { column = "status", type = "binary", event = "Dead" };'
    yield '# or { time = "days", status = "died", event = 1, horizon = 365 }.'
    yield '# For the report, a table may add name = "weight change" and units = "kg".'
    if column and column.kind == "text":
        keys = f'column = {_toml(column.name)}, type = "binary", event = "{UNDECIDED}"'
        yield f"outcome = {{ {keys} }}{_remark(str(column))}"
    else:
        yield f"outcome = {_toml(column.name if column else UNDECIDED)}"


def _covariates(columns: list[Column]) -> Iterator[str]:
    varied = [column for column in columns if column.distinct > 1]
    usable = [c for c in varied if c.kind == "number" or (c.kind == "text" and c.distinct <= MOST_LEVELS)]
    coded = [c.name for c in usable if c.kind == "number" and 2 < c.distinct <= LABELS_SHOWN]
    yield "# Keep only what was measured before treatment began. Anything later biases the result."
    yield "covariates = ["
    for column in columns:
        yield f"    {'' if column in usable else '# '}{_toml(column.name)},{_remark(str(column))}"
    yield "]"
    yield "# Covariates whose numbers are codes rather than amounts. Text needs no listing."
    yield f"# categorical = {_toml(coded)}"


def _is(role: str, name: str) -> bool:
    return bool(re.fullmatch(NAMES[role], name, re.IGNORECASE))


def _toml(value: Sequence[str]) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _remark(text: str) -> str:
    return "  # " + "".join(letter if letter.isprintable() else " " for letter in text) if text else ""
