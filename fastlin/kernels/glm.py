"""One fused sweep of a generalised linear model: loss, gradient and, if asked, Hessian."""

from __future__ import annotations

import numpy as np
from numba import types

from fastlin.kernels.cpu import FAST_WIDTH, LANES, STRIP
from fastlin.kernels.double_double import add, add_to
from fastlin.kernels.jit import kernel, routine
from fastlin.kernels.levels import each_level
from fastlin.kernels.panel import (
    FILLED,
    HEIGHT,
    N_ROWS,
    STRIDE,
    Lookahead,
    Walk,
    fill,
    locate,
    new_column,
    new_place,
    pack,
    pack_low,
    pack_weights,
    plan_prefetch,
    unpack,
)
from fastlin.kernels.scores import Model, add_effects, add_score, all_finite, pack_rows
from fastlin.kernels.simd import (
    Pointer,
    Value,
    Variable,
    across,
    at,
    call,
    each,
    inlined,
    loop,
    minimum,
    select,
    splat,
    stack,
    when,
    zeros,
)
from fastlin.kernels.tiles import (
    column_dot,
    columns,
    combine,
    combine_turns,
    cross_products,
    dot_tile,
    tile_turns,
)


@inlined
def _add_gradient(
    panel: Pointer, width: Value, residuals: Pointer, place: Pointer, sums: Pointer
) -> None:
    """sums[k, j] += residuals[k] @ panel[j], where sums is double-double."""
    _, n_scores, row_length = sums.shape
    for j in loop(0, width, STRIP):
        for k in loop(0, n_scores, FAST_WIDTH):
            for count in range(1, FAST_WIDTH + 1):
                with when(minimum(n_scores - k, FAST_WIDTH).equals(count)):
                    tile = dot_tile(
                        columns(panel, j, STRIP, place), columns(residuals, k, count, place), place
                    )
                    for i, dots in enumerate(tile):
                        add_to(
                            sums + (k + i) * row_length + j,
                            n_scores * row_length,
                            (dots, splat(0.0, STRIP)),
                        )


@inlined
def _add_level_gradient(levels: Pointer, residuals: Pointer, place: Pointer, sums: Pointer) -> None:
    for k in loop(0, sums.shape[0]):
        own, residual = sums + k * sums.shape[1], residuals + k * place[STRIDE]
        for r, level in each_level(levels, place):
            own[level] += residual[r]


@inlined
def _weigh(
    panel: Pointer,
    width: Value,
    p: Pointer,
    q: Pointer,
    weights: Pointer,
    out: Pointer,
    place: Pointer,
) -> None:
    """out[j] = panel[j] * p * q * weights."""
    for r in loop(0, place[FILLED], LANES):
        out[r] = p.load(r) * q.load(r) * weights.load(r)
    for j in loop(1, width):
        for r in loop(0, place[FILLED], LANES):
            out[j * place[STRIDE] + r] = panel.load(j * place[STRIDE] + r) * out.load(r)


@inlined
def _apply_family(
    family: Value,
    table: Pointer,
    weight_scale: Value,
    mask: Pointer,
    scores: Pointer,
    n_scores: Value,
    weights: Pointer,
    place: Pointer,
) -> Value:
    """Run `Family.panel`. The response rides in the table as the low part of column -1."""
    y, shape, loss, scaling = new_column(), stack(1, types.int64), stack(1), stack(2)
    shape[0], scaling[0], scaling[1] = n_scores, 1.0, 0.0
    pack_weights(table, place, weight_scale, mask, weights)
    pack_low(table, place, scaling, scaling + 1, mask, y)
    call(family, scores, shape, y, weights, place, loss)
    return loss[0]


@kernel
def likelihood(
    table: np.ndarray,
    model: Model,
    family: int,
    weight_scale: float,
    panel: np.ndarray,
    work: np.ndarray,
    gradient: np.ndarray,
    level_gradient: np.ndarray,
    curvatures: np.ndarray,
    by_row: np.ndarray,
) -> float:
    """Return the loss, or NaN if a score is not finite, and add to the gradients.

    If it has entries, curvatures[pair] gains the cross-products weighted by w f_k f_l, for each
    pair l < k of the family's factors in turn, and by_row gets the factors and then the residuals.
    """
    scaling, coef, levels, effects = model
    place, weights = new_place(table), new_column()
    (n_scores, width), stride, z = coef.shape, place[STRIDE], at(panel, 0)
    scores, residuals = at(work, 0), at(work, (n_scores + 1) * stride)
    weighted, shape = at(residuals, n_scores * stride), (width, width, curvatures.shape[3])
    turns = 2 * combine_turns(width, n_scores, table[HEIGHT]) + (n_scores + 2) * table[HEIGHT] // 2
    turns += len(curvatures) * tile_turns(shape, table[HEIGHT], FAST_WIDTH)
    loss, span = 0.0, (width * 0, width)
    for top in range(0, table[N_ROWS], table[HEIGHT]):
        pack_rows(table, top, scaling, turns, place, z)
        combine(z, width, at(coef, 0), width, at(scores, stride), n_scores, place, 0)
        add_effects(levels, effects, place, at(scores, stride))
        if not all_finite(at(scores, stride), n_scores, place):
            return np.nan
        loss += _apply_family(family, table, weight_scale, z, scores, n_scores, weights, place)
        _add_gradient(z, width, residuals, place, gradient)
        _add_level_gradient(levels, residuals, place, level_gradient)
        unpack(scores, len(by_row), place, by_row, (1, by_row.shape[1]))
        k, other = 1, 0
        for pair in range(len(curvatures)):
            factors = at(scores, k * stride), at(scores, other * stride)
            _weigh(z, width, factors[0], factors[1], weights, weighted, place)
            cross_products(
                weighted, z, place, at(curvatures, pair * 2 * width * shape[2]), shape, span
            )
            k, other = (k, other + 1) if other + 1 < k else (k + 1, 0)
    return loss


def product_run(
    data: Pointer,
    run: Pointer,
    place: Pointer,
    coef: Pointer,
    centre: Pointer,
    residuals: Pointer,
    out: Pointer,
) -> None:
    """Takes a packer's place. It adds to the scores if the stride is 0, or else to the gradient."""
    if place[STRIDE]:
        _add_products(data, run, place, centre, residuals, out)
    else:
        add_score(data, run, place, coef, centre, out)


@inlined
def _add_products(
    data: Pointer, run: Pointer, place: Pointer, centre: Pointer, residuals: Pointer, out: Pointer
) -> None:
    """out[j] = residuals @ (x[:, j] - centre[j])."""
    walk = Walk(data, run, place)
    for r in loop(0, select(walk.by_rows, place[FILLED], 0), 8):
        rows = [(walk.cell(r + i, 0), splat(residuals[r + i])) for i in range(8)]
        last = walk.width - LANES  # the last vector overlaps the one before, and gives the same
        before = out.load(last)
        ahead = Lookahead(place, (walk.width + (LANES - 1)) // LANES, LANES, cost=LANES)
        for unclamped in loop(0, walk.width, LANES):
            ahead.advance()
            j = minimum(unclamped, last)
            sums = [Variable(select(unclamped < last, out.load(j), before)), *zeros(1)]
            for i, (row, residual) in enumerate(rows):
                sums[i % 2].add_product(row.load_floats(j) - centre.load(j), residual)
            out[j] = sums[0].value + sums[1].value
    for j in loop(0, select(walk.by_rows, 0, walk.width)):
        (total,) = zeros(1)
        for r, values in walk.column(j):
            total.add_product(values - centre[j], residuals.load(r))
        out[j] = across(total.value)


@kernel
def likelihood_in_place(
    table: np.ndarray,
    model: Model,
    family: int,
    weight_scale: float,
    work: np.ndarray,
    gradient: np.ndarray,
    level_gradient: np.ndarray,
) -> float:
    """`likelihood` for one score and no Hessian, from a table whose packer is `product_run`."""
    scaling, coef, levels, effects = model
    place, weights, mask, loss = new_place(table), new_column(), new_column(), 0.0
    stride, width, centre = place[STRIDE], coef.shape[1], at(scaling, scaling.shape[1])
    score, residuals, products = at(work, stride), at(work, 2 * stride), at(work, 3 * stride)
    for top in range(0, table[N_ROWS], table[HEIGHT]):
        height = locate(table, top, table[N_ROWS], 1, place, mask)
        plan_prefetch(table, top + height, (width // 8 + 1) * table[HEIGHT], place)
        fill(score, 0, 1, coef[0, 0], place)
        place[STRIDE] = 0
        pack(table, place, coef, centre, mask, score)
        place[STRIDE] = stride
        add_effects(levels, effects, place, score)
        if not all_finite(score, 1, place):
            return np.nan
        loss += _apply_family(family, table, weight_scale, mask, at(work, 0), 1, weights, place)
        _add_level_gradient(levels, residuals, place, level_gradient)
        products[0], place[STRIDE] = column_dot(residuals, mask, height), 1
        for j in range(1, width):
            products[j] = 0.0
        pack(table, place, coef, centre, residuals, products)
        place[STRIDE] = stride
        _add_all(products, width, gradient)
    return loss


@inlined
def _add_all(values: Pointer, count: Value, sums: Pointer) -> None:
    for j, lanes in each(count):
        value = values.load(j, lanes)
        add_to(sums + j, sums.shape[2], (value, value * 0.0))


@kernel
def assemble(
    pairs: np.ndarray,
    coupling: np.ndarray,
    penalty: np.ndarray,
    places: np.ndarray,
    hessian: np.ndarray,
) -> None:
    """Add to a Hessian's lower triangle, in double-double, the penalty and the pairs' curvatures.

    `places` is (1 + scores, columns): each unknown's position, or -1 if it is not free.
    """
    width, k, other = len(penalty), 1, 0
    for pair in range(len(pairs)):
        for j in range(width):
            for i in range(j + 1):
                high, low = pairs[pair, 0, j, i], pairs[pair, 1, j, i]
                _add_entry(hessian, places[k, j], places[k, i], high, low)
                if other:  # the first factor has no score
                    _add_entry(hessian, places[other, j], places[other, i], high, low)
                    _add_entry(hessian, places[k, j], places[other, i], -high, -low)
                    if i < j:
                        _add_entry(hessian, places[k, i], places[other, j], -high, -low)
            cost = coupling[k - 1, other - 1 if other else k - 1] * penalty[j]
            _add_entry(hessian, places[k, j], places[other if other else k, j], cost, cost * 0)
        k, other = (k, other + 1) if other + 1 < k else (k + 1, 0)


@routine
def _add_entry(matrix: np.ndarray, j: int, i: int, high: float, low: float) -> None:
    if j >= 0 and i >= 0:
        matrix[0, j, i], matrix[1, j, i] = add((matrix[0, j, i], matrix[1, j, i]), (high, low))
