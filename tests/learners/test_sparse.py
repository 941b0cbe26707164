"""Sparse columns give the fit that dense ones do."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit

from halengine import HALClassifier, HALRegressor, InputError
from halengine.hal import LINEAR, Basis, Block, Path
from halengine.hal.samples import SparseSample
from halengine.learners import scaling
from halengine.matrices import as_sparse

CODES = 210


def claims(rows=900, seed=0):
    """An arm, an age, a rare count, a nearly universal flag, an empty column and a copy, then codes."""
    rng = np.random.default_rng(seed)
    codes = rng.random((rows, CODES)) < rng.uniform(0.01, 0.15, CODES)
    arm, age, count = rng.integers(0, 2, rows), rng.uniform(20, 90, rows), rng.poisson(0.15, rows)
    X = np.column_stack([arm, age, count, rng.random(rows) < 0.9, np.zeros(rows), codes[:, 9], codes])
    signal = arm + np.sin(age / 10) + count + codes[:, :6].sum(axis=1) + 2 * arm * codes[:, 0]
    return X, signal + codes[:, 1] * (age - 55) / 10, rng


@pytest.mark.parametrize("seed", range(3))
def test_cross_products_agree_with_the_plain_ones(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((300, 5)) * (rng.random((300, 5)) < [1, 0.6, 0.2, 0.1, 0.05])
    knots = np.array([LINEAR, 0.2, 0.7])
    subsets = [(0,), (2,), (4,), (0, 1), (0, 2), (1, 3), (2, 3), (0, 2, 4)]
    blocks = [Block(s, (knots,) * len(s), centres=tuple(0.5 * (j < 2) for j in s)) for s in subsets]
    basis = Basis(blocks, order=seed)
    terms, weights, edges = basis.terms(rng.permutation(basis.size)), rng.random(300), np.array([0, 90, 300])
    values, sample = terms.evaluate(X), SparseSample(terms, as_sparse(X), edges, 1)
    sample.shares(np.arange(len(terms))[::-3], weights, 5)
    out = sample.shares(np.arange(len(terms)), weights, 30)
    for own, rows in zip(out, (slice(90), slice(90, None)), strict=True):
        plain = (values[rows, -30:].T * weights[rows]) @ values[rows]
        lower = np.tri(*plain.shape, len(terms) - 30, dtype=bool)
        np.testing.assert_allclose(own[:, : len(terms)][lower], plain[lower], atol=1e-12)
    beta, y = rng.normal(size=len(terms)), X.sum(axis=1) ** 2
    np.testing.assert_allclose(terms.combine(sparse.csr_array(X), beta), values @ beta, atol=1e-12)
    fits = [Path(basis, form, y, folds=np.arange(300) % 3).solution(1e-3) for form in (X, as_sparse(X))]
    np.testing.assert_allclose(fits[1].predict(as_sparse(X)), fits[0].predict(X), atol=1e-4)


@pytest.mark.parametrize("kind", [HALRegressor, HALClassifier])
def test_wide_columns_take_the_sparse_path_and_give_the_dense_fit(kind, monkeypatch):
    X, signal, rng = claims()
    y = signal + rng.normal(size=len(X)) if kind is HALRegressor else rng.random(len(X)) < expit(signal - 1)
    weights = rng.integers(0, 3, len(X))
    settings = {"cv": 3, "unpenalized": [0], "order": 1, "max_degree": 1}
    given, found = (kind(**settings).fit(form, y, weights) for form in (sparse.coo_matrix(X), X))
    monkeypatch.setattr(scaling, "_WIDE", np.inf)
    dense = kind(**settings).fit(X, y, weights)
    assert [fit._models[0].scaling.sparse for fit in (given, found, dense)] == [True, True, False]
    for fit in (given, found):
        np.testing.assert_allclose(fit.cv_predictions_, dense.cv_predictions_, atol=1e-6)
        pd.testing.assert_frame_equal(fit.terms_, dense.terms_, atol=1e-6)
        assert fit.notes_ == dense.notes_ != []
    new = claims(50, seed=1)[0]
    np.testing.assert_allclose(dense.predict(sparse.csr_array(new)), 1.0 * given.predict(new), atol=1e-6)


def test_repeated_sparse_rows_count_as_a_weight():
    X, signal, _ = claims(300)
    groups, model = np.arange(300), HALRegressor(cv=3, order=0, max_degree=1)
    twice = model.fit(sparse.csr_array(np.tile(X, (2, 1))), np.tile(signal, 2), groups=np.tile(groups, 2))
    predicted = twice.predict(X)
    np.testing.assert_allclose(model.fit(X, signal, 2.0, groups=groups).predict(X), predicted, atol=1e-8)


def test_a_gap_in_a_sparse_matrix_is_refused():
    with pytest.raises(InputError, match="in 1 of its cells"):
        HALRegressor().fit(sparse.csr_array([[1.0], [np.nan], [0.0]]), [1, 2, 3])


@pytest.mark.parametrize("seed", range(2))
def test_the_default_finds_the_interactions_of_selected_codes(seed):
    X, signal, rng = claims(3000, seed)
    y = signal + rng.normal(size=len(X))
    fit = HALRegressor(cv=3, unpenalized=[0]).fit(sparse.csr_array(X), y)
    assert fit.terms_["term"].str.contains(r"x0 = .\) \* \(x6 = 1").any()
    additive = HALRegressor(cv=3, unpenalized=[0], max_degree=1).fit(sparse.csr_array(X), y)
    errors = [np.mean((own.predict(X) - signal) ** 2) for own in (fit, additive)]
    assert errors[0] < errors[1] / 4
