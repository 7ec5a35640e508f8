"""Weighted cross-products of Z = [1, X, Y], summed panel by panel into double-double.

With q columns in Z, of which the first m are not targets, `sums` is (2, q, m + STRIP or more).
Entry [j, i] holds sum(w z_j z_i) for i <= j and i < m; the last entry of row j holds sum(w z_j^2)
for targets. Products of two different targets are never needed.
"""

from __future__ import annotations

import functools

import numpy as np

from fastlin.kernels.cpu import EXACT_WIDTH, FAST_WIDTH, LANES, STRIP
from fastlin.kernels.double_double import add_to, dot, two_product, two_sum
from fastlin.kernels.elementary import power_of_two_below
from fastlin.kernels.jit import kernel
from fastlin.kernels.levels import Levels, add_level_sums
from fastlin.kernels.panel import (
    COLUMNS_END,
    FILLED,
    HEIGHT,
    LOW_END,
    STRIDE,
    WEIGHTED,
    Reader,
    locate,
    new_column,
    new_place,
    pack,
    pack_low,
    pack_weights,
    plan_prefetch,
    round_up,
    scratch,
)
from fastlin.kernels.simd import (
    Pointer,
    Value,
    across,
    at,
    inlined,
    loop,
    maximum,
    multiply_add,
    select,
    splat,
    sqrt,
    zeros,
)
from fastlin.kernels.survey import FRAME_ROWS, SCALE, SHIFT, ZERO
from fastlin.kernels.tiles import (
    column_dot,
    combine,
    cross_products,
    exact_cross_products,
    tile_turns,
)


def new_sums(width: int, n_leading: int) -> np.ndarray:
    return np.zeros((2, width, round_up(n_leading, STRIP) + 1))


@functools.lru_cache(maxsize=32)
def identity_frame(width: int) -> np.ndarray:
    frame = np.zeros((FRAME_ROWS, width))
    frame[SCALE] = 1.0
    return frame


def exact_scratch(reader: Reader) -> tuple[np.ndarray, np.ndarray]:
    """The panels and norms that `add_exact` works in."""
    count, size = 4 if reader.weighted else 2, (reader.width + STRIP) * reader.stride
    panels = scratch("exact", count * size)[: count * size].reshape(count, size)
    return panels, np.zeros((2, reader.width + STRIP))


@inlined
def pack_rooted(
    table: Pointer,
    top: Value,
    stop: Value,
    frame: Pointer,
    turns: Value,
    place: Pointer,
    panel: Pointer,
) -> None:
    """Pack sqrt(w) * Z for the rows from `top`. `turns` of work on the panel will follow."""
    mask, width = new_column(), frame.shape[1]
    height = locate(table, top, stop, 1, place, mask)
    plan_prefetch(table, top + height, turns, place)
    pack_weights(table, place, frame[0], mask, panel)
    for r in loop(0, height * table[WEIGHTED], LANES):
        panel[r] = sqrt(panel.load(r))
    pack(table, place, frame + SCALE * width, frame + SHIFT * width, panel, panel)


@inlined
def add_target_squares(panel: Pointer, place: Pointer, sums: Pointer, shape: tuple) -> None:
    width, n_leading, row_length = shape
    for j in loop(n_leading, width):
        column = panel + j * place[STRIDE]
        square = column_dot(column, column, place[FILLED])
        add_to(sums + ((j + 1) * row_length - 1), width * row_length, (square, square * 0.0))


@kernel
def add_rounded(
    table: np.ndarray,
    start: int,
    stop: int,
    frame: np.ndarray,
    n_leading: int,
    correction: np.ndarray,
    panel: np.ndarray,
    sums: np.ndarray,
    levels: Levels,
) -> None:
    """Add rows in float64. If `correction` has rows, targets become Y + [1, X] @ correction.T."""
    place, shape = new_place(table), (frame.shape[1], n_leading, sums.shape[2])
    z, targets = at(panel, 0), at(panel, n_leading * place[STRIDE])
    turns = tile_turns(shape, table[HEIGHT], FAST_WIDTH)
    turns += len(levels[0]) * shape[0] * table[HEIGHT] * 3 // LANES**2
    for top in range(start, stop, table[HEIGHT]):
        pack_rooted(table, top, stop, frame, turns, place, z)
        if len(correction):
            combine(z, n_leading, at(correction, 0), n_leading, targets, len(correction), place, 1)
        cross_products(z, z, place, at(sums, 0), shape)
        add_target_squares(z, place, sums, shape)
        add_level_sums(z, z, place, shape[0], levels, False, 0)


@inlined
def _pack_exactly(
    table: Pointer,
    frame: Pointer,
    width: Value,
    place: Pointer,
    mask: Pointer,
    panels: tuple[Pointer, ...],
    norms: tuple[Pointer, Pointer],
) -> Value:
    """Pack b = g Z and a = (w / g) Z, each with its low parts. Return whether b has any.

    g is a power of two near sqrt(w), which keeps the two panels alike in size without rounding.
    Without weights, a and b are the same panel.
    """
    a, a_low, b, b_low = panels
    scale, shift, zero = (frame + row * width for row in (SCALE, SHIFT, ZERO))
    height, stride, weighted = place[FILLED], place[STRIDE], table[WEIGHTED] > 0
    ratio, has_low = new_column(), table[LOW_END] > table[COLUMNS_END]

    pack_weights(table, place, scale[0], mask, b)
    for r in loop(0, select(weighted, height, 0), LANES):
        w = b.load(r)
        g = power_of_two_below(sqrt(w))
        b[r], ratio[r] = g, select(g > 0.0, w / g / g, 0.0)
    pack(table, place, scale, zero, b, b)
    for i in loop(0, select(has_low, width * stride, 0), LANES):
        b_low[i] = splat(0.0)
    pack_low(table, place, scale, zero, b, b_low)

    (largest_low,) = zeros(1)
    for j in loop(0, width):
        column, offset = j * stride, -shift[j]
        for r in loop(0, select(offset.equals(0.0) | has_low, 0, height), LANES):
            b[column + r], low = two_sum(b.load(column + r), b.load(r) * offset)
            b_low[column + r] = low
            largest_low.value = maximum(abs(low), largest_low.value)
        for r in loop(0, select(has_low, height, 0), LANES):
            hi, low = two_sum(b.load(column + r), b.load(r) * offset)
            b[column + r], b_low[column + r] = two_sum(hi, low + b_low.load(column + r))
        # Plain columns have no low parts, so the buffer still holds the zeros that it began with.
        norms[1][j] = sqrt(column_dot(b + column, b + column, height))
        norms[0][j] = norms[1][j] * select(weighted, 4.0, 1.0)
        for r in loop(0, select(weighted, height, 0), LANES):
            a[column + r], low = two_product(b.load(column + r), ratio.load(r))
            a_low[column + r] = multiply_add(b_low.load(column + r), ratio.load(r), low)
    return has_low | (across(largest_low.value, maximum) > 0.0)


@inlined
def _add_exact_squares(sums: Pointer, shape: tuple, j: Value, square: tuple) -> None:
    add_to(sums + ((j + 1) * shape[2] - 1), shape[0] * shape[2], square)


@kernel
def add_exact(
    table: np.ndarray,
    start: int,
    stop: int,
    frame: np.ndarray,
    n_leading: int,
    panels: np.ndarray,
    norms: np.ndarray,
    sums: np.ndarray,
    levels: Levels,
) -> None:
    """Add rows in double-double. `panels` is (4 if weighted else 2, panel size)."""
    place, mask = new_place(table), new_column()
    shape, size = (frame.shape[1], n_leading, sums.shape[2]), panels.shape[1]
    b, b_low, total = at(panels, 0), at(panels, size), at(sums, 0)
    a, a_low = at(b, 2 * size * table[WEIGHTED]), at(b_low, 2 * size * table[WEIGHTED])
    lengths = at(norms, 0), at(norms, norms.shape[1])
    for i in range(size):
        b_low[i] = 0.0
    for top in range(start, stop, table[HEIGHT]):
        height = locate(table, top, stop, 1, place, mask)
        plan_prefetch(table, top + height, tile_turns(shape, height, EXACT_WIDTH), place)
        inexact = _pack_exactly(table, frame, shape[0], place, mask, (a, a_low, b, b_low), lengths)
        exact_cross_products(a, b, lengths, place, total, shape)
        if inexact or table[WEIGHTED]:
            cross_products(a_low, b, place, total, shape)
        if inexact:
            cross_products(a, b_low, place, total, shape)
        for j in range(n_leading, shape[0]):
            column = j * place[STRIDE]
            _add_exact_squares(
                total, shape, j, dot(at(a, column), size, at(b, column), size, height)
            )
        add_level_sums(a, b, place, shape[0], levels, True, size)
