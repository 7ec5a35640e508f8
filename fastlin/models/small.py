"""Small, ordinary least-squares problems, where planning tasks would cost more than the sums."""

from __future__ import annotations

import numpy as np

from fastlin import precision
from fastlin.kernels import dense, gram
from fastlin.kernels.levels import NO_LEVELS
from fastlin.kernels.panel import Reader
from fastlin.linalg.noise import PIVOT_SLACK
from fastlin.linalg.svd import singular_values

_MOST_PRODUCTS = 1 << 20
_MOST_COLUMNS = 64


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
        0,
        n,
        gram.identity_frame(reader.width),
        1 + p,
        *gram.exact_scratch(reader),
        sums,
        NO_LEVELS,
    )
    lower, x, rss = np.zeros((2, p, p)), np.empty((2, k, p)), np.empty(k)
    scratch = np.empty((2, p, p)), np.empty(p), np.empty(p, np.int64), np.empty((2, p))
    least_pivot = max(1e-12, PIVOT_SLACK * p * precision.of_type(a.dtype) ** 2)
    least_square = n * precision.TINY**2
    if not dense.solve_if_ordinary(sums, least_pivot, least_square, *scratch, lower, x, rss):
        return None
    return x[1], rss, p, singular_values(lower[0].T)
