"""From replicates to each analysis's bias, coverage and power, and the analysis to prefer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr

from halengine.arrays import Floats, Tables
from halengine.cohort.cohort import Cohort
from halengine.inference.estimate import Estimate
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import Finding, findings_table, note, warning
from halengine.simulation.replicates import RECORDED, Replicates, Simulated
from halengine.simulation.truths import truths

BATCH = 10
TOLERATED_SHORTFALL = 0.02
"""Coverage may fall this far below its level, or further if few replicates make that likely enough."""
LIKELY_ENOUGH = 0.005
CLEAR_MARGIN = 2
"""In standard errors of the difference in squared error."""


class Summary(Simulated):
    """Gives `simulation`, with a row for each analysis, contrast and scenario, and `findings`."""

    stage = "report"

    replicates: int
    skipped: tuple[str, ...] = ()
    """The analyses that cannot be simulated."""

    def label(self, cohort: Cohort) -> str:
        return "summarise replicates"

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        batches = {
            f"batch.{start}": Replicates(
                study=self.study,
                analyses=self.analyses,
                start=start,
                stop=min(start + BATCH, self.replicates),
            )
            for start in range(0, self.replicates, BATCH)
        }
        return {**super().needs(cohort), **batches}

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        model, chances = self.model(cohort), inputs["assignment"]["row_chances"].to_numpy()
        batches = [tables["replicates"] for name, tables in inputs.items() if name.startswith("batch.")]
        runs = dict(list(pd.concat(batches).groupby(["scenario", "analysis", "row"])))
        rows, squared_errors = [], defaultdict(list)
        for analysis in self.analyses:
            for index, scenario in enumerate(model.scenarios):
                for row, (label, truth) in enumerate(truths(analysis, model, scenario, chances)):
                    found = runs.get((index, analysis.name, row), batches[0][:0]).set_index("replicate")
                    scaled = _on_scale_of(truth, found[RECORDED].reindex(range(self.replicates)))
                    squared_errors[analysis.name].append((scaled["estimate"] - truth.values[0]) ** 2)
                    described = {
                        "analysis": analysis.name,
                        "estimand": analysis.estimand,
                        "contrast": label,
                        "effect": scenario.effect,
                        "external_bias": scenario.bias,
                    }
                    labelled = {
                        "level": 1 - analysis.alpha,
                        "caveat": getattr(analysis.borrower, "caveat", ""),
                    }
                    rows.append(described | _performance(scaled, truth) | labelled)
        table = pd.DataFrame(rows)
        losses = {name: np.mean(own, axis=0) for name, own in squared_errors.items()}
        bounds = {
            analysis.name: analysis.bias_bound or 0.0
            for analysis in self.analyses
            if analysis.bias_bound is not None and analysis.estimand == "ate"
        }
        skipped = [
            note("not_simulated", f"The analysis {name!r} gives a curve, and curves are not simulated.")
            for name in self.skipped
        ]
        findings = findings_table([*skipped, *_failure_findings(table), *_verdicts(table, losses, bounds)])
        return {"simulation": table, "findings": findings.assign(analysis="")[["analysis", *findings]]}


def _on_scale_of(truth: Estimate, found: pd.DataFrame) -> pd.DataFrame:
    """A ratio's errors are on the log scale."""
    found, shown = found.astype(float), ["estimate", "lower", "upper"]
    if truth.log_scale:
        found[shown] = np.log(found[shown])
    return found


def _performance(scaled: pd.DataFrame, truth: Estimate) -> dict[str, Any]:
    """A replicate with no estimate neither covers nor rejects."""
    found, target, replicates = scaled[np.isfinite(scaled["estimate"])], truth.values[0], len(scaled)
    estimate, std_error, lower, upper = (found[name] for name in RECORDED)
    gives_intervals = lower.notna().any() or not len(found)
    coverage = ((lower <= target) & (target <= upper)).sum() / replicates if gives_intervals else np.nan
    rejects = ((lower > truth.null) | (upper < truth.null)).sum() / replicates
    rejects = rejects if gives_intervals and not np.isnan(truth.null) else np.nan
    is_null = abs(target - truth.null) < 1e-6 * std_error.mean()
    return {
        "truth": np.exp(target) if truth.log_scale else target,
        "bias": estimate.mean() - target,
        "bias_mcse": estimate.sem(),
        "sd": estimate.std(),
        "mean_std_error": std_error.mean(),
        "rmse": np.sqrt(((estimate - target) ** 2).mean()),
        "coverage": coverage,
        "coverage_mcse": np.sqrt(coverage * (1 - coverage) / replicates),
        "width": (upper - lower).mean(),
        "type_1_error": rejects if is_null else np.nan,
        "power": np.nan if is_null else rejects,
        "rejection_mcse": np.sqrt(rejects * (1 - rejects) / replicates),
        "replicates": replicates,
        "failures": replicates - len(found),
    }


def _failure_findings(table: pd.DataFrame) -> list[Finding]:
    return [
        warning(
            "failed_replicates",
            f"The analysis {name!r} gave no estimate in up to {failures} of {table['replicates'].iloc[0]} "
            "replicates, as when an arm has too few patients or events. Those count as misses.",
        )
        for name, failures in table.groupby("analysis", sort=False)["failures"].max().items()
        if failures
    ]


def _verdicts(
    table: pd.DataFrame, losses: Mapping[str, Floats], bounds: Mapping[str, float]
) -> Iterator[Finding]:
    """Which analyses fail to cover and, of those that answer one question and cover, which errs least."""
    coverage, level, count = table["coverage"], table["level"], table["replicates"]
    by_chance = bdtr(np.round(coverage * count), count, level) > LIKELY_ENOUGH
    covers = by_chance | (coverage >= level - TOLERATED_SHORTFALL)
    rivals: dict[tuple[str, ...], dict[str, Floats]] = {}
    for name, rows in table.groupby("analysis", sort=False):
        if covers[rows.index].all():
            question = (rows["estimand"].iloc[0], *rows["contrast"])
            rivals.setdefault(question, {})[str(name)] = losses[str(name)]
        elif rows["coverage"].notna().any():
            worst, bound = rows.loc[rows["coverage"].idxmin()], bounds.get(str(name), np.inf)
            yield warning(
                "undercovers",
                f"The analysis {name!r} covers only {worst.coverage:.0%} of the time when the effect is "
                f"{worst.effect:g} and the external bias is {worst.external_bias:g}"
                + f", beyond its `bias_bound` of {bound:g}" * bool(abs(worst.external_bias) > bound)
                + ".",
            )
    for (estimand, *_), own in rivals.items():
        yield _recommendation(estimand, pd.DataFrame(own))


def _recommendation(estimand: str, losses: pd.DataFrame) -> Finding:
    """`losses` is replicates by analyses. They share their data, so they are compared in pairs."""
    best = losses.mean().idxmin()
    excess = losses.drop(columns=best).sub(losses[best], axis=0)
    tied = excess.columns[~(excess.mean() > CLEAR_MARGIN * excess.sem())]
    message = (
        f"Of the analyses of {estimand!r} that cover in every scenario, "
        f"{best!r} has the least mean squared error"
    )
    if len(tied):
        return note(
            "recommended",
            f"{message}, but {len(losses):,} replicates cannot tell it from {', '.join(map(repr, tied))}. "
            "Run more, or choose among them on other grounds.",
        )
    return note("recommended", f"{message}. Fix the choice, with `plan_hash`, before seeing outcomes.")
