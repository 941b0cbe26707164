"""Error, coverage and width of conditional-effect and dose-response curves, on designs with known truth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from halengine.arrays import Floats
from validation.designs import (
    Design,
    baseline_mean,
    clinic_covariates,
    clinic_logit,
    clinic_score,
    uniform_covariates,
)
from validation.harness import answers, options, publish, replicate

TRUTH_ROWS = 200_000
INTERIOR = np.linspace(-0.9, 0.9, 19).round(1).tolist()


@dataclass(frozen=True)
class EffectDesign:
    """A point-treatment design whose effect, on the scale of the mean, depends on `by` alone."""

    design: Design
    effect: Callable[[Any], Any]
    """A function of a table of the modifiers."""
    at: dict[str, list[float]]

    def draw(self, seed: int, rows: int | None = None) -> tuple[pd.DataFrame, dict[str, Any]]:
        def mean(W: pd.DataFrame, a: Any) -> Any:
            return self.design.mean(W, 0) + a * self.effect(W)

        frame, keys = replace(self.design, mean=mean).draw(seed, rows)
        return frame, keys | {"analyses": [{"estimand": "cate", "by": list(self.at), "at": self.at}]}

    @property
    def points(self) -> pd.DataFrame:
        """In the order of the curve's rows: the first modifier changes fastest."""
        names = list(self.at)[::-1]
        return pd.MultiIndex.from_product([self.at[name] for name in names], names=names).to_frame(
            index=False
        )

    @property
    def truth(self) -> Floats:
        return np.asarray(self.effect(self.points))


@dataclass(frozen=True)
class DoseDesign:
    dose: Callable[[Generator, pd.DataFrame], Any]
    mean: Callable[[pd.DataFrame, Any], Any]
    at: Sequence[float]
    covariates: Callable[[Generator, int], pd.DataFrame] = uniform_covariates
    binary: bool = False
    rows: int = 1000

    def draw(self, seed: int, rows: int | None = None) -> tuple[pd.DataFrame, dict[str, Any]]:
        rng, n = np.random.default_rng([seed, 8]), rows or self.rows
        W = self.covariates(rng, n)
        dose = self.dose(rng, W)
        mean = self.mean(W, dose)
        frame = W.assign(A=dose, Y=(rng.random(n) < mean) * 1.0 if self.binary else mean + rng.normal(size=n))
        keys = {"treatment": {"column": "A", "type": "dose"}, "outcome": "Y", "covariates": list(W.columns)}
        return frame, keys | {"analyses": [{"at": list(self.at)}]}

    @cached_property
    def truth(self) -> Floats:
        W = self.covariates(np.random.default_rng(0), TRUTH_ROWS)
        return np.array([np.mean(self.mean(W, dose)) for dose in self.at])


def tilted_dose(rng: Generator, W: pd.DataFrame) -> Any:
    """On 0 to 1, with the density 1 + tilt (2a - 1)."""
    tilt, u = 0.4 * W.W1 + 0.3 * W.W2, rng.random(len(W))
    return 2 * u / (1 - tilt + np.sqrt((1 - tilt) ** 2 + 4 * tilt * u))


def skewed_dose(rng: Generator, W: pd.DataFrame) -> Any:
    """Log-normal, and higher for the sicker."""
    return np.exp(2 + 0.35 * clinic_logit(W) + 0.6 * rng.normal(size=len(W)))


def _sine(W: Any) -> Any:
    return 0.5 + np.sin(np.pi * W.W1)


def _wavy_mean(W: pd.DataFrame, a: Any) -> Any:
    return baseline_mean(W) + np.sin(2 * np.pi * a) + a * (1 + W.W1)


_MILD = Design(1000)
_RISKS = Design(2000, mean=lambda W, a: 0.1 + 0.5 * expit(baseline_mean(W) - 2.5), binary=True)
_CLINIC = Design(1000, clinic_covariates, clinic_logit, lambda W, a: clinic_score(W))
_SURVEY = replace(_MILD, clustered=True, sampled=lambda W: expit(-1 + 1.2 * W.W1))
_UNIT_DOSES = np.linspace(0.05, 0.95, 19).round(2).tolist()

EFFECTS = {
    "sine": EffectDesign(_MILD, _sine, {"W1": INTERIOR}),
    "constant": EffectDesign(_MILD, lambda W: 0.5 + 0 * W.W1, {"W1": INTERIOR}),
    "binary outcome": EffectDesign(_RISKS, lambda W: 0.3 * np.exp(-3 * W.W1**2) - 0.05, {"W1": INTERIOR}),
    "skewed modifier": EffectDesign(
        _CLINIC, lambda W: 2 * W.marker / (1 + W.marker), {"marker": np.linspace(0.25, 4.5, 18).tolist()}
    ),
    "two modifiers": EffectDesign(
        replace(_MILD, rows=2000),
        lambda W: 0.5 + W.W1 * W.W2 + np.abs(W.W1),
        {"W1": INTERIOR[1::2], "W2": [-0.5, 0.0, 0.5]},
    ),
    "weights and clusters": EffectDesign(_SURVEY, _sine, {"W1": INTERIOR}),
}
DOSES = {
    "wavy": DoseDesign(tilted_dose, _wavy_mean, _UNIT_DOSES),
    "skewed dose": DoseDesign(
        skewed_dose,
        lambda W, a: clinic_score(W) + (2 + W.diabetes) * a / (6 + a),
        np.linspace(3, 21, 19).tolist(),
        clinic_covariates,
    ),
    "binary response": DoseDesign(
        tilted_dose, lambda W, a: expit(0.7 * _wavy_mean(W, a) - 2.2), _UNIT_DOSES, binary=True
    ),
    "rare response": DoseDesign(
        tilted_dose, lambda W, a: expit(0.5 * baseline_mean(W) - 5.5 + 2.5 * a), _UNIT_DOSES, binary=True
    ),
}
DESIGNS: dict[str, EffectDesign | DoseDesign] = {**EFFECTS, **DOSES}
MAIN = ("sine", "wavy")
"""The other designs get a sixth as many runs."""


def run(name: str, seed: int, **settings: Any) -> pd.DataFrame:
    """One sample's curve, beside the truth."""
    frame, keys = DESIGNS[name].draw(seed)
    (tables,) = answers(frame, **keys, **settings).values()
    return judged(tables["curves"], name, seed).assign(rejects=tables["curve_tests"]["p_value"][0] < 0.05)


def judged(curve: pd.DataFrame, name: str, seed: int) -> pd.DataFrame:
    return curve.assign(design=name, seed=seed, point=np.arange(len(curve)), truth=DESIGNS[name].truth)


def summarise_curves(curves: pd.DataFrame) -> dict[str, Any]:
    """Figures for one design's runs. Those that end in `_mcse` are Monte Carlo errors."""
    truth = curves["truth"]
    points = {
        "mse": (curves["estimate"] - truth) ** 2,
        "coverage": truth.between(curves["lower"], curves["upper"]),
        "width": curves["upper"] - curves["lower"],
    }
    runs = pd.DataFrame(points).groupby(curves["seed"]).mean()
    rmse = np.sqrt(runs["mse"].mean())
    summary = {"runs": len(runs), "rmse": rmse, "rmse_mcse": runs["mse"].sem() / (2 * rmse)}
    summary |= _with_error("coverage", runs["coverage"])
    summary |= {"worst_point": points["coverage"].groupby(curves["point"]).mean().min()}
    summary |= {"width": runs["width"].mean()}
    if "band_lower" in curves:
        held = truth.between(curves["band_lower"], curves["band_upper"]).groupby(curves["seed"]).all()
        summary |= _with_error("band_coverage", held)
        summary |= {"band_width": (curves["band_upper"] - curves["band_lower"]).mean()}
        summary |= {"smoothed_rmse": np.sqrt(((curves["smoothed"] - truth) ** 2).mean())}
        summary |= _with_error("flatness_rejected", curves.groupby("seed")["rejects"].first())
    return summary


def _with_error(name: str, values: pd.Series) -> dict[str, Any]:
    return {name: values.mean(), f"{name}_mcse": values.astype(float).sem()}


def simulate(name: str, runs: int, jobs: int = 1, **settings: Any) -> dict[str, Any]:
    curves = pd.concat(replicate(partial(run, name, **settings), range(runs), jobs), ignore_index=True)
    return {"design": name, **summarise_curves(curves)}


def main() -> None:
    given = options(__doc__, runs=2000)
    for table, designs in {"effects": EFFECTS, "doses": DOSES}.items():
        if given.only is None or table in given.only:
            rows = [simulate(name, given.runs // (1 if name in MAIN else 6), given.jobs) for name in designs]
            publish("validation/curves.md", table, pd.DataFrame(rows))


if __name__ == "__main__":
    main()
