"""Losses, cross-validation and RidgeCV, against refitting and scikit-learn."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import easy_problem, random_weights, split, svd_least_squares
from scipy import stats
from sklearn import linear_model, metrics
from sklearn.base import clone
from sklearn.model_selection import KFold, ShuffleSplit, StratifiedKFold, TimeSeriesSplit

import fastlin
from fastlin import LinearRegression, RidgeCV, cross_validate, evaluate

LDA, QDA = fastlin.LinearDiscriminantAnalysis, fastlin.QuadraticDiscriminantAnalysis
ALPHAS = [3.0, 0.01, 300.0, 20.0]

X, Y = easy_problem(143, 3)
WEIGHTS = random_weights(len(X))
SOME_ZERO = np.where(np.arange(len(X)) % 9 == 4, 0, WEIGHTS)
NOISY = Y + np.random.default_rng(4).logistic(size=len(X))
LABELS = np.array(["c", "a", "b"])[np.digitize(NOISY, np.quantile(NOISY, [0.3, 0.6]))]
KIND = np.random.default_rng(5).choice(list("pqr"), len(X))


@pytest.fixture(params=["arrays", "chunks of 1", "chunks of 37", "dask"])
def given(request):
    """given(X, y, weights) is the arguments that hand those rows over."""

    def given(*data):
        if request.param == "arrays":
            return data
        if request.param == "dask":
            return [da.from_array(values, (50, *values.shape[1:])) for values in data]
        return [fastlin.chunks(lambda: split(int(request.param.split()[-1]), *data))]

    return given


def assert_losses(found, expected):
    for name, value in expected.items():
        assert_allclose(found[name], value, rtol=1e-9, equal_nan=False, err_msg=name)


def by_name(folds):
    return {name: [fold[name] for fold in folds] for name in folds[0]}


def regression_folds(X, y, w, splits, **settings):
    folds = []
    for train, test in splits:
        fit = svd_least_squares(X[train], y[train], w[train], **settings)
        scored = y[test], X[test] @ fit.coef.T + fit.intercept
        folds.append(
            {
                "squared_error": metrics.mean_squared_error(*scored, sample_weight=w[test]),
                "r2": metrics.r2_score(*scored, sample_weight=w[test]),
                "train_squared_error": np.mean(fit.rss) / w[train].sum(),
                "n_obs": np.count_nonzero(w[test]),
            }
        )
    return by_name(folds)


def class_losses(model, X, y, w):
    scores, truth = model.decision_function(X), np.searchsorted(model.classes_, y)
    scores = np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores
    losses = {
        "zero_one_loss": np.average(model.predict(X) != y, weights=w),
        "confusion_matrix": metrics.confusion_matrix(y, model.predict(X), sample_weight=w),
        "perceptron_loss": np.average(scores.max(axis=1) - scores[range(len(y)), truth], weights=w),
        "n_obs": np.count_nonzero(w),
    }
    if hasattr(model, "predict_proba"):
        losses["logistic_loss"] = metrics.log_loss(y, model.predict_proba(X), sample_weight=w)
        losses["log_likelihood"] = -losses["logistic_loss"] * w.sum()
    return losses


def left_out_error(X, y, w, **settings):
    errors = []
    for row in np.flatnonzero(w):
        fit = svd_least_squares(X, y, w * (np.arange(len(X)) != row), **settings)
        errors.append(w[row] * (y[row] - fit.intercept - fit.coef @ X[row]) ** 2)
    return np.mean(errors, axis=0)


def test_losses_of_a_regression(given):
    model, used = LinearRegression().fit(X[:60], Y[:60]), SOME_ZERO > 0
    errors, w = (Y - model.predict(X))[used], SOME_ZERO[used]
    expected = {
        "squared_error": np.average(errors**2, weights=w),
        "absolute_error": np.average(abs(errors), weights=w),
        "log_likelihood": stats.norm.logpdf(errors, scale=np.sqrt(model.rss_ / 60 / w)).sum(),
        "n_obs": used.sum(),
    }
    assert_losses(evaluate(model, *given(X, Y, SOME_ZERO)), expected)


@pytest.mark.parametrize("unit, weight", [(1, 1), (1e-200, 1), (1e200, 1), (1, 1e300)])
def test_the_likelihood_of_the_fitted_rows_is_the_summarys(unit, weight):
    data = X, np.column_stack([Y, NOISY]) * unit, WEIGHTS * weight
    model = LinearRegression().fit(*data)
    expected = sum(model.summary(target=k).loglik for k in range(2))
    assert_losses(evaluate(model, *data), {"log_likelihood": expected})


@pytest.mark.parametrize("y", [LABELS, LABELS == "a"], ids=["three", "two"])
@pytest.mark.parametrize("make", [LDA, QDA, fastlin.LogisticRegression, fastlin.Perceptron])
def test_losses_of_a_classifier(make, y):
    model = make().fit(X[:90], y[:90])
    found = evaluate(model, fastlin.chunks(lambda: split(5, X, y, SOME_ZERO)))
    assert_losses(found, expected := class_losses(model, X, y, SOME_ZERO))
    assert found.keys() == {*expected, "n_dropped"}
    assert evaluate(model, X, y)["confusion_matrix"].dtype == np.int64


def test_evaluate_refuses_bad_rows():
    with pytest.raises(ValueError, match="'d' is not among"):
        evaluate(LDA().fit(X, LABELS), X[:2], ["a", "d"])
    with pytest.raises(ValueError, match="row 1"):
        evaluate(LinearRegression().fit(X, Y), X[:2], [0, np.nan])


@pytest.mark.parametrize("alpha, intercept", [(0.0, True), (7.0, True), (0.0, False)])
def test_folds_of_a_regression(given, alpha, intercept):
    model = fastlin.Ridge(alpha, fit_intercept=intercept)
    expected = regression_folds(
        X, Y, SOME_ZERO, KFold(7).split(X), alpha=alpha, intercept=intercept
    )
    assert_losses(cross_validate(model, *given(X, Y, SOME_ZERO), cv=7), expected)
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize("cv", [ShuffleSplit(3, random_state=0), TimeSeriesSplit(3)])
def test_splitters_and_several_targets(cv):
    y = np.column_stack([Y, NOISY])
    expected = regression_folds(X, y, SOME_ZERO, cv.split(X))
    for splits in cv, list(cv.split(X)):
        assert_losses(cross_validate(LinearRegression(), X, y, SOME_ZERO, cv=splits), expected)


@pytest.mark.parametrize("way", ["frame", "csv", "dask"])
def test_folds_are_of_the_rows_that_are_not_dropped(way, tmp_path):
    kept = np.arange(len(X)) % 11 > 2
    data = pd.DataFrame({"a": np.where(kept, X[:, 0], np.nan), "kind": KIND, "y": Y, "c": LABELS})
    terms, ones = np.column_stack([X[:, 0], KIND == "q", KIND == "r"])[kept], np.ones(kept.sum())
    if way == "csv":
        data.to_csv(tmp_path / "rows.csv", index=False)
    data = {"frame": data, "csv": tmp_path / "rows.csv", "dask": dd.from_pandas(data, 4)}[way]

    def source(target):
        return fastlin.scan(data, target=target, features=["a", "kind"], missing="drop")

    expected = regression_folds(terms, Y[kept], ones, KFold(4).split(terms))
    assert_losses(cross_validate(LinearRegression(), source("y"), cv=4), expected)
    expected = class_folds(LDA(), terms, LABELS[kept], ones, StratifiedKFold(4))
    assert_losses(cross_validate(LDA(), source("c"), cv=4), expected)
    ridge = RidgeCV(ALPHAS).fit(source("y"))
    assert_allclose(
        -ridge.cv_scores_, [left_out_error(terms, Y[kept], ones, alpha=a) for a in ALPHAS]
    )
    assert ridge.n_dropped_ == evaluate(ridge, source("y"))["n_dropped"] == (~kept).sum()


def class_folds(model, X, y, w, cv):
    folds = []
    for train, test in cv.split(X, y):
        fitted = clone(model).fit(X[train], y[train], w[train])
        folds.append(class_losses(fitted, X[test], y[test], w[test]))
    return by_name(folds)


@pytest.mark.parametrize("model", [LDA(), QDA(reg_param=0.1)], ids=["LDA", "QDA"])
def test_folds_of_a_classifier_are_stratified(given, model):
    expected = class_folds(model, X, LABELS, SOME_ZERO, StratifiedKFold(5))
    assert_losses(cross_validate(model, *given(X, LABELS, SOME_ZERO), cv=5), expected)


def test_a_classifier_with_a_splitter():
    cv = ShuffleSplit(3, test_size=0.4, random_state=0)
    expected = class_folds(LDA(), X, LABELS, WEIGHTS, cv)
    assert_losses(cross_validate(LDA(), X, LABELS, WEIGHTS, cv=cv), expected)


def test_many_rows():
    X, y = easy_problem(120_001, 4)
    ones, labels = np.ones(len(X)), np.digitize(y, np.quantile(y, [0.2, 0.7]))
    expected = regression_folds(X, y, ones, KFold(3).split(X))
    assert_losses(cross_validate(LinearRegression(), X, y, cv=3), expected)
    expected = class_folds(LDA(), X, labels, ones, StratifiedKFold(3))
    assert_losses(cross_validate(LDA(), X, labels, cv=3), expected)
    peer = linear_model.RidgeCV(ALPHAS, store_cv_results=True).fit(X, y)
    assert_allclose(-RidgeCV(ALPHAS).fit(X, y).cv_scores_, peer.cv_results_.mean(axis=0), 1e-10)


@pytest.mark.parametrize("far", [X * [1e200, 1e-200, 1], X + 1.7e9])
def test_folds_do_not_depend_on_units(far):
    near = X if far.max() > 1e100 else far - 1.7e9
    expected = regression_folds(near, Y, WEIGHTS, KFold(3).split(X))
    assert_losses(cross_validate(LinearRegression(), far, Y, WEIGHTS, cv=3), expected)


@pytest.mark.parametrize("intercept", [True, False])
def test_leave_one_out_is_refitting(given, intercept):
    data = X[:60], Y[:60], SOME_ZERO[:60]
    model = RidgeCV(ALPHAS, fit_intercept=intercept).fit(*given(*data))
    errors = [left_out_error(*data, intercept=intercept, alpha=alpha) for alpha in ALPHAS]
    assert_allclose(-model.cv_scores_, errors, rtol=1e-10)
    assert model.alpha_ == ALPHAS[np.argmin(errors)]
    assert_allclose(model.coef_, svd_least_squares(*data, intercept, model.alpha_).coef)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "terms",
    [
        X[:40, [0, 0, 1]],
        np.insert(X[:40], 1, 0.1, axis=1),
        np.column_stack([X[:40], np.arange(40) == 7]),
        X[:40] * [1e6, 1, 1e-6],
        easy_problem(12, 30)[0],
    ],
    ids=["collinear", "constant", "single", "units", "wide"],
)
def test_leave_one_out_on_hard_columns(terms, intercept):
    data = terms, Y[: len(terms)], WEIGHTS[: len(terms)]
    errors = [left_out_error(*data, intercept=intercept, alpha=alpha) for alpha in ALPHAS]
    assert_allclose(-RidgeCV(ALPHAS, fit_intercept=intercept).fit(*data).cv_scores_, errors, 1e-8)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha_per_target": True},
        {"scoring": "r2"},
        {"scoring": "neg_mean_squared_error"},
        {"cv": 4},
        {"cv": 4, "scoring": "neg_mean_squared_error", "fit_intercept": False},
        {"cv": KFold(3, shuffle=True, random_state=0)},
    ],
    ids=str,
)
def test_ridge_cv_agrees_with_scikit_learn(options, weights):
    y = np.column_stack([Y, np.random.default_rng(9).normal(size=len(X))])
    ours, theirs = (
        m(ALPHAS, **options).fit(X, y, weights) for m in (RidgeCV, linear_model.RidgeCV)
    )
    assert_array_equal(ours.alpha_, theirs.alpha_)
    for name in "best_score_", "coef_", "intercept_":
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-9, err_msg=name)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
@pytest.mark.parametrize("scoring", [None, "r2", "neg_mean_squared_error"])
@pytest.mark.parametrize("cv", [None, 3])
def test_the_penalty_does_not_depend_on_the_unit_of_y(cv, scoring, unit):
    grid = {"alphas": np.geomspace(1e3, 1e-3, 13), "cv": cv, "scoring": scoring}
    assert RidgeCV(**grid).fit(X, Y * unit).alpha_ == linear_model.RidgeCV(**grid).fit(X, Y).alpha_


def test_chunks_that_differ_between_sweeps():
    sizes = iter(range(20, 40))

    def source(y):
        return fastlin.chunks(lambda: split(next(sizes), X, y))

    expected = regression_folds(X, Y, np.ones(len(X)), KFold(3).split(X))
    assert_losses(cross_validate(LinearRegression(), source(Y), cv=3), expected)
    with pytest.raises(ValueError, match="chunks changed"):
        cross_validate(LDA(), source(LABELS), cv=3)


def test_a_fold_of_one_row_has_no_r2():
    losses = cross_validate(LinearRegression(), X[:9], Y[:9], cv=9)
    assert np.isnan(losses["r2"]).all()
    assert_allclose(losses["squared_error"].mean(), left_out_error(X[:9], Y[:9], np.ones(9)))
    with pytest.raises(ValueError, match="only one row"):
        RidgeCV(cv=9).fit(X[:9], Y[:9])


def test_a_miss_is_impossible_after_a_perfect_fit():
    model = LinearRegression().fit(X, np.ones(len(X)))
    assert evaluate(model, X, Y)["log_likelihood"] == -np.inf


def test_ridge_cv_survives_saving(tmp_path):
    model = RidgeCV(ALPHAS, cv=3).fit(X, Y)
    model.save(tmp_path / "model.npz")
    loaded = fastlin.load(tmp_path / "model.npz")
    assert (loaded.alpha_, loaded.best_score_) == (model.alpha_, model.best_score_)
    assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: cross_validate(LinearRegression(), X, Y, cv=1), "cv"),
        (lambda: cross_validate(LinearRegression(), X, Y, cv=None), "cv"),
        (lambda: cross_validate(LinearRegression(), X[:5], Y[:5]), "more folds"),
        (lambda: cross_validate(LinearRegression(), X, Y, np.arange(143) > 50), "positive weight"),
        (lambda: cross_validate(LinearRegression(), fastlin.chunks(split(9, X, Y))), "chunks"),
        (lambda: cross_validate(LinearRegression(), X, Y, cv=[([0, 500], [1])]), "143 rows"),
        (lambda: RidgeCV(cv=KFold()).fit(fastlin.chunks(lambda: split(9, X, Y))), "in memory"),
        (lambda: RidgeCV().fit(fastlin.chunks(split(9, X, Y))), "chunks"),
        (lambda: RidgeCV([]).fit(X, Y), "alphas"),
        (lambda: RidgeCV([0, 1]).fit(X, Y), "alphas"),
        (lambda: RidgeCV(scoring="max_error").fit(X, Y), "scoring"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call()
