"""Factorising and solving in double-double. Arrays hold high parts, then low ones."""

from __future__ import annotations

import numpy as np

from fastlin.kernels import double_double as dd
from fastlin.kernels.double_double import subtract_multiple
from fastlin.kernels.jit import brief, kernel
from fastlin.kernels.simd import at


@kernel
def factorise(
    matrix: np.ndarray,
    first: int,
    floor: np.ndarray,
    lower: np.ndarray,
    order: np.ndarray,
    rest: np.ndarray,
    start: int,
    stop: int,
    in_order: bool,
) -> int:
    """Pivoted Cholesky in double-double, from the lower triangle: matrix[order][:, order] = L L'.

    The matrix's rows and columns are counted from `first`.
    Each step takes the column whose remaining square stands highest above its `floor`, and the
    rank is reached when none stands above. `lower` is (2, p, p) of zeros and `rest` is (2, p).
    This call takes the steps from start to stop, and returns the rank so far.
    """
    p, plane = len(order), lower.size // 2
    for j in range(0 if start else p):
        order[j], own = j, first + j
        rest[0, j], rest[1, j] = matrix[0, own, own], matrix[1, own, own]
    for i in range(start, stop):
        best, best_ratio = -1, 1.0
        for j in range(i, p):
            ratio = rest[0, order[j]] / floor[order[j]]
            if ratio > best_ratio * (1 + 1e-9):  # ties go to the earlier column
                best, best_ratio = j, np.inf if in_order else ratio
        if best < 0:
            return i
        order[i], order[best] = order[best], order[i]
        for k in range(i):
            for part in range(2):
                lower[part, i, k], lower[part, best, k] = lower[part, best, k], lower[part, i, k]
        pivot = dd.square_root(dd.get(rest, p, order[i]))
        inverse = dd.divide((1.0, 0.0), pivot)
        dd.put(lower, plane, i * p + i, pivot)
        for j in range(i + 1, p):
            row, column = first + max(order[i], order[j]), first + min(order[i], order[j])
            known = dd.dot(at(lower, i * p), plane, at(lower, j * p), plane, i)
            entry = dd.multiply(
                dd.subtract((matrix[0, row, column], matrix[1, row, column]), known), inverse
            )
            dd.put(lower, plane, j * p + i, entry)
            dd.put(
                rest, p, order[j], dd.subtract(dd.get(rest, p, order[j]), dd.multiply(entry, entry))
            )
    return stop


@kernel
def substitute(lower: np.ndarray, forward: bool, backward: bool, x: np.ndarray) -> None:
    """Overwrite each row b of x, (2, k, rank), by L^-1 b, L'^-1 b, or one after the other."""
    p, plane, rank, x_plane = lower.shape[2], lower.size // 2, x.shape[2], x.size // 2
    for k in range(x.shape[1]):
        b = at(x, k * rank)
        for i in range(rank if forward else 0):
            rest = dd.subtract(
                dd.get(b, x_plane, i), dd.dot(at(lower, i * p), plane, b, x_plane, i)
            )
            dd.put(b, x_plane, i, dd.divide(rest, dd.get(lower, plane, i * p + i)))
        for i in range(rank - 1 if backward else -1, -1, -1):
            value = dd.divide(dd.get(b, x_plane, i), dd.get(lower, plane, i * p + i))
            dd.put(b, x_plane, i, value)
            subtract_multiple(b, x_plane, at(lower, i * p), plane, value, i)


@brief
def noise_floor(
    squares: np.ndarray, offset_squares: np.ndarray, tolerance: float, floor: np.ndarray
) -> None:
    """See `linalg.cholesky.noise_floor`."""
    for j in range(len(floor)):
        own, rounding = squares[j], 3e-30 * offset_squares[j]
        least = max(min(rounding, 1e-20 * own), tolerance * tolerance * own)
        floor[j] = least if own > rounding / 64 else np.inf


@kernel
def subtract_symmetric(matrix: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """out -= x @ matrix, for rows x, from the lower triangle. The matrix's rows may be apart."""
    p, plane, x_plane = x.shape[2], matrix.strides[0] // 8, x.size // 2
    for j in range(p):
        row = at(matrix, j * (matrix.strides[1] // 8))
        for k in range(x.shape[1]):
            own, result = at(x, k * p), at(out, k * p)
            subtract_multiple(result, x_plane, row, plane, dd.get(own, x_plane, j), j)
            product = dd.dot(row, plane, own, x_plane, j + 1)
            dd.put(result, x_plane, j, dd.subtract(dd.get(result, x_plane, j), product))
