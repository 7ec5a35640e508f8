"""RidgeCV and cross_validate have the accuracy and the warnings of `fit`, in linear memory."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import easy_problem, random_weights, split, svd_least_squares
from sklearn import linear_model

import fastlin
from fastlin import LinearRegression, RankWarning, Ridge, RidgeCV, cross_validate, evaluate
from fastlin.passes.moments import MomentsPass

pytestmark = pytest.mark.filterwarnings("error")

X, Y = easy_problem(20, 2)
WEIGHTS = random_weights(len(X))
LONE = np.arange(len(X)) == 7
COUNTS = np.random.default_rng(0).integers(0, 40_000, (30, 200)).astype(float)


def exact_left_out_error(X, y, w, alpha, intercept=True):
    """The mean of w (residual / (1 - leverage))^2 in fractions, by Gauss-Jordan elimination."""
    Z = np.column_stack([np.ones((len(X), int(intercept))), X])
    Z, y, w = (np.vectorize(Fraction, [object])(np.array(v, float)) for v in (Z, y, w))
    penalty = np.diag([0] * intercept + [Fraction(alpha)] * X.shape[1])
    table = np.hstack([(Z.T * w) @ Z + penalty, Z.T * w])
    for j in range(len(table)):
        pivot = table[j] / table[j, j]
        table -= np.outer(table[:, j], pivot)
        table[j] = pivot
    solved = table[:, len(table) :]
    errors = (y - Z @ (solved @ y)) / (1 - (Z * solved.T).sum(axis=1))
    return float((w * errors**2).mean())


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    "terms",
    [np.column_stack([X, LONE]), np.column_stack([X, 4e4 * LONE]), X[:, [0, 0, 1]], COUNTS[:6, :9]],
    ids=["lone row", "large lone row", "collinear", "wide"],
)
def test_tiny_penalties_get_their_exact_scores(terms, chunked, intercept):
    alphas, data = [1.0, 1e-12, 1e9, 1e-6, 30.0], (terms, Y[: len(terms)], WEIGHTS[: len(terms)])
    given = [fastlin.chunks(lambda: split(4, *data))] if chunked else data
    errors = [exact_left_out_error(*data, alpha, intercept) for alpha in alphas]
    assert_allclose(-RidgeCV(alphas, fit_intercept=intercept).fit(*given).cv_scores_, errors, 1e-8)


@pytest.mark.parametrize("level", ["a first", "z last"])
def test_a_level_of_one_row_among_many(level):
    terms, y = easy_problem(60_000, 4)
    kind = np.where(np.arange(len(y)) == 9, level, np.array(["p", "q"])[np.arange(len(y)) % 2])
    frame = pd.DataFrame(terms, columns=list("abcd")).assign(kind=kind)
    scores = RidgeCV([1e-7, 1e-12, 1e-17]).fit(frame, y).cv_scores_
    dummies = np.column_stack([terms, pd.get_dummies(kind, drop_first=True)])
    peer = linear_model.RidgeCV([1e-4]).fit(dummies, y)  # near the limit, and still accurate
    assert_allclose(scores, scores[0], rtol=1e-10)
    assert_allclose(scores, peer.best_score_, rtol=1e-6)


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_a_hopeless_penalty_costs_only_its_own_score(scoring):
    terms = np.column_stack([X[:, [0, 0, 1]], LONE])
    with pytest.warns(RankWarning, match=r"Row 7 .* alpha=1e-200"):
        model = RidgeCV([1, 1e-200, 10], scoring=scoring).fit(terms, Y)
    expected = RidgeCV([1, 10], scoring=scoring).fit(terms, Y)
    assert_allclose(model.cv_scores_, np.insert(expected.cv_scores_, 1, np.nan), rtol=1e-12)
    assert (model.alpha_, model.best_score_) == pytest.approx((1, expected.best_score_))
    with pytest.raises(ValueError, match=r"Row 7 .* larger alphas"):
        RidgeCV([1e-200]).fit(terms, Y)


def test_wide_counts():
    y = COUNTS[:, :5].sum(axis=1) / 1e4 + np.random.default_rng(1).normal(size=30)
    errors = [
        y[row] - fit.intercept - fit.coef @ COUNTS[row]
        for row in range(30)
        for fit in [svd_least_squares(COUNTS, y, np.arange(30) != row, alpha=1.0)]
    ]
    for data in (COUNTS, y), [fastlin.chunks(lambda: split(7, COUNTS, y))]:
        assert_allclose(-RidgeCV().fit(*data).cv_scores_[1], np.mean(np.square(errors)), 1e-9)


@pytest.fixture(scope="module")
def faint():
    """Coefficients so small beside the residual that float64 sums leave them six digits."""
    rng = np.random.default_rng(0)
    terms, noise = rng.normal(size=(200_000, 3)), rng.normal(size=200_000)
    return terms, noise - LinearRegression().fit(terms, noise).predict(terms) + terms[:, 0] * 1e-12


@pytest.mark.parametrize("cv", [None, 2])
def test_ridge_cv_keeps_the_digits_of_faint_coefficients(cv, faint):
    expected = Ridge().fit(*faint).coef_
    assert_allclose(RidgeCV([1.0], cv=cv).fit(*faint).coef_, expected, atol=1e-24, rtol=0)


def test_folds_are_summed_exactly_only_if_their_coefficients_are_faint(faint, monkeypatch):
    solvers, summarise = set(), MomentsPass.summarise
    monkeypatch.setattr(
        MomentsPass,
        "summarise",
        lambda own, block: solvers.add(own.solver) or summarise(own, block),
    )
    terms, y = np.tile(faint[0], (2, 1)), np.tile(faint[1], 2)
    cross_validate(LinearRegression(), terms, y + terms[:, 0], cv=2)
    assert solvers == {"auto"}
    losses = cross_validate(LinearRegression(), terms, y, cv=iter([(range(200_000), range(9))]))
    assert solvers == {"auto", "exact"}
    assert_allclose(losses["squared_error"], np.mean(y[:9] ** 2))


@pytest.mark.parametrize(
    "model, y",
    [(LinearRegression(), Y), (fastlin.LinearDiscriminantAnalysis(), np.arange(len(Y)) % 2)],
)
@pytest.mark.parametrize("extra", [X[:, 0], LONE * (np.arange(len(X)) > 0)], ids=["all", "one"])
def test_folds_warn_once_of_collinear_columns(extra, model, y):
    with pytest.warns(RankWarning, match="'x2'") as caught:
        cross_validate(model, np.column_stack([X, extra]), y, cv=4)
    assert len(caught) == 1 and caught[0].filename == __file__


def test_ridge_cv_warns_as_ridge_does():
    with pytest.warns(RankWarning, match="'x0', 'x1'") as caught:
        RidgeCV([0.0], cv=2).fit(X[:, [0, 0, 1]], Y)
    assert len(caught) == 1


def test_many_targets_get_the_scores_of_each_alone():
    terms = pd.DataFrame({"a": X[:, 0], "kind": np.where(LONE, "rare", "common"), "b": X[:, 1]})
    targets, alphas = np.random.default_rng(0).normal(size=(len(X), 70)), [1e-9, 1, 10]
    model = RidgeCV(alphas, alpha_per_target=True).fit(terms, targets)
    alone = [RidgeCV(alphas).fit(terms, y) for y in targets.T]
    assert_allclose(model.cv_scores_.T, [own.cv_scores_ for own in alone], rtol=1e-12)
    assert_array_equal(model.alpha_, [own.alpha_ for own in alone])


def peak_bytes(call, *data):
    tracemalloc.start()
    try:
        call(*data)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "call",
    [
        lambda X, Y: RidgeCV().fit(X, Y),
        lambda X, Y: RidgeCV(cv=3).fit(X, Y),
        lambda X, Y: cross_validate(Ridge(), X, Y, cv=3),
        lambda X, Y: evaluate(Ridge().fit(X, Y), X, Y),
        lambda X, Y: LinearRegression().fit(X, Y).summary(X, Y, cov="HC1", target=1),
        lambda X, Y: LinearRegression().fit(X, Y).predict_interval(X),
    ],
    ids=["leave-one-out", "folds", "cross_validate", "evaluate", "summary", "intervals"],
)
def test_memory_is_linear_in_the_targets(call):
    terms, targets = easy_problem(300, 10, 3000)
    call(terms, targets[:, :2])
    assert peak_bytes(call, terms, targets) < 8 * targets.nbytes
