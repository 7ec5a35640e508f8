"""Basis functions of contiguous float64 columns. Each row of `out` becomes one term."""

from __future__ import annotations

import numpy as np

from fastlin.kernels import double_double as dd
from fastlin.kernels.elementary import exp_negative
from fastlin.kernels.jit import kernel
from fastlin.kernels.simd import Pointer, Value, Variable, each, inlined, loop, select, splat


@inlined
def _times(terms: Pointer, parent: Value, column: Value, term: Value) -> None:
    _, count, n = terms.shape
    for i, lanes in each(n):
        factors = [dd.load(terms, count * n, own * n + i, lanes) for own in (parent, column)]
        dd.put(terms, count * n, term * n + i, dd.multiply(*factors))


@kernel
def monomials(recipe: np.ndarray, out: np.ndarray) -> None:
    """Extend the terms, (2, terms, rows) in double-double, that start with the columns themselves.

    Each further term is an earlier one, recipe[k, 0], times the column recipe[k, 1].
    """
    for k in range(len(recipe)):
        _times(out, recipe[k, 0], recipe[k, 1], out.shape[1] - len(recipe) + k)


@inlined
def _splines(x: Pointer, knots: Pointer, gains: Pointer, work: Pointer, out: Pointer) -> None:
    (count, n), (degree, n_spans) = out.shape, gains.shape
    for i, lanes in each(n):
        value = x.load(i, lanes)
        for j in loop(0, n_spans):
            is_last = (j + 1).equals(count)  # the last span includes its end
            inside = (value >= knots[j]) & ((value < knots[j + 1]) | is_last)
            work[j * lanes] = select(inside, 1.0, 0.0)
        for d in loop(0, degree):
            for j in loop(0, n_spans - d - 1):
                gain = gains + (d * n_spans + j)
                rising = (value - knots[j]) * gain[0] * work.load(j * lanes, lanes)
                falling = (knots[j + d + 2] - value) * gain[1] * work.load((j + 1) * lanes, lanes)
                work[j * lanes] = rising + falling
        for j in loop(0, count):
            out[j * n + i] = work.load(j * lanes, lanes)


@kernel
def splines(
    x: np.ndarray, knots: np.ndarray, gains: np.ndarray, work: np.ndarray, out: np.ndarray
) -> None:
    """The Cox-de Boor recursion, for x within the knots, whose ends come degree + 1 times.

    gains[d, j] is 1 / (knots[j + d + 1] - knots[j]), or 0 where those coincide.
    """
    _splines(x, knots, gains, work, out)


@inlined
def _bumps(x: Pointer, centres: Pointer, gains: Pointer, out: Pointer) -> None:
    (count, n), n_columns = out.shape, x.shape[0]
    for k in loop(0, count):
        for i, lanes in each(n):
            square = Variable(splat(0.0, lanes) if lanes > 1 else 0.0)
            for j in loop(0, n_columns):
                gap = (x.load(j * n + i, lanes) - centres[k * n_columns + j]) * gains[j]
                square.add_product(gap, gap)
            out[k * n + i] = exp_negative(-0.5 * square.value)


@kernel
def bumps(x: np.ndarray, centres: np.ndarray, gains: np.ndarray, out: np.ndarray) -> None:
    """out[k] = exp(-|(x - centres[k]) * gains|^2 / 2)."""
    _bumps(x, centres, gains, out)
