"""Shapes and calls that nothing was tuned to, and how fits scale with threads.

The goal is to be level with the fastest peer, and twice as fast beyond a million values.
"""

import time
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn import discriminant_analysis, linear_model

import fastlin
from fastlin.bench import peers
from fastlin.bench.problems import Problem
from fastlin.design import categories
from fastlin.kernels import double_double, glm, gram, states
from fastlin.rows import block, sample

TALL = [(100, 3), (50_000_000, 1), (5_000_000, 3), (10_000, 7), (300_000, 33), (100_000, 64)]
BROAD = [(80_000, 129), (30_000, 300), (10_000, 1000), (200, 3000)]
CLASSIFIERS = {
    "LinearDiscriminantAnalysis": partial(
        discriminant_analysis.LinearDiscriminantAnalysis, "eigen"
    ),
    "QuadraticDiscriminantAnalysis": partial(
        discriminant_analysis.QuadraticDiscriminantAnalysis, solver="eigen"
    ),
    "LogisticRegression": partial(linear_model.LogisticRegression, tol=1e-6, max_iter=500),
}


def compare(race, case, ours, rivals, n_values):
    result = race.run(case, ours)
    race.against(rivals, faster=2 if n_values > 1e6 else 1)
    return result


def both(model, peer, method, *data):
    """The same call on fastlin's model and on scikit-learn's."""
    return partial(getattr(model, method), *data), {
        "scikit-learn": partial(getattr(peer, method), *data)
    }


@pytest.mark.parametrize(("rows", "columns"), TALL + BROAD)
@pytest.mark.parametrize("call", ["lstsq", "ridge"])
def test_regression(race, call, rows, columns):
    X, y, *_ = Problem(rows, columns, correlation=0.7).regression()
    case = f"{call}, {rows:,} × {columns:,}"
    if call == "ridge":
        model, peer = fastlin.Ridge(), linear_model.Ridge()
        compare(race, case, *both(model, peer, "fit", X, y), X.size)
        np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-8)
        return
    solve = peers.normal_equations if rows > columns else peers.numpy_lstsq
    rivals = {solve.__name__.replace("_", " "): partial(solve, X, y)}
    found = compare(race, case, partial(fastlin.lstsq, X, y), rivals, X.size)
    np.testing.assert_allclose(found[0], solve(X, y), atol=1e-8)


@pytest.mark.parametrize("method", ["fit", "predict"])
def test_100_targets(race, method):
    X = Problem(100_000, 33).regression().X
    Y = X @ np.ones((33, 100)) + Problem(100_000, 100, seed=1).regression().X
    model, peer = fastlin.Ridge().fit(X, Y), linear_model.Ridge().fit(X, Y)
    data = (X, Y) if method == "fit" else (X,)
    compare(
        race,
        f"ridge {method}, 100 targets, 100,000 × 33",
        *both(model, peer, method, *data),
        X.size,
    )
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-8)


@pytest.mark.parametrize(
    ("rows", "columns", "classes"), [(100, 3, 2), (100_000, 33, 100), (10_000, 1000, 2)]
)
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers(race, name, rows, columns, classes):
    X, y, *_ = Problem(rows, columns).classification(classes)
    model, peer = getattr(fastlin, name)(), CLASSIFIERS[name]()
    case = f"{name}, {classes} classes, {rows:,} × {columns:,}"
    compare(race, case, *both(model, peer, "fit", X, y), X.size)
    np.testing.assert_allclose(model.predict_proba(X[:50]), peer.predict_proba(X[:50]), atol=1e-2)


def test_transform(race):
    X, y, *_ = Problem(500_000, 33).classification(7)
    name = "LinearDiscriminantAnalysis"
    model, peer = getattr(fastlin, name)().fit(X, y), CLASSIFIERS[name]().fit(X, y)
    found = compare(race, "LDA transform, 500,000 × 33", *both(model, peer, "transform", X), X.size)
    np.testing.assert_allclose(found.std(axis=0), peer.transform(X).std(axis=0))


@pytest.mark.parametrize("kind", ["array", "frame"])
def test_one_row(race, kind):
    X, y, *_ = Problem(1000, 33).regression()
    X = pd.DataFrame(X).add_prefix("x") if kind == "frame" else X
    model, peer = fastlin.Ridge().fit(X, y), linear_model.Ridge().fit(X, y)
    found = compare(race, f"predict one row, {kind}", *both(model, peer, "predict", X[:1]), 33)
    np.testing.assert_allclose(found, peer.predict(X[:1]))


def test_chunks_of_100_rows(race):
    X, y, *_ = Problem(10_000, 33).regression()

    def stream(kind):
        model = kind()
        for start in range(0, len(X), 100):
            model.partial_fit(X[start : start + 100], y[start : start + 100])
        return model.coef_

    rivals = {"SGDRegressor": partial(stream, linear_model.SGDRegressor)}
    found = compare(
        race, "partial_fit by 100, 10,000 × 33", partial(stream, fastlin.Ridge), rivals, X.size
    )
    np.testing.assert_allclose(found, linear_model.Ridge().fit(X, y).coef_)


def test_rank_deficient(race):
    X, y, *_ = Problem(200_000, 33).regression()
    X = np.column_stack([X, X[:, :2]])
    rivals = {"numpy.linalg.lstsq": partial(peers.numpy_lstsq, X, y)}
    found = compare(
        race, "lstsq, rank 33 of 200,000 × 35", partial(fastlin.lstsq, X, y), rivals, X.size
    )
    assert found[2] == 33


@pytest.mark.parametrize("family", ["normal", "binomial"])
def test_2000_levels(race, family):
    glum = pytest.importorskip("glum")
    X, y, *_ = Problem(100_000, 3).regression()
    frame = pd.DataFrame(X).add_prefix("x")
    frame["level"] = pd.Categorical(np.random.default_rng(1).integers(2000, size=len(X)))
    model, y = (fastlin.Ridge(), y) if family == "normal" else (fastlin.LogisticRegression(), y > 0)
    peer = glum.GeneralizedLinearRegressor(family=family, alpha=1 / len(X), drop_first=True)
    case = f"{type(model).__name__}, 2,000 levels, 100,000 rows"
    compare(race, case, partial(model.fit, frame, y), {"glum": partial(peer.fit, frame, y)}, X.size)
    np.testing.assert_allclose(np.ravel(model.coef_)[:3], peer.coef_[:3], atol=0.05)


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        (2_000_000, 1),
        (100_000, 12),
        *TALL[1:3],
        *TALL[4:],
        *BROAD[:3],
        (6000, 2500),
        (12_000, 3000),
    ],
)
def test_against_the_normal_equations(race, rows, columns):
    X, y, *_ = Problem(rows, columns, correlation=0.7).regression()
    model = fastlin.LinearRegression(fit_intercept=False)
    race.run(f"LinearRegression, {rows:,} × {columns:,}", partial(model.fit, X, y))
    race.against({"normal equations": partial(peers.normal_equations, X, y)}, faster=1)
    np.testing.assert_allclose(model.coef_, peers.normal_equations(X, y), atol=1e-8)


def test_two_threads(race):
    X, y, *_ = Problem(500_000, 100).regression()
    found = race.run("two threads, 500,000 × 100", partial(fastlin.lstsq, X, y, n_jobs=2))
    race.against({"one thread": partial(fastlin.lstsq, X, y, n_jobs=1)}, faster=1.7)
    np.testing.assert_array_equal(found[0], fastlin.lstsq(X, y, n_jobs=1)[0])


PARALLEL_KERNELS = {
    gram: ["add_rounded", "add_exact"],
    glm: ["likelihood", "likelihood_in_place"],
    states: ["finish"],
    double_double: ["add_arrays"],
    block: ["group_rows"],
    categories: ["number_small"],
    sample: ["draw_rows"],
}


@pytest.mark.parametrize("name", ["LinearRegression", *CLASSIFIERS])
def test_serial_share(record, monkeypatch, name):
    """All the time outside the kernels that release the GIL, which no number of cores shortens."""
    problem, seconds = Problem(5_000_000, 50, correlation=0.7), []
    X, y, *_ = problem.classification() if name in CLASSIFIERS else problem.regression()
    model = getattr(fastlin, name)(n_jobs=1).fit(X, y)

    def timed(kernel, *arguments):
        start = time.perf_counter()
        result = kernel(*arguments)
        seconds.append(time.perf_counter() - start)
        return result

    for module, kernels in PARALLEL_KERNELS.items():
        for kernel in kernels:
            monkeypatch.setattr(module, kernel, partial(timed, getattr(module, kernel)))
    timed(model.fit, X, y)
    share = 1 - sum(seconds[:-1]) / seconds[-1]
    assert share < 0.5
    record(f"serial share, {name}, 5,000,000 × 50", 100 * share, 2, "%")
