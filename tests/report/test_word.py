"""The Word file and the CSV files hold what the page holds."""

import io

import docx
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from halengine import InputError
from halengine.report.blocks import Cell, Figure, Flow, Table
from halengine.report.charts import Forest, Interval
from halengine.report.charts.picture import MAGNIFIED, png
from halengine.report.opening import opening
from tests.report import studies
from tests.report.test_content import blocks, record


def written(results, folder):
    results.report(folder / "report.DOCX")
    return docx.Document(folder / "report.DOCX")


def plain(text):
    return text.replace("\N{MINUS SIGN}", "-")


def test_every_table_and_figure_is_there_under_its_numbered_caption(tmp_path):
    results = studies.single_arm()
    word, tables = written(results, tmp_path), blocks(results, Table)
    by_style = {}
    for paragraph in word.paragraphs:
        by_style.setdefault(paragraph.style.name, []).append(plain(paragraph.text))
    assert by_style["Answer"] == opening(record(results)).answers
    assert by_style["Heading 1"][-1] == "Appendix C. Provenance"
    figures = blocks(results, Figure | Flow)
    for kind, own in (("Table", tables), ("Figure", figures)):
        captions = [caption for caption in by_style["Caption"] if caption.startswith(kind)]
        assert captions == [f"{kind} {k}. {block.caption}" for k, block in enumerate(own, 1)]
    assert len(word.inline_shapes) == len(figures) - 1
    headed = [table for table in word.tables if table._tbl.xpath(".//w:tblHeader")]
    for table, grid in zip(tables, headed, strict=True):
        for row, boxes in zip(table.rows, grid.rows[1:], strict=True):
            shown = [plain(box.text).partition("\n")[0] for box in boxes.cells]
            assert shown[: len(row)] == [Cell.of(cell).text for cell in row]


def test_any_label_stays_text_in_word(tmp_path):
    word = written(studies.hostile(), tmp_path)
    assert word.paragraphs[0].text == studies.HOSTILE["outcome"]
    assert studies.HOSTILE["arm"] in word.paragraphs[3].text


def test_a_picture_has_its_mark_where_the_svg_has_it():
    chart = Forest([Interval("$a$ 年齢", Cell("", figures=(1.0, None, None)))], "")
    x, y = (float(chart.svg("").partition(f' {name}="')[2].partition('"')[0]) for name in ("cx", "cy"))
    pixels = imread(io.BytesIO(png(chart)))[:, :, :3]
    blue = np.argwhere(pixels[:, :, 2] - pixels[:, :, 0] > 0.4)
    assert blue.mean(axis=0) / MAGNIFIED == pytest.approx([y, x], abs=1)


def test_a_format_that_is_not_written_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"ends in \.docx or \.html"):
        studies.simple().report(tmp_path / "report.pdf")


def test_result_tables_are_files_in_the_reports_words_and_units(tmp_path):
    results = studies.competing()
    results.report_tables(tmp_path)
    stored = results.estimates.query("analysis == 'ate_cv_tmle'").iloc[0]
    row = pd.read_csv(tmp_path / "table-estimates.csv").query("Quantity.str.contains('risk')").iloc[0]
    assert row["Quantity"] == "Difference in risk of stroke by 360 days (percentage points)"
    assert (row["Comparison"], row["People"]) == ("warfarin vs aspirin", 600)
    assert row.filter(like="Estimate").tolist() == pytest.approx(100 * stored[["estimate", "lower", "upper"]])
    baseline = pd.read_csv(tmp_path / "table-baseline.csv")["Covariate"].tolist()
    assert baseline == ["age", "Sex at birth: female", "site: North", "site: South", "site: West"]
    assert (tmp_path / "table-incidence-6.csv").exists()


def test_a_flag_and_a_guard_against_formulas_reach_the_files(tmp_path):
    studies.unsupported().report_tables(tmp_path)
    assert pd.read_csv(tmp_path / "table-estimates.csv")["Note"][0] == "not supported"
    studies.hostile().report_tables(tmp_path)
    assert pd.read_csv(tmp_path / "table-arms.csv")["Arm"][0] == "'" + studies.HOSTILE["control"]
