import gzip
import subprocess
import sys
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xlsxwriter

from halengine import analyze
from halengine.ingest import SourceUnavailable, limits, read_cohort
from tests.cohort.studies import assert_same, cohort_of, patients
from tests.ingest.studies import WRITERS, cohort_from, refusal, study_of, table_from, to_duckdb, write

DATA = patients()
WORDS = ["NA", "None", "Zürich", "São Tomé", 'say "no"', "a, b", "a;b", "O'Neil", "<65", "£ band", "10-20"]


def generated(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(40, 120))
    measured = (rng.normal(size=rows) * 10.0 ** rng.integers(-3, 7)).tolist()
    return patients(rows, seed).assign(
        id=[f"{number:05d}" for number in rng.choice(5000, rows, replace=False)],
        bmi=np.where(rng.random(rows) < 0.1, np.nan, [float(f"{value:.7g}") for value in measured]),
        age=rng.integers(-2, 3, rows),
        site=rng.choice([*rng.choice(WORDS, 4, replace=False), ""], rows),
        unused=rng.choice(["x", "1,234", "03/04/2020"], rows),
    )


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("seed", range(6))
def test_generated_tables_survive_each_format(tmp_path, suffix, seed):
    data = generated(seed)
    source = write(data, tmp_path, suffix)
    cohort, expected = cohort_from(tmp_path, source, id="id"), cohort_of(data, id="id")
    assert_same(cohort, expected)
    assert cohort.covariates["site"].dtype == expected.covariates["site"].dtype
    table = table_from(tmp_path, source, id="id")
    assert table["id"].tolist() == data["id"].tolist()
    assert "unused" not in table


@pytest.mark.parametrize("suffix", sorted(WRITERS.keys() - {"csv", "tsv"}))
@pytest.mark.parametrize("damage", ["cut to a third", "cut near the end", "another format", "empty"])
def test_damaged_files_are_refused_by_name(tmp_path, suffix, damage):
    source = write(patients(2000), tmp_path, suffix)
    path = tmp_path / source["path"]
    whole = path.read_bytes()
    damaged = {
        "cut to a third": whole[: len(whole) // 3],
        "cut near the end": whole[: -(800 if suffix != "duckdb" else 300_000)],
        "another format": DATA.to_csv().encode(),
        "empty": b"",
    }
    path.write_bytes(damaged[damage])
    assert source["path"] in refusal(tmp_path, source)


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "xpt", "dta", "sav", "duckdb", "csv.gz"])
def test_another_format_named_csv_is_refused_until_its_format_is_stated(tmp_path, suffix):
    (tmp_path / write(DATA, tmp_path, suffix)["path"]).rename(tmp_path / "data.csv")
    assert "data.csv" in refusal(tmp_path, {"path": "data.csv"})
    if stated := {"parquet": "parquet", "xlsx": "excel", "dta": "stata"}.get(suffix):
        assert_same(cohort_from(tmp_path, {"path": "data.csv", "format": stated}), cohort_of(DATA))


def test_a_missing_file_gets_a_suggestion(tmp_path):
    write(DATA, tmp_path, "csv")
    assert "Did you mean 'data.csv'?" in refusal(tmp_path, {"path": "dta.csv"})


def test_a_glob_stacks_files_whose_columns_differ_in_order_and_type(tmp_path):
    data = DATA.assign(bmi=DATA["bmi"].where(DATA["id"] > 100, DATA["bmi"].round()))
    write(data[:100].astype({"bmi": int}), tmp_path, "csv", "part1")
    write(data[100:].iloc[:, ::-1].rename(columns=str.upper), tmp_path, "csv", "part2")
    assert_same(cohort_from(tmp_path, {"path": "part*.csv"}), cohort_of(data))
    write(data[100:].drop(columns="age"), tmp_path, "csv", "part2")
    assert "part2.csv has no column 'age'" in refusal(tmp_path, {"path": "part*.csv"})


def test_a_partitioned_parquet_folder_is_one_table(tmp_path):
    data = DATA.assign(site=np.resize(["01", "02", "10"], 200))
    data.to_parquet(tmp_path / "lake", partition_cols=["site"])
    (tmp_path / "lake" / "_SUCCESS").touch()
    assert_same(cohort_from(tmp_path, {"path": "lake"}, id="id"), cohort_of(data, id="id"))


def test_parquet_keeps_categories_decimals_and_durations(tmp_path):
    data = DATA.assign(
        site=pd.Categorical(np.resize(["1", "2", "3"], 200)),
        bmi=DATA["bmi"].astype("str").map(Decimal),
        age=pd.to_timedelta(DATA["age"], unit="D"),
        a=DATA["a"].astype(bool),
    )
    expected = cohort_of(DATA.assign(site=data["site"]))
    assert_same(cohort_from(tmp_path, write(data, tmp_path, "parquet")), expected)


@pytest.mark.parametrize("writer", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_value_labels_and_their_codes_both_serve(tmp_path, writer):
    codes = {"Lyon": 3, "Oslo": 1, "Zürich": 2}
    coded = DATA.assign(
        a=2 - DATA["a"], site=DATA["site"].map(codes), age=DATA["age"].mask(DATA["id"] == 1, 999)
    )
    labels = {
        "a": {1: "Drug", 2: "Placebo"},
        "site": {v: k for k, v in codes.items()},
        "age": {999: "Refused"},
    }
    source = {"path": f"data.{writer.__name__[-3:]}", "missing": ["Refused"]}
    writer(coded, tmp_path / source["path"], variable_value_labels=labels)
    expected = cohort_of(DATA.assign(age=coded["age"].replace(999, np.nan)).query("site != 'Oslo'"), id="id")
    for arms, rows in [
        (("Drug", "Placebo"), {"where": "site <> 'Oslo'"}),
        ((1, 2), {"where": "site > 1"}),
        (("Drug", "Placebo"), {"query": "select * from data where site > 1"}),
        ((1, 2), {"query": "select * from data where site <> 'Oslo'"}),
    ]:
        treatment = {"column": "a", "treated": arms[0], "control": arms[1]}
        cohort = cohort_from(tmp_path, source | rows, treatment=treatment, id="id")
        assert_same(cohort, expected)
        assert cohort.covariates["site"].cat.categories.tolist() == ["Lyon", "Zürich"]


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return {"path": path.name}


def grid(frame):
    return [list(frame.columns), *frame.astype(object).to_numpy().tolist()]


def test_the_sheet_and_header_are_found_and_rows_keep_their_numbers(tmp_path):
    rows = [["Study 12: age and y"], [], *grid(DATA)]
    rows.insert(10, [])
    source = workbook(tmp_path / "data.xlsx", Notes=[["Exported today"]], Data=rows)
    assert_same(cohort_from(tmp_path, source), cohort_of(DATA))
    rows[11][4] = "<18"
    workbook(tmp_path / "data.xlsx", Data=rows)
    assert "data.xlsx, sheet 'Data', column 'bmi', row 12" in refusal(tmp_path, source)


def test_two_likely_sheets_need_a_choice(tmp_path):
    source = workbook(tmp_path / "data.xlsx", Interim=grid(DATA[:50]), Final=grid(DATA))
    assert "Choose one with `sheet`" in refusal(tmp_path, source)
    assert "Did you mean 'Final'?" in refusal(tmp_path, source | {"sheet": "Finale"})
    assert [len(cohort_from(tmp_path, source | {"sheet": sheet})) for sheet in ("final", 1)] == [200, 50]


def test_true_numbers_in_a_sheet_are_not_read_by_the_decimal_mark(tmp_path):
    rows = grid(DATA)
    rows[1][4], rows[2][4] = 26.125, "27,5"
    source = workbook(tmp_path / "data.xlsx", Data=rows) | {"decimal": ","}
    assert table_from(tmp_path, source)["bmi"][:2].tolist() == [26.125, 27.5]


def test_a_duckdb_file_needs_a_choice_of_table_and_is_left_unchanged(tmp_path):
    source = write(DATA, tmp_path, "duckdb")
    to_duckdb(DATA[:50], tmp_path / "data.duckdb", "interim")
    before = (tmp_path / "data.duckdb").read_bytes()
    assert "interim, patients" in refusal(tmp_path, source)
    assert len(cohort_from(tmp_path, source | {"table": "interim"})) == 50
    assert len(cohort_from(tmp_path, source | {"query": "from patients where id > 20; -- adults"})) == 180
    assert "single SELECT" in refusal(tmp_path, source | {"query": "delete from patients"})
    assert (tmp_path / "data.duckdb").read_bytes() == before


def test_a_duckdb_file_that_is_being_written_is_a_passing_failure(tmp_path):
    source = write(DATA, tmp_path, "duckdb")
    script = "import duckdb; held = duckdb.connect('data.duckdb'); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        with pytest.raises(SourceUnavailable, match="locked"):
            cohort_from(tmp_path, source)
        holder.communicate(b"\n")
    assert len(cohort_from(tmp_path, source)) == 200


@pytest.mark.parametrize("suffix", ["csv", "parquet", "dta"])
@pytest.mark.parametrize(
    ("limit", "unit"), [("MAX_ROWS", "rows"), ("MAX_COLUMNS", "columns"), ("MAX_BYTES", "bytes")]
)
def test_limits(tmp_path, monkeypatch, suffix, limit, unit):
    monkeypatch.setattr(limits, limit, 5)
    assert f"over the limit of 5 {unit}" in refusal(tmp_path, write(DATA, tmp_path, suffix))


def test_files_that_unpack_to_far_too_much_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED", 2**20)
    (tmp_path / "data.csv.gz").write_bytes(gzip.compress(b"0" * 2**23))
    with zipfile.ZipFile(tmp_path / "data.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 2**23)
    for name in ("data.csv.gz", "data.xlsx"):
        assert "unpacks to over the limit" in refusal(tmp_path, {"path": name})


def test_a_stray_cell_at_the_end_of_a_sheet_is_refused(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "data.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "a")
        sheet.write("XFD1048576", 1)
    assert "reaches cell XFD1048576" in refusal(tmp_path, {"path": "data.xlsx"})


def test_sas_transport_files_keep_their_zeros(reference_data):
    folder = reference_data / "clinical_formats"
    keys = {"treatment": "TRT01PN", "outcome": "AGE", "covariates": ["BMIBL", "WEIGHTBL", "TRTSDT"]}
    subjects = table_from(folder, {"path": "adsl.xpt"}, **keys)
    assert subjects["TRT01PN"].value_counts().to_dict() == {0: 86, 54: 84, 81: 84}
    assert subjects["AGE"].mean() == pytest.approx(75.0866, abs=1e-4)
    assert subjects[["BMIBL", "WEIGHTBL"]].isna().sum().tolist() == [1, 1]
    assert subjects["TRTSDT"][0] == pd.Timestamp("2014-01-02")


@pytest.mark.parametrize("name", ["sample.sas7bdat", "sample.dta"])
def test_sas_and_stata_samples(reference_data, name):
    keys = {
        "treatment": "mychar",
        "outcome": "mynum",
        "covariates": ["mydate", "mylabl", "myord", "dtime", "mytime"],
    }
    table = table_from(reference_data / "clinical_formats", {"path": name}, **keys)
    assert table["mychar"].tolist() == list("abcde")
    assert table["mynum"].tolist() == [1.1, 1.2, -1000.3, -1.4, 1000.3]
    assert table["mydate"].astype("str").fillna("").tolist() == [
        "2018-05-06",
        "1880-05-06",
        "1960-01-01",
        "1583-01-01",
        "",
    ]
    if name.endswith("dta"):
        assert (set(table["mylabl"]), set(table["myord"])) == ({"Male", "Female"}, {"low", "medium", "high"})


def test_adam_tables_join_into_a_time_to_event_study(reference_data):
    source = {
        "tables": {"adsl": "adsl.xpt", "adtte": "adtte.xpt"},
        "query": "SELECT adsl.*, AVAL, CNSR FROM adsl JOIN adtte USING (USUBJID)",
    }
    doses = ["Xanomeline Low Dose", "Xanomeline High Dose"]
    keys = {
        "id": "USUBJID",
        "treatment": {"column": "TRT01P", "treated": doses, "control": "Placebo"},
        "outcome": {"time": "AVAL", "status": "CNSR", "event": 0, "horizon": 90},
        "covariates": ["AGE", "SEX", "BMIBL"],
    }
    cohort = read_cohort(study_of(source, **keys), reference_data / "clinical_formats")
    assert cohort.frame.groupby("arm")["event.AVAL"].sum().tolist() == [29, 62, 61]
    assert cohort.y("AVAL").sum() == 16_853
    estimates = analyze(table_from(reference_data / "clinical_formats", source, **keys), **keys).estimates
    assert (estimates["lower"][:2] > 0.15).all()


def test_a_recursive_glob_reads_each_row_once(tmp_path):
    DATA.to_parquet(tmp_path / "lake", partition_cols=["site"])
    assert len(cohort_from(tmp_path, {"path": "lake/**"})) == 200


@pytest.mark.parametrize(("name", "kept"), [("adsl.xpt", 80_000), ("sample.sas7bdat", 70_000)])
def test_sas_files_that_are_cut_short_are_refused(tmp_path, reference_data, name, kept):
    (tmp_path / name).write_bytes((reference_data / "clinical_formats" / name).read_bytes()[:kept])
    treatment, outcome = ("TRT01PN", "AGE") if name.endswith("xpt") else ("mylabl", "mynum")
    assert "cut short" in refusal(
        tmp_path, {"path": name}, treatment=treatment, outcome=outcome, covariates=[]
    )
