"""A trial with repeated visits, protected by external data."""

import numpy as np
import pandas as pd
import pytest

from halengine import InputError, analyze

VISITS, EFFECT = 3, 0.5
COVARIATES = [f"x{j}" for j in range(8)]
KEYS = {
    "id": "id",
    "period": "visit",
    "trial": "trial",
    "treatment": {"column": "arm", "probability": 0.5},
    "outcome": {"column": "y", "horizon": VISITS},
    "covariates": COVARIATES,
    "folds": 5,
    "repeats": 1,
}


def visits(size, seed, first_id=0, treated=0.5, bias=0.0):
    """The prognosis is spread over many covariates, and poor responders leave."""
    rng = np.random.default_rng(seed)
    W = pd.DataFrame(rng.uniform(-1, 1, (size, len(COVARIATES))), columns=COVARIATES)
    W = W.assign(id=first_id + np.arange(size), arm=1 * (rng.random(size) < treated))
    level = 2 * np.abs(W[COVARIATES]).sum(axis=1) + 0.3 * rng.normal(size=size) + bias
    rows, stays = [], np.ones(size, bool)
    for visit in range(1, VISITS + 1):
        y = level + EFFECT * W["arm"] * visit / VISITS + 0.3 * rng.normal(size=size)
        rows.append(W.assign(visit=visit, y=y, mood=rng.choice(["low", "fair", "good"], size))[stays])
        stays = stays & (rng.random(size) > 0.15 * (y < 8))
    return pd.concat(rows, ignore_index=True)


@pytest.fixture(scope="module")
def sources():
    return {"trial": visits(120, 0), "registry": visits(1200, 1, 1000, treated=0.0, bias=3.0)}


def test_biased_external_data_narrow_the_interval_and_do_not_move_it(sources):
    results = analyze(sources, **KEYS)
    fused, alone = (results.estimates.set_index("estimator").loc[name] for name in ("fusion", "trial_only"))
    assert fused["std_error"] < 0.7 * alone["std_error"]
    assert abs(fused["estimate"] - EFFECT) < 3 * fused["std_error"]
    by_itself = analyze(sources["trial"], **KEYS | {"trial": None}).estimates.iloc[0]
    assert alone["estimate"] == pytest.approx(by_itself["estimate"], abs=1e-9)
    assert abs(results.tables["external_arms"]["bias"].iloc[0]) == pytest.approx(3, abs=0.6)
    curve = results.tables["curves"].query("estimator == 'fusion' and estimand == 'ate'")
    assert curve["x"].tolist() == [1, 2, 3]
    assert curve["std_error"].iloc[-1] == pytest.approx(fused["std_error"])


def test_a_registry_may_have_its_own_visits_and_the_report_is_written(sources, tmp_path):
    data = sources | {"registry": sources["registry"].query("visit != 2 and id < 1300")}
    learners = {"outcome": "linear", "propensity": "linear", "missingness": "linear"}
    results = analyze(data, **KEYS, time_varying=["mood"], learners=learners, analyses=[{"at": [VISITS]}])
    assert results.tables["fusion"]["n_external"].iloc[0] == 300
    results.report(tmp_path / "report.html")
    assert "registry" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"analyses": [{"borrowing": "bounded", "bias_bound": 0.1}]}, "from protected"),
        ({"analyses": [{"estimator": "fusion", "grace": 2}]}, "Use 'trial_only'"),
        ({"trial": None, "target": "registry"}, "cannot have a `target`"),
    ],
)
def test_other_uses_of_external_data_are_refused(sources, changes, message):
    with pytest.raises(InputError, match=message):
        analyze(sources, **KEYS | changes)
