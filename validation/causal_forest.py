"""The conditional effect beside EconML's causal forest, on the same samples."""

from functools import partial
from typing import Any

import pandas as pd
from econml.dml import CausalForestDML
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from validation.curves import EFFECTS, judged, run, summarise_curves
from validation.harness import options, publish, replicate

DESIGNS = ("sine", "constant", "binary outcome", "skewed modifier", "two modifiers")
FORESTS: dict[str, dict[str, Any]] = {
    "forest, default leaves": {},
    "forest, leaves of 25": {"min_samples_leaf": 25},
    "forest, leaves of 50": {"min_samples_leaf": 50},
}
BOOSTING = {"max_depth": 3, "max_iter": 60, "learning_rate": 0.1}


def forest_curves(name: str, seed: int) -> pd.DataFrame:
    """Each forest splits on the modifiers alone, and shares one boosted first stage on all the covariates."""
    design = EFFECTS[name]
    frame, keys = design.draw(seed)
    modifiers = list(design.at)
    others = pd.get_dummies(frame[keys["covariates"]].drop(columns=modifiers), dtype=float)
    forest = CausalForestDML(
        model_y=HistGradientBoostingRegressor(**BOOSTING),
        model_t=HistGradientBoostingClassifier(**BOOSTING),
        discrete_treatment=True,
        n_jobs=1,
        random_state=seed,
    )
    forest.fit(frame["Y"], frame["A"], X=frame[modifiers], W=others, cache_values=True)
    curves, points = [], design.points[modifiers]
    for method, settings in FORESTS.items():
        if settings:
            vars(forest).update(settings)
            forest.refit_final()
        lower, upper = forest.effect_interval(points, alpha=0.05)
        curve = pd.DataFrame({"estimate": forest.effect(points), "lower": lower, "upper": upper})
        curves.append(judged(curve, name, seed).assign(method=method))
    return pd.concat(curves)


def compare(name: str, seed: int) -> pd.DataFrame:
    ours, forests = run(name, seed), forest_curves(name, seed)
    centred = ours.assign(method="halengine, `estimate`")
    smoothed = ours.assign(method="halengine, `smoothed`", estimate=ours["smoothed"])
    return pd.concat([centred, smoothed, forests])[forests.columns]


def main() -> None:
    given, rows = options(__doc__, runs=100), []
    for name in DESIGNS:
        curves = pd.concat(
            replicate(partial(compare, name), range(given.runs), given.jobs), ignore_index=True
        )
        rows += [
            {"design": name, "method": method, **summarise_curves(of_method)}
            for method, of_method in curves.groupby("method", sort=False)
        ]
    publish(
        "validation/curves.md",
        "forest",
        pd.DataFrame(rows).drop(columns=["worst_point", "runs", "coverage_mcse"]),
    )


if __name__ == "__main__":
    main()
