"""Vectorised exp and log, accurate to a few units in the last place."""

import math

from fastlin.kernels.simd import Value, maximum, multiply_add, select

_MANTISSA = (1 << 52) - 1
_ONE = 1023 << 52
_LN2_HIGH = float.fromhex("0x1.62e42fee00000p-1")  # its last 21 bits are 0: multiples are exact
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    """Horner's rule in x^2 on the even and odd terms, which halves the chain of dependencies."""
    square = x * x
    parts = []
    for terms in (coefficients[::2], coefficients[1::2]):
        part = multiply_add(square, terms[-1], terms[-2])
        for term in reversed(terms[:-2]):
            part = multiply_add(part, square, term)
        parts.append(part)
    return multiply_add(parts[1], x, parts[0])


def power_of_two_below(x: Value) -> Value:
    return (x.bits() & (2047 << 52)).bits()


def split(x: Value) -> tuple[Value, Value]:
    """A mantissa in [1, 2) and the exponent, as floats, for positive normal x."""
    exponent = ((x.bits() >> 52) | (1075 << 52)).bits() - (2.0**52 + 1023)
    return ((x.bits() & _MANTISSA) | _ONE).bits(), exponent


def exp_negative(x: Value) -> Value:
    """exp(x) for x <= 0, and 0 where that would be subnormal."""
    clipped = maximum(x, -708.0)
    rounder = 1.5 * 2.0**52  # adding it leaves the nearest integer in the last bits
    biased = multiply_add(clipped, 1 / math.log(2), rounder)
    k = biased - rounder
    reduced = multiply_add(k, -_LN2_LOW, multiply_add(k, -_LN2_HIGH, clipped))
    series = _polynomial(reduced, [1 / math.factorial(n) for n in range(14)])
    return select(x < -708.0, 0.0, (series.bits() + (biased.bits() << 52)).bits())


def log1p(x: Value) -> Value:
    """log(1 + x) for x >= 0, from log(m) = 2 atanh((m - 1) / (m + 1))."""
    scaled = (1.0 + x) * math.sqrt(2)
    power, exponent = power_of_two_below(scaled), split(scaled)[1]
    s = (x - (power - 1.0)) / (x + (power + 1.0))
    series = _polynomial(s * s, [2 / (2 * n + 1) for n in range(11)])
    return multiply_add(exponent, math.log(2), s * series)
