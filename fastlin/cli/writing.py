"""Tables of results, written piece by piece as CSV or Parquet."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import polars as pl

from fastlin.sources.paths import OPENERS, TABLE_SUFFIXES
from fastlin.storage.atomic import replacing

_PARQUET = (".parquet", ".pq")
_NOT_WRITTEN = {*OPENERS, *TABLE_SUFFIXES, ".xlsx", ".xls", ".npz"} - {".csv", ".tsv", *_PARQUET}
_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^[-+]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?$"


def write_table(pieces: Iterator[pl.DataFrame], path: str | None) -> None:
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


def _write_text(pieces: Iterator[pl.DataFrame], stream: IO[bytes], separator: str) -> None:
    def write(table: pl.DataFrame) -> None:
        durations = pl.selectors.duration().dt.to_string()
        text = table.with_columns(_as_text(pl.col(pl.String)), durations).write_csv(
            include_header=False,
            separator=separator,
            null_value='""' if table.width == 1 else "",  # readers skip a blank line
        )
        stream.write(text.encode())

    for index, piece in enumerate(pieces):
        if index == 0:
            write(pl.DataFrame([piece.columns], orient="row"))
        write(piece.rename({name: str(k) for k, name in enumerate(piece.columns)}))


def _as_text(cells: pl.Expr) -> pl.Expr:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    is_safe = ~cells.str.contains(_FORMULA) | cells.str.contains(_NUMBER)
    return pl.when(is_safe).then(cells).otherwise("'" + cells)


def _write_parquet(pieces: Iterator[pl.DataFrame], stream: IO[bytes]) -> None:
    import pyarrow.parquet as pq

    first = next(pieces)
    with pq.ParquetWriter(stream, first.to_arrow().schema) as writer:
        for piece in itertools.chain([first], pieces):
            for name, dtype in first.schema.items():
                if dtype == pl.String or piece[name].null_count() == len(piece):
                    piece = piece.with_columns(piece[name].cast(dtype))
                elif piece.schema[name] != dtype:
                    raise ValueError(
                        f"Column {name!r} is {dtype} in some rows and {piece.schema[name]} in "
                        "others, but Parquet needs one type. Write CSV, or one file at a time."
                    )
            writer.write_table(piece.to_arrow())
