"""Least squares with fewer rows than columns, solved among the rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastlin.block import Block, NotFinite, Rows
from fastlin.linalg.cholesky import Cholesky
from fastlin.passes.moments import MomentsPass
from fastlin.wide import Wide


@dataclass(slots=True)
class DualFit:
    coef: np.ndarray  # (targets, columns)
    intercept: np.ndarray
    centre: np.ndarray
    at_centre: np.ndarray
    rss: np.ndarray
    root: np.ndarray  # without a penalty, R with R'R = X X'


def fit_among_rows(
    pool: Rows,
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    alpha: float = 0.0,
    fit_intercept: bool = False,
) -> DualFit | None:
    """coef = X'a, where (X X' + alpha / w) a = y - intercept, and with an intercept sum(a) = 0.

    None leaves the problem to the general method: rows are nearly dependent, or values are extreme.
    """
    n, p = x.shape
    try:
        moments = pool.holding(Block(p, [x.T])).reduce(MomentsPass())
    except NotFinite:
        return None
    with np.errstate(over="ignore"):
        slack = alpha / (np.ones(n) if weights is None else weights)
    if moments is None or (moments.scale != 1).any() or not _is_moderate(y, slack):
        return None
    kernel = moments.uncentred()[1][1:, 1:-1]
    kernel[np.diag_indices(n)] += slack
    factor = Cholesky(kernel, 1e-16 * kernel.rounded.diagonal() + 1e-300)
    if factor.rank < n:
        return None
    a, intercept = factor.solve(Wide.of(y.T)), Wide.zeros(y.shape[1])
    if fit_intercept:
        for_ones = factor.solve(Wide.of(np.ones((1, n))))
        intercept = a.sum() / for_ones.sum()
        a -= intercept[:, None] * for_ones
    coef = a @ Wide.of(x.T).T
    shares = None if weights is None else weights / weights.max()  # their own sum may overflow
    centre = np.average(x, axis=0, weights=shares) if fit_intercept else np.zeros(p)
    residuals = a.rounded * slack
    rss = (residuals * (alpha * a.rounded)).sum(axis=1)  # w * residual = alpha * a
    return DualFit(
        coef.rounded,
        intercept.rounded,
        centre,
        (intercept + coef @ centre).rounded,
        rss,
        factor.root(),
    )


def _is_moderate(y: np.ndarray, slack: np.ndarray) -> bool:
    """Nothing here is scaled, so `a` must stay far from both ends of float64's range."""
    sizes = np.abs(y, dtype=float).max(axis=0)
    return bool(((sizes < 1e100) & ((sizes > 1e-100) | (sizes == 0))).all() and slack.max() < 1e100)
