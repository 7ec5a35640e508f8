"""Small arrays of double-double numbers, with NumPy's operators."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlin.kernels import double_double as dd


class Wide:
    """A scalar, vector or matrix of about 32 digits: parts[0] + parts[1]."""

    __slots__ = ("parts",)
    __array_ufunc__ = None  # so that NumPy leaves `array * wide` to __rmul__

    def __init__(self, parts: np.ndarray) -> None:
        self.parts = parts

    @staticmethod
    def of(values: Operand) -> Wide:
        if isinstance(values, Wide):
            return values
        parts = np.zeros((2, *getattr(values, "shape", ())))
        parts[0] = values
        return Wide(parts)

    @staticmethod
    def zeros(*shape: int) -> Wide:
        return Wide(np.zeros((2, *shape)))

    @property
    def rounded(self) -> np.ndarray:
        return self.parts[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.parts.shape[1:]

    @property
    def T(self) -> Wide:
        return Wide(self.parts.swapaxes(1, 2))

    def copy(self) -> Wide:
        return Wide(self.parts.copy())

    def diagonal(self) -> Wide:
        return Wide(self.parts.diagonal(axis1=1, axis2=2))

    def mirrored(self) -> Wide:
        """The symmetric matrix that has this one's lower triangle."""
        positions = np.arange(self.parts.shape[1])
        lower = positions[:, None] >= positions
        return Wide(np.where(lower, self.parts, self.parts.swapaxes(1, 2)))

    def scaled(self, powers_of_two: np.ndarray | float) -> Wide:
        return Wide(self.parts * powers_of_two)

    def __getitem__(self, index: Any) -> Wide:
        return Wide(self.parts[_both(index)])

    def __setitem__(self, index: Any, value: Operand) -> None:
        for own, given in zip(self.parts, Wide.of(value).parts, strict=True):
            own[index] = given

    def __neg__(self) -> Wide:
        return Wide(-self.parts)

    def __add__(self, other: Operand) -> Wide:
        return _elementwise(dd.ADD, self, other)

    def __sub__(self, other: Operand) -> Wide:
        return _elementwise(dd.SUBTRACT, self, other)

    def __mul__(self, other: Operand) -> Wide:
        return _elementwise(dd.MULTIPLY, self, other)

    def __truediv__(self, other: Operand) -> Wide:
        return _elementwise(dd.DIVIDE, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __matmul__(self, other: Operand) -> Wide:
        other = Wide.of(other)
        a, b = _as_matrix(self), _as_matrix(other.T if len(other.shape) == 2 else other)
        out = np.empty((2, a.shape[1], b.shape[1]))
        dd.row_products(a, b, out)
        return Wide(out.reshape(2, *self.shape[:-1], *other.shape[1:]))

    def minus_dots(self, a: Wide, b: Wide) -> Wide:
        """self - (a * b).sum(), for a matrix a, and a matrix or vector b."""
        result = self.parts.copy()
        dd.subtract_dots(_as_matrix(a), _as_matrix(b), result)
        return Wide(result)

    def sum(self) -> Wide:
        """The sums along the last axis."""
        return self @ np.ones(self.shape[-1])


Operand = Wide | np.ndarray | float


def _both(index: Any) -> tuple[Any, ...]:
    return (slice(None), *index) if isinstance(index, tuple) else (slice(None), index)


def _as_matrix(wide: Wide) -> np.ndarray:
    parts = wide.parts
    if parts.ndim < 3:
        parts = parts.reshape(2, 1, parts.size // 2)
    return parts if parts.flags.carray else parts.copy()


def _elementwise(operation: int, left: Wide, right: Operand) -> Wide:
    right = Wide.of(right)
    a, b = _as_matrix(left), _as_matrix(right)
    (_, a_rows, a_columns), (_, b_rows, b_columns) = a.shape, b.shape
    shape = 2, b_rows if a_rows == 1 else a_rows, b_columns if a_columns == 1 else a_columns
    if b_rows not in (1, shape[1]) or b_columns not in (1, shape[2]):
        raise ValueError(f"Shapes {left.shape} and {right.shape} do not broadcast.")
    out = np.empty(shape)
    dd.elementwise(operation, a, b, out)
    ndim = max(left.parts.ndim, right.parts.ndim)
    return Wide(out if ndim == 3 else out[:, 0] if ndim == 2 else out[:, 0, 0])
