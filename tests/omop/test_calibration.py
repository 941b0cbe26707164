import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.stats import foldnorm, norm

from halengine import analyze
from halengine.inference.calibration import SystematicError


def test_it_reproduces_ohdsis_example(reference_data):
    table = pd.read_csv(reference_data / "calibration" / "sccs.csv")
    controls, drug = (
        table[table["groundTruth"] == truth][["logRr", "seLogRr"]].to_numpy().T for truth in (0, 1)
    )
    error = SystematicError.fit(*controls)
    assert (error.mean, error.sd) == pytest.approx((0.7922, 0.2834), abs=2e-4)
    assert error.calibrate(*drug, 0.05)["p_value"][0] == pytest.approx(0.839, abs=5e-4)


@pytest.mark.parametrize("sd", [0, 0.1, 1])
def test_no_other_mean_and_spread_are_likelier(sd):
    rng = np.random.default_rng(0)
    errors = rng.uniform(0.02, 0.6, 25)
    estimates = rng.normal(0.3, np.hypot(sd, errors))

    def deviance(point):
        return -norm.logpdf(estimates, point[0], np.hypot(point[1], errors)).sum()

    error = SystematicError.fit(estimates, errors)
    assert deviance((error.mean, error.sd)) <= minimize(deviance, [0, 0.5]).fun + 1e-9


def test_the_mean_absolute_error_is_that_of_a_folded_normal():
    assert SystematicError(-0.2, 0.4).mean_absolute == pytest.approx(foldnorm.mean(0.5, scale=0.4))
    assert SystematicError.fit(np.full(20, -0.2), np.ones(20)).mean_absolute == pytest.approx(0.2)


def biased(controls, **keys):
    """Every outcome is about 1.6 times as common among the treated, and the treatment does nothing."""
    rng, names = np.random.default_rng(0), [f"c{k}" for k in range(controls)]
    data = pd.DataFrame({"a": np.arange(3000) % 2, "y": 0.0})
    for name in ("y", *names):
        data[name] = 1 * (rng.random(3000) < 0.2 * np.exp(data["a"] * rng.normal(0.47, 0.1 * (name != "y"))))
    return analyze(data, treatment="a", outcome="y", negative_control=names, folds=2, repeats=1, **keys)


def test_twenty_controls_correct_a_shared_bias(tmp_path):
    results = biased(20, analyses={"estimand": "risk_ratio"})
    table, error = results.tables["calibration"], results.tables["systematic_error"].iloc[0]
    own = table.iloc[0]
    assert table["role"].tolist() == ["primary", *["negative_control"] * 20]
    assert own["calibrated_lower"] < 1 < own["lower"] == results.estimates["lower"][0]
    assert own["calibrated_p_value"] > 0.05 > own["p_value"]
    assert error["mean"] == pytest.approx(0.47, abs=0.08)
    assert np.log(own["calibrated_upper"]) == pytest.approx(
        np.log(own["estimate"]) - error["mean"] + norm.ppf(0.975) * np.hypot(own["std_error"], error["sd"])
    )
    assert "negative_control_systematic_error" in set(results.findings["code"])
    results.report(tmp_path / "report.html")
    assert f"{own['calibrated_estimate']:.2f} ({own['calibrated_lower']:.2f} to" in (
        tmp_path / "report.html"
    ).read_text("utf-8")
    results.plot("calibration").save(tmp_path / "plot.svg")
    assert (tmp_path / "plot.svg").read_text("utf-8").count("<circle") == 20 + 1


def test_differences_are_not_calibrated():
    results = biased(20)
    assert "calibration" not in results.tables
    assert results.findings["message"].str.contains("Put first an analysis whose `estimand` is a ratio").any()
