"""Arithmetic on unevaluated sums hi + lo of two float64 values: about 32 digits.

The error-free transformations are those of Dekker (1971) and Knuth. They serve scalars and vectors.
"""

from __future__ import annotations

import numpy as np

from fastlin.kernels.cpu import HAS_FMA, LANES
from fastlin.kernels.jit import brief, kernel, routine
from fastlin.kernels.simd import (
    Operand,
    Pointer,
    Value,
    Variable,
    at,
    each,
    fma,
    halves,
    inlined,
    loop,
    multiply_add,
    sqrt,
    zeros,
)

Pair = tuple[Value, Value]

ADD, SUBTRACT, MULTIPLY, DIVIDE = range(4)


@inlined
def two_sum(a: Value, b: Operand) -> Pair:
    """a + b rounded, and what the rounding lost."""
    rounded = a + b
    from_b = rounded - a
    return rounded, (a - (rounded - from_b)) + (b - from_b)


def _split(a: Value) -> Pair:
    """Two halves of 26 bits, whose products are exact. Rounding the bits cannot overflow."""
    high = ((a.bits() + (1 << 26)) & -(1 << 27)).bits()
    return high, a - high


def two_product(a: Value, b: Value) -> Pair:
    rounded = a * b
    if HAS_FMA:
        return rounded, fma(a, b, -rounded)
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    return rounded, ((a_high * b_high - rounded) + a_high * b_low + a_low * b_high) + a_low * b_low


def add_to_biased(high: Variable, low: Variable, a: Value, b: Value) -> None:
    """high + low += a * b to about 30 digits, in four operations.

    `high` must start at three times a bound on the sum, so it never changes by a factor of two.
    Then the difference of its values is exact, and shows what was rounded away.
    """
    before = high.value
    if HAS_FMA:
        high.value = after = fma(a, b, before)
        low.value += fma(a, b, before - after)
    else:
        product, error = two_product(a, b)
        high.value = after = before + product
        low.value += ((before - after) + product) + error


@inlined
def add(a: Pair, b: Pair) -> Pair:
    hi, error = two_sum(a[0], b[0])
    return two_sum(hi, error + (a[1] + b[1]))


@inlined
def subtract(a: Pair, b: Pair) -> Pair:
    return add(a, (-b[0], -b[1]))


def _loose_product(a: Pair, b: Pair) -> Pair:
    hi, error = two_product(a[0], b[0])
    return hi, multiply_add(a[0], b[1], multiply_add(a[1], b[0], error))


@inlined
def multiply(a: Pair, b: Pair) -> Pair:
    return two_sum(*_loose_product(a, b))


@inlined
def divide(a: Pair, b: Pair) -> Pair:
    first = a[0] / b[0]
    rest = subtract(a, _loose_product((first, first * 0.0), b))
    return two_sum(first, rest[0] / b[0])


@inlined
def square_root(a: Pair) -> Pair:
    first = sqrt(a[0])
    return two_sum(first, subtract(a, two_product(first, first))[0] / (2.0 * first))


def _accumulate(running: Pair, term: Pair) -> Pair:
    """Add without renormalising: a short dependency chain, for long sums."""
    hi, error = two_sum(running[0], term[0])
    return hi, running[1] + (error + term[1])


def add_to(target: Pointer, plane: Operand, term: Pair) -> None:
    """target += term, where low parts are stored `plane` elements after high ones."""
    target[0], target[plane] = _accumulate(load(target, plane, 0, len(term[0])), term)


def load(array: Pointer, plane: Operand, index: Operand, lanes: int) -> Pair:
    return array.load(index, lanes), array.load(plane + index, lanes)


@inlined
def get(array: Pointer, plane: Value, index: Value) -> Pair:
    return array[index], array[plane + index]


@inlined
def put(array: Pointer, plane: Value, index: Value, value: Pair) -> None:
    array[index], array[plane + index] = value


def add_products(target: Pointer, plane: Value, terms: tuple[Pair, ...]) -> None:
    """target += terms[0] * terms[1] + terms[2] * terms[3] + ..."""
    result = load(target, plane, 0, len(terms[1][0]))
    for a, b in zip(terms[::2], terms[1::2], strict=True):
        result = _accumulate(result, _loose_product(a, b))
    target[0], target[plane] = two_sum(*result)


@inlined
def _dot(a: Pointer, a_plane: Value, b: Pointer, b_plane: Value, n: Value) -> Pair:
    def sweep(sums: list[Variable], start: Operand, stop: Value, lanes: int) -> Pair:
        hi, lo = sums
        for i in loop(start, stop, lanes):
            left, right = load(a, a_plane, i, lanes), load(b, b_plane, i, lanes)
            hi.value, lo.value = _accumulate((hi.value, lo.value), _loose_product(left, right))
        return hi.value, lo.value

    whole = n - n % LANES
    hi, lo = sweep(zeros(2), 0, whole, LANES)
    while len(hi) > 1:
        hi, lo = _accumulate(*zip(halves(hi), halves(lo), strict=True))
    return two_sum(*sweep([Variable(hi), Variable(lo)], whole, n, 1))


@routine
def dot(a: Pointer, a_plane: int, b: Pointer, b_plane: int, n: int) -> Pair:
    return _dot(a, a_plane, b, b_plane, n)


@kernel
def row_products(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out = a @ b.T. Each array is (2, rows, columns): high parts, then low ones."""
    n = a.shape[2]
    for i in range(a.shape[1]):
        for j in range(b.shape[1]):
            product = dot(at(a, i * n), a.size // 2, at(b, j * n), b.size // 2, n)
            out[0, i, j], out[1, i, j] = product


@brief
def subtract_dots(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out[i] -= a[i] @ b[i], where a b of one row serves all."""
    n = a.shape[2]
    for i in range(a.shape[1]):
        product = dot(at(a, i * n), a.size // 2, at(b, min(i, b.shape[1] - 1) * n), b.size // 2, n)
        out[0, i], out[1, i] = subtract((out[0, i], out[1, i]), product)


@brief
def elementwise(operation: int, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out = a (operation) b, broadcasting axes of length 1. Each array is (2, rows, columns)."""
    for i in range(out.shape[1]):
        a_row, b_row = min(i, a.shape[1] - 1), min(i, b.shape[1] - 1)
        for j in range(out.shape[2]):
            left = get(a, a.size // 2, a_row * a.shape[2] + min(j, a.shape[2] - 1))
            right = get(b, b.size // 2, b_row * b.shape[2] + min(j, b.shape[2] - 1))
            if operation == ADD:
                result = add(left, right)
            elif operation == SUBTRACT:
                result = subtract(left, right)
            elif operation == MULTIPLY:
                result = multiply(left, right)
            else:
                result = divide(left, right)
            put(out, out.size // 2, i * out.shape[2] + j, result)


@inlined
def _add_arrays(a: Pointer, b: Pointer, out: Pointer, plane: Value) -> None:
    for i, lanes in each(plane):
        out[i], out[plane + i] = add(load(a, plane, i, lanes), load(b, plane, i, lanes))


@kernel
def add_arrays(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """`elementwise` for a sum of two arrays of one shape."""
    _add_arrays(a, b, out, out.size // 2)


@kernel
def mirror(matrix: np.ndarray) -> None:
    """Copy the lower triangle of both parts to the upper one."""
    for part in range(2):
        for j in range(matrix.shape[1]):
            for i in range(j):
                matrix[part, i, j] = matrix[part, j, i]


@inlined
def subtract_multiple(
    x: Pointer, x_plane: Value, row: Pointer, plane: Value, factor: tuple, n: Value
) -> None:
    for i, lanes in each(n):
        add_products(x + i, x_plane, ((-factor[0], -factor[1]), load(row, plane, i, lanes)))
