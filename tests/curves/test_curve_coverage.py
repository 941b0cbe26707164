import numpy as np
import pytest

from halengine.estimation.curves.constancy import constancy_test
from halengine.inference.variance import Inference
from validation.curves import simulate


@pytest.mark.parametrize(("design", "widest"), [("sine", 1.1), ("wavy", 0.55)])
def test_intervals_and_bands_cover(design, widest):
    summary = simulate(design, 20, folds=5)
    assert summary["coverage"] >= 0.9
    assert summary["band_coverage"] >= 0.8
    assert summary["width"] < widest
    assert summary["smoothed_rmse"] < summary["rmse"]


@pytest.mark.parametrize("clustered", [False, True])
def test_the_test_of_constancy_keeps_its_size(clustered):
    """With a skewed modifier, skewed noise that grows with it, weights and a second, categorical modifier."""
    rng, n, p_values = np.random.default_rng(0), 600, []
    clusters = np.arange(n) // (10 if clustered else 1)
    inference = Inference(0.05, 0, clusters.max() + 1, clusters)
    for _ in range(600):
        x = np.exp(rng.normal(size=n)[clusters] + rng.normal(size=n))
        scores = 3 + rng.normal(size=n)[clusters] + np.log1p(x) * (rng.gamma(4, size=n) - 4)
        test = constancy_test(
            scores, x[:, None], rng.integers(2, size=n), rng.uniform(0.5, 1.5, n), inference
        )
        p_values.append(test["p_value"])
    assert 0.02 < np.mean(np.array(p_values) < 0.05) < 0.08
