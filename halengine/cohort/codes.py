"""Codes, such as diagnoses: thousands of 0/1 covariates, of which each patient has a few.

A table keeps each patient's codes in one cell, sorted and joined by tabs. They then follow the patient
through every filter, snapshot, export and erasure, and become a sparse matrix only for a fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from halengine.arrays import Floats, Ints

if TYPE_CHECKING:
    from scipy.sparse import csc_array

CODE = "code"
"""The column of a table of codes, and the covariate of which each code is a level."""
CODES = "(codes)"
"""The column of a snapshot that holds them."""
SEPARATOR = "\t"
BATCH_PEOPLE = 50_000
FEWEST_WITH_CODE = 5
"""A rarer code can adjust for next to nothing, and its name may identify a patient."""


@dataclass(frozen=True)
class Codes:
    matrix: "csc_array"
    """People by codes: ones, with no column that is rare, nearly constant or a copy of another."""
    names: tuple[str, ...]
    recorded: int
    """The number of codes before any was dropped."""

    @classmethod
    def of(cls, cells: pd.Series, least_share: float = 0.0) -> Self:
        from scipy.sparse import csr_array

        rows, columns, names = _unpacked(cells)
        size, counts = len(cells), np.bincount(columns, minlength=len(names))
        useful = (counts >= max(FEWEST_WITH_CODE, least_share * size)) & (size - counts >= FEWEST_WITH_CODE)
        starts = np.searchsorted(rows, np.arange(size + 1, dtype=rows.dtype)).astype(columns.dtype)
        matrix = csr_array((np.ones(len(columns), np.uint8), columns, starts), (size, len(names)))
        # Equal columns have equal sums of random numbers, and others all but never.
        marks = matrix.T @ np.random.default_rng(0).integers(2**64, size=size, dtype=np.uint64)
        kept = np.flatnonzero(useful)
        kept = np.sort(kept[np.unique(marks[kept], return_index=True)[1]])
        return cls(matrix.tocsc()[:, kept].astype(float), tuple(names[kept]), len(names))

    def means(self, weights: Floats) -> Floats:
        """Columns of `weights` by codes: the weighted share of people who have each."""
        return (self.matrix.T @ (weights / weights.sum(axis=0))).T


def packed(rows: Ints, codes: Ints, names: Sequence[str], size: int) -> pd.Series:
    """A cell for each of `size` people, from pairs of a person's row and a code's place in `names`."""
    ordered, ranks = np.unique(np.asarray(names, dtype=object), return_inverse=True)
    pairs = rows.astype(np.int64) * len(ordered) + ranks[codes]
    pairs.sort()
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    starts = np.searchsorted(pairs, np.arange(size + 1) * len(ordered))
    words, separator = pa.array(ordered, pa.large_string()), pa.scalar(SEPARATOR, pa.large_string())
    batches = []
    for first in range(0, size, BATCH_PEOPLE):
        edges = starts[first : first + BATCH_PEOPLE + 1]
        own = words.take(pairs[edges[0] : edges[-1]] % max(len(ordered), 1))
        batches.append(pc.binary_join(pa.LargeListArray.from_arrays(edges - edges[0], own), separator))
    return pd.Series(pa.chunked_array(batches, pa.large_string()), dtype="str")


def _unpacked(cells: pd.Series) -> tuple[Ints, Ints, np.ndarray]:
    """Each entry's row and column, and the columns' names in order."""
    text = pa.table({CODE: cells})[CODE]
    lists = pc.split_pattern(text.combine_chunks(), SEPARATOR)
    rows = np.repeat(np.arange(len(cells), dtype=np.int32), pc.list_value_length(lists).to_numpy())
    coded = lists.flatten().dictionary_encode()
    names, ranks = np.unique(coded.dictionary.to_numpy(zero_copy_only=False), return_inverse=True)
    columns = ranks.astype(np.int32)[coded.indices.to_numpy()]
    if len(names) and names[0] == "":  # someone with no codes
        return rows[columns > 0], columns[columns > 0] - 1, names[1:]
    return rows, columns, names
