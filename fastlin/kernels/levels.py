"""Categorical columns as codes: their part of a cross-product is group sums and counts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numba import types

from fastlin.kernels.cpu import LANES
from fastlin.kernels.double_double import Pair, add_to
from fastlin.kernels.panel import COUNT, INDEX, STRIDE, Lookahead, address_of, round_up, scratch
from fastlin.kernels.simd import (
    Operand,
    Pointer,
    Value,
    Variable,
    inlined,
    loop,
    minimum,
    pointer,
    select,
    splat,
    stack,
    transpose,
)

# Kernels get one row for each categorical column: its int32 codes and where its levels start.
CODES, FIRST_LEVEL, N_LEVELS, FIELDS = range(4)

# That table, sums of (levels, 2, padded width), and the pairs' weights as (entries, 2).
Levels = tuple[np.ndarray, np.ndarray, np.ndarray]

_PIECE = 128  # columns

NO_LEVELS: Levels = np.zeros((0, FIELDS), np.int64), np.zeros((0, 2, 0)), np.zeros((0, 2))


def describe(codes: Sequence[np.ndarray], counts: Sequence[int]) -> np.ndarray:
    if not codes:
        return NO_LEVELS[0]
    starts = itertools.accumulate(counts, initial=0)
    return np.array([*zip(map(address_of, codes), starts, counts, strict=False)], np.int64)


def pair_entries(counts: Sequence[int]) -> int:
    return (sum(counts) ** 2 - sum(count**2 for count in counts)) // 2


def new_levels(codes: Sequence[np.ndarray], counts: Sequence[int], width: int) -> Levels:
    if not codes:
        return NO_LEVELS
    shape = sum(counts), 2, round_up(width, LANES)
    sums = scratch("levels", math.prod(shape), cleared=True).reshape(shape)
    return describe(codes, counts), sums, np.zeros((pair_entries(counts), 2))


def codes_of(table: Pointer, column: Value) -> Pointer:
    return pointer(table[column * FIELDS + CODES], types.int32)


@inlined
def level_of(table: Pointer, column: Value, row: Value) -> Value:
    """A row's level in one categorical column, counted through the levels of all."""
    return table[column * FIELDS + FIRST_LEVEL] + codes_of(table, column)[row]


def each_level(table: Pointer, place: Pointer) -> Iterator[tuple[Value, Value]]:
    """Each position in the panel with its `level_of`, for one categorical column after another."""
    for column in loop(0, table.shape[0]):
        codes, first = codes_of(table, column), table[column * FIELDS + FIRST_LEVEL]
        for r in loop(0, place[COUNT]):
            yield r, first + codes[(place + INDEX)[r]]


@inlined
def add_level_sums(
    a: Pointer,
    b: Pointer,
    place: Pointer,
    width: Value,
    levels: tuple[Pointer, Pointer, Pointer],
    exact: bool,
    low: Value,
) -> None:
    """sums[level] += a[:, r] * b[0, r] for the levels of each row r, and likewise pairs of levels.

    If `exact`, a has low parts `low` elements further on, and b[0] holds powers of two. Pairs are
    laid out as one table (later column's level, earlier column's level) after another.
    """
    table, sums, pairs = levels
    stride, index, count = place[STRIDE], place + INDEX, place[COUNT]
    padded = (width + (LANES - 1)) // LANES * LANES

    def weighted(offset: Operand, r: Value, lanes: int) -> Pair:
        factor = b.load(r, lanes)
        hi = a.load(offset + r, lanes) * factor
        return hi, a.load(low + offset + r, lanes) * factor if exact else hi * 0.0

    # A few rows are turned once for all the categorical columns, so that each lies in one piece.
    turned = stack(2 * LANES * _PIECE)
    for left in loop(0, select(table.shape[0] > 0, width, 0), _PIECE):
        length = minimum(width - left, _PIECE)
        for r in loop(0, count, LANES):  # padding rows add zeros
            ahead = Lookahead(place, (length + (LANES - 1)) // LANES, 2, cost=3)
            for j in loop(0, length, LANES):
                ahead.advance()
                columns = [select(j + k < length, left + j + k, 0) for k in range(LANES)]
                square = [weighted(column * stride, r, LANES) for column in columns]
                for part in range(1 + exact):
                    for i, row in enumerate(transpose([pair[part] for pair in square])):
                        turned[(2 * i + part) * _PIECE + j] = row
            for column in loop(0, table.shape[0]):
                codes, first = codes_of(table, column), table[column * FIELDS + FIRST_LEVEL]
                owners = [sums + ((first + codes[index[r + i]]) * 2 * padded) for i in range(LANES)]
                for i, owner in enumerate(owners):
                    for j in loop(0, length, LANES):
                        high, rest = (turned + ((2 * i + part) * _PIECE + j) for part in (0, 1))
                        term = high.load(), rest.load() if exact else splat(-0.0)
                        add_to(owner + (left + j), padded, term)

    first_pair = Variable(0)
    for column in loop(0, table.shape[0]):
        codes = codes_of(table, column)
        for earlier in loop(0, column):
            others, n_others = codes_of(table, earlier), table[earlier * FIELDS + N_LEVELS]
            for r in loop(0, count):
                cell = first_pair.value + codes[index[r]] * n_others + others[index[r]]
                add_to(pairs + 2 * cell, 1, weighted(0, r, 1))
            first_pair.value += table[column * FIELDS + N_LEVELS] * n_others
