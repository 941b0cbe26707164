import csv
import io
import os

import numpy as np
import pandas as pd
import pytest

from halengine import InputError
from halengine.report import csv_text, write_csv, write_whole

FORMULAS = ["=1+1", "+1+1", "-1 vs 0", "@SUM(A1)", " =1", "\t=1", "\r=1", '=HYPERLINK("a","b")']


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_no_label_or_heading_is_a_formula(dtype):
    table = pd.DataFrame({"=heading": pd.Series([*FORMULAS, "a\r=1"], dtype=dtype), "n": 1})
    rows = list(csv.reader(io.StringIO(csv_text(table), newline="")))
    assert [row[0][0] for row in rows] == ["'"] * (len(FORMULAS) + 1) + ["a"]


def test_numbers_and_plain_labels_come_back_exactly(tmp_path):
    table = pd.DataFrame(
        {
            "label": ["Café, 5 mg", "-1", None],
            "estimate": [-1 / 3, np.nan, -1e-30],
            "n": [-1, 0, 1],
            "ok": True,
        }
    )
    write_csv(table, tmp_path / "new" / "table.csv")
    read = pd.read_csv(tmp_path / "new" / "table.csv")
    pd.testing.assert_frame_equal(read, table, check_exact=True)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    write_whole(tmp_path / "report.html", "old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_whole(tmp_path / "report.html", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"report.html": "old"}


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        write_whole(tmp_path, "text")
