"""Weighted cross-products of Z = [1, X, Y], summed panel by panel into double-double.

With q columns in Z, of which the first m are not targets, `sums` is (2, q, over `row_length(m)`).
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
    N_ROWS,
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
    Variable,
    across,
    at,
    inlined,
    loop,
    maximum,
    multiply_add,
    select,
    splat,
    sqrt,
    when,
    zeros,
)
from fastlin.kernels.survey import LARGEST, SCALE, SCALING_ROWS, SHIFT, ZERO
from fastlin.kernels.swaps import swap
from fastlin.kernels.tiles import (
    OUTER_FROM,
    column_dot,
    combine,
    cross_products,
    exact_cross_products,
    peak,
    row_length,
    tile_turns,
)

# A call's part of the work: its first row and the end of its rows; whether to pack them, or else
# find them in their slots; and the span of columns i to multiply, of which the last gets the rest.
Share = tuple[int, int, int, int, int]


def new_sums(width: int, n_leading: int) -> np.ndarray:
    """In this thread's scratch. Threads that share wide sums get whole cache lines of each row."""
    length = row_length(n_leading) + (8 if n_leading >= OUTER_FROM else 1)
    sums = scratch("sums", 2 * width * length, cleared=True)
    return sums.reshape(2, width, length)


@functools.lru_cache(maxsize=32)
def unit_scaling(width: int) -> np.ndarray:
    scaling = np.zeros((SCALING_ROWS, width))
    scaling[SCALE] = 1.0
    return scaling


def slot_size(reader: Reader, exact: bool) -> int:
    """The scratch for one panel's rows: up to four panels, then a few values for each column."""
    n_panels = (4 if reader.weighted else 2) if exact else 1
    return round_up((reader.width + STRIP) * (n_panels * reader.stride + 3), 8)


def _meets_tiny(scaling: Pointer, place: Pointer, panel: Pointer) -> Value:
    """Whether a column that the survey saw as 0 has values whose squares may underflow."""
    width, found = scaling.shape[1], Variable(0)
    for j in loop(1, width):
        with when(scaling[LARGEST * width + j].equals(0.0)):
            size = peak(panel + j * place[STRIDE], place)
            found.value |= select((size > 0.0) & (size < 2.0**-200), 1, 0)
    return found.value > 0


def _pack_roots(
    table: Pointer, scaling: Pointer, place: Pointer, mask: Pointer, out: Pointer
) -> None:
    pack_weights(table, place, scaling[0], mask, out)
    for r in loop(0, place[FILLED] * table[WEIGHTED], LANES):
        out[r] = sqrt(out.load(r))


@inlined
def pack_rooted(
    table: Pointer, scaling: Pointer, place: Pointer, mask: Pointer, panel: Pointer
) -> Value:
    """Pack sqrt(w) * Z. Return `_meets_tiny`."""
    width = scaling.shape[1]
    _pack_roots(table, scaling, place, mask, panel)
    pack(table, place, scaling + SCALE * width, scaling + SHIFT * width, panel, panel)
    return _meets_tiny(scaling, place, panel)


@inlined
def _pack_swapped(
    table: Pointer,
    scaling: Pointer,
    recipe: tuple[Pointer, ...],
    place: Pointer,
    mask: Pointer,
    panel: Pointer,
    aside: Pointer,
) -> Value:
    """`pack_rooted`, with residuals in place of some columns."""
    width, root = scaling.shape[1], new_column()
    _pack_roots(table, scaling, place, mask, root)
    for r in loop(0, place[FILLED], LANES):
        panel[r] = mask.load(r)
    pack(table, place, scaling + SCALE * width, recipe[-2], mask, panel)
    tiny, work = _meets_tiny(scaling, place, panel), panel + (width + STRIP) * place[STRIDE]
    swap(recipe, root, table[WEIGHTED], place, panel, work, aside)
    return tiny


@inlined
def add_target_squares(panel: Pointer, place: Pointer, sums: Pointer, shape: tuple) -> None:
    width, n_leading, row_length = shape
    for j in loop(n_leading, width):
        column = panel + j * place[STRIDE]
        square = column_dot(column, column, place[FILLED])
        add_to(sums + ((j + 1) * row_length - 1), width * row_length, (square, square * 0.0))


@inlined
def _add_target_products(panel: Pointer, place: Pointer, sums: Pointer, shape: tuple) -> None:
    """And the total weight."""
    width, n_leading, row_length = shape

    def add(j: Value | int, i: Value | int) -> None:
        total = column_dot(panel + j * place[STRIDE], panel + i * place[STRIDE], place[FILLED])
        add_to(sums + (j * row_length + i), width * row_length, (total, total * 0.0))

    add(0, 0)
    for j in loop(n_leading, width):
        for i in loop(0, n_leading):
            add(j, i)


@kernel
def add_rounded(
    table: np.ndarray,
    share: Share,
    scaling: np.ndarray,
    n_leading: int,
    slots: np.ndarray,
    sums: np.ndarray,
    levels: Levels,
    recipe: tuple[np.ndarray, ...],
    aside: np.ndarray,
) -> bool:
    """Add rows in float64, after a `Recipe`'s swaps. Return whether tiny values were met.

    A span that starts after the features leaves out their products with each other.
    """
    (start, stop, packs, first, last), tiny = share, False
    place, mask, shape = (
        new_place(table),
        new_column(),
        (scaling.shape[1], n_leading, sums.shape[2]),
    )
    turns = tile_turns((shape[0], last), table[HEIGHT], FAST_WIDTH)
    turns += (
        (len(levels[0]) * shape[0] * 3 + len(recipe[2]) + recipe[-1].size // 4)
        * table[HEIGHT]
        // LANES**2
    )
    for top in range(start, stop, table[HEIGHT]):
        z = at(slots, top // table[HEIGHT] % len(slots) * slots.shape[1])
        height = locate(table, top, stop, 1, place, mask)
        if packs:
            plan_prefetch(table, top + height if last else table[N_ROWS], turns, place)
            if len(recipe[0]):
                tiny |= _pack_swapped(table, scaling, recipe, place, mask, z, at(aside, top))
            else:
                tiny |= pack_rooted(table, scaling, place, mask, z)
                targets, slopes = at(z, n_leading * place[STRIDE]), recipe[-1]
                combine(z, n_leading, at(slopes, 0), n_leading, targets, len(slopes), place, 1)
        if first < n_leading:
            cross_products(z, z, place, at(sums, 0), shape, (first, last))
        else:
            _add_target_products(z, place, sums, shape)
        if last == n_leading:
            add_target_squares(z, place, sums, shape)
            add_level_sums(z, z, place, shape[0], levels, False, 0)
    return tiny


@inlined
def _pack_exactly(
    table: Pointer,
    scaling: Pointer,
    place: Pointer,
    mask: Pointer,
    panels: tuple[Pointer, ...],
    norms: tuple[Pointer, Pointer],
) -> tuple[Value, Value]:
    """Pack b = g Z and a = (w / g) Z with low parts. Return whether b has any, and `_meets_tiny`.

    g is a power of two near sqrt(w), which keeps the two panels alike in size without rounding.
    Without weights, a and b are the same panel.
    """
    (a, a_low, b, b_low), width = panels, scaling.shape[1]
    scale, shift, zero = (scaling + row * width for row in (SCALE, SHIFT, ZERO))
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
    return has_low | (across(largest_low.value, maximum) > 0.0), _meets_tiny(scaling, place, b)


@inlined
def _add_exact_squares(sums: Pointer, shape: tuple, j: Value, square: tuple) -> None:
    add_to(sums + ((j + 1) * shape[2] - 1), shape[0] * shape[2], square)


@kernel
def add_exact(
    table: np.ndarray,
    share: Share,
    scaling: np.ndarray,
    n_leading: int,
    slots: np.ndarray,
    sums: np.ndarray,
    levels: Levels,
) -> bool:
    """Add rows in double-double. Return whether tiny values were met."""
    (start, stop, packs, first, last), tiny = share, False
    place, mask, shape = (
        new_place(table),
        new_column(),
        (scaling.shape[1], n_leading, sums.shape[2]),
    )
    spare, total, span = shape[0] + STRIP, at(sums, 0), (first, last)
    size = spare * place[STRIDE]
    for top in range(start, stop, table[HEIGHT]):
        b = at(slots, top // table[HEIGHT] % len(slots) * slots.shape[1])
        a = at(b, 2 * size * table[WEIGHTED])
        a_low, b_low, inexact = at(a, size), at(b, size), at(a, 2 * size + 2 * spare)
        norms = at(a, 2 * size), at(a, 2 * size + spare)
        height = locate(table, top, stop, 1, place, mask)
        if packs:
            for i in range(size if top == start else 0):
                b_low[i] = 0.0
            turns = tile_turns(shape, height, EXACT_WIDTH)
            plan_prefetch(table, top + height if last else table[N_ROWS], turns, place)
            has_low, met = _pack_exactly(table, scaling, place, mask, (a, a_low, b, b_low), norms)
            inexact[0], tiny = 1.0 if has_low else 0.0, tiny | met
        exact_cross_products(a, b, norms, place, total, shape, span)
        if inexact[0] or table[WEIGHTED]:
            cross_products(a_low, b, place, total, shape, span)
        if inexact[0]:
            cross_products(a, b_low, place, total, shape, span)
        if last == n_leading:
            for j in range(n_leading, shape[0]):
                column = j * place[STRIDE]
                square = dot(at(a, column), size, at(b, column), size, height)
                _add_exact_squares(total, shape, j, square)
            add_level_sums(a, b, place, shape[0], levels, True, size)
    return tiny
