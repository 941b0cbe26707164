"""HAL, cross-fitted, with whatever its settings leave open chosen from the data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from halengine.arrays import Floats, Ints, Tables
from halengine.errors import InputError
from halengine.hal import LOSSES, Solution
from halengine.learners.adaptive import fit_adaptive
from halengine.learners.catalogue import Catalogue
from halengine.learners.importance import importance_table
from halengine.learners.losses import from_likelihood
from halengine.learners.model import Average, HalModel
from halengine.learners.problem import Feature, Problem
from halengine.learners.rules import terms_table
from halengine.learners.scaling import in_best_form, learn_scaling
from halengine.learners.textbook import fit_textbook
from halengine.learners.training import Choice, Lasso, Rows, run_lasso
from halengine.spec.learners import Hal

_READING_ROWS = 2000


@dataclass(frozen=True)
class HalFit:
    """The fits at one penalty, to every training fold and to the full sample."""

    settings: Hal
    features: tuple[Feature, ...]
    model: HalModel
    _rows: Rows
    _lasso: Lasso
    work: float
    """The operations that the fit took, as counted from sizes."""
    _rivals: tuple[Solution, ...] = ()
    _relaxed: bool = False

    def predict(self, X: Floats, folds: Ints | None = None, offset: Floats | None = None) -> Floats:
        """Predicted means: from the full-sample fit, or for each row from the fit without its fold."""
        return self.model.predict(X, folds, offset)

    def link(self, X: Floats, folds: Ints | None = None) -> Floats:
        """The linear predictor, less any offset."""
        return self.model.link(X, folds)

    def design(self, X: Floats) -> Floats:
        """The full-sample fit's columns: a constant, the unpenalised features, then the selected terms."""
        return self.model.design(X)

    @property
    def coefficients(self) -> Floats:
        """One for each column of `design`."""
        return self.model.coefficients

    @property
    def alpha(self) -> float:
        return float(self.model.solution.alpha)

    @property
    def variation_norm(self) -> float:
        return float(self.model.solution.norm)

    @property
    def converged(self) -> bool:
        return bool(self.model.solution.converged)

    @property
    def exhausted(self) -> bool:
        """Whether held-out loss was still falling at the smallest penalty tried, with some left to lose."""
        lasso, rows = self._lasso, self._rows
        risks = from_likelihood(lasso.curve.risks, rows.y, rows.weights, rows.loss)
        return lasso.curve.exhausted and lasso.risk > lasso.floor and bool(risks.min() > 1e-3 * risks.max())

    @property
    def separated(self) -> bool:
        """Whether a relaxed fit had to keep a little penalty, because its terms split the classes."""
        return bool(self.model.solution.separated)

    @property
    def order(self) -> int:
        """The highest order among the selected terms."""
        orders = self.model.solution.full().terms.orders
        return (
            int(orders.max()) if len(orders) else 1 if self.settings.order == "auto" else self.settings.order
        )

    @property
    def degree(self) -> int:
        """The most covariates in one selected term."""
        return int((self.model.solution.full().terms.columns >= 0).sum(axis=1).max(initial=1))

    @cached_property
    def cv_risk(self) -> float:
        """The held-out mean squared error or mean deviance."""
        rows = self._rows
        losses = LOSSES[rows.loss].value(rows.y, rows.link(self.model.solution, rows.folds))
        return float(
            from_likelihood(np.average(losses, weights=rows.weights), rows.y, rows.weights, rows.loss)
        )

    def at(self, alpha: float) -> Self:
        """The lasso at another penalty. The path is extended as far as needed."""
        return self._with(self._lasso.path.solution(alpha), relaxed=False)

    def full_at(self, alpha: float) -> HalModel:
        """The same for the full sample alone, which is cheaper."""
        return replace(self.model.full(), solution=self._lasso.path.solution(alpha, folds=False))

    def steadied(self) -> Average:
        """The mean of this fit and the passes that did about as well, which moves less with the folds."""
        return Average(self.model, self._rivals)

    def relaxed(self) -> Self:
        """Every fit again, on the terms it selected, with no penalty."""
        return (
            self if self._relaxed else self._with(self._lasso.path.relax(self.model.solution), relaxed=True)
        )

    def tables(self, exact: bool = False) -> Tables:
        """`fits`, `terms`, `cv_curve` and `importance`.

        Unless `exact`, `terms` leaves out whatever could point to one person.
        """
        rows, curve, full = self._rows, self._lasso.curve, self.model.full()
        summary = {
            "learner": self.settings.label,
            "order": self.order,
            "max_degree": self.degree,
            "basis_size": int(self._lasso.basis.size),
            "terms": len(full.solution.terms),
            "alpha": self.alpha,
            "variation_norm": self.variation_norm,
            "cv_risk": self.cv_risk,
            "converged": self.converged,
        }
        sample = rows.sample(_READING_ROWS).dense()
        risks = from_likelihood(curve.risks, rows.y, rows.weights, rows.loss)
        return {
            "fits": pd.DataFrame([summary]),
            "terms": terms_table(full, sample, exact),
            "cv_curve": pd.DataFrame({"alpha": curve.alphas, "cv_risk": risks}),
            "importance": importance_table(full, sample, self.features),
        }

    def _with(self, solution: Solution, relaxed: bool) -> Self:
        return replace(self, model=replace(self.model, solution=solution), _rivals=(), _relaxed=relaxed)


class HalFitter:
    """HAL for one regression. Its columns are scaled once, however many splits are fitted."""

    def __init__(self, settings: Hal, problem: Problem, n_jobs: int = 1) -> None:
        self._settings, self._n_jobs = settings, n_jobs
        self._features = _with_roles(settings, problem.features)
        self._counted = slice(None) if problem.weights is None else problem.weights > 0
        self._problem = replace(problem, X=in_best_form(problem.X)).counted()
        self._scaling = learn_scaling(self._problem, self._features, settings.monotone)
        self._columns = self._scaling.transform(self._problem.X)
        self._catalogues: dict[int, Catalogue] = {}
        """By the number of distinct rows, which sets that of the knots."""

    def __call__(self, folds: Ints) -> HalFit:
        """Cross-fit on these folds, which also choose the penalty."""
        settings, scaling = self._settings, self._scaling
        problem = replace(self._problem, folds=folds[self._counted])
        rows, lanes = Rows.of(problem, *self._columns, self._n_jobs)
        if len(rows) not in self._catalogues:
            self._catalogues = {len(rows): Catalogue(settings, scaling.splines, rows.scaled, settings.adapts)}
        catalogue = self._catalogues[len(rows)]
        if not scaling.splines or (np.ptp(rows.y) == 0 and rows.offset is None):
            choice = Choice(run_lasso(rows, catalogue.basis([])), work=0.0)
        else:
            choice = (fit_adaptive if settings.adapts else fit_textbook)(catalogue, rows)
        lasso, solution = choice.lasso, choice.lasso.solution
        if settings.variation_norm is not None:
            solution = lasso.path.solution_at_norm(settings.variation_norm)
        model = HalModel(scaling, solution, problem.loss, lanes)
        fit = HalFit(settings, self._features, model, rows, lasso, choice.work, choice.rivals)
        if not settings.relaxed:
            return fit
        return fit.relaxed() if settings.variation_norm is not None else _best_relaxed(fit, lasso)


def fit_hal(settings: Hal, problem: Problem, n_jobs: int = 1) -> HalFit:
    """Cross-fit HAL on the problem's folds."""
    return HalFitter(settings, problem, n_jobs)(problem.folds)


def _best_relaxed(fit: HalFit, lasso: Lasso) -> HalFit:
    """Without shrinkage fewer terms do best, so the search runs up from the lasso's own penalty."""
    alphas = lasso.curve.alphas[: lasso.curve.best + 1]
    return min((fit.at(alpha).relaxed() for alpha in alphas), key=lambda relaxed: relaxed.cv_risk)


def _with_roles(settings: Hal, features: tuple[Feature, ...]) -> tuple[Feature, ...]:
    for feature in features:
        if feature.covariate in settings.monotone and feature.level is not None:
            raise InputError(
                f"monotone names {feature.covariate!r}, which is categorical."
                " Code its levels as numbers, in order."
            )
    # The constraint on a term's sign cannot bind a term that is left free.
    constrained = settings.monotone.keys()
    return tuple(
        replace(feature, unpenalized=False, splines=True)
        if feature.covariate in constrained
        else replace(feature, unpenalized=feature.unpenalized or feature.covariate in settings.unpenalized)
        for feature in features
    )
