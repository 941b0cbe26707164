"""One Prefect server for all these tests, which therefore stay in one process."""

import os
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

import httpx
import pytest

from halengine.cli.runtime import PRIVATE_SERVER, QUIET, private_server
from tests.conftest import ROOT
from tests.flows.commands import eventually, halengine
from tests.flows.studies import Project
from tests.store.servers import s3_address, s3_server  # noqa: F401


class Patient(httpx.HTTPTransport):
    """Prefect answers 503 when SQLite meets another writer, and expects what its own client does: a retry."""

    def handle_request(self, request):
        def answered():
            response = httpx.HTTPTransport.handle_request(self, request)
            return response.close() if response.status_code == 503 else response

        return eventually(answered)


class Server:
    def __init__(self, home, variables):
        self.home = home
        unrelated = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PREFECT_", "HALENGINE_"))
        }
        self.bare_env = unrelated | {"PREFECT_HOME": str(home)}
        self.env = self.bare_env | variables
        auth = tuple(variables["PREFECT_API_AUTH_STRING"].split(":"))
        self.api = httpx.Client(
            base_url=variables["PREFECT_API_URL"], auth=auth, transport=Patient(), trust_env=False, timeout=60
        )

    def find(self, kind, **filters):
        return self.api.post(f"/{kind}/filter", json=filters).raise_for_status().json()

    def flow_runs(self, project):
        runs = self.find("flow_runs", sort="START_TIME_DESC")
        return [run for run in runs if run["parameters"].get("study") == str(project.study)]

    def task_runs(self, flow_run):
        return self.find("task_runs", flow_runs={"id": {"any_": [flow_run["id"]]}})

    def stored_bytes(self):
        return b"".join(file.read_bytes() for file in Path(self.home).rglob("*") if file.is_file())


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("prefect")
    automations = {"PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "true"}
    with mock.patch.dict(PRIVATE_SERVER, automations), private_server(home) as variables:
        running = Server(home, variables)
        # Prefect reads its settings on import, so the process that commands fork from starts with them.
        with mock.patch.dict(os.environ, running.env | QUIET | {"PYTHONPATH": str(ROOT)}, clear=True):
            forkserver.set_forkserver_preload(["tests.flows.preload"])
            forkserver.ensure_running()
        yield running


@pytest.fixture
def project(server, tmp_path):
    return Project(tmp_path / "project").write()


@pytest.fixture(scope="session")
def finished_project(server, tmp_path_factory):
    """Run once and shared, so a test that changes it takes a copy."""
    project = Project(tmp_path_factory.mktemp("finished")).write()
    halengine(*project.run)
    return project
