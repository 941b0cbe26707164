"""A fitted HAL function. It holds no rows, so it can be kept and shared."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from halengine.arrays import Floats, Ints
from halengine.hal import LOSSES, Solution
from halengine.learners.problem import Loss
from halengine.learners.scaling import Scaling


@dataclass(frozen=True)
class HalModel:
    scaling: Scaling
    solution: Solution
    loss: Loss
    lanes: Ints
    """Each fold's lane; the last entry serves all higher folds. An empty fold's is the full sample's."""

    def link(self, X: Floats, folds: Ints | None = None) -> Floats:
        """The linear predictor, less any offset: of the full fit, or the fit without each row's fold."""
        return self.solution.predict(*self.scaling.transform(X, _used([self.solution])), self.lanes_of(folds))

    def lanes_of(self, folds: Ints | None) -> Ints | int:
        return -1 if folds is None else self.lanes[np.minimum(folds, len(self.lanes) - 1)]

    def predict(self, X: Floats, folds: Ints | None = None, offset: Floats | None = None) -> Floats:
        link = self.link(X, folds)
        return LOSSES[self.loss].mean(link if offset is None else link + offset)

    def design(self, X: Floats) -> Floats:
        """The full-sample fit's columns: a constant, the unpenalised features, then the selected terms."""
        scaled, linear = self.scaling.transform(X)
        return np.column_stack([np.ones(len(linear)), linear, self.solution.full().terms.evaluate(scaled)])

    @property
    def coefficients(self) -> Floats:
        """One for each column of `design`."""
        full = self.solution.full()
        return np.concatenate([full.intercepts, full.unpenalised[0], full.coefficients[0]])

    def full(self) -> Self:
        """The full-sample fit alone."""
        return replace(self, solution=self.solution.full(), lanes=np.zeros(1, int))


@dataclass(frozen=True)
class Average:
    """The mean prediction of a model and of other solutions on its columns and folds."""

    model: HalModel
    others: tuple[Solution, ...]

    def predict(self, X: Floats, folds: Ints | None = None) -> Floats:
        solutions, lanes = [self.model.solution, *self.others], self.model.lanes_of(folds)
        columns = self.model.scaling.transform(X, _used(solutions))
        links = (solution.predict(*columns, lanes) for solution in solutions)
        return np.mean([LOSSES[self.model.loss].mean(link) for link in links], axis=0)


def _used(solutions: list[Solution]) -> set[int]:
    return {column for own in solutions for column in own.terms.factors.column.tolist()}
