import io

import matplotlib.pyplot as plt
import numpy as np
import pytest

from halengine import HALClassifier, HALRegressor, InputError
from tests.learners.samples import sample


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_the_cv_curve_marks_the_chosen_penalty():
    model = HALRegressor().fit(*sample())
    curve, mark = model.plot_cv().lines
    assert curve.get_xdata()[np.argmin(curve.get_ydata())] == mark.get_xdata()[0] == model.alpha_


def test_effects_are_mean_predictions_in_original_units():
    X, y = sample()
    X = X.rename(columns={"weight": "cost in $ (not \\ US$)"})
    model = HALRegressor().fit(X, y)
    figure = model.plot_effects(X)
    figure.savefig(io.BytesIO(), format="svg")
    lines = {ax.get_xlabel(): ax.lines[0] for ax in figure.axes}
    for name in X.columns.drop("smoker"):
        value, drawn = lines[name].get_xdata()[-1], lines[name].get_ydata()[-1]
        assert drawn == pytest.approx(model.predict(X.assign(**{name: value})).mean())
    with pytest.raises(InputError, match="Did you mean 'age'"):
        model.plot_effects(X, ["ages"])


def test_each_class_has_a_line():
    X, y = sample()
    model = HALClassifier(cv=3).fit(X, np.digitize(y, [0, 1.5]))
    lines = model.plot_effects(X, ["age"]).axes[0].lines
    np.testing.assert_allclose(sum(line.get_ydata() for line in lines), 1)
    assert len(model.plot_cv().get_legend().get_texts()) == 3
