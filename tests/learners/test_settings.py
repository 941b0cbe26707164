import subprocess
import sys

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from halengine import HALClassifier, InputError
from halengine.learners.super_learner import SuperLearnerRegressor
from halengine.spec.analysis import Learners
from halengine.spec.base import Settings
from halengine.spec.learners import Hal, Learner, Sklearn, SuperLearner


class Holder(Settings):
    learner: Learner


def parse(given):
    return Holder.parse({"learner": given}).learner


def dump(given):
    return Holder.parse({"learner": given}).model_dump_json()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("hal", Hal()),
        ({"order": 1, "knots": 8}, Hal(order=1, knots=(8,))),
        (
            {"interactions": ["a", "b"], "monotone": {"a": -1}},
            Hal(interactions=(("a", "b"),), monotone={"a": -1}),
        ),
        ("lasso", Sklearn(name="lasso")),
        ({"name": "ridge", "params": {"cv": 3}}, Sklearn(name="ridge", params={"cv": 3})),
        (["hal", "mean", "hal"], SuperLearner(members=(Hal(), Sklearn(name="mean")))),
        ({"members": ["hal"], "method": "discrete"}, SuperLearner(members=(Hal(),), method="discrete")),
        (HALClassifier(order=0, knots=np.array([4, 2])), Hal(order=0, knots=(4, 2))),
        (SuperLearnerRegressor(["linear"]), SuperLearner(members=(Sklearn(name="linear"),))),
    ],
)
def test_every_form_is_read_and_survives_json(given, expected):
    assert parse(given) == expected
    assert hash(parse(given)) == hash(expected)
    assert Holder.model_validate_json(dump(given)).learner == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("randomforest", "Did you mean 'random_forest'"),
        ("os.system", "unknown learner"),
        ({"oder": 1}, "Did you mean 'order'"),
        ({"order": 3}, "learner.order"),
        ({"max_degree": 0}, "at least 1"),
        ({"knots": [5, 0]}, "for each degree"),
        ({"knots": 5, "knot_rule": "all"}, "Remove knots"),
        ({"monotone": {"age": 2}}, "monotone.age"),
        ({"monotone": {"age": 1}, "unpenalized": ["age"]}, "both monotone and unpenalized"),
        ({"alphas": [0.1], "variation_norm": 2}, "only one"),
        ({"adaptive": True, "knot_rule": "all"}, "adaptive cannot"),
        ([], "at least one member"),
        ([["hal"]], "cannot be nested"),
        (Ridge, "an estimator"),
    ],
)
def test_bad_settings_are_named(given, message):
    with pytest.raises(InputError, match=message):
        parse(given)


def test_an_estimator_is_known_by_all_its_settings():
    def shifted(by):
        return make_pipeline(FunctionTransformer(lambda x: x + by), Ridge())

    assert dump(RandomForestRegressor(max_depth=3)) == dump(RandomForestRegressor(max_depth=3))
    assert dump(RandomForestRegressor(max_depth=3)) != dump(RandomForestRegressor(max_depth=4))
    assert dump(shifted(1)) == dump(shifted(1)) != dump(shifted(2))
    assert dump(FunctionTransformer(lambda x: x + 1)) != dump(FunctionTransformer(lambda x: x - 1))


def test_hal_does_not_load_scikit_learn():
    code = "import sys, halengine.learners.hal; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_glm_is_the_linear_learner():
    assert Learners.parse({"outcome": "glm"}) == Learners.parse({"outcome": {"name": "linear"}})
