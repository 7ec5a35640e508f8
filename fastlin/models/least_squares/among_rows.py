"""Least squares with fewer rows than columns, solved among the rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fastlin.linalg.cholesky import Cholesky
from fastlin.linalg.double_double import DoubleDouble
from fastlin.models.least_squares.fit import COEFFICIENT_OVERFLOWS
from fastlin.models.least_squares.svd import column_space, solve_in_span
from fastlin.moments.noise import PIVOT_SLACK
from fastlin.moments.passes import MomentsPass
from fastlin.rows.block import Block, NotFinite
from fastlin.rows.passes import Rows
from fastlin.rows.precision import UNKNOWN
from fastlin.system.blas import serial_blas

_NO_PENALTY = np.zeros(1)


@dataclass(slots=True)
class DualFit:
    coef: np.ndarray  # (targets, columns)
    intercept: np.ndarray
    centre: np.ndarray
    at_centre: np.ndarray
    rss: np.ndarray
    rank: int  # of X, centred if there is an intercept; without a penalty
    root: np.ndarray  # from `fit_among_rows` without a penalty, R with R'R = X X'


def fit_among_rows(
    pool: Rows,
    x: np.ndarray,
    y: np.ndarray,
    error: float,
    weights: np.ndarray | None = None,
    alphas: np.ndarray = _NO_PENALTY,
    fit_intercept: bool = False,
) -> DualFit | None:
    """coef = X'a, where (X X' + alpha / w) a = y - intercept, and with an intercept sum(a) = 0.

    `error` is the precision of X, and `alphas` has one entry or one for each target.
    None leaves the problem to another method: rows are nearly dependent, or values are extreme.
    """
    n, p = x.shape
    try:
        moments = pool.holding(Block(p, [x.T])).reduce(MomentsPass())
    except NotFinite:
        return None
    with np.errstate(over="ignore"):
        slack = alphas[:, None] / (np.ones(n) if weights is None else weights)
    if moments is None or (moments.scale != 1).any() or not _is_moderate(y, slack):
        return None
    products = moments.uncentred()[1][1:, 1:-1]
    a, intercept = DoubleDouble.zeros(y.shape[1], n), DoubleDouble.zeros(y.shape[1])
    for first, targets in _by_penalty(alphas):
        kernel = products.copy()
        kernel[np.diag_indices(n)] += slack[first]
        least_pivot = max(1e-16, 0.0 if alphas[first] else PIVOT_SLACK * error**2)
        factor = Cholesky(kernel, least_pivot * kernel.rounded.diagonal() + 1e-300)
        if factor.rank < n or factor.pivots().min() < least_pivot:
            return None
        a[targets] = factor.solve(DoubleDouble.of(y.T[targets]))
        if fit_intercept:
            for_ones = factor.solve(DoubleDouble.of(np.ones((1, n))))
            intercept[targets] = a[targets].sum() / for_ones.sum()
            a[targets] -= intercept[targets][:, None] * for_ones
    coef = a @ DoubleDouble.of(x.T).T
    centre = np.average(x, axis=0, weights=_shares(weights)) if fit_intercept else np.zeros(p)
    residuals = a.rounded * slack
    return DualFit(
        coef=coef.rounded,
        intercept=intercept.rounded,
        centre=centre,
        at_centre=(intercept + coef @ centre).rounded,
        rss=(residuals * (alphas[:, None] * a.rounded)).sum(axis=1),  # w * residual = alpha * a
        rank=n - fit_intercept,
        root=factor.root(),
    )


def fit_by_svd(
    x: np.ndarray,
    y: np.ndarray,
    stored: np.ndarray,
    weights: np.ndarray | None,
    alphas: np.ndarray,
    fit_intercept: bool,
) -> DualFit:
    """As `fit_among_rows`, for any rows, in float64. `stored` is the precision of X's columns."""
    shares, heaviest = _shares(weights), 1.0 if weights is None else weights.max()
    roots = np.ones((len(x), 1)) if shares is None else np.sqrt(shares)[:, None]
    (centre, a), (at_centre, b) = (_centred(z, shares, fit_intercept) for z in (x, y))
    a, b, sizes = a * roots, b * roots, np.abs(x) * roots
    coef, rank = np.empty((y.shape[1], x.shape[1])), 0
    with serial_blas(x.shape[1]), np.errstate(over="ignore", under="ignore", invalid="ignore"):
        for first, targets in _by_penalty(alphas):
            precision, own = UNKNOWN if alphas[first] else stored, b[:, targets]
            span, equations = column_space(a, sizes, precision, own, len(x) - fit_intercept)
            damping = alphas[first] ** 0.5 / heaviest**0.5
            coef[targets] = solve_in_span(a, precision, span, equations, own, damping)
            rank = rank if first else len(span)
        rss = (((b - a @ coef.T) * heaviest**0.5) ** 2).sum(axis=0)
    if not np.isfinite(coef).all():
        raise ValueError(COEFFICIENT_OVERFLOWS)
    intercept = (
        DoubleDouble.of(at_centre)
        .minus_dots(DoubleDouble.of(coef), DoubleDouble.of(centre))
        .rounded
    )
    return DualFit(coef, intercept, centre, at_centre, rss, rank, root=np.zeros((0, len(x))))


def _by_penalty(alphas: np.ndarray) -> Iterator[tuple[int, slice | np.ndarray]]:
    """The first target with each penalty, and all that have it."""
    if len(alphas) == 1:
        yield 0, slice(None)
        return
    for first in np.unique(alphas, return_index=True)[1].tolist():
        yield first, np.flatnonzero(alphas == alphas[first])


def _shares(weights: np.ndarray | None) -> np.ndarray | None:
    """The weights' own sum may overflow."""
    return None if weights is None else weights / weights.max()


def _centred(
    z: np.ndarray, shares: np.ndarray | None, centres: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The means and the deviations. Going by way of a row makes a constant column exactly 0."""
    if not centres:
        return np.zeros(z.shape[1]), z
    origin = z[0 if shares is None else shares.argmax()]
    gap = np.average(z - origin, axis=0, weights=shares)
    return origin + gap, z - origin - gap


def _is_moderate(y: np.ndarray, slack: np.ndarray) -> bool:
    """Nothing here is scaled, so `a` must stay far from both ends of float64's range."""
    sizes = np.abs(y, dtype=float).max(axis=0)
    return bool(((sizes < 1e100) & ((sizes > 1e-100) | (sizes == 0))).all() and slack.max() < 1e100)
