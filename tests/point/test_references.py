"""Real studies beside published analyses of them."""

import tomllib

import pandas as pd
import pytest

import halengine
from tests.conftest import ROOT


def shipped(name):
    settings = tomllib.loads((ROOT / "data" / name / "study.toml").read_text(encoding="utf-8"))
    del settings["sources"]
    return halengine.analyze(pd.read_csv(ROOT / "data" / name / f"{name}.csv"), **settings).estimates


def test_quitting_smoking_adds_about_three_and_a_half_kilograms():
    adjusted, crude = shipped("nhefs").itertuples()
    assert adjusted.estimate == pytest.approx(3.45, abs=0.2)
    assert adjusted.std_error == pytest.approx(0.5, abs=0.05)
    assert (adjusted.n, adjusted.supported) == (1629, True)
    assert crude.estimate == pytest.approx(2.54, abs=0.005)


def test_eligibility_for_a_pension_plan_adds_about_eight_thousand_dollars():
    row = shipped("pension401k").iloc[0]
    assert row.estimate == pytest.approx(8000, abs=700)
    assert row.std_error == pytest.approx(1150, abs=200)


def test_actg_175(reference_data):
    covariates = [
        "cd40",
        "cd80",
        "age",
        "wtkg",
        "karnof",
        "hemo",
        "homo",
        "drugs",
        "race",
        "gender",
        "str2",
        "symptom",
    ]
    frame = pd.read_csv(reference_data / "actg175" / "actg175.csv")
    treatment = {"column": "treat", "probability": 0.75}
    results = halengine.analyze(frame, treatment=treatment, outcome="cd420", covariates=covariates)
    adjusted, crude = results.estimates.itertuples()
    assert (crude.estimate, crude.std_error) == pytest.approx((46.8, 6.76), abs=0.02)
    assert adjusted.estimate == pytest.approx(49.7, abs=2)
    assert adjusted.std_error == pytest.approx(5.16, abs=0.25)
