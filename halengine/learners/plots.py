"""Pictures of a fitted HAL."""

from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from halengine.arrays import Floats
from halengine.errors import did_you_mean, refuse
from halengine.learners.encoding import Encoding, covariate_name
from halengine.matrices import Matrix, as_dense, take_rows

_AVERAGED_ROWS = 500
_POINTS = 100
# Names and levels are the user's text, in which a dollar sign does not open a formula.
_PLAIN_TEXT: Any = {"text.parse_math": False}


def plot_cv(curve: pd.DataFrame, chosen: Floats, ax: Axes | None) -> Axes:
    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    classes = curve.groupby("class", sort=False) if "class" in curve else [(None, curve)]
    for (label, part), alpha in zip(classes, chosen, strict=True):
        (line,) = ax.plot(part["alpha"], part["cv_risk"], marker=".", label=label)
        ax.axvline(alpha, color=line.get_color(), linestyle=":")
    ax.set(xscale="log", xlabel="Penalty (alpha)", ylabel="Held-out loss")
    ax.xaxis.set_inverted(True)
    if len(chosen) > 1:
        with plt.rc_context(_PLAIN_TEXT):
            ax.legend()
    return ax


def plot_effects(
    predict: Callable[[Floats], Floats],
    labels: Sequence[Any],
    encoding: Encoding,
    X: Matrix,
    names: Sequence[str],
) -> Figure:
    """Partial dependence: the mean prediction when one covariate is set to each value for every row."""
    levels = {covariate_name(name): found for name, found in encoding.levels.items()}
    refuse(
        [f"{name!r} is not a covariate.{did_you_mean(name, levels)}" for name in names if name not in levels]
    )
    sample = as_dense(take_rows(X, np.random.default_rng(0).permutation(X.shape[0])[:_AVERAGED_ROWS]))
    across = max(min(len(names), 3), 1)
    down = max(-(-len(names) // across), 1)
    with plt.rc_context(_PLAIN_TEXT):
        figure = plt.figure(figsize=(3.2 * across, 2.6 * down), layout="constrained")
        for place, name in enumerate(names):
            ax = figure.add_subplot(down, across, place + 1, sharey=figure.axes[0] if place else None)
            columns = [j for j, feature in enumerate(encoding.features) if feature.covariate == name]
            ticks, settings = _settings(as_dense(X[:, columns]), levels[name])
            rows = np.tile(sample, (len(settings), 1))
            rows[:, columns] = np.repeat(settings, len(sample), axis=0)
            means = predict(rows).reshape(len(settings), len(sample), -1).mean(axis=1)
            ax.plot(ticks, means, "o" if levels[name] or len(ticks) <= 2 else "-")
            ax.set_xlabel(name)
        figure.supylabel("Mean prediction")
        if labels and names:
            figure.axes[0].legend([str(label) for label in labels])
    return figure


def _settings(columns: Floats, levels: tuple[Any, ...] | None) -> tuple[Any, Floats]:
    """The values to draw, and for each the values of the covariate's columns."""
    if levels is not None:
        return [str(level) for level in levels], np.eye(len(levels))[:, len(levels) - columns.shape[1] :]
    values = np.unique(np.quantile(columns, np.linspace(0.005, 0.995, _POINTS), method="inverted_cdf"))
    return values, values[:, None]
