"""The shipped single-arm study, whose truth is known."""

import pandas as pd
import pytest

from halengine.cli.check import check
from halengine.ingest import load_study, read_cohort
from halengine.pipeline.plan import make_plan
from halengine.pipeline.run import run_plan
from tests.conftest import ROOT

STUDY = ROOT / "data" / "single_arm" / "study.toml"


def test_the_example_finds_its_true_effect():
    study = load_study(STUDY).model_copy(update={"repeats": 1, "folds": 3, "analyses": ()})
    cohort = read_cohort(study, STUDY.parent)
    results = run_plan(make_plan(study, cohort), cohort, None, 1)
    row = results.estimates.iloc[0]
    assert row.lower < 0.386 - 0.571 < row.upper < 0
    assert results.tables["control_sources"].source.tolist() == ["hospital", "registry"]


def test_a_blind_check_says_how_the_trial_differs_from_its_controls():
    trial, *others = (
        pd.read_csv(STUDY.with_name(f"{name}.csv")).age for name in ("trial", "hospital", "registry")
    )
    controls = pd.concat(others)
    difference = (trial.mean() - controls.mean()) / ((trial.var(ddof=0) + controls.var(ddof=0)) / 2) ** 0.5
    (line,) = (line for line in check(STUDY, blind=True).splitlines() if line.split()[:1] == ["age"])
    assert float(line.split()[1]) == pytest.approx(difference, abs=0.005)
