"""With no server configured, a command runs its own and never leaves it behind."""

import signal
import sqlite3
from contextlib import closing

import httpx
import psutil
import pytest

from tests.flows.commands import CLI, PATIENCE, eventually, is_alive, running

pytestmark = pytest.mark.xdist_group("prefect")


def listening(process):
    sockets = [socket for child in process.children() for socket in child.net_connections()]
    return [socket.laddr for socket in sockets if socket.status == psutil.CONN_LISTEN]


def test_a_run_records_every_task_on_a_private_server_and_stops_it(project, server):
    with running(*CLI, *project.run, env=server.bare_env) as command:
        ((host, port),) = eventually(lambda: listening(command), pause=0.1)
        children = command.children(recursive=True)
        assert host == "127.0.0.1"
        assert (
            httpx.post(f"http://{host}:{port}/api/flows/count", trust_env=False, timeout=60).status_code
            == 401
        )
        assert command.wait(PATIENCE) == 0
    assert not any(map(is_alive, children))
    # The shared server holds the first folder.
    with closing(sqlite3.connect(server.home / "halengine-2/prefect.db")) as database:
        recorded = database.execute("select name from task_run where state_type = 'COMPLETED'").fetchall()
    assert {step["label"] for step in project.manifest["steps"]} | {"publish"} <= {
        name for (name,) in recorded
    }


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_no_process_behind(project, server, stop):
    with running(*CLI, *project.run, env=server.bare_env) as command:
        children = eventually(command.children)
        command.send_signal(stop)
        assert command.wait(PATIENCE) != 0
    eventually(lambda: not any(map(is_alive, children)))
