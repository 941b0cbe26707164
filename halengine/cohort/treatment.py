"""The treatment: arms with a stated direction and their known chances, or a dose."""

import numpy as np

from halengine.arrays import Floats, Ints
from halengine.cohort.cells import Cells, as_text
from halengine.cohort.source import Source
from halengine.errors import did_you_mean
from halengine.spec.study import Label, Treatment

NO_ARM = -1


def arm_labels(treatment: Treatment) -> tuple[Label, ...]:
    """Control first; none for a dose."""
    if treatment.type == "dose":
        return ()
    return (0, 1) if treatment.control is None else (treatment.control, *treatment.treated)


def match_arms(cells: Cells, treatment: Treatment) -> Ints:
    arm = np.full(len(cells.numbers), NO_ARM)
    for code, label in enumerate(arm_labels(treatment)):
        arm[cells.equal(label)] = code
    return arm


def read_arms(source: Source, treatment: Treatment) -> Ints:
    name, cells = treatment.column, source.cells(treatment.column)
    arm = match_arms(cells, treatment)
    source.require(name, cells.missing & (arm == NO_ARM))
    unnamed = (arm == NO_ARM) & ~cells.missing
    if not unnamed.any():
        return arm
    mostly_named = {0, 1} <= set(np.unique(arm)) and unnamed.mean() < 0.1
    if treatment.control is None and not mostly_named:
        problem = (
            f"the treatment holds {source.name_values(cells, ~cells.missing)}, not 0 and 1, "
            "so it has no direction"
        )
        remedy = (
            f'Name the arms, as in treatment = {{ column = "{name}", treated = "...", control = "..." }}, '
            'or give it type = "dose"'
        )
    else:
        problem = f"the study names no arm for {source.name_values(cells, unnamed)}"
        unseen = [as_text(label) for code, label in enumerate(arm_labels(treatment)) if code not in arm]
        others = source.shared_values(cells, unnamed)
        hints = "".join(f"No row is in the arm {label!r}.{did_you_mean(label, others)} " for label in unseen)
        remedy = (
            f"{hints}Correct it {source.advice.by_recoding}, name it among the arms with `treated` and "
            f"`control`, or leave its rows out {source.advice.by_filter}"
        )
    source.complain(name, unnamed, problem, remedy)
    return arm


def stand_in_arms(source: Source, treatment: Treatment) -> Ints:
    """Arms in their declared shares, for a blinded trial. Every replicate of a simulation draws its own."""
    thresholds = np.cumsum(read_chances(source, treatment).mean(axis=0))[:-1]
    return np.searchsorted(thresholds, (np.arange(len(source)) + 0.5) / len(source))


def read_chances(source: Source, treatment: Treatment) -> Floats:
    """The declared chance of each arm, rows by arms."""
    chances = np.empty((len(source), 1 + len(treatment.probability)))
    for arm, chance in enumerate(treatment.probability, start=1):
        chances[:, arm] = source.numbers(chance, required=True) if isinstance(chance, str) else chance
    chances[:, 0] = 1 - chances[:, 1:].sum(axis=1)
    for arm, chance in enumerate(treatment.probability, start=1):
        if isinstance(chance, str):
            impossible = (chances[:, arm] <= 0) | (chances[:, 0] <= 0)
            remedy = "Every arm's chance, control included, must lie strictly between 0 and 1"
            source.complain(chance, impossible, "the probability leaves an arm no chance", remedy)
    return chances
