"""One fused sweep of the logistic likelihood: loss, gradient and, if asked, Hessian.

Class 0 has the score 0, and the model gives the scores of the others.
"""

from __future__ import annotations

import numpy as np

from fastlin.kernels.cpu import FAST_WIDTH, LANES, STRIP
from fastlin.kernels.double_double import add_to
from fastlin.kernels.elementary import exp_negative, log1p
from fastlin.kernels.jit import kernel
from fastlin.kernels.levels import each_level
from fastlin.kernels.links import DEPTH, Softmax
from fastlin.kernels.panel import (
    CONSECUTIVE,
    COUNT,
    FILLED,
    HEIGHT,
    INDEX,
    N_ROWS,
    STRIDE,
    fill,
    new_column,
    new_place,
    pack_weights,
    unpack,
)
from fastlin.kernels.scores import Model, add_effects, all_finite, pack_rows
from fastlin.kernels.simd import (
    Pointer,
    Value,
    across,
    at,
    inlined,
    loop,
    maximum,
    minimum,
    select,
    splat,
    when,
    zeros,
)
from fastlin.kernels.tiles import (
    columns,
    combine,
    combine_turns,
    cross_products,
    dot_tile,
    tile_turns,
)


@inlined
def _pack_labels(labels: Pointer, place: Pointer, column: Pointer) -> None:
    index = place + INDEX
    whole = select(place[CONSECUTIVE] > 0, place[COUNT] - place[COUNT] % LANES, 0)
    for r in loop(0, whole, LANES):
        column[r] = labels.load_floats(index[0] + r)
    for r in loop(whole, place[FILLED]):
        column[r] = labels.load_floats(index[r], 1)


@inlined
def _binary(
    scores: Pointer, labels: Pointer, weights: Pointer, residuals: Pointer, place: Pointer
) -> Value:
    """`_multinomial` for two classes, with one exp."""
    (loss,), stride = zeros(1), place[STRIDE]
    for first in loop(0, place[FILLED], DEPTH * LANES):
        for r in (first + v * LANES for v in range(DEPTH)):
            score, is_second, w = scores.load(stride + r), labels.load(r) > 0.0, weights.load(r)
            odds = exp_negative(-abs(score))
            larger = 1.0 / (1.0 + odds)
            p0, p1 = (
                select(score > 0.0, odds * larger, larger),
                select(score > 0.0, larger, odds * larger),
            )
            scores[r], scores[stride + r], residuals[r] = p0, p1, w * select(is_second, -p0, p1)
            loss.add_product(w, log1p(odds) + maximum(select(is_second, -score, score), 0.0))
    return across(loss.value)


@inlined
def _multinomial(
    scores: Pointer,
    n_classes: Value,
    labels: Pointer,
    weights: Pointer,
    residuals: Pointer,
    place: Pointer,
) -> Value:
    """Turn scores into probabilities p, set residuals to w (p - y) and return the loss."""
    (loss,), stride = zeros(1), place[STRIDE]
    fill(scores, 0, 1, 0.0, place)
    for r in loop(0, place[FILLED], DEPTH * LANES):
        rows, own = Softmax(scores, n_classes, r, place), zeros(DEPTH)
        y, w = ([column.load(r + v * LANES) for v in range(DEPTH)] for column in (labels, weights))
        for k in loop(1, n_classes):
            for v in range(DEPTH):
                own[v].value = select(
                    y[v].equals(k.to_float()), rows.cell(k, v).load(), own[v].value
                )
        losers = rows.exponentiate(overwrite=True)
        gains = [1.0 / (1.0 + rest) for rest in losers]
        for v in range(DEPTH):
            loss.add_product(w[v], log1p(losers[v]) + (rows.highest[v] - own[v].value))
            rows.cell(0, v)[0] = rows.cell(0, v).load() * gains[v]
        for k in loop(1, n_classes):
            for v in range(DEPTH):
                rows.cell(k, v)[0] = p = rows.cell(k, v).load() * gains[v]
                miss = select(rows.winner[v].equals(y[v]), -losers[v] * gains[v], p - 1.0)
                residuals[(k - 1) * stride + r + v * LANES] = w[v] * select(
                    y[v].equals(k.to_float()), miss, p
                )
    return across(loss.value)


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


@kernel
def likelihood(
    table: np.ndarray,
    model: Model,
    labels: np.ndarray,
    weight_scale: float,
    panel: np.ndarray,
    work: np.ndarray,
    gradient: np.ndarray,
    level_gradient: np.ndarray,
    curvatures: np.ndarray,
    by_row: np.ndarray,
) -> float:
    """Return the loss, or NaN if a score is not finite, and add to the gradients.

    If it has entries, curvatures[pair] gains the cross-products weighted by w p_k p_l, for each
    pair of classes l < k in turn, and by_row, (2 classes - 1, rows), gets p and then the residuals.
    """
    frame, coef, levels, effects = model
    place, y, weights = new_place(table), new_column(), new_column()
    (n_scores, width), stride, z = coef.shape, place[STRIDE], at(panel, 0)
    scores, residuals = at(work, 0), at(work, (n_scores + 1) * stride)
    weighted, shape = at(residuals, n_scores * stride), (width, width, curvatures.shape[3])
    turns = 2 * combine_turns(width, n_scores, table[HEIGHT]) + (n_scores + 2) * table[HEIGHT] // 2
    turns += len(curvatures) * tile_turns(shape, table[HEIGHT], FAST_WIDTH)
    loss = 0.0
    for top in range(0, table[N_ROWS], table[HEIGHT]):
        pack_rows(table, top, frame, turns, place, z)
        pack_weights(table, place, weight_scale, z, weights)
        _pack_labels(labels, place, y)
        combine(z, width, at(coef, 0), width, at(scores, stride), n_scores, place, 0)
        add_effects(levels, effects, place, at(scores, stride))
        if not all_finite(at(scores, stride), n_scores, place):
            return np.nan
        if n_scores == 1:
            loss += _binary(scores, y, weights, residuals, place)
        else:
            loss += _multinomial(scores, n_scores + 1, y, weights, residuals, place)
        _add_gradient(z, width, residuals, place, gradient)
        _add_level_gradient(levels, residuals, place, level_gradient)
        unpack(scores, len(by_row), place, by_row, (1, by_row.shape[1]))
        k, other = 1, 0
        for pair in range(len(curvatures)):
            _weigh(
                z,
                width,
                at(scores, k * stride),
                at(scores, other * stride),
                weights,
                weighted,
                place,
            )
            cross_products(
                weighted, z, place, at(curvatures, pair * 2 * width * shape[2]), shape, (0, width)
            )
            k, other = (k, other + 1) if other + 1 < k else (k + 1, 0)
    return loss
