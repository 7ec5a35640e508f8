"""Parquet and Arrow files that pyarrow refuses whole for one column's type, such as Int128."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import polars as pl

from fastlin.chunk import Chunk
from fastlin.sources.cells import Kind
from fastlin.sources.columns import polars_column
from fastlin.sources.forks import claim_polars
from fastlin.sources.frames import rows_per_chunk
from fastlin.sources.paths import unreadable
from fastlin.sources.selection import Header, Selection
from fastlin.sources.table_file import TableFile, Task


class PolarsFile(TableFile):
    """Its memory grows with the size of a row group, which is why pyarrow comes first."""

    n_rows: int

    def __init__(self, path: Path, parquet: bool) -> None:
        super().__init__(path)
        self.parquet = parquet
        self.header = Header(tuple(self._read(pl.all(), 0, 0).columns), self.origin)
        self.n_rows = self._read(pl.len()).item()

    def tasks(self, selection: Selection, kinds: Mapping[str, Kind]) -> Iterator[Task]:
        step = rows_per_chunk(len(selection.used))
        for start in range(0, self.n_rows, step):
            yield partial(self._decode_chunk, selection, start, step)

    def _decode_chunk(self, selection: Selection, start: int, n_rows: int) -> Chunk:
        columns = pl.nth([self.header.names.index(name) for name in selection.used])
        return self._chunk(self._read(columns, start, n_rows), polars_column, selection, start)

    def _read(self, columns: pl.Expr, start: int = 0, n_rows: int | None = None) -> pl.DataFrame:
        claim_polars()
        try:
            with self.path.open("rb") as stream:  # polars would take a name for a pattern
                table = pl.scan_parquet(stream) if self.parquet else pl.scan_ipc(stream)
                return table.select(columns).slice(start, n_rows).collect()
        except (pl.exceptions.PolarsError, OSError) as error:
            raise unreadable(self.path, error) from error
