"""A few weak directions, rare levels and several categories keep ten digits in float64 sums."""

from fractions import Fraction
from functools import cache
from operator import mul

import numpy as np
import pandas as pd
import pytest
from oracles import digits, easy_problem, exact_least_squares, random_weights, svd_least_squares

from fastlin import LinearRegression, Ridge, cross_validate, lstsq
from fastlin.moments.summing import Summing

pytestmark = pytest.mark.numerical

COPIES = 800
ignore_rank = pytest.mark.filterwarnings("ignore::fastlin.RankWarning")


@pytest.fixture
def exact_rows(monkeypatch):
    """The sizes of the blocks that are summed in double-double."""
    sizes, exact = [], Summing.exact
    monkeypatch.setattr(Summing, "exact", lambda own: sizes.append(own.block.n_rows) or exact(own))
    return sizes


@cache
def weak_problem(depths, residual, weighted=False, offset=0.0):
    """Twenty columns whose weak directions involve them all, and a residual orthogonal to them."""
    rng, n, p = np.random.default_rng(0), 151, 20
    weights = random_weights(n) if weighted else np.ones(n)
    roots = np.sqrt(weights)[:, None]
    u = np.linalg.qr(np.hstack([roots, rng.normal(size=(n, p + 1))]))[0][:, 1:] * n**0.5 / roots
    strengths = np.append(np.ones(p - len(depths)), depths)
    X = (u[:, :-1] * strengths) @ np.linalg.qr(rng.normal(size=(p, p)))[0] + offset
    y = X @ rng.uniform(1, 2, p) + residual * u[:, -1]
    weights = weights if weighted else None
    return X, y, weights, exact_least_squares(X, y, weights)


def copies(*arrays):
    return [None if a is None else a[np.tile(np.arange(len(a)), COPIES)] for a in arrays]


@pytest.mark.parametrize("residual", [1e-7, 1.0])
@pytest.mark.parametrize("depths", [(1e-3,), (1e-6,), (1e-9,), (1e-4, 1e-8)])
def test_weak_directions_keep_ten_digits(depths, residual, fit):
    X, y, _, exact = weak_problem(depths, residual)
    model = fit(LinearRegression(), *copies(X, y))
    assert digits(model.coef_, exact.coef) >= 10
    assert digits(model.rss_, COPIES * exact.rss) >= 10


@pytest.mark.parametrize(("weighted", "offset"), [(False, 0.0), (True, 0.0), (False, 1000.0)])
def test_a_weak_direction_needs_no_exact_sums(weighted, offset, exact_rows):
    X, y, weights, exact = weak_problem((1e-3,), 1e-6, weighted, offset)
    model = LinearRegression().fit(*copies(X, y, weights))
    assert not exact_rows
    assert digits(model.coef_, exact.coef) >= 11
    assert digits(model.rss_, COPIES * exact.rss) >= 10


@ignore_rank
def test_only_the_rows_of_a_rare_level_are_summed_exactly(exact_rows):
    rng, n = np.random.default_rng(0), 200_000
    level = np.sort(rng.integers(12, size=n))
    level[[1001, 77_777, 150_003]] = 12
    X = np.column_stack([rng.normal(size=(n, 5)), np.eye(13)[level]])
    y = X @ rng.normal(size=18) + rng.normal(size=n)
    model = LinearRegression().fit(X, y)
    assert (sum(exact_rows), model.rank_, model.n_obs_) == (3, 17, n)
    np.testing.assert_allclose(model.coef_, svd_least_squares(X, y).coef, atol=1e-10)


@pytest.mark.parametrize("size", [1e-200, 1e-30, 1e30, 1e200])
def test_a_column_that_the_sample_sees_as_zero_keeps_its_values(size):
    X, y = easy_problem(100_000, 8)
    rare = np.zeros(len(X))
    rare[[5, 50_001]] = 1.0, -2.0
    expected = svd_least_squares(np.column_stack([X, rare]), y + 1e4 * rare).coef
    found = LinearRegression().fit(np.column_stack([X, rare * size]), y + 1e4 * rare).coef_
    np.testing.assert_allclose(found * np.append(np.ones(8), size), expected, rtol=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
def test_several_categories_need_no_exact_sums(weighted, exact_rows):
    rng, (X, y) = np.random.default_rng(0), easy_problem(60_000, 12)
    frame = pd.DataFrame(X).add_prefix("x")
    for name, count in ("a", 7), ("b", 20), ("c", 3):
        frame[name] = pd.Categorical(rng.integers(count, size=len(X)))
    weights = random_weights(len(X)) if weighted else None
    model = LinearRegression().fit(frame, y, weights)
    assert not exact_rows
    expected = svd_least_squares(pd.get_dummies(frame, drop_first=True), y, weights)
    np.testing.assert_allclose(model.coef_, expected.coef, atol=1e-11)


def test_a_column_that_is_a_sum_of_effects_is_found_collinear():
    rng, (X, y) = np.random.default_rng(0), easy_problem(60_000, 12)
    a, b = rng.integers(7, size=len(X)), rng.integers(20, size=len(X))
    X[:, 0] = rng.normal(size=7)[a] + rng.normal(size=20)[b]
    frame = pd.DataFrame(X).add_prefix("x").assign(a=pd.Categorical(a), b=pd.Categorical(b))
    with pytest.warns(UserWarning, match="'x0'"):
        assert LinearRegression().fit(frame, y).rank_ == 11 + 6 + 19


@pytest.mark.parametrize("weak", [False, True])
@pytest.mark.parametrize(
    ("n_rows", "n_columns"), [(3000, 118), (3000, 121), (1500, 211), (1300, 530)]
)
def test_wide_blocks_are_right_and_the_same_on_any_threads(n_rows, n_columns, weak):
    X, y = easy_problem(n_rows, n_columns, n_targets=2)
    X = np.cumsum(X, axis=1) + 30 * X[:, :1] if weak else X
    weights = random_weights(n_rows)
    first, *others = (Ridge(n_jobs=n_jobs).fit(X, y, weights).coef_ for n_jobs in (1, 2, 5))
    np.testing.assert_allclose(first, svd_least_squares(X, y, weights, alpha=1.0).coef, atol=1e-7)
    for other in others:
        np.testing.assert_array_equal(first, other)


@pytest.mark.parametrize("scale", [1e-170, 1e-60, 1e60, 1e170])
def test_a_small_problem_of_extreme_size_keeps_its_digits(scale):
    X, y = easy_problem(50, 3)
    expected = exact_least_squares(X, y, intercept=False).coef
    assert digits(lstsq(X * scale, y)[0] * scale, expected) >= 13
    assert digits(lstsq(X, y * scale)[0] / scale, expected) >= 13


@ignore_rank
def test_weighted_rows_with_a_faint_target_keep_their_rank(fit):
    rng, n = np.random.default_rng(0), 120_000
    X, y, weights = rng.normal(size=(n, 12)) + 1, rng.normal(size=n), random_weights(n)
    X[:, 0] = X[:, 1] + X[:, 2]
    model, expected = fit(LinearRegression(), X, y, weights), svd_least_squares(X, y, weights)
    assert model.rank_ == 11
    assert digits([model.intercept_, *model.coef_], [expected.intercept, *expected.coef]) >= 11
    assert digits(model.rss_, expected.rss) >= 12


@pytest.mark.parametrize("outlier", [1e20, 1e30, 9.97e36])
def test_an_outlier_does_not_blur_the_residuals_of_its_neighbours(outlier):
    X, y, *_ = weak_problem((1e-8,), 1e-6)
    X = np.column_stack([X, np.random.default_rng(0).normal(size=len(X))])
    X, y, rows = np.vstack([X, X[0]]), np.append(y, y[0]), np.tile(np.arange(len(y)), COPIES)
    X[-1, -1], rows[[1001, 50_002, 99_003]] = outlier, len(X) - 1
    model, exact = (
        LinearRegression().fit(X[rows], y[rows]),
        exact_least_squares(X, y, np.bincount(rows)),
    )
    assert digits(model.coef_, exact.coef) >= 10
    assert digits(model.rss_, exact.rss) >= 10


@pytest.mark.parametrize("change", [lambda x: x * 1e-170, lambda x: x * 1e-9 - 1e3])
def test_a_fold_far_from_the_others_keeps_its_digits(change):
    X, y = easy_problem(200_000, 8)
    X[:100_000, 0] = change(X[:100_000, 0])
    found = cross_validate(LinearRegression(), X, y, cv=2)["train_squared_error"][1]
    assert digits(found, LinearRegression().fit(X[:100_000], y[:100_000]).rss_ / 100_000) >= 11


def test_a_faint_target_does_not_cost_a_close_one_its_residual_sum(fit):
    X, y, _, exact = weak_problem((), 1e-7)
    X, y = copies(X, y)
    both = np.column_stack([y, np.random.default_rng(0).normal(size=len(y))])
    assert digits(fit(LinearRegression(), X, both).rss_[0], COPIES * exact.rss) >= 10


@pytest.mark.parametrize("residual", [1e-2, 1e-3, 1e-4, 1e-5, 1e-9])
@pytest.mark.parametrize(("weighted", "offset"), [(False, 0.0), (True, 0.0), (False, 1e6)])
def test_targets_that_fit_closely_keep_their_residual_sums(residual, weighted, offset, exact_rows):
    X, close, weights, exact = weak_problem((), residual, weighted, offset)
    loose = close + np.random.default_rng(1).normal(size=len(X))
    model = LinearRegression().fit(*copies(X, np.column_stack([loose, close]), weights))
    assert not exact_rows
    for k, own in enumerate([exact_least_squares(X, loose, weights), exact]):
        assert digits(model.coef_[k], own.coef) >= 12
        assert digits(model.rss_[k], COPIES * own.rss) >= 10


@ignore_rank
def test_a_float32_total_is_collinear_beside_well_separated_columns():
    X, y = easy_problem(200_000, 12)
    X = X.astype(np.float32)
    assert LinearRegression().fit(X, y).rank_ == 12
    assert LinearRegression().fit(np.column_stack([X, X.sum(axis=1)]), y).rank_ == 12


@pytest.mark.parametrize("residual", [1e-3, 1e-6])
@pytest.mark.parametrize("shape", [(3000, 100), (6000, 120), (1200, 250)])
def test_a_close_fit_of_many_columns_keeps_its_digits_without_a_preview(
    shape, residual, exact_rows
):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=shape) + 3, random_weights(shape[0])
    y = X.sum(axis=1) + residual * rng.normal(size=len(X))
    one, two = (LinearRegression(n_jobs=n_jobs).fit(X, y, weights) for n_jobs in (1, 2))
    assert not exact_rows
    assert one.coef_.tobytes() == two.coef_.tobytes()
    assert digits(one.coef_, svd_least_squares(X, y, weights).coef) >= 12
    design = np.column_stack([X, np.ones(len(X))])
    left = [
        float(Fraction(target) - sum(map(mul, map(Fraction, row), coef)))
        for coef in [list(map(Fraction, [*one.coef_, one.intercept_]))]
        for row, target in zip(design.tolist(), y.tolist(), strict=True)
    ]
    assert digits(one.rss_, weights @ np.square(left)) >= 10
