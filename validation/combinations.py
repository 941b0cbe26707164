"""Coverage of questions that combine parts: other populations, subgroups, curves and borrowing."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from halengine.arrays import Floats
from validation import curves, fusion_designs, survival
from validation.designs import MILD, contrasted, population_weights, uniform_covariates
from validation.harness import answers, options, publish, replicate

POPULATIONS = ("treated", "overlap")
RATIOS = ("risk_ratio", "odds_ratio")
MODIFIER = np.linspace(-0.8, 0.8, 9).round(1)
TRUTH_ROWS = 400_000

Judged = tuple[str, pd.DataFrame, Any]
"""A question, the rows that answer it, and their true values. Ratios are on the log scale."""


def _with_flag(rng: Generator, n: int) -> pd.DataFrame:
    """The fourth covariate is a flag, by which subgroups are formed."""
    return uniform_covariates(rng, n).assign(W4=lambda W: (W.W4 > 0) * 1.0)


def run_analyses(
    data: Any, keys: dict[str, Any], analyses: dict[str, dict[str, Any]], seed: int
) -> dict[str, Any]:
    listed = [{"name": name, "role": "secondary", **own} for name, own in analyses.items()]
    return answers(data, **keys | {"analyses": listed}, seed=seed)


def _populations(estimands: tuple[str, ...], **shared: Any) -> dict[str, dict[str, Any]]:
    pairs = product(POPULATIONS, estimands)
    return {
        f"{estimand}, {people}": {"estimand": estimand, "population": people, **shared}
        for people, estimand in pairs
    }


@cache
def _point_means(design: str, population: str) -> Floats:
    return MILD[design].means(population)


def measured(design: str, seed: int) -> Iterator[Judged]:
    analyses = _populations(("ate", *RATIOS * (design == "binary")))
    analyses["ate, overlap, by AIPW"] = {"estimand": "ate", "population": "overlap", "estimator": "aipw"}
    for name, tables in run_analyses(*MILD[design].draw(seed), analyses, seed).items():
        keys = analyses[name]
        yield (
            name,
            tables["estimates"],
            contrasted(_point_means(design, keys["population"]), keys["estimand"]),
        )


def _visit_logit(W: pd.DataFrame, a: Any) -> Any:
    return -2.5 + 0.8 * W.W1 + np.abs(W.W3) - a * (0.3 + 0.5 * W.W4 + 0.4 * W.W1)


VISITS = survival.SurvivalDesign(
    600,
    6,
    lambda rng, W, a: survival.first_visit(rng, _visit_logit(W, a), 0.1),
    survival.DESIGNS["six visits"].censoring,
    _with_flag,
)


@cache
def _visit_survival(population: str = "all", **fixed: float) -> Floats:
    """Arms by the times 0 to 6, in a population or at fixed values of covariates."""
    W = _with_flag(np.random.default_rng(0), TRUTH_ROWS).assign(**fixed)
    weights = population_weights(population, expit(VISITS.logit(W).to_numpy()))
    staying = [1 - expit(_visit_logit(W, a).to_numpy()[:, None] + 0.1 * np.arange(1, 7)) for a in (0, 1)]
    return np.array([[1, *np.average(own.cumprod(axis=1), axis=0, weights=weights)] for own in staying])


def _visit_truth(estimand: str, population: str = "all", until: int = 6, **fixed: float) -> float:
    curve = _visit_survival(population, **fixed)
    return contrasted(curve[:, :until].sum(axis=1) if estimand == "rmst" else 1 - curve[:, until], estimand)


def timed(seed: int) -> Iterator[Judged]:
    analyses = _populations(("ate", *RATIOS, "rmst"), at=6)
    others = {
        "subgroups": {"by": "W4", "at": 6},
        "AIPW": {"estimator": "aipw", "at": 6},
        "areas": {"estimand": "rmst", "at": [2, 3, 4, 5]},
        "modified": {"estimand": "cate", "summary": "rmst", "by": "W1", "at": MODIFIER.tolist()},
    }
    found = run_analyses(*VISITS.draw(seed), analyses | others, seed)
    for name, keys in analyses.items():
        yield name, found[name]["estimates"], _visit_truth(keys["estimand"], keys["population"])
    yield (
        "ate, by subgroup",
        found["subgroups"]["estimates"],
        [_visit_truth("ate", W4=flag) for flag in (0, 1)],
    )
    yield "ate, by AIPW", found["AIPW"]["estimates"], _visit_truth("ate")
    areas = found["areas"]["curves"].query("estimand == 'rmst'")
    yield "rmst, along time", areas, [_visit_truth("rmst", until=int(time)) for time in areas.x]
    yield (
        "rmst, along a modifier",
        found["modified"]["curves"],
        [_visit_truth("rmst", W1=x) for x in MODIFIER],
    )


FUSED = replace(fusion_designs.STANDARD, external_rows=600)
FUSED_TIMES = replace(
    fusion_designs.TIME_TO_EVENT,
    external_rows=500,
    covariates=_with_flag,
    external_covariates=lambda rng, n: _with_flag(rng, n).assign(W1=np.sqrt(1 + 8 * rng.random(n)) - 2),
    effect=lambda W: 0.3 * W.W1 - 0.2 - 0.6 * W.W4,
)


@cache
def _fused_means(timed: bool, share: float = 1.0, **fixed: float) -> Floats:
    """Each arm's mean in the trial population; for a time to event, the risk by this share of the horizon."""
    design = FUSED_TIMES if timed else FUSED
    W = design.covariates(np.random.default_rng(0), TRUTH_ROWS).assign(**fixed)
    predictors = np.array([design.prognosis(W) + a * design.effect(W) for a in (0, 1)])
    hazards = np.exp(predictors) * share**fusion_designs.WEIBULL_SHAPE
    return (-np.expm1(-hazards) if timed else predictors).mean(axis=1)


def fused(seed: int) -> Iterator[Judged]:
    """The external outcomes are shifted by a bias that the bound on each arm's mean just allows."""
    analyses = {
        "modified": {"estimand": "cate", "borrowing": "protected", "by": "W1", "at": MODIFIER.tolist()},
        "means": {"estimand": "arm_means", "borrowing": "bounded", "bias_bound": FUSED.std_error},
    }
    found = run_analyses(*FUSED.draw(seed, "1 SE"), analyses, seed)
    yield "protected, along a modifier", found["modified"]["curves"], 0.5 + 0.5 * MODIFIER
    yield "bounded, arm means", found["means"]["estimates"], _fused_means(False)


def fused_times(seed: int) -> Iterator[Judged]:
    horizon = fusion_designs.HORIZON
    analyses = {
        "subgroups": {"by": "W4", "at": horizon},
        "bounded": {
            "borrowing": "bounded",
            "bias_bound": FUSED_TIMES.std_error,
            "at": [horizon / 4, horizon / 2],
        },
    }
    data, keys = FUSED_TIMES.draw(seed, "1 SE")
    found = run_analyses(data, keys, analyses, seed)
    effects = [contrasted(_fused_means(True, W4=flag), "ate") for flag in (0, 1)]
    yield "protected, by subgroup", found["subgroups"]["estimates"], effects
    yield "bounded, its arm means", found["bounded"]["arm_means"], _fused_means(True)
    shown = found["bounded"]["curves"]
    yield (
        "bounded, its curves",
        shown,
        [1 - _fused_means(True, row.x / horizon)[int(row.contrast)] for row in shown.itertuples()],
    )


DOSES = replace(
    curves.DOSES["wavy"],
    mean=lambda W, a: curves.baseline_mean(W) + np.sin(np.pi * a) + a * (W.W1 + 1.5 * W.W4),
    at=[0.1, 0.3, 0.5, 0.7, 0.9],
    covariates=_with_flag,
    rows=600,
)


@cache
def _dose_truth() -> Floats:
    W = _with_flag(np.random.default_rng(0), TRUTH_ROWS)
    return np.array([DOSES.mean(W.assign(W4=flag), dose).mean() for flag in (0, 1) for dose in DOSES.at])


def doses(seed: int) -> Iterator[Judged]:
    (tables,) = run_analyses(*DOSES.draw(seed), {"curve": {"by": "W4", "at": DOSES.at}}, seed).values()
    yield "curve, by subgroup", tables["curves"], _dose_truth()


EXPERIMENTS: dict[str, Callable[[int], Iterator[Judged]]] = {
    "continuous": partial(measured, "continuous"),
    "binary": partial(measured, "binary"),
    "time to event": timed,
    "dose": doses,
    "fusion": fused,
    "fusion, time to event": fused_times,
}


def judge(questions: Iterator[Judged]) -> list[dict[str, Any]]:
    """For each question, its rows' errors in standard errors, and the share of their intervals that cover."""
    rows = []
    for question, table, truth in questions:
        figures = table[["estimate", "lower", "upper"]].to_numpy()
        is_ratio = "estimand" in table and table["estimand"].iloc[0].endswith("_ratio")
        estimate, lower, upper = (np.log(figures) if is_ratio else figures).T
        covers = np.mean((lower <= truth) & (truth <= upper))
        rows.append(
            {
                "question": question,
                "covers": covers,
                "error": estimate - truth,
                "se": table["std_error"].to_numpy(),
            }
        )
    return rows


def one_run(name: str, seed: int) -> list[dict[str, Any]]:
    return judge(EXPERIMENTS[name](seed))


def summary(name: str, runs: list[list[dict[str, Any]]]) -> pd.DataFrame:
    """Where a question has several rows, coverage is their average, and the bias is the worst row's."""
    rows = []
    for question, own in pd.DataFrame([row for run in runs for row in run]).groupby("question", sort=False):
        errors, std_errors = np.stack(own["error"]), np.nanmean(np.stack(own["se"]), axis=0)
        biases = np.nanmean(errors, axis=0) / std_errors
        figures = {"coverage": own["covers"].mean(), "coverage_mcse": own["covers"].sem()}
        figures |= {
            "bias/se": biases[np.abs(biases).argmax()],
            "se/sd": np.mean(std_errors / np.nanstd(errors, axis=0)),
        }
        rows.append({"design": name, "question": question, "runs": len(own), **figures})
    return pd.DataFrame(rows)


def table(name: str, runs: int, jobs: int = 1) -> pd.DataFrame:
    return summary(name, replicate(partial(one_run, name), range(runs), jobs))


def main() -> None:
    given = options(__doc__, runs=400)
    publish(
        "validation/combinations.md",
        "combinations",
        pd.concat([table(name, given.runs, given.jobs) for name in EXPERIMENTS]),
    )


if __name__ == "__main__":
    main()
