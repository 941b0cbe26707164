"""Coverage and gain of each way of borrowing, under each kind of external bias."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from halengine.store.base import MemoryStore
from validation.fusion_designs import DESIGNS, FusionDesign
from validation.harness import answers, options, publish, replicate

PAGE = "validation/fusion.md"
LIMITS = ["estimate", "lower", "upper"]
SHIFTS = ("constant", "1 SE", "2 SE")
"""Biases that add a constant to whole arms."""


@dataclass(frozen=True)
class Experiment:
    design: str
    scenarios: tuple[str, ...]
    adaptive: bool = False
    """Try `atmle` and `atmle_select`, in place of `protected` and `bounded`."""
    share: float = 1.0
    """Of the runs; less for the costly ones."""

    def run(self, seed: int, **settings: Any) -> list[dict[str, Any]]:
        """A row for each scenario and method. The scenarios share one trial, and so its fits."""
        design, store, rows = DESIGNS[self.design], MemoryStore(), list[dict[str, Any]]()
        for scenario in self.scenarios:
            if scenario in SHIFTS and design.outcome == "continuous" and not self.adaptive:
                rows += [_shifted(row, design, scenario) for row in rows if row["scenario"] == "none"]
                continue
            data, keys = design.draw(seed, scenario)
            found = answers(data, store, **keys | settings, analyses=list(self._analyses(design)))
            described = {
                "design": self.design,
                "scenario": scenario,
                "truth": design.pooled_truth if self.adaptive else design.truth,
                "trial_truth": design.truth,
            }
            rows += [
                described
                | tables["fusion"].iloc[0].to_dict()
                | tables["external_bias"].iloc[0][["bias_lower", "bias_upper"]].to_dict()
                for tables in found.values()
                if "fusion" in tables
            ]
        return rows

    def _analyses(self, design: FusionDesign) -> Iterator[dict[str, Any]]:
        estimand = {"estimand": "rmst" if design.outcome == "rmst" else "ate"}
        if not self.adaptive:
            yield estimand
            yield estimand | {"borrowing": "bounded", "bias_bound": design.std_error}
            return
        yield {"borrowing": "atmle"}
        if not design.controls_only:
            yield {"borrowing": "atmle_select", "assume": "bias_absent_or_large"}


def _shifted(row: dict[str, Any], design: FusionDesign, scenario: str) -> dict[str, Any]:
    """Such a bias moves the external effect by itself and changes nothing else, so it needs no new fit."""
    bias = design.true_bias(scenario)
    moved = {name: row[name] + np.nan_to_num(row["external_weight"]) * bias for name in LIMITS}
    return (
        row
        | moved
        | {name: row[name] + bias for name in ("bias_lower", "bias_upper")}
        | {"scenario": scenario}
    )


EXPERIMENTS = (
    Experiment("standard", ("none", "constant", "1 SE", "2 SE")),
    Experiment("standard", ("by covariates", "large"), share=0.5),
    Experiment("small trial", ("none", "constant", "1 SE", "2 SE"), share=0.6),
    Experiment("small trial", ("by covariates", "large"), share=0.1),
    Experiment("controls only", ("none", "1 SE", "constant")),
    Experiment("binary", ("none", "1 SE"), share=0.4),
    Experiment("binary", ("constant", "by covariates", "2 SE", "large"), share=0.1),
    Experiment("small binary", ("none",)),
    Experiment("clinic", ("none", "constant", "1 SE", "2 SE"), share=0.25),
    Experiment("clinic", ("by covariates", "large", "reversed"), share=0.1),
    Experiment("small clinic", ("none", "1 SE"), share=0.1),
    Experiment("risk", ("none", "1 SE"), share=0.1),
    Experiment("rmst", ("none",), share=0.1),
    Experiment("standard", ("none", "by covariates", "1 SE", "large"), adaptive=True, share=0.5),
    Experiment("controls only", ("none", "constant"), adaptive=True, share=0.1),
    Experiment("binary", ("none", "1 SE"), adaptive=True, share=0.1),
)


def characteristics(runs: pd.DataFrame) -> dict[str, float]:
    """One method in one scenario, against the trial alone in the same runs."""
    error, trial_error = (
        (runs["estimate"] - runs["truth"]) ** 2,
        (runs["trial_estimate"] - runs["trial_truth"]) ** 2,
    )
    covers = runs["truth"].between(runs["lower"], runs["upper"])
    ratio = error.mean() / trial_error.mean()
    return {
        "runs": len(runs),
        "trial_only_coverage": runs["trial_truth"].between(runs["trial_lower"], runs["trial_upper"]).mean(),
        "coverage": covers.mean(),
        "coverage_mcse": covers.sem(),
        "MSE_ratio": ratio,
        "MSE_ratio_mcse": (error - ratio * trial_error).sem() / trial_error.mean(),
        "width_ratio": runs["width_ratio"].mean(),
        "width_ratio_mcse": runs["width_ratio"].sem(),
    }


def tabulate(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """A table for each method, and one for the estimated bias."""
    tables: dict[str, list[dict[str, Any]]] = {}
    for (method, design, scenario), group in runs.groupby(["borrowing", "design", "scenario"], sort=False):
        described = {"design": design, "bias": scenario}
        tables.setdefault(method, []).append(described | characteristics(group))
        if method == "protected":
            truth, lower, upper = (
                round(DESIGNS[design].true_bias(scenario), 3),
                group.bias_lower,
                group.bias_upper,
            )
            found = {
                "true": truth + 0.0,
                "estimated": ((lower + upper) / 2).mean(),
                "estimated_mcse": ((lower + upper) / 2).sem(),
                "coverage": ((lower <= truth) & (truth <= upper)).mean(),
                "detected": ((lower > 0) | (upper < 0)).mean(),
            }
            tables.setdefault("bias", []).append(described | found)
    return {name: pd.DataFrame(rows) for name, rows in tables.items()}


def side_by_side(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """`protected`, `bounded` and the estimated bias, which share their runs."""
    protected, bounded = tables["protected"], tables["bounded"]
    return protected[["design", "bias", "runs"]].assign(
        trial_coverage=protected["trial_only_coverage"],
        protected_coverage=protected["coverage"],
        protected_MSE=protected["MSE_ratio"],
        bounded_coverage=bounded["coverage"],
        bounded_MSE=bounded["MSE_ratio"],
        bounded_width=bounded["width_ratio"],
        detected=tables["bias"]["detected"],
    )


def main() -> None:
    arguments = options(__doc__, runs=2000)
    rows = [
        row
        for experiment in EXPERIMENTS
        for run in replicate(experiment.run, range(int(arguments.runs * experiment.share)), arguments.jobs)
        for row in run
    ]
    tables = tabulate(pd.DataFrame(rows))
    tables["borrowing"] = side_by_side(tables)
    for name in arguments.only or ("borrowing", "atmle", "atmle_select"):
        publish(PAGE, name, tables[name])


if __name__ == "__main__":
    main()
