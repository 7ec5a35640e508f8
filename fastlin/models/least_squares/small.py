"""Small, ordinary least-squares problems, where planning tasks would cost more than the sums."""

from __future__ import annotations

import functools

import numpy as np

from fastlin.kernels import dense, gram
from fastlin.kernels.levels import NO_LEVELS
from fastlin.kernels.panel import Reader
from fastlin.linalg.svd import singular_values
from fastlin.moments import tiny
from fastlin.moments.noise import PIVOT_SLACK
from fastlin.rows import precision

_MOST_PRODUCTS = 1 << 20
_MOST_COLUMNS = 64


@functools.cache
def _limits(type_code: str) -> tuple[float, float]:
    """A type's precision, and the size above which no column of it is tiny."""
    stored = precision.of_type(np.dtype(type_code))
    return stored, tiny.ceiling(stored)


def solve_small(
    a: np.ndarray, b: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int, np.ndarray] | None:
    """Coefficients, residual sums, rank and singular values, from unshifted double-double sums.

    None leaves the problem to the general method: it is large, or needs scaling, centring, a
    decision on its rank or an error message.
    """
    (n, p), k = a.shape, b.shape[1]
    if p + k > _MOST_COLUMNS or n * (p + k) ** 2 > _MOST_PRODUCTS:
        return None
    reader = Reader([a, b], n)
    sums = gram.new_sums(reader.width, 1 + p)
    gram.add_exact(
        reader.table,
        (0, n, 1, 0, 1 + p),
        gram.identity_frame(reader.width),
        1 + p,
        np.zeros((1, gram.slot_size(reader, True))),
        sums,
        NO_LEVELS,
    )
    lower, x, rss = np.zeros((2, p, p)), np.empty((2, k, p)), np.empty(k)
    scratch = np.empty((2, p, p)), np.empty(p), np.empty(p, np.int64), np.empty((2, p))
    stored, ceiling = _limits(a.dtype.char)
    least_pivot, arrays = max(1e-12, PIVOT_SLACK * p * stored**2), (*scratch, lower, x, rss)
    if not dense.solve_if_ordinary(sums, least_pivot, n * ceiling**2, *arrays):
        # A small column can be cleared by the others' sizes, which take time to look up.
        largest = (sums[0].diagonal()[1 : 1 + p].max() / n) ** 0.5
        least_square = n * tiny.ceiling(stored, largest, n) ** 2
        if not dense.solve_if_ordinary(sums, least_pivot, least_square, *arrays):
            return None
    return x[1], rss, p, singular_values(lower[0].T)
