"""One column of one type, from the files that are stacked to make a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from halengine.arrays import Bools
from halengine.cohort.cells import as_text, fold
from halengine.ingest import labels
from halengine.ingest.coding import Coding
from halengine.ingest.values import Typist, is_number, simplify


@dataclass(frozen=True)
class Typed:
    values: pa.ChunkedArray
    by_label: bool = False
    """Value labels stand for the codes."""
    code_labels: labels.Labels = field(default_factory=dict)
    """The labels of the codes, if those are what the column holds."""
    non_answers: Sequence[float] = ()
    """Codes that the file labels as refusals and the like, and the study does not declare."""
    unanswered: Bools | None = None
    """The rows that hold them."""


def typed_column(typists: Sequence[Typist], headers: Sequence[str], coding: Coding) -> Typed:
    """`headers` has the column's name in each file."""
    files = list(zip(typists, headers, strict=True))
    columns = [simplify(typist.raw.columns[header]) for typist, header in files]

    def stacked(columns: list[pa.ChunkedArray], coding: Coding) -> pa.ChunkedArray:
        pairs = zip(files, columns, strict=True)
        return _stack([typist.column(header, column, coding) for (typist, header), column in pairs])

    stated = [typist.raw.value_labels.get(header, {}) for typist, header in files]
    if not any(stated):
        return Typed(stacked(columns, coding))
    known = labels.pooled(stated)
    columns = [_without_missing(column, own, coding) for column, own in zip(columns, known, strict=True)]
    present = [column.drop_null().unique().to_pylist() for column in columns]
    if labels.labels_are_meant(known, present, coding):
        spelt = [labels.as_labels(column, own, coding) for column, own in zip(columns, known, strict=True)]
        # The codes that mean missing are gone, and a label that spells one is another code's.
        return Typed(stacked(spelt, replace(coding, missing=(), is_category=True)), by_label=True)
    held = set().union(*present)
    if not coding.lenient:
        origins = [typist.raw.origin for typist in typists]
        labels.check_agreed(headers[0], dict(zip(origins, stated, strict=True)), held)
    typed = Typed(stacked(columns, coding), code_labels={} if coding.recode else known[0])
    if (
        coding.is_id
        or coding.is_category
        or coding.named_values
        or not all(is_number(c.type) for c in columns)
    ):
        return typed
    codes = [code for code in labels.non_answers(known[0], list(held)) if as_text(code) not in coding.named]
    unanswered = np.concatenate([np.isin(column.to_numpy(), codes) for column in columns])
    return replace(typed, non_answers=codes, unanswered=unanswered)


def _without_missing(column: pa.ChunkedArray, own: labels.Labels, coding: Coding) -> pa.ChunkedArray:
    """`missing` may name a code or its label."""
    words = {fold(as_text(value)) for value in coding.missing}
    gaps = [
        code
        for code in column.drop_null().unique().to_pylist()
        if fold(as_text(code)) in words or (code in own and fold(own[code]) in words)
    ]
    return pc.if_else(pc.is_in(column, pa.array(gaps, column.type)), None, column)


def _stack(columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """The narrowest type that holds them all. Dates beside numbers become text, for the cohort to refuse."""
    kinds = {column.type for column in columns if column.null_count < len(column)} or {columns[0].type}
    if len(kinds) == 1:
        kind = kinds.pop()
    elif all(is_number(kind) or kind == pa.bool_() for kind in kinds):
        kind = pa.float64()
    elif all(pa.types.is_date(kind) or pa.types.is_timestamp(kind) for kind in kinds):
        kind = pa.timestamp("us")
    else:
        kind = pa.string()
    return pa.chunked_array([chunk for column in columns for chunk in _as(column, kind).chunks], kind)


def _as(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), kind)])
    if pa.types.is_duration(column.type) and kind == pa.string():  # Arrow would give bare microseconds.
        return pc.if_else(column.is_valid(), pa.chunked_array([list(map(str, column.to_pylist()))]), None)
    return column.cast(kind, safe=False)
