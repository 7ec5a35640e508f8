"""What Parquet and Arrow files share: typed columns, in groups of rows."""

from __future__ import annotations

import contextlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pyarrow as pa

from fastlin.sources.chunk import Chunk
from fastlin.sources.files.location import Location
from fastlin.sources.files.table_file import Plan, TableFile, Task
from fastlin.sources.memory.batches import resized, usual_rows
from fastlin.sources.memory.columns import arrow_column, is_arrow_text
from fastlin.sources.memory.frames import arrow_header


class ColumnarFile(TableFile):
    def __init__(self, location: Location) -> None:
        super().__init__(location)
        with self.reporting():
            self.schema = self._read_schema()
        self.header = arrow_header(self.schema, self.origin)
        kinds = zip(self.header.names, self.schema.types, strict=True)
        self.text = {name for name, kind in kinds if is_arrow_text(kind)}

    @abstractmethod
    def _read_schema(self) -> pa.Schema: ...

    @abstractmethod
    def group_sizes(self) -> list[int]:
        """The number of rows in each of the groups, which can be read apart."""

    @abstractmethod
    def _batches(
        self, names: list[str], plan: Plan, groups: range | None
    ) -> Iterator[pa.RecordBatch]:
        """These columns, safe to compute with."""

    def reader_of_likes(self, plan: Plan, most_rows: int) -> Callable[[Location], pa.Table | None]:
        """Reads the used columns of another small file of this format, or gives None."""
        names = plan.stored(self)

        def read(location: Location) -> pa.Table | None:
            with contextlib.suppress(ValueError):
                file = type(self)(location)
                if file.header.names == self.header.names and 0 < file.count_rows() <= most_rows:
                    return pa.Table.from_batches(list(file._batches(names, plan, None)))
            return None

        return read

    def count_rows(self) -> int:
        return sum(self.group_sizes())

    def tables(self, plan: Plan, groups: range | None = None) -> Iterator[pa.Table]:
        # Even if folders give every used column, a stored one must tell the number of rows.
        names = plan.stored(self) or list(self.header.names[:1])
        with self.reporting():
            yield from resized(self._batches(names, plan, groups), usual_rows(plan.selection))

    def tasks(self, plan: Plan, groups: range | None = None) -> Iterator[Task]:
        start = sum(self.group_sizes()[: groups.start]) if groups else 0
        for table in self.tables(plan, groups):
            yield partial(self.chunks, table, plan, [(self.location, len(table))], start)
            start += len(table)

    def chunks(
        self, table: pa.Table, plan: Plan, runs: Sequence[tuple[Location, int]], first_row: int = 0
    ) -> list[Chunk]:
        selection, used = plan.selection, set(plan.selection.used)
        stored = dict(zip(table.column_names, table.columns, strict=True))
        try:
            with self.reporting():
                columns = {
                    name: arrow_column(values, name, selection.keeps_values(name))
                    for name, values in stored.items()
                    if name in used
                }
                return [plan.chunk(columns, runs, first_row, text=self.text & used)]
        except (ValueError, TypeError) as error:
            if self.origin not in str(error):
                files = self.origin if len(runs) == 1 else f"{self.origin} to {runs[-1][0].origin}"
                error.args = (f"In {files}: {error}",)
            raise

    def reporting(self) -> contextlib.AbstractContextManager[None]:
        return self.location.reporting(pa.ArrowException, OSError, UnicodeError)
