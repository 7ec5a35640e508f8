"""Cholesky factors of double-double matrices, which decide the rank and keep every digit."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from fastlin.kernels import dense
from fastlin.linalg.double_double import DoubleDouble
from fastlin.system.blas import serial_blas

# A column is a combination of others if all but this share of its length is.
RANK_TOLERANCE = 1e-13
_STEPS_PER_CALL = 32
_LAPACK_ORDER = 128  # above this, LAPACK with refinement measures faster
_LAPACK_CONDITION = 1e7  # each refinement then gains about eight digits


def noise_floor(
    squares: np.ndarray, offset_squares: np.ndarray | float = 0.0, tolerance: float = RANK_TOLERANCE
) -> np.ndarray:
    """For each column, the sum of squares that rounding alone could account for.

    Centring leaves the rounding errors of a large mean behind, so the floor rises with the squares
    that centring removed. It stays low enough for a condition number of 1e9, unless the column
    varies only in its last bit.
    """
    both = np.empty((2, len(squares)))
    both[0], both[1] = squares, offset_squares
    dense.noise_floor(both, tolerance)
    return both[0]


class Cholesky:
    """matrix[kept][:, kept] = L L', where the dropped columns are combinations of the kept ones."""

    def __init__(self, matrix: DoubleDouble, floor: np.ndarray, in_order: bool = False) -> None:
        """Only the lower triangle is read. `in_order` keeps the kept columns in their order."""
        p = len(floor)
        self.floor, self.squares = floor, matrix.rounded.diagonal()
        self.unexplained = np.zeros(p)  # the squares that the kept columns leave of dropped ones
        self._matrix: DoubleDouble | None = (
            None  # set if L is only float64, so that solves need refining
        )
        if p > _LAPACK_ORDER and self._factorise_in_float64(matrix):
            return
        self.lower, self.order = np.zeros((2, p, p)), np.empty(p, np.int64)
        rest = np.empty((2, p))
        arrays = np.ascontiguousarray(matrix.parts), floor, self.lower, self.order, rest
        self.rank = stop = 0
        while self.rank == stop < p:  # in stages, to let Ctrl-C through
            stop = min(stop + _STEPS_PER_CALL, p)
            self.rank = dense.factorise(*arrays, self.rank, stop, in_order)
        self.unexplained = rest[0]

    def _factorise_in_float64(self, matrix: DoubleDouble) -> bool:
        if not np.isfinite(self.floor).all():
            return False
        lengths = np.sqrt(self.squares)
        unit = np.tril(matrix.rounded)
        unit /= lengths
        unit /= lengths[:, None]
        magnitudes = np.abs(unit)
        norm = (magnitudes.sum(axis=0) + magnitudes.sum(axis=1)).max() - 1
        with serial_blas(len(unit)):
            upper, failed = lapack.dpotrf(unit.T, overwrite_a=True, clean=False)
            if failed or lapack.dpocon(upper, norm)[0] * _LAPACK_CONDITION < 1:
                return False
        upper *= lengths
        self.lower, self._matrix = upper.T[None], matrix.mirrored()
        self.order, self.rank = np.arange(len(unit)), len(unit)
        return True

    @property
    def kept(self) -> np.ndarray:
        return self.order[: self.rank]

    @property
    def dropped(self) -> np.ndarray:
        return self.order[self.rank :]

    def pivots(self) -> np.ndarray:
        """For each kept column, the share of its squares that earlier ones do not explain."""
        return self.lower[0].diagonal()[: self.rank] ** 2 / self.squares[self.kept]

    def root(self) -> np.ndarray:
        """R, of shape (rank, p), with R'R = matrix."""
        root = np.empty((self.rank, len(self.order)))
        root[:, self.order] = self.lower[0, :, : self.rank].T
        return root

    def solve(self, rows: DoubleDouble) -> DoubleDouble:
        """For each row b, the x with matrix @ x = b that is 0 in the dropped columns."""
        if self._matrix is not None:
            x = DoubleDouble.of(self._solve_in_float64(rows.rounded))
            for _ in range(3):
                x += self._solve_in_float64((rows - x @ self._matrix.T).rounded)
            return x
        kept, x = self.kept, DoubleDouble.zeros(*rows.shape)
        solved = rows.parts.take(kept, axis=2)
        dense.substitute(self.lower, True, True, solved)
        x.parts[:, :, kept] = solved
        return x

    def _solve_in_float64(self, rows: np.ndarray) -> np.ndarray:
        with serial_blas(self.rank):
            return lapack.dpotrs(self.lower[0].T, rows.T)[0].T

    def whitener(self) -> np.ndarray:
        """L^-1, as (rank, p): its product with x has the squared length x' matrix^-1 x."""
        if self._matrix is not None:
            with serial_blas(self.rank):
                return np.tril(lapack.dtrtri(self.lower[0].T)[0].T)
        inverse = DoubleDouble.of(np.eye(self.rank))
        dense.substitute(self.lower, False, True, inverse.parts)
        whitener = np.zeros((self.rank, len(self.order)))
        whitener[:, self.kept] = inverse.rounded
        return whitener

    def blur_at_zero(self, combination: np.ndarray, mean: np.ndarray, weight: float) -> np.ndarray:
        """How far noise can move the constant in each of the `dependencies` of centred columns."""
        return np.zeros(len(combination))

    def dependencies(self) -> np.ndarray:
        """Each dropped column as a combination of the kept ones: (dropped, p).

        Parts that lie below the noise are exactly 0, so that no change of units can inflate them.
        """
        parts = np.ascontiguousarray(self.lower[:, self.rank :, : self.rank])
        combination = np.zeros((len(self.dropped), len(self.order)))
        if parts.size:
            dense.substitute(self.lower, False, True, parts)
            shares = parts[0] ** 2 * self.squares[self.kept]
            noise = np.maximum(self.floor, 1e-20 * self.squares)[self.dropped, None]
            combination[:, self.kept] = np.where(shares > noise, parts[0], 0.0)
        return combination
