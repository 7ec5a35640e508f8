"""The perceptron's rule, row after row, for all one-against-rest classes while a row is in cache.

A class's weights lie in slots: whole vectors for the numeric columns, then the intercept, then the
levels' terms. The last vector overlaps the one before, so that no load passes the end of a row;
its repeated lanes stay 0. Rows of float64 are read in place, and any others from a panel.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numba import types

from fastlin.kernels.cpu import LANES, LINE, MAX_HEIGHT
from fastlin.kernels.jit import kernel
from fastlin.kernels.levels import FIELDS, FIRST_LEVEL, codes_of
from fastlin.kernels.panel import (
    ADDRESS,
    COUNT,
    HEADER,
    HEIGHT,
    INDEX,
    N_COLUMNS,
    N_ROWS,
    ROW_STEP,
    ROWS,
    RUN,
    STRIDE,
    lane_numbers,
    locate,
    new_column,
    new_place,
    pack_weights,
    round_up,
)
from fastlin.kernels.scores import pack_rows
from fastlin.kernels.simd import (
    Operand,
    Pointer,
    Value,
    Variable,
    across,
    inlined,
    lane_sums,
    loop,
    maximum,
    minimum,
    multiply_add,
    pointer,
    prefetch,
    select,
    splat,
    stack,
    transpose,
    vector,
    when,
    zeros,
)

# The ledger has a row for each class: its label, its steps for its own rows and for the others
# (0 once it has stopped), and the sums of an epoch.
LABEL, OWN_STEP, OTHER_STEP, LOSS, MISTAKES, LEDGER = range(6)
GROUP = 4  # several classes are scored this many at a time, so their weights are padded to it
_AHEAD = 16  # rows between a prefetch and its use

# The weights (classes, slots); the sum of each update times the averaged steps before it; the
# ledger; and the slot and the value of each level.
Learner = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
# For rows that must be packed: the scaling, a panel, and room for that panel by rows.
Staging = tuple[np.ndarray, np.ndarray, np.ndarray]

IN_PLACE: Staging = np.zeros((2, 0)), np.zeros(0), np.zeros(0)


def numeric_slots(n_numeric: int) -> tuple[np.ndarray, int]:
    """The slot of each numeric column, and that of the intercept."""
    width = max(n_numeric, LANES)
    slots, end = np.arange(n_numeric), round_up(width, LANES)
    slots[end - LANES :] += end - width
    return slots, end


@inlined
def _address_in_place(
    table: Pointer, place: Pointer, top: Value, upcoming: Pointer, addresses: Pointer
) -> None:
    """Each row's address, and that of a row to prefetch meanwhile."""
    run, index = table + (HEADER + RUN), place + INDEX
    base, step, last = run[ADDRESS], run[ROW_STEP], table[N_ROWS] - 1
    for r in loop(0, place[COUNT]):
        row = Variable(minimum(top + r + _AHEAD, last))
        with when(table[ROWS] > 0):
            row.value = pointer(table[ROWS], types.int64)[row.value]
        with when(top + r < upcoming.shape[0]):
            row.value = upcoming[top + r]
        addresses[2 * r], addresses[2 * r + 1] = base + index[r] * step, base + row.value * step


@inlined
def _turn_panel(
    table: Pointer, place: Pointer, panel: Pointer, rows: Pointer, addresses: Pointer
) -> None:
    """Lay the panel's features out by rows, with zeros up to one vector."""
    n_numeric, stride = table[N_COLUMNS] - 1, place[STRIDE]
    width = maximum(n_numeric, LANES)
    for r in loop(0, place[COUNT], LANES):
        for unclamped in loop(0, width, LANES):
            j = minimum(unclamped, width - LANES)
            square = [
                select(
                    j + k < n_numeric, panel.load(minimum(j + k + 1, n_numeric) * stride + r), 0.0
                )
                for k in range(LANES)
            ]
            for i, values in enumerate(transpose(square)):
                rows[(r + i) * width + j] = values
    for r in loop(0, place[COUNT]):
        addresses[2 * r] = splat((rows + r * width).address, 2)


@inlined
def _new_addresses() -> Pointer:
    return stack(2 * MAX_HEIGHT, types.int64)


@inlined
def _learn(
    table: Pointer,
    place: Pointer,
    rows: tuple[Pointer, Pointer, Pointer, Pointer],
    learner: tuple[Pointer, Pointer, Pointer, Pointer, Pointer],
    bias: Value,
    lag: Value,
    group: int,
) -> Value:
    """If y * (w @ x) <= 0 then w += step * y * x, for each row. 0, unless a score is not finite."""
    addresses, row_weights, labels, levels = rows
    weights, lagged, ledger, level_slots, level_values = learner
    n_slots, index, count = weights.shape[1], place + INDEX, place[COUNT]
    width = maximum(table[N_COLUMNS] - 1, LANES)
    last = (width - 1) // LANES * LANES
    fresh, intercept = lane_numbers() + (width - LANES) >= last, last + LANES
    own_labels, scores, poison = stack(MAX_HEIGHT), stack(GROUP), Variable(0.0)
    for r in loop(0, count):  # apart from the rest, so that the cache misses overlap
        own_labels[r] = labels[index[r]].to_float()

    def level_terms(r: Value) -> Iterator[tuple[Value, Value]]:
        for column in loop(0, levels.shape[0]):
            level = levels[column * FIELDS + FIRST_LEVEL] + codes_of(levels, column)[index[r]]
            yield level_slots[level], level_values[level]

    def score(w: Pointer, r: Value, x: Pointer, tail: Value) -> Value:
        own, sums = [w + k * n_slots for k in range(group)], zeros(group)
        for j in loop(0, last, LANES):
            for row, cell in zip(own, sums, strict=True):
                cell.add_product(x.load(j), row.load(j))
        ends = [
            multiply_add(tail, row.load(last), s.value) for row, s in zip(own, sums, strict=True)
        ]

        def at_slot(slot: Operand) -> Value:
            return w[slot] if group == 1 else vector([row[slot] for row in own])

        result = Variable((across(ends[0]) if group == 1 else lane_sums(ends)) + at_slot(intercept))
        for slot, value in level_terms(r):
            result.add_product(at_slot(slot), value)
        return result.value

    def add(w: Pointer, step: Value, r: Value, x: Pointer, tail: Value) -> None:
        for j in loop(0, last, LANES):
            w[j] = multiply_add(x.load(j), step, w.load(j))
        w[last] = multiply_add(tail, step, w.load(last))
        w[intercept] += step * bias
        for slot, value in level_terms(r):
            w[slot] += step * value

    def judge(k: Operand, value: Value, r: Value, x: Pointer, tail: Value) -> None:
        entry = ledger + k * LEDGER
        is_other = select(own_labels[r].equals(entry[LABEL]), 0, 1)
        sign = is_other << 63  # as bits, or the compiler would branch on the label
        margin = (value.bits() ^ sign).bits()
        poison.value += value * 0.0
        with when(margin <= 0.0):
            entry[LOSS] -= margin
            size = entry[is_other + OWN_STEP] * row_weights[r]
            with when(size > 0.0):
                entry[MISTAKES] += 1.0
                step = (size.bits() ^ sign).bits()
                add(weights + k * n_slots, step, r, x, tail)
                with when(lag + r > 0):
                    add(lagged + k * n_slots, step * (lag + r).to_float(), r, x, tail)

    for r in loop(0, count):
        coming = addresses[2 * r + 1]
        for offset in loop(0, width * 8, LINE):
            prefetch(coming + offset)
        prefetch(coming + (width * 8 - 1))
        x = pointer(addresses[2 * r])
        tail = select(fresh, x.load(width - LANES), 0.0)
        if group == 1:
            judge(0, score(weights, r, x, tail), r, x, tail)
            continue
        for first in loop(0, ledger.shape[0], group):
            scores[0] = score(weights + first * n_slots, r, x, tail)
            for k in loop(first, minimum(first + group, ledger.shape[0])):
                judge(k, scores[k - first], r, x, tail)
    return poison.value


@kernel
def learn(
    table: np.ndarray,
    start: int,
    staging: Staging,
    upcoming: np.ndarray,
    labels: np.ndarray,
    levels: np.ndarray,
    learner: Learner,
    bias: float,
    lag: int,
) -> bool:
    """Learn from the table's rows, from `start` on. False if a score is not finite.

    `upcoming` may name a row to prefetch at each step. `bias` is 1 to learn an intercept. `lag`
    counts the averaged steps before these rows, and is negative until averaging begins.
    """
    scaling, panel, by_rows = staging
    place, addresses = new_place(table), _new_addresses()
    mask, row_weights = new_column(), new_column()
    for top in range(start, table[N_ROWS], table[HEIGHT]):
        if len(panel):
            pack_rows(table, top, scaling, 0, place, panel)
            _turn_panel(table, place, panel, by_rows, addresses)
            pack_weights(table, place, 1.0, panel, row_weights)
        else:
            locate(table, top, table[N_ROWS], 1, place, mask)
            _address_in_place(table, place, top, upcoming, addresses)
            pack_weights(table, place, 1.0, mask, row_weights)
        rows = addresses, row_weights, labels, levels
        if len(learner[2]) == 1:
            poison = _learn(table, place, rows, learner, bias, lag + top - start, 1)
        else:
            poison = _learn(table, place, rows, learner, bias, lag + top - start, GROUP)
        if poison != 0:
            return False
    return True


@kernel
def shuffle(order: np.ndarray, start: int, stop: int, window: int, seed: int) -> None:
    """Steps start to stop of a Fisher-Yates shuffle of each window, drawing from SplitMix64."""
    for first in range(start - start % window, stop, window):
        for i in range(max(first, start), min(first + window, stop)):
            z = (np.uint64(seed) + np.uint64(i)) * np.uint64(0x9E3779B97F4A7C15)
            z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            uniform = np.int64(z >> np.uint64(12)) * 2.0**-52
            j = np.uint64(first + np.int64(uniform * (i + 1 - first)))
            order[i], order[j] = order[j], order[i]


@kernel
def expand_runs(starts: np.ndarray, length: int, n_rows: int, out: np.ndarray) -> int:
    """List the rows of each run, and return their number."""
    count = 0
    for start in starts:
        for row in range(start, min(start + length, n_rows)):
            out[count] = row
            count += 1
    return count
