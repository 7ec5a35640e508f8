"""Squared distances of rows: for QDA, leverages and Ledoit-Wolf shrinkage.

These need every term as a column, so indicators are written into the panel, after the numeric
columns. `placement` is (2, levels): the panel column that each level sets, and its value there.
"""

from __future__ import annotations

import numpy as np

from fastlin.kernels.cpu import LANES
from fastlin.kernels.jit import kernel
from fastlin.kernels.levels import each_level
from fastlin.kernels.panel import (
    COUNT,
    FILLED,
    HEIGHT,
    INDEX,
    N_COLUMNS,
    N_ROWS,
    STRIDE,
    fill,
    new_place,
    unpack,
)
from fastlin.kernels.scores import deliver, pack_rows
from fastlin.kernels.simd import Pointer, Value, at, inlined, loop, multiply_add
from fastlin.kernels.tiles import combine, combine_turns

GROUP = 4  # rows of a triangle that are multiplied at once

# The scaling of the numeric columns, the table from `levels.describe`, and `placement`.
Terms = tuple[np.ndarray, np.ndarray, np.ndarray]


@inlined
def pack_terms(
    table: Pointer,
    top: Value,
    terms: tuple[Pointer, ...],
    width: Value,
    turns: Value,
    place: Pointer,
    panel: Pointer,
) -> None:
    scaling, levels, placement = terms
    pack_rows(table, top, scaling, turns, place, panel)
    fill(panel, table[N_COLUMNS], width, 0.0, place)
    for r, level in each_level(levels, place):
        panel[placement[level] * place[STRIDE] + r] += placement[
            placement.shape[1] + level
        ].to_float()


@inlined
def _add_squares(
    columns: Pointer, count: Value, factor: Value, total: Pointer, place: Pointer
) -> None:
    for k in loop(0, count):
        for r in loop(0, place[FILLED], LANES):
            z = columns.load(k * place[STRIDE] + r)
            total[r] = multiply_add(z * factor, z, total.load(r))


@kernel
def quadratic_scores(
    table: np.ndarray,
    terms: Terms,
    triangles: np.ndarray,
    offset: np.ndarray,
    output: int,
    bias: np.ndarray,
    panel: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> bool:
    """score[k] = offset[k] - |triangles[k] @ [1, terms]|^2 / 2, delivered as that kind of output.

    Row i of a triangle, (terms, 1 + terms), is 0 beyond column i + 1.
    """
    place, (n_scores, n_terms, width) = new_place(table), triangles.shape
    products, scores = at(work, 0), at(work, GROUP * place[STRIDE])
    turns = combine_turns(width, n_terms, table[HEIGHT]) * n_scores // 2
    for top in range(0, table[N_ROWS], table[HEIGHT]):
        pack_terms(table, top, terms, width, turns, place, panel)
        for k in range(n_scores):
            fill(scores, k, k + 1, offset[k], place)
            for i in range(0, n_terms, GROUP):
                count, rows = min(GROUP, n_terms - i), at(triangles, (k * n_terms + i) * width)
                combine(at(panel, 0), 1 + i + count, rows, width, products, count, place, 0)
                _add_squares(products, count, -0.5, at(scores, k * place[STRIDE]), place)
        if not deliver(scores, n_scores, output, at(bias, 0), place, at(out, 0)):
            return False
    return True


@kernel
def distances_to_own_mean(
    table: np.ndarray,
    terms: Terms,
    labels: np.ndarray,
    means: np.ndarray,
    gains: np.ndarray,
    panel: np.ndarray,
    out: np.ndarray,
) -> None:
    """out[row] = sum over j of ((terms[j] - means[j, label]) * gains[j])^2."""
    place, width = new_place(table), 1 + len(gains)
    for top in range(0, table[N_ROWS], table[HEIGHT]):
        pack_terms(table, top, terms, width, 8 * width * table[HEIGHT] // 24, place, panel)
        fill(panel, 0, 1, 0.0, place)
        for j in range(len(gains)):
            column, own = at(panel, (1 + j) * place[STRIDE]), at(means, j * means.shape[1])
            for r in range(place[COUNT]):
                column[r] -= own[labels[np.uintp(place[INDEX + r])]]
                column[r] *= gains[j]
        _add_squares(at(panel, place[STRIDE]), len(gains), 1.0, at(panel, 0), place)
        unpack(panel, 1, place, out, (1, 1))
