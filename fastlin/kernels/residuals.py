"""Sweeps over the residuals of a finished fit: cluster sums and leave-one-out errors."""

from __future__ import annotations

import numpy as np

from fastlin.kernels.cpu import LANES
from fastlin.kernels.jit import kernel
from fastlin.kernels.levels import level_of
from fastlin.kernels.panel import (
    COUNT,
    FILLED,
    HEIGHT,
    INDEX,
    N_ROWS,
    STRIDE,
    new_column,
    new_place,
    pack_weights,
)
from fastlin.kernels.quadratic import Terms, pack_terms
from fastlin.kernels.scores import pack_rows
from fastlin.kernels.simd import (
    Pointer,
    Value,
    Variable,
    across,
    at,
    inlined,
    loop,
    minimum,
    splat,
    zeros,
)
from fastlin.kernels.tiles import combine, combine_turns


@kernel
def add_cluster_scores(
    table: np.ndarray,
    terms: Terms,
    places: np.ndarray,
    clusters: np.ndarray,
    residuals: np.ndarray,
    panel: np.ndarray,
    sums: np.ndarray,
) -> None:
    """sums[cluster, k] += residuals[row, k] * [1, terms], where `places` has the panel's terms."""
    place, (_, n_scores, width), (scaling, levels, placement) = new_place(table), sums.shape, terms
    for top in range(0, table[N_ROWS], table[HEIGHT]):
        pack_rows(table, top, scaling, 0, place, panel)
        for r in range(place[COUNT]):
            row, values, stride = place[INDEX + r], at(panel, r), place[STRIDE]
            for k in range(n_scores):
                own = at(sums, (clusters[np.uintp(row)] * n_scores + k) * width)
                residual = residuals[np.uintp(row), k]
                for j in range(len(places)):
                    own[places[j]] += residual * values[j * stride]
                for column in range(len(levels)):
                    level = level_of(levels, column, row)
                    if placement[1, level]:
                        own[placement[0, level]] += residual * placement[1, level]


@inlined
def _square(columns: Pointer, count: Value, place: Pointer) -> None:
    for j in loop(0, count):
        for r in loop(0, place[FILLED], LANES):
            cell = columns + (j * place[STRIDE] + r)
            cell[0] = cell.load() * cell.load()


@inlined
def _add_inflated(
    residuals: Pointer, leverages: Pointer, weights: Pointer, place: Pointer, sums: Pointer
) -> Value:
    """sums[a, k] += w (residual / (1 - w leverage))^2. Return the least denominator."""
    (n_fits, n_targets), stride, least = sums.shape, place[STRIDE], Variable(splat(1.0))
    for a in loop(0, n_fits):
        for k in loop(a * n_targets, (a + 1) * n_targets):
            (total,) = zeros(1)
            for r in loop(0, place[FILLED], LANES):
                room = 1.0 - weights.load(r) * leverages.load(a * stride + r)
                error = residuals.load(k * stride + r) / room
                total.add_product(error * weights.load(r), error)
                least.value = minimum(room, least.value)
            sums[k] += across(total.value)
    return across(least.value, minimum)


@kernel
def add_left_out_errors(
    table: np.ndarray,
    terms: Terms,
    axes: np.ndarray,
    gains: np.ndarray,
    errors: np.ndarray,
    panel: np.ndarray,
    work: np.ndarray,
    sums: np.ndarray,
) -> float:
    """Leave-one-out errors of several fits to several targets. Return the least 1 - leverage.

    With z = [1, terms], in which the targets count as terms, the leverages per unit of weight are
    gains @ (axes @ z)^2, and the residuals of each fit and target in turn are errors @ z.
    """
    place, weights, (n_axes, width), least = new_place(table), new_column(), axes.shape, 1.0
    z, along = at(panel, 0), at(work, 0)
    leverages = at(along, n_axes * place[STRIDE])
    residuals = at(leverages, len(gains) * place[STRIDE])
    turns = combine_turns(width, n_axes + len(gains) + len(errors), table[HEIGHT])
    for top in range(0, table[N_ROWS], table[HEIGHT]):
        pack_terms(table, top, terms, width, turns, place, z)
        pack_weights(table, place, 1.0, z, weights)
        combine(z, width, at(axes, 0), width, along, n_axes, place, 0)
        _square(along, n_axes, place)
        combine(along, n_axes, at(gains, 0), n_axes, leverages, len(gains), place, 0)
        combine(z, width, at(errors, 0), width, residuals, len(errors), place, 0)
        least = min(least, _add_inflated(residuals, leverages, weights, place, sums))
    return least
