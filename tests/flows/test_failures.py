"""Whatever stops a run, nothing is lost and nothing leaks."""

import errno
import os
import random
import signal
import time
from functools import partial
from itertools import count

import psutil
import pytest

from halengine.nuisance.base import Nuisance
from halengine.pipeline import intake
from halengine.store.parquet import open_store
from halengine.store.runs import readable_runs
from halengine.tasks import admission
from tests.flows.commands import Command, eventually, halengine
from tests.flows.studies import Project, patients

pytestmark = pytest.mark.xdist_group("prefect")

PLANTED_ID, PLANTED_AGE = "ZQ-PLANTED-7741", "61.234577"


def on_write(number, act):
    """Act when this file is written but not yet in its place."""
    written, fsync = count(), os.fsync
    os.fsync = lambda descriptor: act() if next(written) == number else fsync(descriptor)


def die_after(delay):
    """Other threads go on working meanwhile, so the kill finds them anywhere."""
    time.sleep(delay)
    os.kill(os.getpid(), signal.SIGKILL)


def test_twenty_kills_at_random_points_change_no_number(finished_project, tmp_path):
    def files(project):
        return len(
            [*project.store.rglob("*.parquet"), *project.store.rglob("*.json"), *project.out.glob("[!.]*")]
        )

    generator = random.Random(0)
    for number in range(4):
        victim = Project(tmp_path / f"victim-{number}").write()
        # Each kill but the first strikes a run that is itself resuming from one.
        for _ in range(5):
            point = generator.randrange(max(files(finished_project) - files(victim), 5))
            kill = partial(on_write, point, partial(die_after, generator.uniform(0, 0.02)))
            halengine(*victim.run, "--jobs", 2, status=-signal.SIGKILL, prepare=kill)
        halengine(*victim.run)
        for name in ("estimates.csv", "findings.csv"):
            assert victim.outputs[name] == finished_project.outputs[name]


def no_space():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def fill_disk_at(name):
    """The disk fills when a file is written in the folder that starts with this name."""
    fsync = os.fsync
    os.fsync = lambda fd: no_space() if f"/{name}" in path_of(fd) else fsync(fd)


def path_of(descriptor):
    return next(file.path for file in psutil.Process().open_files() if file.fd == descriptor)


def test_a_full_disk_leaves_the_last_good_output_whole(project):
    halengine(*project.run)
    good = project.outputs
    project.write(patients(400))
    for folder in ("entries/", ".halengine-draft", "runs/"):
        assert "No space left" in halengine(*project.run, status=1, prepare=partial(fill_disk_at, folder)).err
        assert project.outputs == good
        assert len(list(project.out.iterdir())) == len(good) + 1
        assert len(list(readable_runs(open_store(project.store)))) == 1
    halengine(*project.run)
    assert project.computed() == []
    assert project.estimates["n"][0] == 400


def stall_in_a_fit(flag):
    Nuisance.compute = lambda *arguments: (flag.touch(), time.sleep(600))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_does_not_wait_for_a_fit_and_loses_nothing(project, server, stop):
    flag = project.folder / "fitting"
    command = Command(*project.run, prepare=partial(stall_in_a_fit, flag))
    eventually(flag.exists)
    os.kill(command.process.pid, stop)
    ended = command.wait()
    assert (ended.status, ended.err.splitlines()[-1][:8]) == (1, "Stopped.")
    assert "Traceback" not in ended.err
    assert server.flow_runs(project)[0]["state_type"] == "CRASHED"
    assert not list((project.store / "leases").iterdir())
    halengine(*project.run)
    assert not {"ingest registry", "fuse", "knots"} & set(project.computed())


def quote_cells_in_an_error():
    def compute(step, cohort, inputs):
        raise ValueError(f"could not convert {cohort.covariates['age'].tolist()}")

    Nuisance.compute = compute


def test_no_patient_value_or_password_reaches_prefect_or_the_terminal(project, server, s3_address, s3_server):
    frame = patients(300)
    frame.loc[5, ["patient", "age"]] = PLANTED_ID, float(PLANTED_AGE)
    project.write(frame)
    run = ("run", project.study, "--out", project.out, "--store", s3_address)
    failed = halengine(*run, env=s3_server, status=1, prepare=quote_cells_in_an_error)
    assert "ValueError" in failed.err
    passed = halengine(*run, env=s3_server)
    failure = server.flow_runs(project)[1]
    eventually(lambda: server.find("logs", logs={"flow_run_id": {"any_": [failure["id"]]}}))
    seen = server.stored_bytes() + b"".join(project.outputs.values())
    seen += (failed.out + failed.err + passed.out + passed.err).encode()
    assert b"Its text is withheld" in server.stored_bytes()
    password = server.env["PREFECT_API_AUTH_STRING"].split(":")[1]
    for secret in (PLANTED_ID, PLANTED_AGE, s3_server["AWS_SECRET_ACCESS_KEY"], password):
        assert secret.encode() not in seen


def as_a_scheduled_run(failures, tally):
    """With no check beforehand, and a source that fails at first."""

    def open_source(*arguments):
        tally.write_text(tally.read_text() + "x")
        if len(tally.read_text()) <= failures:
            raise ConnectionError("The database cannot be reached.")
        return original(*arguments)

    original, intake.open_source = intake.open_source, open_source
    intake.Intake.check = lambda self: None
    admission.RETRY_SECONDS[:] = [0, 0, 0]


@pytest.mark.parametrize(
    ("failures", "covariate", "status", "attempts"), [(2, "age", 0, 3), (9, "age", 1, 4), (0, "absent", 2, 1)]
)
def test_a_passing_failure_is_retried_and_bad_input_is_not(project, failures, covariate, status, attempts):
    project.write(covariates=[covariate])
    tally = project.folder / "tally"
    tally.touch()
    halengine(*project.run, status=status, prepare=partial(as_a_scheduled_run, failures, tally))
    assert len(tally.read_text()) == attempts
