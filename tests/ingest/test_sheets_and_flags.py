"""What spreadsheets and SAS do to a table: merged cells, error values, blank flags and old encodings."""

import datetime
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from halengine.ingest import read_source
from tests.cohort import studies as frames
from tests.cohort.studies import assert_same, changed, codes_of, cohort_of, patients
from tests.ingest.studies import WRITERS, cohort_from, refusal, study_of, write

DATA = patients(120).assign(site=np.repeat(["Lyon", "Oslo", "Zürich"], 40))
SITE = list(DATA).index("site")
FLAG = np.resize(["Y", "", ""], 120)


def sheet(folder, edit, data=DATA):
    with pd.ExcelWriter(folder / "data.xlsx", engine="xlsxwriter") as writer:
        data.to_excel(writer, index=False)
        edit(writer.book, writer.sheets["Sheet1"])
    return {"path": "data.xlsx"}


def test_a_merged_value_holds_for_every_row_that_it_covers(tmp_path):
    def merge(book, cells):
        for top in (0, 40, 80):
            cells.merge_range(top + 1, SITE, top + 40, SITE, DATA["site"][top], book.add_format())

    assert_same(cohort_from(tmp_path, sheet(tmp_path, merge)), cohort_of(DATA))


def test_merged_cells_in_an_open_document(tmp_path):
    def cell(value, spans=""):
        text = f"<text:p>{value}</text:p>"
        return f'<table:table-cell office:value-type="string" {spans}>{text}</table:table-cell>'

    rows = ["".join(map(cell, DATA))]
    for place, (*values, site) in enumerate(DATA.itertuples(index=False)):
        last = "<table:covered-table-cell/>" if place % 40 else cell(site, 'table:number-rows-spanned="40"')
        rows.append("".join(map(cell, values)) + last)
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "data.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><table:table table:name="S">{table}</table:table>'
            "</office:document-content>",
        )
    assert_same(cohort_from(tmp_path, {"path": "data.ods"}), cohort_of(DATA))


def test_elapsed_hours_in_a_sheet_count_in_days(tmp_path):
    def elapsed(book, cells):
        cells.write_column(1, 2, DATA["y"].abs().round(1), book.add_format({"num_format": "[h]:mm"}))

    np.testing.assert_allclose(
        cohort_from(tmp_path, sheet(tmp_path, elapsed)).y("y"), DATA["y"].abs().round(1)
    )


def test_a_number_that_a_sheet_made_a_date_is_refused_by_its_row(tmp_path):
    def retype(book, cells):
        cells.write_datetime(8, 2, datetime.date(2021, 3, 4), book.add_format({"num_format": "d-mmm"}))

    assert "column 'y', row 9: a date stands among numbers" in refusal(tmp_path, sheet(tmp_path, retype))


@pytest.mark.parametrize(
    ("source", "keys"),
    [
        ({}, {}),
        ({}, {"covariates": [], "cluster": "site"}),
        ({"where": "site <> 'Oslo'"}, {"covariates": []}),
    ],
)
def test_an_error_value_is_never_a_level(tmp_path, source, keys):
    broken = sheet(tmp_path, lambda _, cells: cells.write_formula(7, SITE, "=#REF!", None, "#REF!"))
    data = changed(DATA, "site", [6], "#DIV/0!")
    for files in (broken, write(data, tmp_path, "csv")):
        assert "row 8: the cell holds a spreadsheet's error" in refusal(tmp_path, files | source, **keys)
    assert source or "row 7: the cell holds a spreadsheet's error" in frames.refusal(data, **keys)


def test_a_workbook_whose_zip_headers_disagree_on_a_time_is_read(tmp_path):
    path = tmp_path / write(DATA, tmp_path, "xlsx")["path"]
    content = bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        for part in archive.infolist():
            content[part.header_offset + 10] ^= 1
    path.write_bytes(content)
    assert_same(cohort_from(tmp_path, {"path": path.name}), cohort_of(DATA))


@pytest.mark.parametrize("encoding", [None, "latin-1", "Windows-1252", "mac_roman"])
def test_a_transport_file_need_not_be_utf8(tmp_path, encoding):
    path = tmp_path / "data.xpt"
    pyreadstat.write_xport(DATA.replace("Zürich", "Z?rich"), path, column_labels={"y": "Dose (?g)"})
    content = path.read_bytes()
    for text in ("Zürich", "(µg)"):
        content = content.replace(text.encode("ascii", "replace"), text.encode(encoding or "cp1252"))
    path.write_bytes(content)
    tables = read_source(study_of({"path": path.name, "encoding": encoding}), "cohort", tmp_path)
    assert tables["row_source"]["site"].tolist() == DATA["site"].tolist()
    assert tables["labels"]["label"].tolist() == ["Dose (µg)"]


@pytest.mark.parametrize("suffix", ["csv", "xpt", "parquet"])
def test_a_blank_flag_is_not_y(tmp_path, suffix):
    source = write(DATA.assign(fl=FLAG, unset="", known=np.resize(["Y", "", "N"], 120)), tmp_path, suffix)
    for condition, rows in {
        "fl <> 'Y'": 80,
        "not upper(fl) in ('Y')": 80,
        "fl = ''": 80,
        "fl is null": 80,
        "coalesce(fl, 'N') = 'N'": 80,
        "fl = 'Y'": 40,
        "unset <> 'Y'": 120,
        "known <> 'Y'": 40,
    }.items():
        for keys in ({"where": condition}, {"query": f"from data where {condition}"}):
            assert len(cohort_from(tmp_path, source | keys)) == rows, keys


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_blank_flag_is_no_as_an_outcome_or_a_covariate(tmp_path, suffix):
    flags = DATA.assign(y=FLAG, age=np.resize(["", "Y"], 120))
    expected = cohort_of(DATA.assign(y=FLAG == "Y", age=np.resize([0, 1], 120)))
    for cohort in (cohort_from(tmp_path, write(flags, tmp_path, suffix)), cohort_of(flags.replace("", None))):
        assert_same(cohort, expected)
        assert "blank_flag" in codes_of(cohort)


@pytest.mark.parametrize(("third", "keys"), [("N", {"where": "id % 3 > 0"}), ("U", {"missing": ["U"]})])
def test_a_gap_beside_a_flag_does_not_become_no(tmp_path, third, keys):
    source = write(DATA.assign(age=np.resize(["Y", "", third], 120)), tmp_path, "csv") | keys
    assert 0 not in set(cohort_from(tmp_path, source).covariates["age"])


def test_a_flags_blank_can_be_named():
    flagged = DATA.assign(a=DATA["a"].map({0: "", 1: "Y"}))
    assert_same(cohort_of(flagged, treatment={"column": "a", "treated": "Y", "control": ""}), cohort_of(DATA))


def test_a_top_band_among_counts_makes_a_category():
    for values in (["0", "1", "2", "3 or more"], ["0", "1", "2-4", "5+", "0"]):
        assert cohort_of(DATA.assign(age=np.resize(values, 120))).covariates["age"].nunique() == 4
    assert "there is text" in frames.refusal(DATA.assign(age=np.resize(["1", "2", "3", "2-3"], 120)))


def test_polars_and_arrow_tables_and_string_views(tmp_path):
    table = pa.Table.from_pandas(DATA.astype({"id": "str"}))
    views = table.cast(
        pa.schema([(f.name, pa.string_view() if f.name in ("id", "site") else f.type) for f in table.schema])
    )
    pq.write_table(views, tmp_path / "data.parquet")
    expected = cohort_of(DATA, id="id")
    assert_same(cohort_from(tmp_path, {"path": "data.parquet", "where": "site <> 'x'"}, id="id"), expected)
    polars = pl.from_pandas(DATA).cast({"site": pl.Categorical})
    for data in (views, views.to_pandas(types_mapper=pd.ArrowDtype), polars):
        assert_same(cohort_of(data, id="id"), expected)
