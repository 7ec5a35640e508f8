"""Register tiles on packed panels: cross-products of columns, and panel times matrix."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from fastlin.kernels.cpu import EXACT_WIDTH, FAST_WIDTH, LANES, MAX_HEIGHT, OUTER_WIDTH, STRIP
from fastlin.kernels.double_double import add_to, add_to_biased
from fastlin.kernels.jit import routine
from fastlin.kernels.panel import FILLED, STRIDE, Lookahead, round_up
from fastlin.kernels.simd import (
    Pointer,
    Value,
    Variable,
    across,
    inlined,
    lane_sums,
    loop,
    maximum,
    minimum,
    prefetch,
    select,
    splat,
    stack,
    total,
    transpose,
    when,
    zeros,
)

_BAND = 2 * STRIP  # columns that stay in the first-level cache while the others stream past
_SLIVER = 3 * LANES  # the same for outer products
OUTER_FROM = 120  # columns, from which outer products repay transposing the slivers
BAND_UNIT = 24  # a multiple of both, for any CPU
_LINE_ROWS = 8
_PREFETCHES = max(LANES // 4, 1)


def columns(panel: Pointer, first: Value, count: int, place: Pointer) -> list[Pointer]:
    stride = place[STRIDE]
    return [panel + (first + k) * stride for k in range(count)]


def dot_tile(strip: Sequence[Pointer], others: Sequence[Pointer], place: Pointer) -> list[Value]:
    """For each of the other columns, its dot products with the STRIP columns, as one vector."""
    height = place[FILLED]
    sums = [zeros(STRIP) for _ in others]
    steps = _LINE_ROWS // LANES  # a turn takes one cache line of each column
    ahead = Lookahead(place, height // _LINE_ROWS, 2, cost=steps)
    for first in loop(0, height, _LINE_ROWS):
        ahead.advance()
        for r in (first + step * LANES for step in range(steps)):
            held = [column.load(r) for column in others]
            for i, column in enumerate(strip):
                a = column.load(r)
                for b, row in zip(held, sums, strict=True):
                    row[i].add_product(a, b)
    return [lane_sums([cell.value for cell in row]) for row in sums]


def _exact_tile(
    strip: Sequence[Pointer],
    others: Sequence[Pointer],
    bounds: Sequence[Value],
    place: Pointer,
) -> list[tuple[Value, Value]]:
    """dot_tile to about 30 digits, given a bound on each sum."""
    height, starts = place[FILLED], [3.0 * bound for bound in bounds]
    highs = [[Variable(splat(start[i])) for i in range(STRIP)] for start in starts]
    lows = [zeros(STRIP) for _ in others]
    ahead = Lookahead(place, height // LANES, _PREFETCHES)
    for r in loop(0, height, LANES):
        ahead.advance()
        held = [column.load(r) for column in others]
        for i, column in enumerate(strip):
            a = column.load(r)
            for b, hi, lo in zip(held, highs, lows, strict=True):
                add_to_biased(hi[i], lo[i], a, b)
    return [
        (
            lane_sums([hi[i].value - start[i] for i in range(STRIP)]),
            lane_sums([cell.value for cell in lo]),
        )
        for start, hi, lo in zip(starts, highs, lows, strict=True)
    ]


@inlined
def _triangle(
    a: Pointer,
    b: Pointer,
    norms: tuple[Pointer, Pointer],
    place: Pointer,
    sums: Pointer,
    shape: tuple[Value, Value, Value],
    span: tuple[Value, Value],
    exact: bool,
) -> None:
    n_rows, n_strip, row_length = shape
    full = EXACT_WIDTH if exact else FAST_WIDTH

    def tile(i: Value, j: Value, width: int) -> None:
        strip, others = columns(a, i, STRIP, place), columns(b, j, width, place)
        cells = [sums + ((j + k) * row_length + i) for k in range(width)]
        for cell in cells:  # with wide data, the sums have left the cache since the last panel
            prefetch(cell.address)
            prefetch((cell + n_rows * row_length).address)
        if exact:
            bounds = [norms[0].load(i, STRIP) * norms[1][j + k] for k in range(width)]
            results = _exact_tile(strip, others, bounds, place)
        else:
            results = [(hi, splat(-0.0, STRIP)) for hi in dot_tile(strip, others, place)]
        for cell, result in zip(cells, results, strict=True):
            add_to(cell, n_rows * row_length, result)

    for band in loop(*span, _BAND):
        # Groups of rows are counted from the bottom, so that only the diagonal cuts them short.
        for offset in loop(0, n_rows - band, full):
            end = n_rows - offset
            for i in loop(band, minimum(minimum(band + _BAND, n_strip), end), STRIP):
                count = minimum(end - i, full)
                for width in range(1, full + 1):
                    with when(count.equals(width)):
                        tile(i, end - width, width)


def _outer_tile(
    sliver: Pointer, others: Sequence[Pointer], upcoming: Sequence[Pointer], place: Pointer
) -> list[list[Variable]]:
    """For each of the other columns, its dot products with those of a row-major sliver."""
    sums = [zeros(3) for _ in others]
    ahead = Lookahead(place, place[FILLED] // _LINE_ROWS, 2, cost=_LINE_ROWS)
    for first in loop(0, place[FILLED], _LINE_ROWS):
        ahead.advance()
        for column in upcoming:
            prefetch((column + first).address)
        for r in (first + step for step in range(_LINE_ROWS)):
            held = [sliver.load(r * _SLIVER + v * LANES) for v in range(3)]
            for column, row in zip(others, sums, strict=True):
                value = splat(column[r])
                for part, cell in zip(held, row, strict=True):
                    cell.add_product(part, value)
    return sums


@inlined
def _outer_triangle(
    a: Pointer,
    b: Pointer,
    place: Pointer,
    sums: Pointer,
    shape: tuple[Value, Value, Value],
    span: tuple[Value, Value],
) -> None:
    """`_triangle` for many columns. It reads less from the outer caches, and sums no lanes."""
    (n_rows, n_strip, row_length), stride = shape, place[STRIDE]
    sliver, plane = stack(_SLIVER * MAX_HEIGHT), n_rows * row_length

    def group(panel: Pointer, first: Value, count: int, stop: Value) -> list[Pointer]:
        return [panel + minimum(first + k, stop - 1) * stride for k in range(count)]

    for i in loop(*span, _SLIVER):
        for v in loop(0, _SLIVER, LANES):
            sources = group(a, i + v, LANES, n_strip)
            for r in loop(0, place[FILLED], LANES):
                for k, row in enumerate(transpose([column.load(r) for column in sources])):
                    sliver[(r + k) * _SLIVER + v] = row
        for j in loop(i, n_rows, OUTER_WIDTH):
            cells = [sums + ((j + k) * row_length + i) for k in range(OUTER_WIDTH)]
            for cell in cells:
                for offset in (*range(0, _SLIVER, _LINE_ROWS), _SLIVER - 1):
                    prefetch((cell + offset).address)
                    prefetch((cell + (plane + offset)).address)
            others, upcoming = (group(b, j + k, OUTER_WIDTH, n_rows) for k in (0, OUTER_WIDTH))
            for k, found in enumerate(_outer_tile(sliver, others, upcoming, place)):
                with when(j + k < n_rows):
                    for n, part in enumerate(found):
                        add_to(cells[k] + n * LANES, plane, (part.value, splat(-0.0)))


def row_length(n_strip: int) -> int:
    """The room that tiles may write to in each row of their sums."""
    return round_up(n_strip, BAND_UNIT if n_strip >= OUTER_FROM else STRIP)


@routine
def cross_products(
    a: Pointer,
    b: Pointer,
    place: Pointer,
    sums: Pointer,
    shape: tuple[int, ...],
    span: tuple[int, int],
) -> None:
    """sums[j, i] += a[i] @ b[j] for i <= j, with j < shape[0] and i in a span of range(shape[1]).

    The products are summed in float64 within the panel. `sums` is double-double, of shape
    (2, shape[0], shape[2]); entries beside the wanted ones may be overwritten. A span begins at a
    multiple of BAND_UNIT.
    """
    if shape[1] >= OUTER_FROM:
        _outer_triangle(a, b, place, sums, shape, span)
    else:
        _triangle(a, b, (a, b), place, sums, shape, span, False)


@routine
def exact_cross_products(
    a: Pointer,
    b: Pointer,
    norms: tuple[Pointer, Pointer],
    place: Pointer,
    sums: Pointer,
    shape: tuple[int, ...],
    span: tuple[int, int],
) -> None:
    """cross_products in double-double throughout, given the lengths of the columns."""
    _triangle(a, b, norms, place, sums, shape, span, True)


@inlined
def tile_turns(shape: tuple[Value, ...], height: Value, width: int) -> Value:
    """Roughly how often the inner loop of a cross-product with tiles of this width turns."""
    tiles = Variable(0)
    for i in loop(0, shape[1], STRIP):
        tiles.value += (shape[0] - i + (width - 1)) // width
    return tiles.value * (height // LANES)


@inlined
def column_dot(a: Pointer, b: Pointer, height: Value) -> Value:
    sums = zeros(3)
    for r in loop(0, height, 3 * LANES):
        for k, cell in enumerate(sums):
            cell.add_product(a.load(r + k * LANES), b.load(r + k * LANES))
    return across(total([cell.value for cell in sums]))


def peak(column: Pointer, place: Pointer) -> Value:
    """The largest magnitude in a column."""
    largest = zeros(3)
    for r in loop(0, place[FILLED], 3 * LANES):
        for k, cell in enumerate(largest):
            cell.value = maximum(abs(column.load(r + k * LANES)), cell.value)
    return across(functools.reduce(maximum, [cell.value for cell in largest]), maximum)


def _combine(
    panel: Pointer,
    n_inputs: Value,
    coef: Pointer,
    coef_step: Value,
    out: Pointer,
    place: Pointer,
    keep: Value,
    n_outputs: int,
) -> None:
    depth = 6 if n_outputs <= 2 else 3  # vectors of rows: enough sums to hide the latency
    stride, height = place[STRIDE], place[FILLED]
    for r in loop(0, height, depth * LANES):
        targets = [
            [out + k * stride + r + v * LANES for v in range(depth)] for k in range(n_outputs)
        ]
        sums = [zeros(depth) for _ in targets]
        cells = [pair for row in zip(targets, sums, strict=True) for pair in zip(*row, strict=True)]
        with when(keep > 0):
            for target, cell in cells:
                cell.value = target.load()
        ahead = Lookahead(place, n_inputs, depth * LANES // 8 or 1)
        for j in loop(0, n_inputs):
            ahead.advance()
            weights = [splat(coef[j + k * coef_step]) for k in range(n_outputs)]
            values = [panel.load(j * stride + r + v * LANES) for v in range(depth)]
            for weight, row in zip(weights, sums, strict=True):
                for value, cell in zip(values, row, strict=True):
                    cell.add_product(weight, value)
        for target, cell in cells:
            target[0] = cell.value


@inlined
def combine_turns(n_inputs: Value, n_outputs: Value, height: Value) -> Value:
    """How often the inner loop of `combine` turns."""
    rest = n_outputs % 4
    halves = 2 * (n_outputs // 4) + select(rest > 2, 2, minimum(rest, 1))
    return n_inputs * halves * (height // (6 * LANES))


@routine
def combine(
    panel: Pointer,
    n_inputs: int,
    coef: Pointer,
    coef_step: int,
    out: Pointer,
    n_outputs: int,
    place: Pointer,
    keep: int,
) -> None:
    """out[k] = sum over j of coef[k * coef_step + j] * panel[j], plus out[k] if `keep`."""
    _combine_groups(panel, n_inputs, coef, coef_step, out, n_outputs, place, keep)


@inlined
def _combine_groups(
    panel: Pointer,
    n_inputs: Value,
    coef: Pointer,
    coef_step: Value,
    out: Pointer,
    n_outputs: Value,
    place: Pointer,
    keep: Value,
) -> None:
    for k in loop(0, n_outputs, 4):
        group, target = coef + k * coef_step, out + k * place[STRIDE]
        for count in range(1, 5):
            with when(minimum(n_outputs - k, 4).equals(count)):
                _combine(panel, n_inputs, group, coef_step, target, place, keep, count)
