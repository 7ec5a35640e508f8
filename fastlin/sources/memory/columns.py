"""One column of NumPy, pandas, polars or Arrow as numbers or codes, without a copy if possible.

Each library is called directly: a wrapper per column would cost more than a small fit does.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import narwhals as nw
import numpy as np

from fastlin.sources.chunk import Coded, Part, TimeKind, is_plain
from fastlin.sources.memory.conversions import as_coded, in_native_type, object_column, seconds


@dataclass(frozen=True, slots=True)
class Deferred:
    """A column that needs converting, which happens for one slice of rows at a time."""

    values: Any
    convert: Callable[[Any], Part]
    time: TimeKind | None = None

    def __getitem__(self, rows: slice) -> Part:
        return self.convert(self.values[rows])


Column = np.ndarray | Coded | Deferred
ColumnReader = Callable[
    [Any, str, bool], Column
]  # of values, their name, and whether they are labels

_TIMES: dict[str, TimeKind] = {"M": "date", "m": "duration"}
_LAST_SECOND = 9e12  # near the end of 64-bit microseconds, in the year 287,000


def times_among(columns: Mapping[str, Column]) -> dict[str, TimeKind]:
    return {
        name: own.time for name, own in columns.items() if isinstance(own, Deferred) and own.time
    }


def series_part(series: Any, labels: bool, role: str = "y") -> Part:
    """A whole Series. With `labels`, its values are kept as given rather than made numbers."""
    return series_column(series, labels, role)[:]


def series_column(series: Any, labels: bool, role: str) -> Column:
    wrapped = nw.from_native(series, series_only=True)
    read = READERS.get(wrapped.implementation)
    name = wrapped.name or role
    return read(series, name, labels) if read else arrow_column(wrapped.to_arrow(), name, labels)


def numpy_column(values: np.ndarray, name: str, labels: bool) -> Column:
    kind = values.dtype.kind
    if is_plain(values):
        return values
    if kind in "biuf":
        return Deferred(values, in_native_type)
    if kind in "mM":
        return Deferred(values, as_coded if labels else seconds, _TIMES[kind])
    if kind in "SU":
        return Deferred(values, lambda rows: replace(as_coded(rows.astype(str)), is_text=True))
    raise _unsupported(name, values.dtype)


def pandas_column(series: Any, name: str, labels: bool) -> Column:
    import pandas as pd

    def factorise(values: Any) -> Coded:
        codes, levels = pd.factorize(values)
        return Coded(codes, np.asarray(levels), is_text=True)

    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return numpy_column(series.values, name, labels)
    values = series.array
    if isinstance(dtype, pd.CategoricalDtype):
        return Coded(values.codes, np.asarray(dtype.categories), bool(dtype.ordered))
    if isinstance(dtype, pd.ArrowDtype):
        return arrow_column(values.__arrow_array__(), name, labels)
    if labels or isinstance(dtype, pd.StringDtype):
        return Deferred(values, factorise)
    content = pd.api.types.infer_dtype(values, skipna=True) if dtype == np.dtype("O") else ""
    if content.startswith("mixed") or content == "unknown-array":  # or just several kinds of gap
        content = pd.api.types.infer_dtype(series.dropna())
    if content == "string":
        return Deferred(values, factorise)
    if dtype.kind == "M" or content in ("date", "datetime", "datetime64"):
        return Deferred(
            values,
            lambda rows: seconds(np.asarray(pd.to_datetime(rows, utc=True).tz_convert(None))),
            "date",
        )
    if content in ("timedelta", "timedelta64"):
        return Deferred(values, lambda rows: seconds(np.asarray(pd.to_timedelta(rows))), "duration")
    if dtype.kind in "biuf":
        stored = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", float))
        floats = stored if dtype.kind == "f" else float
        return Deferred(values, lambda rows: rows.to_numpy(dtype=floats, na_value=np.nan))
    if not content:
        raise _unsupported(name, dtype)
    return Deferred(values, lambda rows: object_column(np.where(rows.isna(), np.nan, rows), name))


def polars_column(series: Any, name: str, labels: bool) -> Column:
    """Conversions are left to Arrow, since polars's own would hang in a forked process."""
    import polars as pl

    def through_arrow(rows: Any) -> Part:
        import pyarrow as pa

        return arrow_column(pa.chunked_array(rows), name, labels)[:]

    dtype = series.dtype
    beyond_arrow = dtype in (pl.Int128, pl.UInt128)
    if dtype.is_nested() or dtype == pl.Object or (beyond_arrow and labels):
        raise _unsupported(name, dtype)
    if beyond_arrow:
        return Deferred(series, lambda rows: rows.cast(pl.Float64).to_numpy())
    if (
        (dtype.is_float() or dtype.is_integer())
        and series.n_chunks() == 1
        and not series.has_nulls()
    ):
        return numpy_column(series.to_numpy(), name, labels)
    time = (
        "date" if dtype in (pl.Date, pl.Datetime) else "duration" if dtype == pl.Duration else None
    )
    return Deferred(series, through_arrow, cast("TimeKind | None", time))


def arrow_column(array: Any, name: str, labels: bool) -> Column:
    import pyarrow as pa

    kind, types = array.type, pa.types
    is_extension = isinstance(kind, pa.BaseExtensionType)
    if is_extension and kind == pa.bool8():
        return arrow_column(array.cast(pa.int8()).cast(pa.bool_()), name, labels)
    if is_extension and labels:
        return arrow_column(array.cast(kind.storage_type), name, labels)
    if types.is_run_end_encoded(kind):
        import pyarrow.compute as pc

        def decoded(rows: Any) -> Part:
            return arrow_column(pc.run_end_decode(rows), name, labels)[:]

        empty = arrow_column(pa.array([], kind.value_type), name, labels)
        return Deferred(array, decoded, getattr(empty, "time", None))
    numeric = types.is_integer(kind) or types.is_floating(kind)
    if numeric and not array.null_count and getattr(array, "num_chunks", 1) == 1:
        return numpy_column(_to_numpy(array), name, labels)
    if types.is_floating(kind) or ((numeric or types.is_boolean(kind)) and not array.null_count):
        return Deferred(array, lambda rows: numpy_column(_to_numpy(rows), name, labels)[:])
    if is_arrow_text(kind) or types.is_dictionary(kind) or (labels and not types.is_nested(kind)):
        return Deferred(array, lambda rows: _factorise_arrow(rows, name))
    if types.is_date(kind) or types.is_timestamp(kind):
        return Deferred(array, _date_seconds, "date")
    if types.is_duration(kind):
        return Deferred(array, lambda rows: seconds(_to_numpy(rows)), "duration")
    if kind == pa.month_day_nano_interval():
        return Deferred(array, lambda rows: _interval_seconds(rows, name), "duration")
    if numeric or types.is_boolean(kind) or types.is_decimal(kind) or types.is_null(kind):
        return Deferred(array, lambda rows: _to_numpy(rows.cast(pa.float64(), safe=False)))
    raise _unsupported(name, kind)


def _date_seconds(rows: Any) -> np.ndarray:
    """Databases store the date 'infinity' as their type's largest value."""
    values = seconds(_to_numpy(rows))
    values[np.abs(values) > _LAST_SECOND] *= np.inf
    return values


def _interval_seconds(rows: Any, name: str) -> np.ndarray:
    """SQL's INTERVAL, which is what a database makes of the difference of two times."""
    rows = rows.combine_chunks() if hasattr(rows, "chunks") else rows
    if not len(rows):
        return np.zeros(0)
    cells = np.frombuffer(rows.buffers()[1], "i4,i4,i8", len(rows), 16 * rows.offset)
    present = _to_numpy(rows.is_valid())
    if cells["f0"][present].any():
        raise ValueError(
            f"Column {name!r} holds intervals of months, which have no fixed length. Convert it "
            "to a number of months or of days."
        )
    return np.where(present, 86_400.0 * cells["f1"] + seconds(cells["f2"].view("m8[ns]")), np.nan)


def is_arrow_text(kind: Any) -> bool:
    return kind.id in _text_type_ids()


@functools.cache
def _text_type_ids() -> set[int]:
    import pyarrow as pa

    return {pa.string().id, pa.large_string().id, pa.string_view().id}


def _to_numpy(rows: Any) -> np.ndarray:
    if hasattr(rows, "chunks"):
        rows = rows.chunk(0) if rows.num_chunks == 1 else rows.combine_chunks()
    return rows.to_numpy(zero_copy_only=False)


def _factorise_arrow(rows: Any, name: str) -> Coded:
    """Each piece may have a dictionary of its own, with repeats and nulls, or be damaged."""
    import pyarrow as pa

    declared = pa.types.is_dictionary(rows.type)
    rows = rows.dictionary_encode()
    pieces = [piece for piece in getattr(rows, "chunks", [rows]) if len(piece)]
    dictionaries: list[Any] = []
    codes, start, end = [np.zeros(0, np.int32)], 0, 0
    for piece in pieces:
        if not (dictionaries and piece.dictionary.equals(dictionaries[-1])):
            dictionaries.append(piece.dictionary)
            start, end = end, end + len(piece.dictionary)
        codes.append(_codes(piece, start, name, checked=declared))
    values = pa.concat_arrays(dictionaries or [pa.array([], rows.type.value_type)])
    if values.type == pa.string_view():  # whose nulls Arrow's hashing overlooks
        values = values.cast(pa.large_string())
    levels = values.dictionary_encode()
    joined = codes[1] if len(pieces) == 1 else np.concatenate(codes)
    if len(levels.dictionary) < len(levels):
        joined = np.append(_to_numpy(levels.indices.fill_null(-1)), np.int32(-1))[joined]
    return Coded(joined, _to_numpy(levels.dictionary), rows.type.ordered, not declared)


def _codes(piece: Any, start: int, name: str, checked: bool) -> np.ndarray:
    """Kernels check no bounds, and Arrow does not check these when it reads them."""
    indices, gaps = piece.indices, piece.indices.null_count
    codes = _to_numpy(indices.fill_null(0) if gaps else indices)
    size = len(piece.dictionary)
    if checked and gaps < len(codes) and not 0 <= codes.min() <= codes.max() < size:
        raise ValueError(
            f"Column {name!r} is damaged: it refers to a value that its dictionary lacks. Write "
            "or copy the table again."
        )
    codes = codes.astype(np.int32, copy=False)
    codes = codes + start if start else codes
    return np.where(_to_numpy(indices.is_null()), -1, codes) if gaps else codes


READERS: dict[nw.Implementation, ColumnReader] = {
    nw.Implementation.PANDAS: pandas_column,
    nw.Implementation.POLARS: polars_column,
    nw.Implementation.PYARROW: arrow_column,
}


def _unsupported(name: str, dtype: object) -> TypeError:
    return TypeError(
        f"Column {name!r} has the type {dtype}, which is not a number, boolean, date, duration, "
        "text or category. Convert it to one of those, or leave it out of the features."
    )
