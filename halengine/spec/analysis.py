"""The keys that every analysis takes. Each estimator adds its own."""

from typing import Annotated, Literal

from pydantic import Field

from halengine.spec.base import Settings
from halengine.spec.learners import Hal, Learner


class Learners(Settings):
    """The learner for each kind of nuisance regression."""

    outcome: Learner = Field(default_factory=Hal)
    """The outcome regression, or the event hazard."""
    propensity: Learner = Field(default_factory=Hal)
    """The chance of each arm, and of being in the trial."""
    missingness: Learner = Field(default_factory=Hal)
    """The chance that the outcome is observed, or the censoring hazard."""


class Analysis(Settings):
    """One question, put to one outcome. `learners`, `alpha` and `seed` default to the study's."""

    name: Annotated[str, Field(min_length=1)]
    estimand: str
    estimator: str
    outcome: str
    """The outcome's name. If omitted, the analysis is run on each outcome."""
    role: Literal["primary", "secondary", "sensitivity", "companion", "negative_control"] = "secondary"
    interval: str = "wald"
    learners: Learners
    alpha: Annotated[float, Field(gt=0, lt=0.5)]
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    planned_size: Annotated[int, Field(ge=1)] | None = None
    causal_gap: tuple[float, float] | None = None
    """The range in which unmeasured bias is believed to lie; on the log scale for ratios."""
