"""A study whose source is a real PostgreSQL server."""

import psycopg
import pytest

from tests.flows.commands import halengine
from tests.flows.studies import patients
from tests.ingest.test_postgres import PASSWORD, address  # noqa: F401

pytestmark = pytest.mark.xdist_group("prefect")


def test_a_query_is_refreshed_by_content_and_its_password_goes_nowhere(project, server, request):
    url = request.getfixturevalue("address")
    project.write(sources={"registry": {"url_env": "WAREHOUSE", "query": "select * from clinic"}})
    with psycopg.connect(url, autocommit=True) as database:
        database.execute(
            "create table clinic (patient text, age real, site text, arm int, y real, other real)"
        )
        with database.cursor().copy("copy clinic from stdin (format csv)") as copy:
            copy.write(patients(300).to_csv(index=False, header=False))

        def run_after(statement):
            database.execute(statement)
            return halengine(*project.run, env={"WAREHOUSE": url})

        said = [run_after("select 1"), run_after("update clinic set other = 0 where arm = 1")]
        assert project.computed() == []
        said.append(run_after("update clinic set y = 0 where patient = 'P00007'"))
    assert project.manifest["refresh"]["changes"][0]["revised"] == "<5"
    said.append(halengine("verify", project.out, "--store", project.store))

    kept = b"".join(file.read_bytes() for file in project.folder.rglob("*") if file.is_file())
    printed = "".join(ended.out + ended.err for ended in said)
    assert PASSWORD.encode() not in kept + server.stored_bytes() + printed.encode()
