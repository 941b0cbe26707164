"""What an outcome-blind simulation assumes in place of the outcomes that it must not read."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from halengine.spec.base import Settings, listed

MOST_SCENARIOS = 100

Values = Annotated[tuple[float, ...], BeforeValidator(listed), Field(min_length=1)]


class Simulation(Settings):
    """The outcome model and the scenarios: every effect is crossed with every bias.

    The model is linear in a continuous outcome, in the log odds of a binary one, in the log rate of a
    count, and in the log hazard of a time to event. Coefficients are on that scale, per standard deviation
    of a numeric covariate, or for one level of a categorical one, written "stage = III".
    """

    effects: Values
    """True differences from control, in outcome units or in risk. Zero gives the type I error."""
    biases: Values = (0.0,)
    """By how much the external data overstate that difference."""
    outcome: str | None = None
    """The outcome to simulate. Defaults to the study's first."""
    mean: float = 0.0
    """A continuous outcome's mean under control."""
    sd: Annotated[float, Field(gt=0)] | None = None
    """A continuous outcome's standard deviation among patients with the same arm and covariates."""
    risk: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The risk of the event under control; for a time to event, by the horizon."""
    competing_risk: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """For a time to event: the chance of a competing event by the horizon, were it the only one."""
    rate: Annotated[float, Field(gt=0)] | None = None
    """A count's rate under control. Each patient is at risk for between a half and one and a half units."""
    dispersion: Annotated[float, Field(ge=0)] = 0.0
    """The variance of a gamma frailty that multiplies each patient's rate. Zero gives Poisson counts."""
    prognosis: dict[str, float] = Field(default_factory=dict)
    """Coefficients of the covariates in every arm."""
    modifiers: dict[str, float] = Field(default_factory=dict)
    """Further coefficients in the treated arms."""
    external_shift: float = 0.0
    """Added to the model in every arm of the external data."""
    cluster_sd: Annotated[float, Field(ge=0)] = 0.0
    """The standard deviation of a normal term that a cluster shares."""
    missing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of outcomes that are missing, or of patients who would drop out before the horizon."""
    replicates: Annotated[int, Field(ge=2, le=100_000)] = 500

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(given is not None for given in (self.sd, self.risk, self.rate)) != 1:
            raise ValueError(
                "give `sd` for a continuous outcome, or `risk` for an event, or `rate` for a count, "
                "and not both"
            )
        if self.sd is None and self.mean:
            raise ValueError("`mean` is for a continuous outcome and `risk` for an event: remove one")
        if self.rate and min(self.rate + min(self.effects), self.rate - max(self.biases)) <= 0:
            raise ValueError("`rate` plus each effect, and less each bias, must be above 0")
        for key, values in (("effects", self.effects), ("biases", self.biases)):
            if len(set(values)) < len(values):
                raise ValueError(f"`{key}` lists a value twice: list each once")
        if len(self.effects) * len(self.biases) > MOST_SCENARIOS:
            raise ValueError(f"`effects` by `biases` makes over {MOST_SCENARIOS} scenarios: list fewer")
        if self.risk is not None:
            risks = [self.risk + effect for effect in self.effects] + [self.risk - b for b in self.biases]
            if not all(0 < risk < 1 for risk in risks):
                raise ValueError("`risk` plus each effect, and less each bias, must lie between 0 and 1")
        return self
