"""A study file: a study, and where and how its data are kept."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from halengine.spec.base import Settings, listed
from halengine.spec.omop import Omop
from halengine.spec.study import Label, Study

Format = Literal["csv", "parquet", "excel", "sas7bdat", "xpt", "stata", "spss", "duckdb"]
Paths = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(listed)]
Codes = Annotated[tuple[Label, ...], BeforeValidator(listed)]

EVERY_COLUMN = "*"
DATE_FORMAT = r"(?=.*%[Yy])([^%]|%[dmYybBHIMSfpzj])+"


def _like(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"give {expected}")
        return text

    return AfterValidator(check)


def _by_column(given: Any) -> Any:
    return given if isinstance(given, dict) else {EVERY_COLUMN: given}


def _long_form(given: Any) -> Any:
    return {"path": given} if isinstance(given, str | list) else given


class Files(Settings):
    """Files of one table, and whatever cannot be told from them."""

    path: Paths = ()
    """A file, a folder of Parquet files, or a glob or list that stacks files. Relative to the study file."""
    format: Format | None = None
    """If omitted, told from the file name."""
    sheet: str | Annotated[int, Field(ge=1)] | None = None
    """An Excel sheet's name, or its number from 1. If omitted, the one sheet that has the study's columns."""
    header_row: Annotated[int, Field(ge=1)] | None = None
    """The row of column names, from 1. If omitted, the row that has the study's columns."""
    delimiter: Annotated[str, _like(r"[\t -!#-~]", 'one character, such as ";" or "\\t"')] | None = None
    decimal: Literal[".", ","] | None = None
    """The decimal mark; the other of the two then separates thousands."""
    encoding: str | None = None
    """Needed only for text that is not UTF-8, UTF-16 or Windows-1252."""
    date_format: Annotated[str, _like(DATE_FORMAT, 'a pattern with a year, such as "%d/%m/%Y"')] | None = None
    """How dates are written, such as "%d/%m/%Y", if not as YYYY-MM-DD."""
    missing: Annotated[dict[str, Codes], BeforeValidator(_by_column)] = Field(default_factory=dict)
    """Further ways to write a missing value: a list for every column, or a list for each column."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError('give the name of a text encoding, such as "cp1250" or "shift_jis"') from None
        return encoding


class CodeTable(Files):
    """A table with a row for each patient and code. With no `path`, it comes from the source's own data."""

    table: str | None = None
    """A table or view of the database."""
    query: str | None = None
    """One SQL SELECT that gives the study's `id` and `code`."""
    columns: dict[str, str] = Field(default_factory=dict)
    """This table's names for the study's `id` and for `code`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.path or self.table or self.query) or (self.table and self.query):
            raise ValueError("give a `path`, or one of `table` and `query`")
        return self


class Source(Files):
    """One population's table: files, an SQL join of files, or a database."""

    tables: dict[str, Annotated[Files, BeforeValidator(_long_form)]] = Field(default_factory=dict)
    """Files for `query` to join, by the names it calls them."""
    url_env: Annotated[str, _like(r"[A-Za-z_]\w*", "the name of an environment variable")] | None = None
    """The environment variable that holds a PostgreSQL address."""
    table: str | None = None
    """A table or view of a database."""
    query: str | None = None
    """One SQL SELECT over the database, over `tables`, or over `path` under the name `data`."""
    columns: dict[str, str] = Field(default_factory=dict)
    """The study's name for a column, and this source's."""
    recode: dict[str, dict[str, Label]] = Field(default_factory=dict)
    """For a column, each value as written here and as the study has it."""
    scale: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)
    """For a column, the factor that converts it to the study's units."""
    where: str | None = None
    """Eligibility, in SQL, under the study's names and codings. Exclusions are counted."""
    codes: Annotated[CodeTable, BeforeValidator(_long_form)] | None = None
    """A second table, of each patient's codes. Each code is a 0/1 covariate."""
    omop: Omop | None = None
    """The design of a cohort, if `path` or `url_env` holds an OMOP CDM."""
    in_schema: Annotated[str | None, Field(alias="schema")] = None
    """The schema of the database that has the CDM."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(map(bool, (self.path, self.tables, self.url_env))) != 1:
            raise ValueError("give one of `path`, `tables` and `url_env`")
        if self.omop:
            return self._check_cdm()
        if self.in_schema:
            raise ValueError('`schema` goes with `omop`. Otherwise write table = "schema.name"')
        if self.table and (self.query or self.tables):
            raise ValueError("give `table` or `query`, not both")
        if self.url_env and not (self.query or self.table):
            raise ValueError("a database needs a `query` or a `table`")
        if self.tables and not (self.query and all(files.path for files in self.tables.values())):
            raise ValueError("`tables` needs a `path` for each table, and a `query` that joins them")
        return self

    def _check_cdm(self) -> Self:
        taken = {"path", "url_env", "schema", "omop", "date_format", "columns", "recode", "scale", "where"}
        if others := sorted(self.model_dump(exclude_defaults=True).keys() - taken):
            raise ValueError(f"`{others[0]}` does not apply to a source with `omop`: remove it")
        if len(self.path) > 1:
            raise ValueError("with `omop`, give one `path`: the folder of the tables, or a DuckDB file")
        return self

    def of_codes(self) -> "Source":
        """The table of codes, as a source of its own."""
        assert self.codes is not None
        place = set() if self.codes.path else {*Files.model_fields, "tables", "url_env"}
        shared = self.model_dump(include=place, exclude_defaults=True)
        return Source.parse(shared | self.codes.model_dump(exclude_defaults=True), "codes")

    def files(self) -> dict[str, Files]:
        """Each table's files by its name in SQL. A table takes the source's keys where it has none."""
        shared = {key: getattr(self, key) for key in Files.model_fields}
        own = {name: files.model_dump(exclude_defaults=True) for name, files in self.tables.items()}
        return {
            name: Files(**shared | keys)
            for name, keys in (own or ({"data": {}} if self.path else {})).items()
        }


class StudyFile(Study):
    """A study and its sources."""

    sources: Annotated[dict[str, Source], Field(min_length=1)]
    """The data, by names of your choice."""

    def stored_name(self, source: str, column: str) -> str:
        keys = self.sources[source]
        header = keys.columns.get(column, column)
        return "" if {column.casefold(), header.casefold()} & set(map(str.casefold, keys.recode)) else header

    def planned(self) -> dict[str, Any]:
        """Eligibility and codings are part of the plan. Where the data are kept, and in what form, is not."""
        decisive = {
            "query",
            "table",
            "sheet",
            "missing",
            "columns",
            "recode",
            "scale",
            "where",
            "omop",
            "codes",
        }
        planned = super().planned()
        for source in planned["sources"].values():
            tables = source.get("tables", {})
            for keys in (source, source.get("codes", {}), *tables.values()):
                for key in keys.keys() - decisive - {"tables"}:
                    del keys[key]
        return planned
