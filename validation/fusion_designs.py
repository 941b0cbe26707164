"""A trial with external data, under several kinds of external bias, with known truth."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.optimize import brentq
from scipy.special import expit, gamma, gammainc

from halengine.arrays import Floats
from validation.designs import (
    baseline_mean,
    clinic_covariates,
    clinic_logit,
    clinic_score,
    uniform_covariates,
)

TRUTH_ROWS = 400_000
HORIZON, WEIBULL_SHAPE = 730.0, 1.4

Draw = Callable[[Generator, int], pd.DataFrame]


def _shifted_uniform(rng: Generator, n: int) -> pd.DataFrame:
    return uniform_covariates(rng, n).assign(W1=np.sqrt(1 + 8 * rng.random(n)) - 2)


def _sicker_clinic(rng: Generator, n: int) -> pd.DataFrame:
    W = clinic_covariates(rng, 6 * n)
    chance = expit(-0.5 + 0.05 * (W.age - 60) + 0.5 * np.log(W.marker) + 0.5 * W.diabetes)
    return W[rng.random(len(W)) < chance].head(n).reset_index(drop=True)


@dataclass(frozen=True)
class FusionDesign:
    """The outcome's linear predictor is `prognosis + a * effect`, to which external rows add a bias."""

    std_error: float = 0.125
    """About the trial's standard error: the unit of the small biases, and the bound that is declared."""
    trial_rows: int = 300
    external_rows: int = 1500
    outcome: Literal["continuous", "binary", "risk", "rmst"] = "continuous"
    covariates: Draw = uniform_covariates
    external_covariates: Draw = _shifted_uniform
    logit: Callable[[pd.DataFrame], Any] = lambda W: 0.6 * W.W1 - 0.6 * W.W2
    prognosis: Callable[[pd.DataFrame], Any] = baseline_mean
    effect: Callable[[pd.DataFrame], Any] = lambda W: 0.5 + 0.5 * W.W1
    distortion: Callable[[pd.DataFrame], Any] = lambda W: 0.5 + W.W1 + 1.5 * W.W3**2
    large_bias: Callable[[pd.DataFrame], Any] = lambda W: 0.75 + W.W2
    noise: Callable[[Generator, pd.DataFrame], Any] = lambda rng, W: rng.normal(size=len(W))
    observed: Callable[[pd.DataFrame, Any], Any] | None = None
    probability: float = 0.5
    controls_only: bool = False
    _true_biases: dict[str, float] = field(default_factory=dict, init=False, compare=False)

    def draw(self, seed: int, scenario: str = "none") -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
        """The two sources and the keys of `analyze`. Only external outcomes depend on the scenario."""
        rng = np.random.default_rng([seed, 10])
        W = self.covariates(rng, self.trial_rows)
        a = (rng.random(len(W)) < self.probability).astype(int)
        trial = self._patients(rng, W, a, self._predictor(W, a))
        W = self.external_covariates(rng, self.external_rows)
        a = (rng.random(len(W)) < expit(self.logit(W).to_numpy())).astype(int)
        external = self._patients(rng, W, a, self._predictor(W, a) + self._bias(scenario, W, a))
        # A small trial may lack a level, and external rows that have it would be refused.
        for name in W.select_dtypes("category"):
            external = external[external[name].isin(trial[name])]
        timed = {"time": "Y", "status": "status", "event": 1, "horizon": HORIZON}
        keys = {
            "trial": "trial",
            "treatment": {"column": "A", "probability": self.probability},
            "outcome": timed if self.outcome in ("risk", "rmst") else "Y",
            "covariates": list(W.columns),
        }
        return {
            "trial": trial,
            "external": external[external.A == 0] if self.controls_only else external,
        }, keys

    @cached_property
    def truth(self) -> float:
        """The effect in the trial population."""
        return self._effect_in(_population(self.covariates))

    @cached_property
    def pooled_truth(self) -> float:
        """The trial's effect, averaged over the covariates of both sources."""
        W = _population(self.external_covariates)
        kept = 1 - expit(self.logit(W).to_numpy()) if self.controls_only else np.ones(len(W))
        sizes = [self.trial_rows, self.external_rows * kept.mean()]
        return float(np.average([self.truth, self._effect_in(W, kept)], weights=sizes))

    def true_bias(self, scenario: str) -> float:
        """The external effect in the trial population, less the true one."""
        if scenario not in self._true_biases:
            self._true_biases[scenario] = self._gap(lambda W, a: self._bias(scenario, W, a))
        return self._true_biases[scenario]

    def _predictor(self, W: pd.DataFrame, a: Any) -> Floats:
        return np.asarray(self.prognosis(W) + a * self.effect(W))

    def _bias(self, scenario: str, W: pd.DataFrame, a: Any) -> Any:
        biased_arm = 1 - a if self.controls_only else a
        if scenario.endswith("SE"):
            return biased_arm * self._small_shifts[scenario]
        biases = {
            "none": 0.0,
            "constant": 1.5,
            "by covariates": self.distortion(W),
            "large": biased_arm * self.large_bias(W),
            "reversed": -2 * (self.prognosis(W) - self.prognosis(W).mean()),
        }
        return np.asarray(biases[scenario])

    @cached_property
    def _small_shifts(self) -> dict[str, float]:
        """The shifts of one arm's predictor that bias the effect by one and two standard errors."""

        def excess(shift: float, wanted: float) -> float:
            return self._gap(lambda W, a: shift * (1 - a if self.controls_only else a)) - wanted

        return {f"{k} SE": brentq(excess, -2, 2, (k * self.std_error,), xtol=1e-5) for k in (1, 2)}

    def _gap(self, bias: Callable[[pd.DataFrame, int], Any]) -> float:
        W = _population(self.covariates)
        control, treated = (
            np.mean(self._mean(self._predictor(W, a) + bias(W, a)) - self._mean(self._predictor(W, a)))
            for a in (0, 1)
        )
        return float(-control if self.controls_only else treated - control)

    def _effect_in(self, W: pd.DataFrame, weights: Floats | None = None) -> float:
        effects = self._mean(self._predictor(W, 1)) - self._mean(self._predictor(W, 0))
        return float(np.average(effects, weights=weights))

    def _mean(self, predictor: Floats) -> Floats:
        if self.outcome == "rmst":
            power = 1 / WEIBULL_SHAPE
            return (
                HORIZON * gamma(1 + power) * gammainc(power, np.exp(predictor)) * np.exp(-power * predictor)
            )
        if self.outcome == "risk":
            return -np.expm1(-np.exp(predictor))
        return expit(predictor) if self.outcome == "binary" else predictor

    def _patients(self, rng: Generator, W: pd.DataFrame, a: Any, predictor: Floats) -> pd.DataFrame:
        if self.outcome in ("risk", "rmst"):
            event = HORIZON * (rng.exponential(size=len(W)) * np.exp(-predictor)) ** (1 / WEIBULL_SHAPE)
            censoring = (
                3 * HORIZON * rng.exponential(size=len(W)) * np.exp(-(0.5 + 0.5 * a) * W.W1.to_numpy())
            )
            return W.assign(A=a, Y=np.minimum(event, censoring), status=(event <= censoring) * 1)
        binary = self.outcome == "binary"
        y = (rng.random(len(W)) < expit(predictor)) * 1.0 if binary else predictor + self.noise(rng, W)
        if self.observed is not None:
            y = np.where(rng.random(len(W)) < self.observed(W, a), y, np.nan)
        return W.assign(A=a, Y=y)


@cache
def _population(covariates: Draw) -> pd.DataFrame:
    return covariates(np.random.default_rng(0), TRUTH_ROWS)


STANDARD = FusionDesign()
BINARY = FusionDesign(
    0.055, outcome="binary", prognosis=lambda W: baseline_mean(W) - 2.5, effect=lambda W: 1 + 0.5 * W.W1
)
CLINIC = FusionDesign(
    0.17,
    covariates=clinic_covariates,
    external_covariates=_sicker_clinic,
    logit=clinic_logit,
    prognosis=clinic_score,
    effect=lambda W: 1 + 0.5 * W.diabetes,
    distortion=lambda W: 0.8 * (W.visits >= 2) - 0.6 * np.log(W.marker),
    large_bias=lambda W: 0.5 + 1.0 * (W.age >= 65),
    noise=lambda rng, W: (0.6 + 0.5 * W.diabetes.to_numpy()) * rng.standard_t(4, len(W)),
    observed=lambda W, a: expit(2.4 - 0.7 * W.diabetes - 0.4 * a * np.log(W.marker)),
    probability=2 / 3,
)
TIME_TO_EVENT = FusionDesign(
    0.055, outcome="risk", prognosis=lambda W: 0.7 * baseline_mean(W) - 1.7, effect=lambda W: 0.3 * W.W1 - 0.5
)


def _small(design: FusionDesign) -> FusionDesign:
    return replace(design, trial_rows=100, std_error=round(design.std_error * 3**0.5, 3))


DESIGNS = {
    "standard": STANDARD,
    "small trial": _small(STANDARD),
    "controls only": replace(STANDARD, controls_only=True),
    "binary": BINARY,
    "small binary": _small(BINARY),
    "clinic": CLINIC,
    "small clinic": _small(CLINIC),
    "risk": TIME_TO_EVENT,
    "rmst": replace(TIME_TO_EVENT, outcome="rmst", std_error=24.0),
}
