"""Parquet files. pyarrow decodes them page by page, where polars loads whole row groups."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fastlin.sources.files.columnar import ColumnarFile
from fastlin.sources.files.location import Location
from fastlin.sources.files.table_file import Plan
from fastlin.sources.memory.batches import usual_rows

_BUFFER_BYTES = 4 << 10  # for each column; without a buffer, a row group is read whole
_OPTIONS = {
    "pre_buffer": False,
    "coerce_int96_timestamp_unit": "us",  # in nanoseconds, Spark's year 9999 would wrap round
    "page_checksum_verification": True,
}


class ParquetFile(ColumnarFile):
    def __init__(self, location: Location, contents: bytes | None = None) -> None:
        """Give the `contents` of a small file, to spare opening it again."""
        self._contents = contents
        super().__init__(location)

    def _open(self, **options: Any) -> pq.ParquetReader:
        reader = pq.ParquetReader()
        if self._contents is None:
            reader.open(
                pa.OSFile(self.location.path), buffer_size=_BUFFER_BYTES, **_OPTIONS, **options
            )
        else:
            reader.open(pa.py_buffer(self._contents), **_OPTIONS, **options)
        return reader

    def _read_schema(self) -> pa.Schema:
        reader = self._open()
        self._footer, self._reader = reader.metadata, reader if self._contents else None
        return reader.schema_arrow

    def group_sizes(self) -> list[int]:
        return [self._footer.row_group(k).num_rows for k in range(self._footer.num_row_groups)]

    def count_rows(self) -> int:
        return self._footer.num_rows

    def _batches(
        self, names: list[str], plan: Plan, groups: range | None
    ) -> Iterator[pa.RecordBatch]:
        groups = range(self._footer.num_row_groups) if groups is None else groups
        if not (n_rows := self.count_rows()):
            return
        reader, self._reader = self._reader or self._open(metadata=self._footer), None
        leaves, coded = self._leaves(reader, names, plan)
        if coded:
            reader = self._open(metadata=self._footer, read_dictionary=coded)
        size = min(usual_rows(plan.selection), n_rows)
        # Small files are decoded side by side, so threads for their columns would only cost time.
        yield from reader.iter_batches(size, groups, leaves, self._contents is None)

    def reader_of_likes(self, plan: Plan, most_rows: int) -> Callable[[Location], pa.Table | None]:
        """Reads the columns at the places that they have here, which spares studying each file.

        It gives None for a file that is long, or that turns out to need a closer look.
        """
        reader = self._open()  # opening it again frees the last footer without holding the GIL
        leaves, coded = self._leaves(reader, plan.stored(self), plan)
        n_columns = self._footer.num_columns

        def read(location: Location) -> pa.Table | None:
            with contextlib.suppress(pa.ArrowException, OSError, UnicodeError):
                contents = pa.BufferReader(location.contents())
                reader.open(contents, read_dictionary=coded or None, **_OPTIONS)
                if (
                    footer := reader.metadata
                ).num_columns == n_columns and footer.num_rows <= most_rows:
                    return reader.read_all(None if len(leaves) == n_columns else leaves, False)
            return None

        return read

    def _leaves(
        self, reader: pq.ParquetReader, names: list[str], plan: Plan
    ) -> tuple[list[int], list[int]]:
        """The positions of these columns, and of those among them to be read as codes."""
        wanted = set(names)
        leaves = {j: path[0] for j, path in enumerate(reader.column_paths) if path[0] in wanted}
        # An identifier's dictionary would grow with the rows.
        repeating = self.text.intersection(plan.selection.features + plan.selection.labels)
        coded = [j for j, name in leaves.items() if name in repeating and self._has_dictionary(j)]
        return list(leaves), coded

    def _has_dictionary(self, leaf: int) -> bool:
        """Arrow cannot give codes for text in a delta encoding."""
        groups = map(self._footer.row_group, range(self._footer.num_row_groups))
        return not any("DELTA" in own for group in groups for own in group.column(leaf).encodings)
