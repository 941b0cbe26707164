"""Kinds of study. Like the kind of outcome, the design is given, and no analysis can choose another."""

from collections.abc import Mapping
from typing import ClassVar

from halengine.cohort.cohort import Cohort
from halengine.estimation.part import Answer, Part
from halengine.pipeline.steps import Inputs, Step


class Design(Part):
    axis = "design"
    noun: ClassVar[str]
    """Its name in a refusal."""
    population: ClassVar[str] = "all"
    """The default."""

    @classmethod
    def suits(cls, cohort: Cohort) -> bool:
        """The first in the catalogue that does is the study's."""
        return True

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {}

    def overview(self, cohort: Cohort, inputs: Inputs) -> Answer:
        """What it adds to every comparison of arms."""
        return Answer()


class Dose(Design):
    name = "dose"
    noun = "a dose"

    @classmethod
    def suits(cls, cohort: Cohort) -> bool:
        return not cohort.layout.arms


class Trial(Design):
    name = "trial"
    noun = "a trial"

    @classmethod
    def suits(cls, cohort: Cohort) -> bool:
        return cohort.layout.has_randomised_source


class OneSource(Design):
    name = "cohort"
    noun = "a study that has no `trial` key"
