"""A study for each feature, on patients from a generator that nothing else uses."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

TRIAL_ROWS, QUARTERS = 300, 4
COMMON = {
    "treatment": "treated",
    "outcome": "score",
    "covariates": ["age", "weight", "marker", "smoker", "region"],
}
_TIMED = {"outcome": {"time": "days", "status": "died", "event": 1, "horizon": 365}}
_FUSED = {"trial": "trial"}


def _each(key: str, *values: str, **shared: Any) -> dict[str, Any]:
    return {"analyses": [{key: value, **shared} for value in values]}


STUDIES: dict[str, dict[str, Any]] = {
    "continuous": {},
    "binary, ratios, subgroups": {
        "outcome": "relapse",
        **_each("estimand", "risk_ratio", "odds_ratio", by="smoker"),
    },
    "three arms, att": {
        "treatment": {"column": "arm", "treated": [1, 2], "control": 0},
        **_each("estimand", "att"),
    },
    "gaps, weights, clusters": {"outcome": "late_score", "weights": "sampling", "cluster": "site"},
    "two outcomes, negative control": {"outcome": ["score", "relapse"], "negative_control": "height"},
    "tmle, aipw, iptw, gcomp": _each("estimator", "tmle", "aipw", "iptw", "gcomp"),
    "split_tmle, atmle": _each("estimator", "split_tmle", "atmle"),
    "undersmoothed": _each("estimator", "undersmoothed_plugin", "undersmoothed_iptw"),
    "bootstrap": _each("interval", "bootstrap"),
    "super learner": {"learners": {"outcome": ["hal", "linear"], "propensity": ["hal", "linear"]}},
    "overlap population, arm means, sequence": {
        "analyses": [{"population": "overlap"}, {"estimand": "arm_means", "interval": "sequential"}]
    },
    "effect by age": _each("estimand", "cate", by="age"),
    "effect by age and marker": _each("estimand", "cate", by=["age", "marker"]),
    "dose-response": {"treatment": {"column": "dose", "type": "dose"}},
    "time to event": _TIMED,
    "rmst, risk by age": _TIMED | {"analyses": [{"estimand": "rmst"}, {"estimand": "cate", "by": "age"}]},
    "hazard ratio, median": _TIMED | _each("estimand", "hazard_ratio", "median"),
    "competing risks": {"outcome": _TIMED["outcome"] | {"status": "ending", "competing": 2}},
    "counts": {
        "outcome": {"column": "attacks", "exposure": "sampling"},
        **_each("estimand", "ate", "rate_ratio"),
    },
    "treatment over time": {
        "id": "id",
        "period": "quarter",
        "outcome": {"column": "admitted", "type": "time_to_event", "horizon": QUARTERS},
        "covariates": ["age", "weight", "smoker", "region"],
        "time_varying": ["marker"],
        **_each("adherence", "sustained", "initial"),
    },
    "single arm": _FUSED | _TIMED | {"design": "single_arm"},
    "target population": _FUSED | {"target": "cohort"},
    "fusion, protected and bounded": _FUSED | {"analyses": [{}, {"borrowing": "bounded", "bias_bound": 0.1}]},
    "fusion, atmle": _FUSED
    | {"analyses": [{"borrowing": "atmle"}, {"borrowing": "atmle_select", "assume": "bias_absent_or_large"}]},
    "fusion, time to event": _FUSED
    | _TIMED
    | {"analyses": [{}, {"borrowing": "bounded", "bias_bound": 0.1}]},
}


def patients(rows: int, seed: int, randomised: bool = False) -> pd.DataFrame:
    rng = np.random.default_rng([seed, rows])
    age, marker = rng.normal(60, 12, rows).round(), rng.gamma(2, 1.5, rows).round(2)
    smoker, region = rng.integers(2, size=rows), rng.choice(["north", "south", "east", "west"], rows)
    illness = (age - 60) / 15 + np.sqrt(marker) - 1.6 + 0.5 * smoker * (region == "east")
    treated = (rng.random(rows) < (0.5 if randomised else expit(0.6 * illness))).astype(int)
    dose = rng.normal(20 + 2 * illness, 5).round(1)
    death, departure = (
        rng.exponential(900 * np.exp(0.3 * treated - 0.5 * illness)),
        rng.uniform(30, 1500, rows),
    )
    columns = {"age": age, "weight": rng.normal(78, 14, rows).round(1), "marker": marker, "smoker": smoker}
    return pd.DataFrame(columns).assign(
        region=region,
        treated=treated,
        dose=dose,
        score=rng.normal(illness + treated * (1 + np.tanh(illness)) + dose / 20),
        relapse=(rng.random(rows) < expit(illness - 0.5 * treated)).astype(int),
        days=np.ceil(np.minimum(death, departure)),
        died=(death < departure).astype(int),
        arm=treated * rng.integers(1, 3, rows),
        late_score=lambda frame: frame.score.where(rng.random(rows) < expit(2 - 0.5 * illness)),
        height=rng.normal(170, 9, rows).round(),
        site=np.arange(rows) // 8,
        sampling=rng.uniform(1, 4, rows).round(2),
        ending=lambda frame: frame.died * rng.choice([1, 1, 2], rows),
        attacks=rng.poisson(rng.gamma(2, np.exp(0.4 * illness - 0.3 * treated))),
        id=np.arange(rows) + seed * 10**7,
    )


def visits(rows: int) -> pd.DataFrame:
    """A row for each patient and quarter, until admission. The marker drifts, and some change treatment."""
    rng, present, quarters = np.random.default_rng(rows), patients(rows, 1), []
    for quarter in range(1, QUARTERS + 1):
        admitted = rng.random(len(present)) < expit(present.marker / 4 - 0.5 * present.treated - 3)
        quarters.append(present.assign(quarter=quarter, admitted=admitted.astype(int)))
        present = present[~admitted]
        marker = (present.marker * rng.lognormal(-0.1 * present.treated, 0.2)).round(2)
        changes = rng.random(len(present)) < expit(marker / 5 - 3)
        present = present.assign(marker=marker, treated=present.treated ^ changes)
    return pd.concat(quarters, ignore_index=True)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    return "[" + ", ".join(map(_toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


def sources(keys: dict[str, Any], rows: int) -> dict[str, pd.DataFrame]:
    """A study's data. Beside a trial, `rows` counts the external ones."""
    if "period" in keys:
        return {"cohort": visits(rows)}
    trial = {"trial": patients(TRIAL_ROWS, 2, randomised=True)} if "trial" in keys else {}
    if "design" in keys:
        trial["trial"] = trial["trial"].query("treated == 1")
    return {"cohort": patients(rows, 1), **trial}


def write_study(folder: Path, keys: dict[str, Any], frames: dict[str, pd.DataFrame]) -> Path:
    for source, frame in frames.items():
        frame.to_csv(folder / f"{source}.csv", index=False)
    written = keys | {"sources": {source: {"path": f"{source}.csv"} for source in frames}}
    study = folder / "study.toml"
    study.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in written.items()))
    return study
