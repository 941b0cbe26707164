"""Against a real PostgreSQL server, started here on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import psycopg
import pytest

from halengine.ingest import SourceUnavailable, open_source
from tests.cohort.studies import assert_same, changed, cohort_of, patients
from tests.ingest.studies import cohort_from, refusal, study_of

PASSWORD = "correct-horse"
DATA = changed(patients(), "bmi", [3], np.nan)
SOURCE = {"url_env": "STUDY_DATABASE"}


def programs():
    on_path = shutil.which("initdb")
    found = [
        *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True),
        *filter(None, [on_path]),
    ]
    if not found:
        pytest.skip("PostgreSQL is not installed")
    return Path(found[0]).resolve().parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def address():
    tools, port = programs(), free_port()
    # PostgreSQL will not run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as home:

        def run(program, *arguments):
            command = [tools / program, "-D", "data", *arguments]
            subprocess.run(command, user=user, cwd=home, check=True, stdout=subprocess.DEVNULL)

        Path(home, "password").write_text(PASSWORD)
        if user:
            shutil.chown(home, user)
        run(
            "initdb",
            "-U",
            "analyst",
            "--pwfile=password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        )
        settings = f"-h 127.0.0.1 -p {port} -c unix_socket_directories='' -c fsync=off"
        run("pg_ctl", "start", "-w", "-l", "log", "-o", settings)
        try:
            url = f"postgresql://analyst:{PASSWORD}@127.0.0.1:{port}/postgres"
            load(url)
            yield url
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def load(url):
    with psycopg.connect(url) as connection:
        connection.execute(
            'CREATE TABLE patients (id int, a bool, y float8, "AGE" int2, bmi numeric, site char(9), x json)'
        )
        connection.execute(
            "CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM patients; SELECT 1' LANGUAGE sql"
        )
        with connection.cursor().copy("COPY patients FROM STDIN (FORMAT csv)") as copy:
            copy.write(DATA.assign(x="{}").sample(frac=1, random_state=0).to_csv(index=False, header=False))


@pytest.fixture(autouse=True)
def _variable(address, monkeypatch):
    monkeypatch.setenv(SOURCE["url_env"], address)


@pytest.mark.parametrize(
    "rows", [{"table": "public.patients"}, {"query": "select * from patients where site like '%';\n"}]
)
def test_a_database_gives_the_cohort_of_the_same_table(tmp_path, rows):
    cohort = cohort_from(tmp_path, SOURCE | rows | {"where": "age >= 40"}, id="id")
    assert_same(cohort, cohort_of(DATA.query("age >= 40"), id="id"))
    assert open_source(study_of(SOURCE | rows), "cohort", tmp_path).key is None


def test_dates_and_intervals_count_in_days(tmp_path):
    query = """select *, date '1970-01-01' + "AGE" as day, "AGE" * interval '2 days' as wait from patients"""
    cohort = cohort_from(tmp_path, SOURCE | {"query": query}, id="id", covariates=["day", "wait"])
    np.testing.assert_array_equal(cohort.covariates, DATA[["age"]].to_numpy() * [1, 2])


@pytest.mark.parametrize("kind", ["interval(0)", "interval day to second"])
def test_any_interval_counts_in_days(tmp_path, kind):
    query = f"""select *, ("AGE" * interval '12 hours')::{kind} as wait from patients"""
    cohort = cohort_from(tmp_path, SOURCE | {"query": query}, id="id", covariates=["wait"])
    np.testing.assert_array_equal(cohort.covariates["wait"], DATA["age"] / 2)


def test_the_order_of_rows_changes_nothing(tmp_path):
    keys = {
        cohort_from(tmp_path, SOURCE | {"query": f"select * from patients order by {by}"}).key
        for by in ("y", "id")
    }
    assert len(keys) == 1


@pytest.mark.parametrize(
    "query",
    [
        "delete from patients returning *",
        "with gone as (delete from patients returning *) select * from gone",
        "select * from patients; commit; delete from patients",
        "select * from patients where wipe() = 1",
    ],
)
def test_a_query_cannot_change_the_database(tmp_path, query):
    assert "PostgreSQL refused" in refusal(tmp_path, SOURCE | {"query": query})
    assert len(cohort_from(tmp_path, SOURCE | {"table": "patients"})) == 200


def test_errors_name_the_cause_and_no_cell(tmp_path):
    assert 'relation "patient" does not exist' in refusal(tmp_path, SOURCE | {"table": "patient"})
    assert "no rows" in refusal(tmp_path, SOURCE | {"query": "select * from patients limit 0"})
    message = refusal(tmp_path, SOURCE | {"query": "select * from patients where site::int > 0"})
    assert "InvalidTextRepresentation" in message
    assert not [site for site in set(DATA["site"]) if site in message]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda url: url.replace(PASSWORD, "correct-pony"), "refused the login"),
        (lambda url: url + "_absent", "refused the login"),
        (lambda url: url.replace("postgresql://", ""), "is not an address"),
        (lambda url: "", "STUDY_DATABASE is not set"),
    ],
)
def test_a_wrong_address_is_bad_input_and_is_not_quoted(tmp_path, monkeypatch, address, spoil, message):
    monkeypatch.setenv(SOURCE["url_env"], spoil(address))
    assert message in (text := refusal(tmp_path, SOURCE | {"table": "patients"}))
    assert "correct" not in text


def test_a_server_that_is_down_or_drops_the_connection_is_a_passing_failure(tmp_path, monkeypatch):
    dropping = "select * from patients where pg_terminate_backend(pg_backend_pid())"
    with pytest.raises(SourceUnavailable, match="stopped"):
        cohort_from(tmp_path, SOURCE | {"query": dropping})
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            SOURCE["url_env"], f"postgresql://analyst:{PASSWORD}@127.0.0.1:{closed.getsockname()[1]}/db"
        )
        with pytest.raises(SourceUnavailable, match="cannot be reached") as caught:
            cohort_from(tmp_path, SOURCE | {"table": "patients"})
    assert PASSWORD not in str(caught.value)
    assert caught.value.__suppress_context__
