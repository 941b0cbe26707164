import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from halengine import InputError, analyze
from halengine.audit.pseudonyms import Pseudonymised
from halengine.cli.check import check
from halengine.cohort.codes import Codes, packed
from halengine.cohort.cohort import Cohort
from halengine.ingest import fuse, open_source, read_cohort, read_source
from halengine.refresh.changes import compare_rows
from halengine.results.disclosure import disclosed
from halengine.spec.sources import StudyFile
from halengine.store.parquet import open_store
from tests.flows.studies import toml
from tests.ingest.studies import to_duckdb

KEYS = {"id": "id", "treatment": "a", "outcome": "y", "covariates": ["age"], "folds": 3, "repeats": 1}
NAMES = np.array(["250.0", "250.00", "007", "E11 9", *(f"X{k}" for k in range(8))])


def world(size=600):
    """Three codes confound an effect of 1."""
    rng = np.random.default_rng(0)
    has = rng.random((size, len(NAMES))) < np.append(np.full(11, 0.3), 0.01)
    illness = has[:, :3].sum(axis=1)
    a = (rng.random(size) < expit(illness - 0.9)).astype(int)
    data = pd.DataFrame({"id": rng.permutation(size) + 1000, "age": rng.integers(40, 80, size), "a": a})
    data["y"] = a + 2 * illness + rng.normal(0, 0.5, size)
    rows, columns = np.nonzero(has)
    return data, pd.DataFrame({"id": data["id"].to_numpy()[rows], "code": NAMES[columns]}), has


DATA, CODES, HAS = world()


@pytest.fixture(scope="module")
def results():
    return analyze(DATA, codes=CODES, **KEYS)


def study_of(source):
    return StudyFile.parse(KEYS | {"sources": {"claims": source}})


def test_codes_remove_the_confounding_as_their_columns_would(results):
    wide = analyze(DATA.assign(**dict(zip(NAMES, HAS.T * 1, strict=True))), **KEYS | {"covariates": "*"})
    (adjusted, crude), error = results.estimates["estimate"], results.estimates["std_error"][0]
    assert crude > 1.8
    assert abs(adjusted - 1) < 3 * error < 0.2
    assert adjusted == pytest.approx(wide.estimates["estimate"][0], abs=error / 2)
    ours, theirs = results.tables["balance"].set_index("level"), wide.tables["balance"].set_index("covariate")
    np.testing.assert_allclose(ours.loc[NAMES, "smd_before"], theirs.loc[NAMES, "smd_before"])
    np.testing.assert_allclose(ours.loc[NAMES, "smd_after"], theirs.loc[NAMES, "smd_after"], atol=0.03)


def test_codes_alone_are_adjusted_for_in_every_kind_of_fit():
    rng, illness = np.random.default_rng(1), HAS[:, :3].sum(axis=1)
    data = DATA.assign(time=rng.exponential(np.exp(-illness)), died=1, y=DATA["y"].mask(DATA.index % 9 == 0))
    outcomes = ["y", {"time": "time", "status": "died", "event": 1, "horizon": 0.3}]
    analyses = [{}, {"outcome": "y", "estimator": "tmle"}, {"outcome": "y", "population": "treated"}]
    found = analyze(data, codes=CODES, **KEYS | {"covariates": (), "outcome": outcomes, "analyses": analyses})
    for row in found.estimates.itertuples():
        is_near = abs(row.estimate - (row.outcome == "y")) < 3 * row.std_error
        assert is_near == (row.estimator != "unadjusted"), row


def test_the_diagnostics_follow_their_definitions(results):
    row, estimate = results.tables["diagnostics"].iloc[0], results.estimates.iloc[0]
    g, share = results.rows("used")["propensity_raw.1"], DATA["a"].mean()
    preference = expit(np.log(g / (1 - g)) - np.log(share / (1 - share)))
    assert row["equipoise"] == pytest.approx(preference.between(0.3, 0.7).mean())
    assert row["worst_balance"] == results.tables["balance"]["smd_after"].abs().max()
    assert row["least_detectable"] == pytest.approx(2.80 * estimate["std_error"], rel=0.01)


def test_the_report_says_what_was_adjusted_for(results, tmp_path):
    results.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "1 baseline covariate and 12 codes" in page
    assert "Worst balance" in page


def test_a_bundle_has_the_analysed_patients_codes_and_no_others(tmp_path):
    young = DATA["id"][DATA["age"] < 43]
    DATA.to_parquet(tmp_path / "data.parquet")
    pd.concat([CODES, pd.DataFrame({"id": young, "code": "YOUNG"})]).to_parquet(tmp_path / "codes.parquet")
    study = study_of({"path": "data.parquet", "codes": "codes.parquet", "where": "age >= 43"})
    store, snapshot = open_store(tmp_path / "store"), read_source(study, "claims", tmp_path)
    cohort = fuse(study, {"claims": snapshot})
    store.write("a", "ingest", snapshot)
    store.write("b", "fuse", cohort.to_tables())
    assert Cohort.from_tables(store.read("b")).key == cohort.key
    steps = [{"key": "a", "stage": "ingest"}, {"key": "b", "stage": "fuse"}]
    record = {
        "study": study.model_dump(mode="json"),
        "steps": steps,
        "inputs": [{"key": "a", "source": "claims"}],
    }
    (_, bundled), _ = Pseudonymised(store, record).entries()
    assert bundled["row_source"]["id"].str.startswith("anon").all()
    assert not bundled["row_source"]["(codes)"].str.contains("YOUNG").any()
    assert (fuse(study, {"claims": bundled}).codes.matrix != cohort.codes.matrix).nnz == 0


def test_the_balance_of_a_code_with_a_small_count_is_not_sent(results):
    sent = disclosed("balance", results.tables, results.manifest).set_index("level")
    assert 0 < min(HAS[DATA["a"] == arm, -1].sum() for arm in (0, 1)) < 5
    assert sent["smd_before"][NAMES].isna().tolist() == [False] * 11 + [True]
    assert sent["fewest"].isna().all()


def test_an_untidy_table_of_codes_gives_the_same_and_is_accounted_for(results):
    strays = pd.DataFrame({"id": ["9", "9", None, "1000"], "code": ["X1", "X2", "X1", " "]})
    untidy = pd.concat([CODES.astype(str), CODES[:50].astype(str), strays]).sample(frac=1, random_state=0)
    found = analyze(DATA[::-1], codes=untidy.assign(code=untidy["code"] + " "), **KEYS)
    pd.testing.assert_frame_equal(found.estimates, results.estimates)
    counted = found.findings.set_index("code")["message"]
    assert "2 rows of no patient" in counted["orphan_codes"]
    assert "2 rows lacking" in counted["blank_codes"]


def test_rare_universal_and_repeated_codes_are_no_columns():
    has = np.column_stack([HAS[:, :2], HAS[:, 0], np.arange(600) < 4, np.arange(600) > 2])
    codes = Codes.of(packed(*np.nonzero(has), ["b", "a", "copy", "rare", "universal"], 600))
    assert (codes.names, codes.recorded) == (("a", "b"), 5)
    np.testing.assert_array_equal(codes.matrix.toarray(), HAS[:, [1, 0]])


@pytest.mark.parametrize(
    "source",
    [
        {"path": "data.csv", "codes": "codes.csv"},
        {"path": "data.csv", "codes": {"path": "dx.parquet", "columns": {"code": "icd"}}},
        {"path": "data.csv", "codes": {"path": "codes.csv", "query": "SELECT id, code FROM data"}},
        {"path": "all.duckdb", "table": "patients", "codes": {"query": "SELECT id, icd AS code FROM dx"}},
    ],
)
def test_a_study_file_reads_codes_from_a_path_or_a_query(tmp_path, source):
    DATA.to_csv(tmp_path / "data.csv", index=False)
    numeric = CODES[CODES["code"].isin(NAMES[:3])]
    numeric.to_csv(tmp_path / "codes.csv", index=False)
    numeric.rename(columns={"code": "icd"}).to_parquet(tmp_path / "dx.parquet")
    if "table" in source:
        to_duckdb(DATA, tmp_path / "all.duckdb")
        to_duckdb(numeric.rename(columns={"code": "icd"}), tmp_path / "all.duckdb", "dx")
    codes = read_cohort(study_of(source | {"where": "age >= 50"}), tmp_path).codes
    rows = DATA.query("age >= 50").sort_values("id").index
    assert codes.names == ("007", "250.0", "250.00")
    np.testing.assert_array_equal(codes.matrix.toarray(), HAS[rows][:, [2, 0, 1]])


def test_a_refresh_sees_a_changed_code_and_no_change_in_a_new_one(tmp_path):
    def read(data, codes):
        data.to_parquet(tmp_path / "data.parquet")
        codes.to_parquet(tmp_path / "codes.parquet")
        study = study_of({"path": "data.parquet", "codes": "codes.parquet"})
        return read_cohort(study, tmp_path), open_source(study, "claims", tmp_path).key

    (before, _), (grown, key), (revised, other) = (
        read(DATA[:300], CODES),
        read(DATA, CODES),
        read(DATA, CODES[1:]),
    )
    assert len(before.codes.names) < len(grown.codes.names)
    assert [compare_rows(before, grown).total(kind) for kind in ("added", "revised")] == [300, 0]
    assert compare_rows(grown, revised).total("revised") == 1
    assert key != other


def test_a_study_that_cannot_fit_is_refused_before_it_starts(tmp_path, monkeypatch):
    DATA.to_csv(tmp_path / "data.csv", index=False)
    CODES.to_csv(tmp_path / "codes.csv", index=False)
    keys = KEYS | {"sources": {"claims": {"path": "data.csv", "codes": "codes.csv"}}}
    (tmp_path / "study.toml").write_text("".join(f"{key} = {toml(value)}\n" for key, value in keys.items()))
    monkeypatch.setenv("HALENGINE_MEMORY_GB", "0.2")
    with pytest.raises(InputError, match=r"would need about 0.3 GB of memory, and there is 0.2 GB"):
        check(tmp_path / "study.toml")
    monkeypatch.setenv("HALENGINE_MEMORY_GB", "1")
    assert "roughly 0.3 GB and 1 CPU second" in check(tmp_path / "study.toml")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"id": None}, "Name its column with `id`"),
        ({"codes": CODES.rename(columns={"code": "codes"})}, "Did you mean 'codes'"),
        ({"codes": CODES.assign(id=CODES["id"] + 5000)}, "write their ids alike"),
        ({"codes": "codes.csv"}, "must be a table"),
        ({"codes": DATA.query("a == 1").assign(code="Z")}, "arm can be told from a single code: Z"),
        ({"analyses": {"estimator": "atmle"}}, "Codes are not available with the estimator 'atmle'"),
        ({"analyses": {"estimator": "tmle", "interval": "bootstrap"}}, "with the bootstrap"),
        ({"learners": {"propensity": "lasso"}}, "Remove propensity from `learners`"),
        ({"treatment": {"column": "age", "type": "dose"}, "covariates": ()}, "with a dose"),
    ],
)
def test_what_cannot_take_codes_is_refused(keys, words):
    with pytest.raises(InputError, match=words):
        analyze(DATA, **KEYS | {"codes": CODES} | keys)
