"""How large a relative error a column's values may have from being stored."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastlin.kernels import gram, survey
from fastlin.kernels.panel import Reader
from fastlin.linalg.double_double import DOUBLE
from fastlin.rows.block import Block
from fastlin.sources.chunk import width_of

# Each type's machine epsilon, which is about five times the typical error of one rounding. float32
# gets more, since long computations are done in it and it has digits to spare.
_NARROW = {"f": 4 * 2.0**-23, "e": 2.0**-10}
# As NumPy, pandas, polars and Arrow name them. To Arrow, "float" is float32.
_NARROW_NAMES = {"float32": "f", "float": "f", "float16": "e", "halffloat": "e"}
_LARGEST_EXACT = {"f": 2.0**24, "e": 2.0**11}  # up to here, every whole number has a value

# A precision has an entry for each numeric term, or one for all of them.
ALL_DOUBLE, UNKNOWN = np.array([DOUBLE]), np.zeros(1)

NEVER_NOISE = 1e-2  # no column of this spread is taken for what rounding left of 0


def of_type(dtype: np.dtype) -> float:
    return _NARROW.get(dtype.char, DOUBLE)


def of_matrix(values: np.ndarray) -> np.ndarray:
    """The precision of each column of a matrix of any type."""
    parts = [values.real, values.imag] if values.dtype.kind == "c" else [values]
    if of_type(parts[0].dtype) == DOUBLE:
        return ALL_DOUBLE
    native = [np.require(part, part.dtype.newbyteorder("="), ["A", "E"]) for part in parts]
    return np.max([of_terms(Block(len(part), [part])) for part in native], axis=0)


def of_converted(values: np.ndarray, column_types: Iterable[Any]) -> np.ndarray | None:
    """For a matrix made from a frame, if that widened some of its columns. Otherwise None."""
    names = [str(own).lower().removeprefix("sparse[") for own in column_types]
    types = [_NARROW_NAMES.get(re.split(r"\W", name)[0], "d") for name in names]
    if values.dtype.kind not in "fO" or not values.size or set(types) <= {"d", values.dtype.char}:
        return None
    try:
        columns = [part.astype(own, copy=False) for part, own in zip(values.T, types, strict=True)]
    except (TypeError, ValueError):  # text or a missing value, which the fit will report
        return None
    return of_terms(Block(len(values), columns))


def coarsest(block: Block) -> float:
    error = DOUBLE
    for array in block.features:
        error = max(error, of_type(array.dtype))
    return error


def of_terms(block: Block, reader: Reader | None = None) -> np.ndarray:
    """The precision of a block's numeric terms. Whole numbers that their type holds are exact.

    `reader` spares making one, and may have the targets too.
    """
    if coarsest(block) == DOUBLE:
        return as_double(block)
    reader = reader or block.feature_reader(0)
    limits, precision, start = np.zeros(reader.width), np.empty(reader.width), 1
    for array in block.features:
        columns = slice(start, start := start + width_of(array))
        limits[columns] = _LARGEST_EXACT.get(array.dtype.char, 0.0)
        precision[columns] = of_type(array.dtype)
    survey.keep_whole(reader.table, gram.unit_scaling(reader.width), limits, reader.panel())
    precision[limits > 0] = DOUBLE
    return np.where(as_double(block), precision[1:start], 0.0) if block.low else precision[1:start]


def as_double(block: Block) -> np.ndarray:
    """The precision of the terms if they were all float64, but for those held in double-double."""
    if not block.low:
        return ALL_DOUBLE
    precision = np.full(block.n_numeric, DOUBLE)
    for first, low in block.low:
        precision[first : first + low.shape[1]] = 0.0
    return precision
