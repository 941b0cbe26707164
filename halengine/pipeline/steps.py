"""A step: a recipe that turns part of the cohort, and other steps' tables, into tables."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from halengine.arrays import Tables
from halengine.cohort.cohort import Cohort
from halengine.spec.base import Settings

Inputs = Mapping[str, Tables]
"""The tables of each step that was needed, under the name it was asked for."""


class Step(Settings):
    """Its fields, its view of the cohort and its needs make its key, so equal steps run once.

    Each table that it gives is declared in `halengine.results.tables`.
    """

    stage: ClassVar[str]

    @abstractmethod
    def label(self, cohort: Cohort) -> str:
        """A short name, for progress, Prefect and the report."""

    def recipe(self) -> str:
        """Equal for equal steps, and for no others."""
        return type(self).__name__ + self.model_dump_json()

    def view(self, cohort: Cohort) -> Cohort:
        """All that `compute` may read. The less it takes, the more often a stored result serves."""
        return cohort

    def needs(self, cohort: Cohort) -> Mapping[str, "Step"]:
        """The steps whose tables it reads. `cohort` is the whole cohort, not the view."""
        return {}

    @abstractmethod
    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        """The result, from the view of the cohort. It must be a pure function of its arguments."""
