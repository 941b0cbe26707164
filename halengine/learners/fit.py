"""One way in to every learner."""

from halengine.learners.problem import CrossFit, Problem
from halengine.spec.learners import Hal, Sklearn


def fit_learner(learner: Hal | Sklearn, problem: Problem, seed: int) -> CrossFit:
    """Cross-fit one learner on the problem's folds."""
    # Each branch loads its own library: numba and scikit-learn are both slow to import.
    if isinstance(learner, Hal):
        from halengine.learners.hal import fit_hal

        return fit_hal(learner, problem)
    if learner.is_plain_lasso:
        from halengine.learners.lasso import LassoFit

        return LassoFit(problem)
    from halengine.learners.scikit import SklearnFit

    return SklearnFit(learner, problem, seed)
