"""The outcome period by period: survival and each cause's risk, or the means and their contrasts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from halengine.arrays import Floats, Tables
from halengine.cohort.history import History
from halengine.estimation.estimands import Estimand
from halengine.estimation.outcomes.risk_curves import LIMITS, cause_table, survival_intervals, with_exact_ends
from halengine.estimation.periods.diagnostics import Support
from halengine.estimation.sample import Result
from halengine.inference.estimate import Estimate, Splits, contrast
from halengine.inference.variance import Inference
from halengine.nuisance.periods import Cause, causes_of


def curve_tables(
    result: Result,
    inference: Inference,
    history: History,
    shown: list[int],
    support: Support,
    question: Estimand,
) -> Tables:
    means = {
        cause: [
            replace(
                result.beside(f"{cause}.at.{target}", floor=not result.weights.normalised),
                has_interval=result.means.has_interval,
            )
            for target in shown
        ]
        for cause in causes_of(history)
    }
    first = next(iter(means.values()))
    if question.summary == "mean":
        first[-1] = result.means
    parts = list(_risks(means, inference, support) if history.timed else _means(first, inference, support))
    if question.scale != "none":
        effects = [contrast(own, question.scale) for own in first]
        name = question.name if question.summary == "mean" else "ate"
        for column, label in enumerate(effects[0].labels):
            table = inference.table(_along(effects, column)).drop(columns="p_value")
            parts.append(
                table.assign(
                    estimand=name, contrast=label, supported=support.carried[:, [0, column + 1]].all(axis=1)
                )
            )
    variable = history.cohort.layout.period
    curves = pd.concat(
        [own.assign(x=history.periods[shown], variable=variable) for own in parts], ignore_index=True
    )
    return {"curves": curves} | ({"causes": cause_table(result, inference)} if len(means) > 1 else {})


def _means(means: Sequence[Estimate], inference: Inference, support: Support) -> Iterator[pd.DataFrame]:
    for column, label in enumerate(means[0].labels):
        table = inference.table(_along(means, column)).drop(columns="p_value")
        yield table.assign(estimand="mean", contrast=label, supported=support.carried[:, column])


def _risks(
    means: Mapping[Cause | None, list[Estimate]], inference: Inference, support: Support
) -> Iterator[pd.DataFrame]:
    for column, label in enumerate(means["event"][0].labels):
        described = {"contrast": label, "supported": support.carried[:, column]}
        risks = {cause: _rising(_along(own, column)) for cause, own in means.items()}
        yield _spared(list(risks.values()), support.sizes[:, column], inference).assign(
            estimand="survival", **described
        )
        for cause, risk in risks.items() if len(risks) > 1 else ():
            table = _spared([risk], support.sizes[:, column], inference)
            flipped = {new: 1 - table[old] for pair in LIMITS for new, old in (pair, pair[::-1])}
            yield table.assign(
                estimate=1 - table["estimate"], **flipped, estimand="incidence", group=cause, **described
            )


def _rising(risk: Estimate) -> Estimate:
    """Each period is estimated apart, so a risk may dip. The horizon's is left as the main result has it."""
    return replace(risk, values=np.minimum(np.maximum.accumulate(risk.values), risk.values[-1]))


def _spared(risks: Sequence[Estimate], sizes: Floats, inference: Inference) -> pd.DataFrame:
    """Survival free of these causes."""
    first, values = risks[0], 1 - np.sum([own.values for own in risks], axis=0)
    if len(risks) > 1:
        splits = first.splits and replace(
            first.splits, deviations=np.sum([own.splits.deviations for own in risks if own.splits], axis=0)
        )
        first = replace(
            first, influence=np.sum([own.influence for own in risks], axis=0), splits=splits, floor=None
        )
    return with_exact_ends(survival_intervals(replace(first, values=values), inference), sizes, inference)


def _along(estimates: Sequence[Estimate], column: int) -> Estimate:
    """One of the quantities, period after period."""
    first = estimates[0]
    splits = first.splits and Splits(
        np.column_stack([own.splits.deviations[:, column] for own in estimates if own.splits]),
        first.splits.counts,
    )
    values = np.array([own.values[column] for own in estimates])
    influence = np.column_stack([own.influence[:, column] for own in estimates])
    floors = [own.floor[column, column] for own in estimates if own.floor is not None]
    labels, floor = ("",) * len(values), np.diag(floors) if floors else None
    return replace(
        first, labels=labels, values=values, influence=influence, floor=floor, splits=splits, added={}
    )
