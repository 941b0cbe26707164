"""One way in to every learner."""

from collections.abc import Callable
from dataclasses import replace

from halengine.arrays import Ints
from halengine.learners.problem import CrossFit, Problem
from halengine.spec.learners import Hal, Sklearn


def fitter(learner: Hal | Sklearn, problem: Problem, seed: int) -> Callable[[Ints], CrossFit]:
    """What cross-fits one learner to the problem's rows, given their folds."""
    # Each branch loads its own library: numba and scikit-learn are both slow to import.
    if isinstance(learner, Hal):
        from halengine.learners.hal import HalFitter

        return HalFitter(learner, problem)
    if learner.is_plain_lasso:
        from halengine.learners.lasso import LassoFit

        return lambda folds: LassoFit(replace(problem, folds=folds))
    from halengine.learners.scikit import SklearnFit

    return lambda folds: SklearnFit(learner, replace(problem, folds=folds), seed)
