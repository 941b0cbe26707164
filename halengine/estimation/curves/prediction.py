"""Conditional effects for new rows.

Each working model is kept as a table of its value and standard error on a fine lattice. Interpolating in it
needs neither the solver nor a pickle, and is exact at the points of the curve that was reported.
"""

import numpy as np
import pandas as pd
import scipy

from halengine.arrays import Floats
from halengine.errors import InputError, refuse
from halengine.estimation.curves.modifiers import level_names
from halengine.learners.encoding import Encoding

FIGURES = ["estimate", "std_error", "lower", "upper", "smoothed"]
AXIS, LEVEL = "axis.", "level."


def predict_effects(lattice: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """The average effect among people with each row's modifiers, from a CATE analysis's `row_effects` table.

    The result has the index of `rows`, once for each contrast. A row outside the range of the study's
    data gets no figures, and `supported` is false.
    """
    if not isinstance(rows, pd.DataFrame):
        raise InputError("Give the new rows as a DataFrame, with the modifiers as named columns.")
    axes, levels = ([name for name in lattice if name.startswith(kind)] for kind in (AXIS, LEVEL))
    X = Encoding({name.removeprefix(AXIS): None for name in axes}).transform(rows)
    names = [name.removeprefix(LEVEL) for name in levels]
    refuse([f"Column {name!r} is a modifier and is absent. Add it." for name in names if name not in rows])
    given = level_names(rows[names]).add_prefix(LEVEL)
    refuse(
        [
            f"Column {name!r} has levels that the study never saw. Correct them, or leave those rows out."
            for name, level in zip(names, levels, strict=True)
            if not given[level].isin(lattice[level]).all()
        ]
    )
    tables = []
    for contrast, of_contrast in lattice.groupby("contrast", sort=False):
        figures = np.full((len(rows), len(FIGURES) + 1), np.nan)
        for _, part in of_contrast.groupby(["contrast", *levels], sort=False):
            members = (given.to_numpy() == part[levels].to_numpy()[0]).all(axis=1)
            figures[members] = _interpolate(part, axes, X[members])
        table = pd.DataFrame(figures[:, :-1], index=rows.index, columns=FIGURES)
        tables.append(table.assign(contrast=contrast, supported=figures[:, -1] > 0.5))
    return pd.concat(tables)[["contrast", *FIGURES, "supported"]]


def _interpolate(part: pd.DataFrame, axes: list[str], X: Floats) -> Floats:
    figures = part.sort_values(axes)[[*FIGURES, "supported"]].to_numpy(dtype=float)
    if not axes:
        return figures
    steps = [np.unique(part[axis]) for axis in axes]
    return scipy.interpolate.RegularGridInterpolator(
        steps, figures.reshape(*map(len, steps), -1), bounds_error=False
    )(X)
