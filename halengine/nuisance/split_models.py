"""One regression's fits on several splits, and the table of their predictions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from halengine.arrays import Floats, Ints
from halengine.learners.balance import FEW_COLUMNS, Balance, Shift, shifted
from halengine.learners.model import Average
from halengine.learners.problem import CrossFit, Problem


@dataclass(frozen=True)
class SplitModels:
    models: Sequence[Average | CrossFit]
    folds: Sequence[Ints]
    """For each model, every person's fold."""
    shift: Shift | None = None
    """What balances the held-out predictions. The full-sample ones follow it."""

    def balanced(self, problem: Problem, held_out: Floats, inverted: Sequence[int], factors: float) -> Self:
        """With the shift that balances the training rows, if these are HAL's fits to many columns."""
        first = self.models[0]
        if not isinstance(first, Average) or len(axes := first.model.scaling.splines) <= FEW_COLUMNS:
            return self
        balance = Balance(problem, axes, inverted, factors)
        return replace(self, shift=balance.shift(held_out))

    def table(self, scenarios: Iterable[tuple[str, Floats]]) -> pd.DataFrame:
        columns: dict[str, Floats] = {}
        for name, X in scenarios:
            by_split = [model.predict(X, folds) for model, folds in zip(self.models, self.folds, strict=True)]
            full = self._full(X)
            if self.shift:
                shift = self.shift.at(X)
                by_split, full = [shifted(own, shift) for own in by_split], shifted(full, shift)
            columns |= _columns(name, by_split, full)
        return pd.DataFrame(columns, copy=False)

    def _full(self, X: Floats) -> Floats:
        """HAL's full-sample fit takes its penalty from the split. Other learners' is the same for all."""
        models = self.models if isinstance(self.models[0], Average) else self.models[:1]
        return np.mean([model.predict(X) for model in models], axis=0)


def count_splits(table: pd.DataFrame) -> int:
    return len({name.split(".")[1] for name in table.columns if name.startswith("split.")}) or 1


def in_fewer_splits(table: pd.DataFrame, count: int) -> pd.DataFrame:
    """The predictions with their splits averaged in `count` groups, to match those of another fit."""
    splits, columns = count_splits(table), dict[str, Floats]()
    if splits == count:
        return table
    for name in (name.removeprefix("full.") for name in table.columns if name.startswith("full.")):
        own = np.array([table[f"split.{split}.{name}"] for split in range(splits)])
        groups = [own[group::count].mean(axis=0) for group in range(count)]
        columns |= _columns(name, groups, table[f"full.{name}"].to_numpy())
    return pd.DataFrame(columns, copy=False)


def _columns(name: str, by_split: Sequence[Floats], full: Floats) -> dict[str, Floats]:
    columns = {f"held_out.{name}": np.mean(by_split, axis=0), f"full.{name}": full}
    return columns | {f"split.{split}.{name}": own for split, own in enumerate(by_split) if len(by_split) > 1}
