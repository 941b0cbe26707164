"""The sweep of `benchmarks/` leaves no estimator out."""

from benchmarks.studies import COMMON, STUDIES, sources
from halengine.cohort.build import build_cohort
from halengine.estimators.registry import ESTIMATORS
from halengine.estimators.resolve import resolve_analyses
from halengine.spec.study import Study


def test_every_estimator_has_a_study():
    swept = set()
    for keys in STUDIES.values():
        study = Study.parse(COMMON | keys)
        swept.update(map(type, resolve_analyses(study, build_cohort(study, sources(keys, 300)))))
    assert swept == set(ESTIMATORS)
