"""Choosing the shortest among the many solutions of a rank-deficient problem."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from fastlin.linalg.cholesky import Cholesky
from fastlin.runtime import serial_blas


def shortest_solution(equations: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row b of values, the shortest x with equations @ x = b. Equations are independent.

    Sorted rows and pivoted columns keep Householder QR accurate however the unknowns are scaled.
    """
    by_size = np.argsort(-np.abs(equations).max(axis=0), kind="stable")
    x = np.empty((len(values), equations.shape[1]), np.result_type(equations, values))
    with serial_blas(max(equations.shape)):
        q, r, order = linalg.qr(equations[:, by_size].conj().T, mode="economic", pivoting=True)
        x[:, by_size] = (q @ linalg.solve_triangular(r, values.T[order], trans="C")).T
    return x


def spread_over_dependents(
    basic: np.ndarray, dropped: np.ndarray, combination: np.ndarray
) -> np.ndarray:
    """The shortest coefficients with the same fit as `basic`, which leaves the dropped columns out.

    Column dropped[d] of the data equals the data times combination[d].
    """
    involved = np.flatnonzero(combination.any(axis=0))
    if not len(involved):
        return basic
    linked = combination.any(axis=1)
    equations = np.hstack([np.eye(len(involved)), combination[np.ix_(linked, involved)].T])
    coef = basic.copy()
    coef[:, np.append(involved, dropped[linked])] = shortest_solution(equations, basic[:, involved])
    return coef


def undetermined(dropped: np.ndarray, combination: np.ndarray) -> np.ndarray:
    """The columns whose coefficients the data leave open."""
    return np.union1d(dropped, np.flatnonzero(combination.any(axis=0)))


def leaves_intercept_open(factor: Cholesky, mean: np.ndarray, weight: float) -> bool:
    """Whether varying columns add up to a constant other than 0. `factor` is of centred columns."""
    combination = factor.dependencies()
    left_over = np.abs(mean[factor.dropped] - combination @ mean)
    noise = 1e-9 * (np.abs(combination) @ (np.abs(mean) + np.sqrt(np.abs(factor.squares) / weight)))
    noise += factor.blur_at_zero(combination, mean, weight)
    return bool((combination.any(axis=1) & (left_over > noise)).any())
