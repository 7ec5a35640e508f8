"""Stand-ins for the Hessian that cost far less than it does."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from fastlin.linalg import blocked
from fastlin.models.glm.coordinates import Coordinates, Specification
from fastlin.models.glm.newton import Curvature
from fastlin.rows.block import Block

_ROUGH_DOUBT = 30.0
_Solve = Callable[[np.ndarray], np.ndarray]


def rough_curvature(problem: Specification, coordinates: Coordinates) -> Curvature:
    """The Hessian as if each class were as likely in every row: share_k * E[x x'] + penalty."""
    shares, free = problem.class_weights / problem.class_weights.sum(), coordinates.free
    penalty = coordinates.penalty[free] * (1 if problem.multinomial else 2)
    second_moments = coordinates.second_moments() if coordinates.has_products else None
    means, variances = coordinates.mean_and_variance()
    # Classes whose shares lie within a factor of four have one factorisation between them.
    bands, solvers = np.floor(np.log(shares.max() / shares) / math.log(4)), []
    for band in np.unique(bands):
        classes = bands == band
        share = shares[classes].mean()
        if second_moments is None:
            solver = _uncorrelated(means, variances + 2 / share * penalty[-len(means) :], free[0])
        else:
            solver = _factorised(second_moments, 2 / share * penalty)
        solvers.append((classes, 2 / shares[classes, None], solver))

    def solve(gradient: np.ndarray) -> np.ndarray:
        # Every class moves, class 0 too, and the step is relative to that one.
        moves = np.vstack([-gradient.sum(axis=0), gradient])[:, free]
        step = np.zeros(gradient.shape)
        for classes, gains, solver in solvers:
            moves[classes] = solver(moves[classes]) * gains
        step[:, free] = moves[1:] - moves[0]
        return step

    doubt = (
        _ROUGH_DOUBT
        if coordinates.has_products
        else max(unseen_weakness(problem, coordinates), _ROUGH_DOUBT)
    )
    return Curvature(solve, doubt, is_rough=True)


def _factorised(second_moments: np.ndarray, penalty: np.ndarray) -> _Solve:
    lower = second_moments.copy()
    lower.flat[:: len(lower) + 1] = (lower.diagonal() + penalty) * (1 + 1e-10)  # against rounding
    blocked.factorise(lower)
    return lambda rows: lapack.dpotrs(lower.T, rows.T)[0].T


def _uncorrelated(means: np.ndarray, variances: np.ndarray, has_intercept: bool) -> _Solve:
    def solve(rows: np.ndarray) -> np.ndarray:
        if not has_intercept:
            return rows / variances
        slopes = (rows[:, 1:] - rows[:, :1] * means) / variances
        return np.column_stack([rows[:, 0] - slopes @ means, slopes])

    return solve


def unseen_weakness(problem: Specification, coordinates: Coordinates) -> float:
    """How much flatter than a single column some direction may be. Only the penalty limits it."""
    shares = problem.class_weights / problem.class_weights.sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(
            (shares.max() / 2 * coordinates.mean_and_variance()[1] / coordinates.penalty[1:]).max()
        )


def look_uncorrelated(sample: Block) -> bool:
    """Whether a column's squared correlations with all the others add up to less than a half."""
    x = np.column_stack(sample.features).astype(float)
    with np.errstate(all="ignore"):
        x = (x - x.mean(axis=0)) / x.std(axis=0)
        (n, p), products = x.shape, x @ x.T
        # The products of different rows estimate the squared norm of the correlation matrix.
        squares = ((products**2).sum() - (products.diagonal() ** 2).sum()) / (n * (n - 1))
    return bool(squares / p - p / (n - 1) ** 2 < 1.5)
