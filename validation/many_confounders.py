"""Many weak confounders, as in claims data: the default analysis, paired with the oracle's."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from validation.harness import options, publish, replicate
from validation.reference import primary_result

NORMAL_QUANTILE = 1.959964


@dataclass(frozen=True)
class Design:
    """Each of the first `confounders` columns moves the logit of treatment and the outcome the same way."""

    rows: int
    columns: int
    confounders: int
    on_treatment: float
    on_outcome: float
    treated: float = 0.5
    risk: float | None = None
    """Of a binary outcome, for an average control. Otherwise the outcome has standard normal noise."""
    effect: float = 0.2
    prevalence: float | None = None
    """The median code's. Without it, the columns are standard normal."""
    frailty: float = 0.0
    """The standard deviation of a patient's log odds of having any code, which correlates the codes."""

    def draw(self, seed: int) -> tuple[pd.DataFrame, pd.Series, float]:
        """A sample, its doubly robust scores under the true regressions, and its own average effect."""
        fixed, rng = np.random.default_rng(self.columns), np.random.default_rng([seed, self.columns])
        X = self._covariates(fixed, rng)
        signs = fixed.choice([-1, 1], self.confounders)
        sizes = fixed.uniform(0.5, 1.5, (2, self.confounders))
        confounders = X[:, : self.confounders]
        to_arm, to_outcome = (signs * sizes) @ (confounders - confounders.mean(axis=0)).T
        g = expit(logit(self.treated) + self.on_treatment * to_arm)
        q0, q1 = (self._mean(self.on_outcome * to_outcome + self.effect * arm) for arm in (0, 1))
        a = rng.random(self.rows) < g
        q = np.where(a, q1, q0)
        y = q + rng.normal(size=self.rows) if self.risk is None else 1.0 * (rng.random(self.rows) < q)
        frame = pd.DataFrame(X).add_prefix("x").assign(A=a.astype(int), Y=y)
        return frame, pd.Series(q1 - q0 + (a / g - ~a / (1 - g)) * (y - q)), float(np.mean(q1 - q0))

    def _covariates(self, fixed: np.random.Generator, rng: np.random.Generator) -> np.ndarray:
        if self.prevalence is None:
            return rng.normal(size=(self.rows, self.columns))
        odds = fixed.normal(logit(self.prevalence), 1, self.columns)
        chances = expit(odds + self.frailty * rng.normal(size=(self.rows, 1)))
        return (rng.random(chances.shape) < chances).astype(np.int8)

    def _mean(self, link: np.ndarray) -> np.ndarray:
        return link if self.risk is None else expit(logit(self.risk) + link)


DESIGNS = {
    "2,000 codes": Design(10_000, 2000, 250, 0.15, 0.15, risk=0.06, prevalence=0.015),
    "600 correlated codes": Design(6000, 600, 150, 0.15, 0.15, 0.35, risk=0.15, prevalence=0.03, frailty=0.6),
    "300 measurements": Design(4000, 300, 120, 0.04, 0.02),
}
RARE_OUTCOME = {"400 codes": Design(5000, 400, 150, 0.2, 0.2, risk=0.04, prevalence=0.025)}
"""Small enough for the hundreds of runs that measure coverage."""


def run(name: str, seed: int) -> dict[str, float]:
    frame, scores, truth = (DESIGNS | RARE_OUTCOME)[name].draw(seed)
    result = primary_result(frame, treatment="A", outcome="Y", covariates=list(frame.columns[:-2]))
    crude = frame.groupby("A")["Y"].mean().diff().iloc[-1]
    return result | {"truth": truth, "crude": crude, "oracle": scores.mean(), "oracle_error": scores.sem()}


def against_oracle(name: str, runs: pd.DataFrame) -> dict[str, Any]:
    unit = runs["oracle_error"].mean()
    gap = (runs["estimate"] - runs["oracle"]) / unit
    return {
        "design": name,
        "runs": len(runs),
        "unadjusted_bias": (runs["crude"] - runs["oracle"]).mean() / unit,
        "bias": gap.mean(),
        "bias_mcse": gap.sem(),
        "width": (runs["upper"] - runs["lower"]).mean() / (2 * NORMAL_QUANTILE * unit),
        "covered": int(runs["truth"].between(runs["lower"], runs["upper"]).sum()),
        "oracle_covered": int(((runs["oracle"] - runs["truth"]).abs() <= NORMAL_QUANTILE * unit).sum()),
        "CPU_seconds": runs["cpu_seconds"].mean(),
    }


def main() -> None:
    chosen = options(__doc__, runs=400)
    counts = dict.fromkeys(DESIGNS, chosen.runs * 3 // 40) | dict.fromkeys(RARE_OUTCOME, chosen.runs)
    runs = {name: replicate(partial(run, name), range(count), chosen.jobs) for name, count in counts.items()}
    table = pd.DataFrame([against_oracle(name, pd.DataFrame(own)) for name, own in runs.items()])
    publish("validation/many-confounders.md", "bias", table)


if __name__ == "__main__":
    main()
