"""Loops that do nothing but read or nothing but multiply, to measure the machine's limits."""

import numpy as np

from fastlin.kernels import simd
from fastlin.kernels.cpu import FAST_WIDTH, LANES, STRIP
from fastlin.kernels.jit import kernel
from fastlin.kernels.simd import Pointer, Value, Variable, inlined, loop, splat

_CHAINS = STRIP * FAST_WIDTH  # as many independent sums as the registers hold
_STREAMS = 4  # one stream leaves too few reads in flight
_LINE_WORDS = 8
_AHEAD_WORDS = 256
FLOPS_PER_TURN = 2 * LANES * _CHAINS


@inlined
def _sum_in_streams(words: Pointer) -> Value:
    length = words.shape[0] // (_STREAMS * _LINE_WORDS) * _LINE_WORDS
    total, rest = Variable(splat(0)), Variable(0)
    for index in loop(0, length, _LINE_WORDS):
        for line in (words + (length * stream + index) for stream in range(_STREAMS)):
            simd.prefetch((line + _AHEAD_WORDS).address)
            total.value += simd.total([line.load(at) for at in range(0, _LINE_WORDS, LANES)])
    for index in loop(length * _STREAMS, words.shape[0]):
        rest.value += words[index]
    return simd.across(total.value) + rest.value


@inlined
def _run_chains(turns: Value, factor: Value) -> Value:
    chains = [Variable(splat(float(start))) for start in range(_CHAINS)]
    for _ in loop(0, turns):
        for chain in chains:
            chain.value = simd.multiply_add(chain.value, factor, factor)
    return simd.across(simd.total([chain.value for chain in chains]))


@kernel
def read(words: np.ndarray) -> int:
    """The wrapping sum of contiguous int64 values."""
    return _sum_in_streams(words)


@kernel
def multiply(turns: int, factor: float) -> float:
    return _run_chains(turns, factor)
