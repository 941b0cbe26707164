"""Claims data: a generated OMOP CDM to a cohort, and a whole default analysis with thousands of codes.

python -m benchmarks.claims [cdm] [codes]
"""

import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.measure import Cost, cost, in_new_process
from halengine import analyze
from halengine.cohort.build import build_cohort
from halengine.cohort.cohort import Cohort
from halengine.cohort.linkage import link_codes, with_codes
from halengine.ingest import load_study, read_cohort
from halengine.pipeline.capacity import forecast
from halengine.pipeline.plan import make_plan
from halengine.spec.study import Study
from validation.harness import publish

PAGE = "benchmarks/claims.md"
EXAMPLE = Path(__file__).parents[1] / "data" / "claims"
PEOPLE = [10_000, 1_000_000]
STUDIES = [
    (20_000, 5000, "binary"),
    (20_000, 5000, "two binary"),
    (20_000, 5000, "time to event"),
    (200_000, 10_000, "binary"),
    (1_000_000, 20_000, "binary"),
]
PART, CDM_CODES, RECORDS_EACH, CODES_EACH, CONFOUNDERS = 50_000, 10_000, 90, 50, 200
OUTCOMES = {
    "binary": "y",
    "two binary": ["y", "z"],
    "time to event": {"time": "time", "status": "status", "event": 1, "horizon": 1},
}


def write_cdm(folder: Path, people: int) -> int:
    """The example's generator and study, at another size. Gives the number of dated records."""
    generator, records = runpy.run_path(str(EXAMPLE / "generate.py")), 0
    for name, table in generator["vocabulary"](CDM_CODES).items():
        generator["write"](table, folder / f"{name}.parquet")
    for first in range(0, people, PART):
        rng = np.random.default_rng(first)
        for name, table in generator["people"](
            rng, min(PART, people - first), CDM_CODES, RECORDS_EACH, first
        ).items():
            (folder / name).mkdir(exist_ok=True)
            generator["write"](table, folder / name / f"{first}.parquet")
            records += len(table) * name.endswith(("occurrence", "exposure"))
    (folder / "study.toml").write_bytes((EXAMPLE / "study.toml").read_bytes())
    return records


def read_cdm(folder: Path) -> dict[str, object]:
    found = []
    spent = cost(lambda: found.append(read_cohort(load_study(folder / "study.toml"), folder)))
    cohort = found[0]
    return {
        "cohort": f"{len(cohort):,} x {len(cohort.codes.names):,}",
        "codes each": cohort.codes.matrix.nnz // len(cohort),
        "CPU s": spent.cpu_seconds,
        "peak GB": spent.peak_gb,
    }


def claims(rows: int, codes: int, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Many weak confounders, an outcome in about 5%, and no effect."""
    rng = np.random.default_rng(seed)
    shares = rng.lognormal(0, 1.2, codes)
    drawn = rng.choice(codes, (rows, CODES_EACH), p=shares / shares.sum())
    drawn.sort(axis=1)
    counted = (np.argsort(np.argsort(-shares))[drawn] < CONFOUNDERS) & (np.diff(drawn, prepend=-1) > 0)
    age, burden = rng.normal(size=rows), (counted * rng.normal(0, 0.15, codes)[drawn]).sum(axis=1)
    illness = burden - burden.mean() + 0.3 * age
    event, leaving = rng.exponential(22 / np.exp(illness)), rng.exponential(4, rows)
    data = pd.DataFrame({"id": np.arange(rows), "age": age, "a": 1 * (rng.random(rows) < expit(illness))})
    data = data.assign(y=1 * (event < 1), time=np.minimum(event, leaving), status=1 * (event < leaving))
    data["z"] = 1 * (rng.exponential(22 / np.exp(illness)) < 1)
    return data, pd.DataFrame({"id": np.repeat(data["id"].to_numpy(), CODES_EACH), "code": drawn.ravel()})


def analyse(rows: int, codes: int, outcome: str) -> dict[str, object]:
    keys = {"id": "id", "treatment": "a", "outcome": OUTCOMES[outcome], "covariates": ["age"]}
    data, listed = claims(rows, codes)
    small, few = claims(1000, 300)
    analyze(small, codes=few, **keys, repeats=1)  # Loads the compiled kernels.
    spent, study = cost(lambda: analyze(data, codes=listed, **keys)), Study.parse(keys)
    cohort = with_codes(build_cohort(study, {"data": data}), link_codes(study, data, listed, []))
    return {"data": f"{rows:,} x {codes:,} codes", "outcome": outcome} | _beside_forecast(
        spent, study, cohort
    )


def hospitals(rows: int = 100_000, levels: int = 1000) -> dict[str, object]:
    """A category whose levels confound, given as an ordinary covariate."""
    rng, keys = (
        np.random.default_rng(0),
        {"treatment": "a", "outcome": "y", "covariates": ["age", "hospital"]},
    )
    age, hospital = rng.normal(size=rows), rng.integers(levels, size=rows)
    illness = 0.3 * age + rng.normal(0, 0.3, levels)[hospital]
    data = pd.DataFrame({"age": age, "hospital": [f"h{own}" for own in hospital]})
    data = data.assign(
        a=1 * (rng.random(rows) < expit(illness)), y=1 * (rng.random(rows) < expit(illness - 3))
    )
    spent, study = cost(lambda: analyze(data, **keys)), Study.parse(keys)
    row = {"data": f"{rows:,}, with {levels:,} hospitals", "outcome": "binary"}
    return row | _beside_forecast(spent, study, build_cohort(study, {"data": data}))


def _beside_forecast(spent: Cost, study: Study, cohort: Cohort) -> dict[str, object]:
    expected = forecast(make_plan(study, cohort).jobs, cohort)
    return {
        "CPU s": spent.cpu_seconds,
        "forecast s": expected.seconds,
        "peak GB": spent.peak_gb,
        "forecast GB": expected.size / 1e9,
    }


def cohorts() -> list[dict[str, object]]:
    rows = []
    for people in PEOPLE:
        with tempfile.TemporaryDirectory() as folder:
            records = in_new_process(write_cdm, Path(folder), people)
            sizes = {"people": f"{people:,}", "records": f"{records:,}"}
            rows.append(sizes | in_new_process(read_cdm, Path(folder)))
    return rows


TABLES = {
    "cdm": cohorts,
    "codes": lambda: [*(in_new_process(analyse, *study) for study in STUDIES), in_new_process(hospitals)],
}


def main() -> None:
    for name in sys.argv[1:] or TABLES:
        publish(PAGE, name, pd.DataFrame(TABLES[name]()))


if __name__ == "__main__":
    main()
