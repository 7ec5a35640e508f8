"""Robust errors and cross-validation beside their peers. Each test checks the answer too."""

import numpy as np
import pytest
from test_resources import linux, run

import fastlin
from fastlin.bench.problems import Problem

SIZE = "1,000,000 × 50"
ALPHAS = np.logspace(-2, 6, 20)


@pytest.fixture(scope="module")
def data():
    return Problem(1_000_000, 50, correlation=0.7).regression()[:2]


def test_robust_errors(race, data):
    import statsmodels.api as sm

    X, y = data
    design, theirs = sm.add_constant(X), []
    summary = race.run(
        f"fit with HC1 errors, {SIZE}",
        lambda: fastlin.LinearRegression().fit(X, y).summary(X, y, cov="HC1"),
    )
    race.against(
        {"statsmodels": lambda: theirs.append(sm.OLS(y, design).fit(cov_type="HC1").bse)}, faster=30
    )
    np.testing.assert_allclose(summary.se, theirs[0], rtol=1e-8)


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_small_summary(race, cov):
    import statsmodels.api as sm

    X, y, *_ = Problem(300, 5, correlation=0.7).regression()
    design = sm.add_constant(X)

    def ours():
        summary = fastlin.LinearRegression().fit(X, y).summary(X, y, cov=cov)
        return summary.se, summary.p_value, summary.r2, summary.f_statistic, summary.aic

    def theirs():
        """statsmodels computes each figure only when it is read."""
        fit = sm.OLS(y, design).fit(cov_type=cov.replace("classical", "nonrobust"), use_t=True)
        return fit.bse, fit.pvalues, fit.rsquared, fit.fvalue, fit.aic

    found = race.run(f"fit and {cov} summary, 300 × 5", ours)
    race.against({"statsmodels": theirs}, faster=2)
    np.testing.assert_allclose(np.hstack(found), np.hstack(theirs()), rtol=1e-8)


def test_ridge_cv(race, data):
    from sklearn.linear_model import RidgeCV

    peer = RidgeCV(ALPHAS)
    model = race.run(f"RidgeCV, 20 penalties, {SIZE}", lambda: fastlin.RidgeCV(ALPHAS).fit(*data))
    race.against({"scikit-learn": lambda: peer.fit(*data)}, faster=20)
    # Small penalties tie to rounding, so the scores are compared rather than the choice.
    assert model.best_score_ == pytest.approx(peer.best_score_, rel=1e-8)


def test_cross_validation(race, data):
    (X, y), model = data, fastlin.LinearRegression()
    folds = race.run(f"10-fold least squares, {SIZE}", lambda: fastlin.cross_validate(model, X, y))
    race.against({"one fit": lambda: model.fit(X, y)}, at_most=2)
    n = len(y) // 10
    errors = model.fit(X[n:], y[n:]).predict(X[:n]) - y[:n]
    assert folds["squared_error"][0] == pytest.approx(np.mean(errors**2), rel=1e-9)


CALLS = {
    "HC3 errors": "model.summary(X, y, cov='HC3')",
    "errors of 1,000 clusters": "model.summary(X, y, cov='cluster', groups=groups)",
    "evaluate": "fastlin.evaluate(model, X, y)",
    "leave-one-out RidgeCV": "fastlin.RidgeCV(np.logspace(-2, 6, 20)).fit(X, y)",
    "cross_validate": "fastlin.cross_validate(model, X, y)",
}


@linux
@pytest.mark.parametrize("case", CALLS)
def test_memory_does_not_grow_with_the_rows(record, case):
    script = f"""
import numpy as np, fastlin
rng, n = np.random.default_rng(0), 8_000_000
columns = rng.random((n, 4)), rng.random(n), rng.integers(1000, size=n)
for rows in n // 4, n:
    X, y, groups = (column[:rows] for column in columns)
    model = fastlin.LinearRegression().fit(X, y)
    {CALLS[case]}
    print(peak_mb())
"""
    few, many = run(script)
    # One float for each further row would take 48 MB.
    record(f"memory growth from 2 to 8 million rows, {case}", many - few, 20, "MB")
