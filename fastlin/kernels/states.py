"""Summed cross-products: finishing them, moving them to another shift, and merging them.

A `gram` is (2, q, m + 1) in double-double: the lower triangle of the first m columns of Z'WZ, where
column 0 of Z is all ones, and in the last column the diagonal.
"""

from __future__ import annotations

import numpy as np

from fastlin.kernels import double_double as dd
from fastlin.kernels.double_double import subtract_multiple
from fastlin.kernels.jit import brief, kernel
from fastlin.kernels.simd import Pointer, Value, at, each, inlined, minimum

Stack = tuple[np.ndarray, np.ndarray]  # grams and their shifts, along a first axis

# What `finish` reports about the scale and shift that the sums were taken with.
SOUND, OFF_CENTRE, OUT_OF_RANGE, NOT_FINITE = range(4)


@inlined
def _copy_normalised(
    source: Pointer, plane: Value, out: Pointer, out_plane: Value, n: Value
) -> None:
    for i, lanes in each(n):
        out[i], out[out_plane + i] = dd.two_sum(*dd.load(source, plane, i, lanes))


@kernel
def finish(sums: np.ndarray, gram: np.ndarray, start: int, stop: int) -> int:
    """Copy these rows of a kernel's sums into a gram of zeros."""
    n_leading, verdict = gram.shape[2] - 1, SOUND
    for j in range(start, stop):
        source, row = at(sums, j * sums.shape[2]), at(gram, j * gram.shape[2])
        _copy_normalised(source, sums.size // 2, row, gram.size // 2, min(j + 1, n_leading))
        last = j if j < n_leading else sums.shape[2] - 1
        square, gram[1, j, n_leading] = dd.two_sum(sums[0, j, last], sums[1, j, last])
        gram[0, j, n_leading], linear = square, gram[0, j, 0]
        if not square < np.inf:
            return NOT_FINITE
        if square > 2.0**400:
            verdict = OUT_OF_RANGE
        elif j > 0 and linear / sums[0, 0, 0] * linear > 0.999 * square:
            verdict = max(verdict, OFF_CENTRE)
    return verdict


@inlined
def _add_moved(out: Pointer, gram: Pointer, moves: Pointer, j: Value) -> None:
    """out[j] += gram[j] + d_j t + t_j d, up to the diagonal and in the last column."""
    width, row_length = gram.shape[1:]
    plane, n = width * row_length, minimum(j + 1, row_length - 1)
    own_d, own_t = dd.get(moves, width, j), dd.get(moves + 2 * width, width, j)

    def add(i: Value, column: Value, lanes: int) -> None:
        d, t = (dd.load(moves + k * width, width, column, lanes) for k in (0, 2))
        dd.add_to(out + j * row_length + i, plane, dd.load(gram + j * row_length, plane, i, lanes))
        dd.add_products(out + j * row_length + i, plane, (own_d, t, own_t, d))

    for i, lanes in each(n):
        add(i, i, lanes)
    add(row_length - 1, j, 1)


@kernel
def add_moved(gram: np.ndarray, moves: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    """These rows of out += the gram of the columns z + d. `moves` is from `plan_move`."""
    for j in range(start, stop):
        _add_moved(out, gram, moves, j)


@brief
def plan_move(gram: np.ndarray, shift: np.ndarray, point: np.ndarray, moves: np.ndarray) -> None:
    """Fill `moves`, (4, q), with pairs: d = shift - point, and t = sum(w z) + d sum(w) / 2.

    With no `point`, d takes the columns to their means.
    """
    weight = gram[0, 0, 0], gram[1, 0, 0]
    for j in range(gram.shape[1]):
        total = gram[0, j, 0], gram[1, j, 0]
        if len(point):
            move = dd.two_sum(shift[j], -point[j])
        else:
            move = dd.divide(total, (-weight[0], -weight[1])) if j else (0.0, 0.0)
        moves[0, j], moves[1, j] = move
        moves[2, j], moves[3, j] = dd.add(total, dd.multiply(move, (weight[0] / 2, weight[1] / 2)))


@brief
def find_means(shift: np.ndarray, moves: np.ndarray, mean: np.ndarray) -> None:
    """The means of z + shift, from the moves that take the columns there."""
    for j in range(len(shift)):
        start = shift[j] if j else 1.0
        mean[0, j], mean[1, j] = dd.subtract((start, 0.0), (moves[0, j], moves[1, j]))


@kernel
def merge(a: Stack, b: Stack, out: Stack, moves: np.ndarray) -> None:
    """Merge two stacks of states of equal scales, pair by pair, into grams of zeros."""
    for k in range(len(a[0])):
        weight, shift = a[0][k, 0, 0, 0] + b[0][k, 0, 0, 0], out[1][k]
        for j in range(len(shift)):
            shift[j] = a[1][k, j] + (b[1][k, j] - a[1][k, j]) * (b[0][k, 0, 0, 0] / weight)
        for grams, shifts in (a, b):
            plan_move(grams[k], shifts[k], shift, moves)
            add_moved(grams[k], moves, out[0][k], k * 0, len(shift))  # a literal would compile anew


@kernel
def pool(
    gram: np.ndarray,
    centred: np.ndarray,
    sums: np.ndarray,
    gaps: np.ndarray,
    total: np.ndarray,
    within: np.ndarray,
) -> None:
    """Find each class's mean less the overall one, and the covariances overall and within classes.

    `sums` is (2, classes, q), and `gaps` comes as zeros.
    """
    weight, p = (gram[0, 0, 0], gram[1, 0, 0]), gaps.shape[2]
    for j in range(p):
        for i in range(j + 1):
            entry = dd.divide((centred[0, 1 + j, 1 + i], centred[1, 1 + j, 1 + i]), weight)
            total[0, j, i], total[1, j, i] = total[0, i, j], total[1, i, j] = entry
            within[0, j, i], within[1, j, i] = entry
    for k in range(sums.shape[1]):
        own, row = (sums[0, k, 0], sums[1, k, 0]), at(gaps, k * p)
        for j in range(p if own[0] else 0):
            mean = dd.divide((gram[0, 1 + j, 0], gram[1, 1 + j, 0]), weight)
            gap = dd.subtract(dd.divide((sums[0, k, 1 + j], sums[1, k, 1 + j]), own), mean)
            dd.put(row, gaps.size // 2, j, gap)
            factor = dd.multiply(gap, dd.divide(own, weight))
            subtract_multiple(at(within, j * p), p * p, row, gaps.size // 2, factor, j + 1)
    dd.mirror(within)
