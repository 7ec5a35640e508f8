"""Cholesky factors of double-double matrices, which decide the rank and keep every digit."""

from __future__ import annotations

import numpy as np
from scipy.linalg import blas, lapack

from fastlin.kernels import cholesky as kernels
from fastlin.linalg import blocked
from fastlin.linalg.double_double import DoubleDouble
from fastlin.linalg.svd import singular_values
from fastlin.system.blas import serial_blas

# A column is a combination of others if all but this share of its length is.
RANK_TOLERANCE = 1e-13
_STEPS_PER_CALL = 32
LARGEST_EXACT_ORDER = 128  # above this, float64 with refinement measures faster
_REFINABLE_CONDITION = 1e10  # as a loose bound: each refinement then gains six digits or more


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
    kernels.noise_floor(both[0], both[1], tolerance, both[0])
    return both[0]


class Symmetric:
    """A double-double matrix of which only the lower triangle is read."""

    def __init__(self, lower: DoubleDouble) -> None:
        self.lower = lower

    def diagonal(self) -> np.ndarray:
        return self.lower.rounded.diagonal()

    def add_to_diagonal(self, values: np.ndarray) -> None:
        self.lower[np.diag_indices(len(values))] += values

    def times(self, rows: DoubleDouble) -> DoubleDouble:
        """rows @ the matrix."""
        matrix, product = self.lower.parts, np.zeros(rows.parts.shape)
        matrix = matrix if matrix.strides[2] == 8 else np.ascontiguousarray(matrix)
        kernels.subtract_symmetric(matrix, np.ascontiguousarray(rows.parts), product)
        return DoubleDouble(-product)

    def factorise(self, floor: np.ndarray) -> Cholesky | None:
        """None if only the dense form of this matrix can decide its rank."""
        return Cholesky(self.lower, floor)


class Cholesky:
    """matrix[kept][:, kept] = L L', where the dropped columns are combinations of the kept ones."""

    def __init__(self, matrix: DoubleDouble, floor: np.ndarray, in_order: bool = False) -> None:
        """Only the lower triangle is read. `in_order` keeps the kept columns in their order."""
        p = len(floor)
        self.floor, self.squares = floor, matrix.rounded.diagonal()
        self.unexplained = np.zeros(p)  # the squares that the kept columns leave of dropped ones
        self._matrix: Symmetric | None = None  # set if L is only float64, so solves need refining
        if p > LARGEST_EXACT_ORDER and self._factorise_in_float64(matrix):
            return
        self.lower, self.order = np.zeros((2, p, p)), np.empty(p, np.int64)
        rest = np.empty((2, p))
        arrays = np.ascontiguousarray(matrix.parts), 0, floor, self.lower, self.order, rest
        self.rank = stop = 0
        while self.rank == stop < p:  # in stages, to let Ctrl-C through
            stop = min(stop + _STEPS_PER_CALL, p)
            self.rank = kernels.factorise(*arrays, self.rank, stop, in_order)
        self.unexplained = rest[0]

    def _factorise_in_float64(self, matrix: DoubleDouble) -> bool:
        if not np.isfinite(self.floor).all():
            return False
        p, lower = len(self.floor), np.array(matrix.rounded, order="C")
        if not blocked.factorise(lower):
            return False
        self.lower, lengths = lower[None], np.sqrt(self.squares)
        # Two steps of inverse iteration bound the condition, as no eigenvalue exceeds p.
        vector = np.sin(np.arange(1.0, p + 1) ** 2)
        for _ in range(2):
            vector /= np.linalg.norm(vector)
            vector = self._solve_in_float64((vector * lengths)[None])[0] * lengths
        if not p * np.linalg.norm(vector) < _REFINABLE_CONDITION:
            return False
        self._matrix, self.order, self.rank = Symmetric(matrix), np.arange(p), p
        return True

    @classmethod
    def found(cls, lower: np.ndarray, order: np.ndarray, columns: np.ndarray) -> Cholesky:
        """Of full rank, from a kernel. `columns` begins with the squares, floor and unexplained."""
        factor = cls.__new__(cls)
        factor.lower, factor.order, factor.rank, factor._matrix = lower, order, len(order), None
        factor.squares, factor.floor, factor.unexplained = columns[0], columns[1], columns[2]
        return factor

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
        lower = self.lower[0, :, : self.rank]
        root[:, self.order] = (np.tril(lower) if self._matrix else lower).T
        return root

    def solve(self, rows: DoubleDouble) -> DoubleDouble:
        """For each row b, the x with matrix @ x = b that is 0 in the dropped columns."""
        if self._matrix is not None:
            x = DoubleDouble.of(self._solve_in_float64(rows.rounded))
            weights = np.sqrt(self.squares)
            for _ in range(4):
                change = self._solve_in_float64((rows - self._matrix.times(x)).rounded)
                x += change
                moved, size = (np.abs(own * weights).max(axis=1) for own in (change, x.rounded))
                if (moved <= 1e-14 * size).all():  # the next change would be its square
                    break
            return x
        kept, x = self.kept, DoubleDouble.zeros(*rows.shape)
        solved = rows.parts.take(kept, axis=2)
        kernels.substitute(self.lower, True, True, solved)
        x.parts[:, :, kept] = solved
        return x

    def _solve_in_float64(self, rows: np.ndarray) -> np.ndarray:
        upper = self.lower[0].T
        with serial_blas(len(upper)):
            if len(rows) != 1:
                return lapack.dpotrs(upper, rows.T)[0].T
            return blas.dtrsv(upper, blas.dtrsv(upper, rows[0], trans=1))[None]

    def whitener(self) -> np.ndarray:
        """L^-1, as (rank, p): its product with x has the squared length x' matrix^-1 x."""
        if self._matrix is not None:
            with serial_blas(self.rank):
                return np.tril(lapack.dtrtri(self.lower[0].T)[0].T)
        inverse = DoubleDouble.of(np.eye(self.rank))
        kernels.substitute(self.lower, False, True, inverse.parts)
        whitener = np.zeros((self.rank, len(self.order)))
        whitener[:, self.kept] = inverse.rounded
        return whitener

    def inverse_parts(self) -> tuple[np.ndarray, np.ndarray] | None:
        """g and a few rows R with matrix^-1 = diag(g)^2 + R'R, if the matrix has such a form."""
        return None

    def condition_number(self) -> float:
        """Of the kept columns that the matrix comes from, scaled to equal lengths."""
        singular = singular_values(self.root()[:, self.kept] / np.sqrt(self.squares[self.kept]))
        return float(singular[0] / singular[-1]) if len(singular) else 1.0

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
            kernels.substitute(self.lower, False, True, parts)
            combination[:, self.kept] = parts[0]
        return self._above_noise(combination)

    def _above_noise(self, combination: np.ndarray) -> np.ndarray:
        noise = np.maximum(self.floor, 1e-20 * self.squares)[self.dropped, None]
        return np.where(combination**2 * self.squares > noise, combination, 0.0)
