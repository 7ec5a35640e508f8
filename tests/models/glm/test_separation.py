"""Separation costs only the coefficients involved their errors. The others are the limit's."""

import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from class_oracles import class_problem
from numpy.testing import assert_allclose
from oracles import random_weights, split
from scipy import linalg, sparse
from scipy.optimize import linprog
from scipy.special import softmax

import fastlin
from fastlin import LogisticRegression, RankWarning, SeparationWarning

KINDS = ["level", "reference", "two levels", "numeric", "threshold", "combination", "absent"]


def possible_classes(Z, y):
    """(rows, classes): whose probability stays positive in the limit, by linear programming."""
    unit = np.eye(y.max() + 1)[:, 1:]
    leads = ((unit[y][:, None] - unit)[..., None] * Z[:, None, None]).reshape(
        -1, Z[0].size * y.max()
    )
    n, k = leads.shape
    best = linprog(
        np.append(np.zeros(k), -np.ones(n)),
        sparse.hstack([-leads, sparse.eye(n)]),
        np.zeros(n),
        bounds=[(None, None)] * k + [(0, 1)] * n,
    )
    return best.x[k:].reshape(len(y), -1) < 0.5


def limit(Z, y, w=1.0):
    """The coefficients, their classical errors and their HC0 errors, NaN where they are open."""
    possible, k = possible_classes(Z, y), y.max()
    theta, w = np.zeros((k, Z.shape[1])), w * np.ones(len(y))
    for length in [0.3] * 10 + [1.0] * 25:
        scores = np.pad(Z @ theta.T, ((0, 0), (1, 0)))
        p = softmax(np.where(possible, scores, -np.inf), axis=1)[:, 1:]
        variance = w[:, None, None] * p[:, :, None] * (np.eye(k) - p[:, None])
        hessian = np.einsum("ikl,ia,ib->kalb", variance, Z, Z).reshape(theta.size, -1)
        bread = linalg.pinvh(hessian, atol=1e-11 * w.sum())
        residuals = w[:, None] * (np.eye(k + 1)[y, 1:] - p)
        influence = (residuals[:, :, None] * Z[:, None]).reshape(len(y), -1) @ bread
        theta += length * influence.sum(axis=0).reshape(theta.shape)
    determined = np.abs(bread @ hessian - np.eye(theta.size)).max(axis=0) < 1e-6
    figures = theta.ravel(), np.sqrt(np.abs(bread.diagonal())), np.linalg.norm(influence, axis=0)
    return [np.where(determined, own, np.nan) for own in figures]


def separated_problem(kind, n_classes, n_rows=300, seed=0):
    X, y = class_problem(n_rows, 2, n_classes, seed)
    rng, last = np.random.default_rng(seed), n_classes - 1
    level, some = rng.integers(0, 4, n_rows), rng.random(n_rows) < 0.1
    extra = np.eye(4)[level, 1:]
    if kind == "level":
        y[level == 2] = last
    elif kind == "reference":
        y[level == 0] = last
    elif kind == "two levels":
        y[level == 1], y[level == 3] = 0, last
    elif kind == "absent":  # the level lacks only the first class
        y[(level == 2) & (y == 0)] = 1
    elif kind == "numeric":
        extra, y[some] = some * rng.lognormal(size=n_rows), last
    elif kind == "threshold":
        extra = 7 + some * rng.normal(size=n_rows)
        y[extra > 7], y[extra < 7] = last, 0
    else:
        a = rng.integers(-9, 10, n_rows)
        extra, y[some] = np.column_stack([a, a + some * rng.integers(1, 9, n_rows)]), last
    return np.column_stack([X, extra]), y


def separated_fit(*data, **parameters):
    with pytest.warns(SeparationWarning):
        return LogisticRegression(C=np.inf, **parameters).fit(*data)


def assert_limit(model, X, y, w=None):
    Z = np.column_stack([np.ones(len(X)), X]) if model.fit_intercept else X
    coef, se, robust = limit(Z, y, 1.0 if w is None else w)
    summary, known = model.summary(), ~np.isnan(se)
    assert_allclose(summary.se.ravel(), se, rtol=1e-6)
    assert_allclose(summary.coef.ravel()[known], coef[known], rtol=1e-7, atol=1e-8)
    assert_allclose(model.summary(X, y, w, cov="HC0").se.ravel(), robust, rtol=1e-6)
    assert known.all() or "separate" in " ".join(summary.notes)
    return known


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_the_other_figures_are_those_of_the_limit(kind, n_classes, weighted):
    X, y = separated_problem(kind, n_classes)
    w = random_weights(len(X)) if weighted else None
    known = assert_limit(separated_fit(X, y, w), X, y, w)
    assert 0 < known.sum() < len(known)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_small_tables_with_ties(n_classes):
    partly = 0
    for seed in range(40):
        X, y = class_problem(12 * n_classes, 1, n_classes, seed)
        X = np.column_stack([X, np.random.default_rng(seed).random((len(X), 3)) < 0.15])
        if np.linalg.matrix_rank(X - X.mean(axis=0)) == 4 and len(set(y)) == n_classes:
            with warnings.catch_warnings(action="ignore", category=SeparationWarning):
                known = assert_limit(LogisticRegression(C=np.inf).fit(X, y), X, y)
            partly += 0 < known.sum() < len(known)
    assert partly > 15


@pytest.mark.parametrize("n_rows", [400, 60_000])
@pytest.mark.parametrize("cov", ["classical", "HC0", "HC1", "HC2", "HC3", "cluster"])
def test_a_separated_level_is_as_if_its_rows_were_left_out(cov, n_rows):
    X, y = class_problem(n_rows, 2)
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(X + np.array([0, 1e6]), columns=["a", "b"]).assign(
        g=rng.choice(list("pqr"), n_rows)
    )
    groups, rest = rng.integers(1, 30, n_rows), slice(5, None)
    frame.loc[:4, "g"], y[:5], groups[:5] = "rare", 1, 0

    def summary(model, rows):
        options = {"cov": cov, "groups": groups[rows] if cov == "cluster" else None}
        return model.summary(
            fastlin.chunks(lambda: split(150 + n_rows // 3, frame[rows], y[rows])), **options
        )

    found = summary(separated_fit(frame, y), slice(None))
    expected = summary(LogisticRegression(C=np.inf).fit(frame[rest], y[rest]), rest)
    assert_allclose(found.se, [*expected.se, np.nan], rtol=1e-7)
    assert_allclose(found.coef[:-1], expected.coef, rtol=1e-7)
    assert_allclose([found.loglik, found.aic], [expected.loglik, expected.aic + 2], rtol=1e-9)
    assert found.n_clusters == expected.n_clusters
    assert len(found.notes) == 1 and "'g[rare]'" in found.notes[0]


def test_a_note_names_the_class_that_a_level_lacks():
    X, y = separated_problem("level", 3)
    y[X[:, 3] == 1] = np.arange(int(X[:, 3].sum())) % 2
    summary = separated_fit(X, y).summary()
    assert np.argwhere(np.isnan(summary.se)).tolist() == [[1, 4]]
    assert "'x3 for 2'" in summary.notes[0]


def test_without_an_intercept():
    X, y = separated_problem("level", 2)
    assert assert_limit(separated_fit(X, y, fit_intercept=False), X, y).sum() == 4


def test_beside_collinear_columns():
    X, y = separated_problem("level", 2)
    with pytest.warns(fastlin.RankWarning):
        summary = separated_fit(X[:, [0, 1, 2, 3, 4, 0]], y).summary()
    expected = np.append(separated_fit(X, y).summary().se, np.nan)
    expected[1] = np.nan
    assert_allclose(summary.se, expected, rtol=1e-7)


def test_a_warm_start_from_the_limit_is_still_separated():
    X, y = separated_problem("reference", 3)
    model = separated_fit(X, y, warm_start=True)
    with pytest.warns(SeparationWarning):
        assert_limit(model.fit(X, y), X, y)


@pytest.mark.parametrize("kind", ["level", "reference"])
def test_only_separated_rows_lack_an_interval(kind):
    X, y = separated_problem(kind, 2)
    rest = X[:, 3] == 0 if kind == "level" else X[:, 2:].any(axis=1)
    kept = X[rest][:, [0, 1, 2, 4]]
    with pytest.warns(SeparationWarning, match="NaN"):
        ends = np.array(separated_fit(X, y).predict_interval(X))
    expected = LogisticRegression(C=np.inf).fit(kept, y[rest]).predict_interval(kept)
    assert_allclose(ends[:, rest], expected, rtol=1e-7)
    assert np.isnan(ends[:, ~rest]).all()


def test_a_saved_model_keeps_the_limit(tmp_path):
    X, y = separated_problem("reference", 3)
    separated_fit(X, y).save(tmp_path / "model")
    assert assert_limit(fastlin.load(tmp_path / "model"), X, y).sum() == 4


@pytest.mark.parametrize("n_classes", [2, 3])
def test_rows_that_do_not_exist_play_no_part(n_classes):
    X, y = separated_problem("reference", n_classes)
    used = np.arange(len(y)) % 7 > 0
    data = np.where(used[:, None], X, 1e200), np.where(used, y, 0), used * 1.0
    data = [da.from_array(values, (160, *values.shape[1:])) for values in data]
    found = separated_fit(*data, class_weight={0: 3}).summary(*data, cov="HC0")
    Z = np.column_stack([np.ones(len(X)), X])
    assert_allclose(found.se.ravel(), limit(Z[used], y[used], 1 + 2 * (y[used] == 0))[2], 1e-6)


def test_a_separating_column_given_twice_gets_both_notes():
    rng = np.random.default_rng(0)
    x, rare = rng.normal(size=400), np.arange(400) < 4
    labels = (x + rng.logistic(size=400) > 0) | rare
    with pytest.warns(RankWarning), pytest.warns(SeparationWarning, match="'x1', 'x2' separate"):
        summary = LogisticRegression(C=np.inf).fit(np.c_[x, rare, rare], labels).summary()
    assert "'x1', 'x2', which are constant or collinear" in summary.notes[0]
    assert "separated in some rows, so 'x1', 'x2' have" in summary.notes[1]
    rest = LogisticRegression(C=np.inf).fit(x[4:, None], labels[4:]).summary()
    assert_allclose(summary.se, [*rest.se, np.nan, np.nan], rtol=1e-6)
