"""Numbers and dates as different countries write them. What could be read two ways is never guessed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from halengine.arrays import Bools
from halengine.cohort.cells import DURATION, SECONDS_IN_DAY, as_number

EVIDENCE_ROWS = 2000
NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
SPACES = "[ '\N{RIGHT SINGLE QUOTATION MARK}]"
SPACED = rf"[-+]?\d{{1,3}}({SPACES}\d{{3}})+([.,]\d+)?"
WITH_DECIMAL = {
    ".": r"[-+]?(\d*\.\d+([eE][-+]?\d+)?|[1-9]\d{0,2}(,\d{2})*(,\d{3})+(\.\d*)?)",
    ",": r"[-+]?(\d*,\d+([eE][-+]?\d+)?|[1-9]\d{0,2}(\.\d{3})+(,\d*)?)",
}
"""The numbers with a mark in them that can be read with each decimal mark."""
OTHER_MARK = {".": ",", ",": "."}

ISO_DATE = r"\d{4}-\d\d-\d\d([T ]\d.*)?"
LOCAL_DATE = (
    r"(\d{1,2}[-/.]\d{1,2}[-/.](\d\d|\d{4})|\d{4}[/.]\d{1,2}[/.]\d{1,2}|\d{1,2}[- ]?[A-Za-z]{3}[- ]?\d{2,4})"
    r"([ :]\d.*)?"
)
DATE_FORMATS = ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d%b%Y", "%d/%b/%Y")


class Ambiguous(Exception):
    """Some of a column's distinct values could be read in two ways."""

    def __init__(self, values: Bools, problem: str) -> None:
        self.values, self.problem = values, problem


def matching(text: pa.Array, pattern: str) -> Bools:
    return np.asarray(pc.match_substring_regex(text, f"^(?:{pattern})$").fill_null(False))


@dataclass(frozen=True)
class Notation:
    """What is known of a file's decimal mark, for columns whose own cells do not show it."""

    stated: str | None
    seen: frozenset[str]
    delimiter: str | None

    @classmethod
    def of(cls, columns: Iterable[pa.ChunkedArray], stated: str | None, delimiter: str | None) -> Self:
        chunks = [chunk for column in columns for chunk in column[:EVIDENCE_ROWS].cast(pa.string()).chunks]
        point, comma = _readings(pc.utf8_trim_whitespace(pa.chunked_array(chunks, pa.string())))
        shown = {".": (point & ~comma).any(), ",": (comma & ~point).any()}
        return cls(stated, frozenset(mark for mark in shown if shown[mark]), delimiter)

    @property
    def points_are_decimal(self) -> bool:
        if self.stated:
            return self.stated == "."
        return "," not in self.seen and (self.delimiter != ";" or "." in self.seen)

    def plain(self, text: pa.Array) -> pa.Array:
        """A column's distinct values, with its numbers written with a decimal point and no separators."""
        text = pc.replace_substring_regex(text, "^\N{MINUS SIGN}", "-")
        text = pc.if_else(matching(text, SPACED), pc.replace_substring_regex(text, SPACES, ""), text)
        point, comma = _readings(text)
        if not comma.any() and not np.asarray(pc.match_substring(text, ",").fill_null(False)).any():
            return text
        if self.stated:
            point, comma = (point, comma & False) if self.stated == "." else (point & ~comma, comma)
        elif (point & comma).any():
            by_comma = self._settle(text, point, comma) == ","
            point, comma = (point & ~comma, comma) if by_comma else (point, comma & ~point)
        with_comma = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
        return pc.if_else(comma, with_comma, pc.if_else(point, pc.replace_substring(text, ",", ""), text))

    def _settle(self, text: pa.Array, point: Bools, comma: Bools) -> str:
        """The decimal mark of the values, such as 1,234, that either could be."""
        either = point & comma
        has = {mark: np.asarray(pc.match_substring(text, mark).fill_null(False)) for mark in ".,"}
        sure = {".": point & ~comma, ",": comma & ~point}
        shown = [mark for mark in sure if sure[mark].any()]
        if len(shown) == 1:
            mark, separator = shown[0], has[OTHER_MARK[shown[0]]]
            # Among decimals that never separate thousands, 1,234 is as likely a slip of the other mark.
            if not (either & separator).any() or (sure[mark] & separator).any():
                return mark
        elif not shown:
            if self.seen == {"."} or (self.points_are_decimal and not (either & has[","]).any()):
                return "."
            if self.seen == {","} and (self.delimiter not in (",", None) or not (either & has["."]).any()):
                return ","
        example = "1,234" if (either & has[","]).any() else "1.234"
        raise Ambiguous(
            either,
            f"a number written like {example} could be about one or over a thousand. "
            'Say which with the source\'s decimal = "." or decimal = ",".',
        )


def _readings(text: pa.Array) -> tuple[Bools, Bools]:
    return matching(text, WITH_DECIMAL["."]), matching(text, WITH_DECIMAL[","])


def as_durations(text: pa.Array) -> pa.Array | None:
    """A column's distinct values as lengths of time, such as 36:15:00, or None if they are something else."""
    if matching(text, DURATION.pattern).sum() < len(text) - text.null_count:
        return None
    days = np.array([as_number(cell or "") for cell in text.to_pylist()])
    return (
        pa.array(np.rint(days * SECONDS_IN_DAY * 1e6), from_pandas=True)
        .cast(pa.int64())
        .cast(pa.duration("us"))
    )


def as_dates(text: pa.Array, stated: str | None) -> pa.Array | None:
    """A column's distinct values as dates, or None if they are something else."""
    filled = np.asarray(text.is_valid())
    if matching(text, ISO_DATE)[filled].all():
        dates = _parse(text, "ISO8601")
        return _as_array(dates) if dates[filled].notna().all() else None
    local = matching(text, LOCAL_DATE)
    if stated and local[filled].mean() <= 0.5:
        read = (dates := _parse(text, stated)).notna().to_numpy()
        if read[filled].all():
            return _as_array(dates)
        # Dates among numbers are spelt so that the cohort knows them, and refuses the fewer of the two.
        among_numbers = (read & local).any() and matching(text, NUMBER)[filled & ~read].all()
        return pc.coalesce(_as_array(dates).cast(pa.string()), text) if among_numbers else None
    if local[filled].mean() <= 0.5:
        return None
    slashed = pc.replace_substring_regex(text, "[-. ]", "/")
    readings = [_parse(text, stated)] if stated else [_parse(slashed, form) for form in DATE_FORMATS]
    whole = [dates for dates in readings if dates[filled].notna().all()]
    if whole and all(dates.equals(whole[0]) for dates in whole):
        return _as_array(whole[0])
    if not stated and not local[filled].all():
        raise Ambiguous(
            filled & ~local,
            "the cell is not written as the column's dates are. Correct it, or declare it under `missing`.",
        )
    if stated:
        raise Ambiguous(
            filled & readings[0].isna().to_numpy(), "the date does not fit `date_format`. Correct either."
        )
    raise Ambiguous(
        filled,
        "a date written like 03/04/2020 can be read in more than one way. Say how with the source's "
        'date_format, such as "%d/%m/%Y" or "%m/%d/%Y"; or list the column under `categorical`.',
    )


def _parse(text: pa.Array, form: str) -> pd.Series:
    return pd.to_datetime(text.to_pandas(), format=form, errors="coerce", utc=True).dt.tz_localize(None)


def _as_array(dates: pd.Series) -> pa.Array:
    array = pa.array(dates, pa.timestamp("us"), safe=False)
    return array.cast(pa.date32()) if dates.equals(dates.dt.normalize()) else array
