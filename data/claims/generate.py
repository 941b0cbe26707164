"""Write a small OMOP CDM beside this file. Every person, drug and disease in it is simulated."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

SEED = 2027
LOCAL = 2_000_000_000
"""The CDM keeps the ids above this for a site's own concepts."""
NEW_DRUG, OLD_DRUG, BLEED, FIRST_CONTROL, FIRST_CODE = (LOCAL + k for k in (10, 20, 30, 101, 1000))
CONTROLS = 22
IN_A_GROUP = 10
HAZARD_RATIO = 0.7
KINDS = {
    "Condition": ("condition_occurrence", "condition_start_date"),
    "Drug": ("drug_exposure", "drug_exposure_start_date"),
    "Procedure": ("procedure_occurrence", "procedure_date"),
}


def domain_of(code: np.ndarray) -> np.ndarray:
    """Each group of codes is of one domain, by its place in `KINDS`."""
    return np.array([0, 0, 1, 2])[code // IN_A_GROUP % 4]


def vocabulary(codes: int) -> dict[str, pd.DataFrame]:
    """Rows of id, name, domain and parent."""
    rows = [(BLEED, "Bleeding", "Condition", 0), (BLEED + 1, "Bleeding ulcer", "Condition", BLEED)]
    for drug, name in ((NEW_DRUG, "novarin"), (OLD_DRUG, "veterol")):
        rows += [(drug, name, "Drug", 0), (drug + 1, f"{name} 10 mg tablet", "Drug", drug)]
    rows += [(FIRST_CONTROL + k, f"Unrelated complaint {k + 1}", "Condition", 0) for k in range(CONTROLS)]
    for code, place in enumerate(domain_of(np.arange(codes))):
        domain, (group, within) = list(KINDS)[place], divmod(code, IN_A_GROUP)
        rows += [(FIRST_CODE + codes + group, f"{domain} group {group + 1}", domain, 0)] * (within == 0)
        rows += [(FIRST_CODE + code, f"{domain} {group + 1}.{within}", domain, FIRST_CODE + codes + group)]
    concept = pd.DataFrame(rows, columns=["concept_id", "concept_name", "domain_id", "parent"])
    pairs = [(own, own) for own, *_ in rows] + [(parent, own) for own, *_, parent in rows if parent]
    ancestor = pd.DataFrame(pairs, columns=["ancestor_concept_id", "descendant_concept_id"])
    return {"concept": concept.drop(columns="parent"), "concept_ancestor": ancestor}


def dates(days: np.ndarray) -> np.ndarray:
    return np.datetime64("2015-01-01") + days.astype("timedelta64[D]")


def people(rng: Generator, size: int, codes: int, records: int, first_id: int = 1) -> dict[str, pd.DataFrame]:
    """The tables of `size` people, who have about so many `records` each."""
    ids, index = np.arange(size) + first_id, rng.integers(0, 1461, size)
    start, end = index - rng.integers(200, 1100, size), index + 1 + rng.exponential(1500, size).astype(int)
    age, hidden = rng.integers(40, 86, size), rng.normal(size=size)

    who = np.repeat(np.arange(size), rng.poisson(records * rng.gamma(6, 1 / 6, size)))
    code = (codes * rng.random(len(who)) ** 2).astype(int)
    day = rng.integers(start[who], np.minimum(end, index + 365)[who] + 1)
    lately = (day < index[who]) & (day >= index[who] - 365) & (code % 3 == 0)
    burden = np.bincount(np.unique(who[lately] * codes + code[lately]) // codes, minlength=size)
    illness = (burden - burden.mean()) / burden.std() + (age - 62) / 25
    treated = rng.random(size) < expit(0.5 * illness + 0.4 * hidden)

    def onset(yearly: float, log_ratio: np.ndarray) -> np.ndarray:
        return index + 1 + (rng.exponential(365 / yearly, size) / np.exp(log_ratio)).astype(int)

    death = onset(0.02, 0.5 * illness)
    end = np.minimum(end, death)
    bleed = onset(0.12, 0.5 * illness + 0.3 * hidden + np.log(HAZARD_RATIO) * treated)
    onsets = {BLEED + 1: np.where(rng.random(size) < 0.03, rng.integers(start, index), bleed)}
    for control in range(CONTROLS):
        confounding = rng.uniform(0, 0.4) * illness + rng.normal(0.3, 0.2) * hidden
        onsets[FIRST_CONTROL + control] = onset(rng.uniform(0.04, 0.1), confounding)

    refills = rng.geometric(0.12, size)
    taker = np.repeat(np.arange(size), refills)
    filled = index[taker] + 30 * (np.arange(len(taker)) - np.repeat(refills.cumsum() - refills, refills))
    events = {
        name: [(who[own], FIRST_CODE + code[own], day[own])]
        for place, name in enumerate(KINDS)
        for own in [domain_of(code) == place]
    }
    events["Drug"] += [(taker, np.where(treated, NEW_DRUG, OLD_DRUG)[taker] + 1, filled)]
    events["Condition"] += [(np.arange(size), np.full(size, concept), own) for concept, own in onsets.items()]

    born = pd.DatetimeIndex(dates(index)).year - age
    tables = {
        "person": {
            "person_id": ids,
            "gender_concept_id": rng.choice([8507, 8532], size),
            "year_of_birth": born,
        },
        "observation_period": {
            "person_id": ids,
            "observation_period_start_date": dates(start),
            "observation_period_end_date": dates(end),
        },
        "death": {"person_id": ids[death == end], "death_date": dates(death[death == end])},
    }
    for domain, (table, date) in KINDS.items():
        person, concept, when = map(np.concatenate, zip(*events[domain], strict=True))
        seen = np.flatnonzero(when <= end[person])
        seen = seen[np.argsort(person[seen], kind="stable")]
        tables[table] = {
            "person_id": ids[person[seen]],
            f"{domain.lower()}_concept_id": concept[seen],
            date: dates(when[seen]),
        }
    tables["drug_exposure"]["drug_exposure_end_date"] = (
        tables["drug_exposure"]["drug_exposure_start_date"] + 29
    )
    return {name: pd.DataFrame(columns) for name, columns in tables.items()}


def write(table: pd.DataFrame, path: Path) -> None:
    days = dict.fromkeys(table.select_dtypes("datetime"), "date32[pyarrow]")
    table.astype(days).to_parquet(path, index=False, compression="zstd")


if __name__ == "__main__":
    for name, table in (vocabulary(120) | people(np.random.default_rng(SEED), 4000, 120, 20)).items():
        write(table, Path(__file__).with_name(f"{name}.parquet"))
