"""Numbers are compared as they were written, and dates and times mean the same in every format and place."""

import os
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pyreadstat
import pytest

from halengine.ingest import open_source
from halengine.ingest.stored_numbers import untruncated
from tests.cohort import studies as frames
from tests.cohort.studies import assert_same, changed, cohort_of, patients
from tests.conftest import ROOT
from tests.ingest.studies import cohort_from, refusal, study_of, to_duckdb, write

DATA = patients()
SINGLES = {"y": "float32", "bmi": "float32"}
DAYS = pd.to_datetime(DATA["id"] % 24 * 91 + 14_000, unit="D")
HOURS = DATA["id"] % 50 * 1.25


def as_days(dates):
    return ((dates - pd.Timestamp(0)) / pd.Timedelta(days=1)).tolist()


@pytest.mark.parametrize("suffix", ["parquet", "duckdb", "dta"])
def test_four_byte_floats_are_the_decimals_that_were_typed(tmp_path, suffix):
    data = changed(changed(DATA, "bmi", [0], 99.9), "bmi", slice(1, 30), 24.3)
    if suffix == "dta":
        data.astype(SINGLES).to_stata(tmp_path / "data.dta")
    else:
        write(data.astype(SINGLES), tmp_path, suffix)
    source = {"path": f"data.{suffix}", "where": "bmi >= 24.3", "missing": [99.9]}
    assert_same(cohort_from(tmp_path, source), cohort_of(data[1:].query("bmi >= 24.3")))


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]"])
def test_four_byte_floats_in_a_dataframe(dtype):
    keys = {"treatment": {"column": "a", "treated": 0.1, "control": 0}}
    data = DATA.assign(a=DATA["a"] / 10).astype(dict.fromkeys(["a", *SINGLES], dtype))
    assert_same(cohort_of(data, **keys), cohort_of(DATA))


def test_a_parquet_folder_may_mix_floats_of_two_sizes(tmp_path):
    write(DATA[:100].astype(SINGLES), tmp_path, "parquet", "one")
    write(DATA[100:], tmp_path, "parquet", "two")
    assert_same(cohort_from(tmp_path, {"path": "."}), cohort_of(DATA))


def test_short_sas_numbers_are_the_decimals_that_were_typed():
    typed = np.array([7.1, -0.3, 123.45, 2_000_001, 0, 0.001, np.nan])
    cut = (typed.view(np.uint64) >> np.uint64(32) << np.uint64(32)).view(float)
    assert cut[0] < 7.1
    np.testing.assert_array_equal(untruncated(cut, 4, "sas7bdat"), typed)
    # 7.1 is 0.71999... times 16 in hexadecimal, of which three bytes are kept.
    assert untruncated(np.array([0x719999 / 16**5]), 4, "xpt") == 7.1


def test_arithmetic_moves_no_row_across_a_criterion(tmp_path):
    tenths = (DATA["bmi"] * 10).round().mask(DATA["id"] <= 30, 242)
    assert 242 * 0.1 > 24.2
    for values, keys in ((tenths, {"scale": {"bmi": 0.1}}), (tenths * 0.1, {})):
        source = write(DATA.assign(bmi=values), tmp_path, "csv") | keys | {"where": "bmi <= 24.2"}
        assert len(cohort_from(tmp_path, source)) == (tenths <= 242).sum()


MONTHS = DAYS.dt.to_period("M").dt.start_time
SINCE_1960 = (DAYS - pd.Timestamp("1960")).dt.days
SINCE_1582 = (SINCE_1960 + 137_775) * 86_400
STORED = [
    *(("xpt", form, SINCE_1960, as_days(DAYS)) for form in ("MONYY7.", "WORDDATE18.", "DDMMYYP10.", "YYQ6.")),
    ("xpt", "DATEAMPM22.", SINCE_1960 * 86_400 + 21_600, as_days(DAYS + pd.Timedelta(hours=6))),
    *(("dta", form, SINCE_1960, as_days(DAYS)) for form in ("%tdDD/NN/CCYY", "%-tdMon_dd,_CCYY", "%dD_m_Y")),
    ("dta", "%tcCCYY-NN-DD_HH:MM", SINCE_1960 * 86_400_000, as_days(DAYS)),
    ("dta", "%tm", (DAYS.dt.year - 1960) * 12 + DAYS.dt.month - 1, as_days(MONTHS)),
    *(("sav", form, SINCE_1582, as_days(DAYS)) for form in ("MOYR8", "EDATE10")),
    *(("xpt", form, HOURS * 3600, list(HOURS / 24)) for form in ("TIME8.", "HHMM6.")),
    ("dta", "%tcHH:MM", HOURS * 3_600_000, list(HOURS / 24)),
    *(("sav", form, HOURS * 3600, list(HOURS / 24)) for form in ("TIME8", "DTIME11")),
    ("xpt", "DOLLAR8.", SINCE_1960, list(SINCE_1960)),
]


@pytest.mark.parametrize(("suffix", "form", "stored", "days"), STORED, ids=[case[1] for case in STORED])
def test_a_display_format_tells_dates_and_durations(tmp_path, suffix, form, stored, days):
    writer = getattr(pyreadstat, "write_xport" if suffix == "xpt" else f"write_{suffix}")
    data = changed(DATA.assign(x=stored), "x", [199], np.nan)
    writer(data, tmp_path / f"data.{suffix}", variable_format={"x": form})
    cohort = cohort_from(tmp_path, {"path": f"data.{suffix}"}, covariates="x")
    np.testing.assert_array_equal(cohort.covariates["x"], [*days[:199], np.nan])


def test_durations_written_as_text_count_in_days_and_can_be_scaled(tmp_path):
    data = DATA.assign(x=[f"{int(hours)}:{int(hours % 1 * 60):02}:00" for hours in HOURS])
    assert cohort_of(data, covariates="x").covariates["x"].tolist() == list(HOURS / 24)
    source = write(data, tmp_path, "csv")
    in_hours = source | {"scale": {"x": 24}}
    assert cohort_from(tmp_path, in_hours, covariates="x").covariates["x"].tolist() == list(HOURS)
    long_stays = source | {"where": "x > INTERVAL 30 HOUR"}
    assert len(cohort_from(tmp_path, long_stays, covariates="x")) == (HOURS > 30).sum()


@pytest.mark.parametrize(
    ("values", "stray", "message"),
    [
        (DATA["bmi"], "2021-03-04", "a date stands among numbers"),
        (DATA["bmi"], "1:30:00", "a duration stands among numbers"),
        (DAYS, "43831", "a number stands among dates"),
    ],
)
def test_a_column_has_one_type(tmp_path, values, stray, message):
    data = changed(DATA.assign(x=values.astype("str")), "x", [6], stray)
    assert f"row 7: {message}" in frames.refusal(data, covariates="x")
    source = write(data, tmp_path, "csv")
    assert f"row 8: {message}" in refusal(tmp_path, source, covariates="x")
    assert cohort_from(tmp_path, source | {"missing": [stray]}, covariates="x").covariates["x"].count() == 199
    where = "x > '2010-01-01'" if values is DAYS else "x > 20"
    assert "'x', row 8" in refusal(tmp_path, source | {"where": where})


@pytest.mark.parametrize("keys", [{}, {"date_format": "%d/%m/%Y"}])
def test_serial_numbers_among_local_dates_are_refused_by_row(tmp_path, keys):
    data = changed(DATA.assign(x=DAYS.dt.strftime("%d/%m/%Y")), "x", [6], "43831")
    assert "'x', row 8:" in refusal(tmp_path, write(data, tmp_path, "csv") | keys, covariates="x")
    data = changed(changed(DATA.assign(x="13/03/2020"), "x", [6], "43831"), "x", [7], "43832")
    message = refusal(tmp_path, write(data, tmp_path, "csv") | keys, covariates="x")
    assert ("rows 8, 9: a number stands among dates" if keys else "`date_format`") in message


def test_dates_in_one_file_or_source_and_numbers_in_another_are_refused(tmp_path):
    dated, serial = DATA.assign(x=DAYS), DATA.assign(x=SINCE_1960)
    paths = [write(dated, tmp_path, "parquet")["path"], write(serial[:50], tmp_path, "csv")["path"]]
    assert "a number stands among dates" in refusal(tmp_path, {"path": paths}, covariates="x")
    assert "the trial has dates" in frames.refusal({"rct": dated, "ehr": serial}, trial="rct", covariates="x")


def test_sql_is_in_utc_wherever_it_runs(tmp_path):
    seen = pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(DATA["id"] - 1, unit="h")
    for suffix in ("parquet", "csv", "duckdb"):
        write(DATA.assign(seen=seen.dt.tz_convert("America/Lima")), tmp_path, suffix)
    script = """if True:
        import pathlib, sys
        from tests.ingest.studies import cohort_from
        for path in pathlib.Path(sys.argv[1]).iterdir():
            table = "patients" if path.suffix == ".duckdb" else "data"
            for rows in (
                {"where": "seen < '2020-01-06'"},
                {"where": "seen < '2020-01-06 09:00:00+09'"},
                {"query": f"from {table} where day(seen) < 6 and year(seen) = 2020"},
            ):
                print(len(cohort_from(path.parent, {"path": path.name} | rows)))
    """
    abroad = os.environ | {"TZ": "Asia/Bangkok", "LANG": "th_TH.UTF-8"}
    counts = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=ROOT, env=abroad)
    assert counts.split() == [b"120"] * 9


def test_whatever_may_depend_on_the_clock_is_read_afresh(tmp_path):
    def key(source):
        return open_source(study_of(source), "cohort", tmp_path).key

    to_duckdb(DATA, tmp_path / "data.duckdb")
    with duckdb.connect(tmp_path / "data.duckdb") as connection:
        connection.execute(
            "create view due as from patients where date '2000-01-01' + id::int < current_date"
        )
    assert key({"path": "data.duckdb", "table": "due"}) is None
    source = write(DATA, tmp_path, "csv")
    for clock in ("today()", "get_current_timestamp()", "transaction_timestamp ()", "ago(interval 1 day)"):
        assert key(source | {"where": f"year({clock}) > age"}) is None
    assert key(source | {"where": "age > (40)"}) is not None
