"""Whatever a step returns must survive the store, and a manifest's settings must repeat its run."""

import json

import numpy as np
import pytest

import halengine
from halengine.audit.comparison import table_differences
from halengine.spec.study import Study
from tests.flows.studies import LINEAR, SETTINGS, patients

ROWS = 240
RANDOM = np.random.default_rng(0)
FRAME = patients(ROWS).assign(
    event=RANDOM.integers(2, size=ROWS),
    time=RANDOM.exponential(size=ROWS),
    dose=RANDOM.normal(size=ROWS),
    code=RANDOM.integers(3, size=ROWS),
    y=lambda frame: frame["y"].mask(frame.index % 17 == 0),
    age=lambda frame: frame["age"].mask(frame.index % 13 == 0),
)
COMMON = SETTINGS | {
    "covariates": ["age", "site", "code"],
    "categorical": ["code"],
    "learners": LINEAR,
    "folds": 4,
}
KINDS = {
    "point": {"analyses": [{"estimator": "split_tmle"}, {"estimator": "gcomp"}, {"by": "site"}]},
    "hal": {"learners": {}, "analyses": [{"estimator": "atmle"}, {"estimator": "undersmoothed_plugin"}]},
    "ensemble": {
        "outcome": "event",
        "analyses": [{"estimand": "risk_ratio"}],
        "learners": LINEAR | {"outcome": ["linear", "mean"]},
    },
    "curves": {"analyses": [{"estimand": "cate", "by": by} for by in ("age", "site")]},
    "survival": {"outcome": {"time": "time", "status": "event", "event": 1, "horizon": 1}},
    "dose": {"treatment": {"column": "dose", "type": "dose"}},
    "fusion": {"trial": "trial", "negative_control": "other", "analyses": [{}, {"borrowing": "atmle"}]},
    "no covariates": {"covariates": [], "categorical": []},
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_rerun_from_the_manifest_is_identical(kind, tmp_path):
    data = {"trial": FRAME[:120], "registry": FRAME[120:]} if kind == "fusion" else FRAME
    first = halengine.analyze(data, **COMMON | KINDS[kind])
    recorded = json.loads(json.dumps(first.manifest["study"]))
    again = halengine.analyze(data, store=tmp_path, jobs=2, **recorded)
    assert Study.parse(recorded).fingerprint() == first.manifest["plan_hash"]
    assert list(again.tables) == list(first.tables)
    for name, table in first.tables.items():
        assert table_differences(name, table, again.tables[name], tolerance=0) == []
