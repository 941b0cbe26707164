"""Point-treatment designs with known truth: a mild family, and harder ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit, logit

from halengine.arrays import Floats

TRUTH_ROWS = 1_000_000


def uniform_covariates(rng: Generator, n: int) -> pd.DataFrame:
    return pd.DataFrame(rng.uniform(-1, 1, (n, 4)), columns=["W1", "W2", "W3", "W4"])


def baseline_mean(W: pd.DataFrame) -> Any:
    return 1 + W.W1 + np.sin(np.pi * W.W2) + 2 * np.abs(W.W3) + W.W1 * W.W4


def treatment_logit(W: pd.DataFrame) -> Any:
    return W.W1 + 0.5 * W.W2 + np.abs(W.W3) - 0.5


def population_weights(population: str, propensity: Floats) -> Floats:
    return {"all": np.ones(len(propensity)), "treated": propensity, "overlap": propensity * (1 - propensity)}[
        population
    ]


def contrasted(means: Floats, estimand: str) -> float:
    """The second arm against the first; a ratio is on the log scale."""
    scaled = {"risk_ratio": np.log, "rate_ratio": np.log, "odds_ratio": logit}.get(estimand, np.asarray)(
        means
    )
    return float(scaled[1] - scaled[0])


@dataclass(frozen=True)
class Design:
    """Functions of the covariates `W` and the arm `a`."""

    rows: int = 500
    covariates: Callable[[Generator, int], pd.DataFrame] = uniform_covariates
    logit: Callable[[pd.DataFrame], Any] = treatment_logit
    mean: Callable[[pd.DataFrame, Any], Any] = lambda W, a: baseline_mean(W) + a * (0.5 + 0.5 * W.W1)
    binary: bool = False
    observed: Callable[[pd.DataFrame, Any], Any] | None = None
    sampled: Callable[[pd.DataFrame], Any] | None = None
    """The chance of entering the sample, whose inverse is the sampling weight."""
    clustered: bool = False
    randomised: bool = False
    gaps: bool = False
    """A fifth of W1 is missing."""

    def draw(self, seed: int, rows: int | None = None) -> tuple[pd.DataFrame, dict[str, Any]]:
        """A sample, and the keys of `analyze` that describe it."""
        rng, n = np.random.default_rng([seed, 2027]), rows or self.rows
        W = self.covariates(rng, n if self.sampled is None else 20 * n)
        if self.sampled is not None:
            W = W[rng.random(len(W)) < self.sampled(W)].head(n).reset_index(drop=True)
        a = (rng.random(n) < self.propensity(W)).astype(int)
        mean = np.asarray(self.mean(W, a))
        frame = W.assign(A=a, Y=(rng.random(n) < mean) * 1.0 if self.binary else mean + rng.normal(size=n))
        keys: dict[str, Any] = {"treatment": "A", "outcome": "Y", "covariates": list(W.columns)}
        if self.clustered:
            site = np.repeat(np.arange(n // 10), np.resize([5, 15], n // 10))
            level, response = rng.normal(size=(2, n // 10))[:, site]
            frame, keys["cluster"] = (
                frame.assign(site=site, Y=frame.Y + 0.5 * level + 0.7 * a * response),
                "site",
            )
        if self.observed is not None:
            frame["Y"] = frame.Y.where(rng.random(n) < self.observed(W, a))
        if self.sampled is not None:
            frame["weight"], keys["weights"] = 1 / self.sampled(W), "weight"
        if self.randomised:
            keys["treatment"] = {"column": "A", "probability": 0.5}
        if self.gaps:
            frame["W1"] = frame.W1.where(rng.random(n) > 0.2)
        return frame, keys

    def means(self, population: str = "all") -> Floats:
        """Each arm's true mean in a population."""
        W = self.covariates(np.random.default_rng(0), TRUTH_ROWS)
        weights = population_weights(population, self.propensity(W))
        return np.array([np.average(self.mean(W, arm), weights=weights) for arm in (0, 1)])

    def propensity(self, W: pd.DataFrame) -> Floats:
        return np.full(len(W), 0.5) if self.randomised else expit(np.asarray(self.logit(W), dtype=float))

    def oracle_scores(self, frame: pd.DataFrame) -> pd.Series:
        """AIPW's scores under the true regressions. Their mean attains the efficiency bound."""
        g, treated, control = self.propensity(frame), self.mean(frame, 1), self.mean(frame, 0)
        return (
            treated - control + np.where(frame.A == 1, (frame.Y - treated) / g, (control - frame.Y) / (1 - g))
        )

    @cached_property
    def truth(self) -> dict[str, float]:
        """Each estimand over a million draws, and `bound`: the least variance of the ATE, times the rows."""
        W = self.covariates(np.random.default_rng(0), TRUTH_ROWS)
        g, q1, q0 = self.propensity(W), np.asarray(self.mean(W, 1)), np.asarray(self.mean(W, 0))
        v1, v0 = (q1 * (1 - q1), q0 * (1 - q0)) if self.binary else (1.0, 1.0)
        r1, r0 = (1.0, 1.0) if self.observed is None else (self.observed(W, 1), self.observed(W, 0))
        mu1, mu0 = q1.mean(), q0.mean()
        return {
            "ate": mu1 - mu0,
            "att": np.average(q1 - q0, weights=g),
            "risk_ratio": mu1 / mu0,
            "odds_ratio": mu1 * (1 - mu0) / (mu0 * (1 - mu1)),
            "bound": np.mean(v1 / (g * r1) + v0 / ((1 - g) * r0)) + np.var(q1 - q0),
        }


def clinic_covariates(rng: Generator, n: int) -> pd.DataFrame:
    """Correlated through frailty: a skewed marker and cost, age, a count, a flag and a five-level site."""
    frailty, noise = rng.normal(size=n), rng.normal(size=(4, n))
    columns = {
        "age": np.round(60 + 6 * frailty + 9 * noise[0]),
        "marker": np.exp(0.5 * frailty + 0.8 * noise[1]),
        "cost": np.exp(6 + 0.6 * frailty + 1.2 * noise[2]),
        "visits": rng.poisson(np.exp(0.6 + 0.4 * frailty)).astype(float),
        "diabetes": (0.5 * frailty + noise[3] > 0.7) * 1.0,
        "site": pd.Categorical.from_codes(rng.choice(5, n, p=[0.35, 0.25, 0.2, 0.12, 0.08]), list("ABCDE")),
    }
    return pd.DataFrame(columns)


def _site(W: pd.DataFrame, effects: list[float]) -> Floats:
    return np.array(effects)[W.site.cat.codes]


def clinic_logit(W: pd.DataFrame) -> Any:
    steps = 0.9 * (W.age >= 65) + 0.4 * (W.visits >= 3)
    return -0.8 + steps + 0.5 * np.log(W.marker) + 0.4 * W.diabetes + _site(W, [0, 0.5, -0.5, 0.8, -0.6])


def clinic_score(W: pd.DataFrame) -> Any:
    steps = 1.5 * (W.age >= 65) + 0.7 * (W.visits >= 3)
    skewed = np.log(W.marker) + 0.3 * (np.log(W.cost) - 6)
    return steps + skewed + 0.6 * W.diabetes + _site(W, [0, 0.8, -0.7, 1.2, -1.0])


def clinic_mean(W: pd.DataFrame, a: Any) -> Any:
    return clinic_score(W) + a * (1 + 0.5 * W.diabetes)


def wide_covariates(rng: Generator, n: int) -> pd.DataFrame:
    """Fifty covariates with a shared factor: 15 normal, 10 log-normal and 25 binary."""
    latent = (0.5 * rng.normal(size=(n, 1)) + 0.866 * rng.normal(size=(n, 50))).astype(np.float32)
    latent[:, 15:25] = np.exp(0.7 * latent[:, 15:25])
    latent[:, 25:] = latent[:, 25:] > np.linspace(0, 1.5, 25)
    return pd.DataFrame(latent, columns=[f"x{j}" for j in range(50)])


def wide_logit(W: pd.DataFrame) -> Any:
    weak = 0.1 * (W.x3 + W.x4 - W.x5 + W.x28 + W.x29)
    return -0.5 + 0.4 * W.x0 + 0.6 * (W.x1 > 0.5) + 0.4 * np.log(W.x15) + 0.5 * W.x25 - 0.4 * W.x26 + weak


def wide_mean(W: pd.DataFrame, a: Any) -> Any:
    weak = 0.15 * (W.x3 + W.x4 - W.x5 + W.x28 + W.x29 + W.x30)
    main = 0.8 * W.x0 + (W.x1 > 0.5) + np.sin(W.x2) + 0.7 * np.log(W.x15) + 0.8 * W.x25 - 0.5 * W.x26
    return main + weak + 0.5 * W.x0 * W.x27 + a * (1 + 0.3 * W.x0)


def _interacting(W: pd.DataFrame) -> Any:
    return 1.5 * W.W1 * W.W2 + 1.0 * ((W.W3 > 0) & (W.W4 > 0)) + 0.5 * W.W1


def _binary_mean(W: pd.DataFrame, a: Any) -> Any:
    return expit(baseline_mean(W) - 2.5 + a * (1 + 0.5 * W.W1))


MILD = {
    "continuous": Design(),
    "binary": Design(mean=_binary_mean, binary=True),
    "weak overlap": Design(logit=lambda W: 3 * treatment_logit(W)),
    "missing outcomes": Design(observed=lambda W, a: expit(1.5 + (2 * a - 1) * W.W1 - 0.8 * a)),
    "clusters": Design(clustered=True),
}

HARD = {
    "clinic, 200": Design(200, clinic_covariates, clinic_logit, clinic_mean),
    "clinic, 1,000": Design(1000, clinic_covariates, clinic_logit, clinic_mean),
    "clinic, 10,000": Design(10_000, clinic_covariates, clinic_logit, clinic_mean),
    "interactions": Design(
        1000, logit=lambda W: _interacting(W) - 0.3, mean=lambda W, a: 1.5 * _interacting(W) + a * (1 + W.W2)
    ),
    "50 covariates": Design(1000, wide_covariates, wide_logit, wide_mean),
    "rare outcome": Design(
        1000,
        clinic_covariates,
        clinic_logit,
        lambda W, a: expit(-4.6 + 0.6 * clinic_score(W) + 0.4 * a),
        True,
    ),
}

COMPLICATED = {
    "sampling weights": Design(sampled=lambda W: expit(-1 + 1.2 * W.W1)),
    "weak overlap in a survey": Design(
        logit=lambda W: 3 * treatment_logit(W), sampled=lambda W: expit(-1 + 1.2 * W.W1), clustered=True
    ),
    "trial with gaps": Design(randomised=True, gaps=True),
    "small trial": Design(80, randomised=True),
}

LARGER = {f"{name}, 1,000": replace(MILD[name], rows=1000) for name in ("continuous", "binary")}

DESIGNS = MILD | HARD | COMPLICATED | LARGER
