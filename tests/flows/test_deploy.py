import re
import subprocess
import sys
import zipfile

import pytest
import yaml
from prefect.workers.process import ProcessWorker

from tests.conftest import ROOT
from tests.flows.commands import eventually, running

pytestmark = pytest.mark.xdist_group("prefect")

DEPLOY = ROOT / "deploy"


def test_a_worker_completes_a_scheduled_run_from_the_wheel(project, server, tmp_path):
    build = ("wheel", "--quiet", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path)
    subprocess.run([sys.executable, "-m", "pip", *build, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    variables = {
        "STUDY": project.study,
        "OUT": project.out,
        "STORE": project.store,
        "CRON": "* * * * * */5",
        "DASK": "",
    }
    env = server.env | {f"HALENGINE_{name}": str(value) for name, value in variables.items()}
    elsewhere = {
        "env": env | {"PYTHONPATH": str(tmp_path / "site"), "PREFECT_WORKER_QUERY_SECONDS": "2"},
        "cwd": tmp_path,
    }
    found = subprocess.check_output(
        [sys.executable, "-c", "import halengine.tasks; print(halengine.tasks.__file__)"], **elsewhere
    )
    assert found.decode().startswith(str(tmp_path))

    prefect = (sys.executable, "-m", "prefect", "--no-prompt")
    server.api.post(
        "/work_pools/",
        json={
            "name": "halengine",
            "type": "process",
            "base_job_template": ProcessWorker.get_default_base_job_template(),
        },
    ).raise_for_status()
    subprocess.run(
        [*prefect, "deploy", "--all", "--prefect-file", DEPLOY / "prefect.yaml"], check=True, **elsewhere
    )
    (deployment,) = server.find("deployments")
    with running(*prefect, "worker", "start", "--pool", "halengine", "--limit", 1, **elsewhere):
        ended = eventually(
            lambda: [
                run
                for run in server.flow_runs(project)
                if run["state_type"] in ("COMPLETED", "FAILED", "CRASHED")
            ],
            pause=1,
        )
    server.api.delete(f"/deployments/{deployment['id']}")
    assert (ended[0]["state_type"], ended[0]["auto_scheduled"]) == ("COMPLETED", True)
    assert project.estimates["n"][0] == 300


def test_compose_has_no_default_password_and_publishes_only_on_loopback():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values()
    variables = [item for service in services for item in service.get("environment", {}).items()]
    secrets = [value for name, value in variables if re.search("PASSWORD|AUTH", name)]
    assert len(secrets) >= 5
    assert all(re.search(r"\$\{\w+:\?", value) for value in secrets)
    assert [port for service in services for port in service.get("ports", ())] == ["127.0.0.1:4200:4200"]


def test_the_image_copies_only_files_that_exist_and_does_not_run_as_root():
    recipe = (DEPLOY / "Dockerfile").read_text()
    admitted = re.findall(r"^!(.+)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.M)
    copied = [
        name for line in re.findall(r"^COPY (?!--from|\. )(.+) \S+$", recipe, re.M) for name in line.split()
    ]
    assert copied
    assert set(copied) <= set(admitted)
    assert all((ROOT / name).exists() for name in admitted)
    assert re.findall(r"^USER (.+)", recipe, re.M) == ["1000"]
