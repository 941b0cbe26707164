"""What the flow adds to an analysis, what the store costs, and how a simulation scales over Dask workers."""

import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from distributed import Client

from benchmarks.measure import cost
from halengine.cli.runtime import private_server
from halengine.cohort.build import build_cohort
from halengine.refresh.changes import compare_rows
from halengine.refresh.drift import covariate_drift
from halengine.spec.study import Study
from halengine.store.parquet import open_store
from validation.harness import publish

PAGE = "benchmarks/flow.md"
DATA = Path(__file__).parent.parent / "data"
REPEATS = 2
REPLICATES = 500

HALENGINE = "from halengine.cli.app import main; main()"
EMPTY_FLOW = """
import halengine.flows, prefect
prefect.flow(name="empty")(lambda: None)()
"""
EMPTY_COMMAND = """
import gc
gc.set_threshold(100_000)
from halengine.cli.runtime import prefect_api, prefect_environment
with prefect_environment(), prefect_api():
    import halengine.tasks, prefect
    prefect.flow(name="empty")(lambda: None)()
gc.freeze()
"""
ANALYSIS = """
import sys, tomllib, halengine, pandas, pathlib
path = pathlib.Path(sys.argv[1])
study = tomllib.loads(path.read_text())
(source,) = study.pop("sources").values()
halengine.analyze(pandas.read_csv(path.parent / source["path"]), **study)
"""
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def python(script: str, *arguments: object, env: dict[str, str]) -> None:
    command = [sys.executable, "-c", script, *map(str, arguments)]
    subprocess.run(command, env=env, check=True, capture_output=True)


def halengine(command: str, study: Path, store: Path, *options: object, env: dict[str, str]) -> None:
    python(HALENGINE, command, study, "--out", store.parent / command, "--store", store, *options, env=env)


def unused(folder: Path) -> Path:
    return folder / uuid.uuid4().hex


def overhead(folder: Path, env: dict[str, str]) -> pd.DataFrame:
    """CPU seconds, each from a fresh interpreter, as a user would start it."""

    def seconds(work: Callable[[], None]) -> float:
        return cost(work, REPEATS).cpu_seconds

    def row(server: str, env: dict[str, str]) -> dict[str, object]:
        empty = seconds(lambda: python(EMPTY_FLOW, env=env))
        run = seconds(lambda: halengine("run", study, unused(folder), env=env))
        costs = {"empty_flow": empty, "analyze": analysis, "run": run}
        return {"server": server, **costs, "ratio": run / (empty + analysis)}

    study = DATA / "nhefs/study.toml"
    analysis = seconds(lambda: python(ANALYSIS, study, env=env))
    alone = {name: value for name, value in env.items() if not name.startswith("PREFECT_API")}
    patient = {"PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180"}
    return pd.DataFrame([row("running already", env), row("started for the run", alone | patient)])


def rerun(folder: Path, env: dict[str, str]) -> pd.DataFrame:
    """CPU seconds of a run that finds every step in the store, beside those of a flow that does nothing."""
    again = partial(halengine, "run", DATA / "nhefs/study.toml", unused(folder))
    again(env=env)
    alone = {name: value for name, value in env.items() if not name.startswith("PREFECT_API")}
    return pd.DataFrame(
        {
            "server": server,
            "empty_flow": cost(partial(python, EMPTY_COMMAND, env=variables), REPEATS).cpu_seconds,
            "cached_rerun": cost(partial(again, env=variables), REPEATS).cpu_seconds,
        }
        for server, variables in {"running already": env, "private": alone}.items()
    )


def storage(folder: Path, rows: int) -> dict[str, object]:
    """A cohort of ten covariates written and read, and compared with itself less a tenth."""
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(rows, 11)), columns=["y", *"abcdefghij"])
    frame = frame.assign(arm=generator.integers(2, size=rows), patient=np.arange(rows))
    study = Study.parse({"treatment": "arm", "outcome": "y", "covariates": [*"abcdefghij"], "id": "patient"})
    before, after = (build_cohort(study, {"data": part}) for part in (frame[rows // 10 :], frame))
    store = open_store(unused(folder))
    work = {
        "write": lambda: store.write(after.key, "fuse", after.to_tables()),
        "check": lambda: store.has(after.key),
        "read": lambda: store.read(after.key),
        "changes_and_drift": lambda: covariate_drift(before, after, compare_rows(before, after).added),
    }
    return {"rows": f"{rows:,}"} | {name: cost(item, 2).cpu_seconds for name, item in work.items()}


@contextmanager
def cluster(folder: Path, workers: int, env: dict[str, str]) -> Iterator[str]:
    """The address of a scheduler whose single-threaded workers have all joined."""
    found_at = unused(folder)
    with ExitStack() as stack:

        def start(*arguments: object) -> None:
            command = [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK]
            process = stack.enter_context(subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)

        start("scheduler", "--port", 0, "--scheduler-file", found_at)
        for _ in range(workers):
            start(
                "worker",
                "--scheduler-file",
                found_at,
                "--nthreads",
                1,
                "--no-nanny",
                "--preload",
                "halengine.flows.simulation",
            )
        with Client(scheduler_file=str(found_at)) as client:
            client.wait_for_workers(workers)
            yield client.scheduler.address


def scaling(folder: Path, env: dict[str, str]) -> pd.DataFrame:
    study, seconds = shutil.copytree(DATA / "nhefs", unused(folder)) / "study.toml", []
    with study.open("a") as file:
        file.write(f"\n[simulation]\neffects = [0]\nsd = 7\nreplicates = {REPLICATES}\n")
    for workers in (1, 2):
        with cluster(folder, workers, env) as address:
            work = partial(halengine, "simulate", study, unused(folder), "--dask", address, env=env)
            seconds.append(cost(work).wall_seconds)
    return pd.DataFrame(
        {"workers": [1, 2], "wall_seconds": seconds, "speed_up": seconds[0] / np.array(seconds)}
    )


def main() -> None:
    """Arguments, if any, name the tables to measure."""
    with tempfile.TemporaryDirectory() as name, private_server(Path(name, "prefect")) as variables:
        folder, env = Path(name), os.environ | variables | {"PREFECT_HOME": f"{name}/prefect"}
        tables = {
            "overhead": lambda: overhead(folder, env),
            "rerun": lambda: rerun(folder, env),
            "storage": lambda: pd.DataFrame([storage(folder, rows) for rows in (1_000, 100_000, 1_000_000)]),
            "scaling": lambda: scaling(folder, env),
        }
        for table in sys.argv[1:] or tables:
            publish(PAGE, table, tables[table]())


if __name__ == "__main__":
    main()
