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


def default_repeats(rows: int, randomised: bool = False) -> int:
    """Splits enough that another seed moves an estimate by under a fifth of its standard error."""
    # With a known propensity one fit is spared, and the other is shrunk, so the split matters less.
    return 1 + sum(rows < limit for limit in ((100, 200) if randomised else (300, 500, 2000)))
