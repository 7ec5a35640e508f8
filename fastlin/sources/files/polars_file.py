"""Parquet and Arrow files that pyarrow refuses whole for one column's type, such as Int128."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import polars as pl

from fastlin.sources.chunk import Chunk
from fastlin.sources.files.location import Location
from fastlin.sources.files.table_file import Plan, TableFile, Task
from fastlin.sources.forks import require_polars
from fastlin.sources.header import Header, saved_indexes
from fastlin.sources.memory.columns import polars_column
from fastlin.sources.memory.frames import rows_per_chunk


class PolarsFile(TableFile):
    """Its memory grows with the size of a row group, which is why pyarrow comes first."""

    def __init__(self, location: Location, parquet: bool) -> None:
        super().__init__(location)
        self.parquet = parquet
        names = tuple(self._read(pl.all(), 0, 0).columns)
        self.header = Header(names, self.origin, True, saved_indexes(names))

    def count_rows(self) -> int:
        return self._read(pl.len()).item()

    def tasks(self, plan: Plan) -> Iterator[Task]:
        step, names = rows_per_chunk(len(plan.selection.used)), plan.stored(self)
        for start in range(0, self.count_rows(), step):
            table = self._read(pl.nth(self.header.positions(names) or [0]), start, step)
            yield partial(self._chunks, table, names, plan, start)

    def _chunks(self, table: pl.DataFrame, names: list[str], plan: Plan, start: int) -> list[Chunk]:
        keeps_values = plan.selection.keeps_values
        columns = {name: polars_column(table[name], name, keeps_values(name)) for name in names}
        return [plan.chunk(columns, [(self.location, len(table))], start)]

    def _read(self, columns: pl.Expr, start: int = 0, n_rows: int | None = None) -> pl.DataFrame:
        require_polars(self.origin)
        with self.location.reporting(pl.exceptions.PolarsError), self.location.open() as stream:
            # polars would take a name for a pattern.
            table = pl.scan_parquet(stream) if self.parquet else pl.scan_ipc(stream)
            return table.select(columns).slice(start, n_rows).collect()
