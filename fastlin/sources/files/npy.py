"""NumPy's .npy files.

They are read, not mapped: touching a mapped file that has since been rewritten kills the process.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import IO

import numpy as np
import pyarrow as pa

from fastlin.sources.chunk import Chunk, Part, is_plain, numbering
from fastlin.sources.files.location import Location
from fastlin.sources.files.table_file import Plan, TableFile, Task
from fastlin.sources.header import Header
from fastlin.sources.memory.columns import numpy_column
from fastlin.sources.memory.frames import rows_per_chunk

_LONGEST_HEADER = 16 << 20  # bytes. NumPy's own limit allows only a few hundred named columns.


class NpyFile(TableFile):
    def __init__(self, location: Location) -> None:
        super().__init__(location)
        with location.reporting(ValueError, OSError, EOFError):
            table = np.load(location.path, mmap_mode="r", max_header_size=_LONGEST_HEADER)
        self._dtype, self._shape, self._offset = table.dtype, table.shape, table.offset
        self._by_columns, fields = not table.flags.c_contiguous, table.dtype.names
        if table.ndim != (1 if fields else 2):
            raise ValueError(
                f"{self.origin} holds an array of shape {table.shape}, which is not a table. Save "
                "one with a row for each observation and a single value in each cell."
            )
        self.header = Header(fields or numbering(table.shape[1]), self.origin, named=bool(fields))

    def count_rows(self) -> int:
        return self._shape[0]

    def tasks(self, plan: Plan) -> Iterator[Task]:
        row_bytes = self._dtype.itemsize * (self._shape[1] if self._shape[1:] else 1)
        step, names = rows_per_chunk(max(len(self.header.names), row_bytes // 8)), plan.stored(self)
        for name in names if self.header.named else ():
            if self._dtype[name].ndim:
                raise ValueError(
                    f"Column {name!r} of {self.origin} holds an array in each cell. Leave it out "
                    "of the features, or save its entries as columns."
                )
        with self.location.open() as stream:
            for start in range(0, self._shape[0], step):
                table = self._read(stream, start, min(step, self._shape[0] - start), names)
                yield partial(self._chunks, table, names, plan, start)

    def _read(self, stream: IO[bytes], start: int, n_rows: int, names: list[str]) -> np.ndarray:
        def fill(values: np.ndarray, first_item: int) -> None:
            stream.seek(self._offset + first_item * self._dtype.itemsize)
            if stream.readinto(values.reshape(-1).view(np.uint8)) < values.nbytes:  # type: ignore[attr-defined]
                raise EOFError("it ends early")

        width = self._shape[1] if self._shape[1:] else 1
        # Arrow's allocator reuses memory, where fresh pages would cost more than the copy.
        memory = pa.allocate_buffer(n_rows * width * self._dtype.itemsize)
        order = "F" if self._by_columns else "C"
        table = np.frombuffer(memory, self._dtype).reshape((n_rows, *self._shape[1:]), order=order)  # type: ignore[call-overload]
        if self._by_columns:
            for j in map(int, names):
                fill(table[:, j], j * self._shape[0] + start)
        else:
            fill(table, start * width)
        return table

    def _chunks(self, table: np.ndarray, names: list[str], plan: Plan, start: int) -> list[Chunk]:
        selection, named = plan.selection, self.header.named
        parts: list[Part] | None = None
        if not named and is_plain(table) and not selection.marks:
            positions = enumerate(map(int, selection.features))
            runs = [list(run) for _, run in groupby(positions, lambda pair: pair[1] - pair[0])]
            parts = [table[:, run[0][1] : run[-1][1] + 1] for run in runs]
        columns = {
            name: numpy_column(
                table[name] if named else table[:, int(name)], name, selection.keeps_values(name)
            )
            for name in names
        }
        return [plan.chunk(columns, [(self.location, len(table))], start, parts=parts)]
