import sys

import pytest

from tests.flows.commands import PATIENCE, eventually, is_alive, running

pytestmark = pytest.mark.xdist_group("prefect")

# The command refuses a schedule in seconds, and a test should not wait a minute for each refresh.
IMPATIENT = "from halengine.cli import app, launch; launch.check_schedule = lambda *_: None; app.main()"


def test_serve_refreshes_on_schedule_tells_of_each_run_and_stops_cleanly(project, server):
    (project.folder / "tasks.py").write_text("raise SystemExit('this is not ours')")
    log, broken = project.folder / "serve.log", project.folder / "broken.toml"
    broken.write_text(project.study.read_text().replace('"age"', '"absent ≥"'), encoding="utf-8")
    serve = ("serve", "study.toml", "--cron", "* * * * * */4", "--store", "store")
    env = server.bare_env | {"PREFECT_RUNNER_POLL_FREQUENCY": "1", "PYTHONIOENCODING": "cp1252"}

    def printed():
        return log.read_text(encoding="utf-8", errors="replace")

    def told(news):
        eventually(lambda: news in printed() or "crashed" in printed() or command.poll() is not None)
        return printed()

    with (
        log.open("w") as file,
        running(
            sys.executable,
            "-P",
            "-c",
            IMPATIENT,
            *serve,
            env=env,
            cwd=project.folder,
            stdout=file,
            stderr=file,
        ) as command,
    ):
        assert "confidence interval" in told("confidence interval")
        broken.replace(project.study)
        said = told("has no column")
        children = command.children(recursive=True)
        command.terminate()
        command.wait(PATIENCE)
    eventually(lambda: not any(map(is_alive, children)))
    assert said.count("has no column 'absent ≥'") == said.count("the refresh failed") > 0
    assert "Traceback" not in said
    assert (project.estimates["n"][0], project.status["state"]) == (300, "failed")
