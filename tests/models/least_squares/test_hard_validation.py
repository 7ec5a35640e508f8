"""RidgeCV and cross_validate have the accuracy and the warnings of `fit`, in linear memory."""

import contextlib
import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import easy_problem, random_weights, split, svd_least_squares
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_score

import fastlin
from fastlin import LinearRegression, RankWarning, Ridge, RidgeCV, cross_validate, evaluate
from fastlin.moments.passes import MomentsPass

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
    solvers, planned = set(), MomentsPass.planned
    monkeypatch.setattr(
        MomentsPass,
        "planned",
        lambda own, chunk: solvers.add(own.solver) or planned(own, chunk),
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


def wide_problem(kind):
    terms, y = easy_problem(24, 130, 2)
    if kind == "centred":
        terms -= terms.mean(axis=0)
    elif kind == "repeated row":
        terms[1] = terms[0]
    elif kind == "far":
        terms += 1e6
    return terms, y, np.where(np.arange(24) == 5, 0, random_weights(24))


def assert_same_choice(found, expected):
    assert_array_equal(found.alpha_, expected.alpha_)
    for name in "cv_scores_", "coef_", "intercept_":
        assert_allclose(getattr(found, name), getattr(expected, name), 1e-8, err_msg=name)


@pytest.mark.parametrize("kind", ["plain", "centred", "repeated row", "far"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fit_intercept": False, "scoring": "r2"},
        {"alpha_per_target": True, "scoring": "neg_mean_squared_error"},
        {"cv": 3},
        {"cv": ShuffleSplit(2, random_state=0), "scoring": "neg_mean_squared_error"},
    ],
    ids=lambda options: "-".join(options),
)
def test_wide_data_give_the_general_methods_choice(options, kind, monkeypatch):
    data, model = wide_problem(kind), RidgeCV([1e-5, 3.0, 1e3], **options)
    with monkeypatch.context() as patch:
        patch.setattr("fastlin.models.least_squares.validation.few_rows", lambda *_: None)
        expected = clone(model).fit(*data)
    assert_same_choice(model.fit(*data), expected)


def test_wide_data_take_any_penalty():
    y = np.random.default_rng(1).normal(size=30)
    scores = RidgeCV([1e-200, 1e-14, 1e-3]).fit(COUNTS, y).cv_scores_
    assert_allclose(scores, scores[2], rtol=1e-10, equal_nan=False)


@pytest.mark.parametrize("alpha", [0.0, 2.0, [0.5, 30.0]], ids=str)
def test_folds_of_wide_data(alpha):
    terms, y, w = wide_problem("plain")
    with pytest.warns(RankWarning) if alpha == 0 else contextlib.nullcontext():
        found = cross_validate(Ridge(alpha), terms, y, w, cv=3)
    for k, (train, test) in enumerate(KFold(3).split(terms)):
        peer = linear_model.Ridge(np.maximum(alpha, 1e-11)).fit(terms[train], y[train], w[train])
        squared = np.average((y[test] - peer.predict(terms[test])) ** 2, 0, w[test]).mean()
        expected = squared, peer.score(terms[test], y[test], w[test]), np.count_nonzero(w[test])
        assert_allclose([found[name][k] for name in ("squared_error", "r2", "n_obs")], expected)


@pytest.mark.parametrize("cv", [None, 4])
def test_very_wide_data_need_no_square_matrix(cv, tmp_path):
    terms, y = easy_problem(20, 25_000)
    model, peer = RidgeCV([1e3, 1e5], cv=cv), linear_model.RidgeCV([1e3, 1e5], cv=cv).fit(terms, y)
    model.fit(terms, y).save(tmp_path / "model")
    assert peak_bytes(model.fit, terms, y) < 20 * terms.nbytes
    assert peak_bytes(cross_validate, Ridge(), terms, y) < 20 * terms.nbytes
    assert model.best_score_ == pytest.approx(peer.best_score_, rel=1e-8)
    assert_allclose(fastlin.load(tmp_path / "model").coef_, peer.coef_, atol=1e-12)


@pytest.mark.parametrize("cv", [None, 3])
def test_wide_data_with_a_category(cv):
    terms, y = easy_problem(21, 1100)
    frame = pd.DataFrame(terms).add_prefix("x").assign(kind=list("pqr") * 7)
    expected = RidgeCV(cv=cv).fit(pd.get_dummies(frame, drop_first=True), y)
    assert_same_choice(RidgeCV(cv=cv).fit(frame, y), expected)


def test_without_an_intercept_folds_have_every_level():
    frame = pd.DataFrame({"kind": np.array(list("pqr"))[np.arange(len(X)) % 3], "a": X[:, 0]})
    terms = np.column_stack([pd.get_dummies(frame.kind), X[:, 0]])
    found = cross_validate(LinearRegression(fit_intercept=False), frame, Y, cv=4)["r2"]
    peer = linear_model.LinearRegression(fit_intercept=False)
    assert_allclose(found, cross_val_score(peer, terms, Y, cv=4))
    errors = [exact_left_out_error(terms, Y, WEIGHTS, alpha, False) for alpha in (0.1, 1, 10)]
    assert_allclose(-RidgeCV(fit_intercept=False).fit(frame, Y, WEIGHTS).cv_scores_, errors)
