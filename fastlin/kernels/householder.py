"""Streaming Householder QR: each panel is folded into the triangle R, STRIP reflectors at a time.

`sums` has the shape of `gram`'s, and its high parts hold R transposed. The last entry of a target's
row collects the squares that no reflector reached: its residual sum.
"""

from __future__ import annotations

import numpy as np

from fastlin.kernels.cpu import FAST_WIDTH, LANES, STRIP
from fastlin.kernels.gram import Share, add_target_squares, pack_rooted
from fastlin.kernels.jit import kernel
from fastlin.kernels.panel import (
    FILLED,
    HEIGHT,
    STRIDE,
    locate,
    new_column,
    new_place,
    plan_prefetch,
)
from fastlin.kernels.simd import (
    Pointer,
    Value,
    Variable,
    at,
    inlined,
    loop,
    minimum,
    multiply_add,
    select,
    splat,
    sqrt,
    stack,
    total,
    when,
)
from fastlin.kernels.tiles import columns, combine, dot_tile, tile_turns

_GROUP = 12  # trailing columns updated together; a multiple of every tile's width


@inlined
def _new_scratch() -> Pointer:
    return stack(STRIP * (STRIP + _GROUP))


@inlined
def _reflect_strip(
    panel: Pointer, first: Value, count: Value, place: Pointer, triangle: Pointer, mixing: Pointer
) -> None:
    """Turn `count` columns into reflectors I - tau v v', and find their compact form.

    The reflectors' product is I - V T V'. Row k of `mixing` becomes row k of T.
    """
    strip, row_length = columns(panel, first, STRIP, place), triangle.shape[2]
    for k in range(STRIP):
        mixing[k * STRIP] = splat(0.0, STRIP)
    for k, v in enumerate(strip):
        with when(count > k):
            (dots,) = dot_tile(strip, [v], place)
            in_row = [triangle + (first + i) * row_length + first + k for i in range(STRIP)]
            alpha = in_row[k][0]
            with when(dots[k] > 1e-290):
                norm = sqrt(multiply_add(alpha, alpha, dots[k]))
                beta = select(alpha > 0.0, -norm, norm)
                tau, gain = (beta - alpha) / beta, 1.0 / (alpha - beta)
                in_row[k][0], mixing[k * STRIP + k] = beta, tau
                steps = [Variable(0.0) for _ in range(STRIP)]
                for i in range(k):
                    earlier = [mixing[i * STRIP + n] * dots[n] for n in range(i, k)]
                    mixing[i * STRIP + k] = -tau * gain * total(earlier)
                for i in range(k + 1, STRIP):
                    with when(count > i):
                        steps[i].value = -tau * multiply_add(gain, dots[i], in_row[i][0])
                        in_row[i][0] += steps[i].value
                for r in loop(0, place[FILLED], LANES):
                    v[r] = scaled = v.load(r) * gain
                    for i in range(k + 1, STRIP):
                        strip[i][r] = multiply_add(scaled, steps[i].value, strip[i].load(r))


@inlined
def _project(
    panel: Pointer,
    first: Value,
    start: Value,
    count: Value,
    place: Pointer,
    triangle: Pointer,
    mixing: Pointer,
) -> None:
    """For `count` columns a from `start`, store -T' V' a after `mixing` and add it to R."""
    strip, steps = columns(panel, first, STRIP, place), mixing + STRIP * STRIP
    for j in loop(0, count, FAST_WIDTH):
        others = [
            panel + (start + minimum(j + k, count - 1)) * place[STRIDE] for k in range(FAST_WIDTH)
        ]
        for k, dots in enumerate(dot_tile(strip, others, place)):
            with when(j + k < count):
                head = triangle + (start + j + k) * triangle.shape[2] + first
                dots += head.load(0, STRIP)
                step = -total([mixing.load(i * STRIP, STRIP) * dots[i] for i in range(STRIP)])
                steps[(j + k) * STRIP], head[0] = step, head.load(0, STRIP) + step


@kernel
def add_rows(
    table: np.ndarray,
    share: Share,
    scaling: np.ndarray,
    n_leading: int,
    slots: np.ndarray,
    sums: np.ndarray,
) -> bool:
    """Take whole rows, as `gram.add_rounded` can."""
    start, stop, mask, tiny = share[0], share[1], new_column(), False
    place, shape = new_place(table), (scaling.shape[1], n_leading, sums.shape[2])
    z, mixing, stride = at(slots, 0), _new_scratch(), place[STRIDE]
    steps = at(mixing, STRIP * STRIP)
    for i in range(shape[0] * stride, (shape[0] + STRIP) * stride):
        z[i] = 0.0  # a short last strip reads these columns
    turns = 2 * tile_turns(shape, table[HEIGHT], FAST_WIDTH)
    for top in range(start, stop, table[HEIGHT]):
        plan_prefetch(table, top + locate(table, top, stop, 1, place, mask), turns, place)
        tiny |= pack_rooted(table, scaling, place, mask, z)
        for first in range(0, n_leading, STRIP):
            n_reflectors, v = min(STRIP, n_leading - first), at(z, first * stride)
            _reflect_strip(z, first, n_reflectors, place, sums, mixing)
            for j in range(first + n_reflectors, shape[0], _GROUP):
                count = min(_GROUP, shape[0] - j)
                _project(z, first, j, count, place, sums, mixing)
                combine(v, n_reflectors, steps, STRIP, at(z, j * stride), count, place, 1)
        add_target_squares(z, place, sums, shape)
    return tiny
