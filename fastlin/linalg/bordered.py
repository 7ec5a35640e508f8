"""A symmetric matrix with a large block that is diagonal but for a part of rank one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from fastlin.linalg.cholesky import Cholesky, Symmetric
from fastlin.linalg.double_double import DoubleDouble
from fastlin.system.blas import serial_blas


@dataclass
class Bordered(Symmetric):
    """[[diag(own) - outer outer', border], [border', rest]], placed at `first` and `others`."""

    own: DoubleDouble
    outer: DoubleDouble
    border: DoubleDouble
    rest: Symmetric
    first: np.ndarray
    others: np.ndarray
    products: Callable[[DoubleDouble], DoubleDouble]  # gives the lower triangle of rows' rows

    def joined(self, of_first: np.ndarray, of_others: np.ndarray) -> np.ndarray:
        """Two arrays side by side, in the matrix's order."""
        both = np.empty((*of_others.shape[:-1], len(self.first) + len(self.others)))
        both[..., self.first], both[..., self.others] = of_first, of_others
        return both

    def diagonal(self) -> np.ndarray:
        return self.joined((self.own - self.outer * self.outer).rounded, self.rest.diagonal())

    def add_to_diagonal(self, values: np.ndarray) -> None:
        self.own = self.own + values[self.first]
        self.rest.add_to_diagonal(values[self.others])

    def times(self, rows: DoubleDouble) -> DoubleDouble:
        a, b = rows[:, self.first], rows[:, self.others]
        first = a * self.own - (a @ self.outer)[:, None] * self.outer + b @ self.border.T
        return DoubleDouble(self.joined(first.parts, (a @ self.border + self.rest.times(b)).parts))

    def factorise(self, floor: np.ndarray) -> Cholesky | None:
        used = self.own.rounded > 0
        gains = DoubleDouble.of(used) / (self.own + ~used).sqrt()
        scaled = self.outer * gains
        room = -(scaled[None] @ scaled) + np.ones(1)
        if not room.rounded[0] > 1e-20:  # the large block is singular
            return None
        return _Factor(self, floor, gains, scaled / room.sqrt())


class _Factor(Cholesky):
    """The large block comes first. By Sherman and Morrison, its inverse is G (I + u u') G."""

    def __init__(
        self, matrix: Bordered, floor: np.ndarray, gains: DoubleDouble, u: DoubleDouble
    ) -> None:
        self._bordered, self._gains, self._u, self._used = matrix, gains, u, gains.rounded > 0
        self.floor, self.squares = floor, matrix.diagonal()
        first, others, used, schur = matrix.first, matrix.others, self._used, matrix.rest.lower
        self._rows = rows = DoubleDouble.zeros(len(first) + 1, len(others))
        if len(others):
            rows[:-1] = matrix.border * gains[:, None]
            rows[-1] = u @ rows[:-1]
            schur = schur - matrix.products(rows)
        self._inner = inner = Cholesky(schur, floor[others])
        self.order = np.r_[first[used], others[inner.order], first[~used]]
        self.rank = int(used.sum()) + inner.rank
        self.unexplained = matrix.joined(np.zeros(len(first)), inner.unexplained)

    def pivots(self) -> np.ndarray:
        """Those of the large block count as 1, since it is known exactly."""
        inner, squares = self._inner, self.squares[self._bordered.others]
        own = inner.pivots() * inner.squares[inner.kept] / squares[inner.kept]
        return np.append(np.ones(self.rank - inner.rank), own)

    def _solve_first(self, rows: DoubleDouble) -> DoubleDouble:
        rows = rows * self._gains
        return (rows + (rows @ self._u)[:, None] * self._u) * self._gains

    def solve(self, rows: DoubleDouble) -> DoubleDouble:
        matrix = self._bordered
        a, b = rows[:, matrix.first], rows[:, matrix.others]
        others = self._inner.solve(b - self._solve_first(a) @ matrix.border)
        first = self._solve_first(a - others @ matrix.border.T)
        return DoubleDouble(matrix.joined(first.parts, others.parts))

    def dependencies(self) -> np.ndarray:
        matrix, dropped = self._bordered, self._inner.dropped
        columns = matrix.border[:, dropped].T.parts, matrix.rest.lower.mirrored()[dropped].parts
        parts = np.zeros((len(self.dropped), len(self.floor)))
        parts[: len(dropped)] = self.solve(DoubleDouble(matrix.joined(*columns))).rounded
        return self._above_noise(parts)

    @functools.cached_property
    def _last_of_whitener(self) -> np.ndarray:
        rows, inner = self._rows.rounded, self._inner.whitener()
        effects = (rows[:-1] + np.outer(self._u.rounded, rows[-1])) * self._gains.rounded[:, None]
        with serial_blas(len(rows)):
            return self._bordered.joined(-inner @ effects.T, inner)

    def _first_rows(self, gains: np.ndarray, power: float) -> np.ndarray:
        """(I + u u')^power diag(gains), as the first of `rank` rows of zeros."""
        u, first, used = self._u.rounded, self._bordered.first, np.flatnonzero(self._used)
        rows, across = np.zeros((self.rank, len(self.floor))), np.zeros(len(self.floor))
        length = (u * u).sum()
        across[first] = u * gains * ((1 + length) ** power - 1) / (length or 1.0)
        np.multiply(u[used, None], across, out=rows[: len(used)])
        rows[np.arange(len(used)), first[used]] += gains[used]
        return rows

    def whitener(self) -> np.ndarray:
        rows = self._first_rows(self._gains.rounded, 0.5)
        rows[self.rank - self._inner.rank :] = self._last_of_whitener
        return rows

    def root(self) -> np.ndarray:
        u, border, matrix = self._u.rounded, self._rows.rounded, self._bordered
        rows = self._first_rows(np.sqrt(matrix.own.rounded), -0.5)
        whitened = border[:-1] + np.outer(u, border[-1]) / (1 + np.sqrt(1 + (u * u).sum()))
        rows[:, matrix.others] = np.vstack([whitened[self._used], self._inner.root()])
        return rows

    def inverse_parts(self) -> tuple[np.ndarray, np.ndarray]:
        gains, joined = self._gains.rounded, self._bordered.joined
        nothing = np.zeros(len(self._bordered.others))
        along = joined(gains * self._u.rounded, nothing)
        return joined(gains, nothing), np.vstack([self._last_of_whitener, along])

    def condition_number(self) -> float:
        """By Lanczos's method, on the scaled matrix and on its inverse."""
        lengths, gains = np.zeros((2, len(self.floor)))
        lengths[self.kept] = np.sqrt(self.squares[self.kept])
        gains[self.kept] = 1 / lengths[self.kept]
        diagonal, rows = self.inverse_parts()

        def forward(x: np.ndarray) -> np.ndarray:
            return self._bordered.times(DoubleDouble.of((x * gains)[None])).rounded[0] * gains

        def backward(x: np.ndarray) -> np.ndarray:
            return (diagonal**2 * (x * lengths) + rows @ (x * lengths) @ rows) * lengths

        shape, start = (len(gains), len(gains)), np.sin(np.arange(1.0, len(gains) + 1) ** 2)
        with serial_blas(len(gains)):
            operators = [LinearOperator(shape, own, dtype=float) for own in (forward, backward)]
            largest = [eigsh(own, 1, v0=start, tol=1e-8)[0][0] for own in operators]
        return float(np.sqrt(largest[0] * largest[1]))
