"""A small trial with a known effect, and short ways to build its cohort."""

import numpy as np
import pandas as pd
import pytest

from halengine import InputError
from halengine.cohort.build import build_cohort
from halengine.spec.study import Study

EFFECT = 2.0
KEYS = {"treatment": "a", "outcome": "y", "covariates": ["age", "bmi", "site"]}


def patients(rows=200, seed=0, first_id=1):
    rng = np.random.default_rng(seed)
    a, age = rng.permutation(np.arange(rows) % 2), rng.integers(30, 80, rows)
    return pd.DataFrame(
        {
            "id": np.arange(first_id, first_id + rows),
            "a": a,
            "y": (EFFECT * a + age / 20 + rng.normal(size=rows)).round(4),
            "age": age,
            "bmi": rng.normal(26, 4, rows).round(1),
            "site": rng.permutation(np.resize(["Lyon", "Oslo", "Zürich"], rows)),
        }
    )


def cohort_of(data, **keys):
    return build_cohort(Study.parse(KEYS | keys), data if isinstance(data, dict) else {"data": data})


def refusal(data, **keys):
    with pytest.raises(InputError) as caught:
        cohort_of(data, **keys)
    return str(caught.value)


def changed(frame, column, rows, value):
    values = frame[column].astype(object if isinstance(value, str) else float).to_numpy(copy=True)
    values[rows] = value
    return frame.assign(**{column: values})


def codes_of(cohort):
    return set(cohort.summaries["findings"]["code"])


def numbers_of(cohort):
    """All that decides an estimate: the frame, less where rows came from and how levels are spelt."""
    frame = cohort.frame.drop(columns=["source", "source_row"])
    return frame.apply(lambda column: column.cat.codes if column.dtype == "category" else column)


def assert_same(one, other):
    pd.testing.assert_frame_equal(numbers_of(one), numbers_of(other), check_exact=True)
