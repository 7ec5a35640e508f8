"""Register tiles on packed panels: cross-products of columns, and panel times matrix."""

from __future__ import annotations

from collections.abc import Sequence

from fastlin.kernels.cpu import EXACT_WIDTH, FAST_WIDTH, LANES, STRIP
from fastlin.kernels.double_double import add_to
from fastlin.kernels.jit import routine
from fastlin.kernels.panel import FILLED, STRIDE, Lookahead
from fastlin.kernels.simd import (
    Pointer,
    Value,
    Variable,
    across,
    fma,
    inlined,
    lane_sums,
    loop,
    minimum,
    prefetch,
    select,
    splat,
    total,
    when,
    zeros,
)

_BAND = 2 * STRIP  # columns that stay in the first-level cache while the others stream past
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
    """dot_tile to about 30 digits, at four operations a product.

    A sum starts at three times a bound on its size, so it never changes by a factor of two. Then
    `hi - new` is exact, and a second fma recovers what the first one rounded away.
    """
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
                new = fma(a, b, hi[i].value)
                lo[i].value += fma(a, b, hi[i].value - new)
                hi[i].value = new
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
            results = [(hi, splat(0.0, STRIP)) for hi in dot_tile(strip, others, place)]
        for cell, result in zip(cells, results, strict=True):
            add_to(cell, n_rows * row_length, result)

    for band in loop(0, n_strip, _BAND):
        # Groups of rows are counted from the bottom, so that only the diagonal cuts them short.
        for offset in loop(0, n_rows - band, full):
            end = n_rows - offset
            for i in loop(band, minimum(minimum(band + _BAND, n_strip), end), STRIP):
                count = minimum(end - i, full)
                for width in range(1, full + 1):
                    with when(count.equals(width)):
                        tile(i, end - width, width)


@routine
def cross_products(
    a: Pointer, b: Pointer, place: Pointer, sums: Pointer, shape: tuple[int, ...]
) -> None:
    """sums[j, i] += a[i] @ b[j] for i <= j, with j < shape[0] and i < shape[1].

    The products are summed in float64 within the panel. `sums` is double-double, of shape
    (2, shape[0], shape[2]); entries beside the wanted ones may be overwritten.
    """
    _triangle(a, b, (a, b), place, sums, shape, False)


@routine
def exact_cross_products(
    a: Pointer,
    b: Pointer,
    norms: tuple[Pointer, Pointer],
    place: Pointer,
    sums: Pointer,
    shape: tuple[int, ...],
) -> None:
    """cross_products in double-double throughout, given the lengths of the columns."""
    _triangle(a, b, norms, place, sums, shape, True)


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
