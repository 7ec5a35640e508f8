"""Whether float64 sums keep their digits.

Each errs by a few times 2^-53 of its columns' lengths. That leaves 11 digits or more if the matrix,
scaled to a unit diagonal, has no eigenvalue below MARGIN. Sums by level are exact, so only the
numeric columns must keep that distance, from the levels and from one another.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import blas, lapack

from fastlin.linalg import blocked
from fastlin.moments.state import Moments, level_ranges
from fastlin.system.blas import serial_blas

MARGIN = 2.0**-13
# Levels that differ only in rows lighter than this share of all cannot be told apart in float64.
_LIGHTEST_CELL = 2.0**-34


def explained_squares(moments: Moments, floors: np.ndarray, margin: float) -> np.ndarray | None:
    """What the features explain of each target, or None if some column is too close to others.

    A column's errors do not matter while its mean square is below its entry in `floors`.
    """
    sums, m = moments.gram.rounded, 1 + moments.n_features
    squares = sums[:, -1]
    slack = floors * moments.weight - margin * squares + (squares == 0)
    lower, below, left = sums[:m, :m].copy(), sums[m:, :m], squares[m:]
    with serial_blas(len(moments.scale) + sum(map(len, moments.levels))):
        if moments.levels:
            if (known := _along_levels(moments)) is None:
                return None
            known[:, 0] = 0.0
            products = known.T @ known[:, :m]
            lower -= products[:m]
            below, left = below - products[m:], left - (known[:, m:] ** 2).sum(axis=0)
            lower[1:, 0] = below[:, 0] = 0.0  # the levels span the constant
        lower.flat[:: m + 1] += slack[:m]
        if not blocked.factorise(lower):
            return None
        along = _forward(lower.T, below.T) ** 2
    return along[1:].sum(axis=0) if (left + slack[m:] > along.sum(axis=0)).all() else None


def _forward(upper: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Solve upper.T @ x = columns. OpenBLAS's dtrtrs would start threads for the least of these."""
    return blas.dtrsm(1.0, upper, columns, trans_a=1) if columns.size else columns


def _along_levels(moments: Moments) -> np.ndarray | None:
    """The numeric columns' coordinates in an orthonormal basis of all the indicators."""
    sums, spans = moments.level_sums.rounded, level_ranges(moments.levels)
    gains = np.divide(1, np.sqrt(sums[:, 0]), out=np.zeros(len(sums)), where=sums[:, 0] > 0)
    unit, largest = sums * gains[:, None], spans[moments.largest_category]
    if len(spans) == 1:
        return unit
    lightest = _LIGHTEST_CELL * moments.weight
    if any(((t.rounded > 0) & (t.rounded < lightest)).any() for t in moments.pairs.values()):
        return None
    # The largest category's indicators are orthogonal already. Take them out of the others.
    others = np.delete(np.arange(len(sums)), largest)
    overlap = moments.overlaps(others).rounded * gains[others] * gains[:, None]
    rest = overlap[others] - overlap[largest].T @ overlap[largest]
    factor, order, rank, _ = lapack.dpstrf(rest, tol=_LIGHTEST_CELL / 16)
    left = (unit[others] - overlap[largest].T @ unit[largest])[order[:rank] - 1]
    left = _forward(factor[:rank, :rank], left)
    return np.vstack([unit[largest], left])


def cost_of_judging(level_counts: list[int]) -> float:
    """In products."""
    return sum(level_counts) * (sum(level_counts) - max(level_counts, default=0)) ** 2
