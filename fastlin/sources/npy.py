"""NumPy's .npy files, mapped into memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from fastlin.chunk import Chunk, Part, is_plain
from fastlin.sources.cells import Kind
from fastlin.sources.columns import numpy_column
from fastlin.sources.frames import rows_per_chunk
from fastlin.sources.paths import unreadable
from fastlin.sources.selection import Header, Selection
from fastlin.sources.table_file import TableFile, Task


class NpyFile(TableFile):
    n_rows: int

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        table = self._map()
        fields = table.dtype.names
        if table.ndim != (1 if fields else 2) or any(table[f].ndim > 1 for f in fields or ()):
            raise ValueError(
                f"{path} holds an array of shape {table.shape}, which is not a table. Save one "
                "with a row for each observation and a single value in each cell."
            )
        names = fields or tuple(map(str, range(table.shape[1])))
        self.header, self.n_rows = Header(names, self.origin, named=bool(fields)), len(table)

    def tasks(self, selection: Selection, kinds: Mapping[str, Kind]) -> Iterator[Task]:
        step = rows_per_chunk(len(self.header.names))  # unused columns share the mapped pages
        for start in range(0, self.n_rows, step):
            yield partial(self._view_chunk, slice(start, start + step), selection)

    def _map(self) -> np.ndarray:
        try:
            return np.asarray(np.load(self.path, mmap_mode="r"))
        except (ValueError, OSError, EOFError) as error:
            raise unreadable(self.path, error) from error

    def _view_chunk(self, rows: slice, selection: Selection) -> Chunk:
        # A mapping of its own lets each chunk's pages leave memory when the chunk does.
        table = self._map()[rows]
        parts: list[Part] | None = None
        if not self.header.named and is_plain(table):
            positions = enumerate(map(int, selection.features))
            runs = [list(run) for _, run in groupby(positions, lambda pair: pair[1] - pair[0])]
            parts = [table[:, run[0][1] : run[-1][1] + 1] for run in runs]
        columns = {}
        for name in selection.used:
            values = table[name] if self.header.named else table[:, int(name)]
            columns[name] = numpy_column(values, name, selection.keeps_values(name))[:]
        return selection.chunk(len(table), columns, self.origin, rows.start, parts)
