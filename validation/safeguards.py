"""What each safeguard buys: it is switched off in turn, on designs that none of them was tuned to."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from halengine.arrays import Tables
from halengine.store.base import MemoryStore
from validation.designs import Design
from validation.fusion_designs import FusionDesign
from validation.harness import answers, options, publish, replicate
from validation.survival import SurvivalDesign, weibull

MISS_PENALTY = 2 / 0.05
"""The interval score is the width, plus this times the distance by which the truth is missed."""


def laboratory(rng: Generator, n: int, shift: float = 0.0) -> pd.DataFrame:
    """Three correlated normal values, a skewed one and a flag."""
    normal = 0.6 * rng.normal(size=(n, 1)) + 0.8 * rng.normal(size=(n, 3)) + shift * np.array([1, -1, 0])
    return pd.DataFrame(normal, columns=["u", "v", "w"]).assign(
        s=rng.gamma(2, 0.5, n), f=(rng.random(n) < 0.3) * 1.0
    )


def _heavy_tailed(rng: Generator, n: int, shift: float) -> pd.DataFrame:
    """With a cost, which is log-normal and does not bear on the outcome."""
    return laboratory(rng, n, shift).assign(cost=rng.lognormal(-shift, 1.8, n))


def _logit(W: pd.DataFrame) -> Any:
    return 0.5 * W.u - 0.4 * W.v + 0.5 * (W.s - 1) + 0.6 * W.f - 0.3


def _score(W: pd.DataFrame) -> Any:
    return 0.8 * W.u + 0.4 * np.maximum(W.v, 0) - 0.3 * W.w + np.sqrt(W.s) + 0.7 * W.f - 1.3


def _mean(W: pd.DataFrame, a: Any) -> Any:
    return 1.3 * _score(W) + a * (0.6 + 0.3 * W.v)


DESIGNS: dict[str, Any] = {
    "120 rows": Design(120, laboratory, _logit, _mean),
    "weak overlap": Design(400, laboratory, lambda W: 2.8 * _logit(W), _mean),
    "few treated, gaps": Design(
        400, laboratory, lambda W: 1.3 * _logit(W) - 1.5, _mean, observed=lambda W, a: expit(1.2 - 0.7 * W.u)
    ),
    "rare event": Design(400, laboratory, _logit, lambda W, a: expit(0.7 * _score(W) - 3.7 + 0.5 * a), True),
    "time to event": SurvivalDesign(
        300,
        5,
        lambda rng, W, a: np.ceil(weibull(rng, 10, 1.2, 0.7 * _score(W) - 0.4 * a)),
        lambda rng, W, a: np.ceil(weibull(rng, 14, 1.0, 0.4 * W.u + 0.3 * a)),
        laboratory,
        lambda W: 2.2 * _logit(W),
    ),
    "small registry": FusionDesign(
        trial_rows=150,
        external_rows=200,
        covariates=laboratory,
        external_covariates=partial(laboratory, shift=0.5),
        logit=_logit,
        prognosis=lambda W: 1.3 * _score(W),
        effect=lambda W: 0.6 + 0.3 * W.v,
        distortion=lambda W: W.u,
        large_bias=lambda W: 1 + W.v,
    ),
}
DESIGNS["heavy-tailed registry"] = replace(
    DESIGNS["small registry"],
    trial_rows=100,
    external_rows=600,
    covariates=partial(_heavy_tailed, shift=0.0),
    external_covariates=partial(_heavy_tailed, shift=0.5),
)


@dataclass(frozen=True)
class Switch:
    """How to do without a safeguard: other keys for the analysis, or other values in the engine."""

    keys: dict[str, Any] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    refits: tuple[str, ...] = ()
    """The starts of the names of the fits that it changes."""


_TRANSPORT = "halengine.estimation.borrowing.transport"
OF_ESTIMATES = {
    "truncation": Switch({"truncation": 1e-6}),
    "relaxed outcome fit": Switch(
        values={"halengine.nuisance.regressions.HalFit": type(None)}, refits=("outcome", "event")
    ),
}
OF_TRANSPORT = {
    "transport's ridge": Switch(values={f"{_TRANSPORT}.RIDGE_ROWS": 1e-9}),
    "transport's slopes": Switch(values={f"{_TRANSPORT}.RIDGE_ROWS": 1e12}),
    "transport's leverage": Switch(values={f"{_TRANSPORT}.LEAST_UNLEVERAGED": 1.0}),
    "transport's cap": Switch(values={f"{_TRANSPORT}.LEAST_CAP": 1e12}),
}
VARIANCE_PARTS = {"floor": "variance floor", "splits": "variance between splits", "few_events": "few events"}


class Fits(MemoryStore):
    """A store from which the fits can be taken, without the analyses that were made of them."""

    def __init__(self) -> None:
        super().__init__()
        self.fits: dict[str, Tables] = {}

    def write(self, key: str, stage: str, tables: Tables) -> None:
        super().write(key, stage, tables)
        if stage == "nuisance":
            self.fits[key] = tables

    def without(self, switch: Switch) -> MemoryStore:
        store = MemoryStore()
        for key, tables in self.fits.items():
            if not tables["fits"]["fit"].iloc[0].startswith(switch.refits):
                store.write(key, "nuisance", tables)
        return store


@cache
def truth(name: str) -> float:
    known = DESIGNS[name].truth
    return known if isinstance(known, float) else known["ate"]


def intervals(name: str, seed: int) -> Iterator[tuple[str, float, float]]:
    """The estimate and the reach of its interval: by default, and without each safeguard."""
    (data, keys), store = DESIGNS[name].draw(seed), Fits()
    fused = "trial" in keys

    def run(switch: Switch, store: MemoryStore) -> tuple[Tables, float, float]:
        with ExitStack() as patches:
            for place, value in switch.values.items():
                patches.enter_context(patch(place, value))
            (tables,) = answers(
                data, store, **keys, seed=seed, analyses=[{"role": "secondary", **switch.keys}]
            ).values()
        row = tables["external_bias" if fused else "estimates"].iloc[0]
        return tables, row.estimate, (row.upper - row.lower) / 2

    tables, estimate, reach = run(Switch(), store)
    yield "nothing", estimate, reach
    parts = tables["variance"].set_index("part")["variance"]
    for part in () if fused else VARIANCE_PARTS:
        yield VARIANCE_PARTS[part], estimate, reach * np.sqrt(1 - parts.get(part, 0.0) / parts.sum())
    for label, switch in (OF_TRANSPORT if fused else OF_ESTIMATES).items():
        yield label, *run(switch, store.without(switch))[1:]


def one_run(name: str, seed: int) -> list[tuple[str, float, float]]:
    return list(intervals(name, seed))


def table(name: str, runs: int, jobs: int) -> pd.DataFrame:
    """Changes are paired with the default on the same samples."""
    rows = [
        (seed, *row)
        for seed, run in enumerate(replicate(partial(one_run, name), range(runs), jobs))
        for row in run
    ]
    found = pd.DataFrame(rows, columns=["seed", "without", "estimate", "reach"]).set_index(
        ["without", "seed"]
    )
    error, reach = (
        (found["estimate"] - truth(name)).unstack(0, sort=False),
        found["reach"].unstack(0, sort=False),
    )
    score = 2 * reach + MISS_PENALTY * np.maximum(error.abs() - reach, 0)
    change = score.sub(score["nothing"], axis=0) / score["nothing"].mean()
    summary = {
        "design": name,
        "runs": runs,
        "coverage": (error.abs() <= reach).mean(),
        "bias/sd": error.mean() / error["nothing"].std(),
        "width": reach.mean() / reach["nothing"].mean(),
        "rmse": np.sqrt((error**2).mean() / (error["nothing"] ** 2).mean()),
        "interval_score": 1 + change.mean(),
        "interval_score_mcse": change.sem(),
    }
    shown = pd.DataFrame(summary).reset_index()
    touched = (shown["without"] == "nothing") | (shown["interval_score_mcse"] > 0)
    return shown[touched][["design", *shown.columns.drop("design")]]


def main() -> None:
    given = options(__doc__, runs=1000)
    publish(
        "validation/safeguards.md",
        "safeguards",
        pd.concat([table(name, given.runs, given.jobs) for name in DESIGNS]),
    )


if __name__ == "__main__":
    main()
