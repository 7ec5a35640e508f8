"""Least squares through LAPACK's singular value decomposition: wide, complex and truncated."""

from __future__ import annotations

import numpy as np

from fastlin.linalg.cholesky import RANK_TOLERANCE
from fastlin.linalg.minimum_norm import HARMLESS, shortest_solution
from fastlin.moments.noise import CHANCE, TINY_CHANCE, critical_f
from fastlin.moments.tiny import is_tiny
from fastlin.rows import precision


def solve_by_svd(
    a: np.ndarray, b: np.ndarray, rcond: float | None, stored: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, int, np.ndarray]:
    """Coefficients (targets, columns), residual sums, rank and singular values.

    `stored` is the columns' precision, if a's type does not tell it.
    """
    dtype = complex if "c" in (a.dtype.kind, b.dtype.kind) else float
    if stored is None:
        stored = precision.of_matrix(np.ma.filled(a, 0)) if a.size else precision.UNKNOWN
    a, b = (_finite(values, name, dtype) for name, values in (("a", a), ("b", b)))
    if rcond is not None or not a.size:
        x, _, rank, singular = np.linalg.lstsq(a, b, rcond=rcond)
    else:
        singular = np.linalg.svd(a, compute_uv=False)
        span, equations = column_space(a, np.abs(a), stored, b, len(a))
        x, rank = solve_in_span(a, stored, span, equations, b).T, len(span)
    return x.T, (np.abs(b - a @ x) ** 2).sum(axis=0), int(rank), singular


def column_space(
    a: np.ndarray, sizes: np.ndarray, stored: np.ndarray, b: np.ndarray, n_free: int
) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal rows that span a's columns apart from noise, and a in their coordinates.

    The rules are those of `moments.noise`. `sizes` are the magnitudes of the entries before any
    centring, which leaves `n_free` of the rows, and `stored` is the columns' precision.
    """
    lengths, root_n = _lengths(a), len(a) ** 0.5
    divisors = np.where(lengths > 0, lengths, np.inf)
    unit, errors = a / divisors, sizes / divisors * stored
    tiny = is_tiny(lengths / root_n, _lengths(sizes) / root_n, stored)
    doubtful = tiny | (_lengths(errors) >= 1)
    span = _span(unit * ~doubtful, errors * ~doubtful)
    if len(span) == len(a):
        return np.eye(len(a)), a
    if not doubtful.any():
        return span, span @ a
    _, s, added = np.linalg.svd(_outside(span, unit[:, doubtful]).T.conj(), full_matrices=False)
    added = added[s > RANK_TOLERANCE * np.count_nonzero(doubtful) ** 0.5]
    df = n_free - len(span) - len(added)
    if len(added) and df > 0 and b.size:
        residuals = _outside(span, b / np.maximum(_lengths(b), 1e-300))
        gain, rest = _lengths(added @ residuals) ** 2, _lengths(_outside(added, residuals)) ** 2
        chance = (TINY_CHANCE if tiny.any() else CHANCE) / b.shape[1]
        by_chance = len(added) * critical_f(len(added), df, chance) * rest / df
        if (gain <= np.maximum(by_chance, RANK_TOLERANCE**2)).all():
            return span, span @ a * ~doubtful
    # The other columns have no part in what is added, and their rounding errors would swamp it.
    return np.concatenate([span, added]), np.concatenate([span @ a, added @ a * doubtful])


def _span(unit: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The left singular vectors whose values are more than the entries' errors could make them."""
    u, s, vh = np.linalg.svd(unit, full_matrices=False)
    vectors, axis = (u.T, 1) if len(u) < unit.shape[1] else (vh, 0)
    noise = np.sqrt(np.abs(vectors) ** 2 @ (errors**2).sum(axis=axis))
    return u[:, s > np.maximum(RANK_TOLERANCE * s[0], noise)].conj().T


def _outside(span: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return columns - span.conj().T @ (span @ columns)


def _lengths(columns: np.ndarray) -> np.ndarray:
    largest = np.abs(columns).max(axis=0, initial=1e-300)
    return largest * np.linalg.norm(columns / largest, axis=0)


def solve_in_span(
    a: np.ndarray,
    stored: np.ndarray,
    span: np.ndarray,
    equations: np.ndarray,
    b: np.ndarray,
    damping: float = 0.0,
) -> np.ndarray:
    """For each column b, the shortest x that minimises |equations x - span b|^2 + |damping x|^2.

    The equations leave out a little of `a`. If x would magnify that, what each column may have
    lost is penalised too. Without damping, that is the shortest x for columns of equal length.
    """
    p = equations.shape[1]
    if not (len(span) and b.size):
        return np.zeros((b.shape[1], p), equations.dtype)
    values = span @ b
    # The residuals over the damping are unknowns too.
    slack = damping * np.eye(len(span), len(span) if damping else 0)

    def solve(costs: np.ndarray | float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """x, the fitted values that it is meant to give, and by how much it misses them."""
        found = shortest_solution(np.hstack([equations / costs, slack]), values.T)
        x, fitted = found[:, :p] / costs, span.conj().T @ (values - slack @ found[:, p:].T)
        return x, fitted, _lengths(a @ x.T - fitted)

    x, fitted, drift = solve(1.0)
    rounding = max(stored.max(), RANK_TOLERANCE) * _lengths(fitted)
    if (harmed := drift > HARMLESS**0.5 * _lengths(b - fitted) + rounding).any():
        lengths = np.where(equations.any(axis=0), _lengths(equations), np.inf)
        costs = np.hypot(1.0, RANK_TOLERANCE * lengths / damping) if damping else lengths
        steady, _, own_drift = solve(costs)
        harmed &= 4 * own_drift < drift
        x[harmed] = steady[harmed]
    return x


def _finite(values: np.ndarray, name: str, dtype: type) -> np.ndarray:
    values = np.ma.filled(values.astype(dtype, copy=False), np.nan)
    if len(bad := np.argwhere(~np.isfinite(values))):
        row, column = bad[0]
        raise ValueError(
            f"Column {column} of {name} is {values[row, column]} at row {row}. NaN and inf have no "
            "least-squares solution: replace the value or remove the row."
        )
    return values


def truncated_solution(root: np.ndarray, coef: np.ndarray, rank: int) -> np.ndarray:
    """The part of a least-squares solution along the leading right singular vectors."""
    leading = np.linalg.svd(root, full_matrices=False)[2][:rank]
    return coef @ leading.T @ leading
