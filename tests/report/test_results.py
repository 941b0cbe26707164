from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from halengine import InputError
from tests.report import studies


@pytest.mark.parametrize("study", studies.STUDIES)
def test_plots_are_well_formed_and_are_the_reports_own(study, tmp_path):
    results = study()
    results.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    plots = results.plot()
    assert len(plots) == page.count('class="wide"') > 0
    for svg in (plot.svg for plot in plots):
        assert ElementTree.fromstring(svg).tag.endswith("svg")
        assert svg in page
    assert svg in plots[-1]._repr_html_()


def test_a_forest_puts_each_limit_where_its_axis_says():
    results = studies.simple()
    root = ElementTree.fromstring(results.plot("forest").svg)
    ticks = {
        float(node.text): float(node.get("x"))
        for node in root.iterfind("{*}text[@text-anchor='middle']")
        if node.text[-1].isdigit()
    }
    value_at = np.polynomial.Polynomial.fit(list(ticks.values()), list(ticks), 1)
    ends = root.find("{*}polyline[@stroke-width='2']").get("points").split()
    drawn = [value_at(float(end.split(",")[0])) for end in ends]
    assert drawn == pytest.approx(results.estimates.loc[0, ["lower", "upper"]].to_list(), abs=0.01)


def test_one_plot_is_saved_and_mistakes_are_named(tmp_path):
    results = studies.simple()
    results.plot("balance").save(tmp_path / "balance.svg")
    assert "After weighting" in (tmp_path / "balance.svg").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="Did you mean 'forest'"):
        results.plot("forrest")
    with pytest.raises(InputError, match="Pick one"):
        results.plot("cv").save(tmp_path / "cv.svg")
    with pytest.raises(InputError, match=r"ends in \.svg"):
        results.plot("forest").save(tmp_path / "forest.png")


def test_results_display_as_a_table_with_labels_as_text():
    shown = studies.hostile()._repr_html_()
    assert "<table" in shown
    assert "mathjax_ignore" in shown
    assert "<img" not in shown
    assert "<script" not in shown
    assert "\x0b" not in repr(studies.hostile())
    assert studies.HOSTILE["arm"] in repr(studies.hostile())


def test_patient_level_tables_are_given_only_when_asked_for():
    results = studies.simple()
    assert not any(name.startswith("row_") for name in results.tables)
    influence = results.rows("influence", "ate_unadjusted").iloc[:, 0]
    assert influence.sem() == pytest.approx(results.estimates.loc[1, "std_error"])
    with pytest.raises(InputError, match="Did you mean 'influence'"):
        results.rows("influenc")
    with pytest.raises(InputError, match="no analysis named 'other'"):
        results.rows("used", "other")


def test_predicted_effects_lie_on_the_curve():
    results = studies.effects()
    curve = results.curves[results.curves["analysis"] == "cate_cv_tmle"]
    predicted = results.predict(pd.DataFrame({"age": curve["x"]}), "cate_cv_tmle")
    np.testing.assert_allclose(predicted["estimate"], curve["estimate"])
    with pytest.raises(InputError, match="Choose from cate_cv_tmle, cate_cv_tmle_2"):
        results.predict(pd.DataFrame({"age": [50]}))
    with pytest.raises(InputError, match="need an analysis"):
        studies.simple().predict(pd.DataFrame({"age": [50]}))
