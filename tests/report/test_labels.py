import re

import pytest

from halengine import InputError
from halengine.report.labels import Labels
from halengine.report.opening import opening
from tests.report import studies
from tests.report.test_content import body, record

WORDS = {
    "qsmk": {"label": "Smoking", 0: "Still smoking", True: "Quit"},
    "wt82_71": "weight gain (kg)",
    "sex": studies.SEXES,
    "wt71": "Weight in 1971",
}


def coded(**keys):
    data = studies.people().rename(columns={"weight": "wt82_71", "age": "wt71"})
    return studies.run(
        data.assign(qsmk=(data["arm"] == "Drug") * 1),
        treatment="qsmk",
        outcome={"column": "wt82_71", "units": "kg"},
        covariates=["wt71", "sex"],
        analyses=[{}, {"by": "sex"}],
        **keys,
    )


def test_labels_leave_no_code_in_the_body_and_change_no_number_or_hash():
    plain, labelled = coded(), coded(labels=WORDS)
    codes = r"qsmk|wt82_71|wt71|sex = [01]"
    assert set(re.findall(codes, body(plain))) == {"qsmk", "wt82_71", "wt71", "sex = 0", "sex = 1"}
    assert not re.findall(codes + r"|\(kg\) \(kg\)", body(labelled))
    assert "kg lower with Quit than with Still smoking" in opening(record(labelled)).answers[0]
    assert "Quit vs Still smoking, where sex at birth = female" in repr(labelled)
    assert labelled.estimates.equals(plain.estimates)
    for key in ("plan_hash", "cohort_hash", "steps"):
        assert labelled.manifest[key] == plain.manifest[key]


@pytest.mark.parametrize(
    ("event", "label", "named"),
    [(1, "stroke", "stroke"), (0, "Censor", "the event"), (0, {"label": "Censor", 0: "relapse"}, "relapse")],
)
def test_an_event_is_named_by_its_flag_and_never_by_a_censoring_indicator(event, label, named):
    outcome, crude = studies.TIMED | {"event": event}, {"estimator": "unadjusted"}
    results = studies.run(studies.people(200), outcome=outcome, analyses=crude, labels={"status": label})
    assert f"the risk of {named} by 360 days" in opening(record(results)).answers[0]


def test_a_likely_slip_is_pointed_out_and_a_spare_label_is_not():
    shown = " ".join(repr(coded(labels={"wt17": "Weight", "income": "Income"})).split())
    assert "`labels` names 'wt17', which the study does not use. Did you mean 'wt71'?" in shown
    assert "income" not in shown


@pytest.mark.parametrize("given", [3, " ", {0: ["a"]}])
def test_a_label_that_is_no_text_is_refused(given):
    with pytest.raises(InputError, match=r"labels\.sex"):
        coded(labels={"sex": given})


def test_the_study_overrules_its_files_and_two_levels_never_share_a_label():
    of_file = {"pain": {"label": "PAIN", "1": "none", "2": "..", "3": ".."}, "arm": {"1": "Yes"}}
    labels = Labels(of_file, {"pain": "pain score", "arm": "operated"})
    assert [labels.feature("pain", code) for code in "1234"] == [
        "Pain score: none",
        "Pain score: .. (2)",
        "Pain score: .. (3)",
        "Pain score = 4",
    ]
    assert labels.value("arm", "1.0") == "operated = Yes"


def test_only_a_mention_of_a_column_is_reworded():
    labels = Labels({"age": "age at entry", "arm": "treatment", "sex": {"1": "female"}})
    told = "The average in an arm, mostly those with age above 55, in sex = 1; see 'age'."
    assert labels.in_sentence(told) == (
        "The average in an arm, mostly those with age at entry above 55, in sex = female; see “age at entry”."
    )
    assert labels.criterion("age >= 18 and note <> 'age'") == "age at entry ≥ 18 and note ≠ 'age'"
