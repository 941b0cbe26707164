"""Period by period: who still follows each regime, what their weights are worth, and whether they balance."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats
from halengine.cohort.history import History
from halengine.estimation.overlap import LEAST_EFFECTIVE_SIZE, MOST_EXTRAPOLATED
from halengine.estimation.part import Answer
from halengine.estimation.periods.recursion import Backward
from halengine.estimation.periods.weights import Passage
from halengine.estimation.weights import effective_size
from halengine.inference.variance import unit_totals
from halengine.learners.problem import Feature
from halengine.nuisance.periods import FEWEST_CASES
from halengine.results.findings import Finding, warning

FEW_FOLLOWERS = 20
"""An effective size below this at the horizon earns a warning."""


class Support(NamedTuple):
    """The periods shown, by the regimes."""

    carried: Bools
    """Whether the data can carry the estimate."""
    sizes: Floats
    """The effective number of followers."""


def by_period(
    backward: Mapping[int, Sequence[Backward]], shown: Sequence[int], *, judged: bool
) -> tuple[Answer, Support]:
    """The tables and findings, and what the curves need of them."""
    rows, balance, findings, on_curve = [], [], list[Finding](), []
    for column, own in enumerate(backward[shown[-1]]):
        arm = {"arm": own.following.course.regime.name}
        ends = {one.period: one for one in own.passages if not one.stage.closed}
        ends |= {target: regimes[column].passages[-1] for target, regimes in backward.items()}
        summaries = [_summary(own, ends[period]) for period in range(len(ends))]
        rows += [arm | summary for summary in summaries]
        on_curve.append([summaries[target] for target in shown])
        findings += _findings(own, summaries) if judged or not summaries[-1]["supported"] else ()
        if judged:
            balance += [arm | row for passage in own.passages for row in _balance(own, passage)]
    tables = {"periods": pd.DataFrame(rows)} | ({"period_balance": pd.DataFrame(balance)} if balance else {})
    carried, sizes = (
        np.array([[own[key] for own in regime] for regime in on_curve]).T
        for key in ("supported", "effective_size")
    )
    return Answer(tables, findings), Support(carried, sizes)


def _summary(backward: Backward, passage: Passage) -> dict[str, Any]:
    history = backward.following.course.history
    applied = passage.after * history.cohort.weights
    size = float(effective_size(unit_totals(applied[:, None], history.cohort.clusters))[0])
    return {
        "period": history.periods[passage.period],
        "following": int((applied > 0).sum()),
        "effective_size": size,
        "largest_weight": applied.max() / applied[applied > 0].mean(),
        "extrapolated_share": max(0.0, round(passage.shortfall, 12)),
        "supported": size >= LEAST_EFFECTIVE_SIZE and passage.shortfall <= MOST_EXTRAPOLATED,
    }


def _findings(backward: Backward, summaries: Sequence[dict[str, Any]]) -> Iterator[Finding]:
    last, following = summaries[-1], backward.following
    regime = f"{following.course.regime.name!r}{following.weights.group.within}"
    units = "people" if following.weights.cohort.clusters is None else "clusters"
    carried = [own["period"] for own in summaries if own["supported"]]
    remedy = f"Choose an earlier `horizon`, such as {carried[-1]:g}." if carried else "Narrow the study."
    if last["extrapolated_share"] > MOST_EXTRAPOLATED:
        yield warning(
            "no_followers",
            f"By the horizon, about {last['extrapolated_share']:.0%} of the population has almost no chance "
            f"of following {regime} and staying in the study. For them the result is an extrapolation. "
            f"{remedy}",
        )
    elif last["effective_size"] < FEW_FOLLOWERS:
        yield warning(
            "few_followers",
            f"After weighting, those who follow {regime} to the horizon are worth only "
            f"{last['effective_size']:.1f} {units}, so the interval may mislead. "
            "Choose an earlier `horizon`.",
        )


def _balance(backward: Backward, passage: Passage) -> Iterator[dict[str, Any]]:
    """Those who went on against all who could have, where enough did each for no one to stand out."""
    history = backward.following.course.history
    everyone, after = (own * history.cohort.weights for own in (passage.before, passage.after))
    went_on, left = after > 0, (everyone > 0) & (after == 0)
    if min(went_on.sum(), left.sum()) < FEWEST_CASES:
        return
    for feature, values in _moving(history, passage):
        if _has_rare_value(values[went_on]) or _has_rare_value(values[left]):
            continue
        mean = np.average(values, weights=everyone)
        spread = np.sqrt(np.average((values - mean) ** 2, weights=everyone))
        if spread > 1e-9 * abs(mean):
            yield {
                "period": history.periods[passage.period],
                "leaving": "treatment"
                if passage.gate == "treatment"
                else "study"
                if passage.gate == "stays"
                else "visit",
                "covariate": feature.covariate,
                "level": feature.level,
                "smd_before": (np.average(values, weights=everyone * went_on) - mean) / spread,
                "smd_after": (np.average(values, weights=after) - mean) / spread,
            }


def _has_rare_value(values: Floats) -> bool:
    """A standardised difference of a 0/1 covariate can be solved for the counts behind it."""
    ones, zeros = np.sum(values == 1), np.sum(values == 0)
    return bool(ones + zeros == len(values) and 0 < min(ones, zeros) < FEWEST_CASES)


def _moving(history: History, passage: Passage) -> Iterator[tuple[Feature, Floats]]:
    """The time-varying covariates, and the last outcome, as they stood at a gate."""
    yield from ((feature, values[:, passage.period]) for feature, values in history.covariates)
    latest = passage.period - (not passage.stage.closed)
    if not history.timed and history.is_visit[: latest + 1].any():
        yield Feature(history.outcome), history.latest_outcome[:, latest]
