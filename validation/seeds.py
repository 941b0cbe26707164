"""How far the seed alone moves a default analysis of real data."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from validation.harness import options, publish, replicate
from validation.reference import primary_result, reference_folder

STUDIES: dict[str, tuple[str, dict[str, Any]]] = {
    "right heart catheterisation": (
        "rhc/rhc.csv",
        {"treatment": {"column": "swang1", "treated": "RHC", "control": "No RHC"}, "outcome": "died"},
    ),
    "NHEFS": (
        "nhefs/nhefs.csv",
        {
            "treatment": "qsmk",
            "outcome": "wt82_71",
            "covariates": [
                "sex",
                "race",
                "age",
                "education",
                "smokeintensity",
                "smokeyrs",
                "exercise",
                "active",
                "wt71",
            ],
            "categorical": ["education", "exercise", "active"],
        },
    ),
    "401(k)": (
        "pension401k/pension401k.csv",
        {
            "treatment": "e401",
            "outcome": "net_tfa",
            "covariates": ["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"],
        },
    ),
    "ACTG 175": (
        "actg175/actg175.csv",
        {
            "treatment": "treat",
            "outcome": "cd420",
            "covariates": [
                "cd40",
                "cd80",
                "age",
                "wtkg",
                "karnof",
                "hemo",
                "homo",
                "drugs",
                "race",
                "gender",
                "str2",
                "symptom",
            ],
        },
    ),
    "GBSG": (
        "gbsg_rotterdam/gbsg_rotterdam.csv",
        {
            "treatment": "hormon",
            "outcome": {"time": "rfs_days", "status": "rfs_event", "event": 1, "horizon": 1826},
            "covariates": ["age", "meno", "size_cat", "grade", "nodes", "pgr", "er"],
        },
    ),
}


def run(folder: Path, name: str, seed: int) -> dict[str, float]:
    file, keys = STUDIES[name]
    data = pd.read_csv(folder / file)
    if name == "GBSG":
        data = data[data["study"] == "gbsg"]
    if "covariates" not in keys:
        keys = keys | {"covariates": list(data.columns.drop(["pid", "swang1", "died"]))}
    return primary_result(data, **keys, seed=seed)


def spread(name: str, runs: pd.DataFrame) -> dict[str, Any]:
    std_error = runs["std_error"].mean()
    relative = runs["estimate"].std() / std_error
    return {
        "data": name,
        "seeds": len(runs),
        "estimate": runs["estimate"].mean(),
        "std_error": std_error,
        "spread": relative,
        "spread_mcse": relative / (2 * len(runs) - 2) ** 0.5,
        "p-values": f"{runs['p_value'].min():.1g} to {runs['p_value'].max():.1g}",
        "CPU_seconds": runs["cpu_seconds"].mean(),
    }


def main() -> None:
    chosen = options(__doc__, runs=20)
    if folder := reference_folder():
        runs = {
            name: replicate(partial(run, folder, name), range(chosen.runs), chosen.jobs) for name in STUDIES
        }
        table = pd.DataFrame([spread(name, pd.DataFrame(own)) for name, own in runs.items()])
        publish("validation/seeds.md", "spread", table)


if __name__ == "__main__":
    main()
