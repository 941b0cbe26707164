"""A source's keys: eligibility, codings, joins, and the key under which it is stored."""

import numpy as np
import pandas as pd
import pytest

from halengine import InputError
from halengine.ingest import SourceUnavailable, load_study, open_source, read_cohort
from halengine.query import sql
from halengine.spec.sources import StudyFile
from tests.cohort.studies import KEYS, assert_same, changed, codes_of, cohort_of, patients
from tests.ingest.studies import cohort_from, refusal, study_of, table_from, write

DATA = patients()


def excluded(cohort, source="cohort"):
    rows = cohort.summaries["attrition"].query("source == @source and step == 'eligibility'")
    return rows.groupby("reason", sort=False)["rows"].sum().to_dict()


def test_each_criterion_is_counted_by_arm_and_the_counts_add_up(tmp_path):
    data = changed(DATA, "bmi", slice(10), np.nan)
    cohort = cohort_from(
        tmp_path, write(data, tmp_path, "csv") | {"where": "AGE >= 40 and (bmi < 30 or false)"}
    )
    adults = data.query("age >= 40")
    assert_same(cohort, cohort_of(adults.query("bmi < 30")))
    assert excluded(cohort) == {
        "AGE >= 40": len(data) - len(adults),
        "bmi < 30 or false": (adults["bmi"] >= 30).sum(),
        "bmi < 30 or false (value missing)": adults["bmi"].isna().sum(),
    }
    assert cohort.summaries["attrition"].groupby("arm")["rows"].sum().to_dict() == {"0": 100, "1": 100}


def test_excluded_rows_may_hold_anything(tmp_path):
    data = changed(changed(DATA.assign(itt="Y"), "itt", [0], "N"), "a", [0], "Screen failure")
    source = write(changed(data, "age", [0], "unknown"), tmp_path, "csv") | {
        "where": "itt = 'Y' and age >= 30"
    }
    cohort = cohort_from(tmp_path, source)
    assert_same(cohort, cohort_of(DATA[1:]))
    assert cohort.summaries["attrition"].iloc[0].tolist() == [
        "cohort",
        "(other)",
        "eligibility",
        "itt = 'Y'",
        1,
    ]


@pytest.mark.parametrize("condition", ["site not like 'os%'", "not site like '%SLO'", "site not in ('OSLO')"])
def test_text_is_compared_without_regard_to_case(tmp_path, condition):
    source = write(DATA, tmp_path, "csv")
    for keys in ({"where": condition}, {"query": f"from data where {condition}"}):
        assert len(cohort_from(tmp_path, source | keys)) == (DATA["site"] != "Oslo").sum()


def test_a_number_written_nan_fails_a_criterion(tmp_path):
    source = write(changed(DATA, "bmi", [0], "NaN"), tmp_path, "csv") | {"where": "bmi > 0"}
    assert excluded(cohort_from(tmp_path, source)) == {"bmi > 0 (value missing)": 1}


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("agee > 40", "no column 'agee'. Did you mean 'age'?"),
        ('site = "Lyon"', "single quotes hold text"),
        ("age >", "must be an SQL condition"),
        ("age > 40 limit 5", "and nothing more"),
        ("age > 40; select 1", "single SELECT"),
        ("age > 400", "no rows to analyse; 200 left out (age > 400)"),
        ("bmi > 20", "data.csv, column 'bmi', row 2: there is text"),
        ("site::int > 1", "Conversion Error"),
    ],
)
def test_a_bad_where_is_explained_without_a_cell(tmp_path, where, message):
    source = write(changed(DATA, "bmi", [0], "Ms Jones"), tmp_path, "csv") | {"where": where}
    assert message in (text := refusal(tmp_path, source, covariates=["age"]))
    assert "Jones" not in text
    assert "Oslo" not in text


def test_a_source_is_mapped_to_the_studys_names_codes_and_units(tmp_path):
    theirs = pd.DataFrame(
        {
            "ARM": DATA["a"].map({0: "P", 1: "D"}),
            "y": DATA["y"].mask(DATA["id"] == 1, -999),
            "Months": DATA["age"] * 8,
            "bmi": changed(changed(DATA, "bmi", [1], "<10"), "bmi", [2], "not done")["bmi"],
            "site": DATA["site"].map({"Lyon": 1.0, "Oslo": 2.0, "Zürich": np.nan}),
        }
    )
    source = write(theirs, tmp_path, "csv") | {
        "columns": {"a": "ARM", "age": "months"},
        "recode": {
            "a": {"p": 0, "d": True},
            "bmi": {"<10": 5.125},
            "site": {"1": "Lyon", "2": "Oslo", "": "Zürich"},
        },
        "scale": {"age": 1 / 8},
        "missing": {"y": [-999], "bmi": "Not done"},
        "where": "age < 70",
    }
    ours = changed(changed(changed(DATA, "y", [0], np.nan), "bmi", [1], 5.125), "bmi", [2], np.nan)
    assert_same(cohort_from(tmp_path, source), cohort_of(ours.query("age < 70")))


def test_na_is_a_level_unless_declared_missing(tmp_path):
    source = write(DATA.assign(site=np.resize(["NA", "EU", "None"], 200)), tmp_path, "csv")
    assert cohort_from(tmp_path, source).covariates["site"].isna().sum() == 0
    assert cohort_from(tmp_path, source | {"missing": ["NA"]}).covariates["site"].isna().sum() == 67


def test_a_misspelt_coding_is_not_passed_over(tmp_path):
    assert "Did you mean 'age'?" in refusal(tmp_path, write(DATA, tmp_path, "csv") | {"scale": {"agee": 12}})


def test_external_rows_are_held_to_the_trials_criteria_on_covariates(tmp_path):
    data = patients(400).assign(study=np.repeat([1, 2], 200))
    source = write(data, tmp_path, "csv")
    sources = {"rct": source | {"where": "study = 1 and age >= 40"}, "ehr": source | {"where": "study = 2"}}
    cohort = read_cohort(StudyFile.parse(KEYS | {"trial": "rct", "id": "id", "sources": sources}), tmp_path)
    frames = {"rct": data[:200].query("age >= 40"), "ehr": data[200:].query("age >= 40")}
    assert_same(cohort, cohort_of(frames, trial="rct", id="id"))
    assert excluded(cohort, "ehr") == {"study = 2": 200, "age >= 40": 200 - len(frames["ehr"])}
    assert "trial_criteria" in codes_of(cohort)


@pytest.mark.parametrize("selected", ["*", "id, a, age, bmi, site, y"])
def test_a_query_joins_files_of_different_formats(tmp_path, selected):
    data = DATA.assign(id=DATA["id"].map("{:04d}".format))
    outcomes = pd.concat([data[["id", "y"]].assign(param="PRIMARY"), data[["id"]].assign(y=0, param="OTHER")])
    tables = {
        "subjects": write(data.drop(columns="y").assign(notes="03/04/2020"), tmp_path, "csv", "subjects"),
        "outcomes": write(outcomes.sample(frac=1, random_state=0), tmp_path, "dta", "outcomes")["path"],
    }
    source = {"tables": tables, "query": f"select {selected} from subjects join outcomes using (id)"}
    assert "duplicate ids" in refusal(tmp_path, source, id="id")
    source["query"] += " where param = 'primary'"
    assert_same(cohort_from(tmp_path, source, id="id"), cohort_of(data, id="id"))


def test_a_query_over_one_file_calls_it_data(tmp_path):
    source = write(DATA, tmp_path, "csv")
    assert "no table 'cohort'" in refusal(tmp_path, source | {"query": "from cohort"})
    query = "with doubled as (select a, y, bmi, site, 2 * age as age from data) from doubled"
    assert cohort_from(tmp_path, source | {"query": query}).covariates["age"].sum() == 2 * DATA["age"].sum()


def test_a_column_that_differs_between_joined_tables_is_ambiguous(tmp_path):
    tables = {"s": write(DATA, tmp_path, "csv", "s"), "t": write(DATA.assign(age=1), tmp_path, "csv", "t")}
    message = refusal(tmp_path, {"tables": tables, "query": "select * from s join t using (id)"})
    assert message.endswith("has 2 columns named 'age'. Keep or rename one.")
    assert "problems" not in message


def test_a_query_gives_one_cohort_in_whatever_order_its_rows_come(tmp_path):
    source = write(DATA, tmp_path, "duckdb")
    one, other = (
        cohort_from(tmp_path, source | {"query": f"from patients order by {key}"}) for key in ("y", "bmi")
    )
    assert one.key == other.key


@pytest.mark.parametrize(
    "statement",
    [
        "select * from '{}/data.csv'",
        "copy (select 1) to '{}/out.csv'",
        "set threads = 2",
        "create table t (x int)",
    ],
)
def test_sql_reads_only_the_tables_it_is_given(tmp_path, statement):
    write(DATA, tmp_path, "csv")
    assert sql.select("select count(*) as n from t", {"t": DATA})["n"].tolist() == [200]
    with pytest.raises(InputError):
        sql.select(statement.format(tmp_path), {"t": DATA})
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]


@pytest.mark.parametrize(
    ("limit", "statement", "message"),
    [
        ("MAX_ROWS", "from range(10)", "the limit"),
        ("MAX_SECONDS", "select sum(i % 7) from range(1e15::bigint) t(i)", "ran for over"),
    ],
)
def test_sql_stops_at_its_limits(monkeypatch, limit, statement, message):
    monkeypatch.setattr(sql, limit, 0.05)
    with pytest.raises(InputError, match=message):
        sql.select(statement, {})


def test_the_key_follows_content_and_settings(tmp_path):
    def key(extra=(), **keys):
        return open_source(study_of(source | dict(extra), **keys), "cohort", tmp_path).key

    source = write(DATA, tmp_path, "csv")
    first = key()
    write(DATA, tmp_path, "csv")
    assert key(seed=5, alpha=0.1) == first
    others = [
        key({"where": "age > 40"}),
        key({"decimal": ","}),
        key(covariates=["age"]),
        key(categorical=["age"]),
    ]
    write(changed(DATA, "y", [0], 1.0), tmp_path, "csv")
    assert len({first, key(), *others}) == 6
    assert key({"where": "age < year(current_date)"}) is None


def test_a_file_that_changes_after_it_is_hashed_is_a_passing_failure(tmp_path):
    opened = open_source(study_of(write(DATA, tmp_path, "csv")), "cohort", tmp_path)
    write(DATA[:100], tmp_path, "csv")
    with pytest.raises(SourceUnavailable, match="changed while"):
        opened.read()


def test_a_blinded_study_reads_no_outcome(tmp_path):
    source = write(DATA.drop(columns="y"), tmp_path, "csv") | {"missing": {"y": [999]}}
    cohort = read_cohort(study_of(source).model_copy(update={"outcome": ()}), tmp_path)
    assert (len(cohort), cohort.layout.outcomes) == (200, ())


def test_the_plan_includes_eligibility_and_not_where_files_are():
    hashes = [
        study_of(source).fingerprint()
        for source in ({"path": "a.csv"}, {"path": "b.xpt"}, {"path": "a.csv", "where": "x"})
    ]
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_study_file_survives_its_own_dump():
    study = study_of({"tables": {"t": "t.csv"}, "query": "from t", "missing": [9], "recode": {"a": {"x": 1}}})
    assert StudyFile.parse(study.model_dump(mode="json")) == study


HEAD = 'treatment = "a"\noutcome = "y"\n[sources.cohort]\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + 'path = "x.csv"\nwere = "age > 1"', "unknown key 'were'. Did you mean 'where'?"),
        (HEAD + 'path = "C:\\Users\\x.csv"', "single quotes"),
        (HEAD, "give one of `path`, `tables` and `url_env`"),
        (
            HEAD + 'url_env = "postgresql://me:secret@localhost/db"\ntable = "t"',
            "the name of an environment variable",
        ),
        (HEAD + 'path = "x.csv"\nencoding = "utf-9"', "encoding"),
        (HEAD + 'path = "x.csv"\ndate_format = "dd/mm/yyyy"', "%d/%m/%Y"),
        (HEAD + 'path = "x.csv"\ndelimiter = "tab"', "one character"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_bad_study_file_is_explained(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(InputError) as caught:
        load_study(tmp_path / "study.toml")
    assert message in str(caught.value)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_study_file_may_come_from_any_editor(tmp_path, encoding):
    (tmp_path / "study.toml").write_text(HEAD + 'path = "Zürich.csv"\n', encoding=encoding, newline="\r\n")
    assert load_study(tmp_path / "study.toml").sources["cohort"].path == ("Zürich.csv",)


def test_long_ids_keep_every_digit(tmp_path):
    ids = [10**17 + number for number in range(200)]
    assert table_from(tmp_path, write(DATA.assign(id=ids), tmp_path, "csv"), id="id")["id"].tolist() == ids
