"""Tables of results, written piece by piece as CSV or Parquet."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import polars as pl

from fastlin.sources.paths import OPENERS, TABLE_SUFFIXES
from fastlin.storage.atomic import replacing

_PARQUET = (".parquet", ".pq")
_NOT_WRITTEN = {*OPENERS, *TABLE_SUFFIXES, ".xlsx", ".xls", ".npz"} - {".csv", ".tsv", *_PARQUET}
_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^[-+]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?$"


def write_table(pieces: Iterable[pl.DataFrame], path: str | None) -> None:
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


def _write_text(pieces: Iterable[pl.DataFrame], stream: IO[bytes], separator: str) -> None:
    def write(table: pl.DataFrame) -> None:
        text = table.with_columns(_as_text(pl.col(pl.String))).write_csv(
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


def _write_parquet(pieces: Iterable[pl.DataFrame], stream: IO[bytes]) -> None:
    """polars cannot append to a Parquet file, so the pieces wait on disk."""
    with tempfile.TemporaryDirectory(prefix="fastlin-") as folder:
        tables = []
        try:
            for index, piece in enumerate(pieces):
                piece.write_parquet(path := Path(folder, str(index)), compression="lz4")
                tables.append(pl.scan_parquet(path, glob=False))
            pl.concat(tables, how="vertical_relaxed").sink_parquet(stream)
        except pl.exceptions.PolarsError as error:  # how it reports a full disk
            raise OSError(str(error).partition("\n")[0]) from error
