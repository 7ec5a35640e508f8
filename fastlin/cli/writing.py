"""Tables of results, written piece by piece as CSV or Parquet."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa

from fastlin.sources.files.paths import PACKED_SUFFIXES, TABLE_SUFFIXES
from fastlin.storage.atomic import replacing

_PARQUET = (".parquet", ".pq")
_NOT_WRITTEN = {*PACKED_SUFFIXES, *TABLE_SUFFIXES, ".xlsx", ".xls", ".npz"} - {
    ".csv",
    ".tsv",
    *_PARQUET,
}
_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^[-+]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?$"


def write_table(pieces: Iterator[pa.Table], path: str | None) -> None:
    """There must be at least one piece. Without a path, CSV goes to standard output."""
    if path is None:
        return _write_text(pieces, sys.stdout.buffer, ",")
    suffix = Path(path).suffix.lower()
    if suffix in _NOT_WRITTEN:
        raise ValueError(f"Cannot write a {suffix} file. End --output in .csv, .tsv or .parquet.")
    with replacing(path) as stream:
        if suffix in _PARQUET:
            _write_parquet(pieces, stream)
        else:
            _write_text(pieces, stream, "\t" if suffix == ".tsv" else ",")


def _write_text(pieces: Iterator[pa.Table], stream: IO[bytes], separator: str) -> None:
    import polars as pl  # Arrow's writer would put every text in quotes

    # An apostrophe keeps a spreadsheet from running a cell as a formula.
    cells = pl.col(pl.String)
    is_safe = ~cells.str.contains(_FORMULA) | cells.str.contains(_NUMBER)
    as_text = pl.when(is_safe).then(cells).otherwise("'" + cells)

    def write(table: pl.DataFrame) -> None:
        durations = pl.selectors.duration().dt.to_string()
        text = table.with_columns(as_text, durations).write_csv(
            include_header=False,
            separator=separator,
            null_value='""' if table.width == 1 else "",  # readers skip a blank line
        )
        stream.write(text.encode())

    for index, piece in enumerate(pieces):
        if index == 0:
            write(pl.DataFrame([piece.column_names], orient="row"))
        write(pl.DataFrame(piece.rename_columns(list(map(str, range(piece.num_columns))))))


def _write_parquet(pieces: Iterator[pa.Table], stream: IO[bytes]) -> None:
    import pyarrow.parquet as pq

    first = next(pieces)
    with pq.ParquetWriter(stream, first.schema) as writer:
        for piece in itertools.chain([first], pieces):
            columns = map(_as_field, piece.columns, first.schema)
            writer.write_table(pa.table(list(columns), schema=first.schema))


def _as_field(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), field.type)])
    if field.type not in (column.type, pa.string()):
        raise ValueError(
            f"Column {field.name!r} is {field.type} in some rows and {column.type} in others, but "
            "Parquet needs one type. Write CSV, or one file at a time."
        )
    return column.cast(field.type)
