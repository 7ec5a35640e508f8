"""Without an intercept, the first category keeps all its levels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from saved_models.variants import FOLDER, VARIANTS
from sklearn import linear_model
from sklearn.base import clone, is_classifier

import fastlin
from fastlin import Categorical, LinearRegression

rng = np.random.default_rng(0)
X = pd.DataFrame({"x": rng.normal(size=300), "arm": rng.choice(["b", "c", "a"], 300)})
X["site"] = rng.choice(["n", "s"], 300)
y = (X["x"] + 2 + (X["arm"] == "b") + rng.normal(size=300)).to_numpy()
TERMS = ["x", "arm[a]", "arm[b]", "arm[c]", "site[s]"]
DENSE = pd.get_dummies(X, dtype=float).drop(columns="site_n").to_numpy()
ORIGIN = {"fit_intercept": False}


def test_least_squares_through_every_interface(fit):
    model, expected = fit(LinearRegression(**ORIGIN), X, y), sm.OLS(y, DENSE).fit()
    assert model.terms_ == TERMS
    assert_allclose(model.coef_, expected.params)
    assert_allclose(model.summary().se, expected.bse)
    assert_allclose(model.summary(X, y, cov="HC3").se, expected.HC3_se)
    ends = expected.get_prediction(DENSE).conf_int(obs=True).T
    assert_allclose(model.predict_interval(X), ends)


@pytest.mark.parametrize(
    ("name", "options", "peers"),
    [
        ("Ridge", {"alpha": 9.0}, {}),
        ("RidgeCV", {}, {}),
        ("LogisticRegression", {"C": 0.5}, {"tol": 1e-12, "solver": "newton-cholesky"}),
        ("Perceptron", {"shuffle": False, "max_iter": 3, "tol": None}, {}),
    ],
)
def test_other_models_match_a_matrix_of_indicators(name, options, peers):
    model = getattr(fastlin, name)(**ORIGIN, **options)
    target = y > 2 if is_classifier(model) else y
    expected = getattr(linear_model, name)(**ORIGIN, **options, **peers).fit(DENSE, target)
    assert model.fit(X, target).terms_ == TERMS
    assert_allclose(model.coef_, expected.coef_, atol=1e-7)


def test_a_perceptron_keeps_each_levels_weight_when_an_earlier_level_arrives():
    model, expected = fastlin.Perceptron(**ORIGIN), linear_model.Perceptron(**ORIGIN, shuffle=False)
    for rows in (X["arm"] != "a").to_numpy(), (X["arm"] == "a").to_numpy():
        model.partial_fit(X[rows], y[rows] > 2)
        expected.partial_fit(DENSE[rows], y[rows] > 2, classes=[False, True])
    assert_allclose(model.coef_, expected.coef_)


def test_folds_are_those_of_a_matrix_of_indicators():
    own, dense = (fastlin.cross_validate(LinearRegression(**ORIGIN), Z, y) for Z in (X, DENSE))
    assert_allclose(own["squared_error"], dense["squared_error"])


def test_a_chosen_reference_comes_first_and_stands_for_unseen_levels():
    model = LinearRegression(**ORIGIN, basis={"arm": Categorical("c")}, unseen="reference")
    assert model.fit(X, y).terms_[1:4] == ["arm[c]", "arm[a]", "arm[b]"]
    assert_allclose(model.predict(X.assign(arm="new")), model.predict(X.assign(arm="c")))


def test_a_sign_stays_one_term_and_one_level_is_a_constant():
    model = LinearRegression(**ORIGIN, basis={"site": Categorical(coding="sign")})
    assert model.fit(X[["site", "arm"]], y).terms_ == ["site[s]", *TERMS[1:4]]
    assert_allclose(LinearRegression(**ORIGIN).fit(X[["arm"]].assign(arm="a"), y).coef_, y.mean())


@pytest.mark.parametrize("at_first", [True, False])
def test_the_terms_follow_a_change_of_fit_intercept(at_first):
    model = LinearRegression(fit_intercept=at_first).partial_fit(X[:99], y[:99])
    model.set_params(fit_intercept=not at_first).partial_fit(X[99:], y[99:])
    assert_allclose(model.coef_, clone(model).fit(X, y).coef_)


def test_a_released_model_keeps_its_terms_in_a_merge_but_not_in_a_new_fit():
    old, data = fastlin.load(FOLDER / "no_intercept.npz"), VARIANTS["no_intercept"].data(1)
    new = clone(old).fit(*data)
    assert old.merge(new).terms_ == new.merge(old).terms_ == old.terms_
    assert len(old.fit(*data).terms_) == len(new.terms_) == 6


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_a_term_for_every_level_is_judged_like_an_intercept(cov):
    own, usual = (LinearRegression(**o).fit(X, y).summary(X, y, cov=cov) for o in (ORIGIN, {}))
    for name in "r2", "r2_adjusted", "f_statistic", "f_p_value":
        assert_allclose(getattr(own, name), getattr(usual, name))
    assert_allclose(own.r2, sm.OLS(y, DENSE).fit().rsquared)


def test_the_null_deviance_allows_for_that_constant():
    models = (fastlin.LogisticRegression(C=np.inf, **o).fit(X, y > 2) for o in (ORIGIN, {}))
    assert_allclose(*(model.summary().null_deviance for model in models))
