"""Hiding small counts of people, and whatever in the same table would give them back.

Each rule edits a table's rows in place. A small count becomes text, such as "<5". A count from which a small
one could be had by subtraction becomes a lower limit, such as ">195", or a gap.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

Row = dict[str, Any]
"""A gap is `None`."""

COUNT_IN_TEXT = re.compile(
    r"(?<![\w.,'\"<-])(?<!= )\d[\d,]*(?:\.\d)?"
    r"(?= (?:rows?|people|persons?|patients?|values?|events?|observed|with|left out|added|removed|revised)\b)"
)
LANDMARKS = 6


def is_small(count: object, least: int) -> bool:
    """Zero is not: it tells of nobody."""
    return isinstance(count, int | float) and 0 < count < least


def shown_count(count: int, least: int) -> str:
    return f"<{least}" if is_small(count, least) else f"{count:,}"


def hide_in_text(text: str, least: int) -> str:
    """Counts in a sentence are known by the word that follows them."""
    return COUNT_IN_TEXT.sub(
        lambda found: f"<{least}" if is_small(float(found[0].replace(",", "")), least) else found[0], text
    )


def hidden_parts(parts: Sequence[int], least: int) -> list[int | str | None]:
    """Counts whose total is known. If any is small, the largest becomes the limit that the total implies."""
    small = [count for count in parts if is_small(count, least)]
    if not small:
        return list(parts)
    shown: list[int | str | None] = [f"<{least}" if is_small(count, least) else count for count in parts]
    largest = max(parts) if max(parts) >= least else 0
    together = largest + sum(small)
    if together == len(small) + (least if largest else 0) or (
        not largest and together == len(small) * (least - 1)
    ):
        return [None] * len(parts)  # only one set of counts has this total
    if largest:
        shown[parts.index(largest)] = f">{max(together - len(small) * (least - 1), least) - 1:,}"
    return shown


def landmarks(times: Iterable[float]) -> list[float]:
    """The times at which numbers at risk are printed, and so kept in preference to others.

    They cut follow-up into equal parts if the curve has such times, or else are evenly spaced among them.
    """
    ordered = sorted(set(times))
    known = {round(time, 9): time for time in ordered}
    for parts in (LANDMARKS - 1, LANDMARKS, 4, 3) if len(ordered) > LANDMARKS else ():
        even = [round(ordered[-1] * k / parts, 9) for k in range(parts + 1)]
        if all(time in known for time in even):
            return [known[time] for time in even]
    return sorted({ordered[round(k * (len(ordered) - 1) / (LANDMARKS - 1))] for k in range(LANDMARKS)})


def keep_apart(rows: Iterable[Row], column: str, least: int) -> None:
    """For nested counts: blank each that is within a small count of an earlier one."""
    kept: set[int] = set()
    for row in rows:
        if row[column] is not None and not is_small(row[column], least):
            if any(is_small(abs(row[column] - other), least) for other in kept):
                row[column] = None
            else:
                kept.add(row[column])


def groups(rows: Iterable[Row], *columns: str) -> list[list[Row]]:
    found = defaultdict(list)
    for row in rows:
        found[tuple(row.get(column) for column in columns)].append(row)
    return list(found.values())


def _blank(row: Row, *columns: str) -> None:
    row |= {column: None for column in columns if column in row}


def _attrition(rows: list[Row], least: int) -> None:
    """The totals are among the rows: an arm of None is all arms, and the step `read` is all steps."""
    for own in groups(rows, "source"):
        steps = groups((row for row in own if row["step"] != "read"), "step", "reason")
        totals = [step[0]["rows"] for step in steps]
        if not any(is_small(row["rows"], least) for step in steps for row in step):
            continue
        read, *read_by_arm = (row for row in own if row["step"] == "read")
        if any(is_small(total, least) for total in totals):
            rest = sum(total for total in totals if total >= least)
            read["rows"] = f">{rest:,}" if rest else None
        for row in read_by_arm:
            row["rows"] = None
        for total, *arms in steps:
            counts = [row["rows"] for row in arms]
            shown = [None] * len(arms) if is_small(total["rows"], least) else hidden_parts(counts, least)
            for row, count in zip(arms, shown, strict=True):
                row["rows"] = count


def _baseline(rows: list[Row], least: int) -> None:
    for own in groups(rows, "source", "arm", "covariate"):
        size, missing = own[0]["n"], own[0]["missing"]
        if size - missing < least:
            for row in own:
                _blank(row, "missing", "mean", "sd", "count", "share")
        elif own[0]["count"] is not None:
            counts = [int(row["count"]) for row in own]
            # A 0/1 covariate has no row for its zeros, and a percentage would tell how many values there are.
            unlisted = [size - missing - sum(counts), missing * is_small(missing, least)]
            shown = hidden_parts([*counts, *unlisted], least)
            for row, count, masked in zip(own, counts, shown, strict=False):
                share = count / (size - missing + unlisted[1])
                row |= {"count": masked, "share": share if masked == count else None}


def _missingness(rows: list[Row], least: int) -> None:
    for row in rows:
        if row["missing"]:
            row["missing"] = hidden_parts([row["missing"], row["rows"] - row["missing"]], least)[0] or "some"


def _follow_up(rows: list[Row], least: int) -> None:
    """The numbers at risk give the sum of any two endings, so one small count hides the others."""
    endings = [name for name in rows[0] if name not in ("analysis", "arm", "subgroup", "n")]
    for own in groups(rows, "arm"):
        if any(is_small(row[name], least) for row in own for name in endings):
            for row in own:
                _blank(row, *(name for name in endings if not is_small(row[name], least)))


def _arm_means(rows: list[Row], least: int) -> None:
    """Subgroups add up to the whole arm, and a crude risk times the outcomes observed is the events."""
    revealing = [
        row
        for row in rows
        if row["observed"] is not None
        and any(
            is_small(count, least)
            for count in (row["observed"], row["events"], row["observed"] - (row["events"] or 0))
        )
    ]
    split = {row["arm"] for row in revealing if row["subgroup"]}
    for row in [*revealing, *(row for row in rows if row["subgroup"] and row["arm"] in split)]:
        _blank(row, *(name for name in ("observed", "events") if not is_small(row[name], least)))


def _sizes(rows: list[Row], least: int) -> None:
    for column in ("n", "independent_units"):
        keep_apart((row for row in rows if not row["subgroup"]), column, least)
        for own in groups(rows, "analysis"):
            if any(is_small(row[column], least) for row in own):
                for row in own:
                    row[column] = row[column] if is_small(row[column], least) else None


def _curves(rows: list[Row], least: int) -> None:
    _sizes(rows, least)
    for own in groups((row for row in rows if row["at_risk"] is not None), "outcome", "contrast", "subgroup"):
        first = landmarks(row["x"] for row in own)
        keep_apart(sorted(own, key=lambda row: (row["x"] not in first, row["x"])), "at_risk", least)
    for own in groups(rows, "outcome", "contrast", "x"):  # subgroups add up to the whole arm
        if any(row["subgroup"] and is_small(row["at_risk"], least) for row in own):
            for row in own:
                if not row["subgroup"] and not is_small(row["at_risk"], least):
                    _blank(row, "at_risk")


def _periods(rows: list[Row], least: int) -> None:
    """Two counts of one arm's followers differ by those who left. Unweighted, so do the effective sizes."""
    for own in groups(rows, "arm", "subgroup"):
        first = landmarks(row["period"] for row in own)
        keep_apart(
            sorted(own, key=lambda row: (row["period"] not in first, row["period"])), "following", least
        )
        for row in own:
            if row["following"] is None or is_small(row["following"], least):
                _blank(row, "effective_size", "largest_weight")


def _weights(rows: list[Row], least: int) -> None:
    for row in rows:
        if is_small(row["rows"], least):
            _blank(row, "effective_size")
        parts = [row["truncated_rows"], max(row["rows"] - row["truncated_rows"], 0)]
        if any(is_small(count, least) for count in parts):
            row |= {"truncated_rows": hidden_parts(parts, least)[0], "truncated_share": None}


def _external_bias(rows: list[Row], least: int) -> None:
    for row in rows:
        if is_small(row["n"], least):
            _blank(row, "effective_n")


def _findings(rows: list[Row], least: int) -> None:
    for row in rows:
        row["message"] = hide_in_text(row["message"], least)


def _changes(rows: list[Row], least: int) -> None:
    for row in rows:
        if is_small(row["added"], least) or is_small(row["removed"], least):
            _blank(row, "before")


def _history(rows: list[Row], least: int) -> None:
    for own in groups(reversed(rows), "analysis", "subgroup"):
        for column in ("n", "independent_units"):
            keep_apart(own, column, least)
    for row in rows:
        row["reason"] = hide_in_text(row["reason"] or "", least)


RULES: dict[str, Callable[[list[Row], int], None]] = {
    "attrition": _attrition,
    "baseline": _baseline,
    "missingness": _missingness,
    "follow_up": _follow_up,
    "arm_means": _arm_means,
    "estimates": _sizes,
    "curves": _curves,
    "periods": _periods,
    "weights": _weights,
    "external_bias": _external_bias,
    "findings": _findings,
    "changes": _changes,
    "history": _history,
}
"""What each table needs against subtraction. Its small counts are then hidden by their declaration."""
