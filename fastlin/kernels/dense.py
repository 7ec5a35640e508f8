"""Small dense kernels on summed cross-products: moving, factorising and solving.

A `gram` is (2, q, m + 1) in double-double: the lower triangle of the first m columns of Z'WZ, where
column 0 of Z is all ones, and in the last column the diagonal.
"""

from __future__ import annotations

import numpy as np

from fastlin.kernels import double_double as dd
from fastlin.kernels.jit import brief, kernel
from fastlin.kernels.simd import Pointer, Value, at, each, inlined, minimum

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


@brief
def add_moved(gram: np.ndarray, moves: np.ndarray, out: np.ndarray) -> None:
    """out += the gram of the columns z + d. `moves` is (4, q): d as a pair, then scratch."""
    half_weight = gram[0, 0, 0] / 2, gram[1, 0, 0] / 2
    for j in range(gram.shape[1]):
        moved = dd.multiply((moves[0, j], moves[1, j]), half_weight)
        moves[2, j], moves[3, j] = dd.add((gram[0, j, 0], gram[1, j, 0]), moved)
        _add_moved(out, gram, moves, j)


@brief
def difference(a: np.ndarray, b: np.ndarray, moves: np.ndarray) -> None:
    """Set `moves` to a - b, exactly."""
    for j in range(len(a)):
        moves[0, j], moves[1, j] = dd.two_sum(a[j], -b[j])


@brief
def centre(gram: np.ndarray, shift: np.ndarray, moves: np.ndarray, mean: np.ndarray) -> None:
    """Set `moves` to take the columns to their means, and `mean` to those plus the shift."""
    for j in range(gram.shape[1]):
        gap = dd.divide((gram[0, j, 0], gram[1, j, 0]), (gram[0, 0, 0], gram[1, 0, 0]))
        mean[0, j], mean[1, j] = dd.add(gap, (shift[j], 0.0))
        moves[0, j], moves[1, j] = (-gap[0], -gap[1]) if j else (0.0, 0.0)


@brief
def noise_floor(squares: np.ndarray, tolerance: float) -> None:
    """`linalg.cholesky.noise_floor` of the two rows of `squares`, into the first."""
    for j in range(squares.shape[1]):
        own, rounding = squares[0, j], 3e-30 * squares[1, j]
        floor = max(min(rounding, 1e-20 * own), tolerance * tolerance * own)
        squares[0, j] = floor if own > rounding / 64 else np.inf


@kernel
def factorise(
    matrix: np.ndarray,
    floor: np.ndarray,
    lower: np.ndarray,
    order: np.ndarray,
    rest: np.ndarray,
    start: int,
    stop: int,
    in_order: bool,
) -> int:
    """Pivoted Cholesky in double-double, from the lower triangle: matrix[order][:, order] = L L'.

    Each step takes the column whose remaining square stands highest above its `floor`, and the
    rank is reached when none stands above. `lower` is (2, p, p) of zeros and `rest` is (2, p).
    This call takes the steps from start to stop, and returns the rank so far.
    """
    p, plane = len(order), lower.size // 2
    for j in range(0 if start else p):
        order[j], rest[0, j], rest[1, j] = j, matrix[0, j, j], matrix[1, j, j]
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
            row, column = max(order[i], order[j]), min(order[i], order[j])
            known = dd.dot(at(lower, i * p), plane, at(lower, j * p), plane, i)
            entry = dd.multiply(
                dd.subtract((matrix[0, row, column], matrix[1, row, column]), known), inverse
            )
            dd.put(lower, plane, j * p + i, entry)
            dd.put(
                rest, p, order[j], dd.subtract(dd.get(rest, p, order[j]), dd.multiply(entry, entry))
            )
    return stop


@brief
def clearance(
    gram: np.ndarray, frame: tuple, precision: np.ndarray, lower: np.ndarray, order: np.ndarray
) -> tuple[float, float]:
    """How far the factorised columns, `order`, are from being rounding noise.

    `frame` is the scale and shift of `gram`, and `precision` has one entry or one for each column.
    Return the least pivot over the largest squared rounding error, each as a share of its column's
    squares, and the least root mean square of a column in the user's units.
    """
    (scale, shift), weight = frame, gram[0, 0, 0]
    pivot, noise, size = 1.0, 0.0, np.inf
    for i in range(len(order)):
        j, squares = 1 + order[i], 0.0
        for k in range(i + 1):
            squares += lower[0, i, k] * lower[0, i, k]
        raw = gram[0, j, -1] + (2 * gram[0, j, 0] + weight * shift[j]) * shift[j]
        error = precision[min(j, len(precision)) - 1]
        pivot = min(pivot, lower[0, i, i] * lower[0, i, i] / squares)
        noise = max(noise, error * error * raw / squares)
        size = min(size, np.sqrt(squares / weight) / scale[j])
    return pivot / noise, size


@inlined
def _subtract_pair_multiple(
    x: Pointer, x_plane: Value, row: Pointer, plane: Value, factor: tuple, n: Value
) -> None:
    for i, lanes in each(n):
        dd.add_products(x + i, x_plane, ((-factor[0], -factor[1]), dd.load(row, plane, i, lanes)))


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
            _subtract_pair_multiple(b, x_plane, at(lower, i * p), plane, value, i)


@brief
def solve_if_ordinary(
    sums: np.ndarray,
    least_pivot: float,
    least_square: float,
    matrix: np.ndarray,
    floor: np.ndarray,
    order: np.ndarray,
    rest: np.ndarray,
    lower: np.ndarray,
    x: np.ndarray,
    rss: np.ndarray,
) -> bool:
    """Least squares without the column of ones into x[1], if sizes and condition are moderate.

    Each column's squares must exceed `least_square`, and the others must leave the share
    `least_pivot` of them unexplained.
    """
    p, plane = len(order), x.size // 2
    for j in range(p):
        for i in range(j + 1):
            matrix[0, j, i], matrix[1, j, i] = dd.two_sum(
                sums[0, 1 + j, 1 + i], sums[1, 1 + j, 1 + i]
            )
        floor[j] = least_pivot * matrix[0, j, j]
        if not least_square < matrix[0, j, j] < 1e100:
            return False
    if factorise(matrix, floor, lower, order, rest, 0, p, False) < p:
        return False
    for k in range(len(rss)):
        for j in range(p):
            x[0, k, j], x[1, k, j] = dd.two_sum(
                sums[0, 1 + p + k, 1 + order[j]], sums[1, 1 + p + k, 1 + order[j]]
            )
    substitute(lower, True, False, x)
    for k in range(len(rss)):
        squares = sums[0, 1 + p + k, -1], sums[1, 1 + p + k, -1]
        if not 1e-100 < squares[0] < 1e100:
            return False
        rss[k] = max(
            dd.subtract(squares, dd.dot(at(x, k * p), plane, at(x, k * p), plane, p))[0], 0.0
        )
    substitute(lower, False, True, x)
    for k in range(len(rss)):
        for j in range(p):
            x[1, k, order[j]] = x[0, k, j]
    return True
