"""The checked table that every step reads.

Its columns, of which the first four are always present (`dose` takes the place of `arm`):

| Column | Holds |
|---|---|
| `source`, `source_row` | Where the row came from |
| `external` | True outside the trial; false everywhere if the study names no trial |
| `arm` | 0 for control, then the treated arms in their declared order |
| `weight`, `cluster` | Sampling weights; clusters as integer codes |
| `id`, `cluster_id` | Hashes of the declared id and cluster, by which two cohorts can be compared |
| `probability.<arm>` | The known chance of each arm, control included; missing in external rows |
| `stratum` | The stratum of the randomisation, as a code; missing in external rows |
| `fold.<repeat>` | Cross-fitting folds |
| `outcome.<name>` | Floats, missing where unobserved: the value, 0/1, the count, or the follow-up time |
| `event.<name>` | For a time to event: 0 for censoring, 1 for the event, 2 for a competing event |
| `exposure.<name>` | For a count: the time at risk. It may be missing where the count is |
| `codes` | Each patient's codes, if the study has any: see `cohort.codes` |
| `covariate.<name>` | Floats or pandas categories, with their gaps |
| `period.*`, `visit.*` | With `period`: see `halengine.cohort.periods` |
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats, Ints, Tables
from halengine.cohort.codes import Codes
from halengine.cohort.design import Dense, Indicators, encode
from halengine.learners.folds import make_folds
from halengine.pipeline.keys import column_digest, content_key, table_digest
from halengine.spec.base import Settings
from halengine.spec.study import Outcome

Population = Literal["primary", "external", "all"]
"""`primary` is the trial's rows, or every row if the study names no trial."""


class Layout(Settings):
    """What the cohort's codes mean."""

    treatment: str
    arms: tuple[str, ...]
    """Labels, control first. Empty for a dose."""
    outcomes: tuple[Outcome, ...]
    """With `type` settled; negative controls included."""
    trial: str | None = None
    design: Literal["single_arm"] | None = None
    """In a single-arm study no row is `external`: the sources are compared as the arms of one cohort."""
    target: str | None = None
    """The source that is the target population. Its rows are the `external` ones, and have no arm."""
    period: str | None = None
    """What periods are called, if the study has them."""
    periods: tuple[float, ...] = ()
    """Their values, up to the last horizon."""
    switches: bool = False
    """Whether anyone's treatment changes in them."""
    repeats: int | None = None
    """The number of splits to average, if the study fixes it. Otherwise a fit takes what it needs."""
    rarest_code: float = 0.0
    """The least share of people who must have a code for it to be a covariate."""

    @property
    def has_randomised_source(self) -> bool:
        return self.trial is not None and self.design is None


@dataclass(frozen=True, eq=False)
class Cohort:
    frame: pd.DataFrame
    layout: Layout
    summaries: Tables = field(default_factory=dict)
    """What building it counted and found: `attrition`, `missingness` and `findings`."""
    _digests: dict[str, str] = field(default_factory=dict, repr=False)
    _codes: list[Codes] = field(default_factory=list, repr=False)
    _designs: dict[tuple[str, ...], tuple[Dense, Indicators | None]] = field(default_factory=dict, repr=False)
    _views: dict[Population, "Cohort"] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.frame)

    def to_tables(self) -> Tables:
        layout = pd.DataFrame({"layout": [self.layout.model_dump_json()]})
        return {"row_cohort": self.frame, "layout": layout, **self.summaries}

    @classmethod
    def from_tables(cls, tables: Tables) -> Self:
        summaries = {name: table for name, table in tables.items() if name not in ("row_cohort", "layout")}
        return cls(tables["row_cohort"], Layout.model_validate_json(tables["layout"].iloc[0, 0]), summaries)

    def rows_of(self, population: Population) -> Bools:
        external = self.frame["external"].to_numpy()
        return {"primary": ~external, "external": external, "all": np.ones_like(external)}[population]

    def restrict(self, population: Population) -> "Cohort":
        """The rows of one population, in the same order."""
        if population not in self._views:
            rows = self.rows_of(population)
            if rows.all():
                return self
            self._views[population] = Cohort(self.frame[rows].reset_index(drop=True), self.layout)
        return self._views[population]

    def of_sources(self, sources: Sequence[str]) -> "Cohort":
        """The rows of these sources; with none named, every row."""
        if not sources:
            return self
        return Cohort(self.frame[self.frame["source"].isin(sources)].reset_index(drop=True), self.layout)

    def select(self, wanted: Sequence[str]) -> "Cohort":
        """Only the wanted columns, of those present. A name that ends in a dot is a prefix."""
        wanted = [*wanted, *["codes"] * ("covariate." in wanted)]
        families = ("covariate.", "fold.", "probability.", "period.")
        prefixes = tuple(name for name in wanted if name in families or name.startswith("visit."))
        named = set(wanted)
        names = [name for name in self.frame.columns.tolist() if name in named or name.startswith(prefixes)]
        outcomes = tuple(item for item in self.layout.outcomes if f"outcome.{item.name}" in names)
        layout = self.layout.model_copy(update={"outcomes": outcomes})
        return replace(self, frame=self.frame[names], layout=layout, summaries={}, _views={})

    def for_outcome(self, outcome: str) -> "Cohort":
        """Without the other outcomes, so that a result does not depend on what else a study asks."""
        kinds = ("outcome", "event", "exposure")
        others = [
            f"{kind}.{own.name}" for own in self.layout.outcomes if own.name != outcome for kind in kinds
        ]
        return self.select([name for name in self.frame.columns if name not in others])

    @cached_property
    def key(self) -> str:
        """A hash of all that a step could read here."""
        for name in self.frame.columns:
            if name not in self._digests:
                self._digests[name] = column_digest(self.frame[name])
        return content_key(
            [(name, self._digests[name]) for name in self.frame.columns],
            self.layout.model_dump(mode="json"),
            {name: table_digest(table) for name, table in self.summaries.items()},
        )

    def outcome(self, name: str) -> Outcome:
        return next(outcome for outcome in self.layout.outcomes if outcome.name == name)

    def y(self, outcome: str) -> Floats:
        return self.frame[f"outcome.{outcome}"].to_numpy()

    @cached_property
    def arm(self) -> Ints:
        return self.frame["arm"].to_numpy()

    @cached_property
    def weights(self) -> Floats:
        """Sampling weights scaled to mean 1; all ones if the study has none."""
        if "weight" not in self.frame:
            return np.ones(len(self))
        weights = self.frame["weight"].to_numpy()
        return weights / weights.mean()

    @cached_property
    def clusters(self) -> Ints | None:
        """Cluster codes from 0, with none skipped."""
        return pd.factorize(self.frame["cluster"])[0] if "cluster" in self.frame else None

    @cached_property
    def folds(self) -> list[Ints]:
        """Fold labels, one array for each repeat of the cross-fitting."""
        return [self.frame[name].to_numpy() for name in self.frame.columns if name.startswith("fold.")]

    @cached_property
    def unseeded_folds(self) -> Ints:
        """Folds for choosing a working model's penalty. If they changed with the seed, so would it."""
        return make_folds(int(self.folds[0].max()) + 1, 0, self.rows_of("external") * 1, self.clusters)

    @cached_property
    def known_propensity(self) -> Floats | None:
        """Rows by arms, if the chance of each arm is known for every row."""
        if "probability.0" not in self.frame:
            return None
        known = self.frame[[f"probability.{arm}" for arm in range(len(self.layout.arms))]].to_numpy()
        return None if np.isnan(known).any() else known

    @cached_property
    def covariates(self) -> pd.DataFrame:
        """The covariates under the user's names, with their gaps."""
        names = [name for name in self.frame.columns if name.startswith("covariate.")]
        return self.frame[names].rename(columns=lambda name: name.removeprefix("covariate."))

    @property
    def codes(self) -> Codes | None:
        """The sparse covariates, which `covariates` and `design` leave out. Selections share one matrix."""
        if "codes" not in self.frame:
            return None
        if not self._codes:
            self._codes.append(Codes.of(self.frame["codes"], self.layout.rarest_code))
        return self._codes[0] if self._codes[0].names else None

    @property
    def has_covariates(self) -> bool:
        return any(name.startswith("covariate.") for name in self.frame.columns) or bool(self.codes)

    @property
    def design(self) -> Dense:
        """The covariates as a finite matrix, and what its columns are, less any `indicators`."""
        return self._encoded[0]

    @property
    def indicators(self) -> Indicators | None:
        """Rare flags and the levels of large categories, if they are many enough to be kept sparse."""
        return self._encoded[1]

    @property
    def whole_design(self) -> Dense:
        """With the `indicators` made dense, for the models that need that."""
        if (more := self.indicators) is None:
            return self.design
        return Dense(np.hstack([self.design.X, more.X.toarray()]), self.design.features + more.features)

    @cached_property
    def _encoded(self) -> tuple[Dense, Indicators | None]:
        """Selections share these."""
        names = tuple(name for name in self.frame.columns if name.startswith("covariate."))
        if names not in self._designs:
            self._designs[names] = encode(self.covariates, may_be_sparse=self.layout.period is None)
        return self._designs[names]
