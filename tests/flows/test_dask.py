"""A real scheduler, two worker processes, a real Prefect server and an S3 server, all on loopback."""

import json
import sys
from contextlib import ExitStack

import pandas as pd
import pytest

from tests.flows.commands import eventually, halengine, running
from tests.flows.studies import Project

pytestmark = pytest.mark.xdist_group("prefect")

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")

# The first worker to begin a nuisance fit dies in it, as if the machine had been lost.
SABOTAGE = """
import os, signal
from halengine.nuisance.base import Nuisance

def compute(*arguments, compute=Nuisance.compute):
    try:
        os.unlink({flag!r})
    except FileNotFoundError:
        return compute(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

Nuisance.compute = compute
"""


def test_a_cluster_gives_the_same_numbers_even_when_a_worker_is_killed(
    project, server, s3_server, s3_address, tmp_path
):
    settings = {
        "outcome": ["y", "other"],
        "learners": {
            "outcome": {"members": ["linear", "hal"], "name": "super_learner"},
            "propensity": "linear",
        },
    }
    project.write(**settings)
    local = Project(tmp_path / "local").write(**settings)
    halengine(*local.run, "--jobs", 1)

    flag, found_at, sabotage = tmp_path / "kill-one", tmp_path / "scheduler.json", tmp_path / "sabotage.py"
    flag.touch()
    sabotage.write_text(SABOTAGE.format(flag=str(flag)))
    dask = {"env": server.bare_env | s3_server, "cwd": tmp_path}
    with ExitStack() as cluster:
        scheduler = ("scheduler", "--port", 0, "--scheduler-file", found_at)
        cluster.enter_context(running(sys.executable, "-m", "dask", *scheduler, *LOOPBACK, **dask))
        address = json.loads(eventually(lambda: found_at.exists() and found_at.read_text()))["address"]
        worker = ("worker", address, "--nthreads", 1, "--no-nanny", "--preload", sabotage)
        workers = [
            cluster.enter_context(running(sys.executable, "-m", "dask", *worker, *LOOPBACK, **dask))
            for _ in range(2)
        ]
        halengine(
            "run",
            project.study,
            "--out",
            project.out,
            "--store",
            s3_address,
            "--dask",
            address,
            env=s3_server,
        )
        assert sorted(worker.poll() is None for worker in workers) == [False, True]

    pd.testing.assert_frame_equal(project.estimates, local.estimates, check_exact=True)
    assert project.computed() == local.computed()
    assert "identical" in halengine("verify", project.out, "--store", s3_address, env=s3_server).out
    (flow_run,) = server.flow_runs(project)
    eventually(lambda: set(project.computed()) <= {task["name"] for task in server.task_runs(flow_run)})
