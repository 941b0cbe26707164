import numpy as np
import pandas as pd
import pytest

from halengine import InputError
from halengine.learners.encoding import Encoding

FRAME = pd.DataFrame(
    {
        "age": pd.array([30, 40, 50], dtype="Int64"),
        "sex": ["M", "F", "M"],
        "stage": pd.Categorical([3, 1, 2], categories=[3, 2, 1, 4]),
        "smoker": [True, False, False],
    }
)


def test_columns_become_numbers_and_indicators():
    encoding = Encoding.learn(FRAME)
    names = [feature.name for feature in encoding.features]
    assert names == ["age", "sex = M", "stage = 3", "stage = 2", "stage = 1", "smoker"]
    assert encoding.transform(FRAME).tolist() == [
        [30, 1, 1, 0, 0, 1],
        [40, 0, 0, 0, 1, 0],
        [50, 1, 0, 1, 0, 0],
    ]


def test_storage_types_and_column_order_do_not_matter():
    encoding = Encoding.learn(FRAME)
    resaved = FRAME.astype({"age": object, "sex": "category", "stage": float, "smoker": int}).assign(id=7)
    np.testing.assert_array_equal(encoding.transform(resaved.iloc[:, ::-1]), encoding.transform(FRAME))


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (FRAME.rename(columns={"age": "Age"}), "'age' was used in the fit and is absent. Did you mean 'Age'"),
        (FRAME.assign(sex=["M", "X", "M"]), "'sex' has levels that the fit never saw, first at positions 1"),
        (FRAME.assign(sex=["M", None, "M"]), "'sex' is missing"),
        (FRAME.assign(age=[1, np.inf, 2]), "'age' is infinite"),
        (FRAME.assign(age=["1", "two", "3"]), "'age' held numbers"),
        (pd.concat([FRAME, FRAME["age"]], axis=1), "Two columns are named 'age'"),
    ],
)
def test_bad_new_rows_are_refused_by_column(changed, message):
    with pytest.raises(InputError, match=message):
        Encoding.learn(FRAME).transform(changed)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pd.date_range("2020-01-01", periods=3), "datetime"),
        (pd.Series([1, "a", 2.5]), "mixed"),
        ([f"id{k}" for k in range(1001)], "1,001 levels"),
    ],
)
def test_columns_that_cannot_be_covariates_are_refused(column, message):
    with pytest.raises(InputError, match=message):
        Encoding.learn(pd.DataFrame({"x": column}))
