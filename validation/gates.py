"""How often an ordinary refresh is held, and how often a faulty one is. Nothing is fitted."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from halengine.cohort.build import build_cohort
from halengine.errors import InputError
from halengine.refresh.changes import compare_rows
from halengine.refresh.gates import reasons_to_hold
from halengine.spec.study import Study
from validation.harness import options, publish, replicate

COVARIATES = "age weight score creatinine cost admissions stage smoker month year beds site"
DEATH = {"time": "days", "status": "died", "event": 1, "horizon": 60}
STUDY = {"treatment": "arm", "outcome": ["sbp", "change", DEATH], "covariates": COVARIATES.split()}
MONTH = 30

ORDINARY = {
    "growth alone": {},
    "means drift by 0.3 SD": {"shift": 0.3},
    "means drift by 0.3 SD, spreads by 20%": {"shift": 0.3, "spread": 1.2},
    "the same, with no id": {"shift": 0.3, "spread": 1.2, "has_id": False},
    "means drift by 0.5 SD": {"shift": 0.5},
}
FAULTS: dict[str, Callable[[pd.DataFrame], pd.DataFrame]] = {
    "blood pressure in kPa": lambda new: new.assign(sbp=new["sbp"] / 7.5),
    "weight in pounds": lambda new: new.assign(weight=new["weight"] * 2.205),
    "weight in pounds, in 30% of new rows": lambda new: new.assign(
        weight=new["weight"] * np.where(np.arange(len(new)) % 10 < 3, 2.205, 1)
    ),
    "creatinine in µmol/L": lambda new: new.assign(creatinine=new["creatinine"] * 88.4),
    "weight change in pounds": lambda new: new.assign(change=new["change"] * 2.205),
    "survival in months": lambda new: new.assign(days=new["days"] / MONTH),
}
BATCHES = (1, 5, 30, 300)


def people(
    generator: np.random.Generator, rows: int, months: tuple[int, int], shift: float = 0, spread: float = 1
) -> pd.DataFrame:
    """Those who enter in these months. Every variable drifts, each in a direction of its own."""

    def normal() -> np.ndarray:
        return generator.normal(
            generator.choice([-shift, shift]), generator.choice([1 / spread, spread]), rows
        )

    entry = generator.uniform(*months, rows)
    # A site opens each quarter, and takes a third of that quarter's patients.
    site = np.where(generator.random(rows) < 1 / 3, entry // 3 + 4, generator.integers(4, size=rows))
    return pd.DataFrame(
        {
            "arm": generator.integers(2, size=rows),
            "age": (60 + 12 * normal()).round(),
            "weight": (78 * np.exp(0.2 * normal())).round(1),
            "score": normal(),
            "creatinine": np.exp(0.35 * normal()).round(2),
            "cost": np.where(generator.random(rows) < 0.1, np.nan, 900 * np.exp(normal())),
            "admissions": generator.poisson(np.exp(0.7 * normal())),
            "stage": np.digitize(normal(), [-1, 0, 1]) + 1,
            "smoker": (normal() > 0.8).astype(int),
            "month": entry // 1 + 1,
            "year": 2020 + entry // 12,
            "beds": (200 * np.exp(np.sin(site * 7))).round(),
            "site": [f"site {number:.0f}" for number in site],
            "sbp": (135 + 16 * normal()).round(1),
            "change": 2.5 + 6 * normal() / np.sqrt(generator.chisquare(6, rows) / 6),
            "entry": entry,
            "death": 400 * np.exp(normal()),
        }
    )


def extract(frame: pd.DataFrame, month: int) -> pd.DataFrame:
    """What is known at the end of this month. Weight change is measured a month after entry."""
    followed = (month - frame["entry"]) * MONTH
    return frame.assign(
        days=np.minimum(frame["death"], followed),
        died=(frame["death"] <= followed).astype(int),
        change=frame["change"].where(followed > MONTH),
    )


def is_held(before: pd.DataFrame, after: pd.DataFrame, *, has_id: bool = True) -> bool:
    study = Study.parse(STUDY | {"id": "patient" if has_id else None})
    old, new = (
        build_cohort(study, {"registry": frame.assign(patient=range(len(frame)))})
        for frame in (before, after)
    )
    return bool(reasons_to_hold(study, old, new, compare_rows(old, new), {}))


def ordinary_refresh(seed: int, has_id: bool = True, **drift: float) -> bool | None:
    """From 100 to 5,000 rows, and from one new row to as many again. None if the data are refused."""
    generator = np.random.default_rng(seed)
    rows = int(np.exp(generator.uniform(np.log(100), np.log(5000))))
    added = int(np.exp(generator.uniform(0, np.log(rows))))
    first = int(generator.integers(6, 37))
    second = first + int(np.ceil(first * added / rows))
    old, new = people(generator, rows, (0, first)), people(generator, added, (first, second), **drift)
    try:
        return is_held(extract(old, first), extract(pd.concat([old, new]), second), has_id=has_id)
    except InputError:
        return None


def faulty_refresh(fault: str, added: int, seed: int) -> bool:
    generator = np.random.default_rng(seed)
    old, new = people(generator, 1000, (0, 12)), people(generator, added, (12, 18))
    later = pd.concat([extract(old, 20), FAULTS[fault](extract(new, 20))])
    return is_held(extract(old, 12), later)


def false_holds(runs: int, jobs: int) -> pd.DataFrame:
    rows = []
    for number, (name, keys) in enumerate(ORDINARY.items(), 1):
        results = replicate(
            partial(ordinary_refresh, **keys), range(number * 10**6, number * 10**6 + runs), jobs
        )
        held = [result for result in results if result is not None]
        limit = binomtest(sum(held), len(held), alternative="less").proportion_ci().high
        rows.append({"new_rows": name, "refreshes": len(held), "held": sum(held), "share": np.mean(held)})
        rows[-1]["upper_95%_limit"] = limit
    return pd.DataFrame(rows)


def faults_held(runs: int, jobs: int) -> pd.DataFrame:
    def held(fault: str, added: int) -> str:
        return f"{sum(replicate(partial(faulty_refresh, fault, added), range(runs), jobs))} of {runs}"

    return pd.DataFrame(
        [{"fault": fault} | {f"{added}_new": held(fault, added) for added in BATCHES} for fault in FAULTS]
    )


def main() -> None:
    chosen = options(__doc__, runs=600)
    publish("validation/gates.md", "false holds", false_holds(chosen.runs, chosen.jobs))
    publish("validation/gates.md", "faults", faults_held(chosen.runs // 30, chosen.jobs))


if __name__ == "__main__":
    main()
