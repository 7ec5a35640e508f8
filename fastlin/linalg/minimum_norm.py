"""Choosing the shortest among the many solutions of a rank-deficient problem."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from fastlin.linalg.cholesky import Cholesky, Symmetric
from fastlin.linalg.double_double import DOUBLE, DoubleDouble
from fastlin.system.blas import serial_blas

# For shorter coefficients, fitted values may move by this share of the noise, in squares.
HARMLESS = 1e-6
# Below these shares of the noise and of the fitted values, a move is not even worth mending.
_UNNOTICED, _ROUNDED = 1e-20, 1e-28
_MANY_COLUMNS = 200  # too many for an equation each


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


@dataclass(frozen=True)
class Dependencies:
    """Column dropped[d] of the data is the data times combination[d], or nearly so.

    Nearly is not enough if that column's coefficient becomes huge, so the fit is checked.
    """

    dropped: np.ndarray
    combination: np.ndarray
    scatter: Symmetric
    factor: Cholesky  # of the scatter
    scale: np.ndarray  # these columns are the user's times this
    precision: np.ndarray
    # A constant column that centring emptied, and all the means times the root of the weight.
    anchor: tuple[int, DoubleDouble] | None = None

    def shortest(
        self, basic: DoubleDouble, noise: np.ndarray, target_scale: np.ndarray | float = 1.0
    ) -> tuple[DoubleDouble, bool]:
        """The shortest coefficients in the user's units that fit as `basic`, which has no dropped.

        `noise` is each target's residual sum. Also return whether the fit moved noticeably.
        """
        units = self.scale / np.reshape(target_scale, (-1, 1))
        fitted, lengths = self._squares(basic), self._lengths()
        stored = np.broadcast_to(self.precision, len(lengths))[self.dropped].max(initial=DOUBLE)
        allowed = HARMLESS * noise + max(stored**2, _ROUNDED) * fitted
        allowed += (4 * DOUBLE * np.abs(basic.rounded) @ lengths) ** 2
        # What a coefficient of 1 on each dropped column costs, with its rounding to float64.
        costs = np.abs(self.factor.unexplained[self.dropped])
        costs += (DOUBLE * np.abs(self.combination) @ lengths) ** 2

        used = np.flatnonzero(self.combination.any(axis=1))
        while len(used):
            dropped = self.dropped[used]
            combination = self.combination[used] * self.scale / self.scale[dropped, None]
            changed = undetermined(dropped, combination)
            coef = _spread_over_dependents(basic.rounded * units, dropped, combination)
            beta = basic.copy()
            beta[:, changed] = (coef / units)[:, changed]
            if (self._squares(beta - basic) <= _UNNOTICED * noise + _ROUNDED * fitted).all():
                return beta, False
            harmful = (beta.rounded[:, dropped] ** 2 * costs[used] > allowed[:, None]).any(axis=0)
            if not harmful.any():
                return self._refitted(beta, basic), True
            used = used[~harmful]
        return basic, False

    def _lengths(self) -> np.ndarray:
        levels = self.anchor[1].rounded if self.anchor else 0.0
        return np.sqrt(np.abs(self.factor.squares) + levels**2)

    def _squares(self, beta: DoubleDouble) -> np.ndarray:
        """Of the values that these coefficients give."""
        squares = (beta * self.scatter.times(beta)).sum().rounded
        return np.abs(squares) + ((beta @ self.anchor[1]).rounded ** 2 if self.anchor else 0.0)

    def _refitted(self, beta: DoubleDouble, basic: DoubleDouble) -> DoubleDouble:
        """With the kept columns making up, in double-double, for what the dropped ones add."""
        beta = beta + self.factor.solve(self.scatter.times(basic - beta))
        if self.anchor:
            column, levels = self.anchor
            beta[:, column] += (basic - beta) @ levels / levels[column]
        return beta


def _spread_over_dependents(
    basic: np.ndarray, dropped: np.ndarray, combination: np.ndarray
) -> np.ndarray:
    """The shortest coefficients with the same fit as `basic` if the dependencies are exact."""
    involved = np.flatnonzero(combination.any(axis=0))
    coef, both = basic.copy(), np.append(involved, dropped)
    if len(involved) > max(_MANY_COLUMNS, 4 * len(dropped)):  # take away the part in the null space
        null = np.hstack([combination[:, involved], -np.eye(len(dropped))])
        coef[:, both] -= shortest_solution(null, np.einsum("kj,dj->kd", basic[:, both], null))
    else:
        equations = np.hstack([np.eye(len(involved)), combination[:, involved].T])
        coef[:, both] = shortest_solution(equations, basic[:, involved])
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
