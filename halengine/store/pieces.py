"""Cutting a table of patients so that the next look, with mostly the same rows, has mostly the same pieces.

A table becomes blocks of columns, side by side, and a block becomes runs of rows. A run ends where a row's
hash says so, and not at a fixed count, so adding or removing a row disturbs only the run that it is in.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

FEWEST_ROWS = 256
"""In a typical run. A Parquet file's own overhead would outweigh fewer."""
FEWEST_RUNS = 8
MOST_LEVELS = 1000
"""Each piece repeats a column's levels."""
LEADING_COLUMNS = 8
"""The id, the arm and the outcomes come first, and may be revised while the covariates stay."""
ORDER = "(order)"
SHIFTING = ("(row)", "source_row", "weight", "cluster")
SHIFTING_PREFIXES = ("fold.", "probability.")
"""One new row may change these in all the others."""

Block = list[pd.DataFrame]


def worth_cutting(table: pd.DataFrame) -> bool:
    plain = table.columns.is_unique and all(isinstance(name, str) for name in table.columns)
    return plain and len(table) >= 2 * FEWEST_ROWS and table.index.equals(pd.RangeIndex(len(table)))


def cut(table: pd.DataFrame) -> list[Block]:
    """The first block, which is one piece, has the columns that will not last."""
    order = np.arange(len(table))
    if {"source", "source_row"} <= set(table.columns):
        # A cohort is sorted by id, but it grows in the order of its sources.
        order = np.lexsort((table["source_row"], pd.factorize(table["source"])[0]))
        table = table.take(order).reset_index(drop=True)
    shifting = [name for name, column in table.items() if _shifts(str(name), column)]
    lasting = table.drop(columns=shifting)
    wide = len(lasting.columns) > 1.5 * LEADING_COLUMNS
    blocks = [lasting.iloc[:, :LEADING_COLUMNS], lasting.iloc[:, LEADING_COLUMNS:]] if wide else [lasting]
    own = table[shifting].assign(**{ORDER: order - np.arange(len(table))})
    return [[own], *(list(_runs(block)) for block in blocks if len(block.columns))]


def joined(blocks: list[Block], columns: list[str]) -> pd.DataFrame:
    table = pd.concat([pd.concat(block, ignore_index=True) for block in blocks], axis=1)
    shifts = table[ORDER].to_numpy()
    if shifts.any():
        table = table.take(np.argsort(shifts + np.arange(len(table)))).reset_index(drop=True)
    return table[columns]


def _shifts(name: str, column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype) and len(column.cat.categories) > MOST_LEVELS:
        return True
    # A piece of an object column may come back as another type than its neighbour.
    return name in SHIFTING or name.startswith(SHIFTING_PREFIXES) or column.dtype == object


def _runs(block: pd.DataFrame) -> Iterator[pd.DataFrame]:
    size = FEWEST_ROWS
    while 4 * size * FEWEST_RUNS <= len(block):
        size *= 4
    hashes = pd.util.hash_pandas_object(block.iloc[:, :LEADING_COLUMNS], index=False).to_numpy()
    ends = [0]
    while len(block) - ends[-1] > size:
        start = ends[-1] + size // 2
        ends.append(start + int(np.argmin(hashes[start : start + size])))
    for start, stop in pairwise([*ends, len(block)]):
        yield block.iloc[start:stop].reset_index(drop=True)
