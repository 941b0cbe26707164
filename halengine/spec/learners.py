"""Settings for the learners of a regression: HAL, scikit-learn estimators and super learners."""

import hashlib
import marshal
import pickle
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    JsonValue,
    PositiveFloat,
    Tag,
    field_validator,
    model_validator,
)

from halengine.errors import did_you_mean
from halengine.spec.base import Settings

NAMED_LEARNERS = (
    "mean",
    "linear",
    "ridge",
    "lasso",
    "random_forest",
    "extra_trees",
    "gradient_boosting",
    "nearest_neighbours",
)
MAX_KNOTS = 1024


class _Learner(Settings):
    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Learner) and self.model_dump_json() == other.model_dump_json()

    @property
    def covariates(self) -> frozenset[str]:
        """The covariates that these settings name. A fit passes over those it lacks: check them first."""
        return frozenset()


class Hal(_Learner):
    """The highly adaptive lasso."""

    name: Literal["hal"] = "hal"
    order: Literal["auto", 0, 1, 2] = "auto"
    """Steps (0), or piecewise linear (1) or quadratic (2) splines."""
    max_degree: Literal["auto"] | int = "auto"
    """The most covariates in one term."""
    knots: Literal["auto"] | tuple[int, ...] = "auto"
    """Knots per covariate for terms of degree 1, 2, ...; the last count serves all higher degrees."""
    knot_rule: Literal["quantile", "kmeans", "all"] = "quantile"
    """Knots at quantiles, at k-means centroids, or at every observed point."""
    interactions: tuple[tuple[str, ...], ...] | None = None
    """The covariates that may interact, or several groups of them. By default all may."""
    monotone: dict[str, Literal[-1, 1]] = Field(default_factory=dict)
    """Covariates in which the fit never falls (1) or never rises (-1)."""
    unpenalized: tuple[str, ...] = ()
    """Covariates whose linear terms carry no penalty."""
    adaptive: Literal["auto", True, False] = "auto"
    """Refit with a penalty learnt for each set of covariates. By default, if the order is left "auto"."""
    relaxed: bool = False
    """Refit the selected terms without a penalty."""
    alphas: tuple[PositiveFloat, ...] | None = Field(default=None, min_length=1)
    """The penalties to choose among. By default the path runs until held-out loss rises."""
    variation_norm: PositiveFloat | None = None
    """Fit at this variation norm instead of the cross-validated one."""

    @field_validator("max_degree", mode="before")
    @classmethod
    def _check_degree(cls, given: Any) -> Any:
        if isinstance(given, str) and given == "auto":
            return given
        if not _is_count(given):
            raise ValueError("give 'auto' or a whole number of at least 1")
        return int(given)

    @field_validator("knots", mode="before")
    @classmethod
    def _check_knots(cls, given: Any) -> Any:
        if isinstance(given, str) and given == "auto":
            return given
        counts = list(given) if hasattr(given, "__iter__") else [given]
        if not counts or not all(_is_count(count) and count <= MAX_KNOTS for count in counts):
            raise ValueError(
                f"give 'auto', or a count from 1 to {MAX_KNOTS} for each degree, such as [10, 5]."
                " For a knot at every value, set knot_rule to 'all'"
            )
        return tuple(int(count) for count in counts)

    @field_validator("interactions", mode="before")
    @classmethod
    def _one_group(cls, given: Any) -> Any:
        flat = isinstance(given, list | tuple) and given and all(isinstance(name, str) for name in given)
        return (given,) if flat else given

    @field_validator("unpenalized", mode="before")
    @classmethod
    def _one_name(cls, given: Any) -> Any:
        return (given,) if isinstance(given, str) else given

    @field_validator("monotone")
    @classmethod
    def _sort(cls, given: dict[str, int]) -> dict[str, int]:
        return dict(sorted(given.items()))

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.alphas is not None and self.variation_norm is not None:
            raise ValueError("alphas and variation_norm each fix the penalty. Give only one")
        if self.knot_rule == "all" and self.knots != "auto":
            raise ValueError("knot_rule 'all' puts a knot at every value. Remove knots, or change the rule")
        if self.adaptive is True and not self._can_adapt:
            raise ValueError("adaptive cannot go with alphas, variation_norm or knot_rule 'all'. Remove one")
        if both := sorted(set(self.monotone) & set(self.unpenalized)):
            raise ValueError(f"{both[0]!r} cannot be both monotone and unpenalized. Remove it from one")
        return self

    @property
    def _can_adapt(self) -> bool:
        return self.alphas is None and self.variation_norm is None and self.knot_rule != "all"

    @property
    def has_own_penalty(self) -> bool:
        return bool(self.variation_norm or self.alphas)

    @property
    def adapts(self) -> bool:
        return self.order == "auto" and self._can_adapt if self.adaptive == "auto" else self.adaptive

    @property
    def covariates(self) -> frozenset[str]:
        return frozenset(self.monotone).union(self.unpenalized, *(self.interactions or ()))

    @property
    def label(self) -> str:
        """A short name that tells this learner from others in a table."""
        return _label(self.name, self.model_dump(mode="json", exclude_defaults=True))


class Sklearn(_Learner):
    """A scikit-learn learner by name or, from Python, any estimator."""

    name: str
    """One of `NAMED_LEARNERS`, or "glm" for "linear"; for an estimator, the full name of its class."""
    params: dict[str, JsonValue] = Field(default_factory=dict)
    """Arguments for the scikit-learn class; for an estimator, a description of its own."""
    estimator: Any = Field(default=None, exclude=True, repr=False)

    @classmethod
    def of(cls, estimator: Any) -> Self:
        return cls(**_identify(estimator), estimator=estimator)

    @field_validator("name")
    @classmethod
    def _one_name(cls, given: str) -> str:
        return "linear" if given == "glm" else given

    @field_validator("params")
    @classmethod
    def _sort(cls, given: dict[str, JsonValue]) -> dict[str, JsonValue]:
        return dict(sorted(given.items()))

    @model_validator(mode="after")
    def _check_name(self) -> Self:
        if self.estimator is None and self.name not in NAMED_LEARNERS:
            known = ("hal", "glm", *NAMED_LEARNERS)
            hint = did_you_mean(self.name, known) or f" Learners: {', '.join(known)}."
            raise ValueError(f"unknown learner {self.name!r}.{hint}")
        if self.estimator is not None and not _is_estimator(self.estimator):
            raise ValueError("estimator must be a scikit-learn estimator. In a study file, give a name")
        return self

    @property
    def is_plain_lasso(self) -> bool:
        """Whether HAL's solver serves it. With `params`, it is scikit-learn's."""
        return self.name == "lasso" and not self.params

    @property
    def label(self) -> str:
        """A short name that tells this learner from others in a table."""
        return _label(self.name, self.params) if self.estimator is None else self.name.rpartition(".")[2]


def _long_form(given: Any) -> Any:
    if isinstance(given, str):
        return {"name": given}
    if isinstance(given, list | tuple):
        return {"members": given}
    if isinstance(given, Mapping | _Learner):
        return given
    if _is_estimator(given):
        return given.as_settings() if hasattr(given, "as_settings") else Sklearn.of(given)
    raise ValueError("give a learner's name, a table of settings, a list of learners or an estimator")


def _kind(given: Any) -> str:
    if isinstance(given, Mapping):
        name = "super_learner" if "members" in given else given.get("name", "hal")
    else:
        name = given.name
    return f"<{name}>" if name in ("hal", "super_learner") else "<sklearn>"


Member = Annotated[
    Annotated[Hal, Tag("<hal>")] | Annotated[Sklearn, Tag("<sklearn>")],
    Discriminator(
        _kind,
        custom_error_type="nested",
        custom_error_message="super learners cannot be nested. Merge the lists",
    ),
    BeforeValidator(_long_form),
]


class SuperLearner(_Learner):
    """The combination of learners with the least held-out loss (van der Laan, Polley and Hubbard 2007)."""

    name: Literal["super_learner"] = "super_learner"
    members: tuple[Member, ...]
    method: Literal["convex", "discrete"] = "convex"
    """A weighted average of the members, or the best one alone."""

    @field_validator("members")
    @classmethod
    def _distinct(cls, members: tuple[Hal | Sklearn, ...]) -> tuple[Hal | Sklearn, ...]:
        if not members:
            raise ValueError("a super learner needs at least one member")
        return tuple(dict.fromkeys(members))

    @property
    def covariates(self) -> frozenset[str]:
        return frozenset().union(*(member.covariates for member in self.members))

    @property
    def label(self) -> str:
        return self.name


Learner = Annotated[
    Annotated[Hal, Tag("<hal>")]
    | Annotated[Sklearn, Tag("<sklearn>")]
    | Annotated[SuperLearner, Tag("<super_learner>")],
    Discriminator(_kind),
    BeforeValidator(_long_form),
]


def _is_count(given: Any) -> bool:
    return hasattr(given, "__index__") and not isinstance(given, bool) and given >= 1


def _is_estimator(given: Any) -> bool:
    return not isinstance(given, type) and hasattr(given, "get_params") and hasattr(given, "fit")


def _label(name: str, settings: Mapping[str, Any]) -> str:
    listed = ", ".join(f"{key}={value}" for key, value in settings.items())
    return f"{name}({listed})" if listed else name


def _identify(value: Any) -> Any:
    """JSON that changes with an estimator's settings and is the same in every process."""
    if _is_estimator(value):
        return {"name": _full_name(type(value)), "params": _identify(value.get_params(deep=False))}
    if isinstance(value, Mapping):
        return {str(key): _identify(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, list | tuple):
        return [_identify(item) for item in value]
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, float):
        return float(value) if abs(value) < float("inf") else repr(float(value))
    if isinstance(value, type):
        return _full_name(value)
    if hasattr(value, "__code__"):
        # Two lambdas share a name, so a function is known by its code and what it closes over.
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        body = marshal.dumps((value.__code__.co_code, value.__code__.co_consts, value.__code__.co_names), 0)
        return [_full_name(value), _digest(body), _identify(value.__defaults__), _identify(enclosed)]
    return [_full_name(type(value)), _digest(pickle.dumps(value, protocol=5))]


def _full_name(named: Any) -> str:
    return f"{named.__module__}.{named.__qualname__}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
