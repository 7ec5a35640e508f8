"""Cholesky's method in float64, in fixed blocks so that the bits do not depend on the threads."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from fastlin.system.blas import serial_blas
from fastlin.system.threads import run_parts

_BLOCK = 128
_LARGEST_SERIAL = 4 * _BLOCK


def factorise(matrix: np.ndarray) -> bool:
    """Turn a C-ordered lower triangle into L, if it is positive definite. The rest is junk."""
    order = len(matrix)
    with serial_blas(order):
        if order <= _LARGEST_SERIAL:  # the upper triangle of the transpose, in place
            return not order or not lapack.dpotrf(matrix.T, 0, 0, 1)[1]
        return all(_eliminate(matrix, start) for start in range(0, order, _BLOCK))


def _eliminate(matrix: np.ndarray, start: int) -> bool:
    """One block of columns, from the finished ones to its left."""
    own = slice(start, start + _BLOCK)
    finished, below = matrix[own, :start], matrix[own.stop :]
    corner, failed = lapack.dpotrf((matrix[own, own] - finished @ finished.T).T)
    if failed:
        return False
    matrix[own, own], inverse = corner.T, lapack.dtrtri(corner)[0]

    def update(top: int, bottom: int) -> None:
        rows = below[top:bottom]
        with serial_blas(len(matrix)):
            rows[:, own] = (rows[:, own] - rows[:, :start] @ finished.T) @ inverse

    run_parts(update, len(below), _BLOCK)
    return True
