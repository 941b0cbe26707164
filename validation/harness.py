"""Seeded replicates on every core, their summary, and its place in the docs."""

import argparse
import os
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from joblib import Memory

from halengine.arrays import Tables
from halengine.cohort.build import build_cohort
from halengine.estimation.analysis import Analysis
from halengine.estimation.resolve import resolve_analyses
from halengine.pipeline.plan import schedule
from halengine.pipeline.run import run_jobs
from halengine.pipeline.steps import Step
from halengine.spec.study import Study
from halengine.store.base import MemoryStore, Store

DOCS = Path(__file__).parent.parent / "docs"

Result = TypeVar("Result")


def options(description: str | None, runs: int) -> argparse.Namespace:
    """The command line that every validation module shares."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=int, default=runs, help="replicates of each design")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes")
    parser.add_argument("--only", nargs="+", default=None, help="names of the tables to rewrite")
    return parser.parse_args()


def replicate(run: Callable[[int], Result], seeds: Iterable[int], jobs: int = 1) -> list[Result]:
    """`run(seed)` for each seed, in order. `run` must be picklable, unless it runs in this process alone.

    Runs are kept in the folder that `HALENGINE_VALIDATION_RUNS` names, if any, so that a long validation can
    be resumed or extended. Empty that folder after a change to the engine.
    """
    if folder := os.environ.get("HALENGINE_VALIDATION_RUNS"):
        run = partial(Memory(folder, verbose=0).cache(_call), run)
    if jobs == 1:
        return [run(seed) for seed in seeds]
    with ProcessPoolExecutor(jobs) as pool:
        return list(pool.map(run, seeds, chunksize=4))


def _call(run: Callable[[int], Result], seed: int) -> Result:
    return run(seed)


def answers(
    data: pd.DataFrame | dict[str, pd.DataFrame], store: Store | None = None, **settings: Any
) -> dict[str, Tables]:
    """Each declared analysis's tables, by name: `analyze` without its companions and its report."""
    study, store = Study.parse(settings), store or MemoryStore()
    cohort = build_cohort(study, data if isinstance(data, dict) else {"data": data})
    declared: list[Step] = [step for step in resolve_analyses(study, cohort) if step.role != "companion"]
    jobs = schedule(declared, cohort)
    run_jobs(jobs, cohort, store)
    return {
        job.step.name: store.read(job.key)
        for job in jobs
        if isinstance(job.step, Analysis) and job.step.role != "companion"
    }


def summarise(rows: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Operating characteristics from rows with `truth`, `estimate`, `std_error`, `lower` and `upper`.

    A run with no interval counts as a miss. Columns that end in `_mcse` are Monte Carlo errors.
    """
    groups = rows.groupby(list(by), sort=False)
    summaries = [dict(zip(by, keys, strict=True)) | _characteristics(group) for keys, group in groups]
    return pd.DataFrame(summaries)


def _characteristics(rows: pd.DataFrame) -> dict[str, float]:
    error, width = rows["estimate"] - rows["truth"], rows["upper"] - rows["lower"]
    coverage = ((rows["lower"] <= rows["truth"]) & (rows["truth"] <= rows["upper"])).mean()
    return {
        "runs": len(rows),
        "bias": error.mean(),
        "bias_mcse": error.sem(),
        "sd": error.std(),
        "mean_se": rows["std_error"].mean(),
        "coverage": coverage,
        "coverage_mcse": np.sqrt(coverage * (1 - coverage) / len(rows)),
        "width": width.mean(),
        "width_mcse": width.sem(),
        "mse": (error**2).mean(),
        "mse_mcse": (error**2).sem(),
    }


def markdown(table: pd.DataFrame) -> str:
    """A Markdown table in which each Monte Carlo error stands in brackets after its figure."""
    names = [name for name in table.columns if not name.endswith("_mcse")]
    lines = [[name.replace("_", " ") for name in names], ["---"] * len(names)]
    lines += [
        [_cell(row[name], row.get(f"{name}_mcse")) for name in names] for row in table.to_dict("records")
    ]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def _cell(value: object, error: float | None) -> str:
    if not isinstance(value, float):
        return str(value)
    if np.isnan(value):
        return "none"
    digits = int(np.clip(2 - np.floor(np.log10(max(abs(value), 10 * (error or 0), 1e-9))), 0, 6))
    return f"{value:.{digits}f}" + ("" if error is None else f" ({error:.{digits}f})")


def publish(page: str, name: str, table: pd.DataFrame) -> None:
    """Print the table, and put it between `<!-- name -->` and `<!-- end -->` in a page of the docs."""
    text, path = markdown(table), DOCS / page
    print(f"\n{name}\n{text}", flush=True)
    slot = re.compile(rf"(<!-- {re.escape(name)} -->\n).*?(<!-- end -->)", re.DOTALL)
    updated, found = slot.subn(
        lambda match: f"{match[1]}{text}\n{match[2]}", path.read_text(encoding="utf-8")
    )
    if not found:
        raise LookupError(f"docs/{page} has no place marked <!-- {name} -->")
    path.write_text(updated, encoding="utf-8")
