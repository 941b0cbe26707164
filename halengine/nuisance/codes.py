"""A cohort's codes as further, sparse columns of any regression."""

from scipy import sparse

from halengine.arrays import Floats, Ints
from halengine.cohort.codes import CODE
from halengine.cohort.cohort import Cohort
from halengine.learners.problem import Feature
from halengine.matrices import Matrix, as_sparse


def beside_codes(cohort: Cohort, X: Floats, person: Ints | None = None) -> Matrix:
    """`person` says whose each row is, unless there is one for everyone in order."""
    if cohort.codes is None:
        return X
    codes = cohort.codes.matrix if person is None else cohort.codes.matrix[person]
    return sparse.hstack([as_sparse(X), codes.tocsc()], format="csc") if X.shape[1] else codes.tocsc()


def code_features(cohort: Cohort) -> tuple[Feature, ...]:
    """Each code is a variable of its own, and so may interact with another."""
    return tuple(Feature(f"{CODE} {name}") for name in cohort.codes.names) if cohort.codes else ()
