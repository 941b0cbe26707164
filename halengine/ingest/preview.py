"""Every column of a data file, read before there is a study to say which matter."""

from pathlib import Path

import pandas as pd

from halengine.ingest.coding import Coding
from halengine.ingest.databases import duckdb_tables, read_duckdb
from halengine.ingest.excel import sheet_names
from halengine.ingest.files import find_files
from halengine.ingest.raw import Wanted
from halengine.ingest.stacking import typed_column
from halengine.ingest.values import Typist
from halengine.query import sql
from halengine.spec.sources import Source


def preview(path: Path) -> tuple[pd.DataFrame, list[tuple[str, str, str]]]:
    """The table, and any choice that was made of sheet or table: its key, its value and the alternatives."""
    source, everything = Source(path=(str(path),)), Wanted(everything=True)
    found = find_files(source, Path.cwd())[0]
    with found.reading():
        if found.format == "duckdb":
            with sql.connect({}, found.path) as connection:
                key, choices = "table", duckdb_tables(connection)
        else:
            key, choices = "sheet", sheet_names(found.path, found.name) if found.format == "excel" else []
        source = source.model_copy(update={key: choices[0] if choices else None})
        raw = (
            read_duckdb(found.path, found.name, source, everything)
            if key == "table"
            else found.read(source, everything)
        )
    typist, coding = Typist(raw, source), Coding(prefers_labels=True, lenient=True)
    frame = pd.DataFrame(
        {
            name: typed_column([typist], [name], coding).values.to_pandas(date_as_object=False)
            for name in raw.columns
        }
    )
    others = f"or: {', '.join(choices[1:])}" if len(choices) > 1 else ""
    return frame, [(key, choices[0], others)] if choices else []
