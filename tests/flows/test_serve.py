import signal

import pytest

from tests.conftest import ROOT
from tests.flows.commands import CLI, eventually, running

pytestmark = pytest.mark.xdist_group("prefect")


def test_each_refresh_prints_its_summary_or_one_message(server, project):
    log = project.folder / "serve.log"
    command = (*CLI, "serve", *project.run[1:], "--cron", "0 0 29 2 *")
    env = server.env | {"PREFECT_RUNNER_POLL_FREQUENCY": "1", "PYTHONPATH": str(ROOT)}

    def refresh():
        named = {"name": {"any_": ["clinic"]}}
        (deployment,) = eventually(lambda: server.find("deployments", deployments=named), 0.5)
        run = server.api.post(f"/deployments/{deployment['id']}/create_flow_run", json={}).json()
        eventually(lambda: server.api.get(f"/flow_runs/{run['id']}").json()["end_time"], 0.5)

    with log.open("w") as file, running(*command, env=env, stdout=file, stderr=file) as process:
        refresh()
        good = project.outputs
        project.write(covariates=["absent"])
        refresh()
        eventually(lambda: "the refresh failed" in log.read_text())
        process.send_signal(signal.SIGTERM)
        process.wait()

    printed = log.read_text()
    assert "confidence interval" in printed
    assert printed.count("has no column 'absent'") == 1
    assert "Traceback" not in printed
    assert project.outputs == good
