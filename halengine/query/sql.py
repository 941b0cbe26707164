"""DuckDB for users' SQL: one SELECT over the tables given, with no way to files, the network or settings."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from threading import Timer
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa

from halengine.errors import InputError, did_you_mean

MAX_SECONDS = 600
MAX_ROWS = 50_000_000
MAX_BYTES = 8 * 2**30
BATCH_ROWS = 100_000

OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}

ABOUT_THE_QUERY = (
    duckdb.ParserException,
    duckdb.BinderException,
    duckdb.CatalogException,
    duckdb.PermissionException,
)
"""Errors that quote the SQL alone. Others may quote a cell."""


def select(sql: str, tables: Mapping[str, Any]) -> pd.DataFrame:
    """Run a query for someone who may see the data: its errors may quote values."""
    with connect(tables) as connection:
        result = run(connection, sql, quote_values=True)
        return connection.from_arrow(result).df()


@contextmanager
def connect(
    tables: Mapping[str, Any], database: Path | None = None, *, ignore_case: bool = False
) -> Iterator[duckdb.DuckDBPyConnection]:
    """A locked connection to DataFrames, Arrow tables and datasets, or a database file."""
    settings: dict[str, Any] = {
        **OFFLINE,
        "python_enable_replacements": False,
        "temp_directory": "",  # Patient rows must not spill to disk.
        "memory_limit": f"{MAX_BYTES}B",
        "threads": 1,  # Sums, and the first of a group, must come out the same each time.
        "default_collation": "nocase" if ignore_case else "",
        "enable_external_access": False,
        "allowed_configs": ["TimeZone", "Calendar"],
        "lock_configuration": True,
    }
    with duckdb.connect(database or ":memory:", read_only=bool(database), config=settings) as connection:
        # Both default to the machine's, and cannot be given with the other settings.
        connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
        for name, table in tables.items():
            connection.register(name, table)
        yield connection


def run(connection: duckdb.DuckDBPyConnection, sql: str, *, quote_values: bool = False) -> pa.Table:
    """The result of one SELECT, within the limits on time and size."""
    with _guarded(connection, quote_values):
        relation = _relation(connection, sql)
        return _collect(relation.to_arrow_reader(BATCH_ROWS)).rename_columns(relation.columns)


def describe(connection: duckdb.DuckDBPyConnection, sql: str) -> list[str]:
    """The names of the columns that one SELECT would give."""
    with _guarded(connection, quote_values=False):
        return _relation(connection, sql).columns


def _relation(connection: duckdb.DuckDBPyConnection, sql: str) -> duckdb.DuckDBPyRelation:
    statements = connection.extract_statements(sql)
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise InputError("The SQL must be a single SELECT statement.")
    return connection.sql(statements[0])


@contextmanager
def _guarded(connection: duckdb.DuckDBPyConnection, quote_values: bool) -> Iterator[None]:
    timer = Timer(MAX_SECONDS, connection.interrupt)
    timer.daemon = True
    timer.start()
    try:
        yield
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        if timer.finished.is_set() or isinstance(error, duckdb.InterruptException):
            raise InputError(f"The SQL ran for over {MAX_SECONDS} seconds. Simplify it.") from None
        if quote_values:
            raise InputError(f"The SQL failed: {error}") from None
        if isinstance(error, ABOUT_THE_QUERY):
            raise InputError(f"The SQL failed: {_with_near_names(str(error))}") from None
        kind = re.match(r"[\w ]{1,30} Error", str(error))
        raise InputError(
            f"The SQL failed on the data ({kind[0] if kind else type(error).__name__}). "
            "Check the types of the columns that it converts or compares."
        ) from None
    finally:
        timer.cancel()


def _with_near_names(message: str) -> str:
    """DuckDB offers any column for an absent one. In a file with no header, those are a patient's values."""
    absent = re.search(r'(?:column|named) "([^"]*)"', message)

    def nearest(offered: re.Match[str]) -> str:
        return did_you_mean(absent[1] if absent else "", re.findall(r'"([^"]*)"', offered[0]))

    return re.sub(r"\s*Candidate bindings:.*", nearest, message)


def _collect(reader: pa.RecordBatchReader) -> pa.Table:
    batches, rows, size = [], 0, 0
    for batch in reader:
        batches.append(batch)
        rows, size = rows + len(batch), size + batch.nbytes
        if rows > MAX_ROWS or size > MAX_BYTES:
            raise InputError(
                f"The SQL gives over {MAX_ROWS:,} rows or {MAX_BYTES >> 30} GiB, the limit. Check its joins."
            )
    return pa.Table.from_batches(batches, reader.schema)


def parse(sql: str) -> dict[str, Any]:
    """The syntax tree of one SELECT."""
    tree = json.loads(_call("json_serialize_sql", sql))
    if tree["error"] and tree["error_type"] == "parser":
        raise InputError(f"The SQL cannot be read: {tree['error_message']}.")
    if tree["error"] or len(tree["statements"]) != 1:
        raise InputError("The SQL must be a single SELECT statement.")
    return tree


def write(tree: dict[str, Any]) -> str:
    """A syntax tree as SQL."""
    return _call("json_deserialize_sql", json.dumps(tree))


def _call(function: str, text: str) -> str:
    with _parser().cursor() as cursor:
        return cursor.execute(f"SELECT {function}(?)", [text]).fetchall()[0][0]


@cache
def _parser() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={**OFFLINE, "threads": 1})


def nodes(tree: Any) -> Iterator[dict[str, Any]]:
    """Every node of a syntax tree."""
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from nodes(child)


def columns_named(tree: Any) -> list[str]:
    references = [node["column_names"][-1] for node in nodes(tree) if node.get("class") == "COLUMN_REF"]
    joined = [name for node in nodes(tree) for name in node.get("using_columns", ())]
    return list(dict.fromkeys([*references, *joined]))


def constants(tree: Any) -> list[str]:
    return [node["literal"].get("text", "") for node in nodes(tree) if node.get("class") == "CONSTANT"]


def texts(tree: Any) -> list[str]:
    """The constants that are in quotes."""
    literals = [node["literal"] for node in nodes(tree) if node.get("class") == "CONSTANT"]
    return [literal.get("text", "") for literal in literals if literal["kind"] == "STRING"]


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
