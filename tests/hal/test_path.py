import pickle

import numpy as np
import pytest
from scipy.optimize import minimize, nnls
from sklearn.linear_model import LassoLars

from halengine.errors import InputError
from halengine.hal import LOSSES, Basis, Block, Path, check_size
from tests.hal.reference import covariates, dense_coefficients, make_basis, matrix, outcome, worst_violation


def problem(loss="squared", n=300, order=1, seed=0, **basis_options):
    rng = np.random.default_rng(seed)
    X = covariates(rng, n)
    return make_basis(X, order, **basis_options), X, outcome(rng, X, loss), np.arange(n) % 5


def objective(loss, y, eta, beta, alpha, weights=None):
    half = 0.5 if loss == "squared" else 1.0
    return half * np.average(LOSSES[loss].value(y, eta), weights=weights) + alpha * abs(beta).sum()


def quasi_newton_lasso(loss, design, y, weights, offset, alpha):
    """Each coefficient as a difference of two non-negative ones, which makes the problem smooth."""
    p, share = design.shape[1], weights / weights.sum()

    def value_and_gradient(x):
        eta = offset + x[0] + design @ (x[1 : p + 1] - x[p + 1 :])
        residual = share * (LOSSES[loss].mean(eta) - y)
        slope = design.T @ residual
        gradient = np.concatenate([[residual.sum()], alpha + slope, alpha - slope])
        return objective(loss, y, eta, x[1:], alpha, weights), gradient

    bounds, options = [(None, None)] + [(0, None)] * 2 * p, {"ftol": 1e-15, "gtol": 1e-9, "maxcor": 30}
    fit = minimize(value_and_gradient, np.zeros(2 * p + 1), jac=True, bounds=bounds, options=options)
    return fit.fun, fit.x[0] + design @ (fit.x[1 : p + 1] - fit.x[p + 1 :])


@pytest.mark.parametrize("order", [0, 1, 2])
def test_each_fold_agrees_with_least_angle_regression(order):
    rng = np.random.default_rng(order)
    X, folds = rng.random((300, 4)), np.arange(300) % 3
    y, basis = outcome(rng, X, "squared"), make_basis(X, order, (5, 2))
    design, _ = matrix(basis, X)
    distinct = np.unique(design, axis=1)
    path = Path(basis, X, y, folds=folds)
    solution = path.solution(path.alpha_max / 100)
    for lane in range(4):
        train = folds != lane
        lars = LassoLars(alpha=solution.alpha).fit(distinct[train], y[train])
        expected, found = lars.predict(distinct[train]), solution.predict(X[train], lanes=lane)
        np.testing.assert_allclose(found, expected, atol=1e-5)
        assert objective(
            "squared", y[train], found, solution.coefficients[lane], solution.alpha
        ) == pytest.approx(objective("squared", y[train], expected, lars.coef_, solution.alpha), rel=1e-8)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("order", [0, 1])
def test_weighted_fit_with_an_offset_agrees_with_a_quasi_newton_solver(loss, order):
    basis, X, y, _ = problem(loss, order=order, counts=(4, 2))
    rng = np.random.default_rng(1)
    weights, offset = rng.exponential(size=300), rng.normal(0, 0.3, 300)
    path = Path(basis, X, y, loss=loss, weights=weights, offset=offset)
    solution = path.solution(path.alpha_max / 20)
    least, fitted = quasi_newton_lasso(loss, matrix(basis, X)[0], y, weights, offset, solution.alpha)
    eta = solution.predict(X)
    np.testing.assert_allclose(eta, fitted, atol=1e-3)
    reached = objective(loss, y, eta + offset, solution.coefficients, solution.alpha, weights)
    assert reached == pytest.approx(least, abs=1e-8)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_curve_is_the_held_out_loss(loss):
    basis, X, y, _ = problem(loss)
    rng = np.random.default_rng(2)
    folds, weights = rng.choice([0, 1, 3, 4], 300), rng.exponential(size=300)
    path = Path(basis, X, y, loss=loss, folds=folds, weights=weights)
    curve = path.cross_validate()
    assert curve.converged
    assert not curve.exhausted
    assert np.isnan(curve.fold_risks[:, 2]).all()
    for place, tolerance in (1, 2e-3), (curve.best, 1e-6):
        losses = LOSSES[loss].value(y, path.solution(curve.alphas[place]).predict(X, lanes=folds))
        assert curve.risks[place] == pytest.approx(np.average(losses, weights=weights), abs=tolerance)
        in_fold = np.average(losses[folds == 3], weights=weights[folds == 3])
        assert curve.fold_risks[place, 3] == pytest.approx(in_fold, abs=3 * tolerance)


@pytest.mark.parametrize("loss", LOSSES)
def test_alpha_max_is_where_the_first_term_enters(loss):
    basis, X, y, _ = problem(loss)
    path = Path(basis, X, y, loss=loss, unpenalised=X[:, :1])
    assert path.solution(path.alpha_max * 1.001).norm == 0
    assert path.solution(path.alpha_max * 0.99).norm > 0


def test_a_given_grid_is_used_as_it_is():
    basis, X, y, folds = problem()
    alphas = np.array([0.02, 5.0, 0.01, 0.05])
    curve = Path(basis, X, y, folds=folds).cross_validate(alphas)
    np.testing.assert_array_equal(curve.alphas, alphas)
    assert curve.alpha == 0.01
    assert curve.exhausted


def test_the_grid_extends_for_a_staircase_with_almost_no_noise():
    rng = np.random.default_rng(3)
    X = rng.integers(20, size=(600, 1)) / 19
    y = np.floor(19 * X[:, 0]) ** 2 + 1e-4 * rng.normal(size=600)
    path = Path(Basis([Block((0,), (np.unique(X)[1:],))], 0), X, y, folds=np.arange(600) % 5)
    curve = path.cross_validate()
    assert curve.alpha < 1e-6 * path.alpha_max
    assert curve.risk < 2e-8


def test_the_search_finds_signal_behind_a_plateau():
    rng = np.random.default_rng(4)
    X = rng.beta(8, 8, (400, 4))
    y = 60 * (X[:, 0] - 0.5) * (X[:, 1] - 0.5) + rng.normal(size=400)
    curve = Path(make_basis(X, 1), X, y, folds=np.arange(400) % 5).cross_validate()
    assert curve.risks[1] > 0.98 * curve.risks[0]
    assert curve.risk < 0.75 * curve.risks[0]


@pytest.mark.parametrize(("loss", "value"), [("squared", 3e8), ("logistic", 0.0), ("poisson", 2.0)])
def test_a_constant_outcome_gives_the_constant(loss, value):
    basis, X, _, folds = problem()
    path = Path(basis, X, np.full(300, value), loss=loss, folds=folds)
    solution = path.solution(path.cross_validate().alpha)
    assert len(solution.terms) == 0
    np.testing.assert_allclose(LOSSES[loss].mean(solution.predict(X)), value, rtol=1e-12, atol=1e-8)


def test_an_empty_basis_gives_least_squares_on_the_unpenalised_columns():
    _, X, y, folds = problem()
    path = Path(Basis([], 1), X, y, folds=folds, unpenalised=1e6 * X + 1e7)
    design = np.column_stack([np.ones(300), X])
    fitted = path.solution(path.cross_validate().alpha).predict(X, 1e6 * X + 1e7)
    np.testing.assert_allclose(fitted, design @ np.linalg.lstsq(design, y)[0], atol=1e-8)


def test_the_fit_follows_the_units_of_the_outcome_and_ignores_those_of_the_weights():
    basis, X, y, folds = problem()
    weights = np.random.default_rng(5).exponential(size=300)
    fits = []
    for scale, shift in (1.0, 0.0), (1e-9, 0.0), (1e9, 1e13):
        path = Path(basis, X, scale * y + shift, folds=folds, weights=weights * scale)
        fits.append((path.solution(path.cross_validate().alpha).predict(X) - shift) / scale)
    np.testing.assert_allclose(fits[1:], [fits[0]] * 2, atol=1e-7)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_the_full_sample_can_go_on_alone(loss):
    basis, X, y, folds = problem(loss)
    path = Path(basis, X, y, loss=loss, folds=folds)
    alpha = path.cross_validate().alpha / 30
    alone = path.solution(alpha, folds=False)
    assert len(alone.intercepts) == 1
    assert worst_violation(alone, basis, X, y, loss) < 1e-3
    np.testing.assert_allclose(alone.predict(X), path.solution(alpha).full().predict(X), atol=1e-3)


@pytest.mark.parametrize("norm", [0.0, 0.5, 12.0])
def test_a_fit_at_a_given_variation_norm(norm):
    basis, X, y, folds = problem()
    solution = Path(basis, X, y, folds=folds).solution_at_norm(norm)
    assert solution.norm == pytest.approx(norm, rel=1e-3)
    assert worst_violation(solution, basis, X, y, "squared", folds) < 1e-3


@pytest.mark.parametrize("loss", LOSSES)
def test_relaxed_fits_solve_their_own_score_equations(loss):
    basis, X, y, folds = problem(loss)
    path = Path(basis, X, y, loss=loss, folds=folds)
    solution = path.solution(path.cross_validate().alpha)
    relaxed, values = path.relax(solution), solution.terms.evaluate(X)
    assert relaxed.converged
    assert not relaxed.separated
    np.testing.assert_array_equal(relaxed.coefficients != 0, solution.coefficients != 0)
    for lane, support in enumerate(solution.coefficients != 0):
        residuals = (y - LOSSES[loss].mean(relaxed.predict(X, lanes=lane)))[folds != lane]
        assert (
            abs(residuals @ values[folds != lane][:, support]).max() / len(residuals) < 1e-3 * solution.alpha
        )
    np.testing.assert_allclose(path.solution(solution.alpha).predict(X), solution.predict(X), atol=1e-3)


@pytest.mark.parametrize("order", [0, 1, 2])
def test_monotone_fits_and_their_relaxations_never_fall(order):
    basis, X, y, _ = problem(order=order, increasing=range(4))
    path = Path(basis, X, y)
    solution = path.solution(path.alpha_max / 1000)
    relaxed, values = path.relax(solution), solution.terms.evaluate(X)
    centred = values - values.mean(axis=0)
    np.testing.assert_allclose(
        relaxed.predict(X), y.mean() + centred @ nnls(centred, y - y.mean())[0], atol=1e-4
    )
    for fit in solution, relaxed:
        for column in range(4):
            assert (fit.predict(np.minimum(X + 0.1 * np.eye(4)[column], 1)) >= fit.predict(X) - 1e-12).all()


def test_a_relaxed_fit_stays_finite_where_a_term_separates_the_outcomes():
    basis, X, y, folds = problem("logistic")
    y[X[:, 3] == 1] = 1
    path = Path(basis, X, y, loss="logistic", folds=folds)
    solution = path.solution(path.alpha_max / 10)
    relaxed = path.relax(solution)
    assert relaxed.separated
    assert relaxed.converged
    assert solution.predict(X).max() < relaxed.predict(X).max() < 10


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_many_rows_give_the_optimum_and_the_same_bits_on_any_number_of_threads(loss):
    basis, X, y, folds = problem(loss, n=40_000, counts=(6, 2))
    X[:, 3] = np.arange(40_000) % 9000 == 7  # too rare for a sample of the rows to see
    y[X[:, 3] == 1] = 1 + 30 * (loss == "squared")
    paths = [Path(basis, X, y, loss=loss, folds=folds, n_jobs=n_jobs) for n_jobs in (1, 3)]
    one, three = (path.solution(path.alpha_max / 3000) for path in paths)
    np.testing.assert_array_equal(one.coefficients, three.coefficients)
    assert worst_violation(one, basis, X, y, loss, folds) < 1e-3


def test_a_solution_pickles_small_and_predicts_as_the_matrix_does():
    basis, X, y, folds = problem(n=3000)
    stored = pickle.dumps(Path(basis, X, y, folds=folds).solution(0.001))
    solution, new = pickle.loads(stored), np.random.default_rng(6).random((130, 4))
    assert len(stored) < X.nbytes / 5
    expected = solution.intercepts + matrix(basis, new)[0] @ dense_coefficients(solution, basis.size).T
    np.testing.assert_allclose(solution.predict(new), expected[:, -1])
    np.testing.assert_allclose(
        solution.predict(new, lanes=folds[:130]), expected[np.arange(130), folds[:130]]
    )
    assert solution.predict(new[:0]).shape == (0,)
    with pytest.raises(InputError, match="missing values"):
        solution.predict(np.full((1, 4), np.nan))


def test_failure_to_converge_is_reported(monkeypatch):
    basis, X, y, folds = problem("logistic")
    path = Path(basis, X, y, loss="logistic", folds=folds)
    monkeypatch.setattr("halengine.hal.descent._MOST_STEPS", 1)
    assert not path.cross_validate().converged
    assert not path.solution(path.alpha_max / 5000).converged


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"loss": "squard"}, "Did you mean 'squared'"),
        ({"loss": "logistic"}, "between 0 and 1"),
        ({"y": np.full(300, np.nan)}, "y must have one finite value"),
        ({"X": np.full((300, 4), 2.0)}, "scaled to"),
        ({"X": np.full((300, 4), np.nan)}, "missing values"),
        ({"X": np.zeros((300, 2))}, "columns"),
        ({"weights": -np.ones(300)}, "negative"),
        ({"folds": np.zeros(300, int)}, "at least two folds"),
        ({"folds": np.arange(300) % 3 - 1}, "counting from 0"),
        ({"penalties": np.zeros(10)}, "positive"),
    ],
)
def test_bad_input_is_refused(change, message):
    basis, X, y, _ = problem()
    with pytest.raises(InputError, match=message):
        Path(basis, **{"X": X, "y": y} | change)


def test_a_basis_too_large_for_memory_is_refused_before_allocation():
    knots = np.linspace(0, 1, 5000)
    basis = Basis([Block((0, 1, 2), (knots, knots, knots))], 1)
    with pytest.raises(InputError, match="Lower max_degree or knots"):
        Path(basis, np.zeros((10, 3)), np.zeros(10))
    with pytest.raises(InputError, match="GB"):
        check_size(50_000, 50_000 * 4525, 10)


@pytest.mark.parametrize(("loss", "crossed"), [("squared", True), ("squared", False), ("logistic", True)])
def test_a_fold_settles_ties_without_its_held_out_outcomes(loss, crossed):
    """With knots as dense as rows, many terms agree on a fold's training rows and differ on the others."""
    basis, X, y, folds = problem(loss, n=150, order=0, counts=(150, 12 if crossed else 150), crossed=crossed)
    alphas, held = np.geomspace(0.3, 0.01, 12), folds == 0
    predictions = []
    for outcomes in y, np.where(held, 1 - y, y):
        path = Path(basis, X, outcomes, loss=loss, folds=folds)
        predictions.append([path.solution(alpha).predict(X[held], lanes=0) for alpha in alphas][-1])
    np.testing.assert_allclose(*predictions, atol=5e-3)


def test_a_basis_that_would_take_hours_is_refused():
    X = np.random.default_rng(7).random((110_000, 3))
    with pytest.raises(InputError, match="knot_rule='quantile'"):
        Path(Basis([Block((0, 1, 2), tuple(X.T), crossed=False)], 0), X, X[:, 0])
