"""Small dense kernels on summed cross-products: judging, moving, factorising and solving.

A `gram` is (2, q, m + 1) in double-double: the lower triangle of the first m columns of Z'WZ, where
column 0 of Z is all ones, and in the last column the diagonal.
"""

from __future__ import annotations

import numpy as np

from fastlin.kernels import double_double as dd
from fastlin.kernels.cpu import LANES, STRIP
from fastlin.kernels.jit import brief, kernel
from fastlin.kernels.simd import Pointer, Value, at, each, inlined, lane_sums, loop, minimum, zeros

# What `finish` reports about the scale and shift that the sums were taken with.
SOUND, MAYBE_EMPTY, DOUBTFUL, NOT_FINITE = range(4)


@brief
def finish(sums: np.ndarray, largest: np.ndarray, gram: np.ndarray) -> int:
    """Copy a kernel's sums into a gram of zeros. `largest` holds the magnitudes that the survey saw."""
    n_leading, verdict, plane = gram.shape[2] - 1, SOUND, gram.size // 2
    for j in range(gram.shape[1]):
        last = j if j < n_leading else sums.shape[2] - 1
        for i in range(n_leading + 1):
            if j < i < n_leading:
                continue
            source = last if i == n_leading else i
            value = dd.two_sum(sums[0, j, source], sums[1, j, source])
            dd.put(gram, plane, j * (n_leading + 1) + i, value)
        square, linear = gram[0, j, n_leading], gram[0, j, 0]
        if not square < np.inf:
            return NOT_FINITE
        off_centre = j > 0 and linear / gram[0, 0, 0] * linear > 0.999 * square
        if square > 2.0**400 or off_centre:
            verdict = DOUBTFUL
        elif largest[j] == 0 and square < 2.0**-400:  # zeros, or values whose squares underflow
            verdict = max(verdict, MAYBE_EMPTY)
    return verdict


@inlined
def _strip_dots(rows: Pointer, step: Value, other: Pointer, n: Value, out: Pointer) -> None:
    """Dot products of STRIP rows with another. Up to LANES - 1 entries past n must multiply to 0."""
    sums = zeros(STRIP)
    for i in loop(0, n, LANES):
        for k, cell in enumerate(sums):
            cell.add_product(rows.load(k * step + i), other.load(i))
    out[0] = lane_sums([cell.value for cell in sums])


@kernel
def judge(
    sums: np.ndarray,
    n_leading: int,
    groups: np.ndarray,
    margin: float,
    lower: np.ndarray,
    dots: np.ndarray,
) -> int:
    """Count the leading columns that stay well conditioned once the groups' means are removed.

    Cholesky's method on G - margin * diag(G) succeeds exactly when the scaled G has no eigenvalue
    below the margin. Each target is judged against the features alone, and empty columns pass.
    `lower` is zero scratch of (q + STRIP, m + LANES), and `groups` are level sums or nothing.
    """
    width, step = sums.shape[1], lower.shape[1]
    for j in range(width):
        diagonal = sums[0, j, j if j < n_leading else sums.shape[2] - 1]
        lower[j, step - 1] = (1 - margin) * diagonal if diagonal > 0 else 1.0
    for j in range(width):
        if j == 0 and len(groups):
            continue
        for level in range(len(groups)):
            if groups[level, 0, 0] > 0:
                lower[j, step - 1] -= groups[level, 0, j] ** 2 / groups[level, 0, 0]
        if not lower[j, step - 1] > 0:
            return j
    for i in range(1 if len(groups) else 0, width):
        if not lower[i, step - 1] > 0:
            return i
        if i >= n_leading:
            continue
        gain = 1 / np.sqrt(lower[i, step - 1])
        for j in range(i + 1, width):
            dots[j] = sums[0, j, i]
        for level in range(len(groups)):
            if groups[level, 0, 0] > 0:
                mean = groups[level, 0, i] / groups[level, 0, 0]
                _subtract_multiple(
                    at(dots, i + 1),
                    at(groups, level * 2 * groups.shape[2] + i + 1),
                    mean,
                    width - i - 1,
                )
        for first in range(i + 1, width, STRIP):
            _strip_dots(
                at(lower, first * step), step, at(lower, i * step), i, at(dots, width + LANES)
            )
            for j in range(first, min(first + STRIP, width)):
                lower[j, i] = (dots[j] - dots[width + LANES + j - first]) * gain
                lower[j, step - 1] -= lower[j, i] ** 2
    return width


@inlined
def _subtract_multiple(target: Pointer, row: Pointer, factor: Value, n: Value) -> None:
    for i, lanes in each(n):
        target[i] = target.load(i, lanes) - row.load(i, lanes) * factor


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


@kernel
def factorise(
    matrix: np.ndarray, floor: np.ndarray, lower: np.ndarray, order: np.ndarray, rest: np.ndarray
) -> int:
    """Pivoted Cholesky in double-double, from the lower triangle: matrix[order][:, order] = L L'.

    Each step takes the column whose remaining square stands highest above its `floor`, and the
    rank is reached when none stands above. `lower` is (2, p, p) of zeros and `rest` is (2, p).
    """
    p, plane = len(order), lower.size // 2
    for j in range(p):
        order[j], rest[0, j], rest[1, j] = j, matrix[0, j, j], matrix[1, j, j]
    for i in range(p):
        best, best_ratio = -1, 1.0
        for j in range(i, p):
            ratio = rest[0, order[j]] / floor[order[j]]
            if ratio > best_ratio * (1 + 1e-9):  # ties go to the earlier column
                best, best_ratio = j, ratio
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
    return p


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
