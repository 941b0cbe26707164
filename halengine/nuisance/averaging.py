"""How many splits a regression is averaged over.

Two splits give each row two held-out predictions, and their differences are what makes an estimate depend on
the seed. The rule reads those differences and the size of the residuals. It never sees an effect.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from halengine.arrays import Floats
from halengine.learners.balance import inverse_chances
from halengine.learners.problem import Problem


class Rule(NamedTuple):
    noise: float
    """What the mean over splits may add to an estimate's spread, in standard errors."""
    work: float
    """After two splits, none is begun that would take the regression past this."""

    def is_met(self, noise: float, splits: int, work: float) -> bool:
        """Whether to stop after these splits, which have this `noise` each and took this `work` in all."""
        # Two splits may agree by luck, as when they choose the same penalty.
        tolerated = self.noise if splits > 2 else self.noise / 2
        return splits > 1 and (
            noise / np.sqrt(splits) <= tolerated or work * (splits + 1) / splits > self.work
        )


# The two noises add up to less than 0.15 even if they move together. Weights serve every outcome, and their
# noise rests on a few rows, so they get more care.
FOR_OUTCOMES = Rule(noise=0.075, work=6.5e9)
FOR_WEIGHTS = Rule(noise=0.05, work=1.1e10)


def split_noise(
    held_out: Sequence[Floats], problem: Problem, inverted: Sequence[int], factors: float
) -> float:
    """The standard deviation that one split's fit adds to an estimate, in standard errors.

    An estimate is a mean of weight times residual. So this is the spread of the residuals over splits,
    relative to their size, or of the weights if the chances of some responses are `inverted`.
    """
    if len(held_out) < 2:
        return np.inf
    y, predictions = problem.y, np.array(held_out)
    terms = np.isin(y, inverted) * inverse_chances(predictions, y) if inverted else y - predictions
    terms = terms if problem.weights is None else terms * problem.weights
    size = np.mean(terms**2)
    return (
        float(np.sqrt(terms.var(axis=0, ddof=1).mean() / size)) * (factors if inverted else 1) if size else 0
    )
