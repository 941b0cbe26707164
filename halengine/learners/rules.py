"""A fit's terms as rules, in the user's names and units."""

from dataclasses import dataclass
from math import ceil, log10, prod

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.hal import LINEAR
from halengine.hal.factors import Factors
from halengine.learners.model import HalModel
from halengine.learners.scaling import Axis
from halengine.learners.training import Rows

Factor = tuple[str, float]
"""A factor of a term as text, and the multiplier that puts its coefficient in original units."""

_TERMS_SHOWN = 100
_FEWEST_ROWS = 5


def terms_table(model: HalModel, rows: Rows, exact: bool) -> pd.DataFrame:
    """The intercept, then terms by falling `size`: the standard deviation of what each adds to the fit.

    If `exact`, the linear predictor is the sum of `coefficient` times `term` within the range of the
    training data. Otherwise the table is fit to share: it has only the largest terms, none that rests on
    a few people, and no knot that is near a covariate's least or greatest value.
    """
    solution, scaling = model.solution, model.scaling
    linear = [_Writer(axis, rows.linear[:, a], exact) for a, axis in enumerate(scaling.linear)]
    table = solution.terms.factors
    splines = {a: _Writer(scaling.splines[a], rows.scaled[:, a], exact) for a in set(table.column)}
    columns = np.column_stack([rows.linear, solution.terms.evaluate(rows.scaled)])
    coefficients = model.coefficients[1:]
    shares = np.full(len(rows), 1 / len(rows)) if rows.weights is None else rows.weights / rows.weights.sum()
    sizes = np.abs(coefficients) * np.sqrt(shares @ (columns - shares @ columns) ** 2)
    shown = np.argsort(-sizes, kind="stable")
    if not exact:
        singled_out = np.minimum((columns != 0).sum(axis=0), (columns != 1).sum(axis=0))
        shown = shown[singled_out[shown] >= _FEWEST_ROWS][:_TERMS_SHOWN]
    listed = [("intercept", float(solution.intercepts[0]), 0, 0.0)]
    for k in shown:
        if k < len(linear):
            factors = [linear[k].line(0.0)]
        else:
            used = solution.terms.products[k - len(linear)]
            factors = [splines[table.column[f]].factor(table, f) for f in used[used >= 0]]
        texts, units = zip(*factors, strict=True)
        listed.append((" * ".join(texts), coefficients[k] * prod(units), len(factors), sizes[k]))
    return pd.DataFrame(listed, columns=["term", "coefficient", "degree", "size"])


@dataclass(frozen=True)
class _Writer:
    """Writes the factors of one axis."""

    axis: Axis
    scaled: Floats
    exact: bool

    def factor(self, table: Factors, row: int) -> Factor:
        axis, name = self.axis, self.axis.feature.name
        knot, centre, order = table.knot[row], table.centre[row], table.order[row]
        if table.increasing[row] and order > 0 and not axis.binary:
            thresholds = table.thresholds[row]
            start, end = map(self._value, np.clip(thresholds[[0, order]], 0, 1))
            height = table.polynomials[row, np.isfinite(thresholds)].sum()
            return f"{'ramp' if order == 1 else 'smooth_ramp'}({name}, {start}, {end})", height
        if knot == LINEAR or (knot == 0 and order == 1):
            return self.line(centre)
        if order == 0:
            signs = (">=", "<") if axis.span > 0 else ("<=", ">")
            return f"({name} {signs[int(knot <= centre)]} {self._value(knot)})", 1.0
        rightwards = (knot >= centre) == (axis.span > 0)
        hinge = f"max({self._less(knot) if rightwards else f'{self._value(knot)} - {name}'}, 0)"
        return (hinge, 1 / abs(axis.span)) if order == 1 else (f"{hinge}^2", 0.5 / axis.span**2)

    def line(self, centre: float) -> Factor:
        feature, sign = self.axis.feature, -1.0 if centre else 1.0
        if feature.level is not None:
            return f"({feature.covariate} {'!=' if centre else '='} {feature.level})", sign
        if self.axis.binary and feature.splines:
            return f"({feature.name} = {self._value(1 - centre)})", sign
        text = self._less(centre)
        return text if text == feature.name else f"({text})", 1 / self.axis.span

    def _less(self, position: float) -> str:
        name, value = self.axis.feature.name, self._value(position)
        return name if value == "0" else f"{name} + {value[1:]}" if value[0] == "-" else f"{name} - {value}"

    def _value(self, position: float) -> str:
        """A scaled position in original units, rounded in proportion to the covariate's range."""
        if not self.exact:
            below, above = (self.scaled <= position).sum(), (self.scaled >= position).sum()
            if min(below, above) < _FEWEST_ROWS:
                return "[a low value]" if (below < above) == (self.axis.span > 0) else "[a high value]"
        decimals = (7 if self.exact else 3) - ceil(log10(abs(self.axis.span)))
        return f"{round(self.axis.unscale(float(position)), decimals) + 0.0:.15g}"
