import pandas as pd

from validation.sinusoid import run


def test_the_sinusoid_is_recovered_with_about_its_true_variation():
    means = pd.concat(map(run, range(12))).groupby("fit").mean()
    assert 12 <= means.loc["order 0, all knots", "variation"] <= 16
    assert means.loc["order 0, all knots", "mse"] <= 0.10
    assert means.loc[["order 1, 20 knots", "default"], "mse"].max() <= 0.06
