import duckdb
import numpy as np
import pandas as pd
import psycopg
import pytest

from halengine import InputError
from halengine.audit.pseudonyms import Pseudonymised
from halengine.cli.draft import draft
from halengine.ingest import fuse, load_study, open_source, read_cohort, read_source
from halengine.pipeline.plan import make_plan
from halengine.pipeline.run import run_plan
from halengine.spec.sources import StudyFile
from halengine.store.parquet import open_store
from tests.ingest.test_postgres import address  # noqa: F401
from tests.omop.cdms import (
    DATED,
    DESIGN,
    KEYS,
    date,
    one_by_one,
    records,
    snapshot,
    stored,
    study_of,
    untidy_cdm,
)

CDM = untidy_cdm()
COMPARED = ["arm", "age", "bleed", "bleed_days", "rash", "rash_days", "(codes)"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cdm")
    return folder, stored(CDM, folder)


@pytest.fixture(scope="module")
def expected(home):
    return snapshot(*home, follow_up="treatment")


@pytest.fixture
def in_postgres(address, monkeypatch):  # noqa: F811
    def load(cdm, schema):
        kinds = {"i": "bigint", "f": "numeric", "M": "date"}
        with psycopg.connect(address) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
            for name, table in cdm.items():
                columns = ", ".join(f'"{c}" {kinds.get(table[c].dtype.kind, "text")}' for c in table)
                connection.execute(f"CREATE TABLE {schema}.{name} ({columns})")
                with connection.cursor().copy(f"COPY {schema}.{name} FROM STDIN (FORMAT csv)") as copy:
                    copy.write(table.to_csv(index=False, header=False))
        monkeypatch.setenv("CLAIMS", address)
        return {"url_env": "CLAIMS", "schema": schema}

    return load


def assert_same(found, expected):
    for name in ("row_source", "code_names", "findings"):
        pd.testing.assert_frame_equal(found[name], expected[name])


def refusal(folder, place, keys=(), **design):
    with pytest.raises(InputError) as caught:
        read_cohort(study_of(place, keys, **design), folder)
    return str(caught.value)


@pytest.mark.parametrize("follow_up", ["observation", "treatment"])
def test_the_cohort_is_that_of_following_each_person_day_by_day(home, follow_up):
    found = snapshot(*home, follow_up=follow_up)["row_source"].set_index("person_id")
    truth = one_by_one(CDM, follow_up == "treatment")
    assert list(found.index) == list(truth)
    for person, own in truth.items():
        if isinstance(own, str):
            assert own in found.loc[person, "(excluded)"]
        else:
            assert pd.isna(found.loc[person, "(excluded)"])
            assert found.loc[person, COMPARED].tolist() == own
    assert len({own for own in truth.values() if isinstance(own, str)}) == 6
    assert set(found["bleed"][found["(excluded)"].isna()]) == {0, 1, 2}


@pytest.mark.parametrize("form", ["csv", "duckdb"])
def test_every_form_gives_the_same(tmp_path, expected, form):
    assert_same(snapshot(tmp_path, stored(CDM, tmp_path, form), follow_up="treatment"), expected)


def test_postgres_gives_the_same_and_names_what_is_wrong(tmp_path, expected, in_postgres):
    place = in_postgres(CDM, "claims")
    assert_same(snapshot(tmp_path, place, follow_up="treatment"), expected)
    assert "Set `schema` to one of: claims" in refusal(tmp_path, {"url_env": "CLAIMS"})
    message = refusal(tmp_path, in_postgres(CDM | {"death": CDM["death"].assign(death_date="Ada")}, "spoilt"))
    assert "death.death_date" in message
    assert "Ada" not in message


def test_nothing_from_the_index_date_on_reaches_a_covariate(tmp_path, home):
    keys = {"covariates": ["age", "sex", "index_year", "index_date"]}
    before = snapshot(*home, keys)["row_source"]
    index = pd.to_datetime(before.set_index("person_id")["index_date"])
    days, changed = (index - date(0)).dt.days.to_numpy(), dict(CDM)
    for table, concepts in zip(DATED, ([25, 12], [51, 99], [60]), strict=True):
        own, day = CDM[table], DATED[table][1]
        past = own[own[day].to_numpy() <= index.reindex(own["person_id"]).to_numpy()]
        added = [
            records(table, index.index, concept, days + lag) for concept in concepts for lag in (0, 1, 40)
        ]
        changed[table] = pd.concat([past, *added])
    changed["death"] = CDM["death"][
        CDM["death"]["death_date"].to_numpy() < index.reindex(CDM["death"]["person_id"]).to_numpy()
    ]
    after = snapshot(tmp_path, stored(changed, tmp_path), keys)["row_source"]
    baseline = ["person_id", "arm", *keys["covariates"], "(codes)", "(excluded)"]
    pd.testing.assert_frame_equal(after[baseline], before[baseline])
    assert not after["bleed"].equals(before["bleed"])


def test_everyone_is_counted_once_and_the_design_comes_before_where(home):
    folder, place = home
    cohort = read_cohort(study_of(place | {"where": "age >= 50"}), folder)
    truth, counts = one_by_one(CDM), cohort.summaries["attrition"].groupby("reason", sort=False)["rows"].sum()
    young = sum(not isinstance(own, str) and own[1] < 50 for own in truth.values())
    assert counts.sum() == len(truth)
    assert list(counts.items())[-2:] == [("age >= 50", young), ("", len(cohort))]
    assert 'Thing "50", é (50), last 365 days' in set(cohort.summaries["code_names"]["name"])


def test_the_long_table_tells_the_same_story_period_by_period(home):
    outcome = {"column": "bleed", "type": "time_to_event", "horizon": 4, "competing": 2}
    keys = {"period": "month", "outcome": outcome, "negative_control": (), "time_varying": ["ill"]}
    design = {"windows": [], "covariates": {"ill": [50]}}
    table = snapshot(*home, keys, **design)["row_source"]
    rows = dict(list(table[table["(excluded)"].isna()].groupby("person_id")))
    wide = snapshot(*home, {"covariates": ["index_date", "ill"]}, **design)["row_source"].set_index(
        "person_id"
    )
    on_drug, conditions = one_by_one(CDM, on_treatment=True), CDM["condition_occurrence"]
    ill = conditions.query("condition_concept_id > 50").groupby("person_id")["condition_start_date"].min()
    assert list(rows) == list(wide.index[wide["(excluded)"].isna()])
    for person, own in rows.items():
        arm, status, days, index = wide.loc[person, ["arm", "bleed", "bleed_days", "index_date"]]
        months = max(1, sum(days > start if status else days >= start + 15 for start in range(0, 900, 30)))
        assert own["bleed"].tolist() == [*[0] * (months - 1), status][:4]
        starts = 30 * (own["month"].to_numpy() - 1)
        assert own["ill"].tolist() == [
            ill.get(person, pd.NaT) < index + pd.Timedelta(days=day) for day in starts
        ]
        assert own["ill"].iloc[0] == wide.loc[person, "ill"]
        assert (own["arm"][starts < on_drug[person][3]] == arm).all()
    assert set(table["arm"][table["month"] == 4]) == {"new", "old", "(no drug)"}
    cohort = read_cohort(study_of(home[1], keys, **design), home[0])
    assert (len(cohort), cohort.summaries["attrition"]["rows"].sum()) == (len(rows), len(wide))


@pytest.mark.parametrize("by_period", [False, True])
def test_a_bundle_gives_the_cohort_again_from_the_recorded_study(home, tmp_path, by_period):
    outcome = {"column": "bleed", "type": "time_to_event", "horizon": 3, "competing": 2}
    long = study_of(home[1], {"period": "month", "outcome": outcome, "negative_control": ()}, windows=[])
    study, store = long if by_period else study_of(home[1]), open_store(tmp_path)
    store.write("a", "ingest", read_source(study, "claims", home[0]))
    cohort = fuse(study, {"claims": store.read("a")})
    store.write("b", "fuse", cohort.to_tables())
    record = {"study": study.model_dump(mode="json"), "inputs": [{"key": "a", "source": "claims"}]}
    steps = [{"key": "a", "stage": "ingest"}, {"key": "b", "stage": "fuse"}]
    (_, bundled), _ = Pseudonymised(store, record | {"steps": steps}).entries()
    assert StudyFile.parse(record["study"]) == study
    assert bundled["row_source"]["person_id"].str.startswith("anon").all()
    again, kept = fuse(study, {"claims": bundled}), cohort.frame.columns.drop(["id", "source_row"])
    pd.testing.assert_frame_equal(again.frame[kept], cohort.frame[kept])


def test_stray_records_are_counted(expected):
    table, periods = CDM["condition_occurrence"], CDM["observation_period"]
    known, coded = table["person_id"].isin(CDM["person"]["person_id"]), table["condition_concept_id"] > 0
    joined = table.reset_index().merge(periods)
    inside = table.index.isin(
        joined["index"][joined["condition_start_date"].between(*joined.iloc[:, -2:].T.to_numpy())]
    )
    message = next(text for text in expected["findings"]["message"] if "condition_occurrence" in text)
    assert f"{(~known).sum()} rows of nobody" in message
    assert f"{(known & ~coded).sum()} rows without" in message
    assert f"{(known & coded & ~inside).sum()} rows outside" in message


def test_those_who_start_before_a_drug_is_launched_are_left_out(tmp_path):
    drugs = CDM["drug_exposure"]
    early = drugs["drug_concept_id"].isin([10, 11]) & (drugs["drug_exposure_start_date"] < date(300))
    place = stored(CDM | {"drug_exposure": drugs[~early]}, tmp_path)
    for common_period in (True, False):
        rows = snapshot(tmp_path, place, {"covariates": ["index_date"]}, common_period=common_period)[
            "row_source"
        ]
        first = pd.to_datetime(rows["index_date"][rows["(excluded)"].isna()]).min()
        assert (first >= date(300)) == common_period


def test_a_code_that_gives_the_arm_is_refused_until_it_is_left_out(tmp_path, home):
    rows = snapshot(*home, {"covariates": ["index_date"]})["row_source"].query("arm == 'new'")
    days = (pd.to_datetime(rows["index_date"]) - date(1)).dt.days.to_numpy()
    tell = records("condition_occurrence", rows["person_id"].to_numpy(), 99, days)
    place = stored(CDM | {"condition_occurrence": pd.concat([CDM["condition_occurrence"], tell])}, tmp_path)
    assert 'Thing "99", é (99)' in refusal(tmp_path, place)
    assert "99@30" not in read_cohort(study_of(place, leave_out=[99]), tmp_path).codes.names


@pytest.mark.parametrize(
    ("design", "words"),
    [
        ({"arms": {"new": [123], "old": [30]}}, ["2 problems", "no concept 123", "Choose drugs"]),
        ({"outcomes": {"bleed": [70], "rash": [80]}}, ["domain Visit", "'measurement', which is absent"]),
        ({"arms": {"new": {"concepts": 1, "descendants": False}, "old": 20}}, ["'new' is empty: nobody"]),
        (
            {
                "arms": {
                    "new": {"concepts": 1, "descendants": False},
                    "old": {"concepts": 20, "descendants": False},
                }
            },
            ["'old' is empty"],
        ),
        ({"washout": 5000}, ["'old' is empty", "5000 days of observation"]),
        ({"outcomes": DESIGN["outcomes"] | {"Age": [40]}}, ["two columns would be named 'age'"]),
    ],
)
def test_a_bad_design_gets_one_message(home, design, words):
    message = refusal(*home, **design)
    assert all(word in message for word in words), message


def test_missing_tables_and_columns_get_one_message(tmp_path):
    cdm = {name: CDM[name] for name in CDM if name != "concept"} | {"person": CDM["person"].iloc[:, :2]}
    message = refusal(tmp_path, stored(cdm, tmp_path))
    assert "no table 'concept'" in message
    assert "no column 'year_of_birth'" in message


def test_dates_that_are_not_iso_need_their_format(tmp_path, expected):
    death = CDM["death"].assign(death_date=CDM["death"]["death_date"].dt.strftime("%d/%m/%y"))
    place = stored(CDM | {"death": death}, tmp_path)
    assert "death.death_date holds a value that is not a date" in refusal(tmp_path, place)
    assert_same(snapshot(tmp_path, place | {"date_format": "%d/%m/%y"}, follow_up="treatment"), expected)


def test_the_key_follows_the_tables_and_the_design(tmp_path):
    def key(keys=(), **design):
        return open_source(study_of(place, keys, **design), "claims", tmp_path).key

    place = stored(CDM, tmp_path)
    first, swapped = key(), {"outcome": KEYS["negative_control"], "negative_control": KEYS["outcome"]}
    assert first is not None
    assert first == key()
    assert len({first, key(washout=0), key(swapped)}) == 3
    assert study_of(place).fingerprint() != study_of(place, washout=0).fingerprint()
    stored(CDM | {"death": CDM["death"][1:]}, tmp_path)
    assert key() != first
    place = stored(CDM, tmp_path, "duckdb")
    assert key() is not None
    with duckdb.connect(tmp_path / "cdm.duckdb") as connection:
        connection.execute("CREATE VIEW lately AS FROM claims.death WHERE death_date < current_date")
    assert key() is None


@pytest.mark.parametrize("form", ["parquet", "duckdb"])
def test_a_draft_runs_once_its_concepts_are_chosen(tmp_path, form):
    text, path = draft(tmp_path / stored(CDM, tmp_path, form)["path"], tmp_path), tmp_path / "study.toml"
    assert '#   20  Thing "20", é' in text
    path.write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match="still a draft"):
        load_study(path)
    for concept in ("10", "20", "30"):
        text = text.replace('"CHOOSE"', concept, 1)
    path.write_text(text.replace("washout = 365", "washout = 30"), encoding="utf-8")
    assert read_cohort(load_study(path), tmp_path).layout.arms == ("comparator", "target")


@pytest.mark.parametrize("kept_in", ["parquet", "postgres"])
def test_the_gibleed_cohort_is_that_of_the_book_of_ohdsi(request, reference_data, tmp_path, kept_in):
    folder = reference_data / "omop_gibleed"
    place = {"path": str(folder)}
    if kept_in == "postgres":
        cdm = {path.stem: duckdb.read_parquet(str(path)).df() for path in folder.glob("*.parquet")}
        place = request.getfixturevalue("in_postgres")(cdm, "gibleed")
    keys = {"negative_control": (), "outcome": KEYS["outcome"] | {"horizon": 27_000}}
    design = {"arms": {"new": [1118084], "old": [1124300]}, "outcomes": {"bleed": [192671]}, "washout": 0}
    keys["analyses"] = {"estimand": "hazard_ratio", "estimator": "unadjusted"}
    cohort = read_cohort(study := study_of(place, keys, **design), tmp_path)
    crude = run_plan(make_plan(study, cohort), cohort, None, 1).estimates.iloc[0]
    # The book's 1.3461 takes ties by Breslow's method, and its limits from the profile likelihood.
    assert crude["estimate"] == pytest.approx(1.3461, abs=1e-3)
    assert [crude["lower"], crude["upper"]] == pytest.approx([1.101, 1.657], abs=0.006)
    assert np.bincount(cohort.arm).tolist() == [830, 1800]
    assert np.bincount(cohort.arm, cohort.frame["event.bleed_days"]).tolist() == [124, 355]
    messages = " ".join(cohort.summaries["findings"]["message"])
    assert "no table 'death'" in messages
    assert "'observation_period' has 2,649 rows of nobody" in messages
