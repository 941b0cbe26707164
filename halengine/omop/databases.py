"""Where a CDM is kept: a folder or a DuckDB file, which DuckDB reads, or PostgreSQL. Nothing is written."""

import glob
import io
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from pyarrow import csv

from halengine.errors import InputError, did_you_mean, refuse
from halengine.ingest.databases import connect_postgres, postgres_failure
from halengine.ingest.files import reading
from halengine.ingest.limits import SourceUnavailable
from halengine.ingest.parquet import parts_of
from halengine.omop.model import DATES, TABLES, TEXTS
from halengine.query.sql import OFFLINE, quoted

MEMORY_LIMIT = "2GB"
"""Beyond this, DuckDB works in a private temporary folder, which is removed at the end."""
PARQUET = (".parquet", ".pq", ".parq")
TEXT = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz")
BLANKS = ["", "NA", "NULL", "null", r"\N"]

Columns = dict[str, str]
"""The type of each column, by its name."""


class UnreadableValue(Exception):
    """A query met a cell that is not of its column's type."""


class Cdm(ABC):
    """Its tables under our names and types, whichever database holds them."""

    def __init__(self, title: str, found: Mapping[str, tuple[str, Columns]]) -> None:
        """`found` has each table's name in SQL and its columns, by its name in lower case."""
        self.title, self._found = title, {name: found[name] for name in TABLES if name in found}
        if not self._found:
            raise InputError(f"No OMOP table is found in {title}. Check the `path`, or the `schema`.")
        problems = [
            f"There is no table {name!r} in "
            f"{title}.{did_you_mean(name, found.keys() - TABLES.keys()) or ' Add it.'}"
            for name, table in TABLES.items()
            if table.required and name not in found
        ]
        for name, (_, columns) in self._found.items():
            problems += [
                f"The table {name!r} of {title} has no column {column!r}. Add it, as in CDM 5.3 or 5.4."
                for column in TABLES[name].columns.values()
                if column not in map(str.lower, columns)
            ]
        refuse(problems)

    @property
    def tables(self) -> dict[str, str]:
        """Each table that is there, as a subquery."""
        return {
            name: f"(SELECT {', '.join(f'{sql} AS {ours}' for ours, sql in self._cells(name).items())} "
            f"FROM {stored})"
            for name, (stored, _) in self._found.items()
        }

    def select(self, query: str) -> pa.Table:
        """Each column of the result is a whole number, or is one of `TEXTS`."""
        try:
            return self._run(query)
        except UnreadableValue:
            refuse(list(self._unreadable_columns()))
            raise InputError(f"A value in {self.title} cannot be read. Check its types.") from None

    @abstractmethod
    def _run(self, query: str) -> pa.Table: ...

    def _date(self, column: str, kind: str) -> str:
        return f"CAST({column} AS DATE)"

    def _cells(self, name: str) -> dict[str, str]:
        stored = {column.lower(): (quoted(column), kind) for column, kind in self._found[name][1].items()}
        cells = {}
        for ours, theirs in (TABLES[name].columns | TABLES[name].optional).items():
            if theirs not in stored:
                cells[ours] = "CAST(NULL AS BIGINT)"
            elif ours in DATES:
                cells[ours] = f"CAST({self._date(*stored[theirs])} - DATE '1970-01-01' AS INTEGER)"
            else:
                cells[ours] = f"CAST({stored[theirs][0]} AS {'TEXT' if ours in TEXTS else 'BIGINT'})"
        return cells

    def _unreadable_columns(self) -> Iterator[str]:
        """A database's own message would quote the cell."""
        for name, (stored, _) in self._found.items():
            for ours, cell in self._cells(name).items():
                try:
                    self._run(f"SELECT count(*) AS n FROM (SELECT DISTINCT {cell} FROM {stored}) AS cells")
                except UnreadableValue:
                    column = (TABLES[name].columns | TABLES[name].optional)[ours]
                    expected = (
                        "a date. Write dates as YYYY-MM-DD or, for files, set the source's `date_format`"
                        if ours in DATES
                        else "a whole number. Correct it"
                    )
                    yield f"In {self.title}, {name}.{column} holds a value that is not {expected}."


class DuckCdm(Cdm):
    def __init__(
        self, title: str, connection: duckdb.DuckDBPyConnection, schema: str, date_format: str | None
    ) -> None:
        self._connection, self._date_format = connection, date_format
        listed = connection.execute(f"{CATALOGUE} WHERE table_catalog = current_database()").fetchall()
        super().__init__(title, _in_schema(title, listed, schema))

    def _date(self, column: str, kind: str) -> str:
        if kind.startswith(("DATE", "TIMESTAMP")):
            return super()._date(column, kind)
        text = f"trim(CAST({column} AS TEXT))"
        # A plain cast would take 01/02/20 for a day in the year 1.
        other = "'no date'"
        if self._date_format:
            other = f"""CAST(strptime({text}, '{self._date_format.replace("'", "''")}') AS TEXT)"""
        return (
            rf"CAST(CASE WHEN NOT regexp_matches({text}, '^\d{{4}}-') THEN {other} ELSE {text} END AS DATE)"
        )

    def _run(self, query: str) -> pa.Table:
        try:
            return self._connection.sql(query).to_arrow_table()
        except duckdb.OutOfMemoryException:
            raise InputError(
                f"There is too little room to work on {self.title}. Point TMPDIR at a larger disk."
            ) from None
        except duckdb.Error as error:
            is_cell = isinstance(error, duckdb.ConversionException | duckdb.OutOfRangeException)
            if is_cell or "format specifier" in str(error):
                raise UnreadableValue from None
            raise InputError(
                f"Could not read {self.title} ({type(error).__name__}). A file may be cut short or damaged, "
                "or have rows of unequal length. Text files must be UTF-8."
            ) from None


class PostgresCdm(Cdm):
    def __init__(self, title: str, connection: Any, schema: str | None) -> None:
        self._connection = connection
        connection.execute("SET TimeZone = UTC; SET enable_nestloop = off; SET jit = off")
        schema = schema or connection.execute("SELECT current_schema()").fetchone()[0] or "public"
        super().__init__(title, _in_schema(title, connection.execute(CATALOGUE).fetchall(), schema))

    def _run(self, query: str) -> pa.Table:
        from psycopg import DataError

        content = io.BytesIO()
        try:
            statement = f"COPY ({query}) TO STDOUT (FORMAT csv, HEADER, ENCODING 'UTF8')"
            with self._connection.transaction(), self._connection.cursor().copy(statement) as rows:
                content.writelines(rows)
        except DataError:
            raise UnreadableValue from None
        content.seek(0)
        names = content.readline().decode().strip().split(",")
        content.seek(0)
        types = {name: pa.string() if name in TEXTS else pa.int64() for name in names}
        parsing = csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
        return csv.read_csv(
            content, parse_options=parsing, convert_options=csv.ConvertOptions(column_types=types)
        )


CATALOGUE = "SELECT table_schema, table_name, column_name, upper(data_type) FROM information_schema.columns"


def _in_schema(title: str, listed: Sequence[Sequence[str]], schema: str) -> dict[str, tuple[str, Columns]]:
    found: dict[str, tuple[str, Columns]] = {}
    if not any(row[0] == schema for row in listed):
        schema = next((row[0] for row in listed if row[0].lower() == schema.lower()), schema)
    for own, table, column, kind in listed:
        if own == schema:
            found.setdefault(table.lower(), (f"{quoted(own)}.{quoted(table)}", {}))[1][column] = kind
    others = sorted({row[0] for row in listed if row[1].lower() == "person"})
    if not found.keys() & TABLES.keys() and others:
        raise InputError(
            f"The schema {schema!r} of {title} has no CDM tables. Set `schema` to one of: "
            f"{', '.join(others)}."
        )
    return found


def table_files(folder: Path) -> dict[str, list[Path]]:
    """The files of each table: NAME.parquet, NAME.csv, or those in a folder NAME, in any letter case."""
    found: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()):
        name, dot, suffix = path.name.lower().partition(".")
        if name in TABLES and (dot + suffix in (*PARQUET, *TEXT) or (path.is_dir() and not dot)):
            if name in found:
                raise InputError(f"{folder.name} has the table {name!r} twice. Keep one file for it.")
            if parts := parts_of(path) if path.is_dir() else [path]:
                found[name] = list(parts)
    return found


@contextmanager
def open_files(
    title: str, files: Mapping[str, Sequence[Path]] | Path, schema: str | None, date_format: str | None
) -> Iterator[Cdm]:
    """From each table's files, or from one DuckDB file."""
    with tempfile.TemporaryDirectory(prefix="halengine-") as spill:
        settings = {**OFFLINE, "temp_directory": spill, "memory_limit": MEMORY_LIMIT}
        settings |= {"preserve_insertion_order": False, "python_enable_replacements": False}
        with _connect(files, settings) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
            if isinstance(files, Path):
                connection.execute("SET enable_external_access = false")
            for name, paths in () if isinstance(files, Path) else files.items():
                with reading(f"The table {name!r} of {title}", "Parquet, or as UTF-8 text with a header"):
                    _attach(connection, name, paths)
            yield DuckCdm(title, connection, schema or "main", date_format)


def _connect(files: object, settings: dict[str, Any]) -> duckdb.DuckDBPyConnection:
    if not isinstance(files, Path):
        return duckdb.connect(config=settings)
    with reading(files.name, "a DuckDB file"):
        try:
            return duckdb.connect(files, read_only=True, config=settings)
        except (duckdb.IOException, duckdb.ConnectionException) as error:
            if isinstance(error, duckdb.ConnectionException) or "lock" in str(error).split():
                raise SourceUnavailable(
                    f"{files.name} is locked by a program that has it open. Close it."
                ) from None
            raise


def _attach(connection: duckdb.DuckDBPyConnection, name: str, paths: Sequence[Path]) -> None:
    """Parquet is read in place. Text is parsed once, as several queries read each table."""
    names = [glob.escape(str(path)) for path in paths]
    if not paths[0].name.lower().endswith(TEXT):
        connection.execute(f"CREATE VIEW {name} AS FROM read_parquet({_texts(names)}, union_by_name = true)")
        return
    used = _texts(list((TABLES[name].columns | TABLES[name].optional).values()))
    options = f"header = true, skip = 0, all_varchar = true, union_by_name = true, nullstr = {_texts(BLANKS)}"
    connection.execute(
        f"CREATE TABLE {name} AS SELECT COLUMNS(lambda header: lower(header) IN {used}) "
        f"FROM read_csv({_texts(names)}, {options})"
    )


def _texts(texts: Sequence[str]) -> str:
    return "[" + ", ".join("'" + text.replace("'", "''") + "'" for text in texts) + "]"


@contextmanager
def open_postgres(variable: str, schema: str | None) -> Iterator[Cdm]:
    """Every query sees the database as it was at the first."""
    title, connection = f"the database in {variable}", connect_postgres(variable)
    import psycopg

    try:
        connection.read_only, connection.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
        yield PostgresCdm(title, connection, schema)
    except psycopg.Error as error:
        raise postgres_failure(error, f"the cohort's SQL on {title}") from None
    finally:
        connection.close()
