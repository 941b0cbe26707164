"""The plan: a study's steps under content keys, with shared needs merged. It knows no runner."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pydantic import BaseModel

from halengine.cohort.cohort import Cohort
from halengine.errors import InputError
from halengine.estimation.analysis import Analysis
from halengine.estimation.resolve import resolve_analyses
from halengine.pipeline.capacity import check_capacity
from halengine.pipeline.keys import code_digest, content_key
from halengine.pipeline.steps import Step
from halengine.results.gather import Gather
from halengine.results.tables import check_tables
from halengine.spec.study import Study
from halengine.store.base import Store


@dataclass(frozen=True)
class Job:
    """A step with its key and the keys of its inputs. It holds no data."""

    step: Step
    label: str
    key: str
    needs: Mapping[str, str]

    def run(self, cohort: Cohort, store: Store) -> bool:
        """Make sure that the store holds this job's tables; true if it already did."""
        if store.has(self.key):
            return True
        row_level = not isinstance(self.step, Gather)
        inputs = {name: store.read(key, row_level=row_level) for name, key in self.needs.items()}
        tables = self.step.compute(self.step.view(cohort), inputs)
        check_tables(tables)
        store.write(self.key, self.step.stage, tables)
        return False


@dataclass(frozen=True)
class Plan:
    study: Study
    analyses: tuple[Analysis, ...]
    """With every default settled; companions and negative controls included."""
    jobs: tuple[Job, ...]
    """Each after those it needs. The last gathers the results."""


def make_plan(study: Study, cohort: Cohort) -> Plan:
    """Check the study's analyses against its cohort and list the work. Nothing is fitted."""
    if study.plan_hash and study.plan_hash != study.fingerprint():
        raise InputError(
            f"The plan has changed since it was pinned: its hash is now {study.fingerprint()}. "
            "Undo the edit, or set `plan_hash` to the new hash to record an amendment."
        )
    analyses = resolve_analyses(study, cohort)
    jobs = schedule([Gather(analyses=analyses)], cohort)
    check_capacity(jobs, cohort)
    return Plan(study, analyses, jobs)


def schedule(steps: list[Step], cohort: Cohort) -> tuple[Job, ...]:
    """Jobs for these steps and all that they need, each once.

    Shallow jobs come first, so a worker that takes them in order only waits for jobs already started.
    """
    jobs: dict[str, Job] = {}
    depth: dict[str, int] = {}

    def add(step: Step) -> str:
        recipe = step.recipe()
        if recipe not in jobs:
            needs = {name: add(need) for name, need in step.needs(cohort).items()}
            key = content_key(recipe, code_digest(*_modules_of(step)), step.view(cohort).key, needs)
            jobs[recipe] = Job(step, step.label(cohort), key, needs)
            depth[key] = 1 + max((depth[need] for need in needs.values()), default=0)
        return jobs[recipe].key

    for step in steps:
        add(step)
    return tuple(sorted(jobs.values(), key=lambda job: depth[job.key]))


def _modules_of(value: object) -> Iterator[str]:
    """Where a step's class is defined, and the classes of the settings that it holds."""
    if isinstance(value, BaseModel):
        yield from (kind.__module__ for kind in type(value).__mro__ if kind not in BaseModel.__mro__)
        value = dict(value)
    if isinstance(value, dict | tuple | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _modules_of(part)
