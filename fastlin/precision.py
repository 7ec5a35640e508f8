"""How large a relative error a column's values may have from being stored."""

from __future__ import annotations

import numpy as np

from fastlin.block import Block
from fastlin.chunk import width_of
from fastlin.kernels import gram, survey

# Each type's machine epsilon, which is about five times the typical error of one rounding. float32
# gets more, since long computations are done in it and it has digits to spare.
DOUBLE = 2.0**-52
_NARROW = {"f": 4 * 2.0**-23, "e": 2.0**-10}
_LARGEST_EXACT = {"f": 2.0**24, "e": 2.0**11}  # up to here, every whole number has a value

# A precision has an entry for each numeric term, or one for all of them.
ALL_DOUBLE, UNKNOWN = np.array([DOUBLE]), np.zeros(1)

# A column below this size, both absolutely and beside the largest, may be what rounding left of 0.
TINY = 1e-11
# A column below this is too small even to be the square of a rounding error: its unit is odd.
TOO_TINY = 1e-40


def of_type(dtype: np.dtype) -> float:
    return _NARROW.get(dtype.char, DOUBLE)


def of_matrix(values: np.ndarray) -> np.ndarray:
    """The precision of each column of a matrix of any type."""
    parts = [values.real, values.imag] if values.dtype.kind == "c" else [values]
    if of_type(parts[0].dtype) == DOUBLE:
        return ALL_DOUBLE
    native = [np.require(part, part.dtype.newbyteorder("="), ["A", "E"]) for part in parts]
    return np.max([of_terms(Block(len(part), [part])) for part in native], axis=0)


def coarsest(block: Block) -> float:
    return max([of_type(array.dtype) for array in block.features], default=DOUBLE)


def of_terms(block: Block, narrow_types: bool = True) -> np.ndarray:
    """The precision of a block's numeric terms. Whole numbers that their type holds are exact."""
    narrow = narrow_types and coarsest(block) > DOUBLE
    if not (narrow or block.low):
        return ALL_DOUBLE
    widths = [width_of(array) for array in block.features]
    precision = np.full(sum(widths), DOUBLE)
    if narrow:
        types = [array.dtype for array in block.features]
        limits = np.repeat([0.0, *(_LARGEST_EXACT.get(t.char, 0.0) for t in types)], [1, *widths])
        reader = block.feature_reader(0)
        survey.keep_whole(reader.table, gram.identity_frame(reader.width), limits, reader.panel())
        np.copyto(precision, np.repeat(list(map(of_type, types)), widths), where=limits[1:] == 0)
    for first, low in block.low:  # these terms are held in double-double
        precision[first : first + low.shape[1]] = 0.0
    return precision
