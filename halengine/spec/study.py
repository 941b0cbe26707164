"""A study: its variables and its analyses. These keys serve study files and `analyze` alike."""

import hashlib
import json
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PrivateAttr, model_validator

from halengine.spec.analysis import Learners
from halengine.spec.base import Settings, listed
from halengine.spec.gates import Gates
from halengine.spec.periods import StartStop, period_problems
from halengine.spec.simulation import Simulation
from halengine.spec.words import TargetTrial, Words

Label = bool | int | float | str
Probability = Annotated[float, Field(gt=0, lt=1)]

MIN_CELL = 5
OUTCOME_TYPES = ["continuous", "binary", "count", "time_to_event"]
"""A further kind of outcome adds its name as it is defined. Its column is read as numbers."""


def _long_form(given: Any) -> Any:
    return {"column": given} if isinstance(given, str) else given


def _clock(given: Any) -> Any:
    """Settled here, so that a mistake in the table is not also reported as a mistake in a name."""
    return StartStop.parse(given) if isinstance(given, dict) else given


def _short_form(labels: tuple[Label, ...]) -> Any:
    """A list of one is its value, so that both ways to write it have one `plan_hash`."""
    return labels[0] if len(labels) == 1 else list(labels)


Labels = Annotated[
    tuple[Label, ...], Field(min_length=1), BeforeValidator(listed), PlainSerializer(_short_form)
]


def _known_type(name: str) -> str:
    if name not in OUTCOME_TYPES:
        raise ValueError(f"choose from {', '.join(OUTCOME_TYPES)}")
    return name


OutcomeType = Annotated[
    str, AfterValidator(_known_type), Field(json_schema_extra={"enum": list(OUTCOME_TYPES)})
]


class Treatment(Settings):
    """The arms that are compared, or a dose."""

    column: str
    type: Literal["arms", "dose"] = "arms"
    treated: Annotated[tuple[Label, ...], BeforeValidator(listed)] = ()
    """The treated arm, or several: each is contrasted with `control`, in this order."""
    control: Label | None = None
    probability: Annotated[tuple[Probability | str, ...], BeforeValidator(listed)] = ()
    """The known chance of each treated arm: a number, or the column that holds it."""
    strata: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    """The columns within whose levels the arms were randomised."""
    units: str | None = None
    """The units of a dose, for the report."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.type == "dose" and (
            self.treated or self.control is not None or self.probability or self.strata
        ):
            raise ValueError("a dose has no arms: remove `treated`, `control`, `probability` and `strata`")
        if bool(self.treated) != (self.control is not None):
            raise ValueError("give both `treated` and `control`, so that the contrast has a direction")
        arms = [str(label) for label in (self.control, *self.treated)]
        if len(set(arms)) < len(arms):
            raise ValueError("an arm is named twice in `treated` and `control`: name each once")
        if self.probability and len(self.probability) != max(len(self.treated), 1):
            raise ValueError("give one `probability` for each treated arm")
        if sum(chance for chance in self.probability if not isinstance(chance, str)) >= 1:
            raise ValueError("the treated arms' `probability` must add up to less than 1")
        return self


class Outcome(Settings):
    """A measured outcome (`column`), or a time to event (`time`, `status`, `event`, `horizon`)."""

    column: str | None = None
    type: OutcomeType | None = None
    """If omitted, binary when `event` is given or the column is coded 0/1, else continuous."""
    event: Labels | None = None
    """The values of `column` or `status` that mean the event happened."""
    competing: Labels | None = None
    """The values of `status` for events that rule this one out, such as death from another cause."""
    censored: Labels | None = None
    """The values of `status` that mean follow-up was cut short. If omitted, the one value left."""
    exposure: str | None = None
    """For a count: the column of each patient's time at risk. If omitted, 1."""
    bounds: tuple[float, float] | None = None
    """The least and greatest value that a continuous outcome can take."""
    time: str | None = None
    status: str | None = None
    horizon: Annotated[float, Field(ge=0)] | None = None
    """The end of the comparison, in the units of `time`; with the study's `period`, one of its values."""
    name: str = ""
    """How analyses and results refer to this outcome. Defaults to `column` or `time`."""
    units: str | None = None
    margin: Annotated[float, Field(gt=0)] | None = None
    """For a negative control: the largest apparent effect that would not matter."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        timing = {"time": self.time, "status": self.status, "horizon": self.horizon}
        by_period = self.column and self.horizon is not None and not (self.time or self.status)
        if by_period and self.type == "time_to_event":
            if self.bounds:
                raise ValueError("a time-to-event outcome takes no `bounds`")
        elif self.type == "time_to_event" or (not by_period and any(v is not None for v in timing.values())):
            if self.horizon == 0:
                raise ValueError("the `horizon` of a time to event must be greater than 0")
            absent = [f"`{key}`" for key, value in {**timing, "event": self.event}.items() if value is None]
            if absent:
                raise ValueError(f"a time-to-event outcome also needs {', '.join(absent)}")
            if self.column or self.bounds or self.type not in (None, "time_to_event"):
                raise ValueError("a time-to-event outcome takes no `column`, `bounds` or other `type`")
        elif self.column is None:
            raise ValueError("give `column`, or `time`, `status`, `event` and `horizon`")
        elif self.event is not None and self.type in ("continuous", "count"):
            raise ValueError(f"a {self.type} outcome has no `event`: remove one of the two")
        elif self.competing or self.censored:
            raise ValueError("`competing` and `censored` belong to a time-to-event outcome: remove them")
        if self.exposure and (self.event or self.type not in (None, "count")):
            raise ValueError('`exposure` belongs to an outcome of type = "count": remove it')
        lists = [set(codes or ()) for codes in (self.event, self.competing, self.censored)]
        if len(set().union(*lists)) < sum(map(len, lists)):
            raise ValueError("a status is in two of `event`, `competing` and `censored`: list it once")
        if self.bounds and (self.bounds[0] >= self.bounds[1] or self.type == "binary"):
            raise ValueError("`bounds` is [lowest, highest], for a continuous outcome")
        return self

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.column, self.time, self.status, self.exposure) if name is not None]

    @model_validator(mode="before")
    @classmethod
    def _name_after_column(cls, given: Any) -> Any:
        if isinstance(given, dict) and not given.get("name"):
            return {**given, "name": str(given.get("column") or given.get("time") or "")}
        return given


class Protocol(Settings):
    """What only the investigator can say. It is printed in the report and changes no number."""

    title: str | None = None
    population: str | None = None
    treatments: str | None = None
    variable: str | None = None
    intercurrent_events: str | None = None
    data_sources: str | None = None
    eligibility: str | None = None
    time_zero: str | None = None
    follow_up: str | None = None
    prespecified: bool | None = None
    """Whether the plan was fixed before outcomes were seen."""
    target_trial: TargetTrial | None = None


Outcomes = Annotated[tuple[Annotated[Outcome, BeforeValidator(_long_form)], ...], BeforeValidator(listed)]
Columns = Annotated[tuple[str, ...], BeforeValidator(listed)]


class Study(Settings):
    """Everything about a study but where its data are kept."""

    name: Annotated[str, Field(min_length=1)] = "study"
    treatment: Annotated[Treatment, BeforeValidator(_long_form)]
    outcome: Annotated[Outcomes, Field(min_length=1)]
    covariates: Columns = ()
    """Baseline variables to adjust for. A pattern such as "dx_*" stands for every matching column."""
    categorical: Columns = ()
    """Covariates whose numbers are codes. Text columns need no listing."""
    negative_control: Outcomes = ()
    """Outcomes that treatment cannot affect; the first analysis is repeated on each."""
    id: str | None = None
    period: Annotated[str | StartStop | None, BeforeValidator(_clock)] = None
    """With a row for each `id` and period: the period's column, or the columns of start-stop rows."""
    time_varying: Columns = ()
    """Columns measured at the start of each period, before that period's treatment."""
    weights: str | None = None
    """A column of sampling weights."""
    cluster: str | None = None
    trial: str | None = None
    """The randomised source. Every other source is then external data."""
    design: Literal["single_arm"] | None = None
    """Declares that the `trial` has treated patients only, and that the other sources give the controls."""
    target: str | None = None
    """The source that is the population to which effects are carried. It needs covariates only."""
    analyses: Annotated[tuple[dict[str, Any], ...], BeforeValidator(listed)] = ()
    testing: Literal["holm", "in_order"] | None = None
    """How p-values allow for there being several primary and secondary analyses."""
    learners: Learners = Field(default_factory=Learners)
    folds: Annotated[int, Field(ge=2, le=20)] = 10
    """Cross-fitting folds."""
    repeats: Annotated[int, Field(ge=1, le=50)] | None = None
    """Random splits to average over. If omitted, enough that the split hardly matters."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    alpha: Annotated[float, Field(gt=0, lt=0.5)] = 0.05
    """One minus the confidence level."""
    planned_size: Annotated[int, Field(ge=1)] | None = None
    """The number of independent units at which a confidence sequence is tightest."""
    min_cell: Annotated[int, Field(ge=0)] = MIN_CELL
    """The least count of people that the outputs show; 0 shows all. It changes no estimate and no hash."""
    gates: Gates = Field(default_factory=Gates)
    protocol: Protocol = Field(default_factory=Protocol)
    labels: dict[str, Words] = Field(default_factory=dict)
    """The report's words for columns, their levels, sources and analyses. They change no number or hash."""
    simulation: Simulation | None = None
    """Scenarios for the outcome-blind simulation."""
    plan_hash: str | None = None
    """Pins the plan: a study whose settings no longer have this hash is refused."""

    _outcome_columns: tuple[str, ...] = PrivateAttr(())

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [outcome.name for outcome in self.outcomes]
        if len(set(names)) < len(names):
            raise ValueError("two outcomes have the same name: give each its own `name`")
        if len(set(self.covariates)) < len(self.covariates):
            twice = next(name for name in self.covariates if self.covariates.count(name) > 1)
            raise ValueError(f"`covariates` lists {twice!r} twice: list it once")
        if any(outcome.margin for outcome in self.outcome):
            raise ValueError("`margin` belongs to a `negative_control`: remove it from `outcome`")
        self._check_design()
        if problems := list(period_problems(self)):
            raise ValueError(". ".join(problems))
        self._outcome_columns = tuple(name for outcome in self.outcomes for name in outcome.columns)
        return self

    def _check_design(self) -> None:
        treatment = self.treatment
        if self.design and self.trial is None:
            raise ValueError("a single-arm study names its `trial`, the source of the treated: add it")
        if self.design and (treatment.probability or treatment.strata or self.target):
            raise ValueError("a single-arm study takes no `probability`, `strata` or `target`: remove them")
        if (self.design or self.target) and treatment.type == "dose":
            raise ValueError("a dose takes no `design` or `target`: remove them, or compare arms")
        if self.target is not None and self.target == self.trial:
            raise ValueError("`target` is a source other than the `trial`: name another")
        if treatment.strata and self.cluster:
            raise ValueError(
                "`strata` is for patients who were randomised one by one: remove it, or `cluster`"
            )

    @property
    def is_randomised(self) -> bool:
        return not self.design and bool(self.trial or self.treatment.probability or self.treatment.strata)

    def is_external(self, source: str) -> bool:
        """Whether a source stands beside the study's own: external data, or the target."""
        return source == self.target or self.trial not in (None, source)

    @property
    def outcome_columns(self) -> tuple[str, ...]:
        """As declared. A blinded copy keeps them, so that no pattern of covariates can match one."""
        return self._outcome_columns

    def stored_name(self, source: str, column: str) -> str:
        """What a source calls a column whose codes it passes on unchanged."""
        return column

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        """The outcomes of interest, then the negative controls."""
        return self.outcome + self.negative_control

    def planned(self) -> dict[str, Any]:
        """The settings that decide the numbers. Defaults are left out, so a new key changes no hash."""
        described = {"name", "protocol", "labels", "plan_hash", "simulation", "min_cell", "gates"}
        return self.model_dump(mode="json", exclude=described, exclude_defaults=True)

    def fingerprint(self) -> str:
        """The hash that `plan_hash` pins."""
        return hashlib.sha256(json.dumps(self.planned(), sort_keys=True, default=str).encode()).hexdigest()
