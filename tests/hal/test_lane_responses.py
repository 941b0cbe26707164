"""Each lane may have a response of its own."""

import numpy as np
import pytest

from halengine.errors import InputError
from halengine.hal import Basis, Block, Path

BASIS = Basis([Block((column,), (np.linspace(0, 0.8, 5),)) for column in range(2)], order=1)


@pytest.mark.parametrize(("loss", "count"), [("squared", 3), ("logistic", 3), ("squared", 14)])
def test_each_lane_is_the_fit_to_its_own_response(loss, count):
    rng = np.random.default_rng(0)
    X, folds = rng.random((300, 2)), np.arange(300) % count
    y = (X @ rng.random((2, count + 1)) + rng.random((300, count + 1))) / 3
    together = Path(BASIS, X, y, loss=loss, folds=folds).solution(1e-3)
    for lane in range(count + 1):
        alone = Path(BASIS, X[folds != lane], y[folds != lane, lane], loss=loss).solution(1e-3)
        np.testing.assert_allclose(together.predict(X, lanes=lane), alone.predict(X), atol=2e-3)
    full = Path(BASIS, X, y, loss=loss, folds=folds).solution(1e-3, folds=False)
    np.testing.assert_allclose(full.predict(X), alone.predict(X), atol=2e-3)


def test_a_response_for_some_lanes_only_is_refused():
    with pytest.raises(InputError, match="one for each fold"):
        Path(BASIS, np.zeros((6, 2)), np.zeros((6, 2)), folds=np.arange(6) % 3)
