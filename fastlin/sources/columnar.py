"""Parquet and Arrow files, read slice by slice: polars's own batches take unbounded memory."""

from __future__ import annotations

import os
import struct
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import polars as pl

from fastlin.chunk import Chunk
from fastlin.sources.cells import Kind
from fastlin.sources.frames import rows_per_chunk
from fastlin.sources.paths import unreadable
from fastlin.sources.row_groups import row_group_sizes
from fastlin.sources.selection import Header, Selection
from fastlin.sources.table_file import TableFile, Task, claim_polars


class ColumnarFile(TableFile):
    n_rows: int

    def __init__(self, path: Path, parquet: bool) -> None:
        super().__init__(path)
        self.parquet = parquet
        with self._scan() as table:
            names = tuple(table.collect_schema())
            self.n_rows = table.select(pl.len()).collect().item()
        index = frozenset(name for name in names if name.startswith("__index_level_"))
        self.header = Header(names, self.origin, row_labels=index)

    def tasks(self, selection: Selection, kinds: Mapping[str, Kind]) -> Iterator[Task]:
        with self._scan() as table:
            table = table.select(pl.selectors.by_name(selection.used))
            table.collect_schema()  # reads the footer once for all slices
        usual, one_at_a_time = rows_per_chunk(len(selection.used)), threading.Lock()

        def decode_chunk(start: int, stop: int, large: bool) -> Chunk:
            # Even a slice of a row group brings all the group's stored bytes into memory.
            with self._errors(), one_at_a_time if large else nullcontext():
                frame = table.slice(start, stop - start).collect()
            return self._chunk(frame, selection, start)

        for start, stop in self._spans(usual // 2):
            n_pieces = -(-(stop - start) // (2 * usual))
            # polars decodes an Arrow batch whole, so splitting one would save nothing.
            step = -(-(stop - start) // n_pieces) if self.parquet else stop - start
            for first in range(start, stop, step):
                yield partial(decode_chunk, first, min(first + step, stop), n_pieces > 1)

    def _spans(self, least: int) -> Iterator[tuple[int, int]]:
        """Runs of whole row groups, so that none is decoded twice, with over `least` rows."""
        start = stop = 0
        for size in row_group_sizes(self._footer(8)) if self.parquet else self._batch_sizes():
            stop += size
            if stop - start > least:
                yield start, stop
                start = stop
        if start < self.n_rows:
            yield start, self.n_rows

    def _batch_sizes(self) -> list[int]:
        """An Arrow file's rows, shared evenly among the record batches that its footer lists."""
        footer = self._footer(10)

        def integer(code: str, at: int) -> int:
            return struct.unpack_from("<" + code, footer, at)[0]

        table = integer("I", 0)  # a FlatBuffers table whose fourth field is the list
        field = table + integer("H", table - integer("i", table) + 10)
        n_batches = integer("I", field + integer("I", field))
        return [self.n_rows // n_batches for _ in range(n_batches)]

    def _footer(self, tail: int) -> bytes:
        """Both formats end with a footer and a `tail` that begins with its length."""
        with self._errors(), self.path.open("rb") as file:
            file.seek(-tail, os.SEEK_END)
            length = int.from_bytes(file.read(4), "little")
            file.seek(-tail - length, os.SEEK_END)
            return file.read(length)

    @contextmanager
    def _scan(self) -> Iterator[pl.LazyFrame]:
        claim_polars()
        with self._errors():
            yield (pl.scan_parquet if self.parquet else pl.scan_ipc)(self.path, glob=False)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise unreadable(self.path, error) from error
