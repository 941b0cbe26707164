"""Small simulated studies of every kind. Each is fitted once, however many tests read it."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

import halengine
from halengine.refresh.describe import describe_look
from halengine.refresh.history import refresh_tables
from halengine.refresh.look import Look

HAL = dict.fromkeys(["outcome", "propensity", "missingness"], "hal")
QUICK = {"folds": 3, "repeats": 1, "learners": dict.fromkeys(HAL, "linear")}
TIMED = {"time": "days", "status": "status", "event": 1, "horizon": 360, "units": "days"}
SEXES = {"label": "sex at birth", 0: "male", 1: "female"}
HOSTILE = {
    "arm": '<img src=x onerror="document.title=1">',
    "control": "=1+1 & $a$ </svg>",
    "outcome": "</title><script>document.title=2</script>",
    "covariate": "{{ 7*7 }} <b>x</b> \x0b年齢",
    "level": "@SUM(A1)<i>",
    "name": '"><style>*{display:none}</style>',
    "long": "an_uncommonly_long_column_name_that_never_breaks_" * 3,
}


def people(n=400, seed=0, randomised=False):
    generator = np.random.default_rng(seed)
    age, sex = generator.uniform(30, 80, n), generator.integers(0, 2, n)
    treated = generator.random(n) < (0.5 if randomised else 1 / (1 + np.exp((55 - age) / 15)))
    time = generator.exponential(300 + 200 * treated)
    censoring = generator.exponential(1500, n)
    return pd.DataFrame(
        {
            "id": np.arange(n) + 90_417_000,
            "age": age,
            "sex": sex,
            "site": generator.choice(["North", "South", "West"], n),
            "arm": np.where(treated, "Drug", "Placebo"),
            "mg": age / 5 + generator.normal(10, 4, n),
            "weight": age / 10 - 2 * treated + generator.normal(size=n),
            "died": (generator.random(n) < 0.5 - 0.25 * treated).astype(int),
            "height": generator.normal(170, 8, n),
            "days": np.ceil(np.minimum(time, censoring)),
            "status": (time <= censoring).astype(int),
        }
    )


def run(data, **keys):
    usual = {
        "treatment": {"column": "arm", "treated": "Drug", "control": "Placebo"},
        "outcome": {"column": "weight", "units": "kg"},
        "covariates": ["age", "sex", "site"],
    }
    return halengine.analyze(data, **usual | QUICK | keys)


@cache
def simple():
    return run(people(), learners=HAL)


@cache
def varied():
    """Several outcomes and estimands, gaps, subgroups, a negative control, and a number with no interval."""
    data = people()
    data.loc[::9, "weight"] = data.loc[::13, "age"] = np.nan
    analyses = [
        {"name": "risk", "outcome": "died", "estimand": "risk_ratio", "causal_gap": [-0.1, 0.1]},
        {"name": "odds", "outcome": "died", "estimand": "odds_ratio", "role": "primary"},
        {"name": "difference", "outcome": "died", "role": "primary"},
        {"name": "risks", "outcome": "died", "estimand": "arm_means", "role": "primary", "alpha": 0.1},
        {"name": "by_sex", "outcome": "weight", "by": "sex"},
        {"name": "treated", "outcome": "weight", "estimand": "att"},
        {"name": "plug_in", "outcome": "weight", "estimator": "gcomp"},
        {"name": "resampled", "outcome": "weight", "interval": "bootstrap", "resamples": 50, "learners": HAL},
        {"name": "stacked", "outcome": "weight", "learners": {"outcome": ["hal", "mean"]}},
    ]
    return run(data, outcome=["died", "weight"], negative_control="height", analyses=analyses)


@cache
def unsupported():
    data = people()
    analyses = [{}, {"estimand": "cate", "by": "sex"}]
    return run(data.assign(arm=np.where(data["age"] > 55, "Drug", "Placebo")), analyses=analyses)


@cache
def survival():
    data = people(600, randomised=True)
    data.loc[::3, "arm"] = "Other drug"
    hazards = {"estimand": "hazard_ratio", "margin": 1.25, "better": "lower"}
    return run(
        data,
        treatment={
            "column": "arm",
            "treated": ["Drug", "Other drug"],
            "control": "Placebo",
            "strata": "site",
        },
        outcome=TIMED | {"name": "relapse", "horizon": 300},
        covariates=["age"],
        testing="holm",
        analyses=[hazards, {}, {"estimand": "rmst"}, {"population": "treated"}],
    )


@cache
def competing():
    """In the study's own words, and beside its target trial."""
    data = people(600)
    data.loc[(data["status"] == 1) & (data.index % 3 == 0), "status"] = 2
    return run(
        data.assign(arm=(data["arm"] == "Drug") * 1),
        treatment="arm",
        outcome=TIMED | {"competing": 2},
        analyses=[{"estimand": "rmst"}, {}, {"by": "sex"}],
        labels={"arm": {0: "aspirin", 1: "warfarin"}, "status": {1: "stroke", 2: "death"}, "sex": SEXES},
        protocol={"time_zero": "The first prescription", "target_trial": {"time_zero": "Randomisation"}},
    )


@cache
def single_arm():
    sources = {
        name: people(200, seed).query("arm == 'Placebo'") for seed, name in enumerate(["east", "west"])
    }
    return run(
        sources | {"phase2": people(200, 2).query("arm == 'Drug'")}, trial="phase2", design="single_arm"
    )


@cache
def carried():
    """A rate in a target population, an outcome too rare to estimate, and a biased negative control."""
    data, generator = people(randomised=True), np.random.default_rng(0)
    data["years"], data["rare"] = generator.uniform(0.5, 2, len(data)), (data.index == 3) * 1
    data["attacks"] = generator.poisson(data["years"] * np.where(data["arm"] == "Drug", 1, 2))
    return run(
        {"rct": data, "census": people(seed=1)[["age", "sex", "site"]]},
        trial="rct",
        target="census",
        outcome=[{"column": "attacks", "exposure": "years", "units": "years"}, "rare"],
        negative_control={"column": "died", "margin": 1.25},
        analyses=[{"estimand": "rate_ratio", "outcome": "attacks"}, {"outcome": "rare"}],
    )


@cache
def effects():
    return run(people(), analyses=[{"estimand": "cate", "by": by} for by in ("age", ["age", "sex"], "site")])


@cache
def dose():
    return run(
        people(),
        treatment={"column": "mg", "type": "dose", "units": "mg"},
        covariates=["age", "sex"],
        analyses=[{}, {"by": "sex"}],
    )


@cache
def fused():
    analyses = [
        {"name": "selected", "borrowing": "atmle_select", "assume": "bias_absent_or_large"},
        {"name": "protected"},
        {"name": "bounded", "borrowing": "bounded", "bias_bound": 0.2},
    ]
    trial, registry = people(200, 1, randomised=True), people()
    # The registry's outcomes are all too high, and the trial's effect is too small to stand without them.
    trial["weight"] += 1.87 * (trial["arm"] == "Drug")
    registry["weight"] += 1 + 1.5 * (registry["arm"] == "Drug")
    labels = {"registry": {"label": "the registry", "Placebo": "usual care"}}
    return run({"rct": trial, "registry": registry}, trial="rct", analyses=analyses, labels=labels)


@cache
def hostile():
    data = people().assign(**{HOSTILE["long"]: lambda frame: frame["sex"]})
    data["arm"] = data["arm"].map({"Drug": HOSTILE["arm"], "Placebo": HOSTILE["control"]})
    data["site"] = data["site"].replace("North", HOSTILE["level"])
    return run(
        data.rename(columns={"age": HOSTILE["covariate"], "weight": HOSTILE["outcome"]}),
        name=HOSTILE["name"],
        treatment={"column": "arm", "treated": HOSTILE["arm"], "control": HOSTILE["control"]},
        outcome={"column": HOSTILE["outcome"], "units": HOSTILE["level"]},
        covariates=[HOSTILE["covariate"], "site", HOSTILE["long"]],
        analyses=[{"name": HOSTILE["name"]}, {"estimand": "cate", "by": HOSTILE["covariate"]}],
        labels={"site": {"label": HOSTILE["name"], "South": HOSTILE["arm"]}},
        protocol={"title": HOSTILE["outcome"], "population": HOSTILE["arm"]},
    )


@cache
def refreshed():
    """Four looks at growing data, the first too early for a confidence sequence."""
    data, manifests = people(600), []
    changes = {"source": "data", "before": 450, "after": 600, "added": 150, "removed": 0, "revised": np.nan}
    drift = {"kind": "covariate", "name": "age", "level": "", "before": 54.0, "after": 55.0}
    for number, rows in enumerate((150, 300, 450, 600), 1):
        results = run(data[:rows], covariates=["age"])
        look = Look({"ate_cv_tmle": 750}, number=number, previous=manifests[0] if manifests else None)
        if manifests:
            moved = pd.DataFrame([drift | {"difference": 0.07, "new_rows": 0.3}])
            look = replace(look, changes=pd.DataFrame([changes]), drift=moved)
        refresh = describe_look(look, results.tables, f"2027-0{number}-01T06:00:00+00:00")
        manifests.insert(0, results.manifest | {"run_id": f"run{number}", "refresh": refresh})
    tables = results.tables | refresh_tables(manifests[0], manifests[1:])
    return replace(results, tables=tables, manifest=manifests[0])


STUDIES = [
    simple,
    varied,
    unsupported,
    survival,
    competing,
    single_arm,
    carried,
    effects,
    dose,
    fused,
    refreshed,
    hostile,
]
