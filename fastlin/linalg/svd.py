"""Singular values, from the root of a cross-product matrix."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from fastlin.system.blas import serial_blas


def singular_values(root: np.ndarray) -> np.ndarray:
    if not root.size:
        return np.zeros(0)
    if len(root) <= 64:
        return lapack.dgesvd(root.T, 0, 0, 64 * sum(root.shape))[1]
    with serial_blas(len(root)):
        if 1e-100 < np.abs(root).max() < 1e100:
            # The eigenvalues of R R' take half the time, and serve if they are all of a size.
            squares = np.linalg.eigvalsh(root @ root.T)[::-1]
            if squares[-1] > 1e-3 * squares[0]:
                return np.sqrt(squares)
        return lapack.dgesvd(root.T, 0, 0, 64 * sum(root.shape))[1]
