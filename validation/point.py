"""Bias, coverage, width and error of the point-treatment estimators, against known truth."""

import time
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from validation.designs import COMPLICATED, DESIGNS, HARD, LARGER, MILD
from validation.harness import answers, options, publish, replicate, summarise

PAGE = "validation/point.md"

DEFAULT: dict[str, dict[str, Any]] = {"cv_tmle": {}}
SHARING_ITS_FITS = {
    "cv_tmle, linear": {"fluctuation": "linear"},
    "cv_tmle, covariate": {"form": "covariate"},
    "tmle": {"estimator": "tmle"},
    "aipw": {"estimator": "aipw"},
    "iptw": {"estimator": "iptw"},
    "gcomp": {"estimator": "gcomp"},
}
TREATED = {"cv_tmle, att": {"estimand": "att"}}
REFITTING = {
    name: {"estimator": name}
    for name in ("split_tmle", "undersmoothed_plugin", "undersmoothed_iptw", "atmle")
}
RATIOS = {f"cv_tmle, {name}": {"estimand": name} for name in ("risk_ratio", "odds_ratio")}
BOOTSTRAP = {"cv_tmle, bootstrap": {"interval": "bootstrap", "resamples": 100}}


def one_run(design: str, analyses: dict[str, dict[str, Any]], seed: int) -> list[dict[str, Any]]:
    """Each analysis of one sample. Ratios are scored on the log scale."""
    frame, keys = DESIGNS[design].draw(seed)
    results = answers(
        frame, **keys, seed=seed, analyses=[{"name": name, **more} for name, more in analyses.items()]
    )
    rows = []
    for name, tables in results.items():
        row = tables["estimates"].iloc[0]
        scale = np.log if row.estimand.endswith("_ratio") else float
        scored = {column: scale(row[column]) for column in ("estimate", "lower", "upper")}
        rows.append(
            {
                "design": design,
                "analysis": name,
                "estimand": row.estimand,
                "seed": seed,
                "std_error": row.std_error,
                **scored,
            }
        )
    return rows


def simulate(design: str, analyses: dict[str, dict[str, Any]], seeds: range, jobs: int = 1) -> pd.DataFrame:
    rows = pd.DataFrame(
        [row for run in replicate(partial(one_run, design, analyses), seeds, jobs) for row in run]
    )
    truth = rows["estimand"].map(DESIGNS[design].truth)
    return rows.assign(
        truth=np.log(truth, where=rows["estimand"].str.endswith("_ratio"), out=truth.to_numpy(copy=True))
    )


def default_table(designs: dict[str, int], jobs: int) -> pd.DataFrame:
    """The default estimator, with the runs given for each design."""
    rows = pd.concat([simulate(design, DEFAULT, range(runs), jobs) for design, runs in designs.items()])
    table = summarise(rows, ["design"])
    table = table.assign(**{"bias/sd": table["bias"] / table["sd"], "se/sd": table["mean_se"] / table["sd"]})
    return table[["design", "runs", "bias/sd", "se/sd", "coverage", "coverage_mcse"]]


def efficiency_table(runs: int, jobs: int) -> pd.DataFrame:
    """The default's RMSE at 1,000 rows, over the bound and over the oracle's on the same samples."""
    table = []
    for name in (*LARGER, "clinic, 1,000", "interactions", "50 covariates"):
        design, rows = DESIGNS[name], simulate(name, DEFAULT, range(runs), jobs)
        oracle = rows["seed"].map(
            {seed: design.oracle_scores(design.draw(seed)[0]).mean() for seed in rows["seed"]}
        )
        squared, row = (rows["estimate"] - rows["truth"]) ** 2, {"design": name, "runs": len(rows)}
        for label, least in {
            "bound": design.truth["bound"] / design.rows,
            "oracle": (oracle - rows["truth"]) ** 2,
        }.items():
            ratio = squared.mean() / np.mean(least)
            error = (squared - ratio * least).sem() / np.mean(least) / (2 * np.sqrt(ratio))
            row |= {f"rmse/{label}": np.sqrt(ratio), f"rmse/{label}_mcse": error}
        table.append(row)
    return pd.DataFrame(table)


def options_table(
    designs: list[str], analyses: dict[str, dict[str, Any]], runs: int, jobs: int
) -> pd.DataFrame:
    rows = pd.concat([simulate(name, analyses, range(runs), jobs) for name in designs])
    # An interval that is withheld is no miss, but the table says how often that happened.
    given = (
        rows.assign(given=rows["lower"].notna()).groupby(["design", "analysis"], sort=False)["given"].mean()
    )
    table = summarise(rows, ["design", "analysis"]).drop(
        columns=["sd", "mean_se", "coverage", "coverage_mcse", "width_mcse", "mse", "mse_mcse"]
    )
    covering = summarise(rows.dropna(subset="lower"), ["design", "analysis"])[
        ["design", "analysis", "coverage", "coverage_mcse"]
    ]
    if analyses.keys() & REFITTING:
        table = table.merge(given.rename("with_interval").reset_index())
    return table.merge(covering, how="left")


def by_design(table: pd.DataFrame) -> pd.DataFrame:
    """Coverage and bias, with a column for each design."""
    long = table.melt(["design", "analysis"], ["coverage", "bias"], "measure").dropna()
    return long.pivot_table("value", ["measure", "analysis"], "design", sort=False).reset_index()


def together(seed: int) -> list[dict[str, Any]]:
    """Three arms, whole and in subgroups: whether joint intervals all hold, and an interaction is found."""
    frame, keys = MILD["continuous"].draw(seed, 750)
    second = np.random.default_rng(seed).random(750) < 0.5 + 0.3 * frame.W2
    frame = frame.assign(
        A=frame.A * (1 + second),
        Y=frame.Y + 0.4 * frame.A * second,
        high=frame.W1 > 0,
        far=frame.W3.abs() > 0.5,
    )
    keys |= {
        "treatment": {"column": "A", "treated": [1, 2], "control": 0},
        "covariates": [*keys["covariates"], "high", "far"],
    }
    truths = {
        "three arms": [0.5, 0.9],
        "two unlike subgroups": [0.25, 0.65, 0.75, 1.15],
        "two alike subgroups": [0.5, 0.9, 0.5, 0.9],
    }
    analyses = [{"name": name, "by": by} for name, by in zip(truths, [None, "high", "far"], strict=True)]
    rows = []
    for name, tables in answers(frame, **keys, seed=seed, analyses=analyses).items():
        found, truth = tables["estimates"], np.array(truths[name])
        pointwise = ((found.lower <= truth) & (truth <= found.upper)).mean()
        joint = ((found.band_lower <= truth) & (truth <= found.band_upper)).all()
        rejected = (tables["subgroup_tests"].p_value < 0.05).mean() if "subgroup_tests" in tables else np.nan
        rows.append(
            {
                "analysis": name,
                "pointwise_coverage": pointwise,
                "joint_coverage": float(joint),
                "interaction_found": rejected,
            }
        )
    return rows


def joint_table(runs: int, jobs: int) -> pd.DataFrame:
    groups = pd.DataFrame([row for run in replicate(together, range(runs), jobs) for row in run]).groupby(
        "analysis"
    )
    return groups.mean().join(groups.sem().add_suffix("_mcse")).assign(runs=runs).reset_index()


def main() -> None:
    chosen = options(__doc__, runs=2000)
    runs, jobs = chosen.runs, chosen.jobs
    tables = {
        "mild": lambda: default_table(dict.fromkeys(MILD, runs), jobs),
        "hard": lambda: default_table(
            {
                name: runs // (10 if design.rows > 1000 else 4)
                for name, design in (HARD | COMPLICATED).items()
            },
            jobs,
        ),
        "efficiency": lambda: efficiency_table(runs // 8, jobs),
        "options": lambda: by_design(
            options_table([*MILD, "clinic, 1,000"], DEFAULT | SHARING_ITS_FITS, runs // 20, jobs)
        ),
        "treated": lambda: options_table(
            ["binary", "weak overlap", "clusters", "weak overlap in a survey"], TREATED, runs // 8, jobs
        ),
        "refitting": lambda: options_table(
            ["continuous", "weak overlap", "clinic, 1,000"], DEFAULT | REFITTING, runs // 20, jobs
        ),
        "ratios": lambda: options_table(["binary", "rare outcome"], RATIOS, runs // 8, jobs),
        "bootstrap": lambda: options_table(["continuous"], DEFAULT | BOOTSTRAP, runs // 20, jobs),
        "trial": lambda: options_table(
            ["small trial"], {name: {"estimator": name} for name in ("iptw", "unadjusted")}, runs // 8, jobs
        ),
        "joint": lambda: joint_table(runs // 10, jobs),
    }
    for name in chosen.only or tables:
        started = time.perf_counter()
        publish(PAGE, name, tables[name]())
        print(f"{time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
