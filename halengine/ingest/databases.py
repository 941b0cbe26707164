"""DuckDB files and PostgreSQL, both read-only."""

import os
import re
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from halengine.cohort.cells import SECONDS_IN_DAY
from halengine.errors import InputError, did_you_mean
from halengine.ingest.limits import SourceUnavailable, check_size
from halengine.ingest.raw import Raw, Wanted
from halengine.query import sql
from halengine.spec.sources import Source

BATCH_ROWS = 50_000
CONNECT_SECONDS = 10
POSTGRES_TYPES = {
    "bool": pa.bool_(),
    "int2": pa.int64(),
    "int4": pa.int64(),
    "int8": pa.int64(),
    "float8": pa.float64(),
    "interval": pa.float64(),
}
"""The types that are fetched as numbers. The others come as text, which loses nothing."""
REFUSED_LOGIN = re.compile(r"authentication|password|does not exist|pg_hba|permission denied|not permitted")


def from_result(origin: str, result: pa.Table, wanted: Wanted) -> Raw:
    """The wanted columns of a query's result. A column that a join repeats exactly counts once."""
    first = {name: result.column(place) for place, name in reversed(list(enumerate(result.column_names)))}
    result = result.select(
        [
            place
            for place, name in enumerate(result.column_names)
            if place == result.column_names.index(name) or not result.column(place).equals(first[name])
        ]
    )
    picked = wanted.pick(origin, result.column_names)
    return Raw(
        origin, {name: result.column(place) for name, place in picked.items()}, np.arange(1, len(result) + 1)
    )


def read_duckdb(path: Path, origin: str, source: Source, wanted: Wanted) -> Raw:
    try:
        with sql.connect({}, path) as connection:
            query = source.query or f"SELECT * FROM {_only_table(connection, origin, source.table)}"
            origin = f"the query on {origin}" if source.query else origin
            headers = sql.describe(connection, query)
            picked = wanted.pick(origin, headers)
            result = sql.run(
                connection, _narrow(query, len(headers), [f"c{place}" for place in picked.values()])
            )
    except (duckdb.IOException, duckdb.ConnectionException) as error:
        if "lock" in str(error).replace(str(path), "").split() or isinstance(
            error, duckdb.ConnectionException
        ):
            raise SourceUnavailable(f"{origin} is locked by a program that has it open. Close it.") from None
        raise
    return Raw(origin, dict(zip(picked, result.columns, strict=True)), np.arange(1, len(result) + 1))


def duckdb_tables(connection: duckdb.DuckDBPyConnection) -> list[str]:
    listed = sql.run(
        connection, "SELECT table_schema, table_name FROM information_schema.tables ORDER BY ALL"
    )
    return [".".join(row.values()).removeprefix("main.") for row in listed.to_pylist()]


def _only_table(connection: duckdb.DuckDBPyConnection, origin: str, name: str | None) -> str:
    tables = duckdb_tables(connection)
    if name is None and len(tables) != 1:
        raise InputError(
            f"{origin} has {len(tables)} tables. Choose with `table` or `query`: {', '.join(tables)}."
        )
    if name and name.casefold().removeprefix("main.") not in map(str.casefold, tables):
        hint = did_you_mean(name, tables) or f" Its tables: {', '.join(tables)}."
        raise InputError(f"{origin} has no table {name!r}.{hint}")
    return _qualified(name or tables[0])


def _qualified(table: str) -> str:
    return ".".join(map(sql.quoted, table.split(".")))


def _narrow(query: str, width: int, selected: list[str]) -> str:
    """The query with only some columns, which are called c0, c1 and so on since names may repeat."""
    aliases = ", ".join(f"c{place}" for place in range(width))
    return f"SELECT {', '.join(selected)} FROM (\n{_unterminated(query)}\n) AS source({aliases})"


def _unterminated(query: str) -> str:
    return re.sub(r";[\s;]*(--[^\n']*\s*)*$", "", query)


def read_postgres(origin: str, source: Source, wanted: Wanted) -> Raw:
    connection = connect_postgres(str(source.url_env))
    import psycopg

    query = source.query or f"SELECT * FROM {_qualified(str(source.table))}"
    try:
        connection.read_only = True
        connection.execute("SET DateStyle = ISO; SET TimeZone = UTC; SET extra_float_digits = 3")
        connection.execute(f"SET statement_timeout = '{sql.MAX_SECONDS}s'")
        # A server-side cursor takes a single SELECT, and does not run it until rows are fetched.
        with connection.cursor("columns") as cursor:
            described = cursor.execute(_unterminated(query)).description
        picked = wanted.pick(origin, [column.name for column in described])
        # An interval may have a precision, or fields such as DAY TO SECOND.
        kinds = [re.sub(r"^interval[^[]*$", "interval", column.type_display) for column in described]
        types = [POSTGRES_TYPES.get(kinds[place], pa.string()) for place in picked.values()]
        selected = [_fetched_as(f"c{place}", kinds[place]) for place in picked.values()]
        with connection.cursor("rows") as cursor:
            columns = _fetch(cursor.execute(_narrow(query, len(described), selected)), origin, types)
    except psycopg.Error as error:
        raise postgres_failure(error, origin) from None
    finally:
        connection.close()
    return Raw(origin, dict(zip(picked, columns, strict=True)), np.arange(1, len(columns[0]) + 1))


def _fetched_as(column: str, kind: str) -> str:
    if kind == "interval":
        return f"(extract(epoch FROM {column}) / {SECONDS_IN_DAY})::float8"
    return column if kind in POSTGRES_TYPES else f"{column}::text"


def connect_postgres(variable: str) -> Any:
    """Connect, or fail in words of our own: the driver's may quote the address and its password."""
    try:
        import psycopg
    except ImportError:
        raise InputError("Reading PostgreSQL needs psycopg: install halengine[postgres].") from None
    if not (address := os.environ.get(variable, "").strip()):
        raise InputError(f"The environment variable {variable} is not set. Set it to the PostgreSQL address.")
    try:
        stated = psycopg.conninfo.conninfo_to_dict(re.sub(r"^postgresql\+\w+:", "postgresql:", address))
        settings: dict[str, Any] = {"connect_timeout": CONNECT_SECONDS, **stated}
        return psycopg.connect(**settings)
    except psycopg.OperationalError as error:
        if REFUSED_LOGIN.search(str(error)):
            raise InputError(
                f"PostgreSQL refused the login in {variable}. Check its user, password and database."
            ) from None
        raise SourceUnavailable(f"The PostgreSQL server in {variable} cannot be reached.") from None
    except (psycopg.Error, UnicodeError):
        raise InputError(f"{variable} is not an address such as postgresql://user@host/database.") from None


def _fetch(cursor: Any, origin: str, types: list[pa.DataType]) -> list[pa.ChunkedArray]:
    batches, rows, size = [], 0, 0
    while fetched := cursor.fetchmany(BATCH_ROWS):
        batches.append(
            [pa.array(cells, kind) for cells, kind in zip(zip(*fetched, strict=True), types, strict=True)]
        )
        rows, size = rows + len(fetched), size + sum(array.nbytes for array in batches[-1])
        check_size(origin, rows=rows, size=size)
    return [pa.chunked_array([batch[place] for batch in batches], kind) for place, kind in enumerate(types)]


def postgres_failure(error: Any, origin: str) -> Exception:
    state = error.sqlstate or "08"
    if state[:2] in ("08", "40", "53", "55", "57", "58"):
        return SourceUnavailable(f"PostgreSQL stopped while running {origin} ({type(error).__name__}).")
    # These classes are about the query's text or rights. Messages of other classes may quote a cell.
    reason = error.diag.message_primary if state[:2] in ("42", "25", "0A", "3F") else type(error).__name__
    return InputError(f"PostgreSQL refused {origin}: {reason}. It must be one SELECT that changes nothing.")
