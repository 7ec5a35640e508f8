"""Linear scores of rows: the kernel of prediction, and the first half of every gradient."""

from __future__ import annotations

import numpy as np

from fastlin.kernels.cpu import LANES, MAX_HEIGHT
from fastlin.kernels.jit import kernel, routine
from fastlin.kernels.levels import each_level
from fastlin.kernels.outputs import LABEL, SCORES, convert_scores
from fastlin.kernels.panel import (
    FILLED,
    HEIGHT,
    N_ROWS,
    STRIDE,
    Lookahead,
    Walk,
    fill,
    lane_numbers,
    locate,
    new_place,
    pack,
    plan_prefetch,
    unpack,
)
from fastlin.kernels.simd import (
    Pointer,
    Value,
    across,
    at,
    inlined,
    lane_sums,
    loop,
    multiply_add,
    select,
    splat,
    stack,
    when,
    zeros,
)
from fastlin.kernels.tiles import combine, combine_turns

# The scales and then the shifts of the columns [1, X]; their coefficients (outputs, columns); the
# categorical columns' table from `levels.describe`; and the levels' effects (outputs, levels).
Model = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@inlined
def pack_rows(
    table: Pointer, top: Value, scaling: Pointer, turns: Value, place: Pointer, panel: Pointer
) -> None:
    """Pack [1, X] for the rows from `top`. `turns` of work on the panel will follow."""
    height = locate(table, top, table[N_ROWS], 1, place, panel)
    plan_prefetch(table, top + height, turns, place)
    pack(table, place, scaling, scaling + scaling.shape[1], panel, panel)


@inlined
def add_effects(levels: Pointer, effects: Pointer, place: Pointer, scores: Pointer) -> None:
    for k in loop(0, effects.shape[0]):
        own, score = effects + k * effects.shape[1], scores + k * place[STRIDE]
        for r, level in each_level(levels, place):
            score[r] += own[level]


@inlined
def all_finite(scores: Pointer, n_outputs: Value, place: Pointer) -> Value:
    (poison,) = zeros(1)
    for k in loop(0, n_outputs):
        for r in loop(0, place[FILLED], LANES):
            poison.value += scores.load(k * place[STRIDE] + r) * 0.0
    return across(poison.value).equals(0.0)


def score_run(
    data: Pointer,
    run: Pointer,
    place: Pointer,
    coef: Pointer,
    centre: Pointer,
    _: Pointer,
    score: Pointer,
) -> None:
    """Takes a packer's place when one score is all that is wanted, so that no panel is needed."""
    add_score(data, run, place, coef, centre, score)


@inlined
def add_score(
    data: Pointer, run: Pointer, place: Pointer, coef: Pointer, centre: Pointer, score: Pointer
) -> None:
    """score[r] += (x[r] - centre) @ coef."""
    walk = Walk(data, run, place)
    with when(walk.by_rows):
        last = walk.width - LANES  # the last vector overlaps the one before
        last_coef = select(
            lane_numbers() + last < (walk.width - 1) // LANES * LANES, 0.0, coef.load(last)
        )
        for r in loop(0, place[FILLED], 8):
            rows, sums = [walk.cell(r + i, 0) for i in range(8)], zeros(8)
            ahead = Lookahead(place, (walk.width + (LANES - 1)) // LANES, LANES, cost=LANES)

            def add(j: Value, weight: Value) -> None:
                ahead.advance()  # noqa: B023
                for row, cell in zip(rows, sums, strict=True):  # noqa: B023
                    cell.add_product(row.load_floats(j) - centre.load(j), weight)

            for j in loop(0, last, LANES):
                add(j, coef.load(j))
            add(last, last_coef)
            for i in 0, 4:
                score[r + i] = score.load(r + i, 4) + lane_sums(
                    [cell.value for cell in sums[i : i + 4]]
                )
    for j in loop(0, select(walk.by_rows, 0, walk.width)):
        weight, offset = splat(coef[j]), splat(centre[j])
        for r, values in walk.column(j):
            score[r] = multiply_add(values - offset, weight, score.load(r))


@routine
def deliver(
    scores: Pointer, n_scores: int, output: int, bias: Pointer, place: Pointer, out: Pointer
) -> bool:
    """Write that kind of output to `out`. False if a score is not finite.

    A single score is the second class's lead over the first, and needs a spare column before it.
    """
    if not all_finite(scores, n_scores, place):
        return False
    if n_scores == 1 and output != SCORES:
        scores, n_scores = at(scores, -place[STRIDE]), 2
        fill(scores, 0, 1, 0.0, place)
    convert_scores(scores, n_scores, output, bias, place)
    n_outputs = 1 if output == LABEL else n_scores
    unpack(scores, n_outputs, place, out, (n_outputs, 1))
    return True


@kernel
def predict_one(
    table: np.ndarray, model: Model, output: int, bias: np.ndarray, out: np.ndarray
) -> bool:
    """`predict` for a single score, from a table whose packer is `score_run`."""
    scaling, coef, levels, effects = model
    place, stride = new_place(table), MAX_HEIGHT
    score = at(_new_columns(), stride)
    for top in range(0, table[N_ROWS], table[HEIGHT]):
        height = locate(table, top, table[N_ROWS], 1, place, score)
        plan_prefetch(table, top + height, 0, place)
        fill(score, 0, 1, coef[0, 0], place)
        place[STRIDE] = 0  # every run adds to the same column
        pack(table, place, coef, at(scaling, scaling.shape[1]), score, score)
        place[STRIDE] = stride
        add_effects(levels, effects, place, score)
        if not deliver(score, len(coef), output, at(bias, 0), place, at(out, 0)):
            return False
    return True


@inlined
def _new_columns() -> Pointer:
    return stack(2 * MAX_HEIGHT)


@kernel
def predict(
    table: np.ndarray,
    model: Model,
    output: int,
    bias: np.ndarray,
    panel: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> bool:
    scaling, coef, levels, effects = model
    place, (n_scores, width) = new_place(table), coef.shape
    scores, turns = at(work, place[STRIDE]), combine_turns(width, n_scores, table[HEIGHT])
    for top in range(0, table[N_ROWS], table[HEIGHT]):
        pack_rows(table, top, scaling, turns, place, panel)
        combine(at(panel, 0), width, at(coef, 0), width, scores, n_scores, place, 0)
        add_effects(levels, effects, place, scores)
        if not deliver(scores, n_scores, output, at(bias, 0), place, at(out, 0)):
            return False
    return True
