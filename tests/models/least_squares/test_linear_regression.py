"""`LinearRegression` and `Ridge` on easy data of every form, against the SVD and scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
from oracles import assert_fit, easy_problem, peak_bytes, random_weights, split, svd_least_squares
from sklearn import linear_model

import fastlin
from fastlin import LinearRegression, Ridge

pytestmark = pytest.mark.numerical
every_solver = pytest.mark.parametrize("solver", ["auto", "cholesky", "qr"])
# Short problems take the double-double tile and long ones the fast tile.
short_and_long = pytest.mark.parametrize("n_rows", [211, 100_003])


@every_solver
@short_and_long
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", [0.0, 25.0])
def test_every_interface_gives_the_svds_answer(fit, alpha, intercept, weighted, n_rows, solver):
    X, y = easy_problem(n_rows, 3)
    weights = random_weights(n_rows) if weighted else None
    model = Ridge(alpha=alpha) if alpha else LinearRegression()
    model = fit(model.set_params(fit_intercept=intercept, solver=solver), X, y, weights)
    assert_fit(model, svd_least_squares(X, y, weights, intercept, alpha))
    assert (model.n_obs_, model.n_dropped_) == (n_rows, 0)


@every_solver
@pytest.mark.parametrize("n_columns", [1, 2, 3, 5, 7, 9, 33, 130])
@pytest.mark.parametrize("order", "CF")
def test_awkward_widths_fit_and_predict(order, n_columns, solver):
    X, y = easy_problem(600_000 // (n_columns + 5) | 1, n_columns)
    X, weights = np.asarray(X, order=order), random_weights(len(X))
    model = LinearRegression(solver=solver).fit(X, y, weights)
    assert_fit(model, svd_least_squares(X, y, weights))
    for rows in (X[:1], X[:7], X[3:52], X):
        expected = rows @ model.coef_ + model.intercept_
        np.testing.assert_allclose(model.predict(rows), expected, atol=1e-12, rtol=0, strict=True)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge"])
@pytest.mark.parametrize("n_targets", [None, 1, 3, 100])
@pytest.mark.parametrize("intercept", [True, False])
def test_attributes_and_predictions_are_scikit_learns(name, n_targets, intercept):
    X, y = easy_problem(5003, 6, n_targets)
    weights = random_weights(len(X))
    ours, theirs = (
        getattr(library, name)(fit_intercept=intercept).fit(X, y, weights)
        for library in (fastlin, linear_model)
    )
    for attribute in {"coef_", "intercept_", "rank_", "singular_"} & set(vars(theirs)):
        found, expected = getattr(ours, attribute), getattr(theirs, attribute)
        np.testing.assert_allclose(found, expected, atol=1e-10, strict=True, err_msg=attribute)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-10, strict=True)
    assert ours.score(X, y, weights) == pytest.approx(theirs.score(X, y, weights), abs=1e-12)


def test_ridge_takes_a_penalty_for_each_target():
    (X, y), alpha = easy_problem(80, 4, 3), np.array([0.1, 10, 1000])
    expected = linear_model.Ridge(alpha).fit(X, y).coef_
    np.testing.assert_allclose(Ridge(alpha=alpha).fit(X, y).coef_, expected, rtol=1e-10)


def test_ridge_with_more_columns_than_rows(fit):
    X, y = easy_problem(9, 40)
    assert_fit(fit(Ridge(alpha=0.5), X, y), svd_least_squares(X, y, alpha=0.5))


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "every other row": lambda v: np.repeat(v, 2, axis=0)[::2],
    "every other column": lambda v: np.repeat(v, 2, axis=-1)[..., ::2],
    "reversed": lambda v: np.flip(np.flip(v).copy()),
    "read-only": read_only,
    "unaligned": unaligned,
}
DTYPES = ["f2", "f4", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?", ">f8", ">i4", "O"]
FORMS = [(dtype, layout) for dtype in ("f8", "f4", "i4") for layout in LAYOUTS]
FORMS += [(dtype, layout) for dtype in DTYPES for layout in ("C", "Fortran")]


@pytest.mark.parametrize("n_rows", [211, 30_011])
@pytest.mark.parametrize(("dtype", "layout"), sorted(set(FORMS)))
def test_any_dtype_and_layout_acts_as_float64(dtype, layout, n_rows):
    X, y = easy_problem(n_rows, 9)
    data = [np.abs(3 * X), np.abs(y), random_weights(n_rows) + 1]
    X, y, weights = (LAYOUTS[layout](v.astype(dtype)) for v in data)
    if dtype == "?":
        X = LAYOUTS[layout](data[0] > 2)
    expected = svd_least_squares(X, y, weights)
    for solver in ("auto", "qr"):
        model = LinearRegression(solver=solver).fit(X, y, weights)
        assert_fit(model, expected)
    predicted = X.astype(float) @ expected.coef + expected.intercept
    tolerance = 1e-5 if dtype in ("f2", "f4") else 1e-10
    np.testing.assert_allclose(model.predict(X), predicted, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("form", ["C", "Fortran", "strided", "float32", "int32", "memory map"])
def test_x_is_never_copied(form, tmp_path):
    X = np.random.default_rng(0).integers(-99, 99, (150_000, 100), dtype=np.int32)
    X = X.astype(form if form.endswith("32") else float, order="F" if form == "Fortran" else "C")
    if form == "strided":
        X = X[::-1, 1:]
    elif form == "memory map":
        np.save(tmp_path / "X.npy", X)
        X = np.load(tmp_path / "X.npy", mmap_mode="r")
    y, weights = 2.0 * X[:, 0] + np.cos(X[:, 1] * 1.0), random_weights(len(X))
    model = LinearRegression(n_jobs=2)
    assert peak_bytes(lambda: model.fit(X, y, weights).predict(X)) < X.nbytes / 4
    assert peak_bytes(lambda: fastlin.lstsq(X, y, solver="qr", n_jobs=2)) < X.nbytes / 4
    assert model.coef_[0] == pytest.approx(2, abs=1e-3)


@every_solver
def test_partial_fit_takes_chunks_of_any_size_and_can_be_read_between_them(solver):
    X, y = easy_problem(70_000, 4, 2)
    model, top = LinearRegression(solver=solver), 0
    for size in (0, 1, 1, 0, 30, 1, 60_000, 2, 9965):
        model.partial_fit(X[top : top + size], y[top : top + size])
        top += size
        if top > 5:
            assert_fit(model, svd_least_squares(X[:top], y[:top]))
            assert model.n_obs_ == top


@pytest.mark.filterwarnings("error::fastlin.RankWarning")
def test_partial_fit_neither_solves_early_nor_keeps_the_callers_buffer():
    X, y = easy_problem(40, 3)
    model, row, target = LinearRegression(), np.empty((1, 3)), np.empty(1)
    for row[0], target[0] in zip(X, y, strict=True):
        model.partial_fit(row, target)
    assert_fit(model, svd_least_squares(X, y))


def test_partial_fit_continues_a_fit_or_a_pickle_and_fit_starts_afresh():
    X, y = easy_problem(90, 3)
    model = LinearRegression().fit(X[:30], y[:30]).partial_fit(X[30:50], y[30:50])
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[50:], y[50:])
    assert_fit(model, svd_least_squares(X, y))
    assert_fit(model.fit(X[:20, :2], y[:20]), svd_least_squares(X[:20, :2], y[:20]))


@every_solver
def test_merge_changes_neither_part_even_if_they_lie_far_apart(solver):
    X, y = easy_problem(400, 3)
    X[200:] += 20
    halves = list(split(200, X, y))
    a, b = (LinearRegression(solver=solver).fit(*half) for half in halves)
    both = a.merge(b)
    assert_fit(both, svd_least_squares(X, y))
    both.partial_fit(X, -y)
    for model, half in zip((a, b), halves, strict=True):
        assert_fit(model.partial_fit(X[:0], y[:0]), svd_least_squares(*half))


@pytest.mark.parametrize(("n_columns", "n_targets"), [(4, None), (3, 2)])
def test_merge_refuses_other_shapes(n_columns, n_targets):
    model = LinearRegression().fit(*easy_problem(20, 3))
    with pytest.raises(ValueError, match=r"column|feature|target"):
        model.merge(LinearRegression().fit(*easy_problem(20, n_columns, n_targets)))


def test_an_iterator_is_enough_for_one_fit_and_then_says_it_is_spent():
    X, y = easy_problem(100, 3)
    source = fastlin.chunks(iter([(X[:0], y[:0]), *split(33, X, y)]))
    assert_fit(LinearRegression().fit(source), svd_least_squares(X, y))
    with pytest.raises(ValueError, match=r"chunks\("):
        LinearRegression().fit(source)


def test_chunks_may_reuse_one_buffer():
    X, y = easy_problem(200_000, 3)

    def refill():
        rows, targets = np.empty((500, 3)), np.empty(500)
        for rows[:], targets[:] in split(500, X, y):
            yield rows, targets

    assert_fit(LinearRegression().fit(fastlin.chunks(refill)), svd_least_squares(X, y))


def test_a_source_is_predicted_and_scored_like_its_arrays():
    X, y = easy_problem(1000, 3)
    model, source = LinearRegression().fit(X, y), fastlin.chunks(lambda: split(300, X, y))
    expected = X @ model.coef_ + model.intercept_
    np.testing.assert_allclose(model.predict(source), expected, atol=1e-12)
    np.testing.assert_allclose(np.hstack(list(model.predict_chunks(source))), expected, atol=1e-12)
    assert model.score(source) == pytest.approx(1 - np.var(y - expected) / np.var(y), abs=1e-12)


def test_real_flights(flights_file):
    features = ["dep_delay", "distance", "air_time", "hour"]
    table = pd.read_csv(flights_file, usecols=[*features, "arr_delay"]).dropna()
    source = fastlin.scan(flights_file, target="arr_delay", features=features, missing="drop")
    model = LinearRegression().fit(source)
    assert_fit(model, svd_least_squares(table[features], table["arr_delay"]))
    assert (model.n_obs_, model.n_dropped_) == (327_346, 9430)
    assert list(model.terms_) == features


def test_named_targets_in_another_order_are_refused():
    X = np.random.default_rng(0).normal(size=(20, 2))
    Y = pd.DataFrame({"u": X[:, 0], "v": X[:, 1]})
    model = fastlin.LinearRegression().partial_fit(X, Y)
    for call in model.partial_fit, model.score:
        with pytest.raises(ValueError, match="same order"):
            call(X, Y[["v", "u"]])


def test_names_first_seen_in_a_later_chunk_are_matched_from_then_on():
    X = np.random.default_rng(0).normal(size=(20, 2))
    frame, y = pd.DataFrame(X, columns=["a", "b"]), X @ [2.0, -3.0]
    model = fastlin.LinearRegression().partial_fit(X, y).partial_fit(frame, y)
    np.testing.assert_allclose(model.partial_fit(frame[["b", "a"]], y).coef_, [2, -3])


def test_a_stray_word_in_an_array_of_objects_is_an_error_not_a_category():
    X = np.random.default_rng(0).normal(size=(20, 2)).astype(object)
    X[7, 1] = "n.a."
    with pytest.raises(ValueError, match=r"x1.*n\.a\."):
        fastlin.LinearRegression().fit(X, np.ones(20))


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("alpha", [0.0, 3.0])
@pytest.mark.filterwarnings("ignore::fastlin.RankWarning")
def test_wide_data_solved_among_the_rows_is_the_model_of_its_moments(alpha, fit_intercept):
    rng = np.random.default_rng(0)
    X, y = 1000 + rng.normal(size=(60, 150)), rng.normal(size=(60, 2))
    w = rng.integers(0, 3, size=60)
    direct, streamed = (Ridge(alpha, fit_intercept=fit_intercept) for _ in range(2))
    direct.fit(X[:40], y[:40], w[:40])
    streamed.partial_fit(X[:40], y[:40], w[:40])
    for name in "coef_", "intercept_", "rank_", "rss_":
        np.testing.assert_allclose(getattr(direct, name), getattr(streamed, name), 1e-9, 1e-11)
    np.testing.assert_allclose(direct.predict(X), streamed.predict(X), atol=1e-10)
    X[:40] = np.nan  # the model must not depend on the caller's array any more
    for model in direct, streamed:
        model.partial_fit(X[40:], y[40:], w[40:])
    np.testing.assert_allclose(direct.coef_, streamed.coef_, atol=1e-11)
