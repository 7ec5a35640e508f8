"""The right answer, found without fastlin's kernels or solvers, and how near others come to it.

The cross products are exact integers, and their equations are solved in 120-digit decimals.
"""

from decimal import Decimal, localcontext
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

MAX_DIGITS = 16.0

# A sum of 2^12 products of 20-bit integers fits a float64, so BLAS cannot round it in any order.
_BLOCK_ROWS, _SLICE_BITS = 1 << 12, 20
_MAX_SLICES = 8  # bits more than 160 places below a column's largest value are dropped
_PRECISION = 120
_ZERO_PIVOT = Decimal("1e-70")  # relative to the column's sum of squares
_REFINABLE = 1e11  # with a condition below this, each step of refinement gains several digits
_REFINEMENTS = 12

_decimals: Any = np.frompyfunc(Decimal, 1, 1)


class Reference(NamedTuple):
    coef: np.ndarray
    scales: np.ndarray  # the columns' relative lengths

    def digits(self, found: np.ndarray) -> float:
        """-log10 of the relative error, in a norm that a change of units leaves alone."""
        with np.errstate(all="ignore"):
            error = np.abs(self.scales * (found - self.coef)).max()
            relative = error / np.abs(self.scales * self.coef).max() if error else 0.0
            return min(MAX_DIGITS, max(0.0, float(-np.log10(relative))))


def find_reference(X: np.ndarray, y: np.ndarray) -> Reference | None:
    """The least-squares coefficients, rounded to float64. None if they are not unique."""
    if len(X) < X.shape[1]:
        return None
    largest = np.append(np.maximum(X.max(axis=0), -X.min(axis=0)), np.abs(y).max())
    exponents = np.frexp(largest.astype(float))[1]
    # On narrow blocks, BLAS's threads mostly wait for one another.
    with localcontext(prec=_PRECISION), threadpool_limits(1 if X.shape[1] <= 100 else None):
        system = _decimals(_cross_products(X, y, exponents)[:-1])
        if not all(system.diagonal()):
            return None
        lengths = np.sqrt(system.diagonal().astype(float))
        solution = _refine(system, lengths)
        if solution is None and (solution := _eliminate(system)) is None:
            return None
    coef = np.ldexp(solution.astype(float), exponents[-1] - exponents[:-1])
    return Reference(coef, np.ldexp(lengths / lengths.max(), exponents[:-1] - exponents[:-1].max()))


def working_bytes(columns: int) -> int:
    """About the most that `find_reference` holds: slices, their products and Python numbers."""
    width = _MAX_SLICES * (columns + 1)
    return 16 * width * (width + _BLOCK_ROWS)


def _cross_products(X: np.ndarray, y: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """A multiple of ZᵀZ in Python integers, where Z is [X y] with columns over 2^exponents."""
    q = len(exponents)
    total = np.zeros((q, q), object)
    for top in range(0, len(y), _BLOCK_ROWS):
        rows = slice(top, top + _BLOCK_ROWS)
        rest = np.ldexp(
            np.vstack([X[rows].T, y[rows]], dtype=float), -exponents[:, None], order="C"
        )
        slices = np.empty((_MAX_SLICES, *rest.shape))
        count = 0
        while count < _MAX_SLICES and rest.any():
            rest *= 2.0**_SLICE_BITS
            rest -= np.rint(rest, out=slices[count])
            count += 1
        stacked = slices[:count].reshape(count * q, rest.shape[1])
        products = (stacked @ stacked.T).reshape(count, q, count, q)
        for level in range(2 * count - 1):
            pairs = [(i, level - i) for i in range(count) if 0 <= level - i < count]
            alike = np.sum([products[i, :, j].astype(np.int64) for i, j in pairs], axis=0)
            total += alike.astype(object) << _SLICE_BITS * (2 * _MAX_SLICES - 2 - level)
    return total


def _refine(system: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
    """For well-conditioned equations: float64 corrections from decimal residuals, in p² steps."""
    gram, moment = system[:, :-1], system[:, -1]
    values, vectors = np.linalg.eigh(gram.astype(float) / lengths / lengths[:, None])
    if values[0] * _REFINABLE < values[-1]:
        return None
    solution = _decimals(np.zeros(len(gram)))
    for _ in range(_REFINEMENTS):
        residual = (moment - gram @ solution).astype(float) / lengths
        solution += _decimals(vectors @ (residual @ vectors / values) / lengths)
    return solution


def _eliminate(system: np.ndarray) -> np.ndarray | None:
    """Gaussian elimination on the upper triangle, in p³ / 6 steps."""
    p, floors = len(system), system.diagonal() * _ZERO_PIVOT
    for k in range(p):
        if system[k, k] <= floors[k]:
            return None
        for i in range(k + 1, p):
            system[i, i:] -= system[k, i:] * (system[k, i] / system[k, k])
    solution = np.zeros(p, object)
    for k in reversed(range(p)):
        solution[k] = (system[k, p] - system[k, k + 1 : p] @ solution[k + 1 :]) / system[k, k]
    return solution
