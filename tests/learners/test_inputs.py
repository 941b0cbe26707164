"""Tables other than pandas', and masked arrays."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from halengine import HALRegressor, InputError

RNG = np.random.default_rng(0)
X = pd.DataFrame({"u": RNG.random(60), "v": RNG.random(60), "site": np.resize(["p", "q"], 60)})
Y = (3 * X["u"] + (X["site"] == "p")).to_numpy()


@pytest.mark.parametrize("form", [pl.from_pandas, pa.table, lambda X: pa.table(pl.from_pandas(X))])
def test_columns_are_matched_by_name(form):
    expected = HALRegressor(max_degree=1, cv=2).fit(X, Y).predict(X)
    model = HALRegressor(max_degree=1, cv=2).fit(form(X), Y)
    np.testing.assert_array_equal(model.predict(form(X[["site", "v", "u"]])), expected)
    assert model.feature_names_in_.tolist() == list(X)


def test_a_masked_cell_is_missing():
    numbers = X[["u", "v"]].to_numpy()
    for arguments in ((np.ma.masked_greater(numbers, 0.9), Y), (numbers, np.ma.masked_greater(Y, 3))):
        with pytest.raises(InputError, match="missing"):
            HALRegressor().fit(*arguments)
