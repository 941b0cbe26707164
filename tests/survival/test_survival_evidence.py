"""The defaults against known truth, and against published analyses of real data."""

import numpy as np
import pandas as pd

import halengine
from validation.survival import simulate

ACTG_COVARIATES = ["cd40", "cd80", "age", "wtkg", "karnof", "hemo", "drugs", "race", "str2", "symptom"]
BREAST_COVARIATES = ["age", "meno", "size_cat", "grade", "nodes", "pgr", "er"]


def test_intervals_and_bands_cover():
    estimates, curves = simulate("six visits", 30, folds=5, repeats=1)
    adjusted = estimates.query("estimator == 'cv_tmle'")
    assert (adjusted.coverage >= 0.85).all()
    assert (adjusted.bias.abs() < 3 * adjusted.bias_mcse).all()
    assert (adjusted.mean_se / adjusted.sd).between(0.7, 1.4).all()
    assert curves.band_coverage.mean() >= 0.85


def hazard_ratios(results):
    """Cumulative hazards over control's, which under proportional hazards are the hazard ratios."""
    hazards = -np.log1p(-results.tables["arm_means"].query("analysis == 'ate_cv_tmle'").estimate.to_numpy())
    return hazards[1:] / hazards[0]


def test_actg_175_agrees_with_its_hazard_ratios(reference_data):
    results = halengine.analyze(
        pd.read_csv(reference_data / "actg175" / "actg175.csv"),
        treatment={"column": "arms", "treated": [1, 2, 3], "control": 0, "probability": [0.25] * 3},
        outcome={"time": "days", "status": "cens", "event": 1, "horizon": 900},
        covariates=ACTG_COVARIATES,
        folds=5,
    )
    np.testing.assert_allclose(hazard_ratios(results), [0.49, 0.52, 0.59], atol=0.1)
    assert (results.estimates.upper < 0).all()


def breast_cancer(reference_data, where):
    return halengine.analyze(
        pd.read_csv(reference_data / "gbsg_rotterdam" / "gbsg_rotterdam.csv").query(where),
        treatment="hormon",
        outcome={"time": "rfs_days", "status": "rfs_event", "event": 1, "horizon": 1826},
        covariates=BREAST_COVARIATES,
        folds=5,
    )


def test_gbsg_agrees_with_its_kaplan_meier_curves_and_hazard_ratio(reference_data):
    results = breast_cancer(reference_data, "study == 'gbsg'")
    crude = results.curves.query("estimator == 'unadjusted' and x == 1826")
    np.testing.assert_allclose(crude.estimate, [0.437, 0.581], atol=0.001)
    assert 0.54 < hazard_ratios(results)[0] < 0.89


def test_rotterdam_shows_the_benefit_that_confounding_hides(reference_data):
    results = breast_cancer(reference_data, "study == 'rotterdam' and nodes > 0")
    adjusted, crude = results.estimates.estimate
    assert adjusted < min(crude, 0)
    assert 0.61 < hazard_ratios(results)[0] < 0.83
