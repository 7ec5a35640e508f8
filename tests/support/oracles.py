"""Slow answers that share no code with fastlin, and problems whose answers they can afford."""

import tracemalloc
from fractions import Fraction
from typing import NamedTuple

import numpy as np

_rational = np.frompyfunc(Fraction, 1, 1)


class Answer(NamedTuple):
    coef: np.ndarray
    intercept: float
    rss: float


def exact_least_squares(X, y, weights=None, intercept=True, alpha=0.0):
    """The normal equations of the given floats in rational arithmetic. X must have full rank."""
    n, p = X.shape
    z = _rational(np.column_stack([X, np.ones((n, int(intercept))), y]).astype(float))
    w = _rational(np.ones(n) if weights is None else np.array(weights, object))
    gram = (z.T * w) @ z
    system = gram[:-1].copy()
    system[range(p), range(p)] += Fraction(alpha)
    for k in range(len(system)):  # positive definite, so no pivot is zero
        pivot_row = system[k] / system[k, k]
        system -= np.outer(system[:, k], pivot_row)
        system[k] = pivot_row
    direction = np.append(system[:, -1], -1)
    solution = system[:, -1].astype(float)
    rss = float(direction @ gram @ direction)
    return Answer(solution[:p], solution[p] if intercept else 0.0, rss)


def svd_least_squares(X, y, weights=None, intercept=True, alpha=0.0):
    """The minimum-norm answer, with the penalty as extra rows. For easy data of any size."""
    X, y = np.asarray(X, float), np.asarray(y, float)
    w = np.ones(len(X)) if weights is None else np.asarray(weights, float)
    x_bar, y_bar = (np.average(v, axis=0, weights=w) * intercept for v in (X, y))
    p, root = X.shape[1], np.sqrt(w)
    a = np.vstack([(X - x_bar) * root[:, None], np.sqrt(alpha) * np.eye(p)])
    b = np.concatenate([((y - y_bar).T * root).T, np.zeros((p, *y.shape[1:]))])
    coef = np.linalg.lstsq(a, b, rcond=1e-11)[0]
    return Answer(coef.T, y_bar - x_bar @ coef, w @ (y - y_bar - (X - x_bar) @ coef) ** 2)


def digits(found, expected):
    """Correct decimal digits, in norm, up to 15."""
    error = np.linalg.norm(np.subtract(found, expected)) / np.linalg.norm(expected)
    return -np.log10(np.maximum(error, 1e-15))  # NaN stays NaN, and fails any comparison


def assert_fit(model, expected, tolerance=1e-11):
    """For answers of about unit size, as easy_problem has."""
    close = {"rtol": tolerance, "atol": tolerance}
    np.testing.assert_allclose(model.coef_, expected.coef, **close)
    np.testing.assert_allclose(model.intercept_, expected.intercept, **close)
    np.testing.assert_allclose(model.rss_, expected.rss, **close)


def easy_problem(n_rows, n_columns, n_targets=None, seed=0):
    rng = np.random.default_rng(seed)
    targets = () if n_targets is None else (n_targets,)
    X = rng.normal(size=(n_rows, n_columns)) + rng.normal(size=n_columns)
    return X, 2 + X @ rng.normal(size=(n_columns, *targets)) + rng.normal(size=(n_rows, *targets))


def random_weights(n_rows):
    return np.random.default_rng(1).uniform(0.1, 3, n_rows)


def conditioned_problem(condition, residual, n_rows=151, n_columns=7, seed=0, weights=1.0):
    """Centred columns of that condition, and a residual of that size orthogonal to them.

    A residual that the columns could partly explain would inflate the solution and hide errors.
    """
    rng = np.random.default_rng(seed)
    roots = np.sqrt(weights * np.ones(n_rows))
    basis = np.column_stack([roots, rng.normal(size=(n_rows, n_columns + 1))])
    u = np.linalg.qr(basis)[0][:, 1:] * np.sqrt(n_rows) / roots[:, None]
    v = np.linalg.qr(rng.normal(size=(n_columns, n_columns)))[0]
    X = (u[:, :-1] * np.geomspace(1, 1 / condition, n_columns)) @ v
    return X, X @ rng.uniform(1, 2, n_columns) + residual * u[:, -1]


def split(size, *arrays):
    """Consecutive chunks of the arrays that are not None."""
    given = [array for array in arrays if array is not None]
    for top in range(0, len(given[0]), size):
        yield tuple(array[top : top + size] for array in given)


def peak_bytes(call):
    call()  # compiling allocates too
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
