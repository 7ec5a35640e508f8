"""Default settings give the digits that the data allow, at any size and through any interface."""

import json
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from oracles import (
    conditioned_problem,
    digits,
    easy_problem,
    exact_least_squares,
    random_weights,
    split,
)

from fastlin import LinearRegression, Ridge, lstsq

pytestmark = [pytest.mark.numerical, pytest.mark.filterwarnings("error::fastlin.RankWarning")]

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{k}" for k in range(1, 6)]

# Copies of a small problem have its solution, and are many enough to reach the fast tile.
COPIES = 1000


@pytest.fixture(params=NIST)
def nist(request, reference_data):
    folder = reference_data / "nist"
    certified = json.loads((folder / "certified.json").read_text())[request.param]
    table = np.loadtxt(folder / f"{request.param}.csv", delimiter=",", skiprows=1)
    X, degree = table[:, 1:], certified["degree"]
    if degree is not None:
        X = np.column_stack([X[:, 0] ** k for k in range(1, degree + 1)])
    return X, table[:, 0], certified


def assert_near_ceiling(coef, certified):
    pairs = zip(coef, certified["coef"], strict=True)
    error = max(abs(Fraction(found) / Fraction(true) - 1) for found, true in pairs)
    assert -np.log10(max(float(error), 1e-15)) >= certified["ceiling_digits"] - 0.5


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


@pytest.mark.parametrize("copies", [1, 3000])
def test_nist_through_lstsq(nist, copies):
    X, y, certified = nist
    a = with_ones(X) if certified["intercept"] else X
    x, _, rank, _ = lstsq(np.tile(a, (copies, 1)), np.tile(y, copies))
    assert rank == a.shape[1]
    if copies == 1:
        assert_near_ceiling(x, certified)
    assert digits(x, exact_least_squares(a, y, intercept=False).coef) >= 10


def test_nist_five_rows_at_a_time(nist, fit):
    X, y, certified = nist
    model = fit(LinearRegression(fit_intercept=certified["intercept"]), X, y, size=5)
    constant = [model.intercept_] if certified["intercept"] else []
    assert_near_ceiling([*constant, *model.coef_], certified)


def test_nist_by_qr_keeps_six_digits(nist):
    X, y, certified = nist
    model = LinearRegression(fit_intercept=certified["intercept"], solver="qr").fit(X, y)
    assert digits(model.coef_, np.array(certified["coef"], float)[-X.shape[1] :]) >= 6


@cache
def hard_problem(condition, residual, twist):
    """X, y, weights, which of their rows make up the long problem, and its answer."""
    X, y = conditioned_problem(condition, residual)
    n, p = X.shape
    weights, rows = None, np.tile(np.arange(n), COPIES)
    if twist == "weights":
        weights = random_weights(n)
        X, y = conditioned_problem(condition, residual, weights=weights)
    elif twist == "offsets":
        X, y = X + 100.0 * np.arange(1, p + 1), y - 1e3
    elif twist == "units":
        X = X * np.geomspace(1e-6, 1e6, p)
    elif twist == "sorted":  # each stretch holds only a few distinct rows
        rows = rows[np.argsort(y[rows])]
    elif twist in ("easy rows first", "easy rows last"):
        # Too faint to improve the condition, but any sample of them looks harmless.
        faint_X, faint_y = (v / condition for v in conditioned_problem(1, 1, seed=1))
        X, y = np.vstack([X, faint_X]), np.append(y, faint_y)
        rows = np.append(rows + n, rows)[:: 1 if twist == "easy rows first" else -1]
    elif twist == "rare loud rows":  # these alone cause the condition, and a sample misses them
        X, y = np.vstack([X, np.full(p, condition * 10)]), np.append(y, condition * 70)
        X[:n], y[:n] = conditioned_problem(1, residual)
        rows = np.insert(rows, [54_321, 100_003], n)
    counts = np.bincount(rows)
    total = counts if weights is None else [Fraction(w) * COPIES for w in weights]
    return X, y, weights, rows, exact_least_squares(X, y, total)


def assert_ten_digits(coef, intercept, rss, exact):
    assert digits(coef, exact.coef) >= 10
    assert digits([intercept, *coef], [exact.intercept, *exact.coef]) >= 10
    assert digits(rss, exact.rss) >= 10


TWISTS = ["offsets", "units", "sorted", "easy rows first", "easy rows last", "rare loud rows"]
HARD = [(c, r, "plain") for c in (1, 30, 1e2, 1e3, 1e4, 1e6, 1e9) for r in (1e-8, 1e-3, 1, 100)]
HARD += [(c, r, twist) for c, r in [(1e3, 1), (1e9, 1e-6), (1e9, 1)] for twist in TWISTS]
WEIGHTED = [(c, r, "weights") for c in (10, 1e3, 1e9) for r in (1e-6, 1)]


@pytest.mark.parametrize(("condition", "residual", "twist"), HARD + WEIGHTED)
def test_ten_digits_from_many_rows(condition, residual, twist, fit):
    X, y, weights, rows, exact = hard_problem(condition, residual, twist)
    model = fit(LinearRegression(), X[rows], y[rows], None if weights is None else weights[rows])
    assert_ten_digits(model.coef_, model.intercept_, model.rss_, exact)


@pytest.mark.parametrize(("condition", "residual", "twist"), HARD)
def test_ten_digits_from_many_rows_through_lstsq(condition, residual, twist):
    X, y, _, rows, exact = hard_problem(condition, residual, twist)
    x, rss, rank, _ = lstsq(with_ones(X)[rows], y[rows])
    assert rank == len(x)
    assert_ten_digits(x[1:], x[0], rss, exact)


@pytest.mark.parametrize("n_rows", [12, 151])
@pytest.mark.parametrize("condition", [1e2, 1e5, 1e9])
def test_ten_digits_from_few_rows(n_rows, condition, fit):
    X, y = conditioned_problem(condition, 1, n_rows)
    model = fit(LinearRegression(), X, y)
    assert_ten_digits(model.coef_, model.intercept_, model.rss_, exact_least_squares(X, y))


@pytest.mark.parametrize("alpha", [1e-12, 1e-6, 1.0])
def test_ten_digits_under_a_small_penalty(alpha, fit):
    X, y, _, rows, _ = hard_problem(1e9, 1, "plain")
    model = fit(Ridge(alpha=alpha), X[rows], y[rows])
    exact = exact_least_squares(X, y, np.bincount(rows), alpha=alpha)
    assert_ten_digits(model.coef_, model.intercept_, model.rss_, exact)


@pytest.mark.parametrize("copies", [1, COPIES])
@pytest.mark.parametrize("noise", [1e-2, 1e-3, 1e-4, 1e-6, 1e-8])
def test_residual_sum_of_a_close_fit(noise, copies, fit):
    X, y = conditioned_problem(1, noise)
    X, y = X + 3, np.column_stack([y + 5, np.cos(y)])  # a loose target must not hide a close one
    model = fit(LinearRegression(), np.tile(X, (copies, 1)), np.tile(y, (copies, 1)))
    expected = [copies * exact_least_squares(X, target).rss for target in y.T]
    np.testing.assert_allclose(model.rss_, expected, rtol=1e-10)


@pytest.mark.parametrize("solver", ["auto", "cholesky", "qr"])
def test_a_perfect_fit_has_no_negative_residual_sum(solver):
    X, _ = easy_problem(100_000, 5)
    y = X @ np.arange(1.0, 6)
    bound = 1e-14 if solver == "cholesky" else 1e-26
    assert 0 <= LinearRegression(solver=solver).fit(X, y).rss_ <= bound * (y @ y)


@pytest.mark.parametrize("copies", [1, COPIES])
def test_forced_cholesky_refuses_where_it_has_no_digit(copies):
    X, y = conditioned_problem(1e9, 1)
    X, y = np.tile(X, (copies, 1)), np.tile(y, copies)
    with pytest.raises(ValueError, match="solver"):
        lstsq(X, y, solver="cholesky")
    with pytest.raises(ValueError, match="solver"):
        LinearRegression(solver="cholesky").fit(X, y)


def test_forced_qr_does_not_square_the_condition(fit):
    X, y, _, rows, exact = hard_problem(1e6, 1e-8, "plain")
    assert digits(fit(LinearRegression(solver="qr"), X[rows], y[rows]).coef_, exact.coef) >= 8


@pytest.mark.parametrize(
    ("solver", "condition"), [("auto", 1), ("auto", 1e8), ("cholesky", 1), ("qr", 1e8)]
)
@pytest.mark.parametrize(("n_rows", "n_columns"), [(400_003, 7), (20_011, 130)])
def test_the_same_bits_for_any_n_jobs(solver, condition, n_rows, n_columns):
    X, y = conditioned_problem(condition, 1, n_rows, n_columns)
    weights = random_weights(n_rows)

    def bits(n_jobs):
        model = LinearRegression(solver=solver, n_jobs=n_jobs).fit(X, y, weights)
        results = [model.coef_, model.intercept_, model.rss_, model.predict(X)]
        for chunk in split(n_rows // 2, X, y):
            model.partial_fit(*chunk)
        results += [model.coef_, *lstsq(X, y, solver=solver, n_jobs=n_jobs)]
        return [np.asarray(result).tobytes() for result in results]

    expected = bits(1)
    for n_jobs in (2, 5, -1, None):
        assert bits(n_jobs) == expected


@pytest.mark.parametrize("residual", [1e6, 1e9])
def test_partial_fit_keeps_its_digits_under_a_residual_that_dwarfs_the_fit(residual):
    rng = np.random.default_rng(0)
    X = rng.integers(-1000, 1000, size=(20_000, 4)) / 7
    X[:, 1] = X[:, 0] + 0.03 * X[:, 1]
    noise = np.round(rng.normal(size=len(X)) * residual * 100)
    y = np.round(X @ [1.0, 2.0, 3.0, 4.0])
    model = LinearRegression()
    for sign in 1, -1:  # the noise cancels exactly, but in neither chunk alone
        model.partial_fit(X, y + sign * noise)
    design = np.column_stack([np.ones(len(X)), X])
    np.testing.assert_allclose(model.coef_, np.linalg.lstsq(design, y)[0][1:], rtol=1e-10)


@pytest.mark.parametrize("offset", [0.0, 1000.0])
def test_a_perfect_fit_of_many_rows_keeps_all_its_digits(offset):
    X = np.random.default_rng(0).integers(-999, 999, size=(100_000, 9)) + offset
    coef = np.arange(1.0, 10.0)
    model = LinearRegression().fit(X, X @ coef + 5)
    np.testing.assert_allclose(model.coef_, coef, rtol=1e-15)
    assert model.intercept_ == pytest.approx(5, abs=1e-11)
    assert 0 <= model.rss_ < 1e-26 * np.sum((X @ coef) ** 2)
