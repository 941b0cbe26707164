"""A pattern among the covariates gives the cohort of its columns written out."""

import numpy as np
import pytest

from halengine.ingest import read_cohort
from halengine.spec.sources import StudyFile
from tests.cohort import studies as frames
from tests.cohort.studies import KEYS, assert_same, cohort_of, patients
from tests.ingest.studies import WRITERS, cohort_from, refusal, study_of, write

CODES = ["dx_9", "dx_10", "dx_2"]
DATA = patients().assign(**dict(zip(CODES, np.random.default_rng(0).integers(0, 3, (3, 200)), strict=True)))
PATTERN = {"id": "id", "covariates": ["dx_*", "age"], "categorical": "dx_1*"}
LISTED = {"id": "id", "covariates": [*CODES, "age"], "categorical": "dx_10"}


@pytest.mark.parametrize("suffix", WRITERS)
def test_in_every_format(tmp_path, suffix):
    assert_same(cohort_from(tmp_path, write(DATA, tmp_path, suffix), **PATTERN), cohort_of(DATA, **LISTED))


def test_in_a_dataframe():
    assert_same(cohort_of(DATA, **PATTERN), cohort_of(DATA, **LISTED))
    assert "no column 'rx_*'" in frames.refusal(DATA, covariates="rx_*")
    odd = DATA.rename(columns={"age": "age [years]", "bmi": "dx_?"})
    assert list(cohort_of(odd, covariates=["age [years]", "dx_?"]).covariates) == ["age [years]", "dx_?"]


def test_through_a_query_and_under_the_studys_names(tmp_path):
    source = write(DATA.rename(columns={"dx_10": "gout"}).assign(dx_2=DATA["dx_2"] * 2), tmp_path, "csv") | {
        "query": "from data",
        "columns": {"dx_10": "gout"},
        "scale": {"dx_2": 0.5},
        "where": "dx_9 >= 0",
    }
    assert_same(cohort_from(tmp_path, source, **PATTERN), cohort_of(DATA, **LISTED))
    assert "no column 'rx_*'" in refusal(tmp_path, source | {"scale": {}}, covariates="rx_*")


def test_no_pattern_matches_a_column_with_another_role_even_when_blinded(tmp_path):
    study = study_of(write(DATA, tmp_path, "csv"), id="id", covariates="*")
    for form in (study, study.model_copy(update={"outcome": ()})):
        assert list(read_cohort(form, tmp_path).covariates) == ["age", "bmi", "site", *CODES]


def test_every_file_and_source_needs_every_match(tmp_path):
    one = write(DATA[:100], tmp_path, "csv", "one")
    two = write(DATA[100:].rename(columns=str.upper), tmp_path, "csv", "two")
    assert_same(cohort_from(tmp_path, {"path": "*.csv"}, **PATTERN), cohort_of(DATA, **LISTED))
    sources = {"rct": one | {"where": "dx_9 > 0"}, "ehr": two}
    study = StudyFile.parse(KEYS | PATTERN | {"trial": "rct", "sources": sources})
    assert len(read_cohort(study, tmp_path)) == (DATA["dx_9"] > 0).sum()
    write(DATA[100:].drop(columns="dx_2"), tmp_path, "csv", "two")
    assert "two.csv has no column 'dx_2'" in refusal(tmp_path, {"path": "*.csv"}, **PATTERN)
    with pytest.raises(ValueError, match="'ehr' has no column 'dx_2'"):
        read_cohort(study, tmp_path)
