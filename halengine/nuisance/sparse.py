"""A cohort's sparse covariates, its indicators and its codes, as further columns of any regression."""

from scipy import sparse

from halengine.arrays import Floats, Ints
from halengine.cohort.codes import CODE
from halengine.cohort.cohort import Cohort
from halengine.learners.problem import Feature
from halengine.matrices import Matrix, as_sparse, take_rows


def beside_sparse(cohort: Cohort, X: Floats, person: Ints | None = None) -> Matrix:
    """`person` says whose each row is, unless there is one for everyone in order."""
    blocks = [cohort.indicators.X] if cohort.indicators else []
    blocks += [cohort.codes.matrix] if cohort.codes else []
    if not blocks:
        return X
    if person is not None and (len(person) != len(cohort) or (person[1:] <= person[:-1]).any()):
        blocks = [take_rows(block, person) for block in blocks]
    return sparse.hstack([as_sparse(X), *blocks], format="csc")


def sparse_features(cohort: Cohort) -> tuple[Feature, ...]:
    """Each code is a variable of its own, and so may interact with another."""
    codes = tuple(Feature(f"{CODE} {name}") for name in cohort.codes.names) if cohort.codes else ()
    return (cohort.indicators.features if cohort.indicators else ()) + codes
