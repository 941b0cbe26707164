"""From a column as it was read to a column of numbers, dates or text, with the source's codings applied."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from halengine.cohort.cells import (
    BLANKS,
    NOT_AVAILABLE,
    SECONDS_IN_DAY,
    as_number,
    as_text,
    fold,
    is_flag,
    tidy,
)
from halengine.cohort.precision import widened, without_roundoff
from halengine.cohort.source import name_rows
from halengine.errors import InputError
from halengine.ingest.coding import Coding
from halengine.ingest.notation import NUMBER, Ambiguous, Notation, as_dates, as_durations, matching
from halengine.ingest.raw import Raw
from halengine.spec.sources import Files
from halengine.spec.study import Label

COMMON_GAPS = pa.array(["NA", ".", "NULL"])
FEW_WORDS = 50
LARGEST_EXACT = 2**53
FIGURES = r"[^A-DF-Za-df-z]*\d"
"""A number in any notation: it ends in a digit, and has no letter but an exponent's."""


@dataclass(frozen=True)
class Typist:
    """Types the columns of one file."""

    raw: Raw
    options: Files

    @cached_property
    def notation(self) -> Notation:
        text = [column for column in self.raw.columns.values() if is_text(column.type)]
        return Notation.of(text, self.options.decimal, self.raw.delimiter)

    def column(self, name: str, column: pa.ChunkedArray, coding: Coding) -> pa.ChunkedArray:
        if is_text(column.type) or (coding.recode and not pa.types.is_temporal(column.type)):
            typed = self._from_text(name, column.cast(pa.string()), coding, written=is_text(column.type))
        else:
            typed = _blank_codes(column, coding.missing)
        if coding.scale is None:
            return typed
        numbers = _cast(typed, pa.float64()) if is_text(typed.type) else typed
        if pa.types.is_duration(typed.type):
            numbers = pa.chunked_array(
                [pa.array(typed.to_numpy() / np.timedelta64(1, "D"), from_pandas=True)]
            )
        if numbers is None or not is_number(numbers.type):
            raise InputError(
                f"{self.raw.origin}, column {name!r}: `scale` needs numbers. "
                "Declare the column's text under `missing` or `recode`."
            )
        scaled = numbers.cast(pa.float64(), safe=False).to_numpy() * coding.scale
        return pa.chunked_array([pa.array(without_roundoff(scaled), from_pandas=True)])

    def _from_text(
        self, name: str, text: pa.ChunkedArray, coding: Coding, *, written: bool
    ) -> pa.ChunkedArray:
        if not coding.recode:
            decimals = not (coding.is_id or coding.is_category) and self.notation.points_are_decimal
            if (numbers := _as_numbers(text, decimals=decimals)) is not None:
                return _blank_codes(numbers, coding.missing)
            if coding.is_id:
                return _tidy_ids(text)
        encoded = (text.fill_null("") if "" in coding.recode else text).dictionary_encode()
        places = pa.chunked_array([chunk.indices for chunk in encoded.chunks], pa.int32())
        distinct = encoded.chunks[-1].dictionary if encoded.num_chunks else pa.array([], pa.string())
        try:
            return pc.take(self._interpret(distinct, coding, written), places)
        except Ambiguous as ambiguity:
            if coding.lenient:
                return text
            rows = self.raw.rows[np.asarray(pc.take(ambiguity.values, places).fill_null(False))]
            where = f"{self.raw.origin}, column {name!r}, {name_rows(rows, len(rows))}"
            raise InputError(f"{where}: {ambiguity.problem}") from None

    def _interpret(self, distinct: pa.Array, coding: Coding, written: bool) -> pa.Array:
        """The type and value of each of a column's distinct cells."""
        text = _tidied(distinct)
        replacements = {**{as_text(code): "" for code in coding.missing}, **coding.recode}
        replaced = _replace(text, replacements)
        text = pc.if_else(replaced.is_valid(), None, text)
        if written and _mostly_figures(text):
            text = self.notation.plain(text)
        text = pc.coalesce(replaced, _replace(text, replacements), text)
        filled = _without_gaps(text)
        numbers = _as_numbers(pa.chunked_array([filled]), decimals=not coding.is_id)
        if numbers is not None and not (coding.is_category and _count(numbers) < _count(filled)):
            return numbers.combine_chunks()
        may_be_dates = not (coding.is_id or coding.is_category) and filled.null_count < len(filled)
        if may_be_dates and (times := as_durations(filled) or as_dates(filled, self.options.date_format)):
            return times
        words = _without_gaps(text, BLANKS)
        if len(words) < FEW_WORDS and is_flag(words.drop_null().to_pylist()):
            # A blank would be read as no, and these were declared missing.
            return pc.if_else(pc.equal(replaced, "").fill_null(False), "NA", words)
        return words


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def simplify(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column in one of the few types that the rest handles."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        parts = [
            simplify(pa.chunked_array([chunk.dictionary])).take(chunk.indices) for chunk in column.chunks
        ]
        return pa.chunked_array(
            [chunk for part in parts for chunk in part.chunks], parts[0].type if parts else pa.string()
        )
    if pa.types.is_string_view(kind):
        return column.cast(pa.large_string())
    if pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp("us", kind.tz and "UTC"), safe=False)
    if pa.types.is_duration(kind):
        return column.cast(pa.duration("us"), safe=False)
    if pa.types.is_decimal(kind):
        return _as_numbers(text := column.cast(pa.string()), decimals=True) or text
    if pa.types.is_floating(kind):
        return _without_nans(widened(column) if kind == pa.float32() else column.cast(pa.float64()))
    if pa.types.is_null(kind):
        return column.cast(pa.float64())
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or is_text(kind):
        return column
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        return column
    return pa.chunked_array([[_spell(cell) for cell in column.to_pylist()]], pa.string())


def _spell(cell: object) -> str | None:
    if isinstance(cell, pa.MonthDayNano):  # With PostgreSQL's lengths of a year and a month.
        years = int(cell.months / 12)
        days = 365.25 * years + 30 * (cell.months - 12 * years) + cell.days
        return repr(days + cell.nanoseconds / (1e9 * SECONDS_IN_DAY))
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return None if cell is None else str(cell)


def _as_numbers(text: pa.ChunkedArray, *, decimals: bool) -> pa.ChunkedArray | None:
    """The column as numbers, unless that would lose a cell, a leading zero or a digit."""
    for kind in (pa.int64(), pa.float64())[: 1 + decimals]:
        numbers = _cast(text, kind)
        if numbers is None:
            continue
        if kind == pa.int64():
            padded = pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
            return None if pc.any(padded).as_py() else numbers
        extremes = pc.min_max(numbers).as_py().values()
        if (
            max(abs(value or 0) for value in extremes) > LARGEST_EXACT
            and matching(text.drop_null(), r"\d+").all()
        ):
            return None
        return _without_nans(numbers)
    return None


def _cast(text: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    def cast(part: pa.ChunkedArray) -> pa.ChunkedArray:
        gaps = pc.is_in(part, COMMON_GAPS)
        return (pc.if_else(gaps, None, part) if pc.any(gaps).as_py() else part).cast(kind)

    try:
        cast(text[:100])  # Failing on a whole column is slow.
        return cast(text)
    except pa.ArrowInvalid:
        return None


def _tidy_ids(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Ids stay text, less the spaces, thousands separators or .0 that a spreadsheet gave them all."""
    text = pc.utf8_trim_whitespace(text)
    for pattern, added in ((r"\d+(\.0+)?", r"\.0+$"), (r"\d{1,3}([,. '\x{a0}\x{202f}]\d{3})*", r"\D")):
        if matching(text[:100].drop_null(), pattern).all() and matching(text.drop_null(), pattern).all():
            tidied = pc.replace_substring_regex(text, added, "")
            if _count(tidied) == _count(text):
                return _as_numbers(tidied, decimals=False) or tidied
    return text


def _mostly_figures(text: pa.Array) -> bool:
    return bool(matching(text, FIGURES).sum() >= pc.count(_without_gaps(text)).as_py() / 2)


def _count(column: pa.Array | pa.ChunkedArray) -> int:
    return pc.count_distinct(column).as_py()


def _tidied(text: pa.Array) -> pa.Array:
    """Text spelt as the cohort will spell it, so that SQL and `recode` see the same levels."""
    text = pc.replace_substring_regex(pc.ascii_trim_whitespace(text), "  +", " ")
    if pc.all(pc.ascii_is_printable(text), min_count=0).as_py():
        return text
    return pa.array([label and tidy(label) for label in text.to_pylist()], pa.string())


def _without_nans(numbers: pa.ChunkedArray) -> pa.ChunkedArray:
    """In SQL, NaN is a number larger than all others."""
    nans = pc.is_nan(numbers)
    return pc.if_else(nans, None, numbers) if pc.any(nans).as_py() else numbers


def _without_gaps(text: pa.Array, gaps: frozenset[str] = BLANKS | NOT_AVAILABLE) -> pa.Array:
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(sorted(gaps))), None, text)


def _blank_codes(column: pa.ChunkedArray, codes: Sequence[Label]) -> pa.ChunkedArray:
    if not codes or not is_number(column.type):
        return column
    numbers = pa.array([as_number(fold(as_text(code))) for code in codes], pa.float64())
    return pc.if_else(pc.is_in(column.cast(pa.float64(), safe=False), numbers), None, column)


def _replace(text: pa.Array, replacements: Mapping[str, Label]) -> pa.Array:
    """Each cell's replacement, or null: by its exact spelling, else by its value or its folded spelling."""
    if not replacements:
        return pa.nulls(len(text), pa.string())
    old = pa.array([as_text(value) for value in replacements], pa.string())
    new = pa.array(
        [as_text(int(value) if isinstance(value, bool) else value) for value in replacements.values()]
    )
    return pc.take(new, pc.coalesce(pc.index_in(text, old), pc.index_in(_loosely(text), _loosely(old))))


def _loosely(text: pa.Array) -> pa.Array:
    numbers = pc.if_else(matching(text, NUMBER), text, None).cast(pa.float64()).cast(pa.string())
    return pc.coalesce(numbers, pc.utf8_lower(text))
