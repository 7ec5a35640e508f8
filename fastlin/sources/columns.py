"""One column of NumPy, pandas, polars or Arrow as numbers or codes, without a copy if possible.

Each library is called directly: a wrapper per column would cost more than a small fit does.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np

from fastlin.chunk import Coded, Part, is_plain
from fastlin.sources.conversions import object_column, seconds
from fastlin.sources.selection import as_coded


@dataclass(frozen=True, slots=True)
class Deferred:
    """A column that needs converting, which happens for one slice of rows at a time."""

    values: Any
    convert: Callable[[Any], Part]

    def __getitem__(self, rows: slice) -> Part:
        return self.convert(self.values[rows])


Column = np.ndarray | Coded | Deferred
Reader = Callable[[Any, str, bool], Column]  # of values, their name, and whether they are labels


def series_part(series: Any, labels: bool) -> Part:
    """A whole Series. With `labels`, its values are kept as given rather than made numbers."""
    wrapped = nw.from_native(series, series_only=True)
    read = READERS.get(wrapped.implementation)
    name = wrapped.name or "y"
    column = read(series, name, labels) if read else arrow_column(wrapped.to_arrow(), name, labels)
    return column[:]


def numpy_column(values: np.ndarray, name: str, labels: bool) -> Column:
    kind = values.dtype.kind
    if is_plain(values):
        return values
    if kind in "biuf":
        dtype = np.dtype(float) if kind == "f" else values.dtype.newbyteorder("=")
        return Deferred(values, lambda rows: rows.astype(dtype))
    if kind in "mM":
        return Deferred(values, as_coded if labels else seconds)
    if kind in "SU":
        return Deferred(values, lambda rows: as_coded(rows.astype(str)))
    raise _unsupported(name, values.dtype)


def pandas_column(series: Any, name: str, labels: bool) -> Column:
    import pandas as pd

    def factorise(values: Any) -> Coded:
        codes, levels = pd.factorize(values)
        return Coded(codes, np.asarray(levels))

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
        )
    if content in ("timedelta", "timedelta64"):
        return Deferred(values, lambda rows: seconds(np.asarray(pd.to_timedelta(rows))))
    if dtype.kind in "biuf":
        return Deferred(values, lambda rows: rows.to_numpy(dtype=float, na_value=np.nan))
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
    return Deferred(series, through_arrow)


def arrow_column(array: Any, name: str, labels: bool) -> Column:
    import pyarrow as pa

    def joined(rows: Any) -> Any:
        if not isinstance(rows, pa.ChunkedArray):
            return rows
        return rows.chunk(0) if rows.num_chunks == 1 else rows.combine_chunks()

    def to_numpy(rows: Any) -> np.ndarray:
        return joined(rows).to_numpy(zero_copy_only=False)

    def factorise(rows: Any) -> Coded:
        rows = joined(rows.dictionary_encode())
        levels = rows.dictionary.dictionary_encode()  # a dictionary may hold repeats and nulls
        codes = rows.indices
        if len(levels.dictionary) < len(levels):
            codes = levels.indices.take(codes)
        if codes.null_count:
            codes = codes.cast(pa.int32()).fill_null(-1)
        return Coded(to_numpy(codes), to_numpy(levels.dictionary), rows.type.ordered)

    kind, types = array.type, pa.types
    numeric = types.is_integer(kind) or types.is_floating(kind)
    if numeric and not array.null_count and getattr(array, "num_chunks", 1) == 1:
        return numpy_column(to_numpy(array), name, labels)
    if types.is_floating(kind) or ((numeric or types.is_boolean(kind)) and not array.null_count):
        return Deferred(array, lambda rows: numpy_column(to_numpy(rows), name, labels)[:])
    text = kind in (pa.string(), pa.large_string(), pa.string_view()) or types.is_dictionary(kind)
    if text or (labels and not types.is_nested(kind)):
        return Deferred(array, factorise)
    if types.is_date(kind) or types.is_timestamp(kind) or types.is_duration(kind):
        return Deferred(array, lambda rows: seconds(to_numpy(rows)))
    if numeric or types.is_boolean(kind) or types.is_decimal(kind) or types.is_null(kind):
        return Deferred(array, lambda rows: to_numpy(rows.cast(pa.float64(), safe=False)))
    raise _unsupported(name, kind)


READERS: dict[nw.Implementation, Reader] = {
    nw.Implementation.PANDAS: pandas_column,
    nw.Implementation.POLARS: polars_column,
    nw.Implementation.PYARROW: arrow_column,
}


def _unsupported(name: str, dtype: object) -> TypeError:
    return TypeError(
        f"Column {name!r} has the type {dtype}, which is not a number, boolean, date, duration, "
        "text or category. Convert it to one of those, or leave it out of the features."
    )
