import numpy as np
import pandas as pd
import pytest

import halengine
from halengine import InputError
from halengine.estimation.curves.prediction import predict_effects
from validation.harness import answers

LINEAR = {"outcome": "linear", "propensity": "linear", "missingness": "linear"}
STUDY = {
    "treatment": "A",
    "outcome": "Y",
    "covariates": ["age", "bmi", "sex", "site"],
    "folds": 4,
    "repeats": 1,
}
FIGURES = ["estimate", "lower", "upper"]


def effect(rows):
    return ((rows.age - 50) / 20) ** 2 + (rows.site == "north")


def clinic(n=1200, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": rng.uniform(20, 80, n), "bmi": rng.normal(27, 4, n)})
    frame = frame.assign(sex=rng.integers(2, size=n), site=rng.choice(["north", "south"], n))
    frame["A"] = (rng.random(n) < 0.2 + 0.006 * frame.age + 0.1 * frame.sex) * 1
    return frame.assign(Y=frame.age / 10 + frame.sex + frame.A * effect(frame) + 0.5 * rng.normal(size=n))


def cate(frame, by="age", study=None, **keys):
    analysis = {"estimand": "cate", "by": by, **keys}
    return answers(frame, **STUDY | {"learners": LINEAR} | (study or {}), analyses=[analysis]).popitem()[1]


def holds(curve, truth):
    return ((curve.band_lower <= truth) & (truth <= curve.band_upper)).all()


def test_a_curve_through_analyze_with_and_without_the_estimator_named():
    analyses = [
        {"estimand": "cate", "by": "age"},
        {"estimand": "cate", "by": "age", "estimator": "cv_tmle"},
        {},
    ]
    results = halengine.analyze(clinic(), **STUDY, analyses=analyses)
    curve, named = (rows for _, rows in results.curves.groupby("analysis"))
    np.testing.assert_array_equal(curve[FIGURES], named[FIGURES])
    assert len(curve) == 50
    assert holds(curve, ((curve.x - 50) / 20) ** 2 + 0.5)
    assert (np.diff(curve[["band_lower", "lower", "estimate", "upper", "band_upper"]]) > 0).all()
    assert (curve.upper - curve.lower).mean() < 0.6
    assert (results.tables["curve_tests"].p_value < 1e-6).all()
    np.testing.assert_array_equal(results.estimates[FIGURES].iloc[0], results.estimates[FIGURES].iloc[2])


def test_a_numeric_and_a_categorical_modifier_give_a_curve_for_each_level():
    curves = cate(clinic(), ["site", "age"], at=[30, 50, 70])["curves"]
    assert list(curves.group) == ["site = north"] * 3 + ["site = south"] * 3
    assert holds(curves, np.array([2, 1, 2, 1, 0, 1]))


def test_a_categorical_modifier_agrees_with_the_subgroup_analysis():
    analyses = [{"estimand": "cate", "by": "sex"}, {"estimand": "ate", "by": "sex"}]
    curve, subgroups = answers(clinic(), **STUDY, learners=LINEAR, analyses=analyses).values()
    assert list(curve["curves"].x) == [0, 1]
    np.testing.assert_allclose(curve["curves"].estimate, subgroups["estimates"].estimate, atol=0.01)
    np.testing.assert_allclose(curve["curves"].std_error, subgroups["estimates"].std_error, rtol=0.1)


@pytest.mark.parametrize("by", ["age", ["age", "site"], ["age", "bmi"], ["sex", "site"]])
def test_predictions_for_new_rows_lie_on_the_curve(by):
    at = {"age": [30, 61.5], "bmi": [25], "sex": [0, 1], "site": ["south"]}
    tables = cate(clinic(600), by, at={name: values for name, values in at.items() if name in by})
    rows = pd.DataFrame({"site": "south", "bmi": 25, "sex": [0, 1], "age": [30, 61.5]}, index=["p", "q"])
    predicted = predict_effects(tables["row_effects"], rows)
    assert list(predicted.index) == ["p", "q"]
    np.testing.assert_allclose(predicted[FIGURES], tables["curves"][FIGURES], atol=1e-5)


def test_predictions_between_the_lattices_points_and_outside_the_data():
    lattice = cate(clinic(600), ["age", "site"])["row_effects"]
    exact = cate(clinic(600), ["age", "site"], at={"age": [41.2345], "site": ["north"]})["curves"]
    rows = pd.DataFrame({"age": [41.2345, 95], "site": "north"})
    predicted = predict_effects(lattice, rows)
    np.testing.assert_allclose(predicted[FIGURES][:1], exact[FIGURES], atol=1e-3)
    assert list(predicted.supported) == [True, False]
    assert predicted[FIGURES].iloc[1].isna().all()
    for bad, message in [
        (rows[["site"]], "'age'.*absent"),
        (rows[["age"]], "'site'.*absent"),
        (rows.assign(age=[40, None]), "'age' is missing"),
        (rows.assign(site="east"), "'site' has levels"),
    ]:
        with pytest.raises(InputError, match=message):
            predict_effects(lattice, bad)


def test_units_change_nothing():
    frame = clinic(600)
    years, days = (
        cate(frame, at=[30, 60]),
        cate(frame.eval("age = age * 365\nY = Y * 1000"), at=[10950, 21900]),
    )
    np.testing.assert_allclose(days["curves"][FIGURES] / 1000, years["curves"][FIGURES], rtol=1e-4)
    assert days["curve_tests"].statistic[0] == pytest.approx(years["curve_tests"].statistic[0])


def test_weights_and_clusters_reach_the_errors():
    frame = clinic(500).assign(person=range(500))
    plain = cate(frame, at=[30, 50, 70])["curves"]
    repeated = cate(frame.loc[frame.index.repeat(4)], study={"cluster": "person"}, at=[30, 50, 70])
    padded = pd.concat([frame.assign(w=1000.0), clinic(500, 1).assign(w=1.0, Y=0.0)])
    for other in (repeated["curves"], cate(padded, study={"weights": "w"}, at=[30, 50, 70])["curves"]):
        assert (abs(other.estimate - plain.estimate) < plain.std_error).all()
        assert other.std_error.mean() == pytest.approx(plain.std_error.mean(), rel=0.3)


def test_gaps_in_the_outcome_and_the_modifier():
    frame = clinic()
    frame.loc[(frame.index % 3 == 0) & (frame.age > 50), "Y"] = np.nan
    frame.loc[frame.index % 10 == 1, "age"] = np.nan
    tables = cate(frame, at=[30, 50, 70])
    assert holds(tables["curves"], np.array([1.5, 0.5, 1.5]))
    assert "leaves out 120 rows" in " ".join(tables["findings"].message)


def test_points_in_a_hole_in_the_data_are_unsupported():
    tables = cate(clinic().query("age < 40 or age > 60"), at=[30, 50, 70])
    assert list(tables["curves"].supported) == [True, False, True]
    assert "thin_curve" in set(tables["findings"].code)


def test_without_overlap_no_point_or_prediction_is_supported():
    tables = cate(clinic().assign(A=lambda rows: (rows.bmi > 27) * 1))
    assert not tables["curves"].supported.any()
    assert not predict_effects(tables["row_effects"], clinic(20)).supported.any()


def test_a_group_with_no_events_is_not_certain_of_no_effect():
    frame = clinic(400).assign(
        sex=lambda rows: rows.sex == 1, Y=lambda rows: rows.sex * (rows.index % 5 == 0) * 1
    )
    tables = cate(frame, "sex", at=[False])
    assert tables["curves"].upper[0] > 3 / 100
    assert (
        predict_effects(tables["row_effects"], frame[~frame.sex]).upper.iloc[0] == tables["curves"].upper[0]
    )


def test_each_treated_arm_has_its_curve():
    frame = clinic().assign(A=lambda rows: rows.A * (1 + rows.index % 2))
    frame["Y"] += 3 * (frame.A == 2)
    curves = cate(frame, study={"treatment": {"column": "A", "treated": [1, 2], "control": 0}}, at=[50])[
        "curves"
    ]
    assert list(curves.contrast) == ["1 vs 0", "2 vs 0"]
    np.testing.assert_allclose(curves.estimate, [0.5, 3.5], atol=0.4)


def test_a_time_to_event_gives_the_risk_difference():
    frame, rng = clinic(2500), np.random.default_rng(1)
    event, censoring = (
        rng.exponential(np.exp(frame.A * (frame.age - 50) / 30)),
        rng.exponential(3, len(frame)),
    )
    frame = frame.assign(time=np.minimum(event, censoring), status=(event <= censoring) * 1)
    curve = cate(frame, study={"outcome": {"time": "time", "status": "status", "event": 1, "horizon": 1}})[
        "curves"
    ]
    assert holds(curve, np.exp(-1) - np.exp(-np.exp((50 - curve.x) / 30)))
    assert curve.band_upper.iloc[-5] < curve.band_lower.iloc[4]


@pytest.mark.parametrize(
    ("by", "keys", "message"),
    [
        ("agee", {}, "'agee', which is not in `covariates`.*'age'"),
        (["age", "bmi", "sex"], {}, "by.*at most 2"),
        (["age", "age"], {}, "twice"),
        ("age", {"at": [50, 95]}, "age = 95, which is outside the data"),
        ("age", {"at": ["old"]}, "text for 'age'"),
        ("age", {"at": {"bmi": [25]}}, "'bmi', which is not in `by`"),
        ("site", {"at": ["east"]}, "site = east, which no row has"),
        ("sex", {"study": {"cluster": "sex"}}, "clusters"),
    ],
)
def test_refusals(by, keys, message):
    with pytest.raises(InputError, match=message):
        cate(clinic(200), by, **keys)


def test_a_small_group_is_refused_by_name():
    frame = clinic(200).assign(site=lambda rows: rows.site.mask(rows.index < 4, "west"))
    with pytest.raises(InputError, match="site that holds the data's rows 1, 2, 3, 4 "):
        cate(frame, "site")
    with pytest.raises(InputError, match="site = west"):
        cate(frame.assign(site=frame.site.mask(frame.index < 8, "west")), "site")
