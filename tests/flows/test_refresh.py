from io import StringIO

import pandas as pd
import pytest

from halengine.inference.sequence import sequence_critical
from tests.flows.commands import halengine
from tests.flows.studies import patients

pytestmark = pytest.mark.xdist_group("prefect")


def query(project, sql):
    return pd.read_csv(StringIO(halengine("query", sql, "--store", project.store, "--csv").out))


def test_a_history_grows_with_the_data_and_restarts_when_the_past_changes(project):
    analyses = [{"name": "plain"}, {"name": "anytime", "interval": "sequential"}]
    revised = patients(500)
    revised.loc[0, "y"] += 1
    printed = []
    for frame, seed in [
        (patients(300), 0),
        (patients(500), 0),
        (patients(500), 0),
        (revised, 0),
        (revised, 1),
    ]:
        project.write(frame, analyses=analyses, seed=seed)
        printed.append(halengine(*project.run).out)
        if len(printed) == 3:
            assert project.computed() == []
            assert "identical" in halengine("verify", project.out, "--store", project.store).out

    runs = query(project, "select sequence, look, unchanged from runs order by run_id")
    assert runs.to_numpy().tolist() == [
        [1, 1, False],
        [1, 2, False],
        [1, 2, True],
        [2, 1, False],
        [3, 1, False],
    ]
    assert query(project, "select sequence from runs where latest")["sequence"].tolist() == [3]
    assert "Use the confidence sequence" in printed[1]
    assert "<5 revised" in printed[3]
    assert "the plan has changed" in printed[4]
    assert "the plan has changed" in (project.out / "report.html").read_text()

    second = query(project, "from history where sequence = 1 and look = 2").set_index("analysis")
    plain, anytime = second.loc["plain"], second.loc["anytime"]
    (first,) = query(project, "from history where sequence = 1 and look = 1 and analysis = 'plain'")[
        "std_error"
    ]
    reach = plain["std_error"] * sequence_critical((first / plain["std_error"]) ** 2 / 5, alpha=0.05)
    assert plain["sequence_upper"] == pytest.approx(plain["estimate"] + reach)
    assert anytime["upper"] == pytest.approx(plain["sequence_upper"])
    assert set(query(project, "select kind from drift")["kind"]) == {"covariate", "overlap"}
