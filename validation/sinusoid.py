"""HAL on the sinusoid of Benkeser and van der Laan (2016), whose variation norm is 16."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from halengine import HALRegressor
from halengine.arrays import Floats
from validation.harness import DOCS, options, publish, replicate

ROWS = 500
GRID = np.linspace(-4, 4, 2001)[:, None]
FITS = {
    "order 0, all knots": {"order": 0, "knot_rule": "all"},
    "order 1, 20 knots": {"order": 1, "knots": 20},
    "default": {},
}


def truth(X: Floats) -> Floats:
    return 2 * np.sin(np.pi * np.abs(X[:, 0]) / 2)


def draw(seed: int) -> tuple[Floats, Floats]:
    rng = np.random.default_rng(seed)
    X = rng.uniform(-4, 4, (ROWS, 1))
    return X, truth(X) + rng.standard_normal(ROWS)


def run(seed: int) -> pd.DataFrame:
    """Each fit's error against the true curve, and its total variation: at order 0, its variation norm."""
    curves = [HALRegressor(**settings).fit(*draw(seed)).predict(GRID) for settings in FITS.values()]
    return pd.DataFrame(
        {
            "fit": list(FITS),
            "variation": np.abs(np.diff(curves)).sum(axis=1),
            "mse": ((curves - truth(GRID)) ** 2).mean(axis=1),
        }
    )


def figure() -> Figure:
    X, y = draw(0)
    drawn = Figure(figsize=(9, 2.8), layout="constrained")
    norms = {"Too small": 5, "Cross-validated": None, "Too large": 35}
    for ax, (title, norm) in zip(drawn.subplots(1, 3, sharey=True), norms.items(), strict=True):
        model = HALRegressor(order=0, knot_rule="all", variation_norm=norm).fit(X, y)
        ax.scatter(X, y, s=4, color="0.75", linewidths=0)
        ax.plot(GRID, truth(GRID), "--", color="0.2", linewidth=1)
        ax.plot(GRID, model.predict(GRID), color="#0b6e99")
        ax.set_title(f"{title}: norm {model.variation_norm_:.1f}", fontsize=11)
    return drawn


def main() -> None:
    given = options(__doc__, runs=50)
    by_fit = pd.concat(replicate(run, range(given.runs), given.jobs)).groupby("fit", sort=False)
    table = by_fit.mean().join(by_fit.sem().add_suffix("_mcse")).reset_index()
    publish("hal.md", "sinusoid", table.assign(runs=given.runs))
    figure().savefig(DOCS / "images" / "sinusoid.png", dpi=110)


if __name__ == "__main__":
    main()
