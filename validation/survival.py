"""Bias and coverage of the time-to-event estimators, on designs with known survival curves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from halengine.arrays import Floats
from validation.designs import (
    clinic_covariates,
    clinic_logit,
    clinic_score,
    treatment_logit,
    uniform_covariates,
)
from validation.harness import answers, options, publish, replicate, summarise

TRUTH_ROWS = 400_000

Times = Callable[[Generator, pd.DataFrame, Any], Any]


@dataclass(frozen=True)
class SurvivalDesign:
    """Draws of the event's and of censoring's time, given the covariates `W` and the arm `a`."""

    rows: int
    horizon: float
    event: Times
    censoring: Times
    covariates: Callable[[Generator, int], pd.DataFrame] = uniform_covariates
    logit: Callable[[pd.DataFrame], Any] = treatment_logit
    clustered: bool = False
    """Sites of ten share a frailty and a response. The chance of being sampled rises with W1."""

    def draw(self, seed: int, rows: int | None = None) -> tuple[pd.DataFrame, dict[str, Any]]:
        """A sample, and the keys of `analyze` that describe it."""
        rng, n = np.random.default_rng([seed, 7]), rows or self.rows
        W = self.covariates(rng, n)
        a = (rng.random(n) < expit(np.asarray(self.logit(W), dtype=float))).astype(int)
        event, censoring = self._event_times(rng, W, a), np.asarray(self.censoring(rng, W, a))
        frame = W.assign(A=a, time=np.minimum(event, censoring), status=(event <= censoring) * 1)
        outcome = {"time": "time", "status": "status", "event": 1, "horizon": self.horizon}
        keys = {"treatment": "A", "outcome": outcome, "covariates": list(W.columns)}
        if not self.clustered:
            return frame, keys
        chance = expit(1 + 1.5 * W.W1)
        frame = frame.assign(site=np.arange(n) // 10, weight=1 / chance)[rng.random(n) < chance]
        return frame, keys | {"cluster": "site", "weights": "weight"}

    def _event_times(self, rng: Generator, W: pd.DataFrame, a: Any) -> Floats:
        times = np.asarray(self.event(rng, W, a), dtype=float)
        if not self.clustered:
            return times
        level, response = rng.normal(size=(2, len(W) // 10 + 1))[:, np.arange(len(W)) // 10]
        return times * np.exp(0.4 * level + 0.5 * a * response)

    @cached_property
    def potential_times(self) -> Floats:
        """Sorted event times under control and under treatment, from common random numbers."""
        W = self.covariates(np.random.default_rng(0), TRUTH_ROWS)
        return np.sort([self._event_times(np.random.default_rng(1), W, a) for a in (0, 1)])

    def true_survival(self, arm: int, times: Any) -> Floats:
        return 1 - np.searchsorted(self.potential_times[arm], times, side="right") / TRUTH_ROWS

    @cached_property
    def truth(self) -> dict[str, float]:
        risks = [1 - float(self.true_survival(arm, self.horizon)) for arm in (0, 1)]
        means = np.minimum(self.potential_times, self.horizon).mean(axis=1)
        return {"ate": risks[1] - risks[0], "risk_ratio": risks[1] / risks[0], "rmst": means[1] - means[0]}


def first_visit(rng: Generator, logit: Any, trend: float = 0.0) -> Floats:
    """The first of six visits at which something happens, or 7."""
    visits = np.arange(1, 7)
    happens = rng.random((len(logit), 6)) < expit(np.asarray(logit)[:, None] + trend * visits)
    return np.where(happens.any(axis=1), happens.argmax(axis=1) + 1.0, 7.0)


def weibull(rng: Generator, scale: float, shape: Any, log_hazard_ratio: Any) -> Any:
    return scale * (rng.exponential(size=len(log_hazard_ratio)) * np.exp(-log_hazard_ratio)) ** (1 / shape)


def _crossing(rng: Generator, W: pd.DataFrame, a: Any) -> Any:
    """Treatment harms early and helps late."""
    return weibull(rng, 700, 1.6 - 0.8 * a, W.W1 + 0.7 * np.sin(np.pi * W.W2) + np.abs(W.W3) - 0.5 * a)


def _dropout(rng: Generator, W: pd.DataFrame, a: Any) -> Any:
    """The sickest leave soonest, above all when treated."""
    return weibull(rng, 1500, 1.0, (0.6 + 0.6 * a) * W.W1 + 0.5 * np.sin(np.pi * W.W2) + 0.4 * a)


def _clinic_censoring(rng: Generator, W: pd.DataFrame, a: Any) -> Any:
    """Staggered entry with a common closing date, and dropout that follows illness."""
    lost = weibull(rng, 5000, 1.0, 0.4 * clinic_score(W) + 0.3 * a)
    return np.ceil(np.minimum(lost, rng.uniform(400, 1800, len(W))))


DESIGNS = {
    "six visits": SurvivalDesign(
        500,
        6,
        lambda rng, W, a: first_visit(rng, -2.6 - 0.6 * a + 0.8 * W.W1 + np.abs(W.W3), 0.1),
        lambda rng, W, a: np.minimum(first_visit(rng, -2.6 + 0.9 * W.W1 + 0.4 * a), 6),
    ),
    "crossing hazards": SurvivalDesign(1000, 600, _crossing, _dropout),
    "clinic": SurvivalDesign(
        1000,
        730,
        lambda rng, W, a: np.ceil(weibull(rng, 3000, 1.2, 0.6 * clinic_score(W) - 0.4 * a)),
        _clinic_censoring,
        clinic_covariates,
        clinic_logit,
    ),
    "weights and clusters": SurvivalDesign(800, 600, _crossing, _dropout, clustered=True),
}


def run(name: str, seed: int, **settings: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One sample's estimates, with ratios on the log scale, and how each arm's curve fared."""
    design = DESIGNS[name]
    frame, keys = design.draw(seed)
    analyses = [
        {"name": "curves"},
        *({"estimand": estimand, "at": design.horizon} for estimand in ("risk_ratio", "rmst")),
        {"estimator": "unadjusted", "at": design.horizon},
    ]
    results = answers(frame, analyses=analyses, **keys, **settings)
    estimates = pd.concat([tables["estimates"] for tables in results.values()], ignore_index=True)
    estimates = estimates.assign(design=name, truth=estimates.estimand.map(design.truth))
    ratios, figures = estimates.estimand == "risk_ratio", ["truth", "estimate", "lower", "upper"]
    estimates.loc[ratios, figures] = np.log(estimates.loc[ratios, figures])
    curves = [
        {"design": name, "arm": arm, **judge_curve(curve, design.true_survival(int(str(arm)), curve.x))}
        for arm, curve in results["curves"]["curves"].query("x > 0").groupby("contrast")
    ]
    return estimates, pd.DataFrame(curves)


def judge_curve(curve: pd.DataFrame, truth: Floats) -> dict[str, float]:
    return {
        "pointwise_coverage": ((curve.lower <= truth) & (truth <= curve.upper)).mean(),
        "pointwise_width": (curve.upper - curve.lower).mean(),
        "band_coverage": float(((curve.band_lower <= truth) & (truth <= curve.band_upper)).all()),
        "band_width": (curve.band_upper - curve.band_lower).mean(),
    }


def simulate(name: str, runs: int, jobs: int = 1, **settings: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The summaries of the estimates and of the curves."""
    estimates, curves = zip(*replicate(partial(run, name, **settings), range(runs), jobs), strict=True)
    by_arm = pd.concat(curves).groupby(["design", "arm"])
    errors = by_arm[["pointwise_coverage", "band_coverage"]].sem().add_suffix("_mcse")
    summary = summarise(pd.concat(estimates), ["design", "estimator", "estimand"])
    return summary.drop(columns=["mse", "mse_mcse", "width_mcse"]), by_arm.mean().join(errors).reset_index()


def main() -> None:
    given = options(__doc__, runs=2000)
    runs = dict.fromkeys(DESIGNS, given.runs // 6) | {"six visits": given.runs}
    estimates, curves = zip(*(simulate(name, runs[name], given.jobs) for name in DESIGNS), strict=True)
    publish("validation/survival.md", "estimates", pd.concat(estimates))
    publish("validation/survival.md", "curves", pd.concat(curves))


if __name__ == "__main__":
    main()
