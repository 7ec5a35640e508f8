"""Linear scores of rows: the kernel of prediction, and the first half of every gradient."""

from __future__ import annotations

import numpy as np

from fastlin.kernels.cpu import LANES
from fastlin.kernels.jit import kernel
from fastlin.kernels.levels import FIELDS, FIRST_LEVEL, codes_of
from fastlin.kernels.panel import (
    COUNT,
    FILLED,
    HEIGHT,
    INDEX,
    N_ROWS,
    STRIDE,
    locate,
    new_place,
    pack,
    plan_prefetch,
    unpack,
)
from fastlin.kernels.simd import Pointer, Value, across, at, inlined, loop, zeros
from fastlin.kernels.tiles import combine, combine_turns

# The frame (scales, then shifts) of the columns [1, X]; their coefficients (outputs, columns); the
# categorical columns' table from `levels.describe`; and the levels' effects (outputs, levels).
Model = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@inlined
def pack_rows(table: Pointer, top: Value, frame: Pointer, place: Pointer, panel: Pointer) -> Value:
    """Pack [1, X] for the rows from `top`, and return the panel's height."""
    height = locate(table, top, table[N_ROWS], 1, place, panel)
    pack(table, place, frame, frame + frame.shape[1], panel, panel)
    return height


@inlined
def add_effects(levels: Pointer, effects: Pointer, place: Pointer, scores: Pointer) -> None:
    index, (n_outputs, n_levels) = place + INDEX, effects.shape
    for column in loop(0, levels.shape[0]):
        codes, first = codes_of(levels, column), levels[column * FIELDS + FIRST_LEVEL]
        for k in loop(0, n_outputs):
            own, score = effects + (k * n_levels + first), scores + k * place[STRIDE]
            for r in loop(0, place[COUNT]):
                score[r] += own[codes[index[r]]]


@inlined
def all_finite(scores: Pointer, n_outputs: Value, place: Pointer) -> Value:
    (poison,) = zeros(1)
    for k in loop(0, n_outputs):
        for r in loop(0, place[FILLED], LANES):
            poison.value += scores.load(k * place[STRIDE] + r) * 0.0
    return across(poison.value).equals(0.0)


@kernel
def predict(
    table: np.ndarray, model: Model, panel: np.ndarray, scores: np.ndarray, out: np.ndarray
) -> bool:
    """out[row] = the row's scores. False if one is not finite."""
    frame, coef, levels, effects = model
    place, (n_outputs, width) = new_place(table), coef.shape
    for top in range(0, table[N_ROWS], table[HEIGHT]):
        height = pack_rows(table, top, frame, place, panel)
        plan = plan_prefetch(table, top + height, combine_turns(width, n_outputs, height))
        combine(at(panel, 0), width, at(coef, 0), width, at(scores, 0), n_outputs, place, plan, 0)
        add_effects(levels, effects, place, scores)
        if not all_finite(scores, n_outputs, place):
            return False
        unpack(scores, n_outputs, place, out, (out.shape[1], 1))
    return True
