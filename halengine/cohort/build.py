"""The fuse stage: from each source's table to one checked cohort."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from halengine.arrays import as_pandas, is_table
from halengine.cohort import roles, summaries
from halengine.cohort.arms_by_design import leave_out_treated, read_strata, single_arm, undeclared_single_arm
from halengine.cohort.cells import as_text
from halengine.cohort.cohort import Cohort, Layout
from halengine.cohort.covariates import read_covariate
from halengine.cohort.outcomes import read_outcome, settle_type
from halengine.cohort.patterns import spelt_out
from halengine.cohort.people import admit, check_distinct, order_by_id, read_clusters, read_weights
from halengine.cohort.periods import Periods, for_folds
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
    periods = Periods.read(sources[0]) if study.period else None
    by_period = [periods.columns, *map(periods.of_external, sources[1:])] if periods else []
    layout = Layout(
        treatment=study.treatment.column,
        arms=tuple(map(as_text, arm_labels(study.treatment))),
        outcomes=periods.outcomes
        if periods
        else tuple(settle_type(own, sources[0]) for own in study.outcomes),
        trial=study.trial,
        design=study.design,
        target=study.target,
        repeats=study.repeats,
        **(periods.layout if periods else {}),
    )
    parts = [_read_source(study, layout, source, place) for place, source in enumerate(sources)]
    if study.id:
        # The study's patients may well belong to the target.
        check_distinct([s for s in sources if not s.is_target], study.id, [part["id"] for part in parts])
    if study.weights and not any(source.has(study.weights) for source in sources) and not problems:
        problems.append(f"No source has the column {study.weights!r}, which `weights` names. Check the name.")
    problems += undeclared_single_arm(study, layout, parts[0].get("arm", ()), len(sources))
    categorical = set(study.categorical)
    covariates = {name: read_covariate(sources, name, name in categorical) for name in study.covariates}
    if periods:
        parts = [{**part, **own} for part, own in zip(parts, by_period, strict=True)]
        covariates |= periods.first_values
        for name in study.time_varying if len(sources) > 1 else ():
            covariates[name] = read_covariate(sources, name, name in categorical)
    refuse(problems)
    for source, part in zip(sources, parts, strict=True):
        findings += [] if source.is_target else check_repeats(source, layout, part)
    populations = _populations(study, layout, parts)
    refuse([*problems, *roles.data_problems(layout, populations[0], covariates)])
    folds = draw_folds(study, layout, for_folds(layout, populations), findings)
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
        "missingness": summaries.missingness(sources, spans, outcomes, covariates),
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
    if study.target is not None:
        if study.target not in names or len(names) != 2:
            raise InputError(
                f"With `target = {study.target!r}` there are two sources: that one, and the study's own. "
                f"The sources are: {', '.join(names)}. Check the name, and leave out any external data."
            )
        own = [name for name in names if name != study.target]
        return [*source_order(study.model_copy(update={"target": None}), own), study.target]
    if study.design and len(names) < 2:
        raise InputError("A single-arm trial needs a source of controls beside it. Add one.")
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
        if study.design and source.external:
            leave_out_treated(source, study)
        if len(source):
            continue
        counts = "".join(f"; {len(rows):,} left out ({reason})" for _, reason, rows in source.exclusions)
        if source.external and not source.is_target:
            findings.append(warning("empty_source", f"{source.title} has no rows to use{counts}."))
        else:
            refuse(
                [*problems, f"{source.title} has no rows to analyse{counts}. Check the data and any filter."]
            )
    return sources


def _read_source(study: Study, layout: Layout, source: Source, place: int) -> dict[str, Any]:
    if source.is_target:
        return _read_target(study, source, place)
    ids = {"id": order_by_id(source, study.id, may_repeat=study.id == study.cluster)} if study.id else {}
    columns: dict[str, Any] = {
        "source": np.full(len(source), place, dtype=np.int16),
        "source_row": source.rows,
        "external": np.full(len(source), source.external and not study.design),
    }
    if arms_hidden(study, external=source.external):
        columns["arm"] = stand_in_arms(source, study.treatment)
    elif study.design:
        columns["arm"] = single_arm(source, study)
    elif layout.arms:
        columns["arm"] = read_arms(source, study.treatment)
    else:
        columns["dose"] = source.numbers(study.treatment.column, required=True)
    if study.weights:
        columns["weight"] = read_weights(source, study.weights)
    if study.treatment.strata and not source.external:
        columns["stratum"] = read_strata(source, study.treatment.strata)
    if study.cluster:
        columns["cluster"], ids["cluster_id"] = read_clusters(source, study.cluster)
    if study.treatment.probability and not source.external:
        chances = read_chances(source, study.treatment)
        columns |= {f"probability.{arm}": chance.copy() for arm, chance in enumerate(chances.T)}
    for outcome in () if study.period else layout.outcomes:
        columns |= read_outcome(source, outcome)
    return columns | ids


def _read_target(study: Study, source: Source, place: int) -> dict[str, Any]:
    """Rows with no arm and no outcome. Without ids or clusters of its own, each row stands alone."""
    ids = (
        order_by_id(source, str(study.id), may_repeat=True)
        if source.has(study.id)
        else source.rows.astype(np.uint64)
    )
    columns = {
        "source": np.full(len(source), place, dtype=np.int16),
        "source_row": source.rows,
        "external": np.full(len(source), True),
        "arm": np.full(len(source), NO_ARM),
        "id": ids,
        "weight": read_weights(source, study.weights or ""),
        "cluster": np.arange(len(source)),
        "cluster_id": ids,
    }
    if source.has(study.cluster):
        columns["cluster"], columns["cluster_id"] = read_clusters(source, str(study.cluster))
    unused = {"id": study.id, "weight": study.weights, "cluster": study.cluster, "cluster_id": study.cluster}
    return {name: values for name, values in columns.items() if unused.get(name, True)}


def _populations(study: Study, layout: Layout, parts: list[dict[str, Any]]) -> list[Columns]:
    """The primary rows' columns, then the external rows' if there are any."""
    if study.cluster:  # A label that two sources share is two clusters.
        for earlier, part in pairwise(part for part in parts if len(part["cluster"])):
            part["cluster"] = part["cluster"] + earlier["cluster"].max() + 1
    primary, external = parts[0], [part for part in parts[1:] if len(part["source"])]
    if study.design:
        primary, external = _stack([primary, *external]), []
    populations = [primary, _stack(external)] if external else [primary]
    if study.weights:
        for population in populations:
            population["weight"] = population["weight"] / population["weight"].mean()
    if study.is_randomised and layout.arms and not study.treatment.probability:
        totals = np.bincount(primary["arm"], primary.get("weight"), len(layout.arms))
        for arm, share in enumerate(totals / totals.sum()):
            primary[f"probability.{arm}"] = np.full(len(primary["arm"]), share)
    if study.target:
        size = len(populations[1]["source"])
        for name in primary.keys() - populations[1].keys():
            is_chance = name.startswith("probability.")
            populations[1][name] = np.full(size, primary[name].mean() if is_chance else np.nan)
    return list(populations)


def _stack(parts: list[Any]) -> dict[str, Any]:
    """The first part's columns, missing where a later part lacks them."""
    if len(parts) == 1:
        return dict(parts[0])
    return {
        name: (union_categoricals if isinstance(first, pd.Categorical) else np.concatenate)(
            [part[name] if name in part else np.full(len(part["source"]), np.nan) for part in parts]
        )
        for name, first in parts[0].items()
    }


def _informative(study: Study, covariates: dict[str, Any], findings: list[Finding]) -> dict[str, Any]:
    """The covariates that add something, and any that an analysis names as a modifier."""
    modifiers = {str(name) for keys in study.analyses for name in np.atleast_1d(keys.get("by", []))}
    dropped = {name: finding for name, finding in redundant(covariates) if name not in modifiers}
    # A time-varying covariate is still used in the later periods.
    findings += [finding for name, finding in dropped.items() if name not in study.time_varying]
    return {name: values for name, values in covariates.items() if name not in dropped}
