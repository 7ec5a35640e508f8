"""Dates and Python objects as numbers or codes, alike for arrays and for frames."""

from __future__ import annotations

import contextlib
from itertools import filterfalse

import numpy as np

from fastlin.sources.chunk import Coded, Part, is_missing


def seconds(times: np.ndarray) -> np.ndarray:
    """Seconds since 1970, or of a duration. Splitting off the fraction makes every unit agree."""
    whole = times.astype(f"{times.dtype.kind}8[s]")
    return whole.view(np.int64) + (times - whole) / np.timedelta64(1, "s")  # NaT gives NaN


def in_native_type(numbers: np.ndarray) -> np.ndarray:
    """Aligned, and in this machine's byte order. A short float keeps its type, as in `Part`."""
    dtype = numbers.dtype
    return numbers.astype(float if dtype.itemsize > 8 else dtype.newbyteorder("="))


def object_column(values: np.ndarray, name: str) -> Part:
    """Numbers if every value reads as one, and categories if the values are words."""
    with contextlib.suppress(ValueError, TypeError):
        return values.astype(float)
    cells, numbers, words = values.tolist(), {}, []
    for cell in dict(zip(map(type, cells), cells, strict=True)).values():  # one of each type
        try:
            if not (isinstance(cell, str) or is_missing(cell)):
                float(cell)
        except (TypeError, ValueError) as error:
            raise TypeError(f"Column {name!r} holds {cell!r:.60}, but {error}.") from None
    for cell in filterfalse(is_missing, dict.fromkeys(cells)):
        try:
            numbers[cell] = float(cell)
        except ValueError:
            words.append(cell)
    if not words:
        return np.array([numbers.get(cell, np.nan) for cell in cells])
    levels = [*words, *numbers]
    if len(words) <= len(numbers) or not all(isinstance(level, str) for level in levels):
        raise ValueError(
            f"Column {name!r} holds numbers and also the text {words[0]!r:.60}. Mend the value or "
            "make it NaN; for categories, use a frame's categorical column."
        )
    position = {level: k for k, level in enumerate(levels)}
    return Coded(
        np.array([position.get(cell, -1) for cell in cells]), np.array(levels), is_text=True
    )


def as_coded(column: Part) -> Coded:
    if isinstance(column, Coded):
        return column
    levels, codes = np.unique(column, return_inverse=True)
    present = levels == levels  # NaN sorts last
    return Coded(np.where(present[codes], codes, -1), levels[present])
