"""Time and memory of ingesting a CSV, beside DuckDB's own read of the same file.

Run with `python -m benchmarks.ingest [ROWS ...]`. Each measurement is made in a fresh process.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import duckdb

from halengine.spec.sources import StudyFile
from tasks.ingest import fuse, read_source

SIZES = (500_000, 1_000_000, 5_000_000)
REPEATS = 3
STUDY = {
    "id": "id",
    "treatment": {"column": "arm", "treated": "Drug", "control": "Placebo"},
    "outcome": "y",
    "covariates": ["age", "sex", "region", "bmi", "sbp", "creatinine", "smoker"],
    "sources": {"cohort": {"path": "cohort.csv"}},
}
COHORT = """
    SELECT i + 1 AS id, ['Drug', 'Placebo'][1 + (random() < 0.5)::INT] AS arm, round(10 * random(), 4) AS y,
        (30 + 50 * random())::INT AS age, ['F', 'M'][1 + (random() < 0.5)::INT] AS sex,
        'region ' || (9 * random())::INT AS region, CASE WHEN random() < 0.95 THEN round(18 + 20 * random(), 1) END AS bmi,
        (100 + 70 * random())::INT AS sbp, round(0.5 + random(), 2) AS creatinine, (random() < 0.2)::INT AS smoker
    FROM range({rows}) AS numbers(i)
"""


def measure(job: str, folder: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds, and the megabytes by which the process's peak memory grew."""
    study = StudyFile.parse(STUDY)
    snapshots = {"cohort": read_source(study, "cohort", folder)} if job == "fuse" else {}
    jobs = {
        "duckdb": lambda: duckdb.read_csv(str(folder / "cohort.csv")).to_arrow_table(),
        "ingest": lambda: read_source(study, "cohort", folder),
        "fuse": lambda: fuse(study, snapshots),
    }
    before = time.perf_counter(), time.process_time(), peak_megabytes()
    jobs[job]()
    return time.perf_counter() - before[0], time.process_time() - before[1], peak_megabytes() - before[2]


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def write_cohort(rows: int, folder: Path) -> None:
    duckdb.sql(COHORT.format(rows=rows)).write_csv(str(folder / "cohort.csv"))


def main() -> None:
    print(
        "| Rows | File, MB | DuckDB: wall, CPU s | Ingest: wall, CPU s | Ratio: wall, CPU | Ingest, MB | Fuse, CPU s |"
    )
    print("|---|---|---|---|---|---|---|")
    for rows in map(int, sys.argv[1:] or SIZES):
        with (
            tempfile.TemporaryDirectory() as name,
            ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
        ):
            folder = Path(name)
            pool.submit(write_cohort, rows, folder).result()
            peer, ours, fused = (
                min(pool.submit(measure, job, folder).result() for _ in range(repeats))
                for job, repeats in (("duckdb", REPEATS), ("ingest", REPEATS), ("fuse", 1))
            )
            size = (folder / "cohort.csv").stat().st_size / 1e6
        print(
            f"| {rows:,} | {size:.0f} | {peer[0]:.2f}, {peer[1]:.2f} | {ours[0]:.2f}, {ours[1]:.2f} "
            f"| {ours[0] / peer[0]:.1f}, {ours[1] / peer[1]:.1f} | {ours[2]:,.0f} | {fused[1]:.2f} |"
        )


if __name__ == "__main__":
    main()
