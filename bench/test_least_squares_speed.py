"""Least squares beside its peers. Each test checks the answer and only reports the time."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import pytest
from sklearn import linear_model

import fastlin
from fastlin.bench import peers
from fastlin.bench.problems import Problem

correlated = partial(Problem, correlation=0.7)
PLAIN = correlated(1_000_000, 50)
SMALL = correlated(1000, 10)
NUMPY = {"numpy.linalg.lstsq": peers.numpy_lstsq}

generate = lru_cache(maxsize=2)(Problem.regression)


def on(data, solvers):
    """The solvers as calls without arguments, their imports and first-call costs paid."""
    for solve in solvers.values():
        solve(data.X[:2000], data.y[:2000])
    return {name: partial(solve, data.X, data.y) for name, solve in solvers.items()}


def size(problem):
    return f"{problem.rows:,} × {problem.columns}"


def lstsq(data, solver="auto"):
    return lambda: fastlin.lstsq(data.X, data.y, solver=solver)[0]


def fit(data, model=fastlin.LinearRegression):
    return lambda: model().fit(data.X, data.y, data.weights).coef_


def assert_recovered(coef, data):
    """The fitted values lie well within the noise of the true ones."""
    assert np.std(data.X[:1000] @ (coef - data.coef)) < 0.2


@pytest.mark.parametrize(
    "problem",
    [
        correlated(4_000_000, 8),
        correlated(2_000_000, 20),
        correlated(500_000, 100),
        correlated(100_000, 500),
        PLAIN,  # last, so that later cases find it generated
    ],
    ids=lambda problem: f"{problem.columns}_columns",
)
def test_width(race, problem):
    data, narrow = generate(problem), problem.columns <= 100
    assert_recovered(race.run(size(problem), lstsq(data)), data)
    race.against(on(data, peers.least_squares_peers()), faster=3 if narrow else 1.5)
    if narrow:
        race.against(on(data, NUMPY), faster=30)
    race.against(on(data, {"one read of X": peers.one_read}))


VARIANTS = {
    "fortran": {"order": "F"},
    "float32": {"dtype": "float32"},
    "weights": {"weighted": True},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(race, variant):
    plain, data = generate(PLAIN), generate(replace(PLAIN, **VARIANTS[variant]))
    assert_recovered(race.run(f"{variant}, {size(PLAIN)}", fit(data)), data)
    race.against({"plain fit": fit(plain)}, at_most=1.3)


def test_partial_fit(race):
    data, rows = generate(PLAIN), 50_000

    def in_chunks():
        model = fastlin.LinearRegression()
        for top in range(0, len(data.y), rows):
            model.partial_fit(data.X[top : top + rows], data.y[top : top + rows])
        return model.coef_

    assert_recovered(race.run(f"partial_fit by {rows:,}, {size(PLAIN)}", in_chunks), data)
    race.against({"one fit": fit(data)}, at_most=1.5)


def test_predict(race):
    X, y, *_ = generate(PLAIN)
    model = fastlin.LinearRegression().fit(X, y)
    predicted = race.run(f"predict, {size(PLAIN)}", lambda: model.predict(X))
    np.testing.assert_allclose(predicted, X @ model.coef_ + model.intercept_, atol=1e-10)
    race.against({"X @ coef": lambda: X @ model.coef_}, faster=1)


@pytest.mark.parametrize(("solver", "target"), [("auto", 12), ("qr", 8)])
def test_ill_conditioned(race, solver, target):
    data = generate(replace(PLAIN, condition=1e8, correlation=0))
    assert_recovered(race.run(f"condition 1e8, {solver}, {size(PLAIN)}", lstsq(data, solver)), data)
    race.against(on(data, NUMPY), faster=target)


def test_small_lstsq(race):
    data = generate(SMALL)
    assert_recovered(race.run(f"lstsq, {size(SMALL)}", lstsq(data)), data)
    race.against(on(data, NUMPY), faster=1)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "RidgeCV"])
def test_small_estimator(race, name):
    data = generate(SMALL)
    assert_recovered(race.run(f"{name}, {size(SMALL)}", fit(data, getattr(fastlin, name))), data)
    race.against({"scikit-learn": fit(data, getattr(linear_model, name))}, faster=4)
