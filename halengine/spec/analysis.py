"""The keys of an analysis."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from halengine.spec.base import Settings, listed
from halengine.spec.learners import Hal, Learner

Fluctuation = Literal["logistic", "linear"]
Form = Literal["weighted", "covariate"]
Values = Annotated[tuple[bool | int | float | str, ...], BeforeValidator(listed)]


class Learners(Settings):
    """The learner for each kind of nuisance regression."""

    outcome: Learner = Field(default_factory=Hal)
    """The outcome regression, or the event hazard."""
    propensity: Learner = Field(default_factory=Hal)
    """The chance of each arm, and of being in the trial."""
    missingness: Learner = Field(default_factory=Hal)
    """The chance that the outcome is observed, or the censoring hazard."""


class AnalysisKeys(Settings):
    """One question, put to one outcome. `learners`, `alpha` and `seed` default to the study's."""

    name: Annotated[str, Field(min_length=1)]
    outcome: str
    """The outcome's name. If omitted, the analysis is run on each outcome."""
    role: Literal["primary", "secondary", "sensitivity", "companion", "negative_control"] = "secondary"
    estimand: str
    population: str = "all"
    """The people over whom the effect is averaged."""
    estimator: str
    borrowing: str | None = None
    """How a trial uses its external data."""
    interval: str = "wald"
    adherence: str | None = None
    """With `period`: 'sustained' compares each arm throughout, and 'initial' the first period's arms."""
    learners: Learners
    alpha: Annotated[float, Field(gt=0, lt=0.5)]
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    planned_size: Annotated[int, Field(ge=1)] | None = None

    by: Annotated[tuple[str, ...], BeforeValidator(listed), Field(max_length=2)] = ()
    """The covariate whose levels are subgroups; for 'cate', one or two modifiers."""
    at: dict[str, Values] | Values = ()
    """Where a curve is given: times, doses, values of the first numeric modifier, or values by modifier."""
    contrasts: tuple[tuple[float, float], ...] = ()
    """Pairs of a dose and its reference. By default each of `at` against the first, or else the quartiles."""
    summary: Literal["risk", "rmst"] = "risk"
    """For 'cate' of a time to event: the difference in risks, or in restricted means."""
    grace: Annotated[int, Field(ge=1)] = 1
    """The number of periods within which treatment must start."""
    rules: dict[str, str] = Field(default_factory=dict)
    """By name, the column that gives each rule's treatment in each period. The last is the reference."""
    history: Annotated[int, Field(ge=0)] = 1
    """How many earlier periods' time-varying covariates the fits see, beside the current and the first."""
    causal_gap: tuple[float, float] | None = None
    """The range in which unmeasured bias is believed to lie; on the log scale for ratios."""
    margin: float | None = None
    """For non-inferiority: the worst effect that would be acceptable, on the estimand's scale."""
    better: Literal["lower", "higher"] | None = None
    """Which way the estimand favours treatment."""
    truncation: Annotated[float, Field(gt=0, lt=0.5)] | None = None
    """The least chance that is inverted into a weight. By default it falls as the study grows."""
    fluctuation: Fluctuation = "logistic"
    """The logistic update keeps predictions within the outcome's range; the linear one may leave it."""
    form: Form = "weighted"
    """Whether inverse probabilities weight the update or are its covariate."""
    resamples: Annotated[int, Field(ge=50, le=10_000)] = 500
    """For the bootstrap."""
    bias_bound: Annotated[float, Field(ge=0)] | None = None
    """The most by which any source's effect may differ from the trial's; on the log scale for a ratio."""
    assume: Literal["bias_absent_or_large"] | None = None
    """Declares that a bias in the external effect is either nil, or so large that the lasso will find it."""
