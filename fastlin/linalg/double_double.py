"""Small arrays of double-double numbers, with NumPy's operators."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlin.kernels import double_double as dd

DOUBLE = 2.0**-52  # float64's machine epsilon
_BOTH = slice(None)  # parts


class DoubleDouble:
    """A scalar, vector or matrix of about 32 digits: parts[0] + parts[1]."""

    __slots__ = ("parts",)
    __array_ufunc__ = None  # so that NumPy leaves `array * wide` to __rmul__

    def __init__(self, parts: np.ndarray) -> None:
        self.parts = parts

    @staticmethod
    def of(values: Operand) -> DoubleDouble:
        if isinstance(values, DoubleDouble):
            return values
        parts = np.zeros((2, *getattr(values, "shape", ())))
        parts[0] = values
        return DoubleDouble(parts)

    @staticmethod
    def normalised(parts: np.ndarray) -> DoubleDouble:
        """From any two arrays that add up to the values."""
        out = np.zeros(parts.shape)
        dd.add_arrays(np.ascontiguousarray(parts), out, out)
        return DoubleDouble(out)

    @staticmethod
    def zeros(*shape: int) -> DoubleDouble:
        return DoubleDouble(np.zeros((2, *shape)))

    @property
    def rounded(self) -> np.ndarray:
        return self.parts[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.parts.shape[1:]

    @property
    def T(self) -> DoubleDouble:
        return DoubleDouble(self.parts.swapaxes(1, 2))

    def copy(self) -> DoubleDouble:
        return DoubleDouble(self.parts.copy())

    def diagonal(self) -> DoubleDouble:
        return DoubleDouble(self.parts.diagonal(axis1=1, axis2=2))

    def mirrored(self) -> DoubleDouble:
        """The symmetric matrix that has this one's lower triangle."""
        parts = self.parts.copy()
        dd.mirror(parts)
        return DoubleDouble(parts)

    def scaled(self, powers_of_two: np.ndarray | float) -> DoubleDouble:
        return DoubleDouble(self.parts * powers_of_two)

    def __getitem__(self, index: Any) -> DoubleDouble:
        return DoubleDouble(self.parts[(_BOTH, *index) if type(index) is tuple else (_BOTH, index)])

    def __setitem__(self, index: Any, value: Operand) -> None:
        if isinstance(value, DoubleDouble):
            self.parts[0][index], self.parts[1][index] = value.parts[0], value.parts[1]
        else:
            self.parts[0][index], self.parts[1][index] = value, 0.0

    def __neg__(self) -> DoubleDouble:
        return DoubleDouble(-self.parts)

    def __add__(self, other: Operand) -> DoubleDouble:
        return _elementwise(dd.ADD, self, other)

    def __sub__(self, other: Operand) -> DoubleDouble:
        return _elementwise(dd.SUBTRACT, self, other)

    def __mul__(self, other: Operand) -> DoubleDouble:
        return _elementwise(dd.MULTIPLY, self, other)

    def __truediv__(self, other: Operand) -> DoubleDouble:
        return _elementwise(dd.DIVIDE, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __matmul__(self, other: Operand) -> DoubleDouble:
        other = DoubleDouble.of(other)
        a, b = _as_matrix(self), _as_matrix(other.T if len(other.shape) == 2 else other)
        out = np.empty((2, a.shape[1], b.shape[1]))
        dd.row_products(a, b, out)
        return DoubleDouble(out.reshape(2, *self.shape[:-1], *other.shape[1:]))

    def add_in_place(self, other: DoubleDouble) -> DoubleDouble:
        """For contiguous matrices of one shape."""
        dd.add_arrays(self.parts, other.parts, self.parts)
        return self

    def minus_dots(self, a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
        """self - (a * b).sum(), for a matrix a, and a matrix or vector b."""
        result = self.parts.copy()
        dd.subtract_dots(_as_matrix(a), _as_matrix(b), result)
        return DoubleDouble(result)

    def sqrt(self) -> DoubleDouble:
        """One step of Newton's method doubles float64's digits."""
        root = DoubleDouble.of(np.sqrt(self.rounded))
        return (root + self / root).scaled(0.5)

    def sum(self) -> DoubleDouble:
        """The sums along the last axis."""
        return self @ np.ones(self.shape[-1])


Operand = DoubleDouble | np.ndarray | float


def _as_matrix(values: DoubleDouble) -> np.ndarray:
    parts = values.parts
    if parts.ndim < 3:
        parts = parts[:, None] if parts.ndim == 2 else parts[:, None, None]
    return parts if parts.flags.carray else parts.copy()


def _elementwise(operation: int, left: DoubleDouble, given: Operand) -> DoubleDouble:
    right = given if type(given) is DoubleDouble else DoubleDouble.of(given)
    a, b = _as_matrix(left), _as_matrix(right)
    shape = a.shape
    if shape != b.shape:
        (_, a_rows, a_columns), (_, b_rows, b_columns) = shape, b.shape
        shape = 2, b_rows if a_rows == 1 else a_rows, b_columns if a_columns == 1 else a_columns
        if b_rows not in (1, shape[1]) or b_columns not in (1, shape[2]):
            raise ValueError(f"Shapes {left.shape} and {right.shape} do not broadcast.")
    out = np.empty(shape)
    if operation == dd.ADD and a.size == b.size == out.size:
        dd.add_arrays(a, b, out)
    else:
        dd.elementwise(operation, a, b, out)
    ndim = max(left.parts.ndim, right.parts.ndim)
    return DoubleDouble(out if ndim == 3 else out[:, 0] if ndim == 2 else out[:, 0, 0])
