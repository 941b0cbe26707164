"""`init`, `check` and the schema for editors."""

import json
import re
import subprocess
import sys
import tomllib

import jsonschema
import pandas as pd
import pytest

from halengine import InputError
from halengine.cli.check import check
from halengine.cli.draft import draft
from halengine.cli.examples import copy_example, example_names
from halengine.ingest import load_study, read_cohort
from halengine.spec.schema import schema
from halengine.spec.sources import Source, StudyFile
from halengine.spec.study import Outcome, Protocol, Treatment
from tests.cohort.studies import assert_same, cohort_of, patients
from tests.conftest import ROOT
from tests.ingest.studies import WRITERS, write

DATA = patients().assign(a=lambda d: d["a"].map({0: "Placebo", 1: "Drug"})).rename(columns={"a": "arm"})
ARMS = {"column": "arm", "treated": "Drug", "control": "Placebo"}


def drafted(path):
    study = path.parent / "study.toml"
    study.write_text(draft(path, path.parent), encoding="utf-8")
    return study


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_draft_from_plainly_named_columns_is_ready_to_run(tmp_path, suffix):
    data = DATA.assign(name="Patient " + DATA["id"].astype("str"))
    study = drafted(tmp_path / write(data, tmp_path, suffix)["path"])
    assert_same(read_cohort(load_study(study), tmp_path), cohort_of(DATA, id="id", treatment=ARMS))
    assert "Patient" not in study.read_text(encoding="utf-8")


def test_a_draft_reads_untidy_text_and_keeps_odd_names_as_text(tmp_path):
    odd = 'body "mass" \\ index\n# kg'
    table = DATA.rename(columns={"bmi": odd}).to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "data.csv").write_text("Study 12, final\n\n" + table, encoding="cp1252")
    cohort = read_cohort(load_study(drafted(tmp_path / "data.csv")), tmp_path)
    assert cohort.covariates[" ".join(odd.split())].tolist() == DATA["bmi"].tolist()


@pytest.mark.parametrize("data", [DATA.replace("Placebo", "Other drug"), DATA.rename(columns={"y": "pain"})])
def test_a_draft_does_not_guess_what_it_cannot_know(tmp_path, data):
    with pytest.raises(InputError, match=r"Replace CHOOSE in `(treatment|outcome)`"):
        check(drafted(tmp_path / write(data, tmp_path, "csv")["path"]))


@pytest.mark.parametrize("name", example_names())
def test_each_example_copies_passes_its_check_and_fits_the_schema(tmp_path, name):
    study = copy_example(name, tmp_path / "new")
    assert "is ready to run" in check(study)
    jsonschema.validate(tomllib.loads(study.read_text(encoding="utf-8")), schema())
    with pytest.raises(InputError, match="would overwrite"):
        copy_example(name, tmp_path / "new")


def test_a_misspelt_example_gets_a_suggestion(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'nhefs'"):
        copy_example("nhef", tmp_path)


def test_check_prints_the_cohort_and_the_planned_fits_without_prefect():
    script = "import sys; from halengine.cli.check import check; print(check(sys.argv[1]))"
    script += "; assert 'prefect' not in sys.modules"
    command = [sys.executable, "-c", script, "data/nhefs/study.toml"]
    text = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    for line in (r"rows +1,629", r"1 +analysed +428", r"weight change +63 +1,629", r"propensity qsmk = 1"):
        assert re.search(line, text)


@pytest.mark.parametrize(
    "mistake",
    [
        {"covariate": []},
        {"folds": 1},
        {"analyses": [{"estimator": "tlme"}]},
        {"sources": {"s": {"were": ""}}},
    ],
    ids=str,
)
def test_the_schema_catches_mistakes(mistake):
    study = {"treatment": "a", "outcome": "y", "sources": {"s": {"path": "s.csv", "missing": [999]}}}
    validator = jsonschema.Draft202012Validator(schema())
    assert validator.is_valid(study | {"learners": {"outcome": ["hal", {"name": "hal", "order": 1}]}})
    assert not validator.is_valid(study | mistake)


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "docs" / "study.schema.json").read_text(encoding="utf-8"))
    assert published == schema(), "Run: halengine schema > docs/study.schema.json"


def test_the_manual_has_every_key():
    manual = (ROOT / "docs" / "study-file.md").read_text(encoding="utf-8")
    models = (StudyFile, Treatment, Outcome, Protocol, Source)
    keys = [field.alias or key for model in models for key, field in model.model_fields.items()]
    keys += schema()["$defs"]["Analysis"]["properties"]
    assert not [key for key in keys if f"`{key}`" not in manual]


def test_a_draft_takes_the_largest_sheet_and_keeps_a_number_with_stray_text(tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx", engine="xlsxwriter") as workbook:
        pd.DataFrame({"About": ["Exported in May"]}).to_excel(workbook, sheet_name="Read me", index=False)
        data = DATA.assign(bmi=DATA["bmi"].round().astype(object).where(DATA.index > 4, "n.d."))
        data.to_excel(workbook, sheet_name="Subjects", index=False)
    text = draft(tmp_path / "data.xlsx", tmp_path)
    assert tomllib.loads(text)["sources"]["cohort"]["sheet"] == "Subjects"
    assert "bmi" in tomllib.loads(text)["covariates"]
    assert "5 with text" in text


def test_a_blind_check_needs_neither_arms_nor_outcomes_and_gives_the_same_hash(tmp_path):
    study = copy_example("trial_registry", tmp_path)
    unblinded = check(study)
    pd.read_csv(tmp_path / "trial.csv").drop(columns=["arm", "hba1c_change"]).to_csv(tmp_path / "trial.csv")
    blind = check(study, blind=True)
    assert "is ready to simulate" in blind
    assert blind.split()[-1] == unblinded.split()[-1]
