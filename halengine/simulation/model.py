"""The declared outcome model: its intercepts, draws from it, and the truths that it implies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import scipy
from scipy.special import expit, exprel

from halengine.arrays import Bools, Floats, Ints
from halengine.cohort.cohort import Cohort
from halengine.errors import InputError, did_you_mean
from halengine.spec.simulation import Simulation
from halengine.spec.study import Outcome

QUADRATURE_NODES = 15
LARGEST_PREDICTOR = 200.0
"""Beyond this, on the log scale, a risk is 0 or 1 to rounding."""


@dataclass(frozen=True)
class Scenario:
    effect: float
    bias: float


@dataclass(frozen=True)
class Noise:
    """The chance part of a replicate's outcomes. Scenarios share it, which sharpens their comparison."""

    normal: Floats
    exponential: Floats
    cluster: Floats
    dropout: Floats
    uniform: Floats
    """Two rows, for a competing event or for a count's exposure and frailty."""


@dataclass(frozen=True, eq=False)
class OutcomeModel:
    """`settings` applied to the real covariates. The cohort holds no outcomes."""

    settings: Simulation
    outcome: Outcome
    cohort: Cohort

    @property
    def scenarios(self) -> list[Scenario]:
        return [Scenario(*pair) for pair in product(self.settings.effects, self.settings.biases)]

    def predictors(self, scenario: Scenario, *, biased: bool) -> Floats:
        """The linear predictor, rows by arms; if `biased`, external rows depart from the trial's model."""
        settings, (control, treated) = self.settings, self._covariate_terms
        level = settings.risk or settings.rate or settings.mean
        untreated = control + self._intercept(control, level)
        active = treated + self._intercept(treated, level + scenario.effect)
        if biased:
            external = self.cohort.rows_of("external") if self.cohort.layout.design is None else ~self._own
            # Put in the control arm, a bias acts alike whether or not the source has treated patients.
            lowered = control + self._intercept(control, level - scenario.bias)
            untreated = np.where(external, lowered + settings.external_shift, untreated)
            active = active + external * settings.external_shift
        return np.column_stack([untreated, *[active] * (len(self.cohort.layout.arms) - 1)])

    def draw(self, predictor: Floats, noise: Noise) -> dict[str, Floats]:
        """The cohort's outcome columns, for patients with these linear predictors."""
        settings, name = self.settings, self.outcome.name
        predictor = predictor + settings.cluster_sd * noise.cluster
        if self.outcome.horizon is not None:
            event = noise.exponential / _cumulative_hazard(predictor)
            leaves = noise.dropout / -np.log1p(-settings.missing) if settings.missing else np.inf
            other = -np.log(noise.uniform[0]) / self._competing_hazard if settings.competing_risk else np.inf
            times = np.array(np.broadcast_arrays(leaves, event, other))
            status = times.argmin(axis=0).astype(float)
            return {f"outcome.{name}": self.outcome.horizon * times.min(axis=0), f"event.{name}": status}
        columns = {}
        if settings.rate is not None:
            columns[f"exposure.{name}"] = exposure = 0.5 + noise.uniform[0]
            spread = settings.dispersion
            frailty = scipy.special.gammaincinv(1 / spread, noise.uniform[1]) * spread if spread else 1.0
            y = scipy.stats.poisson.ppf(np.exp(-noise.exponential), exposure * frailty * np.exp(predictor))
        elif settings.sd is None:
            y = (np.exp(-noise.exponential) < expit(predictor)).astype(float)
        else:
            y = predictor + settings.sd * noise.normal
        return {f"outcome.{name}": np.where(np.exp(-noise.dropout) < settings.missing, np.nan, y), **columns}

    def expected(self, predictor: Floats, *, rmst: bool = False) -> Floats:
        """The mean outcome, rate, risk or restricted mean, averaged over the cluster term."""
        if self.outcome.type == "continuous":
            return predictor
        if self.outcome.horizon is None:
            return self._over_clusters(predictor, np.exp if self.outcome.type == "count" else expit)
        if not rmst:
            return self.survival_and_risk(predictor, 1.0)[1]

        def area(spread: Floats) -> Floats:
            own, total = _cumulative_hazard(spread), _cumulative_hazard(spread) + self._competing_hazard
            return own / total * (1 - exprel(-total)) if self.outcome.competing else exprel(-total)

        return self.outcome.horizon * self._over_clusters(predictor, area)

    def survival_and_risk(self, predictor: Floats, share: float) -> tuple[Floats, Floats]:
        """By this share of the horizon: the chance of no event of any cause, and the risk of the event."""

        def survival(spread: Floats) -> Floats:
            return np.exp(-share * (_cumulative_hazard(spread) + self._competing_hazard))

        def risk(spread: Floats) -> Floats:
            own = _cumulative_hazard(spread)
            return own * share * exprel(-share * (own + self._competing_hazard))

        return self._over_clusters(predictor, survival), self._over_clusters(predictor, risk)

    def _over_clusters(self, predictor: Floats, function: Callable[[Floats], Floats]) -> Floats:
        nodes, weights = np.polynomial.hermite_e.hermegauss(
            QUADRATURE_NODES if self.settings.cluster_sd else 1
        )
        return function(predictor[..., None] + self.settings.cluster_sd * nodes) @ (weights / weights.sum())

    @property
    def _competing_hazard(self) -> float:
        return float(-np.log1p(-self.settings.competing_risk))

    @cached_property
    def _own(self) -> Bools:
        """The rows among whom the declared levels and effects hold: the trial's, or the study's."""
        return self.cohort.arm > 0 if self.cohort.layout.design else self.cohort.rows_of("primary")

    @cached_property
    def _covariate_terms(self) -> tuple[Floats, Floats]:
        prognosis = covariate_score(self.cohort, self.settings.prognosis)
        return prognosis, prognosis + covariate_score(self.cohort, self.settings.modifiers)

    def _intercept(self, terms: Floats, level: float) -> float:
        """The intercept at which the primary population's mean is `level`."""
        terms, weights = terms[self._own], self.cohort.weights[self._own]
        if self.outcome.type == "continuous":
            return level - float(np.average(terms, weights=weights))
        reach = LARGEST_PREDICTOR + np.abs(terms).max() + 10 * self.settings.cluster_sd
        return scipy.optimize.brentq(
            lambda c: np.average(self.expected(c + terms), weights=weights) - level, -reach, reach
        )


def covariate_score(cohort: Cohort, coefficients: Mapping[str, float]) -> Floats:
    """The sum of the named terms. A numeric gap counts as the mean."""
    primary, score = cohort.rows_of("primary"), np.zeros(len(cohort))
    terms = _term_names(cohort)
    for name, coefficient in coefficients.items():
        if name not in terms:
            hint = did_you_mean(name, terms) or f" Terms: {', '.join(terms) or 'none'}."
            raise InputError(f"simulation: {name!r} is no numeric covariate and no level of one.{hint}")
        covariate, level = terms[name]
        column = cohort.covariates[covariate]
        if level is not None:
            score += coefficient * (column == level).to_numpy()
            continue
        centred = (column - column[primary].mean()).fillna(0.0).to_numpy()
        spread = column[primary].std()
        # A 0/1 covariate is an indicator, whose coefficient is the difference between its two groups.
        unit = 1.0 if column.dropna().isin([0, 1]).all() or not spread > 0 else spread
        score += coefficient * centred / unit
    return score


def _term_names(cohort: Cohort) -> dict[str, tuple[str, object]]:
    terms: dict[str, tuple[str, object]] = {}
    for name, column in cohort.covariates.items():
        if column.dtype == "category":
            terms |= {f"{name} = {level}": (str(name), level) for level in column.cat.categories}
        else:
            terms[str(name)] = (str(name), None)
    return terms


def draw_noise(clusters: Ints, generator: np.random.Generator) -> Noise:
    rows = len(clusters)
    return Noise(
        normal=generator.standard_normal(rows),
        exponential=generator.standard_exponential(rows),
        cluster=generator.standard_normal(clusters.max() + 1)[clusters],
        dropout=generator.standard_exponential(rows),
        uniform=generator.random((2, rows)),
    )


def _cumulative_hazard(predictor: Floats) -> Floats:
    return np.exp(np.clip(predictor, -LARGEST_PREDICTOR, LARGEST_PREDICTOR))
