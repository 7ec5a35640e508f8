"""A look at the rows before summing them: their weights, and a scale and shift for each column."""

from __future__ import annotations

import math

import numpy as np

from fastlin.kernels.cpu import LANES
from fastlin.kernels.elementary import log1p, power_of_two_below, split
from fastlin.kernels.jit import brief, kernel
from fastlin.kernels.panel import (
    FILLED,
    HEIGHT,
    N_ROWS,
    STRIDE,
    locate,
    new_column,
    new_place,
    pack,
    pack_weights,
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
    minimum,
    select,
    splat,
    sqrt,
    when,
    zeros,
)

# The rows of a scaling: column j enters sums as x * SCALE[j] - SHIFT[j]. Weights are column 0.
SCALE, SHIFT, ZERO, LARGEST, FIRST_SUM, SECOND_SUM, SCALING_ROWS = range(7)


@kernel
def summarise_weights(table: np.ndarray) -> tuple[float, float]:
    """A number that is positive only if all weights are positive and finite, and sum(log w)."""
    return _summarise_weights(table)


@inlined
def _summarise_weights(table: Pointer) -> tuple[Value, Value]:
    place, mask, weights = new_place(table), new_column(), new_column()
    least, (log_sum,) = Variable(splat(math.inf)), zeros(1)
    for top in loop(0, table[N_ROWS], table[HEIGHT]):
        height = locate(table, top, table[N_ROWS], 1, place, mask)
        pack_weights(table, place, 1.0, mask, weights)
        product, exponents = Variable(splat(1.0)), Variable(splat(0.0))
        for r in loop(0, height, LANES):
            w, present = weights.load(r), mask.load(r) > 0.0
            least.value = minimum(least.value, select(w < math.inf, select(present, w, 1.0), -1.0))
            mantissa, exponent = split(select(present, w, 1.0))
            product.value *= mantissa
            exponents.value += exponent
        log_sum.value += log1p(product.value - 1.0) + exponents.value * math.log(2)
    return across(least.value, minimum), across(log_sum.value)


def _scale_for(largest: Value) -> Value:
    """1 for ordinary magnitudes; otherwise an even power of two that brings them near 1."""
    clipped = minimum(maximum(largest, 2.0**-1000), 2.0**1000)
    power = power_of_two_below(clipped)
    even = (power.bits() | (1 << 52)).bits()
    ordinary = largest.equals(0.0) | ((largest > 2.0**-80) & (largest < 2.0**80))
    return select(ordinary, 1.0, 1.0 / even)


@inlined
def _survey(
    table: Pointer, every: Value, slack: Value, scaling: Pointer, width: Value, panel: Pointer
) -> None:
    scale, shift, zero, largest, first, second = (scaling + k * width for k in range(SCALING_ROWS))
    place, mask = new_place(table), new_column()
    for j in loop(0, width):
        scale[j], shift[j], zero[j], largest[j] = 1.0, 0.0, 0.0, 0.0

    # Stage 0 finds the scales, stage 1 a rough mean, and stage 2 the mean and spread about that.
    for stage in loop(0, 3):
        for j in loop(0, width):
            first[j], second[j] = 0.0, 0.0
        for top in loop(0, table[N_ROWS], table[HEIGHT] * every):
            locate(table, top, table[N_ROWS], every, place, mask)
            pack_weights(table, place, scale[0], mask, panel)
            pack(table, place, scale, shift, mask, panel)
            for j in loop(0, width):
                top_value, linear, quadratic = zeros(3)
                for r in loop(0, place[FILLED], LANES):
                    x, w = panel.load(j * place[STRIDE] + r), panel.load(r)
                    top_value.value = maximum(abs(x), top_value.value)
                    linear.add_product(select(j > 0, x, 1.0), w)
                    quadratic.add_product(x * w, x)
                with when(stage.equals(0)):
                    largest[j] = maximum(largest[j], across(top_value.value, maximum))
                first[j] += across(linear.value)
                second[j] += across(quadratic.value)
        for j in loop(0, select(stage.equals(0), width, 0)):
            scale[j] = _scale_for(largest[j])
        for j in loop(1, select(stage > 0, width, 0)):
            gap = first[j] / first[0]
            shift[j] += gap
            with when(stage.equals(2)):
                variance = maximum(second[j] / first[0] - gap * gap, 0.0)
                # A shift of few bits subtracts exactly from whole numbers and from nearby values.
                rounder = power_of_two_below(sqrt(variance)) * (1.5 * 2.0**50)
                coarse = (shift[j] + rounder) - rounder
                shift[j] = select(shift[j] * shift[j] <= slack * variance, 0.0, coarse)


@brief
def survey(
    table: np.ndarray, every: int, slack: float, scaling: np.ndarray, panel: np.ndarray
) -> None:
    """Fill the scaling from one row in `every`. A mean is left in if mean^2 <= slack * variance."""
    _survey(table, every, slack, scaling, scaling.shape[1], panel)


@inlined
def _is_whole(column: Pointer, n: Value, limit: Value) -> Value:
    excess = Variable(splat(0.0))
    for r in loop(0, n, LANES):
        size = abs(column.load(r))
        fraction = abs((size + 2.0**52) - 2.0**52 - size)
        excess.value = maximum(maximum(fraction, size - limit), excess.value)
    return across(excess.value, maximum).equals(0.0)


@kernel
def keep_whole(
    table: np.ndarray, identity: np.ndarray, limits: np.ndarray, panel: np.ndarray
) -> None:
    """Set limits[j] to 0 unless column j holds only whole numbers of at most that size."""
    place, mask = new_place(table), new_column()
    scale, shift = at(identity, SCALE * len(limits)), at(identity, SHIFT * len(limits))
    for top in range(0, table[N_ROWS], table[HEIGHT]):
        height, any_whole = locate(table, top, table[N_ROWS], 1, place, mask), False
        pack(table, place, scale, shift, mask, at(panel, 0))
        for j in range(len(limits)):
            if limits[j] > 0 and _is_whole(at(panel, j * place[STRIDE]), height, limits[j]):
                any_whole = True
            else:
                limits[j] = 0.0
        if not any_whole:
            return
