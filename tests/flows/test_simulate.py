import pandas as pd
import pytest

from tests.flows.commands import halengine
from tests.flows.studies import patients

pytestmark = pytest.mark.xdist_group("prefect")

SIMULATION = {"effects": [0, 1], "sd": 1, "replicates": 10}


def test_a_simulation_needs_no_outcomes_and_resumes_from_the_store(project):
    project.write(
        patients(150).drop(columns=["y", "other"]),
        simulation=SIMULATION,
        analyses=[{"estimator": "aipw"}],
    )
    simulate = ("simulate", *project.run[1:])
    assert "coverage" in halengine(*simulate, "--jobs", 2).out
    first = project.outputs
    assert set(first) == {"simulation.csv", "findings.csv", "manifest.json"}
    assert set(pd.read_csv(project.out / "simulation.csv")["effect"]) == {0, 1}

    *_, batch, summary = project.manifest["steps"]
    for step in (batch, summary):
        (project.store / "entries" / step["key"] / "entry.json").unlink()
    halengine(*simulate, "--jobs", 1)
    assert project.computed() == [batch["label"], summary["label"]]
    assert project.outputs["simulation.csv"] == first["simulation.csv"]


def test_a_study_with_nothing_to_simulate_is_refused(project):
    assert "`simulation`" in halengine("simulate", project.study, status=2).err
