"""Parquet and Arrow files. pyarrow decodes Parquet page by page, where polars loads row groups."""

from __future__ import annotations

import mmap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fastlin.chunk import Chunk
from fastlin.sources.cells import Kind
from fastlin.sources.columns import arrow_column
from fastlin.sources.frames import rows_per_chunk
from fastlin.sources.paths import unreadable
from fastlin.sources.polars_file import PolarsFile
from fastlin.sources.selection import Header, Selection
from fastlin.sources.table_file import TableFile, Task

_BUFFER_BYTES = 4 << 10  # for each column; without a buffer, a row group is read whole
_TEXT = (pa.string(), pa.large_string(), pa.string_view())


def open_columnar(path: Path, parquet: bool) -> TableFile:
    try:
        return ColumnarFile(path, parquet)
    except ValueError as error:
        if not isinstance(error.__cause__, pa.ArrowNotImplementedError):
            raise
    return PolarsFile(path, parquet)


class ColumnarFile(TableFile):
    """A file of groups of rows: Parquet's row groups, or Arrow's record batches."""

    n_rows: int

    def __init__(self, path: Path, parquet: bool) -> None:
        super().__init__(path)
        self.parquet = parquet
        with self._errors():
            if parquet:
                with pq.ParquetFile(self.path) as file:
                    schema, footer = file.schema_arrow, file.metadata
                sizes = [footer.row_group(k).num_rows for k in range(footer.num_row_groups)]
            else:
                with pa.ipc.open_file(pa.memory_map(str(self.path))) as file:
                    schema, groups = file.schema, range(file.num_record_batches)
                    self._compressed = bool(groups) and _is_copy(file.get_batch(0))
                # Only a batch tells its length, and one column of it is enough.
                sizes = list(map(len, self._arrow_batches(groups, [0][: len(schema)])))
        self._edges = [0, *accumulate(sizes)]
        self._text = {field.name for field in schema if field.type in _TEXT}
        index = frozenset(name for name in schema.names if name.startswith("__index_level_"))
        self.header = Header(tuple(schema.names), self.origin, row_labels=index)
        self.n_rows = self._edges[-1]

    def tasks(self, selection: Selection, kinds: Mapping[str, Kind]) -> Iterator[Task]:
        # pyarrow rounds its buffers up to a power of two.
        usual = 1 << rows_per_chunk(len(selection.used)).bit_length() - 1
        if selection.extras:  # their text can take far more than eight bytes a cell
            usual = min(usual, 1 << 16)
        if not (spans := list(self._spans(usual // 2))):
            return
        start, stop = spans[0][0], spans[-1][1]
        groups = [k for k, edge in enumerate(self._edges[:-1]) if start <= edge < stop]
        if self.parquet:
            n_stored = self._edges[groups[-1] + 1] - start
            batches = self._parquet_batches(groups, selection, min(usual, n_stored))
        else:
            positions = sorted(map(self.header.names.index, selection.used))
            batches = self._arrow_batches(groups, positions, usual)
        with self._errors():
            for table in _joined(batches, usual // 2):
                yield partial(self._convert, table[: stop - start], selection, start)
                if (start := start + len(table)) >= stop:
                    return

    def _spans(self, least: int) -> Iterator[tuple[int, int]]:
        """Runs of whole groups, which can be read apart, with over `least` rows."""
        start = 0
        for stop in self._edges:
            if stop - start > least or start < stop == self.n_rows:
                yield start, stop
                start = stop

    def _parquet_batches(
        self, groups: Sequence[int], selection: Selection, most_rows: int
    ) -> Iterator[pa.RecordBatch]:
        # Text arrives as codes, except for identifiers, whose dictionary would grow with the rows.
        coded = self._text.intersection(selection.features + selection.labels)
        with pq.ParquetFile(
            self.path, read_dictionary=coded, buffer_size=_BUFFER_BYTES, pre_buffer=False
        ) as file:
            yield from file.iter_batches(most_rows, groups, selection.used)

    def _arrow_batches(
        self, groups: Sequence[int], positions: list[int], most_rows: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Views of the file itself, unless it is compressed."""
        with self.path.open("rb") as stream:
            mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        # Choosing fields spares decompressing the others, but costs a copy of the whole batch.
        options = pa.ipc.IpcReadOptions(included_fields=positions if self._compressed else None)
        file = pa.ipc.open_file(pa.py_buffer(mapped), options=options)
        for batch in map(file.get_batch, groups):
            batch = batch if self._compressed else batch.select(positions)
            step = most_rows or len(batch) or 1
            for first in range(0, len(batch) or 1, step):
                yield batch[first : first + step]
                if hasattr(mmap, "MADV_DONTNEED"):  # pages leave memory, and return if touched
                    mapped.madvise(mmap.MADV_DONTNEED)

    def _convert(self, table: pa.Table, selection: Selection, first_row: int) -> Chunk:
        with self._errors():
            table.validate(full=not self.parquet)  # nothing has checked a mapped file's offsets
            return self._chunk(table, arrow_column, selection, first_row)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise unreadable(self.path, error) from error


def _is_copy(batch: pa.RecordBatch) -> bool:
    """Whether a batch had to be decompressed: views of a mapped file are read-only."""
    return any(
        buffer.is_mutable for column in batch.columns for buffer in column.buffers() if buffer
    )


def _joined(batches: Iterable[pa.RecordBatch], least: int) -> Iterator[pa.Table]:
    """Small batches put together, since every chunk has a fixed cost."""
    held, n_rows = [], 0
    for batch in batches:
        held.append(batch)
        if (n_rows := n_rows + len(batch)) > least:
            yield pa.Table.from_batches(held)
            held, n_rows = [], 0
    if n_rows:
        yield pa.Table.from_batches(held)
