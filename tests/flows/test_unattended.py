"""What a scheduler, a monitor and an alert see of a refresh."""

import json
import os
import queue
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from prefect.blocks.notifications import CustomWebhookNotificationBlock as Notification

from halengine import InputError
from halengine.cli import runtime
from halengine.cli.launch import run_studies
from halengine.flows import analyse_study
from tests.conftest import ROOT
from tests.flows.commands import PATIENCE, Command, eventually, halengine
from tests.flows.studies import patients

pytestmark = pytest.mark.xdist_group("prefect")


@pytest.fixture
def alerts(server, project):
    """The shipped automation, with a notification block that posts to this test."""
    received = queue.SimpleQueue()

    class Inbox(BaseHTTPRequestHandler):
        def do_POST(self):
            alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if str(project.study) in alert["body"]:
                received.put(alert)
            self.send_response(204)
            self.end_headers()

    def create(kind, **fields):
        return server.api.post(f"/{kind}/", json=fields).raise_for_status().json()["id"]

    with HTTPServer(("127.0.0.1", 0), Inbox) as inbox:
        threading.Thread(target=inbox.serve_forever, args=[0.01], daemon=True).start()
        kind = {
            "block_type_id": create("block_types", name="Webhook", slug=Notification.get_block_type_slug())
        }
        schema = create(
            "block_schemas", **kind, fields=Notification.model_json_schema(), capabilities=["notify"]
        )
        data = {"name": "inbox", "url": f"http://127.0.0.1:{inbox.server_port}"}
        data["json_data"] = {"subject": "{{subject}}", "body": "{{body}}"}
        automation = yaml.safe_load((ROOT / "deploy/alert.yaml").read_text())
        block = create("block_documents", **kind, name="inbox", block_schema_id=schema, data=data)
        automation["actions"][0]["block_document_id"] = block
        created = create("automations", **automation)
        yield lambda: received.get(timeout=PATIENCE)
        server.api.delete(f"/automations/{created}")
        inbox.shutdown()


def fail_to_publish():
    from halengine.refresh import attempt

    attempt.publish = None


def test_a_held_or_failed_refresh_alerts_and_can_be_accepted_and_retracted(project, server, alerts):
    halengine(*project.run)
    good = project.outputs
    project.write(patients(100))
    assert "--accept" in halengine(*project.run, status=3).err
    assert (project.outputs, project.status["state"]) == (good, "held")
    assert [server.flow_runs(project)[0][key] for key in ("state_type", "state_name")] == ["FAILED", "Held"]
    alert = alerts()
    assert alert["subject"] == "halengine: Held"
    assert "has lost 200 rows" in alert["body"]

    halengine(*project.run, "--accept", status=1, prepare=fail_to_publish)
    assert (project.outputs, project.status["state"]) == (good, "failed")
    assert alerts()["subject"] == "halengine: Failed"

    halengine(*project.run, "--accept")
    assert (project.estimates["n"][0], project.status["state"]) == (100, "published")
    halengine("retract", project.out, "--store", project.store, "--reason", "A partial extract.")
    assert project.outputs["estimates.csv"] == good["estimates.csv"]
    halengine("verify", project.out, "--store", project.store)


def pause_before_publishing(flag):
    from halengine.refresh.attempt import Attempt

    publish = Attempt.publish
    Attempt.publish = lambda *given: (flag.touch(), eventually(lambda: not flag.exists()), publish(*given))[2]


def test_a_slow_run_on_old_data_leaves_the_newer_report(project, server):
    flag = project.folder / "paused"
    slow = Command(*project.run, prepare=partial(pause_before_publishing, flag))
    eventually(flag.exists)
    halengine(*project.write(patients(400)).run)
    newer = project.outputs, project.status
    flag.unlink()
    assert slow.wait().status == 0
    assert (project.outputs, project.status) == newer
    assert [run["state_name"] for run in server.flow_runs(project)] == ["Completed", "Superseded"]


def redirect_as_on_windows():
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="cp1252", errors="strict")


def test_any_label_can_be_printed_to_a_file(project):
    arms = {"column": "arm", "treated": "Dose ≥ 10 μg", "control": "Placebo"}
    project.write(patients(300).replace({"arm": {0: "Placebo", 1: arms["treated"]}}), treatment=arms)
    assert arms["treated"] in halengine(*project.run, prepare=redirect_as_on_windows).out


@pytest.fixture
def read_only(tmp_path, monkeypatch):
    """Permissions would not stop a test that runs as root."""

    def mkdir(path, *arguments, mkdir=Path.mkdir, **options):
        if path.is_relative_to(folder):
            raise PermissionError(13, "Permission denied")
        mkdir(path, *arguments, **options)

    (folder := tmp_path / "read-only").mkdir()
    monkeypatch.setattr(Path, "mkdir", mkdir)
    return folder


def test_a_read_only_home_gets_a_stand_in_that_keeps_its_profiles(read_only, monkeypatch):
    (read_only / "profiles.toml").touch()
    monkeypatch.setattr(os, "environ", {"PREFECT_HOME": str(read_only)})
    with runtime.prefect_environment():
        Path(os.environ["PREFECT_HOME"], "halengine-1").mkdir()
        assert os.environ["PREFECT_PROFILES_PATH"] == str(read_only / "profiles.toml")


def test_a_read_only_output_folder_or_store_is_refused_in_one_message(read_only, tmp_path):
    for out, store, option in (read_only, tmp_path, "--out"), (tmp_path, read_only / "store", "--store"):
        with pytest.raises(InputError, match=f"may not write in .*{option}"):
            run_studies([tmp_path / "study.toml"], str(out), str(store), None, None)


def test_a_scheduled_run_that_is_killed_has_its_failure_recorded_by_its_worker(tmp_path):
    (hook,) = analyse_study.on_crashed_hooks
    hook(analyse_study, SimpleNamespace(deployment_id="weekly", parameters={"out": str(tmp_path)}), None)
    assert json.loads((tmp_path / "status.json").read_text())["state"] == "failed"
