"""Short ways to read a source, and to write a table in each format."""

import duckdb
import pyreadstat
import pytest

from halengine import InputError
from halengine.ingest import read_cohort, read_source
from halengine.spec.sources import StudyFile
from tests.cohort.studies import KEYS


def study_of(source, **keys):
    return StudyFile.parse(KEYS | {"sources": {"cohort": source}} | keys)


def cohort_from(folder, source, **keys):
    return read_cohort(study_of(source, **keys), folder)


def refusal(folder, source, **keys):
    with pytest.raises(InputError) as caught:
        cohort_from(folder, source, **keys)
    return str(caught.value)


def table_from(folder, source, **keys):
    return read_source(study_of(source, **keys), "cohort", folder)["row_source"]


def to_duckdb(frame, path, table="patients"):
    with duckdb.connect(path) as connection:
        connection.from_df(frame).create(table)


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="xlsxwriter"),
    "xpt": lambda frame, path: pyreadstat.write_xport(frame, path),
    "dta": lambda frame, path: pyreadstat.write_dta(frame, path),
    "sav": lambda frame, path: pyreadstat.write_sav(frame, path),
    "duckdb": to_duckdb,
}


def write(frame, folder, suffix, stem="data"):
    WRITERS[suffix](frame, folder / f"{stem}.{suffix}")
    return {"path": f"{stem}.{suffix}"}
