import json
import re
import shutil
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


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The wheel, unpacked. It is built from a copy of the source that has an earlier build's leavings."""
    source, built = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("wheel")
    for name in ("halengine", "flows", "tasks", "data", "tests", "validation"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    for name in ("halengine/deleted.py", "flows/__init__.py"):
        (source / "build/lib" / name).parent.mkdir(parents=True)
        (source / "build/lib" / name).touch()
    build = ("wheel", "--quiet", "--no-deps", "--no-build-isolation", "--wheel-dir", built)
    subprocess.run([sys.executable, "-m", "pip", *build, source], check=True)
    (wheel,) = built.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(built / "site")
    return built / "site"


def test_the_wheel_has_one_top_level_name_and_no_deleted_module(site):
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["halengine"]
    assert (site / "halengine/flows/analysis.py").exists()
    assert not (site / "halengine/deleted.py").exists()


OWN_FLOW = """
import json, sys
from prefect import flow
import halengine.flows
from tasks.extract import keep_rows

@flow
def weekly(**paths):
    run = halengine.flows.analyse_study(**paths)
    keep_rows("data.csv", 50)
    try:
        halengine.flows.analyse_study(**paths)
    except halengine.flows.HeldError as error:
        estimate = run.estimates["estimate"][0]
        return [halengine.flows.__file__, run.run_id, run.state, estimate, error.run.state]

print(json.dumps(weekly(study="study.toml", out="out", store="store")))
"""
OWN_TASK = """
from pathlib import Path
from prefect import task

@task
def keep_rows(name, rows):
    Path(name).write_text("".join(Path(name).read_text().splitlines(keepends=True)[: rows + 1]))
"""


def test_a_project_with_its_own_flows_and_tasks_calls_ours_as_a_subflow(project, server, site):
    for name, text in {"flows/weekly.py": OWN_FLOW, "tasks/extract.py": OWN_TASK}.items():
        (project.folder / name).parent.mkdir()
        (project.folder / name).with_name("__init__.py").touch()
        (project.folder / name).write_text(text)
    env = server.env | {"PYTHONPATH": str(site)}
    printed = subprocess.check_output([sys.executable, "-m", "flows.weekly"], env=env, cwd=project.folder)
    module, *returned = json.loads(printed)
    assert module.startswith(str(site))
    estimate = pytest.approx(project.estimates["estimate"][0])
    assert returned == [project.manifest["run_id"], "published", estimate, "held"]
    children = [run for run in server.find("flow_runs", sort="START_TIME_DESC") if run["parent_task_run_id"]]
    assert sorted(run["state_name"] for run in children) == ["Completed", "Held"]


def test_a_worker_completes_a_scheduled_run_from_the_wheel(project, server, site, tmp_path):
    variables = {
        "STUDY": project.study,
        "OUT": project.out,
        "STORE": project.store,
        "CRON": "* * * * * */5",
        "DASK": "",
    }
    env = server.env | {f"HALENGINE_{name}": str(value) for name, value in variables.items()}
    elsewhere = {
        "env": env | {"PYTHONPATH": str(site), "PREFECT_WORKER_QUERY_SECONDS": "2"},
        "cwd": tmp_path,
    }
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
    (deployment,) = server.find("deployments", deployments={"name": {"any_": ["refresh"]}})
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
    assert (ended[-1]["state_type"], ended[-1]["auto_scheduled"]) == ("COMPLETED", True)
    assert project.estimates["n"][0] == 300


def test_compose_has_no_default_password_and_publishes_only_on_loopback():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values()
    variables = [item for service in services for item in service.get("environment", {}).items()]
    secrets = [value for name, value in variables if re.search("PASSWORD|AUTH", name)]
    assert len(secrets) >= 5
    assert all(re.search(r"\$\{\w+:\?", value) for value in secrets)
    assert [port for service in services for port in service.get("ports", ())] == ["127.0.0.1:4200:4200"]


def test_compose_builds_its_image_once_and_never_pulls_it():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values()
    ours = [service for service in services if service["image"] == "halengine"]
    (builder,) = [service for service in ours if "build" in service]
    assert "profiles" not in builder
    assert {service["pull_policy"] for service in ours} == {"never"}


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
