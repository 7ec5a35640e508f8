"""Packing: a few hundred rows of any dtype and layout become one float64 panel in cache.

A panel is column-major. Column j starts at j * stride, and holds `height` values:

    panel[j, r] = (x[index[r], j] * scale[j] - shift[j]) * factor[r]

Kernels vectorise down the columns. Rows past the end of the data have factor 0. Kernels reach the
data through an int64 table, so they compile once whatever the input; each dtype has a packer of its
own, which they call by address.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numba
import numpy as np
from numba import types

from fastlin.kernels.cpu import LANES, LINE, MAX_HEIGHT, ROW_GROUP, STRIP
from fastlin.kernels.jit import callback
from fastlin.kernels.simd import (
    HALF,
    Operand,
    Pointer,
    Value,
    Variable,
    call,
    inlined,
    loop,
    maximum,
    minimum,
    multiply_add,
    pointer,
    prefetch,
    select,
    splat,
    stack,
    transpose,
    vector,
    when,
)

# The table's header. Then come runs: the weights, the columns, and the columns' low parts.
N_ROWS, N_COLUMNS, ROWS, HEIGHT, LINES, WEIGHTED, COLUMNS_END, LOW_END, HEADER = range(9)
# A run describes one array. FIRST is the panel column of its first column.
PACKER, ADDRESS, ROW_STEP, COLUMN_STEP, ITEM_SIZE, WIDTH, FIRST, RUN = range(8)
# A place describes the panel in hand: its size, the plan for prefetching, then its rows' indices.
COUNT, FILLED, STRIDE, CONSECUTIVE, PLAN, PLAN_NEXT, PLAN_PACE, PLAN_END, INDEX = range(9)

Size = TypeVar("Size", int, Value)  # known in Python, or in a kernel

_DEPTH = LINE // 8  # rows that fill one cache line of a panel column
_PANEL_BYTES = 1 << 20  # what the second-level cache holds, roughly
_local = threading.local()
_word_at, _HEADER_BYTES = ctypes.c_size_t.from_address, object.__basicsize__


def scratch(name: str, size: int, cleared: bool = False) -> np.ndarray:
    """An aligned float64 buffer that this thread reuses, which spares page faults."""
    buffer = getattr(_local, name, None)
    if buffer is None or len(buffer) < size:
        raw = np.zeros(size + _DEPTH)
        buffer = raw[-address_of(raw) % LINE // 8 :]
        if raw.nbytes <= 16 * _PANEL_BYTES:
            setattr(_local, name, buffer)
    elif cleared:
        buffer[:size] = 0.0
    return buffer[:size]


def address_of(array: np.ndarray) -> int:
    """The data pointer, which follows the object header. `array.ctypes` is ten times slower."""
    return _word_at(id(array) + _HEADER_BYTES).value


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class Reader:
    """Describes arrays to the kernels. Panel column 0 is for the weights; the arrays follow it."""

    def __init__(
        self,
        arrays: Sequence[np.ndarray],
        n_rows: int,
        rows: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        low: Sequence[tuple[int, np.ndarray]] = (),
        extra_columns: int = 0,
        packer: Callable[..., None] | None = None,
        tall: bool = False,
    ) -> None:
        """`rows` (int64) selects n_rows rows. `low` holds (column, low parts) for some columns.

        `tall` panels suit cross-products, whose sums are read and written once for each panel.
        """
        self._keep_alive = arrays, rows, weights, low
        runs = [0] * RUN if weights is None else _describe(weights, 0)
        width = 1
        for array in arrays:
            runs += _describe(array, width, packer)
            width += runs[WIDTH - RUN]
        columns_end = HEADER + len(runs)
        for column, array in low:
            runs += _describe(array, column + 1)

        room = _PANEL_BYTES // (8 * (width + extra_columns)) // ROW_GROUP * ROW_GROUP
        most = MAX_HEIGHT if tall else min(max(room, ROW_GROUP), MAX_HEIGHT)
        height = min(most, round_up(n_rows or 1, ROW_GROUP))
        self.n_rows, self.width, self.weighted = n_rows, width, weights is not None
        self.height, self.stride = height, _stride(height)
        self._lines = scratch("lines", 2 * width * (height + _DEPTH) + 4 * _DEPTH)
        selected = 0 if rows is None else address_of(rows)
        header = [n_rows, width, selected, height, address_of(self._lines), int(self.weighted)]
        self.table = np.array([*header, columns_end, HEADER + len(runs), *runs], dtype=np.int64)

    def panel(self, name: str = "panel", columns: int | None = None) -> np.ndarray:
        """Scratch for a panel, with the spare columns that a tile may read."""
        columns = self.width if columns is None else columns
        return scratch(name, (columns + STRIP) * self.stride)


def _stride(height: Size) -> Size:
    """An odd number of cache lines, so that columns do not compete for the same cache sets."""
    return (height // _DEPTH | 1) * _DEPTH


def _describe(
    array: np.ndarray, first: int, packer: Callable[..., None] | None = None
) -> list[int]:
    step, width = (0, 1) if array.ndim == 1 else (array.strides[1], array.shape[1])
    code = _compiled(packer or _pack_run, array.dtype).address
    return [code, address_of(array), array.strides[0], step, array.itemsize, width, first]


@functools.cache
def _compiled(packer: Callable[..., None], dtype: np.dtype) -> Any:
    element = {"?": types.uint8, "e": HALF}.get(dtype.char) or numba.from_dtype(dtype)
    integers, floats = types.CPointer(types.int64), types.CPointer(types.float64)
    return callback(packer, types.CPointer(element), integers, integers, *[floats] * 4)


def _pack_run(
    data: Pointer,
    run: Pointer,
    place: Pointer,
    scale: Pointer,
    shift: Pointer,
    factor: Pointer,
    panel: Pointer,
) -> None:
    _copy(data, run, place, scale, shift, factor, panel)


@inlined
def _copy(
    data: Pointer,
    run: Pointer,
    place: Pointer,
    scale: Pointer,
    shift: Pointer,
    factor: Pointer,
    panel: Pointer,
) -> None:
    walk, stride = Walk(data, run, place), place[STRIDE]
    with when(walk.by_rows):
        for r in loop(0, place[FILLED], _DEPTH):
            rows = [walk.cell(r + i, 0) for i in range(_DEPTH)]
            factors = [factor.load(r + i) for i in range(0, _DEPTH, LANES)]
            ahead = Lookahead(place, (walk.width + (LANES - 1)) // LANES, LANES, cost=LANES)
            for unclamped in loop(0, walk.width, LANES):
                ahead.advance()
                j = minimum(
                    unclamped, walk.width - LANES
                )  # the last square overlaps the one before
                gain, offset = scale.load(j), -shift.load(j)
                for i, weight in zip(range(0, _DEPTH, LANES), factors, strict=True):
                    square = [x.load_floats(j) for x in rows[i : i + LANES]]
                    square = transpose([multiply_add(x, gain, offset) for x in square])
                    for k, column in enumerate(square):
                        panel[(j + k) * stride + r + i] = column * weight
    for j in loop(0, select(walk.by_rows, 0, walk.width)):
        gain, offset, target = splat(scale[j]), splat(-shift[j]), panel + j * stride
        for r, values in walk.column(j):
            target[r] = multiply_add(values, gain, offset) * factor.load(r)


class Walk:
    """The ways to read a place's rows from a run: along contiguous rows, or column by column."""

    def __init__(self, data: Pointer, run: Pointer, place: Pointer) -> None:
        self._data, self._place, self.width = data, place, run[WIDTH]
        self._row_step, self._column_step = run[ROW_STEP], run[COLUMN_STEP]
        item_size = data.dtype.bitwidth // 8
        self.by_rows = self._column_step.equals(item_size) & (self.width >= LANES)
        in_place = self._row_step.equals(item_size) & (place[CONSECUTIVE] > 0)
        self._whole = select(in_place, place[COUNT] - place[COUNT] % LANES, 0)

    def cell(self, r: Operand, j: Operand) -> Pointer:
        offset = (self._place + INDEX)[r] * self._row_step + j * self._column_step
        return self._data.at_address(self._data.address + offset)

    def column(self, j: Value) -> Iterator[tuple[Value, Value]]:
        """Each position in the panel with its vector: loaded whole if possible, or gathered."""
        source = self.cell(0, j)
        ahead = Lookahead(self._place, self._whole // LANES, cost=LANES / _DEPTH)
        for r in loop(0, self._whole, LANES):
            ahead.advance()
            yield r, source.load_floats(r)
        for r in loop(self._whole, self._place[FILLED], LANES):
            yield r, vector([self.cell(r + i, j).load_floats(0, 1) for i in range(LANES)])


@inlined
def new_place(table: Pointer) -> Pointer:
    """Room for `locate` to say which rows a panel holds."""
    place = stack(INDEX + MAX_HEIGHT, types.int64)
    place[STRIDE] = _stride(table[HEIGHT])
    place[PLAN], place[PLAN_NEXT], place[PLAN_PACE], place[PLAN_END] = table[LINES], 0, 0, 0
    return place


@inlined
def new_column() -> Pointer:
    return stack(MAX_HEIGHT)


def lane_numbers() -> Value:
    return vector(range(LANES))


@inlined
def locate(
    table: Pointer, top: Value, stop: Value, every: Value, place: Pointer, mask: Pointer
) -> Value:
    """Choose the rows top, top + every, ... before stop. Return the height that they fill.

    The mask becomes 1 for those rows and 0 for the padding, which repeats the last row.
    """
    count = minimum((stop - top + every - 1) // every, table[HEIGHT])
    filled = (count + (ROW_GROUP - 1)) // ROW_GROUP * ROW_GROUP
    place[COUNT], place[FILLED] = count, filled
    index, last = place + INDEX, top + (count - 1) * every
    place[CONSECUTIVE] = select(table[ROWS].equals(0) & count.equals(last + 1 - top), 1, 0)
    position = Variable(top + lane_numbers() * every)
    for r in loop(0, filled, LANES):
        index[r] = minimum(position.value, last)
        mask[r] = select(position.value <= last, 1.0, 0.0)
        position.value += every * LANES
    with when(table[ROWS] > 0):
        selected = pointer(table[ROWS], types.int64)
        for r in loop(0, filled):
            index[r] = selected[index[r]]
    return filled


def _pack(
    table: Pointer,
    runs: tuple[Operand, Operand],
    place: Pointer,
    scaling: tuple[Pointer, Pointer],
    factor: Pointer,
    panel: Pointer,
) -> None:
    for start in loop(*runs, RUN):
        run = table + start
        first = run[FIRST]
        data, target = pointer(run[ADDRESS]), panel + first * place[STRIDE]
        call(run[PACKER], data, run, place, scaling[0] + first, scaling[1] + first, factor, target)


@inlined
def pack_weights(
    table: Pointer, place: Pointer, scale: Value, mask: Pointer, column: Pointer
) -> None:
    """column = weights * scale, and 0 for the padding."""
    scaling = stack(2)
    scaling[0], scaling[1] = scale, 0.0
    _pack(table, (HEADER, HEADER + table[WEIGHTED]), place, (scaling, scaling + 1), mask, column)
    for r in loop(0, select(table[WEIGHTED] > 0, 0, place[FILLED]), LANES):
        column[r] = mask.load(r) * scale


@inlined
def pack(
    table: Pointer, place: Pointer, scale: Pointer, shift: Pointer, factor: Pointer, panel: Pointer
) -> None:
    _pack(table, (HEADER + RUN, table[COLUMNS_END]), place, (scale, shift), factor, panel)


@inlined
def pack_low(
    table: Pointer, place: Pointer, scale: Pointer, zero: Pointer, factor: Pointer, panel: Pointer
) -> None:
    _pack(table, (table[COLUMNS_END], table[LOW_END]), place, (scale, zero), factor, panel)


@inlined
def fill(panel: Pointer, first: Value, stop: Value, value: Value, place: Pointer) -> None:
    for j in loop(first, stop):
        for r in loop(0, place[FILLED], LANES):
            panel[j * place[STRIDE] + r] = splat(value)


@inlined
def unpack(
    panel: Pointer, columns: Value, place: Pointer, out: Pointer, steps: tuple[Value, Value]
) -> None:
    """out[index[r] * steps[0] + j * steps[1]] = panel[j, r]."""
    count, index = place[COUNT], place + INDEX
    whole = select((place[CONSECUTIVE] > 0) & steps[0].equals(1), count - count % LANES, 0)
    for j in loop(0, columns):
        column, target = panel + j * place[STRIDE], out + j * steps[1]
        first = index[0]
        for r in loop(0, whole, LANES):
            target[first + r] = column.load(r)
        for r in loop(whole, count):
            target[index[r] * steps[0]] = column[r]


@inlined
def plan_prefetch(table: Pointer, top: Value, turns: Value, place: Pointer) -> None:
    """List the cache lines of the panel that starts at `top`, to load while this one is worked on.

    `Lookahead` spreads them over the packing and `turns` more turns, each of about six cycles.
    """
    lines, n_lines = pointer(table[LINES], types.int64), Variable(0)
    count = minimum(table[N_ROWS] - top, table[HEIGHT])

    def span(address: Value, n_bytes: Value, streams: int = 1) -> None:
        """Several streams, far apart, keep more of the memory's banks busy than one does."""
        each = (n_bytes + (streams * LINE - 1)) // (streams * LINE)
        starts = [each * k for k in range(4)] if streams == 4 else range(4)
        addresses, end = Variable(address + vector(starts) * LINE), n_lines.value + streams * each
        for i in loop(n_lines.value, end, 4):
            lines[i] = addresses.value
            addresses.value += 4 // streams * LINE
        n_lines.value = end

    runs_end = select(count > 0, table[COLUMNS_END], 0)
    for start in loop(HEADER + RUN - table[WEIGHTED] * RUN, runs_end, RUN):
        run = table + start
        base, row_step, column_step = run[ADDRESS], run[ROW_STEP], run[COLUMN_STEP]
        row_bytes, item_size = run[WIDTH] * run[ITEM_SIZE], run[ITEM_SIZE]
        by_rows = column_step.equals(item_size) | run[WIDTH].equals(1)
        dense = table[ROWS].equals(0) & (row_step > 0) & (row_step <= row_bytes + LINE)
        together = dense & (by_rows | row_step.equals(item_size))
        one_piece = together & by_rows & (run[WIDTH] > 1)
        with when(one_piece):
            span(base + top * row_step, count * row_step, streams=4)
        for j in loop(0, select(one_piece, 0, select(together, run[WIDTH], 0))):
            span(base + top * row_step + j * column_step, count * row_step)
        for r in loop(top, select(together, top, select(by_rows, top + count, top))):
            row = Variable(r)
            with when(table[ROWS] > 0):
                row.value = pointer(table[ROWS], types.int64)[r]
            span(base + row.value * row_step, row_bytes + (LINE - item_size))
    packing = table[HEIGHT] // _DEPTH * table[N_COLUMNS]
    place[PLAN_NEXT], place[PLAN_END] = 0, n_lines.value << Lookahead.FRACTION
    place[PLAN_PACE] = place[PLAN_END] // maximum(turns + packing, 1)


class Lookahead:
    """Follows the plan of `plan_prefetch` from inside a loop of a known number of turns."""

    FRACTION = 16  # positions in the plan are fixed-point numbers

    def __init__(self, place: Pointer, turns: Value, most: int = 1, cost: float = 1) -> None:
        """Each turn is `cost` times the usual length, and loads up to `most` lines."""
        self._lines, self._most = pointer(place[PLAN], types.int64), most
        self._position = Variable(place[PLAN_NEXT])
        pace = minimum(place[PLAN_PACE] * int(4 * cost) >> 2, most << self.FRACTION)
        self._pace = select(place[PLAN_NEXT] + pace * turns <= place[PLAN_END], pace, 0)
        place[PLAN_NEXT] += self._pace * turns

    def advance(self) -> None:
        line = self._lines + (self._position.value >> self.FRACTION)
        for k in range(self._most):
            prefetch(line[k])
        self._position.value += self._pace
