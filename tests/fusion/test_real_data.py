import runpy
from pathlib import Path

import pandas as pd
import pytest

import halengine
from tests.fusion.studies import QUICK, bounded, codes

EXAMPLE = Path(__file__).parents[2] / "data" / "trial_registry"
WASH = {"treatment": "intervention", "outcome": "laz", "covariates": ["aged", "sex", "momedu", "hfiacat"]}


def test_wash_stays_at_the_null_where_pooling_does_not(reference_data):
    wash = pd.read_csv(reference_data / "wash" / "wash.csv")
    sound, biased = (
        halengine.analyze({"rct": wash.query("study == 1"), "other": wash.query(rows)}, trial="rct", **WASH)
        for rows in ("study == 2", "study == 3")
    )
    pooled = halengine.analyze(wash.query("study != 2"), **WASH).estimates.estimate[0]
    assert abs(biased.estimates.estimate[0]) < 0.05 < 0.12 < pooled
    assert "external_shift" in codes(biased)
    assert not codes(sound) & {"external_shift", "external_bias"}


def test_rotterdam_supports_gbsg_only_where_their_patients_are_alike(reference_data):
    rows = pd.read_csv(reference_data / "gbsg_rotterdam" / "gbsg_rotterdam.csv")
    keys = {
        "trial": "gbsg",
        "treatment": "hormon",
        "outcome": {"time": "rfs_days", "status": "rfs_event", "event": 1, "horizon": 1826},
        "covariates": ["age", "meno", "size_cat", "grade", "nodes", "pgr", "er"],
        "analyses": [{}, bounded(0.03)],
    } | QUICK
    whole, alike = (
        halengine.analyze(dict(list(part.groupby("study"))), **keys)
        for part in (rows, rows.query("nodes > 0 and grade > 1 and meno == 1"))
    )
    assert whole.estimates.supported[:2].tolist() == [True, False]
    assert whole.estimates.estimate[0] == pytest.approx(0.437 - 0.581, abs=0.05)
    assert alike.estimates.supported[1]
    assert alike.estimates.upper[1] < 0


def test_the_example_is_what_its_generator_writes(tmp_path):
    runpy.run_path(str(EXAMPLE / "generate.py"))["write"](tmp_path)
    for name in ("trial.csv", "registry.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name), pd.read_csv(EXAMPLE / name))
