"""A category of hundreds of levels is eliminated first, and gives what its indicators would."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import peak_bytes, random_weights, svd_least_squares

from fastlin import LinearRegression, RankWarning, Ridge, RidgeCV, cross_validate


def table(n_rows=3000, n_levels=220):
    rng = np.random.default_rng(0)
    firm, year = np.arange(n_rows) % n_levels, rng.integers(5, size=n_rows)
    x = rng.normal(size=n_rows) + firm / 100
    y = 2 * x + rng.normal(size=n_levels)[firm] + year / 4 + rng.normal(size=n_rows)
    columns = {"x": x, "firm": pd.Categorical(firm), "z": 50 + rng.normal(size=n_rows)}
    return pd.DataFrame({**columns, "year": pd.Categorical(year)}), y


def indicators(frame, intercept=True):
    parts = [
        pd.get_dummies(own, drop_first=intercept or name != "firm")
        if own.dtype == "category"
        else own
        for name, own in frame.items()
    ]
    return np.column_stack(parts).astype(float)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", [0.0, 3.0])
def test_coefficients_are_those_of_the_indicators(alpha, intercept, fit):
    (frame, y), weights = table(), random_weights(3000)
    y = np.column_stack([y, y**2])
    model = fit(Ridge(alpha, fit_intercept=intercept), frame, y, weights)
    expected = svd_least_squares(indicators(frame, intercept), y, weights, intercept, alpha)
    assert_allclose(model.coef_, expected.coef, atol=1e-9)
    assert_allclose(model.rss_, expected.rss, rtol=1e-11)


def test_a_nested_category_gets_the_shortest_coefficients():
    frame, y = table()
    frame["sector"] = pd.Categorical(frame["firm"].cat.codes % 4)
    with pytest.warns(RankWarning):
        model = LinearRegression().fit(frame, y)
    assert model.rank_ == len(model.coef_) - 3
    assert_allclose(model.coef_, svd_least_squares(indicators(frame), y).coef, atol=1e-9)


@pytest.mark.parametrize("cov", ["classical", "HC1", "few clusters", "many clusters"])
def test_the_summary_is_that_of_the_indicators(cov):
    frame, y = table()
    X, model = indicators(frame), LinearRegression().fit(frame, y)
    if "clusters" in cov:
        groups = np.random.default_rng(1).integers(40 if "few" in cov else 900, size=len(y))
        ours = model.summary(frame, y, cov="cluster", groups=groups)
        theirs = sm.OLS(y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds={"groups": groups})
    else:
        ours = model.summary(frame, y, cov=cov)
        theirs = sm.OLS(y, sm.add_constant(X)).fit(cov_type=cov.replace("classical", "nonrobust"))
    assert_allclose(ours.se, theirs.bse, rtol=1e-8)
    assert_allclose(ours.cov, theirs.cov_params(), atol=1e-8)
    assert ours.r2 == pytest.approx(theirs.rsquared, rel=1e-12)
    assert ours.condition_number == pytest.approx(np.linalg.cond((X - X.mean(0)) / X.std(0)))
    assert (
        np.isnan(ours.f_statistic)
        if "few" in cov
        else ours.f_statistic == pytest.approx(theirs.fvalue)
    )


def test_other_results_are_those_of_the_indicators():
    frame, y = table()
    X = indicators(frame)
    coded, dense = LinearRegression().fit(frame, y), LinearRegression().fit(X, y)
    assert_allclose(coded.singular_, dense.singular_, rtol=1e-9)
    assert_allclose(coded.predict_interval(frame[:9]), dense.predict_interval(X[:9]), rtol=1e-9)
    for cv in None, 3:
        assert_allclose(*(RidgeCV(cv=cv).fit(own, y).cv_scores_ for own in (frame, X)), rtol=1e-9)


@pytest.mark.filterwarnings("ignore::fastlin.RankWarning")
def test_a_fold_may_lack_levels():
    frame, y = table(600)
    order = np.argsort(frame["firm"].cat.codes.to_numpy() != 7, kind="stable")
    frame, y = frame.iloc[order], y[order]
    coded, dense = (
        cross_validate(LinearRegression(), X, y, cv=4) for X in (frame, indicators(frame))
    )
    assert_allclose(coded["squared_error"], dense["squared_error"], rtol=1e-8)


def test_a_fit_holds_no_square_matrix_of_the_levels():
    frame, y = table(20_000, 4000)
    assert peak_bytes(lambda: LinearRegression().fit(frame, y)) < 4000**2
