"""A column of text cells as numbers, dates, classes or categories."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastlin.sources.chunk import Coded, Part
from fastlin.sources.spelling import NUMBER, canonical
from fastlin.sources.text import dates
from fastlin.sources.text.numbers import to_floats

# "label" is for classes that are whole numbers or booleans.
# "carried" is only copied to the output, as written.
Kind = Literal["number", "boolean", "date", "text", "label", "carried"]
Locate = Callable[[int], str]  # from a row of the cells to "line 7 of a.csv"

_TRUTH = {"true": True, "false": False}
_OR_CATEGORIES = "If the column holds categories, declare it categorical."


@dataclass(frozen=True)
class Reading:
    """How one column's cells are read, in every block and file."""

    kind: Kind
    missing: tuple[str, ...]
    date_format: str | None = None  # for dates that are not clear by themselves
    # For "text", the levels that a fitted model spells in another way. For labels, their values.
    meanings: Mapping[str, object] = field(default_factory=dict)


def distinct_values(cells: pa.ChunkedArray, missing: tuple[str, ...]) -> pa.Array:
    return _trimmed(cells.unique(), missing).drop_null().unique()


def convert(
    cells: pa.ChunkedArray, name: str, reading: Reading, decimal: str, locate: Locate
) -> Part:
    """The cells' values, or an error that names the first cell without one."""
    if reading.kind == "number":
        written = _trimmed(cells.combine_chunks(), reading.missing)
        values = to_floats(written, decimal)
        if values.null_count > written.null_count:
            row = pc.index(pc.and_(values.is_null(), written.is_valid()), True).as_py()
            raise _fault(name, written[row].as_py(), locate(row), "number", decimal)
        return values.to_numpy(zero_copy_only=False)
    # The other kinds repeat their cells, so each distinct one is read once.
    coded = cells.dictionary_encode(null_encoding="encode").combine_chunks()
    codes, written = coded.indices.to_numpy(), _trimmed(coded.dictionary, reading.missing)
    if reading.kind in ("text", "carried"):
        return _levels(
            codes, written if reading.kind == "carried" else _respelled(written, reading)
        )
    if reading.kind == "label":
        return _levels(codes, pa.array([reading.meanings.get(own) for own in written.to_pylist()]))
    present = written.is_valid().to_numpy(zero_copy_only=False)
    numbers = np.full(len(written), np.nan)
    if reading.kind == "date":
        numbers[present] = dates.to_seconds(written.drop_null(), reading.date_format, name)
    else:
        numbers[present] = [
            _TRUTH.get(own.lower(), np.nan) for own in written.drop_null().to_pylist()
        ]
    if (faulty := present & np.isnan(numbers)).any():
        row = int(faulty[codes].argmax())
        raise _fault(name, written[codes[row]].as_py(), locate(row), reading.kind, decimal)
    return numbers[codes]


def _trimmed(cells: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    """Cells without the spaces round them, and null where they mark a missing value."""
    cells = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    return pc.if_else(pc.is_in(cells, pa.array(missing, pa.string())), None, cells)


def _respelled(levels: pa.Array, reading: Reading) -> pa.Array:
    if not reading.meanings and not pc.any(pc.match_substring_regex(levels, "[^ -~]")).as_py():
        return levels
    usual = [level and canonical(level) for level in levels.to_pylist()]
    return pa.array([reading.meanings.get(level, level) for level in usual], pa.string())


def _levels(codes: np.ndarray, values: pa.Array) -> Coded:
    """`values` may repeat, or be null."""
    distinct = values.dictionary_encode()
    if len(distinct.dictionary) < len(values) or values.null_count:
        codes = distinct.indices.fill_null(-1).to_numpy()[codes]
    levels = distinct.dictionary.drop_null().to_numpy(zero_copy_only=False)
    return Coded(codes, levels, is_text=True)


def _fault(name: str, cell: str, place: str, kind: Kind, decimal: str) -> ValueError:
    if kind == "date":
        complaint = "which is not a date like the column's others. Correct it, or set date_format"
    elif kind == "number" and any(re.fullmatch(number, cell) for number in NUMBER.values()):
        other = "," if decimal == "." else "."
        return ValueError(
            f"Column {name!r} holds {cell!r} at {place}, but the decimal mark is {decimal!r}. "
            f"Correct it, or set decimal={other!r}."
        )
    else:
        expected = "true or false" if kind == "boolean" else "a plain number"
        complaint = f"which is not {expected}. Correct it"
    return ValueError(
        f"Column {name!r} holds {cell!r:.60} at {place}, {complaint}. If it marks a missing value, "
        "write NA or set na_values. If the line is no part of the table, remove it, or set "
        f"skip_footer or comment='#'. {_OR_CATEGORIES}"
    )
