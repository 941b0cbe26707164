"""Several rows for one patient: sound for two eyes or a crossover, and not for stretches of one follow-up."""

from collections.abc import Iterator

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.cohort.cohort import Layout
from halengine.cohort.screen import Columns
from halengine.cohort.source import Source
from halengine.results.findings import Finding, warning

FEWEST_EVENTS = 10
BY_CHANCE = 1e-4
ONE_ROW = "Keep one row for each patient, with the arm and the follow-up from one time zero, or give `period`"
IMMORTAL = "Time spent waiting for treatment would count as survival in an arm (immortal time)"


def check_repeats(source: Source, layout: Layout, part: Columns) -> Iterator[Finding]:
    """Refuse rows that follow one another in time, as start-stop rows do."""
    study = source.study
    if not study.cluster or not layout.arms or len(part["cluster"]) == len(np.unique(part["cluster"])):
        return
    cluster, arm = part["cluster"], part["arm"]
    mixed = _per_cluster(cluster, arm != _largest(cluster, arm)) > 0
    timed = any(outcome.type == "time_to_event" for outcome in layout.outcomes)
    if study.id == study.cluster and mixed.any() and timed:
        remedy = f"{IMMORTAL}. {ONE_ROW}; or, if the rows run side by side as two eyes do, remove `id`"
        source.complain(study.cluster, mixed, "one patient is in both arms", remedy)
        return
    for outcome in layout.outcomes:
        if outcome.type not in ("binary", "time_to_event"):
            continue
        y = part[f"outcome.{outcome.name}"]
        events = part.get(f"event.{outcome.name}", y) > 0
        if (_per_cluster(cluster, events) > 1).any():
            continue
        if _only_among(events & mixed, arm != 0, cluster):
            problem = (
                f"one patient is in both arms, and never has the event {outcome.name!r} before treatment"
            )
            source.complain(study.cluster, mixed, problem, f"{IMMORTAL}. {ONE_ROW}")
            return
        if outcome.type == "time_to_event" and _only_among(events, y == _largest(cluster, y), cluster):
            problem = f"these look like start-stop rows: only a patient's last has the event {outcome.name!r}"
            source.complain(study.cluster, _per_cluster(cluster, arm >= 0) > 1, problem, ONE_ROW)
            return
    if study.id == study.cluster and mixed.any():
        yield warning(
            "patient_in_both_arms",
            f"In {source.name!r}, some patients have rows in more than one arm. That is sound if the arms "
            "were assigned, as in a crossover trial, and biased if patients switched as they fared.",
        )


def _per_cluster(cluster: Ints, rows: Bools) -> Ints:
    """For each row, how many of its cluster's rows are among these."""
    return np.bincount(cluster[rows], minlength=cluster.max() + 1)[cluster]


def _largest(cluster: Ints, values: Floats | Ints) -> Floats:
    largest = np.full(cluster.max() + 1, -np.inf)
    np.fmax.at(largest, cluster, values)
    return largest[cluster]


def _only_among(events: Bools, rows: Bools, cluster: Ints) -> bool:
    """Whether every event falls in these rows, which events placed at random in their clusters would not."""
    if events.sum() < FEWEST_EVENTS or not rows[events].all():
        return False
    shares = _per_cluster(cluster, rows) / np.bincount(cluster)[cluster]
    return bool(shares[events].prod() < BY_CHANCE)
