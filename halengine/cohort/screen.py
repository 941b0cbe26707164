"""Screens for columns that read without error and would still mislead."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from halengine.arrays import Floats, Ints
from halengine.cohort.cells import as_text
from halengine.cohort.source import Source
from halengine.results.findings import Finding, note, warning

Columns = Mapping[str, Any]

_ONES = [(10.0**digits - 1) / 9 for digits in range(1, 10)]
_NINES = [9 * ones for ones in _ONES]
USUAL_CODES = frozenset(
    [*_NINES, *(-code for code in _NINES), 99.9, 999.9, 777, 888, 997, 998, 7777, 8888, 9998, -88, -888]
)
"""One such value, far from the rest, is taken for a missing-value code."""
MISSING_CODES = USUAL_CODES | {
    sign * code
    for sign in (1, -1)
    for code in (
        *(digit * ones for digit in (5, 6, 7, 8) for ones in _ONES[digit < 7 :]),
        *(nines - less for nines in _NINES[1:] for less in range(1, 5)),
        *(77.7, 88.8, 99.9, 99.99, 777.7, 888.8, 999.9, 999.99, 9999.9, 9999.99),
    )
}
"""The others are, if they recur or come with a usual one."""
ID_NAME = re.compile(r"(.*[ _.]|u?subj(ect)?|pat(ient)?|person|record|p)?id(num)?|seqn|mrn", re.IGNORECASE)
FEWEST_TO_JUDGE = 20
GLANCE = 200


def likely_missing_codes(values: Floats) -> list[float]:
    """Values such as 77 and 99 that lie further from all the others than those lie from each other."""
    if not len(values) or not {np.fmin.reduce(values), np.fmax.reduce(values)} & MISSING_CODES:
        return []
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    coded = np.isin(distinct, list(MISSING_CODES))
    runs = [len(coded) if coded.all() else int(side.argmin()) for side in (coded, coded[::-1])]
    # Codes hide one another, so every run of them at the two ends is tried, the longest first.
    for below, above in sorted(product(range(runs[0] + 1), range(runs[1] + 1)), key=sum, reverse=True):
        kept = slice(below, len(distinct) - above)
        rest, ends = distinct[kept], np.r_[:below, kept.stop : len(distinct)]
        if len(rest) < 2 or counts[kept].sum() < FEWEST_TO_JUDGE:
            continue
        codes = distinct[ends]
        # A 9 is an ordinary count unless it stands very far out.
        far = np.maximum(codes - rest[-1], rest[0] - codes) > np.ptp(rest) * np.where(abs(codes) < 10, 3, 1)
        recurs = (counts[ends] > 1) & ((codes < 0) | (codes > rest[-1]))
        if far.all() and (USUAL_CODES & set(codes) or recurs.any()):
            return codes.tolist()
    return []


def suspect_values(name: str, values: Floats, source: Source) -> Iterator[Finding]:
    for code in likely_missing_codes(values):
        rows = values == code
        value = as_text(code) if source.is_shared(rows) else "the value"
        yield warning(
            "likely_missing_code",
            f"{source.locate(name, rows)}: {value} lies far from the others and looks like a missing-value "
            f"code. If it is one, {source.advice.as_missing}.",
        )


def looks_like_id(name: str, values: Floats) -> bool:
    """Whole numbers that never repeat, named as an id or so close together that measurements would."""
    if len(values) < FEWEST_TO_JUDGE or not (values[:GLANCE] % 1 == 0).all():
        return False
    span = values.max() - values.min() + 1
    dense = span < len(values) ** 2 / 20
    return bool(len(values) <= span and (dense or ID_NAME.fullmatch(name)) and pd.Index(values).is_unique)


def is_copy(covariate: Floats | pd.Categorical, target: Floats | Ints) -> bool:
    """Whether a covariate is the target in other units or under other labels."""
    if len(target) < FEWEST_TO_JUDGE or not _corresponds(covariate[:GLANCE], target[:GLANCE], unsure=True):
        return False
    return _corresponds(covariate, target, unsure=False)


def _corresponds(covariate: Floats | pd.Categorical, target: Floats | Ints, *, unsure: bool) -> bool:
    """`unsure` is the answer if too little is filled in, or varies, to tell."""
    values = covariate
    if isinstance(covariate, pd.Categorical):
        values = np.where(covariate.codes < 0, np.nan, covariate.codes)
    both = ~np.isnan(values + target)
    if np.count_nonzero(both) < max(FEWEST_TO_JUDGE, len(both) / 4):
        return unsure
    values, target = values[both], target[both]
    x, y = values - values.mean(), target - target.mean()
    xx, yy, xy = x @ x, y @ y, x @ y
    if not xx or not yy:
        return unsure
    if abs(xy) > (1 - 1e-10) * np.sqrt(xx) * np.sqrt(yy):
        return True
    # Three or more arms can be relabelled in an order that no line follows.
    if target.dtype.kind == "f" or target.max() < 2:
        return False
    arm = target.astype(np.intp)
    label_of_arm = np.full(arm.max() + 1, np.nan)
    label_of_arm[arm] = values
    return bool((label_of_arm[arm] == values).all()) and len(np.unique(values)) == len(np.unique(arm))


def redundant(covariates: Columns) -> Iterator[tuple[str, Finding]]:
    """Covariates that are constant or repeat an earlier one, and so have nothing to add."""
    earlier: dict[bytes, list[tuple[str, np.ndarray]]] = {}
    for name, column in covariates.items():
        values = column.codes if isinstance(column, pd.Categorical) else column
        if (values == values[0]).all() or (np.isnan(values[0]) and np.isnan(values).all()):
            state = "is always missing" if pd.isna(column[0]) else "is constant"
            yield name, note("constant_covariate", f"The covariate {name!r} {state}, and is left out.")
            continue
        alike = earlier.setdefault(np.nan_to_num(values[:GLANCE]).tobytes(), [])
        twin = next((other for other, seen in alike if np.array_equal(values, seen, equal_nan=True)), None)
        if twin is None:
            alike.append((name, values))
        else:
            yield (
                name,
                note("duplicate_covariate", f"The covariate {name!r} repeats {twin!r}, and is left out."),
            )


def other_units(name: str, trial: Floats, external: Floats, source: Source) -> Iterator[Finding]:
    ours, theirs = trial[~np.isnan(trial)], external[~np.isnan(external)]
    if min(len(ours), len(theirs)) < FEWEST_TO_JUDGE:
        return
    means, sds = (ours.mean(), theirs.mean()), (ours.std(), theirs.std())
    binary = [bool(((values == 0) | (values == 1)).all()) for values in (ours, theirs)]
    if all(binary) or not min(sds):
        return
    if any(binary) or abs(means[0] - means[1]) > np.sqrt(2) * np.hypot(*sds) or max(sds) > 5 * min(sds):
        yield warning(
            "other_units",
            f"{name!r} may be in other units, or coded another way, in {source.name!r}: its mean is "
            f"{means[1]:.3g} (SD {sds[1]:.3g}) there and {means[0]:.3g} (SD {sds[0]:.3g}) in the trial. "
            f"If so, convert it {source.advice.by_scaling}.",
        )
