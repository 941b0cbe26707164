"""A small and untidy CDM, ways to store it, and its cohort worked out one person at a time."""

from collections import defaultdict

import duckdb
import numpy as np
import pandas as pd

from halengine.ingest import read_source
from halengine.spec.sources import StudyFile

NEW, OLD, BLEED, RASH, CLASS, ORGAN = 10, 20, 30, 40, 1, 50
PARENTS = {10: 1, 11: 10, 12: 10, 20: 1, 21: 20, 25: 1, 31: 30, 32: 30, 51: 50, 52: 50}
DOMAINS = dict.fromkeys([1, 10, 11, 12, 20, 21, 25], "Drug") | {
    60: "Procedure",
    70: "Visit",
    80: "Measurement",
}
DOMAINS |= dict.fromkeys([30, 31, 32, 40, 50, 51, 52, 99], "Condition")
DESIGN = {
    "arms": {"new": {"concepts": [NEW], "exclude": [12]}, "old": [OLD]},
    "outcomes": {"bleed": [BLEED], "rash": [RASH]},
    "washout": 100,
}
KEYS = {
    "id": "person_id",
    "treatment": {"column": "arm", "treated": "new", "control": "old"},
    "outcome": {"time": "bleed_days", "status": "bleed", "event": 1, "competing": 2, "horizon": 200},
    "negative_control": {"time": "rash_days", "status": "rash", "event": 1, "competing": 2, "horizon": 200},
    "covariates": ["age", "sex", "index_year"],
}
START = pd.Timestamp("2019-06-01")
DATED = {
    "drug_exposure": ("drug_concept_id", "drug_exposure_start_date"),
    "condition_occurrence": ("condition_concept_id", "condition_start_date"),
    "procedure_occurrence": ("procedure_concept_id", "procedure_date"),
}


def date(days):
    return START + pd.to_timedelta(days, unit="D")


def lineage(concept):
    return [concept, *(lineage(PARENTS[concept]) if concept in PARENTS else [])]


def records(table, people, concepts, days):
    concept, day = DATED[table]
    return pd.DataFrame({"person_id": people, concept: concepts, day: date(days)})


def untidy_cdm(seed=0, size=300):
    """Days are near multiples of ten, so that ties and boundaries are common. Some ids are in no person."""
    rng, ids = np.random.default_rng(seed), np.arange(size) + 2**53

    def days(low, high, count):
        return rng.integers(low // 10, high // 10, count) * 10 + rng.choice([0, 0, 0, 1], count)

    def drawn(table, count, concepts, low=0):
        return records(table, rng.choice(ids, count), rng.choice(concepts, count), days(low, 700, count))

    drugs = drawn("drug_exposure", 5 * size, [10, 11, 12, 21, 21, 25], low=150)
    supply = rng.choice([1, 10, 30, 90], len(drugs))
    ends = drugs["drug_exposure_start_date"] + pd.to_timedelta(supply - 1, unit="D")
    watched, first = np.append(ids, rng.choice(ids, size // 3)), days(0, 200, size + size // 3)
    return {
        "person": pd.DataFrame(
            {
                "person_id": ids,
                "gender_concept_id": rng.choice([8507, 8532], size),
                "year_of_birth": rng.integers(1940, 1980, size),
            }
        )[6:],
        "observation_period": pd.DataFrame(
            {
                "person_id": watched,
                "observation_period_start_date": date(first),
                "observation_period_end_date": date(first + days(100, 800, len(first))),
            }
        ),
        "drug_exposure": drugs.assign(
            drug_exposure_end_date=ends.mask(rng.random(len(drugs)) < 0.3), days_supply=supply
        ),
        "condition_occurrence": drawn("condition_occurrence", 6 * size, [0, 31, 40, 51, 51, 52, 52, 52]),
        "procedure_occurrence": drawn("procedure_occurrence", size, [60]),
        "death": pd.DataFrame({"person_id": ids[::5], "death_date": date(days(100, 700, len(ids[::5])))}),
        "concept": pd.DataFrame(
            [(own, f'Thing "{own}", é', domain) for own, domain in DOMAINS.items()],
            columns=["concept_id", "concept_name", "domain_id"],
        ),
        "concept_ancestor": pd.DataFrame(
            [(above, own) for own in DOMAINS for above in lineage(own)[own % 2 :]],
            columns=["ancestor_concept_id", "descendant_concept_id"],
        ),
    }


def stored(cdm, folder, form="parquet"):
    """The source's keys. As exports often are, text files are in capitals."""
    if form == "duckdb":
        with duckdb.connect(folder / "cdm.duckdb") as connection:
            connection.execute("CREATE SCHEMA claims")
            for name, table in cdm.items():
                connection.from_df(table).create(f"claims.{name}")
        return {"path": "cdm.duckdb", "schema": "claims"}
    home = folder / "site's cdm [1]"
    home.mkdir(exist_ok=True)
    for name, table in cdm.items():
        if form == "parquet":
            table.to_parquet(home / f"{name}.parquet", index=False)
        else:
            options = {"sep": "\t" if name.startswith("concept") else ",", "encoding": "utf-8-sig"}
            table.rename(columns=str.upper).to_csv(home / f"{name.upper()}.csv", index=False, **options)
    return {"path": home.name}


def study_of(place, keys=(), **design):
    return StudyFile.parse(KEYS | dict(keys) | {"sources": {"claims": place | {"omop": DESIGN | design}}})


def snapshot(folder, place, keys=(), **design):
    return read_source(study_of(place, keys, **design), "claims", folder)


def one_by_one(cdm, on_treatment=False):
    """By person: a word of the reason for exclusion, or else the arm, age, endings and codes."""

    filed = defaultdict(list)
    for table in cdm:
        for person, *cells in cdm[table].itertuples(index=False):
            filed[table, person] += [[(c - START).days if isinstance(c, pd.Timestamp) else c for c in cells]]

    def rows(table, person):
        return filed[table, person]

    arms, found = {10: "new", 11: "new", 21: "old"}, {}
    for person in sorted(set(cdm["drug_exposure"]["person_id"])):
        doses = [
            (day, arms[drug], supply)
            for drug, day, _, supply in rows("drug_exposure", person)
            if drug in arms
        ]
        if not doses:
            continue
        index, arm, _ = min(doses)
        seen = {day for first, last in rows("observation_period", person) for day in range(first, last + 1)}
        died = min([day for (day,) in rows("death", person)], default=np.inf)
        history = [row[:2] for table in DATED for row in rows(table, person)]
        failed = {
            "person table": not rows("person", person),
            "alone": any(day == index and other != arm for day, other, _ in doses),
            "under observation": index not in seen,
            "alive": died < index,
            "100 days": not seen.issuperset(range(index - 100, index)),
            "no bleed": any(BLEED in lineage(concept) and day <= index for concept, day in history),
        }
        if any(failed.values()):
            found[person] = next(reason for reason in failed if failed[reason])
            continue
        supplied = {day + k for day, own, supply in doses if own == arm for k in range(supply)}
        switched = min([day for day, own, _ in doses if own != arm], default=np.inf)
        end = index
        while end + 1 in seen and not (
            on_treatment and (end == switched or supplied.isdisjoint(range(end - 29, end + 2)))
        ):
            end += 1
        endings = []
        for outcome in (BLEED, RASH):
            events = [(day, 1) for concept, day in history if outcome in lineage(concept) and day > index]
            day, status = min([*events, (died, 2), (end, 3)])
            endings += [status % 3, day - index]
        codes = {
            f"{above}@{window}"
            for concept, day in history
            for window in (30, 365)
            for above in lineage(concept)
            if index - window <= day < index and not {0, NEW, OLD} & set(lineage(concept))
        }
        age = date(index).year - rows("person", person)[0][1]
        found[person] = [arm, age, *endings, "\t".join(sorted(codes))]
    return found
