"""Every model on realistic matrices, beside its peers and beside independent columns."""

import contextlib
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matrices import KINDS, flights, independent_like, matrix
from sklearn import discriminant_analysis, linear_model

import fastlin
from fastlin.bench import peers
from fastlin.bench.problems import Problem

pytestmark = pytest.mark.filterwarnings("ignore")

CLASSIFIERS = {
    "LDA": (
        fastlin.LinearDiscriminantAnalysis,
        partial(discriminant_analysis.LinearDiscriminantAnalysis, "lsqr"),
    ),
    # Most of these matrices have a column that is constant or collinear within a class.
    "QDA": (
        partial(fastlin.QuadraticDiscriminantAnalysis, reg_param=0.01),
        partial(
            discriminant_analysis.QuadraticDiscriminantAnalysis, solver="eigen", shrinkage=0.01
        ),
    ),
    "logistic": (
        fastlin.LogisticRegression,
        partial(linear_model.LogisticRegression, solver="newton-cholesky", tol=1e-6),
    ),
}


@pytest.fixture(scope="module", params=KINDS)
def data(request):
    """A name for the table, X and y. Its scope groups the tests by matrix."""
    X, y = matrix(request.param)
    return f"{request.param}, {len(X):,} × {X.shape[1]}", X, y


def normal_equations(X, y):
    with contextlib.suppress(np.linalg.LinAlgError):  # by then they have taken their time
        peers.normal_equations(X, y)


def assert_balanced(model, X, y, alpha=0.0):
    """The residuals' products with the columns equal the penalty's pull."""
    residuals, deviations = y - model.predict(X), X - X.mean(axis=0, dtype=float)
    scale = np.linalg.norm(deviations, axis=0) * np.linalg.norm(residuals) + 1e-300
    assert (np.abs(residuals @ deviations - alpha * model.coef_) / scale).max() < 1e-6


def test_least_squares(race, data):
    name, X, y = data
    model = race.run(f"least squares, {name}", partial(fastlin.LinearRegression().fit, X, y))
    assert_balanced(model, X, y)
    plain = partial(fastlin.LinearRegression().fit, *independent_like(X))
    race.against({"independent columns": plain}, at_most=3 if "lags" in name else 1.3)
    same_type = y.astype(X.dtype)  # or NumPy would convert a float32 X
    race.against({"normal equations": partial(normal_equations, X, same_type)}, faster=1)


def test_ridge(race, data):
    name, X, y = data
    assert_balanced(race.run(f"ridge, {name}", partial(fastlin.Ridge().fit, X, y)), X, y, 1.0)
    race.against({"scikit-learn": partial(linear_model.Ridge().fit, X, y)}, faster=2)


def test_partial_fit(race, data):
    name, X, y = data

    def in_chunks():
        model = fastlin.Ridge()
        for top in range(0, len(y), 50_000):
            model.partial_fit(X[top : top + 50_000], y[top : top + 50_000])
        return model.coef_

    found, whole = race.run(f"partial_fit, {name}", in_chunks), fastlin.Ridge().fit(X, y).coef_
    assert np.linalg.norm(found - whole) < 1e-9 * np.linalg.norm(whole)
    race.against({"one fit": partial(fastlin.Ridge().fit, X, y)}, at_most=1.5)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_classifier(race, data, kind):
    (name, X, y), (ours, theirs) = data, CLASSIFIERS[kind]
    noise = np.random.default_rng(0).logistic(size=len(y)) * y.std() / 2
    labels, peer = y + noise > np.median(y), theirs()
    model = race.run(f"{kind}, {name}", partial(ours().fit, X, labels))
    race.against({"scikit-learn": partial(peer.fit, X, labels)}, faster=2)
    if kind == "logistic":
        assert model.score(X, labels) > peer.score(X, labels) - 0.005
    else:
        np.testing.assert_allclose(model.means_[1], X[labels].mean(axis=0, dtype=float), atol=1e-9)


@pytest.mark.parametrize("counts", [(12,), (12, 40), (12, 40, 7)])
def test_categories(race, counts):
    X, y, *_ = Problem(1_000_000, 50, correlation=0.7).regression()
    rng, plain = np.random.default_rng(0), pd.DataFrame(X).add_prefix("x")
    frame = plain.assign(**{f"c{n}": pd.Categorical(rng.integers(n, size=len(y))) for n in counts})
    case = f"least squares, 1,000,000 × 50 and categories of {', '.join(map(str, counts))} levels"
    model = race.run(case, partial(fastlin.LinearRegression().fit, frame, y))
    assert np.abs(model.coef_[50:]).max() < 0.05
    race.against({"without them": partial(fastlin.LinearRegression().fit, plain, y)}, at_most=1.3)


def test_thousands_of_levels(race):
    glum, table = pytest.importorskip("glum"), flights()
    X, y = table[["dep_delay", "air_time", "distance", "tailnum", "dest"]], table["arr_delay"]
    peer = glum.GeneralizedLinearRegressor(alpha=0, drop_first=True)
    rivals, case = {"glum's fit": partial(peer.fit, X, y)}, "flights with tailnum and dest"
    model = race.run(f"least squares, {case}", partial(fastlin.LinearRegression().fit, X, y))
    race.against(rivals, faster=10)
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-3)


def test_thousands_of_levels_clustered(race):
    glum, table = pytest.importorskip("glum"), flights()
    X, y = table[["dep_delay", "air_time", "distance", "tailnum", "dest"]], table["arr_delay"]
    model, groups = fastlin.LinearRegression(), table["tailnum"]
    summary = race.run(
        "fit with errors clustered by tailnum, flights with tailnum and dest",
        lambda: model.fit(X, y).summary(X, y, cov="cluster", groups=groups),
    )
    assert 0.5 < summary.se[1] / model.summary().se[1] < 3
    peer = glum.GeneralizedLinearRegressor(alpha=0, drop_first=True)
    race.against({"glum's fit": partial(peer.fit, X, y)}, at_most=3)
