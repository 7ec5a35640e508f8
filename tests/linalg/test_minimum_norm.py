"""Shortening the coefficients along a dependence that is only approximate keeps the fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

from fastlin import LinearRegression, LogisticRegression, Polynomial, Ridge, cross_validate, lstsq

pytestmark = pytest.mark.filterwarnings("ignore::fastlin.RankWarning")

CASES = [(degree, seed) for degree in (5, 6, 7, 8) for seed in range(4)]


def years(degree, seed, n=300):
    """All the dummies of a category and the plain powers of a year, with noise of 0.1."""
    rng = np.random.default_rng(seed)
    t, dummies = rng.integers(1990, 2020, n) * 1.0, np.eye(3)[rng.integers(0, 3, n)]
    y = ((t - 2005) / 9) ** 3 + dummies[:, 1] + rng.normal(0, 0.1, n)
    return np.c_[dummies, t[:, None] ** np.arange(1, degree + 1)], y


def cubic_rss(X, y):
    """That of the true model, which every fit here contains."""
    return np.linalg.lstsq(np.c_[X[:, :3], np.vander(X[:, 3] - 2005, 4)[:, :3]], y)[1][0]


@pytest.mark.parametrize("degree, seed", CASES)
@pytest.mark.parametrize("constant", ["none", "intercept", "column"])
def test_a_regression_fits_as_well_as_it_says(degree, seed, constant):
    X, y = years(degree, seed)
    X = np.c_[X, np.ones(len(X))] if constant == "column" else X
    model = LinearRegression(fit_intercept=constant == "intercept").fit(X, y)
    # float64 coefficients of such powers blur the predictions in their third or fourth digit.
    assert_allclose(((y - model.predict(X)) ** 2).sum(), model.rss_, rtol=2e-3)
    assert model.rss_ < 1.01 * cubic_rss(X, y)


@pytest.mark.parametrize("degree, seed", CASES)
def test_a_polynomial_beside_dummies_fits_as_well_as_it_says(degree, seed):
    X, y = years(degree, seed)
    model = LinearRegression(fit_intercept=False, basis={3: Polynomial(degree)}).fit(X[:, :4], y)
    assert_allclose(((y - model.predict(X[:, :4])) ** 2).sum(), model.rss_, rtol=1e-3)
    assert model.rss_ < 1.01 * cubic_rss(X, y)


@pytest.mark.parametrize("degree, seed", CASES)
@pytest.mark.parametrize("kind", ["tall", "complex", "wide"])
def test_lstsq_keeps_the_fit(degree, seed, kind):
    X, y = years(degree, seed, 80)
    a = {"tall": X, "complex": X * (1 + 1j), "wide": np.c_[X, np.zeros((80, 80))]}[kind]
    assert (np.abs(y - a @ lstsq(a, y)[0]) ** 2).sum() < 1.05 * cubic_rss(X, y)


@pytest.mark.parametrize("degree, seed", CASES)
def test_folds_keep_the_fit(degree, seed):
    folds = cross_validate(LinearRegression(fit_intercept=False), *years(degree, seed), cv=5)
    assert folds["squared_error"].mean() < 0.015


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("degree, seed", CASES)
def test_logistic_regression_has_the_likelihood_that_it_says(degree, seed):
    X, y = years(degree, seed)
    labels = y + np.random.default_rng(9).logistic(size=len(y)) > 0
    model = LogisticRegression(C=np.inf, fit_intercept=False).fit(X, labels)
    found = -log_loss(labels, model.predict_proba(X), normalize=False)
    assert_allclose(found, model.summary().loglik, atol=0.1)


def test_a_copy_still_shares_its_slope_beside_such_powers():
    X, y = years(6, 0)
    x = np.random.default_rng(9).normal(size=len(y))
    coef = LinearRegression(fit_intercept=False).fit(np.c_[X, x, x], y + 2 * x).coef_
    assert_allclose(coef[-2:], 1, atol=0.02)


@pytest.mark.parametrize("alpha", [0, 1e-6, 1])
@pytest.mark.parametrize("seed", range(8))
def test_a_very_wide_regression_keeps_the_fit(alpha, seed):
    rng = np.random.default_rng(seed)
    u, dummies = rng.uniform(0, 1, 60), np.eye(3)[rng.integers(0, 3, 60)]
    y = 3 * u + dummies[:, 1] + rng.normal(0, 0.1, 60)
    X = np.c_[dummies, (5e5 + 2e3 * u[:, None]) ** np.arange(1, 9), np.zeros((60, 1100))]
    model = Ridge(alpha).fit(X, y)
    assert_allclose(((y - model.predict(X)) ** 2).sum(), model.rss_, rtol=0.02)
    assert model.rss_ < 60 * 0.02
