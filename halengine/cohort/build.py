"""The fuse stage: from each source's table to one checked cohort."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from halengine.arrays import as_pandas, is_table
from halengine.cohort import roles, summaries
from halengine.cohort.cells import as_text
from halengine.cohort.cohort import Cohort, Layout
from halengine.cohort.covariates import read_covariate
from halengine.cohort.outcomes import read_outcome, settle_type
from halengine.cohort.patterns import spelt_out
from halengine.cohort.people import admit, check_distinct, order_by_id, read_clusters, read_weights
from halengine.cohort.repeats import check_repeats
from halengine.cohort.screen import Columns, redundant
from halengine.cohort.source import Source, arms_hidden
from halengine.cohort.splits import draw_folds
from halengine.cohort.treatment import NO_ARM, arm_labels, read_arms, read_chances, stand_in_arms
from halengine.errors import InputError, did_you_mean, refuse
from halengine.results.findings import Finding, findings_table, warning
from halengine.spec.study import Study


def build_cohort(study: Study, frames: Mapping[str, pd.DataFrame], earlier: Sequence[Finding] = ()) -> Cohort:
    """Check and align the sources, or raise one `InputError` that lists every problem found.

    The trial's rows come first, then each external source's by name; within a source, rows are in the order
    of their ids if the study has them. `source_row` is a row's position, from 0, in its source's table.
    """
    frames = _in_order(study, frames)
    study = spelt_out(study, [str(header) for header in next(iter(frames.values())).columns])
    problems, findings = list(roles.declaration_problems(study)), list(earlier)
    sources = _admit_sources(study, frames, problems, findings)
    layout = Layout(
        treatment=study.treatment.column,
        arms=tuple(map(as_text, arm_labels(study.treatment))),
        outcomes=tuple(settle_type(outcome, sources[0]) for outcome in study.outcomes),
        trial=study.trial,
        repeats=study.repeats,
    )
    parts = [_read_source(study, layout, source, place) for place, source in enumerate(sources)]
    if study.id:
        check_distinct(sources, study.id, [part["id"] for part in parts])
    categorical = set(study.categorical)
    covariates = {name: read_covariate(sources, name, name in categorical) for name in study.covariates}
    refuse(problems)
    for source, part in zip(sources, parts, strict=True):
        findings += check_repeats(source, layout, part)
    refuse([*problems, *roles.data_problems(layout, parts[0], covariates)])

    populations = _populations(study, layout, parts)
    folds = draw_folds(study, layout, populations, findings)
    columns = _stack(populations) | {f"fold.{repeat}": labels for repeat, labels in enumerate(folds)}
    spans = [slice(*ends) for ends in pairwise(accumulate(map(len, sources), initial=0))]
    arms = [
        part["arm"]
        if layout.arms and not arms_hidden(study, external=source.external)
        else np.full(len(source), NO_ARM)
        for source, part in zip(sources, parts, strict=True)
    ]
    outcomes = {outcome.name: columns[f"outcome.{outcome.name}"] for outcome in layout.outcomes}
    tables = {
        "attrition": summaries.attrition(study, layout, sources, arms),
        "missingness": summaries.missingness(sources, spans, outcomes | covariates),
    }

    covariates = _informative(study, covariates, findings)
    columns |= {f"covariate.{name}": values for name, values in covariates.items()}
    named_spans = {source: span for source, span in zip(sources, spans, strict=True) if len(source)}
    findings += roles.value_findings(layout, columns, named_spans)
    findings += roles.design_findings(study, layout, populations[0])
    findings += roles.gap_findings(study, covariates)
    columns["source"] = pd.Categorical.from_codes(
        columns["source"], [s.name for s in sources], validate=False
    )
    return Cohort(pd.DataFrame(columns, copy=False), layout, {**tables, "findings": findings_table(findings)})


def source_order(study: Study, names: list[str]) -> list[str]:
    """The trial, or the only source, then the external sources by name."""
    if study.trial is None:
        if len(names) != 1:
            raise InputError(
                f"There are {len(names)} sources and no `trial`. Name the randomised source with `trial`, "
                "or, to pool tables of one population, stack them into one source."
            )
        return names
    if study.trial not in names:
        hint = did_you_mean(study.trial, names) or f" The sources are: {', '.join(names)}."
        raise InputError(f"`trial` is {study.trial!r}, and no source has that name.{hint}")
    return sorted(names, key=lambda name: (name != study.trial, name))


def _in_order(study: Study, frames: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
    if not all(isinstance(name, str) and is_table(frame) for name, frame in frames.items()):
        raise InputError(
            "The data must be a pandas DataFrame, a polars or Arrow table, or a dict of them by source name."
        )
    return {name: as_pandas(frames[name]) for name in source_order(study, list(frames))}


def _admit_sources(
    study: Study, frames: Mapping[str, pd.DataFrame], problems: list[str], findings: list[Finding]
) -> list[Source]:
    sources = [Source(name, frame, study, problems, findings) for name, frame in frames.items()]
    for source in sources:
        admit(source, study)
        if len(source):
            continue
        counts = "".join(f"; {len(rows):,} left out ({reason})" for _, reason, rows in source.exclusions)
        if source.external:
            findings.append(warning("empty_source", f"{source.title} has no rows to use{counts}."))
        else:
            refuse(
                [*problems, f"{source.title} has no rows to analyse{counts}. Check the data and any filter."]
            )
    return sources


def _read_source(study: Study, layout: Layout, source: Source, place: int) -> dict[str, Any]:
    ids = {"id": order_by_id(source, study.id, may_repeat=study.id == study.cluster)} if study.id else {}
    columns: dict[str, Any] = {
        "source": np.full(len(source), place, dtype=np.int16),
        "source_row": source.rows,
        "external": np.full(len(source), source.external),
    }
    if arms_hidden(study, external=source.external):
        columns["arm"] = stand_in_arms(source, study.treatment)
    elif layout.arms:
        columns["arm"] = read_arms(source, study.treatment)
    else:
        columns["dose"] = source.numbers(study.treatment.column, required=True)
    if study.weights:
        columns["weight"] = read_weights(source, study.weights)
    if study.cluster:
        columns["cluster"], ids["cluster_id"] = read_clusters(source, study.cluster)
    if study.treatment.probability and not source.external:
        chances = read_chances(source, study.treatment)
        columns |= {f"probability.{arm}": chance.copy() for arm, chance in enumerate(chances.T)}
    for outcome in layout.outcomes:
        columns |= read_outcome(source, outcome)
    return columns | ids


def _populations(study: Study, layout: Layout, parts: list[dict[str, Any]]) -> list[Columns]:
    """The primary rows' columns, then the external rows' if there are any."""
    if study.cluster:  # A label that two sources share is two clusters.
        for earlier, part in pairwise(part for part in parts if len(part["cluster"])):
            part["cluster"] = part["cluster"] + earlier["cluster"].max() + 1
    primary, external = parts[0], [part for part in parts[1:] if len(part["source"])]
    populations = [primary, _stack(external)] if external else [primary]
    if study.weights:
        for population in populations:
            population["weight"] = population["weight"] / population["weight"].mean()
    if study.trial and layout.arms and not study.treatment.probability:
        totals = np.bincount(primary["arm"], primary.get("weight"), len(layout.arms))
        for arm, share in enumerate(totals / totals.sum()):
            primary[f"probability.{arm}"] = np.full(len(primary["arm"]), share)
    return list(populations)


def _stack(parts: list[Any]) -> dict[str, Any]:
    """The first part's columns, missing where a later part lacks them."""
    if len(parts) == 1:
        return dict(parts[0])
    return {
        name: np.concatenate(
            [part[name] if name in part else np.full(len(part["source"]), np.nan) for part in parts]
        )
        for name in parts[0]
    }


def _informative(study: Study, covariates: dict[str, Any], findings: list[Finding]) -> dict[str, Any]:
    """The covariates that add something, and any that an analysis names as a modifier."""
    modifiers = {str(name) for keys in study.analyses for name in np.atleast_1d(keys.get("by", []))}
    dropped = {name: finding for name, finding in redundant(covariates) if name not in modifiers}
    findings += dropped.values()
    return {name: values for name, values in covariates.items() if name not in dropped}
