import os
import tempfile

import numba
import numpy as np
import pytest

from halengine.errors import InputError
from halengine.hal import LINEAR, LOSSES, Basis, Block
from halengine.hal.cache import private_folder
from halengine.hal.compiler import kernel
from halengine.hal.design import Design
from halengine.hal.losses import ROWS_AT_A_TIME, take_residuals
from halengine.hal.memory import aligned
from tests.hal.reference import covariates, make_basis, matrix


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("crossed", [True, False])
@pytest.mark.parametrize(("n", "lanes", "increasing"), [(1, 4, ()), (131, 12, (0, 3)), (4100, 8, ())])
def test_the_design_acts_as_its_matrix(order, crossed, n, lanes, increasing):
    rng = np.random.default_rng(n)
    X = covariates(rng, n)
    basis = make_basis(X, order, (7, 3, 2, 2), crossed, increasing)
    explicit, nonnegative = matrix(basis, X, increasing)
    np.testing.assert_allclose(basis.terms().evaluate(X), explicit, atol=1e-12)
    np.testing.assert_array_equal(basis.terms().nonnegative, nonnegative)

    design, blocks = Design(basis, X), rng.random(len(basis.blocks)) < 0.7
    explicit = explicit * blocks[basis.block_of(np.arange(basis.size))]
    residuals, coefficients = rng.normal(size=(n, lanes)), rng.normal(size=(basis.size, lanes))
    gradient, eta, scratch = np.zeros_like(coefficients), np.zeros_like(residuals), design.scratch(lanes)
    for chunk in design.chunks:
        design.correlate(chunk, blocks, residuals[chunk.rows], gradient, scratch)
        design.predict(chunk, blocks, coefficients, eta[chunk.rows], scratch)
    np.testing.assert_allclose(gradient, explicit.T @ residuals, atol=1e-9)
    np.testing.assert_allclose(eta, explicit @ coefficients, atol=1e-9)


def test_terms_say_what_they_are():
    main = Block((2,), (np.array([0.5]),), order=0)
    pair = Block((0, 1), (np.array([LINEAR, 0.2]), np.array([0.0, 0.7])), centres=(0.4, 0.0))
    terms = Basis([main, pair], order=1).terms(np.array([0, 4]))
    np.testing.assert_array_equal(terms.columns, [[2, -1], [0, 1]])
    np.testing.assert_array_equal(terms.knots, [[0.5, np.nan], [0.2, 0.7]])
    np.testing.assert_array_equal(terms.orders, [[0, -1], [1, 1]])
    np.testing.assert_array_equal(terms.centres, [[0, np.nan], [0.4, 0]])
    np.testing.assert_allclose(terms.evaluate(np.array([[0.1, 0.9, 0.5]])), [[1, 0.1 * 0.2]])


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (Block((0,), (np.array([0.5, 0.2]),)), "ascending"),
        (Block((0,), (np.array([0.5]),), order=3), "0, 1 or 2"),
        (Block((1,), (np.array([0.5]),), centres=(0.5,)), "increasing column"),
    ],
)
def test_a_malformed_block_is_refused(block, message):
    with pytest.raises(InputError, match=message):
        Basis([block], order=1, increasing=[1])


@pytest.mark.parametrize("name", ["logistic", "poisson"])
def test_the_series_agree_with_the_c_library(name):
    loss, eta = LOSSES[name], np.linspace(-40, 40, 4004).reshape(-1, 4)
    y, residuals, sums = np.zeros(len(eta)), eta.copy(), np.zeros((2, 4))
    room = aligned(2, ROWS_AT_A_TIME * 4)
    take_residuals(loss.code, y[:, None].copy(), y + 1, np.full(len(y), -1), residuals, *room, sums)
    np.testing.assert_allclose(-residuals, loss.mean(eta), rtol=1e-13)
    np.testing.assert_allclose(sums[0], loss.value(0, eta).sum(axis=0), rtol=1e-13)


def doubled(value):
    return 2 * value


@pytest.fixture
def read_only(monkeypatch, tmp_path):
    """numba may write neither beside the package nor under the home folder."""
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_a_read_only_installation_compiles_once(read_only):
    first, second = kernel(doubled), kernel(doubled)
    assert first(4.0) == second(4.0) == 8.0
    assert (len(first.stats.cache_hits), len(second.stats.cache_hits)) == (0, 1)
    assert numba.config.CACHE_DIR == ""


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions")
def test_kernels_work_uncached_if_others_could_write_to_the_cache(read_only):
    private_folder().chmod(0o777)
    compiled = kernel(doubled)
    assert compiled(4.0) == 8.0
    assert compiled.stats.cache_path is None
