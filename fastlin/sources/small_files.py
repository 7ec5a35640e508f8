"""Many small files, joined into chunks that repay their fixed cost."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from fastlin.chunk import Chunk
from fastlin.sources.batches import usual_rows
from fastlin.sources.columnar import ColumnarFile
from fastlin.sources.formats import SMALL_FILE_BYTES
from fastlin.sources.location import Location
from fastlin.sources.table_file import Plan, TableFile

_BATCH_BYTES = 8 << 20
_MOST_FILES = 64


def in_batches(locations: Sequence[Location]) -> Iterator[list[Location]]:
    """Neighbouring small files together, and each other one alone."""
    batch: list[Location] = []
    size = 0
    for location in locations:
        weight = location.size if location.size <= SMALL_FILE_BYTES else _BATCH_BYTES
        weight = max(weight, _BATCH_BYTES // _MOST_FILES)
        if batch and size + weight > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(location)
        size += weight
    if batch:
        yield batch


def read_together(files: Iterable[TableFile], plan: Plan) -> Iterator[Chunk]:
    """Chunks are decoded as they are asked for, since a small file may unpack to many rows."""
    held: list[tuple[ColumnarFile, pa.Table]] = []
    n_held, usual = 0, usual_rows(plan.selection)

    def joined() -> Iterator[Chunk]:
        nonlocal n_held
        if held:
            runs = [(file.location, len(table)) for file, table in held]
            table = pa.concat_tables([table for _, table in held])
            yield from held[0][0].chunks(table, plan, runs)
        held.clear()
        n_held = 0

    for file in files:
        if isinstance(file, ColumnarFile) and file.count_rows() <= usual // 2:
            for table in file.tables(plan):
                if held and (n_held + len(table) > usual or not _are_alike(held[0], file, table)):
                    yield from joined()
                held.append((file, table))
                n_held += len(table)
        elif file.header.names:
            yield from joined()
            for task in file.tasks(plan):
                yield from task()
    yield from joined()


def _are_alike(first: tuple[ColumnarFile, pa.Table], file: ColumnarFile, table: pa.Table) -> bool:
    return file.text == first[0].text and table.schema.equals(first[1].schema)
