"""Seeded fold labels that spread strata evenly and keep groups whole."""

from collections.abc import Sequence

import numpy as np

from halengine.arrays import Ints


def make_folds(count: int, seed: int | Sequence[int], strata: Ints, groups: Ints | None = None) -> Ints:
    """A fold from 0 to `count - 1` for each row. Some stay empty if there are fewer units than folds."""
    if groups is not None:
        _, group_of_row = np.unique(groups, return_inverse=True)
        # A group is dealt with its rarest stratum, the one most at risk of filling a single fold.
        _, stratum_of_row, sizes = np.unique(strata, return_inverse=True, return_counts=True)
        rarity = np.argsort(np.argsort(-sizes, kind="stable"))[stratum_of_row]
        rarest = np.zeros(group_of_row.max() + 1, dtype=np.int64)
        np.maximum.at(rarest, group_of_row, rarity)
        return make_folds(count, seed, rarest)[group_of_row]
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    dealt = shuffled[np.argsort(strata[shuffled], kind="stable")]
    folds: Ints = np.empty(len(strata), dtype=np.int8) if count <= 127 else np.empty_like(dealt)
    folds[dealt] = np.arange(len(strata)) % count
    return folds


def most_splits(rows: int) -> int:
    """The splits to draw, of which each fit uses as many as it needs. The more rows, the less they differ."""
    return min(max(1_000_000 // rows, 2), 12)
