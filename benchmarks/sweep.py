"""Every kind of study through the library and the command line, at three sizes."""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import halengine
from benchmarks.flow import HALENGINE, python
from benchmarks.measure import cost
from flows.runtime import private_server
from validation.harness import publish

SIZES = (300, 3000, 30_000)
COMMON = {
    "treatment": "treated",
    "outcome": "score",
    "covariates": ["age", "weight", "marker", "smoker", "region"],
}
STUDIES: dict[str, dict[str, Any]] = {
    "continuous": {},
    "binary, subgroups": {"outcome": "relapse", "analyses": [{"estimand": "risk_ratio", "by": "smoker"}]},
    "effect by age": {"analyses": [{"estimand": "cate", "by": "age"}]},
    "dose-response": {"treatment": {"column": "dose", "type": "dose"}},
    "time to event": {"outcome": {"time": "days", "status": "died", "event": 1, "horizon": 365}},
    "fusion": {"trial": "trial"},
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
    )


def toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + " }"
    return "[" + ", ".join(map(toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


def measure(name: str, rows: int, folder: Path, env: dict[str, str]) -> dict[str, object]:
    keys, frames = COMMON | STUDIES[name], {"cohort": patients(rows, 1)}
    if "trial" in keys:
        frames["trial"] = patients(300, 2, randomised=True)
    for source, frame in frames.items():
        frame.to_csv(folder / f"{source}.csv", index=False)
    written = keys | {"sources": {source: {"path": f"{source}.csv"} for source in frames}}
    study, store = folder / "study.toml", ("--store", folder / "store")
    study.write_text("".join(f"{key} = {toml(value)}\n" for key, value in written.items()))

    def library() -> halengine.Results:
        return halengine.analyze(frames, store=folder / "cache", **keys)

    def command(*arguments: object) -> float:
        return cost(lambda: python(HALENGINE, *arguments, env=env)).cpu_seconds

    costs = {"analyze": cost(library).cpu_seconds, "again": cost(library).cpu_seconds}
    results = library()
    costs["report"] = cost(lambda: results.report(folder / "report.html")).cpu_seconds
    costs["run"] = command("run", study, "--out", folder / "out", *store)
    if not STUDIES[name]:
        costs["check"] = command("check", study)
        costs["query"] = command("query", "select * from estimates", *store)
    return {"study": name, "rows": f"{rows:,}", **costs}


def main() -> None:
    halengine.analyze(patients(300, 0), **COMMON | {"outcome": ["score", "relapse"]})  # loads the kernels
    with tempfile.TemporaryDirectory() as root, private_server(Path(root, "prefect")) as variables:
        env = os.environ | variables | {"PREFECT_HOME": f"{root}/prefect"}
        sizes = [int(size) for size in sys.argv[1:]] or SIZES
        rows = [
            measure(name, size, Path(tempfile.mkdtemp(dir=root)), env) for name in STUDIES for size in sizes
        ]
    publish("benchmarks/README.md", "sweep", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
