"""The sweep of `benchmarks/` leaves no part of an analysis out."""

from benchmarks.studies import COMMON, STUDIES, sources
from halengine.cohort.build import build_cohort
from halengine.estimation.catalogue import PARTS
from halengine.estimation.resolve import resolve_analyses
from halengine.spec.study import Study


def test_every_part_has_a_study():
    swept = set()
    for keys in STUDIES.values():
        study = Study.parse(COMMON | keys)
        analyses = resolve_analyses(study, build_cohort(study, sources(keys, 300)))
        swept.update(type(part) for analysis in analyses for part in analysis.parts)
    assert not set(PARTS) - swept
