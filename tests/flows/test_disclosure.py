"""Two refreshes' outputs, side by side, do not give away the patient in whom they differ."""

import json
import re
from io import BytesIO

import pandas as pd
import pytest

from halengine.query.command import query
from tests.flows.commands import halengine
from tests.flows.studies import patients

pytestmark = pytest.mark.xdist_group("prefect")

ROWS = 600


def section(outputs, start, end):
    page = outputs["report.html"].decode()
    return re.search(rf'{start}(.*?)id="{end}"', page, re.DOTALL)[1]


def crude(outputs):
    estimates = pd.read_csv(BytesIO(outputs["estimates.csv"]))
    return estimates.query("estimator == 'unadjusted'").iloc[0]


def test_one_new_row_cannot_be_recovered_until_others_join_it(project):
    def look(rows):
        halengine(*project.write(patients(rows)).run)
        return project.outputs

    before, after, again = look(ROWS), look(ROWS + 1), look(ROWS + 1)
    halengine("verify", project.out, "--store", project.store)
    refresh = json.loads(after["manifest.json"])["refresh"]
    assert (refresh["drift"], refresh["overlap"]) == ([], {})
    assert [refresh["changes"][0][key] for key in ("before", "added", "after")] == [None, "<5", ROWS + 1]
    for outputs in (after, again):
        for start, end in [
            ("From the people in the data", "results"),
            ('id="overlap-and-balance"', "sensitivity"),
        ]:
            assert section(outputs, start, end) == section(before, start, end)
        assert crude(outputs)["n"] == ROWS + 1
        assert pd.isna(crude(outputs)["p_value"])
        assert crude(outputs)["estimate"] == round(crude(outputs)["estimate"], 2)
        assert crude(outputs)["estimate"] == pytest.approx(crude(before)["estimate"], abs=0.03)
    assert query("select max(added) as added from changes", str(project.store))["added"][0] == 1

    later = look(ROWS + 40)
    means = patients(ROWS + 40).groupby("arm")["y"].mean()
    assert crude(later)["estimate"] == pytest.approx(means[1] - means[0], rel=1e-9)
    assert f"<b>{ROWS + 40}</b> people in the data" in later["report.html"].decode()

    drift = json.loads(look(ROWS + 80)["manifest.json"])["refresh"]["drift"]
    assert [row["after"] for row in drift if row["name"] == "age"] == [round(patients(680)["age"].mean(), 1)]
