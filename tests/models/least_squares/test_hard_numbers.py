"""Ordinary numbers and weights that break other libraries, and input that must be refused."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from oracles import Answer, assert_fit, easy_problem, random_weights, svd_least_squares

from fastlin import LinearRegression, RankWarning, Ridge, chunks, lstsq

pytestmark = pytest.mark.numerical
every_solver = pytest.mark.parametrize("solver", ["auto", "cholesky", "qr"])
rank_solvers = pytest.mark.parametrize("solver", ["auto", "qr"])
collinear = pytest.mark.filterwarnings("ignore::fastlin.RankWarning")


@pytest.fixture(params=[200, 100_000], ids=["short", "long"])
def data(request):
    X = np.random.default_rng(0).normal(size=(request.param, 2))
    return X, X @ [2.0, -3.0] + 5


@pytest.fixture
def noisy(data):
    X, y = data
    return X, y + np.random.default_rng(2).normal(size=len(y))


def assert_line(model, intercept, *slopes):
    found = [model.intercept_, *model.coef_]
    np.testing.assert_allclose(found, [intercept, *slopes], rtol=1e-10, atol=1e-12)


@every_solver
@pytest.mark.parametrize("units", [[1e4, 1e-4], 1e200, 1e-200, [1e200, 1e-200]], ids=str)
def test_slopes_follow_the_units(noisy, fit, units, solver):
    X, y = noisy
    expected, model = svd_least_squares(X, y), fit(LinearRegression(solver=solver), X * units, y)
    np.testing.assert_allclose(model.coef_ * units, expected.coef, rtol=1e-11)
    predicted = X @ expected.coef + expected.intercept
    np.testing.assert_allclose(model.predict(X * units), predicted, atol=1e-10)


@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_extreme_units_of_the_target_and_through_lstsq(data, unit):
    X, y = data
    np.testing.assert_allclose(LinearRegression().fit(X, y * unit).coef_ / unit, [2, -3], 1e-12)
    np.testing.assert_allclose(lstsq(X * unit, y - 5)[0] * unit, [2, -3], rtol=1e-12)


def test_rows_far_larger_than_the_first_ones(noisy, fit):
    X, y = noisy
    for values in (X, y):
        values[: len(y) * 3 // 4] *= 1e-170
    assert_fit(fit(LinearRegression(), X, y), svd_least_squares(X, y))


@every_solver
def test_timestamps(data, fit, solver):
    t = 1.7e9 + np.arange(len(data[0]))
    model = fit(LinearRegression(solver=solver), t[:, None], 0.5 * (t - 1.7e9) + 3)
    assert_line(model, 3 - 0.85e9, 0.5)


def test_timestamps_through_lstsq(data):
    t = 1.7e9 + np.arange(len(data[0]))
    x = lstsq(np.column_stack([np.ones_like(t), t]), 0.5 * (t - 1.7e9) + 3)[0]
    np.testing.assert_allclose(x, [3 - 0.85e9, 0.5], rtol=1e-12)


def test_float32_is_summed_in_more_than_float32(fit):
    X = np.random.default_rng(0).integers(5000, 6001, (1_000_000, 2)).astype(np.float32)
    assert_line(fit(LinearRegression(), X, X @ np.float32([2, -3]) + 5), 5, 2, -3)


@pytest.mark.parametrize(
    ("dtype", "low"), [("u1", 155), ("i1", -128), ("u4", 2**32 - 200), ("i8", 2**40), ("u8", 2**63)]
)
def test_integers_at_the_ends_of_their_range(data, dtype, low):
    step = 2**11 if dtype == "u8" else 1  # the spacing of floats there
    small = np.random.default_rng(0).integers(0, 100, data[0].shape)
    X = small.astype(dtype) * step + np.array(low, dtype)
    assert_line(LinearRegression().fit(X, small @ [2, -3]), low / step, 2 / step, -3 / step)


@collinear
@rank_solvers
@pytest.mark.parametrize("weighted", [False, True])
def test_a_constant_column_gets_zero(noisy, fit, weighted, solver):
    X, y = noisy
    weights = random_weights(len(y)) if weighted else None
    model = fit(LinearRegression(solver=solver), np.insert(X, 2, 0.1, axis=1), y, weights)
    coef, intercept, rss = svd_least_squares(X, y, weights)
    assert_fit(model, Answer([*coef, 0], intercept, rss))
    assert model.rank_ == 2


@rank_solvers
@pytest.mark.parametrize("model", [LinearRegression(), Ridge(alpha=0)], ids=["plain", "ridge"])
def test_a_repeated_column_shares_its_slope_and_is_named(data, model, solver):
    X, y = data
    frame = pd.DataFrame(X[:, [0, 0, 1]], columns=["metres", "twin", "other"])
    with pytest.warns(RankWarning, match=r"metres.*twin") as caught:
        model.set_params(solver=solver).fit(frame, y)
    assert "other'" not in str(caught[0].message)
    assert_line(model, 5, 1, 1, -3)


@collinear
@rank_solvers
def test_a_column_that_is_a_rounded_sum_of_others(noisy, fit, solver):
    X, y = noisy
    X = np.column_stack([X, X @ [0.1, 0.7]])
    model = fit(LinearRegression(solver=solver), X, y)
    assert model.rank_ == 2
    assert_fit(model, svd_least_squares(X, y))


@collinear
@rank_solvers
def test_five_rows_of_twelve_columns(fit, solver):
    X, y = easy_problem(5, 12)
    model = fit(LinearRegression(solver=solver), X + 1000, y)
    assert model.rank_ == 4
    assert_fit(model, svd_least_squares(X + 1000, y), tolerance=1e-9)


@collinear
def test_one_row_is_its_own_mean():
    assert_line(LinearRegression().fit([[1.0, 2.0]], [7.0]), 7, 0, 0)


def assert_refused(call, pattern, X, y):
    """The call raises, and the model goes on as if it had never been made."""
    model = LinearRegression().fit(X[:50], y[:50])
    with pytest.raises((ValueError, TypeError), match=pattern):
        call(model)
    assert_fit(model, svd_least_squares(X[:50], y[:50]))
    assert_fit(model.partial_fit(X[50:99], y[50:99]), svd_least_squares(X[:99], y[:99]))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(
    ("place", "name"), [(0, r"column \D*1\b"), (1, r"\by\b|target"), (2, "weight")]
)
def test_a_value_that_is_not_finite_is_located(noisy, place, name, value, method):
    bad, row = [*map(np.copy, noisy), np.ones(len(noisy[1]))], len(noisy[1]) - 3
    bad[place][(row, 1) if place == 0 else row] = value
    pattern = rf"(?is)(?=.*row {row:,}\b|.*row {row}\b)(?=.*({name}))"
    assert_refused(lambda model: getattr(model, method)(*bad), pattern, *noisy)


def test_a_gap_in_a_late_chunk_or_at_prediction(noisy):
    X, y = noisy
    late = X[:20].copy()
    late[17, 1] = np.nan
    source = chunks(lambda: iter([(X, y), (X, y), (late, y[:20])]))
    assert_refused(lambda model: model.fit(source), r"(?i)row [\d,]*17\b", X, y)
    assert_refused(lambda model: model.predict(late), r"(?i)row 17\b", X, y)


def test_masked_entries_are_missing(noisy):
    X, y = noisy
    hidden = X.copy()
    hidden[123, 0] = -9999
    masked = np.ma.masked_equal(hidden, -9999)
    assert_refused(lambda model: model.fit(masked, y), r"(?i)row 123\b", X, y)
    assert_refused(lambda _: lstsq(masked, y), r"(?i)row 123\b", X, y)
    assert_fit(LinearRegression().fit(np.ma.masked_array(X), y), svd_least_squares(X, y))


@every_solver
def test_rows_of_weight_zero_do_not_exist(noisy, fit, solver):
    X, y = noisy
    weights, absent = np.ones(len(y)), len(y) * 3 // 10  # more than the whole first chunk
    X[:absent], y[:absent], weights[:absent] = 1e200, 1e200, 0
    model = fit(LinearRegression(solver=solver), X, y, weights)
    assert_fit(model, svd_least_squares(X[absent:], y[absent:]))
    assert model.n_obs_ == len(y) - absent


@every_solver
@pytest.mark.parametrize("weight", [1e-300, 1e-12, 1e300])
def test_the_scale_of_the_weights_does_not_matter(noisy, fit, weight, solver):
    X, y = noisy
    expected = svd_least_squares(X, y)
    model = fit(LinearRegression(solver=solver), X, y, np.full(len(y), weight))
    assert_line(model, expected.intercept, *expected.coef)


@pytest.mark.parametrize("alpha", [0, 30])
def test_whole_weights_repeat_rows(noisy, alpha):
    X, y = noisy
    counts = np.random.default_rng(1).integers(0, 4, len(y))
    expected = svd_least_squares(X.repeat(counts, axis=0), y.repeat(counts), alpha=alpha)
    assert_fit(Ridge(alpha=alpha).fit(X, y, counts), expected)


REFUSALS = {
    "negative weight": (lambda m, X, y: m.fit(X, y, np.r_[y[1:] ** 2, -1]), "sample_weight"),
    "zero weights": (lambda m, X, y: m.fit(X, y, 0 * y), "sample_weight"),
    "short weights": (lambda m, X, y: m.fit(X, y, np.ones(3)), "sample_weight"),
    "short y": (lambda m, X, y: m.fit(X, y[1:]), "199"),
    "no y": (lambda m, X, y: m.fit(X), r"\by\b"),
    "flat X": (lambda m, X, y: m.fit(y, y), r"(?i)reshape"),
    "cube": (lambda m, X, y: m.fit(X[:, :, None], y), r"(?i)dim|2-?D|shape"),
    "no rows": (lambda m, X, y: m.fit(X[:0], y[:0]), r"row|sample"),
    "no chunks": (lambda m, X, y: m.fit(chunks(lambda: iter([]))), r"row|sample"),
    "sparse": (lambda m, X, y: m.fit(scipy.sparse.csr_array(X), y), r"(?i)sparse"),
    "complex": (lambda m, X, y: m.fit(X + 1j, y), r"(?i)complex"),
    "too wide": (lambda m, X, y: m.fit(np.broadcast_to(1.0, (200, 10**6)), y), "memory"),
    "narrower chunk": (lambda m, X, y: m.partial_fit(X[:, :1], y), r"column|feature"),
    "more targets": (lambda m, X, y: m.partial_fit(X, X), r"target|\by\b"),
    "narrower prediction": (lambda m, X, y: m.predict(X[:, :1]), r"column|feature"),
    "unknown solver": (lambda _, X, y: LinearRegression(solver="magic").fit(X, y), "solver"),
    "no threads": (lambda _, X, y: LinearRegression(n_jobs=0).fit(X, y), "n_jobs"),
    "negative penalty": (lambda _, X, y: Ridge(alpha=-1).fit(X, y), "alpha"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_bad_input_is_named_and_changes_nothing(case):
    (call, pattern), (X, y) = REFUSALS[case], easy_problem(200, 2)
    assert_refused(lambda model: call(model, X, y), pattern, X, y)
