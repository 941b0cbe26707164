"""Who is in the cohort and in what order: eligibility, weights, ids and clusters."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from halengine.arrays import Bools, Floats, Ints
from halengine.cohort.cells import BLANKS, SHEET_ERRORS, as_text
from halengine.cohort.source import EXCLUDED, Source
from halengine.spec.study import Study

NO_ID = pa.array(sorted(BLANKS | {"na"}))


def admit(source: Source, study: Study) -> None:
    """Count out the rows that are not eligible or have no weight."""
    if EXCLUDED in source.frame:
        codes, reasons = pd.factorize(source.frame[EXCLUDED], sort=True)
        for code, reason in enumerate(reasons):
            source.exclude("eligibility", str(reason), codes[source.rows] == code)
    if study.weights:
        source.exclude("weights", "weight of zero", source.cells(study.weights).numbers == 0)


def read_weights(source: Source, name: str) -> Floats:
    if not source.has(name):
        return np.ones(len(source))
    weights = source.numbers(name, required=True)
    source.complain(name, weights < 0, "the weight is negative", "Correct it: weights are zero or more")
    return weights


def read_clusters(source: Source, name: str) -> tuple[Ints, Ints]:
    """Codes from 0 in order of first appearance, and hashes, which other rows do not affect."""
    labels = _checked_ids(source, name)
    if labels.null_count:
        return np.zeros(len(source), dtype=np.int64), np.zeros(len(source), dtype=np.uint64)
    hashes = _hashes(labels if pa.types.is_integer(labels.type) else pc.utf8_lower(labels))
    return pd.factorize(hashes)[0], hashes


def order_by_id(source: Source, name: str, *, may_repeat: bool) -> Ints:
    """Sort the source's rows by id, and give a hash of each row's id."""
    ids = _checked_ids(source, name)
    if ids.null_count:
        return np.zeros(0, dtype=np.uint64)
    order = _order(ids)
    source.rows, hashes = source.rows[order], _hashes(ids)[order]
    if not may_repeat:
        remedy = "Keep one row for each patient"
        if not any(outcome.time for outcome in source.study.outcomes):
            remedy += " or, if the rows are separate measurements, set `cluster` to this column too"
        else:
            remedy += (
                ", from time zero: start-stop rows are not separate patients. If the rows run side by side, "
                "as two eyes do, give this column as `cluster` and remove `id`"
            )
        remedy += ". To follow patients over time, give the study's `period`"
        source.complain(name, _repeats(hashes), "there are duplicate ids", remedy)
    return hashes


def id_hashes(column: pd.Series) -> tuple[Ints, Bools]:
    """Equal for equal ids, whether they are stored as numbers or as text; and which rows have an id."""
    places, distinct = pd.factorize(column)
    ids = _read_ids(distinct.array)
    known, hashes = np.append(np.asarray(ids.is_valid()), False), np.zeros(len(ids) + 1, dtype=np.uint64)
    hashes[known] = _hashes(ids.drop_null())
    return hashes[places], known[places]


def check_distinct(sources: list[Source], name: str, ids: list[Ints]) -> None:
    """A patient in two sources would be counted twice."""
    for place, source in enumerate(sources):
        for other, taken in zip(sources[:place], ids, strict=False):
            if len(ids[place]) == len(source):
                remedy = (
                    f"Leave these rows out {source.advice.by_filter}, or make the ids differ if the people do"
                )
                shared = pd.Index(ids[place]).isin(taken)
                source.complain(name, shared, f"the id is also in source {other.name!r}", remedy)


def _checked_ids(source: Source, name: str) -> pa.Array:
    ids = _read_ids(source.column(name).array[source.rows])
    source.require(name, np.asarray(ids.is_null()))
    if not pa.types.is_integer(ids.type):
        errors = pc.is_in(pc.utf8_lower(ids), pa.array(sorted(SHEET_ERRORS)))
        source.refuse_sheet_errors(name, np.asarray(errors))
    return ids


def _read_ids(values: pd.api.extensions.ExtensionArray) -> pa.Array:
    """Whole numbers or text, with nulls for gaps."""
    if values.dtype.kind in "iuf":
        try:
            return _array(values).cast(pa.int64())
        except pa.ArrowInvalid:
            pass
    if isinstance(values.dtype, pd.StringDtype):
        text = pc.utf8_trim_whitespace(_array(values))
    else:
        gaps = np.asarray(values.isna())
        text = pa.array([as_text(value) for value in values.tolist()], pa.string(), mask=gaps)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), NO_ID), None, text)


def _array(values: pd.api.extensions.ExtensionArray) -> pa.Array:
    array = pa.array(pd.Series(values), from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _order(ids: pa.Array) -> Ints:
    """Ids of digits sort as numbers, so that reading them as text or as numbers changes nothing."""
    if pa.types.is_integer(ids.type):
        return np.argsort(ids.to_numpy(), kind="stable")
    keys = {"text": ids}
    if pc.all(pc.match_substring_regex(ids, r"^-?\d{1,18}$")).as_py():
        keys = {"number": ids.cast(pa.int64()), **keys}
    return pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]).to_numpy()


def _hashes(ids: pa.Array) -> Ints:
    if pa.types.is_integer(ids.type):
        return pd.util.hash_array(ids.to_numpy())
    plain = pc.match_substring_regex(ids, r"^(0|-?[1-9]\d{0,17})$").to_numpy(zero_copy_only=False)
    hashes = np.empty(len(ids), dtype=np.uint64)
    hashes[plain] = _hashes(ids.filter(plain).cast(pa.int64()))
    hashes[~plain] = pd.util.hash_array(ids.filter(~plain).to_numpy(zero_copy_only=False), categorize=False)
    return hashes


def _repeats(ordered: Ints) -> Bools:
    same = ordered[1:] == ordered[:-1]
    return (np.append(same, False) | np.append(False, same))[: len(ordered)]
