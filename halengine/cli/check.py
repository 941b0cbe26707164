"""`halengine check`: read and check a study and its data, and fit nothing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import fill

import numpy as np
import pandas as pd

from halengine.cohort.cohort import Cohort
from halengine.estimation.overlap import balance_table
from halengine.ingest import load_study, read_cohort
from halengine.nuisance.hazard import FollowUp
from halengine.pipeline.capacity import forecast
from halengine.pipeline.plan import Plan, make_plan
from halengine.simulation.plan import blinded, plan_simulation

WIDTH = 100
MOST_COMPARED = 10


def check(study_path: Path, *, blind: bool = False) -> str:
    """What a run, or if `blind` a simulation, would analyse and fit. It holds no patient's values."""
    study = load_study(study_path)
    cohort = read_cohort(blinded(study) if blind else study, Path(study_path).parent)
    plan = (plan_simulation if blind else make_plan)(study, cohort)
    gaps = cohort.summaries["missingness"].query("missing > 0")
    sections = {
        "Cohort": _columns(_describe(plan, cohort)),
        "Attrition": _table(cohort.summaries["attrition"]),
        "Missingness": _table(gaps) if len(gaps) else "  No value is missing.",
        **({"Trial against controls": _comparability(cohort)} if cohort.layout.design else {}),
        "Analyses": _columns(
            [("name", "estimand", "estimator", "outcome", "role")]
            + [(item.name, item.estimand, item.estimator, item.outcome, item.role) for item in plan.analyses]
        ),
        "Planned fits": _fits(plan),
        **({} if blind else {"Cost": f"  With the default learner, {forecast(plan.jobs, cohort)}."}),
        "Findings": _findings(cohort.summaries["findings"]),
    }
    body = "\n\n".join(f"{title}\n{text}" for title, text in sections.items())
    verb = "simulate" if blind else "run"
    return f"{body}\n\nThe study {study.name!r} is ready to {verb}. Its plan_hash is {study.fingerprint()}."


def _describe(plan: Plan, cohort: Cohort) -> Iterable[tuple[str, str]]:
    layout, external = cohort.layout, int(cohort.rows_of("external").sum())
    yield "rows", f"{len(cohort):,}" + (f", of which {external:,} external" if external else "")
    if cohort.clusters is not None:
        yield "clusters", f"{cohort.clusters.max() + 1:,}"
    contrasts = "; ".join(f"{arm} vs {layout.arms[0]}" for arm in layout.arms[1:])
    yield "treatment", f"{layout.treatment}: {contrasts or 'a dose'}"
    for place, outcome in enumerate(layout.outcomes):
        kind = str(outcome.type).replace("_", " ")
        if outcome.type == "binary":
            kind += f", {int((cohort.y(outcome.name) == 1).sum()):,} events"
        elif outcome.type == "count":
            kind += f", {np.nansum(cohort.y(outcome.name)):,.0f} events"
        elif outcome.type == "time_to_event":
            kind += f", {int(FollowUp.of(cohort, outcome.name).event.sum()):,} events by the horizon"
        yield "outcome" if place < len(plan.study.outcome) else "negative control", f"{outcome.name}: {kind}"
    levels = {
        name: len(column.cat.categories)
        for name, column in cohort.covariates.select_dtypes("category").items()
    }
    if numeric := [name for name in cohort.covariates if name not in levels]:
        yield "numeric covariates", ", ".join(numeric)
    if codes := cohort.codes:
        yield (
            "codes",
            f"{len(codes.names):,}, of which a patient has {codes.matrix.nnz / len(cohort):.0f} on average",
        )
    if levels:
        yield (
            "categorical covariates",
            ", ".join(f"{name} ({count} levels)" for name, count in levels.items()),
        )
    count = len(cohort.folds)
    splits = "1 split" if count == 1 else f"{'' if layout.repeats else 'up to '}{count} splits"
    yield "cross-fitting", f"{cohort.folds[0].max() + 1} folds, {splits}"


def _comparability(cohort: Cohort) -> str:
    """For a single-arm study, the covariates in which the two sides differ most, before any weighting."""
    X, features = cohort.whole_design
    if not features:
        return "  There are no covariates."
    sides = np.column_stack([cohort.arm == 0, cohort.arm > 0]) * cohort.weights[:, None]
    differences = balance_table(cohort, ("controls", "trial"), sides, sides)["smd_before"].fillna(0.0)
    controls, trial = X[cohort.arm == 0], X[cohort.arm > 0]
    beyond = np.mean((trial < controls.min(axis=0)) | (trial > controls.max(axis=0)), axis=0)
    rows = [
        (
            " = ".join(filter(None, [features[k].covariate, features[k].level])),
            f"{differences[k]:.2f}",
            f"{beyond[k]:.0%}",
        )
        for k in differences.abs().nlargest(MOST_COMPARED).index
    ]
    return _columns(
        [("covariate", "standardised difference", "trial patients beyond the controls' range"), *rows]
    )


def _fits(plan: Plan) -> str:
    labels = Counter(job.label for job in plan.jobs if job.step.stage == "nuisance")
    return (
        "\n".join(f"  {label}" + f" ({count} fits)" * (count > 1) for label, count in labels.items())
        or "  None."
    )


def _findings(findings: pd.DataFrame) -> str:
    lines = [f"{row.severity}: {row.message}" for row in findings.itertuples()]
    return (
        "\n".join(fill(line, WIDTH, initial_indent="  ", subsequent_indent="    ") for line in lines)
        or "  None."
    )


def _table(table: pd.DataFrame) -> str:
    rows = [
        [f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in table.to_numpy().tolist()
    ]
    return _columns([list(table.columns), *rows])


def _columns(lines: Iterable[Sequence[str]]) -> str:
    rows = list(lines)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)
