import numpy as np
import pandas as pd
import pytest

from halengine.audit.comparison import table_differences

TABLE = pd.DataFrame(
    {"name": ["a", None], "estimate": [1e-9, np.nan], "lower": [-1.0, -np.inf], "upper": [1.0, np.inf]}
)


@pytest.mark.parametrize(
    ("again", "named"),
    [
        (TABLE.assign(added_later=1), None),
        (TABLE.assign(estimate=[2e-9, np.nan]), None),
        (TABLE.assign(estimate=[1e-4, np.nan]), "t.estimate differs in 1 of 2 rows, by up to 5e-05"),
        (TABLE.assign(estimate=[1e-9, 0.0]), "t.estimate"),
        (TABLE.assign(upper=[1.0, 1e300]), "t.upper"),
        (TABLE.assign(name=["a", "b"]), "t.name"),
        (TABLE.drop(columns="name"), "no longer"),
        (TABLE[:1], "now has 1"),
    ],
)
def test_only_a_real_difference_is_named(again, named):
    differences = table_differences("t", TABLE, again, tolerance=1e-6)
    assert [named in text for text in differences] == ([True] if named else [])
