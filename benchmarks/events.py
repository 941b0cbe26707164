"""Competing risks beside riskRegression and cleverly, and the cost of a split at 100,000 rows.

python -m benchmarks.events [--python PATH] [--samples N]: PATH is an interpreter with cleverly.
"""

import argparse
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import halengine
from benchmarks.curves import analyse
from benchmarks.measure import cost, in_new_process
from benchmarks.peers import ONE_THREAD, installed
from validation.harness import publish
from validation.questions import HORIZON, WORLDS, followed, true_risks

PAGE, ROWS, LARGE = "benchmarks/curves.md", 10_000, 100_000


def timed(world: str, seed: int, python: str) -> Iterator[tuple[str, float, float, float]]:
    """Each tool's CPU seconds, risk difference and standard error on one sample."""
    frame, keys = followed(*WORLDS[world].draw(seed, ROWS))
    found = []
    spent = cost(lambda: found.append(halengine.analyze(frame, **keys).estimates.iloc[0]))
    yield "halengine", spent.cpu_seconds, found[0]["estimate"], found[0]["std_error"]
    with TemporaryDirectory() as folder:
        frame.to_csv(Path(folder, "data"), index=False)
        for peer, program, suffix in (("riskRegression", "Rscript", "R"), ("cleverly", python, "py")):
            if installed(peer, program):
                script = Path(__file__).with_name(f"peer_events.{suffix}")
                command = [program, str(script), str(Path(folder, "data")), str(HORIZON)]
                printed = subprocess.check_output(command, text=True, env=os.environ | ONE_THREAD)
                yield peer, *map(float, printed.split()[-3:])


def beside_peers(samples: int, python: str) -> pd.DataFrame:
    frame, keys = followed(*WORLDS["mild"].draw(0))
    halengine.analyze(frame, **keys)  # Loads the compiled kernels.
    rows = pd.DataFrame(
        (
            (world, tool, seconds, (estimate - true_risks(world, treated_only=False)[-1]) ** 2, error)
            for world in WORLDS
            for seed in range(samples)
            for tool, seconds, estimate, error in timed(world, seed, python)
        ),
        columns=["world", "tool", "CPU_s", "error", "standard_error"],
    )
    means = rows.groupby(["world", "tool"], sort=False).mean().reset_index()
    return means.assign(error=np.sqrt(means["error"]), samples=samples)


def one_split() -> dict[str, object]:
    analyse("risk and survival curves", 300)
    spent = cost(lambda: analyse("risk and survival curves", LARGE, repeats=1))
    return {"rows": f"{LARGE:,}", "CPU_s": spent.cpu_seconds, "peak_GB": spent.peak_gb}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=".venv-peers/bin/python")
    parser.add_argument("--samples", type=int, default=2)
    given = parser.parse_args()
    publish(PAGE, "split", pd.DataFrame([in_new_process(one_split)]))
    publish(PAGE, "peers", beside_peers(given.samples, given.python))


if __name__ == "__main__":
    main()
