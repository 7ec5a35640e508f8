"""Rank allows for the type that a column was stored in, and for columns of rounding noise."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlin
from fastlin import (
    LinearDiscriminantAnalysis as LDA,
    LinearRegression,
    LogisticRegression,
    QuadraticDiscriminantAnalysis as QDA,
    RankWarning,
    Ridge,
    lstsq,
)
from fastlin.design.layout import Layout
from fastlin.prediction.linear import LinearMap
from fastlin.rows.block import Block, NotFinite

pytestmark = pytest.mark.filterwarnings("error")

CLASSIFIERS = [LDA, QDA, lambda: LogisticRegression(C=np.inf)]


def with_total(dtype, n=600, seed=0):
    """Columns a, b, an unrelated one and a + b, and a noisy target."""
    rng = np.random.default_rng(seed)
    a, b, other = rng.uniform(10, 99, (3, n)).astype(dtype)
    X = np.column_stack([a, b, other, a + b])
    return X, X[:, :3].astype(float) @ [1, 2, 0.5] + rng.normal(0, 5, n)


def with_residue(n=600, seed=0):
    """Two real columns and one that would be 0 but for rounding, and a noisy target."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n))
    return np.column_stack([a, (a + b) - a - b, b]), a - 2 * b + rng.normal(size=n)


def slopes(X, y, intercept=True):
    X = np.asarray(X, float)
    return np.linalg.lstsq(X - intercept * X.mean(axis=0), y)[0]


def shortest(basic):
    """With the fit of these coefficients for the first three columns of `with_total`."""
    return np.linalg.pinv(np.c_[np.eye(3), [1, 1, 0]]) @ basic


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n_outputs", [1, 16])
def test_kernels_read_every_float16_in_place(order, n_outputs):
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    X = np.array(every[np.isfinite(every)].reshape(-1, 16), order=order)
    rule = LinearMap(Layout.plain(16), np.eye(16)[:n_outputs], np.zeros(n_outputs), np.zeros(16))
    assert_array_equal(rule(Block(len(X), [X])), X[:, :n_outputs].astype(float))
    for value in np.inf, -np.inf, np.nan:
        X[7, 0] = value
        with pytest.raises(NotFinite):
            rule(Block(len(X), [X]))


@pytest.mark.parametrize("n", [40, 600, 60_000])
def test_a_rounded_total_is_collinear_with_its_parts(fit, n):
    X, y = with_total("f4", n)
    with pytest.warns(RankWarning, match="columns 'x0', 'x1', 'x3' are"):
        model = fit(LinearRegression(), X, y)
        assert model.rank_ == 3
    assert_allclose(model.coef_, shortest(slopes(X[:, :3], y)), atol=1e-5)
    assert_array_equal(np.isfinite(model.summary().se), [True, False, False, True, False])


@pytest.mark.parametrize("n", [30, 200_000])
@pytest.mark.parametrize("constant", [False, True])
def test_lstsq_allows_for_the_stored_type(n, constant):
    X, y = with_total("f4", n)
    a = np.c_[X, np.ones(n, "f4")] if constant else X
    x, _, rank, _ = lstsq(a, y)
    assert rank == 3 + constant
    assert_allclose(x, np.linalg.lstsq(a.astype(float), y, rcond=1e-6)[0], atol=1e-4)
    assert lstsq(a, y, rcond=1e-12)[2] == lstsq(a.astype(float), y)[2] == a.shape[1]


@pytest.mark.parametrize("dtype", ["f4", "f2", ">f4", "c8"])
def test_wide_and_complex_problems_allow_for_the_stored_type(dtype):
    X, _ = with_total("f2" if dtype == "f2" else "f4", 50)
    a = (X * np.complex64(1 + 2j) if dtype == "c8" else X.T).astype(dtype)
    b, exact = np.cos(np.arange(len(a))), a.astype(complex if dtype == "c8" else float)
    x, _, rank, _ = lstsq(a, b)
    assert rank == 3
    assert_allclose(x, np.linalg.lstsq(exact, b, rcond=1e-3)[0], atol=1e-6)


def test_a_target_made_of_rounded_columns_does_not_vouch_for_them():
    X, _ = with_total("f4")
    for y in X @ np.float32([1, 2, 3, 4]), X.astype(float) @ [1, 2, 3, 4], X[:, 0] + 2 * X[:, 1]:
        assert lstsq(X, y)[2] == 3


def test_many_rounded_shares_add_up_to_the_intercept():
    rng = np.random.default_rng(1)
    counts = rng.uniform(1, 2, (2000, 150)).astype("f4")
    with pytest.warns(RankWarning):
        model = LinearRegression().fit(counts / counts.sum(axis=1)[:, None], rng.normal(size=2000))
    assert model.rank_ == 149
    assert np.isnan(model.summary().se[0])


def test_float64_times_are_dependent_to_their_rounding():
    rng = np.random.default_rng(2)
    start, duration = 1.7e9 + rng.uniform(0, 1e4, 500), rng.uniform(0, 9, 500)
    X, y = np.c_[start, duration, start + duration], 3 * duration + rng.normal(size=500)
    with pytest.warns(RankWarning):
        assert_allclose(LinearRegression().fit(X, y).coef_, [-1, 2, 1], atol=0.05)


def test_precision_lasts_through_files_pickles_and_chunks_of_other_types(tmp_path):
    X, y = with_total("f4")
    with pytest.warns(RankWarning):
        (first := LinearRegression().fit(X[:300], y[:300])).save(tmp_path / "m")
        for model in fastlin.load(tmp_path / "m"), pickle.loads(pickle.dumps(first)):
            model.partial_fit(X[300:].astype(float), y[300:])
            assert_allclose(model.coef_, shortest(slopes(X[:, :3], y)), atol=1e-5)


def test_each_column_of_a_frame_has_its_own_precision():
    X, y = with_total("f4")
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(X, columns=["a", "b", "other", "total"])
    frame["arm"], frame["u"] = rng.choice(["p", "q"], len(X)), rng.normal(size=len(X))
    frame["near_u"] = frame["u"] + 1e-9 * rng.normal(size=len(X))
    with pytest.warns(RankWarning, match="columns 'a', 'b', 'total' are"):
        assert LinearRegression().fit(frame, y).rank_ == 6


def test_a_penalty_below_the_noise_does_not_fit_it():
    X, y = with_total("f4")
    with pytest.warns(RankWarning):
        assert_allclose(Ridge(1e-12).fit(X, y).coef_, shortest(slopes(X[:, :3], y)), atol=1e-5)
    assert_allclose(Ridge().fit(X, y).coef_, Ridge().fit(X.astype(float), y).coef_, atol=1e-12)


def honest_float32(kind, rng, n):
    u, v = rng.normal(size=(2, n))
    whole, bit = rng.integers(8_000_000, 16_000_000, n), rng.integers(0, 2, n)
    columns = {
        "correlated": [u, u + 1e-5 * v],
        "far from 0": [1e4 + 0.1 * u, v],
        "whole": [whole, whole + bit],
        "whole and far from 0": [16_000_000 + bit, v],
    }
    return np.column_stack(columns[kind]).astype("f4")


@pytest.mark.parametrize("kind", ["correlated", "far from 0", "whole", "whole and far from 0"])
@pytest.mark.parametrize("n", [50, 100_000])
def test_honest_float32_keeps_its_answer_whatever_the_target(fit, kind, n):
    rng = np.random.default_rng(4)
    X, y = honest_float32(kind, rng, n), rng.normal(size=n)
    assert_allclose(fit(LinearRegression(), X, y).coef_, slopes(X, y), rtol=1e-6)


def test_a_few_fractions_among_whole_numbers_are_found():
    X = np.zeros((5000, 3), "f4")
    X[4001:4900:7, :2] = np.random.default_rng(5).uniform(1, 9, (129, 2))
    X[:, 2] = X[:, 0] + X[:, 1]
    assert lstsq(X, np.cos(np.arange(5000)))[2] == 2


def test_a_last_bit_that_explains_the_target_counts():
    rng = np.random.default_rng(6)
    u = rng.uniform(1, 1.9, 300).astype("f4")
    X = np.c_[u, u + rng.integers(0, 2, 300).astype("f4") * np.float32(2**-23)]
    y = (X[:, 1] - X[:, 0]) * 2.0**23 + rng.normal(0, 0.1, 300)
    assert_allclose(LinearRegression().fit(X, y).coef_, slopes(X, y), rtol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_a_residue_of_rounding_is_no_column(fit, seed):
    X, y = with_residue(seed=seed)
    with pytest.warns(RankWarning, match="columns 'x1' are"):
        coef = fit(LinearRegression(), X, y).coef_
    assert_allclose(coef, np.insert(slopes(X[:, ::2], y), 1, 0))
    assert_allclose(lstsq(X, y)[0], np.insert(slopes(X[:, ::2], y, False), 1, 0))


def test_a_constant_with_rounding_errors_is_constant():
    X, y = with_residue()
    X[:, 1] = 1 + 8 * X[:, 1]
    with pytest.warns(RankWarning, match="columns 'x1' are"):
        assert LinearRegression().fit(X, y).coef_[1] == 0


@pytest.mark.parametrize("explains", [False, True])
def test_a_tiny_column_of_a_wide_problem(explains):
    X, y = with_residue(30)
    a = np.c_[X[:, 1], X[:, ::2] @ np.random.default_rng(7).normal(size=(2, 60))]
    x, _, rank, _ = lstsq(a, y + explains * 1e18 * a[:, 0])
    assert rank == 2 + explains
    assert_allclose(x[0], explains * 1e18, rtol=0.05)


@pytest.mark.parametrize("unit", [1e-12, 1e-19, 1e-30])
def test_tiny_columns_that_explain_the_target_stay_beside_noise(fit, unit):
    X, y = with_residue()
    u, v = np.random.default_rng(8).normal(size=(2, len(X)))
    real = np.c_[X[:, ::2], u, v]
    y = y + u + v
    with pytest.warns(RankWarning, match="columns 'x4' are"):
        coef = fit(LinearRegression(), np.c_[real * [1, 1, unit, unit], X[:, 1]], y).coef_
    assert_allclose(coef * [1, 1, unit, unit, 1], [*slopes(real, y), 0])


def test_tiny_columns_stay_where_nothing_speaks_against_them():
    rng = np.random.default_rng(9)
    X, y = rng.normal(size=(100, 3)), rng.normal(size=100)
    for units in np.full(3, 1e-15), np.array([1, 1e-10, 1]), np.array([1, 1e-100, 1]):
        assert_allclose(LinearRegression().fit(X * units, y).coef_ * units, slopes(X, y))
    units = np.array([1, 1e-15, 1])
    assert_allclose(lstsq(X[:3] * units, y[:3])[0] * units, np.linalg.solve(X[:3], y[:3]))


def test_a_summary_of_one_target_has_the_rank_of_them_all():
    rng = np.random.default_rng(10)
    X = rng.normal(size=(200, 2))
    model = LinearRegression().fit(X * [1, 1e-15], X + rng.normal(size=(200, 2)))
    assert_array_equal(model.summary(target=0).coef[1:], model.coef_[0])


@pytest.mark.parametrize("new", CLASSIFIERS)
@pytest.mark.parametrize("n", [600, 50_000])
def test_classifiers_allow_for_the_stored_type(new, n):
    X, y = with_total("f4", n)
    labels = y + np.random.default_rng(11).normal(0, 40, n) > 190
    frame = pd.DataFrame(X, columns=list("abcd")).astype({"c": float})
    expected = new().fit(X[:, :3], labels).predict_proba(X[:, :3])
    for data in X, frame:
        with pytest.warns(RankWarning):
            assert_allclose(new().fit(data, labels).predict_proba(data), expected, atol=1e-5)


@pytest.mark.parametrize("new", [*CLASSIFIERS, lambda: LDA(shrinkage="auto")])
def test_classifiers_ignore_a_residue_of_rounding(new):
    X, y = with_residue()
    labels = np.digitize(y, [-1, 1])
    with pytest.warns(RankWarning, match="'x1'"):
        model = new().fit(X, labels)
    expected = new().fit(X[:, ::2], labels).predict_proba(X[:, ::2])
    assert_allclose(model.predict_proba(X + np.array([0, 1, 0])), expected, atol=1e-8)


@pytest.mark.parametrize("new", CLASSIFIERS)
def test_a_tiny_column_that_tells_classes_apart_stays(new):
    X, y = with_residue()
    X, tiny = X[:, ::2], X[:, ::2] * [1, 1e-15]
    expected = new().fit(X, y > 0).predict_proba(X)
    assert_allclose(new().fit(tiny, y > 0).predict_proba(tiny), expected, atol=1e-7)


def test_in_qda_a_tiny_column_can_tell_classes_apart_by_its_spread():
    labels = np.arange(600) % 2
    X = np.random.default_rng(12).normal(size=(600, 2)) * np.c_[np.ones(600), 1 + 2 * labels]
    tiny = X * [1, 1e-15]
    assert_allclose(
        QDA().fit(tiny, labels).predict_proba(tiny), QDA().fit(X, labels).predict_proba(X)
    )


@pytest.mark.parametrize("Frame", [pd.DataFrame, pl.DataFrame])
def test_lstsq_knows_the_types_of_a_frames_columns(Frame):
    X, y = with_total("f4")
    frame = Frame(dict(zip("abcd", X.T, strict=True)) | {"constant": np.ones(len(X))})
    assert_allclose(
        lstsq(frame, y)[0], np.linalg.lstsq(np.asarray(frame), y, rcond=1e-6)[0], atol=1e-4
    )


@pytest.mark.parametrize("n", [100, 60_000])
def test_float16_has_its_own_precision(fit, n):
    X, y = with_total("f2", n)
    with pytest.warns(RankWarning, match="columns 'x0', 'x1', 'x3' are"):
        coef = fit(LinearRegression(), X, y).coef_
    assert_allclose(coef, shortest(slopes(X[:, :3], y)), atol=1e-3)
    assert lstsq(X, y)[2] == 3
    years = np.c_[X[:, 0], 2000 + np.arange(n) % 2].astype("f2")
    assert_allclose(fit(LinearRegression(), years, y).coef_, slopes(years, y), rtol=1e-7)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame[list("abcd")].astype("Float32"),
        lambda frame: frame[list("abcd")].astype("float32[pyarrow]"),
        lambda frame: frame.astype({"a": "Float32", "e": "Float64"}),
        lambda frame: frame.assign(e=frame.e > 0),
        pa.table,
        pa.RecordBatch.from_pandas,
    ],
)
def test_lstsq_knows_nullable_and_arrow_types(convert):
    X, y = with_total("f4")
    frame = convert(pd.DataFrame(X, columns=list("abcd")).assign(e=np.cos(np.arange(len(X)))))
    expected = np.linalg.lstsq(np.asarray(frame).astype(float), y, rcond=1e-6)[0]
    assert_allclose(lstsq(frame, y)[0], expected, atol=1e-4)


def seasons(t, with_t):
    """The last but one is sin(pi t), which is 0 at whole t."""
    waves = [f(2 * np.pi * k * t / 12) for k in range(1, 7) for f in (np.sin, np.cos)]
    return np.column_stack([t] * with_t + waves)


@pytest.mark.parametrize(
    "dtype, first, n, with_t",
    [
        ("f8", 0, 100_000, True),
        ("f8", 0, 100_000, False),
        ("f8", 1.7e9, 144, True),
        ("f4", 0, 144, True),
        ("f4", 0, 144, False),
        ("f4", 2000, 144, True),
        ("f4", 0, 10_000, True),
    ],
)
def test_a_vanishing_wave_is_no_column(fit, dtype, first, n, with_t):
    X = seasons((first + np.arange(n)).astype(dtype), with_t)
    y = np.random.default_rng(0).normal(5, 0.1, n)
    expected = np.insert(slopes(np.delete(X, -2, axis=1), y), -1, 0)
    with pytest.warns(RankWarning):
        assert_allclose(fit(LinearRegression(), X, y).coef_, expected, atol=1e-9)
    assert lstsq(X, y - 5)[0][-2] == 0


@pytest.mark.parametrize("dtype, size", [("f8", 1e6), ("f4", 1)])
@pytest.mark.parametrize("n", [600, 100_000])
def test_a_residue_grows_with_its_source_and_its_type(dtype, size, n):
    rng = np.random.default_rng(0)
    a, b = rng.normal(0, size, (2, n)).astype(dtype)
    X, y = np.c_[a, (a + b) - a - b, b], rng.normal(size=n)
    assert_allclose(lstsq(X, y)[0], np.insert(slopes(X[:, ::2], y, False), 1, 0))


@pytest.mark.parametrize("dtype, n", [("f8", 144), ("f8", 100_000), ("f4", 144)])
def test_noise_alone_beside_an_intercept(dtype, n):
    X = np.sin(np.pi * np.arange(n, dtype=dtype))[:, None]
    y = np.random.default_rng(0).normal(size=n)
    with pytest.warns(RankWarning):
        assert_allclose(LinearRegression().fit(X, y).predict([[1.0]]), y.mean())
    for new in CLASSIFIERS:
        with pytest.warns(RankWarning):
            assert_allclose(new().fit(X, y > 0).predict_proba([[1.0]])[0, 1], np.mean(y > 0))


@pytest.mark.parametrize(
    "dtype, units",
    [
        ("f8", [1e8, 1e-8]),
        ("f8", [1e18, 1]),
        ("f8", [1e13, 1e-2]),
        ("f8", [1e9, 1e-9]),
        ("f8", [1e-9]),
        ("f8", [1e-12]),
        ("f8", [1e-19]),
        ("f4", [1e4, 1e-4]),
        ("f4", [1e5, 1e-5]),
        ("f4", [1, 1e-6]),
        ("f4", [1e-6, 1e-6]),
        ("f4", [1e-4]),
    ],
)
def test_small_units_keep_their_answers_whatever_the_target(dtype, units):
    rng = np.random.default_rng(13)
    X, y = (rng.normal(size=(300, len(units))) * units).astype(dtype), rng.normal(size=300)
    assert_allclose(LinearRegression().fit(X, y).coef_ * units, slopes(X / units, y))
    assert_allclose(lstsq(X, y)[0] * units, slopes(X / units, y, False))


@pytest.mark.parametrize("dtype", [float, complex])
def test_a_tiny_column_stays_on_moderate_evidence(dtype):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(60, 2))
    y, units = X @ [1, 0.5] + rng.normal(size=60), np.array([1, 1e-12], dtype)  # p is 5e-5
    assert_allclose(lstsq(X * units, y)[0] * units, slopes(X, y, False))


def test_many_columns_of_noise_share_one_chance():
    rng = np.random.default_rng(14)
    units = np.append(1, np.full(100, 1e-16))
    ranks = [lstsq(rng.normal(size=(400, 101)) * units, rng.normal(size=400))[2] for _ in range(40)]
    assert ranks == [1] * 40


@pytest.mark.parametrize("first", ["signs", "standardised"])
def test_a_daily_return_beside_an_income_is_no_wave(first):
    rng, n = np.random.default_rng(1), 400
    unit = rng.choice([-1.0, 1.0], n) if first == "signs" else rng.normal(size=n)
    unit = unit if first == "signs" else (unit - unit.mean()) / unit.std()
    X = np.c_[unit, rng.normal(5e4, 1e4, n), rng.normal(0, 0.002, n)].astype("f4")
    y = X[:, 0] + 20 * X[:, 2] + rng.normal(size=n)
    assert_allclose(LinearRegression().fit(X, y).coef_, slopes(X, y), rtol=1e-7)
