"""HAL as published (Benkeser and van der Laan 2016): one order, and one penalty for every term."""

import numpy as np

from halengine.learners.catalogue import MAX_AUTO_DEGREE, Catalogue, Key
from halengine.learners.training import PILOT_ROWS, Choice, Lasso, Rows, run_lasso

# Past this many subsets of a degree, only those with an unpenalised feature are tried unasked.
_MAX_AUTO_SUBSETS = 1500
# A higher degree must cut the held-out loss by this share of the gain so far to be followed further.
_WORTH_FOLLOWING = 0.01


def fit_textbook(catalogue: Catalogue, rows: Rows) -> Choice:
    """Cross-validation chooses the order and then the degree, where they are "auto"."""
    settings = catalogue.settings
    alphas = None if settings.alphas is None else np.unique(settings.alphas)[::-1]
    chooses = "auto" in (settings.order, settings.max_degree)
    pilot = rows.sample(PILOT_ROWS) if chooses else rows
    spent = []

    def attempt(keys: list[Key]) -> tuple[list[Key], Lasso]:
        lasso = run_lasso(pilot, catalogue.basis(keys), alphas=alphas)
        spent.append(lasso.path.work)
        return keys, lasso

    orders = (1, 0, 2) if settings.order == "auto" else (settings.order,)
    start = 1 if settings.max_degree == "auto" else settings.max_degree
    attempts = (attempt(catalogue.complete(order, start, rows.lanes - 1)) for order in orders)
    keys, best = min(attempts, key=lambda tried: tried[1].risk)

    for degree in range(2, MAX_AUTO_DEGREE + 1) if settings.max_degree == "auto" else ():
        if not (more := _affordable(catalogue, keys, degree, len(rows))):
            break
        wider, lasso = attempt(keys + more)
        gain = best.risk - lasso.risk
        if gain > 0:
            keys, best = wider, lasso
        if gain <= _WORTH_FOLLOWING * (lasso.curve.risks[0] - lasso.risk):
            break
    if pilot is not rows:
        best = run_lasso(rows, best.basis, alphas=alphas)
        spent.append(best.path.work)
    return Choice(best, sum(spent))


def _affordable(catalogue: Catalogue, keys: list[Key], degree: int, rows: int) -> list[Key]:
    """The blocks of one more degree."""
    # With a knot at every point, each subset has as many terms as there are rows.
    limit = _MAX_AUTO_SUBSETS
    if catalogue.settings.knot_rule == "all":
        limit = min(limit, 100_000 // rows)
    if catalogue.count(degree) <= limit:
        return [Key(subset, keys[0].order) for subset in catalogue.subsets(degree)]
    if degree > 2 or catalogue.settings.knot_rule == "all":
        return []
    return [Key(pair, keys[0].order) for pair in catalogue.pairs(unpenalized_only=True)]
