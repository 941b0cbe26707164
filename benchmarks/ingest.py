"""Ingesting a CSV, beside DuckDB's own read of the same file: `python -m benchmarks.ingest [ROWS ...]`."""

import sys
import tempfile
from pathlib import Path

import duckdb
import pandas as pd

from benchmarks.measure import Cost, cost, in_new_process
from halengine.ingest import fuse, read_source
from halengine.spec.sources import StudyFile
from validation.harness import publish

SIZES = (500_000, 1_500_000, 5_000_000)
REPEATS = 3
STUDY = {
    "id": "id",
    "treatment": {"column": "arm", "treated": "Drug", "control": "Placebo"},
    "outcome": "y",
    "covariates": ["age", "sex", "region", "bmi", "sbp", "creatinine", "smoker"],
    "sources": {"cohort": {"path": "cohort.csv"}},
}
COHORT = """
    SELECT
        i + 1 AS id,
        if(random() < 0.5, 'Drug', 'Placebo') AS arm,
        round(10 * random(), 4) AS y,
        (30 + 50 * random())::INT AS age,
        if(random() < 0.5, 'F', 'M') AS sex,
        'region ' || (9 * random())::INT AS region,
        if(random() < 0.95, round(18 + 20 * random(), 1), NULL) AS bmi,
        (100 + 70 * random())::INT AS sbp,
        round(0.5 + random(), 2) AS creatinine,
        (random() < 0.2)::INT AS smoker
    FROM range(?) AS numbers(i)
"""


def quiet_duckdb() -> duckdb.DuckDBPyConnection:
    return duckdb.connect().execute("SET enable_progress_bar = false")


def write_cohort(rows: int, folder: Path) -> None:
    quiet_duckdb().sql(COHORT, params=[rows]).write_csv(str(folder / "cohort.csv"))


def peer(folder: Path) -> Cost:
    connection = quiet_duckdb()
    return cost(lambda: connection.read_csv(str(folder / "cohort.csv")).to_arrow_table(), REPEATS)


def ours(folder: Path) -> tuple[Cost, Cost]:
    study = StudyFile.parse(STUDY)
    runs = [cost(lambda: read_source(study, "cohort", folder)) for _ in range(REPEATS)]
    snapshots = {"cohort": read_source(study, "cohort", folder)}
    return min(runs)._replace(peak_gb=runs[0].peak_gb), cost(lambda: fuse(study, snapshots))


def compare(rows: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_new_process(write_cohort, rows, folder)
        theirs, (ingest, fused) = in_new_process(peer, folder), in_new_process(ours, folder)
        size = (folder / "cohort.csv").stat().st_size
    return {
        "rows": f"{rows:,}",
        "file, MB": size / 1e6,
        "DuckDB, CPU s": theirs.cpu_seconds,
        "ingest, CPU s": ingest.cpu_seconds,
        "CPU ratio": ingest.cpu_seconds / theirs.cpu_seconds,
        "wall ratio": ingest.wall_seconds / theirs.wall_seconds,
        "ingest, peak GB": ingest.peak_gb,
        "fuse, CPU s": fused.cpu_seconds,
    }


if __name__ == "__main__":
    publish("benchmarks/ingest.md", "csv", pd.DataFrame(map(compare, map(int, sys.argv[1:] or SIZES))))
