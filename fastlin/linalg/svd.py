"""Least squares through LAPACK's singular value decomposition: wide, complex and truncated."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from fastlin.linalg.cholesky import RANK_TOLERANCE
from fastlin.linalg.minimum_norm import shortest_solution
from fastlin.runtime import serial_blas


def singular_values(root: np.ndarray) -> np.ndarray:
    if not root.size:
        return np.zeros(0)
    with serial_blas(len(root)):
        if len(root) > 64 and 1e-100 < np.abs(root).max() < 1e100:
            # The eigenvalues of R R' take half the time, and serve if they are all of a size.
            squares = np.linalg.eigvalsh(root @ root.T)[::-1]
            if squares[-1] > 1e-3 * squares[0]:
                return np.sqrt(squares)
        return lapack.dgesvd(root.T, compute_uv=False, lwork=64 * sum(root.shape))[1]


def solve_by_svd(
    a: np.ndarray, b: np.ndarray, rcond: float | None
) -> tuple[np.ndarray, np.ndarray, int, np.ndarray]:
    """Coefficients (targets, columns), residual sums, rank and singular values."""
    dtype = complex if "c" in (a.dtype.kind, b.dtype.kind) else float
    a, b = (_finite(values, name, dtype) for name, values in (("a", a), ("b", b)))
    if rcond is not None or not a.size:
        x, _, rank, singular = np.linalg.lstsq(a, b, rcond=rcond)
    else:
        singular = np.linalg.svd(a, compute_uv=False)
        largest = np.abs(a).max(axis=0)
        largest[largest == 0] = 1.0
        lengths = largest * np.maximum(np.linalg.norm(a / largest, axis=0), 1.0)
        u, s, _ = np.linalg.svd(a / lengths, full_matrices=False)
        rank = np.count_nonzero(s > RANK_TOLERANCE * s[0])
        span = u[:, :rank].conj().T
        x = np.zeros((a.shape[1], b.shape[1]), dtype)
        if rank and b.size:
            x = shortest_solution(*((a, b.T) if rank == len(a) else (span @ a, (span @ b).T))).T
    return x.T, (np.abs(b - a @ x) ** 2).sum(axis=0), int(rank), singular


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
