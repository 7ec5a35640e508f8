"""From values to small integer codes, and from codes to the rows that have each."""

from __future__ import annotations

import numpy as np
from numba import types

from fastlin.kernels.jit import kernel
from fastlin.kernels.simd import Pointer, Value, inlined, pointer


@inlined
def _words(address: Value) -> Pointer:
    return pointer(address, types.int64)


@kernel
def number_distinct(
    address: int, n_words: int, slots: np.ndarray, first_rows: np.ndarray, codes: np.ndarray
) -> int:
    """Number records of n_words int64 in order of appearance. Return how many differ.

    `slots` is a hash table of -1, a power of two long. The result is -1 if `first_rows` fills up.
    """
    words, mask, count = _words(address), len(slots) - 1, 0
    for row in range(len(codes)):
        digest = 0
        for k in range(n_words):
            word = digest ^ words[row * n_words + k]
            digest = (word ^ (word >> 32)) * 0x2545F4914F6CDD1D
        slot = (digest >> 40) & mask
        while True:
            code = slots[slot]
            if code < 0:
                if count == len(first_rows):
                    return -1
                code = slots[slot] = count
                first_rows[count], count = row, count + 1
                break
            difference, first = 0, first_rows[np.uintp(code)]
            for k in range(n_words):
                difference |= words[row * n_words + k] ^ words[first * n_words + k]
            if difference == 0:
                break
            slot = (slot + 1) & mask
        codes[row] = code
    return count


@kernel
def group_rows(codes: np.ndarray, ends: np.ndarray, positions: np.ndarray) -> None:
    """Counting sort: code k's positions end at ends[k], which must come as zeros."""
    for row in range(len(codes)):
        ends[np.uintp(codes[row])] += 1
    total = 0
    for k in range(len(ends)):
        ends[k], total = total, total + ends[k]
    for row in range(len(codes)):
        code = np.uintp(codes[row])
        positions[np.uintp(ends[code])] = row
        ends[code] += 1


@kernel
def draw_rows(
    first_row: int, labels: np.ndarray, rates: np.ndarray, weights: np.ndarray, rows: np.ndarray
) -> int:
    """List the rows whose number hashes to less than weight * rates[label], and count them."""
    count = 0
    for row in range(len(labels)):
        digest = (first_row + row + 1) * 0x2545F4914F6CDD1D
        digest = (digest ^ (digest >> 31)) * 0x5851F42D4C957F2D
        chance = rates[np.uintp(max(labels[row], 0))] * (weights[row] if len(weights) else 1.0)
        rows[np.uintp(count)] = row
        count += ((digest >> 11) & (2**52 - 1)) * 2.0**-52 < chance
    return count


@kernel
def number_small(address: int, ranks: np.ndarray, codes: np.ndarray) -> int:
    """Number int64 values in range(len(ranks)) by size. Return how many differ, or -1 for others.

    `ranks` comes as zeros, and ends with the distinct values at its front.
    """
    values = _words(address)
    for row in range(len(codes)):
        if not 0 <= values[row] < len(ranks):
            return -1
        ranks[np.uintp(values[row])], codes[row] = 1, values[row]
    count, largest = 0, 0
    for k in range(len(ranks)):
        if ranks[k]:
            count += 1
            ranks[k], largest = count, k
    for row in range(len(codes) if count <= largest else 0):
        codes[row] = ranks[np.uintp(codes[row])] - 1
    for k in range(largest + 1):
        if ranks[k]:
            ranks[ranks[k] - 1] = k
    return count
