import shutil

import numpy as np
import pytest

from halengine import InputError
from halengine.query.command import query
from tests.flows.commands import halengine
from tests.flows.studies import Project, patients

pytestmark = pytest.mark.xdist_group("prefect")


@pytest.fixture
def ask(finished_project):
    return lambda sql: query(sql, str(finished_project.store))


def test_every_listed_view_can_be_read(ask):
    names = set(ask("show tables")["name"])
    assert {
        "runs",
        "estimates",
        "curves",
        "findings",
        "cohorts",
        "knots",
        "predictions",
        "influence",
    } <= names
    for name in names:
        assert list(ask(f"from {name}").columns[:2]) == ["run_id", "study"]


def test_the_influence_curve_gives_the_standard_error(ask):
    table = ask(
        """select any_value(std_error) as stated, stddev(influence) / sqrt(count(*)) as derived
        from influence join estimates using (run_id, analysis, contrast) where role = 'companion'"""
    )
    assert table["derived"][0] == pytest.approx(table["stated"][0], rel=0.01)


def test_predictions_join_the_cohort_and_the_source_file(ask):
    table = ask(
        """select source_row, held_out, "covariate.age" as age
        from predictions join cohorts using (run_id, source, source_row)
        where fit like 'propensity%' order by source_row"""
    )
    assert table["age"].tolist() == patients(300)["age"].tolist()
    assert np.corrcoef(table["held_out"], table["age"])[0, 1] > 0.7


@pytest.mark.parametrize(
    "sql",
    [
        "from read_csv('{data}')",
        "copy estimates to '{folder}/leak.csv'",
        "drop view runs",
        "from runs; from runs",
    ],
)
def test_it_only_reads_and_reaches_no_file(ask, finished_project, sql):
    with pytest.raises(InputError):
        ask(sql.format(data=finished_project.data, folder=finished_project.folder))
    assert not (finished_project.folder / "leak.csv").exists()


def test_an_empty_view_can_be_filtered(ask):
    assert ask("from curves where x > 3 and analysis = 'cate'").empty


def test_held_and_retracted_runs_are_listed_and_are_no_looks(finished_project, tmp_path):
    past = Project(shutil.copytree(finished_project.folder, tmp_path / "copy"))
    halengine(*past.write(patients(30)).run, status=3)
    halengine(*past.run, "--accept")
    halengine("retract", past.out, "--out", past.out, "--store", past.store, "--reason", "A cut file")
    runs = query("select state, latest, look, reasons from runs order by run_id", str(past.store))
    assert runs["state"].tolist() == ["published", "held", "retracted", "published"]
    assert runs["latest"].tolist() == [False, False, False, True]
    assert [bool(reasons) for reasons in runs["reasons"]] == [False, True, True, False]
    assert query("select distinct n from history", str(past.store))["n"].tolist() == [300]
    assert "Verified" in halengine("verify", past.out, "--store", past.store).out
