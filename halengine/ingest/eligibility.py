"""A source's `where`, split into criteria so that each one's exclusions can be counted."""

import re
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from halengine.cohort.cells import SHEET_ERRORS, TRUTHS, Cells, as_number, fold
from halengine.cohort.precision import without_roundoff
from halengine.errors import InputError, refuse
from halengine.ingest.blanks import Blanks
from halengine.ingest.notation import matching
from halengine.ingest.values import is_text
from halengine.query import sql

PREFIX = "SELECT 1 WHERE "
PARTIAL_DATE = re.compile(r"\d{4}(-[-\d]*)?")


@dataclass(frozen=True)
class Criterion:
    text: str
    """As the user wrote it."""
    condition: str
    columns: tuple[str, ...]
    constants: tuple[str, ...]
    blanks: Blanks
    arguments: frozenset[str]
    """The folded names of the columns that it passes to a function."""


@lru_cache
def criteria(where: str | None) -> tuple[Criterion, ...]:
    """The parts of a condition that are joined by AND."""
    if not where or not where.strip():
        return ()
    statement = PREFIX + where
    try:
        tree = sql.parse(statement)
    except InputError as error:
        raise InputError(f"`where` must be an SQL condition, such as age >= 18. {error}") from None
    whole = tree["statements"][0]["node"].get("where_clause")
    parts = whole["children"] if whole and whole["type"] == "CONJUNCTION_AND" else [whole]
    if whole is None or sql.write(tree) != sql.write(_with_condition(whole)):
        raise InputError("`where` must be an SQL condition and nothing more. For anything else, use `query`.")
    return tuple(
        Criterion(
            " ".join((where if len(parts) == 1 else _as_written(statement, part)).split()),
            sql.write(_with_condition(part)).removeprefix(PREFIX),
            tuple(sql.columns_named(part)),
            tuple(sql.constants(part)),
            Blanks.in_statement(part),
            frozenset(map(fold, sql.columns_named([node.get("arguments") for node in sql.nodes(part)]))),
        )
        for part in parts
    )


def _with_condition(condition: dict) -> dict:
    tree = deepcopy(sql.parse(PREFIX + "true"))
    tree["statements"][0]["node"]["where_clause"] = condition
    return tree


def _as_written(statement: str, node: dict) -> str:
    start = node["query_location"]
    text = statement.encode()[start : start + node["query_location_length"]].decode(errors="ignore")
    whole = (
        text and text.count("(") == text.count(")") and all(name in text for name in sql.columns_named(node))
    )
    return text if whole else sql.write(_with_condition(node)).removeprefix(PREFIX)


def exclusions(
    rules: Sequence[Criterion],
    column: Callable[[str, Criterion], pa.ChunkedArray],
    locate: Callable[[str, np.ndarray], str],
    rows: int,
) -> pd.Categorical:
    """For each row, the first criterion that it fails, or nothing if it is eligible."""
    codes, reasons = np.full(rows, -1, dtype=np.int16), dict[str, int]()
    for rule in rules:
        # Later criteria see only the rows still in, so a cell in an excluded row cannot spoil them.
        left = np.flatnonzero(codes < 0)
        table = {
            fold(name): _for_sql(_rows_of(rule.blanks.filled(name, column(name, rule)), left), name, rule)
            for name in rule.columns
        }
        refuse(
            [
                f"`where` cannot judge {rule.text}. {locate(name, left[cells])}: {problem}. "
                "Correct it, or declare it under `missing` or `recode`."
                for name, values in table.items()
                for cells, problem in _misleading_text(values, rule)
            ]
        )
        try:
            verdict = _judge(rule, pa.table(table or {"row": left}))
        except InputError as error:
            raise InputError(
                f"`where` cannot judge {rule.text}. {_text_cells(table, left, locate) or error}"
            ) from None
        unknown = np.asarray(verdict.is_null())
        failed = ~np.asarray(verdict.fill_null(True))
        for reason, members in ((rule.text, failed), (f"{rule.text} (value missing)", unknown)):
            codes[left[members]] = reasons.setdefault(reason, len(reasons))
    return pd.Categorical.from_codes(codes, list(reasons))


def _judge(rule: Criterion, table: pa.Table) -> pa.ChunkedArray:
    with sql.connect({"data": table}, ignore_case=True) as connection:
        verdict = sql.run(connection, f"SELECT CAST({rule.condition} AS BOOLEAN) FROM data").column(0)
    if len(verdict) != len(table):
        raise InputError("It must be true or false for each row on its own.")
    return verdict


def _rows_of(column: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    return column if len(rows) == len(column) else column.take(rows)


def _for_sql(column: pa.ChunkedArray, name: str, rule: Criterion) -> pa.ChunkedArray:
    """Text that is all numbers, or all yes and no, compares as such, unless the rule treats it as words."""
    words = [word for word in map(fold, rule.constants) if word not in TRUTHS and np.isnan(as_number(word))]
    if pa.types.is_floating(column.type):
        return pa.chunked_array([pa.array(without_roundoff(column.to_numpy()), from_pandas=True)])
    if pa.types.is_timestamp(column.type):  # Against a time with no zone, DuckDB drops a constant's offset.
        return column.cast(pa.timestamp("us", "UTC"))
    if not is_text(column.type) or (words and len(rule.columns) == 1):
        return column
    distinct = column.unique().drop_null()
    cells = Cells.of(distinct.to_pandas())
    if (
        cells.text.any()
        or cells.kind != "number"
        or cells.missing.all()
        or matching(distinct, r"0\d+|\d{16,}").any()
    ):
        return column
    spoken = matching(pc.utf8_lower(distinct), "|".join(TRUTHS)).any()
    if spoken and fold(name) in rule.arguments:
        return column
    values = pa.array(cells.numbers, from_pandas=True)
    return pc.take(values.cast(pa.bool_()) if spoken else values, pc.index_in(column, distinct))


def _misleading_text(column: pa.ChunkedArray, rule: Criterion) -> Iterator[tuple[np.ndarray, str]]:
    """Cells that SQL would compare as words, with no error, unless the criterion names them."""
    if not is_text(column.type):
        return
    cells, named = Cells.of(column.to_pandas()), set(map(fold, rule.constants))
    if (errors := cells.where((SHEET_ERRORS - named).__contains__)).any():
        yield errors, "the cell holds a spreadsheet's error, not a value"
    elif cells.dates and not cells.text.all():
        strays = cells.text & ~cells.where(lambda word: word in named or PARTIAL_DATE.fullmatch(word))
        if strays.any() and (~np.isnan(cells.numbers)).sum() > strays.sum():
            yield strays, "the cell is not a date, as the others are"


def _text_cells(
    table: dict[str, pa.ChunkedArray], left: np.ndarray, locate: Callable[[str, np.ndarray], str]
) -> str:
    for name, column in table.items():
        cells = Cells.of(column.to_pandas())
        if cells.text.any() and not np.isnan(cells.numbers).all():
            return (
                f"{locate(name, left[cells.text])}: there is text where a {cells.kind} is needed. "
                "Correct it, or declare it under `missing` or `recode`."
            )
    return ""
