"""Swapping columns of a panel for their residuals on the others, with no digit lost on the way."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastlin.kernels.cpu import LANES
from fastlin.kernels.double_double import add_to_biased
from fastlin.kernels.panel import COUNT, FILLED, STRIDE, Lookahead, new_column
from fastlin.kernels.simd import (
    Pointer,
    Value,
    Variable,
    across,
    inlined,
    loop,
    maximum,
    select,
    splat,
    when,
    zeros,
)
from fastlin.kernels.tiles import peak

_DEPTH = 3  # vectors of rows handled together


class Recipe(NamedTuple):
    """Residual k replaces `columns[k]`. It is a sum of slopes times unshifted panel columns."""

    columns: np.ndarray  # a residual may use those that come later in this list
    starts: np.ndarray  # of each one's entries in the next two, and then their end
    inputs: np.ndarray
    slopes: np.ndarray
    remainders: np.ndarray  # what rounding lost of the slope on column 0, the constant
    limits: np.ndarray  # (2, residuals): above these it sets its row aside, and its bias the panel
    involved: np.ndarray  # all the inputs
    shifts: np.ndarray  # (2, width): to subtract while packing, and after the swaps
    # Instead of all the above: slopes on the packed columns for every target, to add in float64.
    correction: np.ndarray


NO_RECIPE = Recipe(
    columns=np.zeros(0, np.int64),
    starts=np.zeros(0, np.int64),
    inputs=np.zeros(0, np.int64),
    slopes=np.zeros(0),
    remainders=np.zeros(0),
    limits=np.zeros((2, 0)),
    involved=np.zeros(0, np.int64),
    shifts=np.zeros((2, 0)),
    correction=np.zeros((0, 0)),
)


@inlined
def swap(
    recipe: tuple[Pointer, ...],
    root: Pointer,
    weighted: Value,
    place: Pointer,
    panel: Pointer,
    work: Pointer,
    aside: Pointer,
) -> None:
    """Finish a panel that has its mask in column 0: swap, shift, and multiply by `root`.

    `work` has three values for each column. Rows that are set aside become 0, and 1 in `aside`.
    """
    columns, starts, inputs, slopes, remainders, limits, involved, shifts, _ = recipe
    stride, height, width = place[STRIDE], place[FILLED], shifts.shape[1]
    peaks, biases, most, excess = work, work + width, work + 2 * width, new_column()
    for k in loop(0, involved.shape[0]):
        peaks[involved[k]] = peak(panel + involved[k] * stride, place)
    for k in loop(0, columns.shape[0]):
        bound = Variable(0.0)
        for i in loop(starts[k], starts[k + 1]):
            bound.add_product(abs(slopes[i]), peaks[inputs[i]])
        biases[k] = 3.0 * bound.value
        most[k] = select(biases[k] > limits[limits.shape[1] + k], -1.0, limits[k])

    (worst,) = zeros(1)
    for r in loop(0, height, _DEPTH * LANES):
        rows = [panel + (r + v * LANES) for v in range(_DEPTH)]
        for v in range(_DEPTH):
            excess[r + v * LANES] = splat(0.0)
        for k in loop(0, columns.shape[0]):
            highs = [Variable(splat(biases[k])) for _ in rows]
            lows = [Variable(row.load() * remainders[k]) for row in rows]
            ahead = Lookahead(place, starts[k + 1] - starts[k])
            for i in loop(starts[k], starts[k + 1]):
                ahead.advance()
                slope, offset = splat(slopes[i]), inputs[i] * stride
                for row, high, low in zip(rows, highs, lows, strict=True):
                    add_to_biased(high, low, row.load(offset), slope)
            for v, (row, high, low) in enumerate(zip(rows, highs, lows, strict=True)):
                row[columns[k] * stride] = residual = (high.value - biases[k]) + low.value
                over = maximum(abs(residual) - most[k], excess.load(r + v * LANES))
                excess[r + v * LANES], worst.value = over, maximum(over, worst.value)

    for j in loop(0, width):
        column, shift = panel + j * stride, shifts[width + j]
        for r in loop(0, select(shift.equals(0.0) & weighted.equals(0), 0, height), LANES):
            column[r] = (column.load(r) - shift) * root.load(r)
    for r in loop(0, select(across(worst.value, maximum) > 0.0, place[COUNT], 0)):
        with when(excess[r] > 0.0):
            aside[r] = 1
            for j in loop(0, width):
                panel[j * stride + r] = 0.0
