import numpy as np
import pandas as pd
import pytest

from halengine.cohort.splits import with_new_folds
from halengine.spec.study import Study
from tests.cohort.studies import KEYS, assert_same, changed, codes_of, cohort_of, patients, refusal

DRUG = {"column": "a", "treated": "Drug", "control": "Placebo"}


def test_the_cohort_holds_the_data_as_given():
    data = changed(patients(), "y", [4], np.nan)
    cohort = cohort_of(data)
    assert cohort.layout.arms == ("0", "1")
    assert cohort.layout.outcomes[0].type == "continuous"
    np.testing.assert_array_equal(cohort.arm, data["a"])
    np.testing.assert_array_equal(cohort.y("y"), data["y"])
    assert cohort.covariates["site"].tolist() == data["site"].tolist()
    assert cohort.known_propensity is None
    assert cohort.summaries["missingness"].set_index("variable")["missing"].to_dict() == {
        "y": 1,
        "age": 0,
        "bmi": 0,
        "site": 0,
    }


DTYPES = {
    "text": lambda data: data.astype("str"),
    "objects": lambda data: data.astype(object),
    "nullable": lambda data: data.convert_dtypes(),
    "arrow": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda data: data.astype(
        {"a": "category", "id": "category", "site": pd.CategoricalDtype(["Zürich", "Oslo", "Rome", "Lyon"])}
    ),
    "booleans": lambda data: data.astype({"a": bool}),
    "floats": lambda data: data.astype({"a": float, "id": float}),
    "yes and no": lambda data: data.assign(a=data["a"].map({0: "No", 1: " yes"})),
    "untidy labels": lambda data: data.assign(
        site=data["site"].where(data["a"] == 0, data["site"].str.upper() + " ")
    ),
    "untidy names": lambda data: data.rename(columns=lambda name: f" {name.upper()}"),
    "shuffled": lambda data: data.sample(frac=1, random_state=1),
}


@pytest.mark.parametrize("form", DTYPES)
def test_the_same_data_in_any_form_give_the_same_cohort(form):
    data = changed(changed(patients(), "y", [4], np.nan), "bmi", [7, 9], np.nan)
    assert_same(cohort_of(DTYPES[form](data), id="id"), cohort_of(data, id="id"))


def test_the_input_is_neither_changed_nor_shared():
    data = patients()
    before, cohort = data.copy(), cohort_of(data)
    pd.testing.assert_frame_equal(data, before)
    assert not np.shares_memory(cohort.y("y"), data["y"].to_numpy())


@pytest.mark.parametrize(
    "form",
    [lambda d: d, lambda d: d.astype("str"), lambda d: d.dt.date, lambda d: d.astype("date32[pyarrow]")],
)
def test_dates_count_in_days(form):
    days = np.random.default_rng(0).integers(18_000, 18_100, 200)
    data = patients().assign(enrolled=form(pd.Series(pd.to_datetime(days, unit="D"))))
    np.testing.assert_array_equal(cohort_of(data, covariates=["enrolled"]).covariates["enrolled"], days)


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        (["NA", "EU", "None", ""], ["EU", "None", "NA"]),
        (["007", "7", "10", "NA"], ["7", "007", "10"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["<20", "20-50", ">50"], ["20-50", "<20", ">50"]),
        (["male", "Male ", "Male", "F"], ["F", "Male"]),
    ],
)
def test_levels(values, levels):
    cohort = cohort_of(patients().assign(site=np.resize(values, 200)))
    assert cohort.covariates["site"].cat.categories.tolist() == levels


def test_listed_codes_that_are_equal_as_numbers_stay_apart():
    data = patients().assign(site=np.resize(["250.0", "250.00", "401.1"], 200))
    assert cohort_of(data, categorical=["site"]).covariates["site"].nunique() == 3


def test_several_arms_keep_their_declared_order():
    data = patients().assign(a=np.resize(["Low", "Placebo", "High", "High"], 200))
    cohort = cohort_of(data, treatment=DRUG | {"treated": ["High", "Low"], "probability": [0.5, 0.25]})
    assert cohort.layout.arms == ("Placebo", "High", "Low")
    assert cohort.arm[:3].tolist() == [2, 0, 1]
    assert cohort.known_propensity[0].tolist() == [0.25, 0.5, 0.25]


def test_an_arm_may_be_called_none():
    data = patients()
    named = data.assign(a=data["a"].map({0: "NA", 1: "None"}))
    assert_same(cohort_of(named, treatment=DRUG | {"treated": "None", "control": "NA"}), cohort_of(data))


def test_the_stated_status_code_is_the_event():
    data = patients().assign(days=lambda d: d["age"] * 3, cnsr=np.resize([0, 1, 1], 200))
    cohort = cohort_of(
        data, covariates=[], outcome={"time": "days", "status": "cnsr", "event": 0, "horizon": 100}
    )
    np.testing.assert_array_equal(cohort.frame["event.days"], 1 - data["cnsr"])


def test_weights_are_scaled_and_rows_of_no_weight_are_counted_out():
    data = changed(patients().assign(w=np.resize([0, 10, 30, 20], 200)), "bmi", [0], "unreadable")
    cohort = cohort_of(data, weights="w")
    assert cohort.frame["weight"][:3].tolist() == [0.5, 1.5, 1.0]
    assert cohort.summaries["attrition"].groupby("step")["rows"].sum().to_dict() == {
        "weights": 50,
        "analysed": 150,
    }


def test_a_trial_is_the_same_with_and_without_external_data():
    trial, external = (
        patients(rows, seed, first).assign(w=lambda d: d["age"], clinic=lambda d: d["id"] % 40)
        for rows, seed, first in [(120, 1, 1), (300, 2, 1000)]
    )
    keys = {"trial": "rct", "id": "id", "weights": "w", "cluster": "clinic", "repeats": 2}
    both = cohort_of({"ehr": external.query("a == 0"), "rct": trial}, **keys)
    assert_same(both.restrict("primary"), cohort_of({"rct": trial}, **keys))
    assert both.frame["cluster"].nunique() == 80
    assert both.restrict("external").frame["weight"].mean() == pytest.approx(1)
    assert both.restrict("external").frame["probability.1"].isna().all()
    assert both.restrict("primary").known_propensity[0, 1] == pytest.approx(
        np.average(trial["a"], weights=trial["w"])
    )


def test_with_no_external_rows_the_cohort_is_the_trial():
    cohort = cohort_of({"rct": patients(), "ehr": patients()[:0]}, trial="rct", id="id")
    assert_same(cohort, cohort_of({"rct": patients()}, trial="rct", id="id"))
    assert "empty_source" in codes_of(cohort)


def test_a_few_treated_among_external_controls_are_no_obstacle():
    external = patients(seed=1).assign(a=lambda d: (d["id"] <= 2).astype(int))
    assert cohort_of({"rct": patients(), "ehr": external}, trial="rct").restrict("external").arm.sum() == 2


def test_external_data_need_no_negative_control():
    sources = {"rct": patients().assign(height=patients(seed=5)["y"]), "ehr": patients(seed=1)}
    cohort = cohort_of(sources, trial="rct", negative_control="height")
    assert np.isnan(cohort.y("height")).sum() == 200


@pytest.mark.parametrize("seed", range(5))
def test_folds_spread_arms_evenly(seed):
    data = patients(300, seed)
    folds = cohort_of(data, seed=seed).folds[0]
    for rows in (data["a"] == 1, data["a"] == 0):
        assert np.ptp(np.bincount(folds[rows], minlength=10)) <= 1


def test_folds_keep_clusters_whole_and_shrink_to_their_number():
    data = patients().assign(clinic=lambda d: "c" + (d["id"] % 6).astype("str"))
    cohort = cohort_of(data, cluster="clinic")
    assert cohort.frame.groupby("cluster")["fold.0"].nunique().tolist() == [1] * 6
    assert set(cohort.folds[0]) == set(range(6))
    assert "fewer_folds" in codes_of(cohort)


def test_folds_spread_doses():
    cohort = cohort_of(patients(), treatment={"column": "bmi", "type": "dose"}, covariates=["age"])
    highest = cohort.frame["dose"] > cohort.frame["dose"].quantile(0.8)
    assert np.ptp(np.bincount(cohort.folds[0][highest], minlength=10)) <= 1


def test_folds_drawn_again_follow_the_seed():
    cohort = cohort_of({"rct": patients(), "ehr": patients(seed=1)}, trial="rct")
    same, other = (
        with_new_folds(Study.parse(KEYS | {"trial": "rct", "seed": seed}), cohort) for seed in (0, 1)
    )
    np.testing.assert_array_equal(same.folds, cohort.folds)
    assert (other.folds[0] != cohort.folds[0]).mean() > 0.5


def test_hashes_of_ids_do_not_depend_on_other_rows():
    data = patients().astype({"id": "str"})
    grown = pd.concat([data, data[:1].assign(id="A-1")])
    before, after = (cohort_of(rows, id="id", cluster="id").frame for rows in (data, grown))
    assert set(before["id"]) < set(after["id"])
    assert set(before["cluster_id"]) < set(after["cluster_id"])


def test_an_id_may_repeat_only_as_the_cluster():
    data = patients().assign(id=np.repeat(np.arange(100), 2))
    assert "duplicate ids" in refusal(data, id="id")
    assert cohort_of(data, id="id", cluster="id").clusters.max() == 99
