"""A fit in words: its terms as rules in the user's names and units, and what each covariate does."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.hal import LINEAR, Terms
from halengine.hal.factors import Factors
from halengine.learners.model import HalModel
from halengine.learners.problem import Feature
from halengine.learners.scaling import Axis
from halengine.learners.training import Rows

Factor = tuple[str, float]
"""A factor of a term as text, and the multiplier that puts its coefficient in original units."""


def terms_table(model: HalModel, rows: Rows, shown: int | None, digits: int) -> pd.DataFrame:
    """The intercept, then terms by falling `size`: the standard deviation of what each adds to the fit.

    The linear predictor is the sum of `coefficient` times `term`, within the range of the training data.
    """
    solution, scaling = model.solution, model.scaling
    columns = np.column_stack([rows.linear, solution.terms.evaluate(rows.scaled)])
    coefficients = model.coefficients[1:]
    sizes = np.sqrt(_variance(columns * coefficients, rows.weights))
    listed = [("intercept", float(solution.intercepts[0]), 0, 0.0)]
    for k in np.argsort(-sizes, kind="stable")[:shown]:
        if k < len(scaling.linear):
            factors = [_linear(scaling.linear[k], 0.0, digits)]
        else:
            factors = _factors(solution.terms, k - len(scaling.linear), scaling.splines, digits)
        rule = " * ".join(text for text, _ in factors)
        listed.append(
            (rule, coefficients[k] * np.prod([unit for _, unit in factors]), len(factors), sizes[k])
        )
    return pd.DataFrame(listed, columns=["term", "coefficient", "degree", "size"])


def importance_table(model: HalModel, rows: Rows, features: Sequence[Feature]) -> pd.DataFrame:
    """The mean squared change in the linear predictor when each covariate is shuffled, as shares."""
    solution, scaling = model.solution, model.scaling
    shuffled = np.random.default_rng(0).permutation(len(rows))
    weights = None if rows.weights is None else rows.weights * rows.weights[shuffled]
    parts = solution.terms.evaluate(rows.scaled) * solution.coefficients[0]
    linear_parts = rows.linear * solution.unpenalised[0]
    scaled = rows.scaled.copy()
    changes = {}
    for name in dict.fromkeys(feature.covariate for feature in features):
        own = [a for a, axis in enumerate(scaling.splines) if axis.feature.covariate == name]
        linear = linear_parts[:, [axis.feature.covariate == name for axis in scaling.linear]].sum(axis=1)
        change = linear[shuffled] - linear
        if len(used := np.flatnonzero(np.isin(solution.terms.columns, own).any(axis=1))):
            scaled[:, own] = rows.scaled[:, own][shuffled]
            change += solution.terms[used].evaluate(scaled) @ solution.coefficients[0, used]
            change -= parts[:, used].sum(axis=1)
            scaled[:, own] = rows.scaled[:, own]
        changes[name] = np.average(change**2, weights=weights)
    names, sizes = np.array(list(changes), dtype=str), np.array(list(changes.values()), dtype=float)
    ranked = np.argsort(-sizes, kind="stable")
    return pd.DataFrame({"covariate": names[ranked], "importance": sizes[ranked] / (sizes.sum() or 1)})


def _variance(columns: Floats, weights: Floats | None) -> Floats:
    shares = np.full(len(columns), 1 / len(columns)) if weights is None else weights / weights.sum()
    return shares @ (columns - shares @ columns) ** 2


def _factors(terms: Terms, index: int, axes: Sequence[Axis], digits: int) -> list[Factor]:
    table = terms.factors
    return [
        _ramp(axes[table.column[f]], table.take(np.array([f])), digits)
        if table.increasing[f] and table.order[f] > 0 and not axes[table.column[f]].binary
        else _factor(axes[table.column[f]], table.knot[f], table.centre[f], table.order[f], digits)
        for f in terms.products[index]
        if f >= 0
    ]


def _ramp(axis: Axis, factor: Factors, digits: int) -> Factor:
    """A monotone covariate's factor, which climbs from 0 at one value to 1 at another."""
    order, thresholds = int(factor.order[0]), factor.thresholds[0]
    start, end = (_rounded(axis, at, digits) for at in np.clip(thresholds[[0, order]], 0, 1))
    height = float(factor.polynomials[0, np.isfinite(thresholds)].sum())
    return f"{'ramp' if order == 1 else 'smooth_ramp'}({axis.feature.name}, {start:.15g}, {end:.15g})", height


def _factor(axis: Axis, knot: float, centre: float, order: int, digits: int) -> Factor:
    if knot == LINEAR or (knot == 0 and order == 1):
        return _linear(axis, centre, digits)
    name, at = axis.feature.name, _rounded(axis, knot, digits)
    if order == 0:
        signs = (">=", "<") if axis.span > 0 else ("<=", ">")
        return f"({name} {signs[int(knot <= centre)]} {at:.15g})", 1.0
    rightwards = (knot >= centre) == (axis.span > 0)
    hinge = f"max({_less(name, at) if rightwards else f'{at:.15g} - {name}'}, 0)"
    return (hinge, 1 / abs(axis.span)) if order == 1 else (f"{hinge}^2", 0.5 / axis.span**2)


def _linear(axis: Axis, centre: float, digits: int) -> Factor:
    name, at = axis.feature.name, _rounded(axis, centre, digits)
    if axis.binary and axis.feature.splines and axis.feature.level is None:
        return f"({name} = {_rounded(axis, 1 - centre, digits):.15g})", -1.0 if centre else 1.0
    if axis.feature.level is not None:
        return (f"({axis.feature.covariate} != {axis.feature.level})", -1.0) if centre else (f"({name})", 1.0)
    return f"({_less(name, at)})" if at else name, 1 / axis.span


def _less(name: str, value: float) -> str:
    return f"{name} {'-' if value > 0 else '+'} {abs(value):.15g}" if value else name


def _rounded(axis: Axis, position: float, digits: int) -> float:
    """A position in original units, to `digits` figures of the covariate's range."""
    return round(axis.unscale(float(position)), digits - int(np.ceil(np.log10(abs(axis.span)))))
