"""Every feature through the library and the command line, at a small size, a usual one and ten times that."""

import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pandas as pd

import halengine
from benchmarks.flow import HALENGINE, python
from benchmarks.measure import cost
from benchmarks.studies import COMMON, STUDIES, patients, sources, write_study
from halengine.arrays import Tables
from halengine.cli.runtime import private_server
from halengine.estimation.intervals.bootstrap import MOST_ROWS
from halengine.store.base import MemoryStore
from validation.harness import publish

PAGE = "benchmarks/sweep.md"
SIZES = (300, 3000, 30_000)
FITTING = ("nuisance", "bootstrap")

Command = Callable[..., float]


class Stopwatch(MemoryStore):
    """Charges each stage with the time since the last step was written."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: Counter[str] = Counter()
        self._since = time.process_time()

    def write(self, key: str, stage: str, tables: Tables) -> None:
        super().write(key, stage, tables)
        now = time.process_time()
        self.seconds[stage] += now - self._since
        self._since = now


def study_costs(name: str, folder: Path, command: Command) -> dict[str, object]:
    keys, row = COMMON | STUDIES[name], {"study": name}
    for rows in SIZES:
        frames, store = sources(keys, min(rows, MOST_ROWS) if name == "bootstrap" else rows), Stopwatch()
        row[f"{rows:,}"] = seconds = cost(partial(halengine.analyze, frames, store=store, **keys)).cpu_seconds
    study = write_study(folder, keys, sources(keys, SIZES[1]))
    return row | {
        "fits": f"{sum(store.seconds[stage] for stage in FITTING) / seconds:.0%}",
        "run": command("run", study, "--out", folder / "out", "--jobs", 1),
    }


def command_costs(rows: int, folder: Path, command: Command) -> dict[str, float]:
    """The life of one study, from its draft to its second look."""
    keys = COMMON | {"id": "id", "simulation": {"effects": [0], "sd": 1, "replicates": 10}}
    grown, out = patients(rows + rows // 10, 1), folder / "out"
    study = write_study(folder, keys, {"cohort": grown.head(rows)})
    run = partial(command, "run", study, "--out", out, "--jobs", 1)
    costs = {
        "--help": command("--help"),
        "init": command("init", folder / "cohort.csv"),
        "check": command("check", study),
        "simulate, 10 replicates": command("simulate", study, "--out", folder / "simulation", "--jobs", 1),
        "run": run(),
        "run, unchanged": run(),
        "query, estimates": command("query", "select * from estimates"),
        "query, every prediction": command("query", "select fit, avg(held_out) from predictions group by 1"),
        "verify": command("verify", out),
        "export": command("export", out, "--out", folder / "bundle.zip"),
    }
    write_study(folder, keys, {"cohort": grown})
    return costs | {"run, a tenth more rows": run(), "gc": command("gc", "--keep", 1)}


def learner_costs(rows: int) -> dict[str, float]:
    frame = patients(rows, 1)
    X = frame[list(COMMON["covariates"])]
    fits = {
        "HALRegressor": partial(halengine.HALRegressor().fit, X, frame.score),
        "HALClassifier": partial(halengine.HALClassifier().fit, X, frame.relapse),
        "HALHazard": partial(halengine.HALHazard().fit, X, frame.days, frame.died),
        "HALDensity": partial(halengine.HALDensity().fit, X, frame.dose),
        "SuperLearnerRegressor": partial(
            halengine.SuperLearnerRegressor(["hal", "linear"]).fit, X, frame.score
        ),
    }
    return {name: cost(fit).cpu_seconds for name, fit in fits.items()}


@contextmanager
def workplaces() -> Iterator[Callable[[], tuple[Path, Command]]]:
    """Gives a function for an empty folder, and for the cost of a command that keeps its store there."""
    with tempfile.TemporaryDirectory() as root, private_server(Path(root, "prefect")) as variables:

        def workplace() -> tuple[Path, Command]:
            folder = Path(tempfile.mkdtemp(dir=root))
            places = {"PREFECT_HOME": f"{root}/prefect", "HALENGINE_STORE": str(folder / "store")}
            env = os.environ | variables | places
            return folder, lambda *words: cost(partial(python, HALENGINE, *words, env=env)).cpu_seconds

        yield workplace


def by_size(subject: str, costs: Callable[[int], dict[str, float]]) -> pd.DataFrame:
    return pd.DataFrame({f"{rows:,} rows": costs(rows) for rows in SIZES}).reset_index(names=subject)


def main() -> None:
    # The kernels and the report's templates are loaded once, outside every timing.
    with tempfile.TemporaryDirectory() as folder:
        warm = halengine.analyze(patients(300, 0), **COMMON | {"outcome": ["score", "relapse"]})
        warm.report(Path(folder, "report.html"))
    learner_costs(100)
    with workplaces() as workplace:
        tables = {
            "studies": lambda: pd.DataFrame([study_costs(name, *workplace()) for name in STUDIES]),
            "commands": lambda: by_size("command", lambda rows: command_costs(rows, *workplace())),
            "learners": lambda: by_size("learner", learner_costs),
        }
        for name in sys.argv[1:] or tables:
            publish(PAGE, name, tables[name]())


if __name__ == "__main__":
    main()
