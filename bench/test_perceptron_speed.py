"""The perceptron beside scikit-learn's. Each test checks the answer and only reports the time."""

import tracemalloc
from functools import lru_cache

import numpy as np
import pytest
from sklearn import linear_model

import fastlin
from fastlin.bench.problems import Problem

FIVE_EPOCHS = {"max_iter": 5, "tol": None}

generate = lru_cache(maxsize=1)(Problem.classification)


@pytest.mark.parametrize(
    ("classes", "shuffle", "target"), [(2, False, 2.5), (2, True, 5), (5, True, 10)]
)
@pytest.mark.parametrize(("rows", "columns"), [(1_000_000, 50), (1_000_000, 8), (250_000, 200)])
def test_five_epochs(race, rows, columns, classes, shuffle, target):
    X, y, *_ = generate(Problem(rows, columns), classes)
    ours = fastlin.Perceptron(shuffle=shuffle, **FIVE_EPOCHS)
    theirs = linear_model.Perceptron(shuffle=shuffle, **FIVE_EPOCHS)
    order = "shuffled" if shuffle else "in order"
    race.run(
        f"perceptron, {rows:,} × {columns}, {classes} classes, {order}", lambda: ours.fit(X, y)
    )
    race.against({"scikit-learn": lambda: theirs.fit(X, y)}, faster=target)
    assert ours.n_iter_ == 5
    assert ours.score(X, y) > 1 / classes
    if not shuffle:
        np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-8)


def test_small(race):
    X, y, *_ = generate(Problem(1000, 10), 2)
    model = race.run("perceptron, 1,000 × 10", lambda: fastlin.Perceptron().fit(X, y))
    race.against({"scikit-learn": lambda: linear_model.Perceptron().fit(X, y)}, faster=4)
    assert model.score(X, y) > 0.5


def test_shards(race):
    X, y, *_ = generate(Problem(1_000_000, 50), 2)
    model, single = (fastlin.Perceptron(n_shards=n, **FIVE_EPOCHS) for n in (8, 1))
    race.run("perceptron, 1,000,000 × 50, 8 shards", lambda: model.fit(X, y))
    race.against({"one shard": lambda: single.fit(X, y)})
    assert model.score(X, y) > 0.5


@pytest.mark.parametrize("streamed", [False, True])
def test_memory(record, streamed):
    X, y, *_ = generate(Problem(1_000_000, 50), 2)
    pieces = list(zip(np.split(X, 50), np.split(y, 50), strict=True))
    data = (fastlin.chunks(pieces),) if streamed else (X, y)
    model = fastlin.Perceptron(**FIVE_EPOCHS).fit(*pieces[0])  # loads the kernels
    tracemalloc.start()
    model.fit(*data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    case = f"perceptron memory, 1,000,000 × 50 from {'a source' if streamed else 'an array'}"
    record(case, peak / 1e6, 50 if streamed else 66, "MB")
