"""Many small files, joined into chunks that repay their fixed cost."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

import pyarrow as pa

from fastlin.sources.chunk import Chunk
from fastlin.sources.files.columnar import ColumnarFile
from fastlin.sources.files.formats import SMALL_FILE_BYTES
from fastlin.sources.files.location import Location
from fastlin.sources.files.table_file import Plan, TableFile
from fastlin.sources.memory.batches import usual_rows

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


def read_together(
    locations: Sequence[Location], open_file: Callable[[Location], TableFile], plan: Plan
) -> Iterator[Chunk]:
    """Chunks are decoded as they are asked for, since a small file may unpack to many rows."""
    most_rows, n_done, reach = usual_rows(plan.selection) // 2, 0, len(locations)
    while n_done < len(locations):
        file = open_file(locations[n_done])
        if isinstance(file, ColumnarFile) and 0 < file.count_rows() <= most_rows:
            others = locations[n_done + 1 : n_done + reach]
            chunk, n_files = _joined(file, others, plan, most_rows)
            n_done, reach = n_done + n_files, 4 * n_files  # files that differ are read twice
            yield chunk
            continue
        n_done += 1
        if file.header.names:
            yield from (chunk for task in file.tasks(plan) for chunk in task())


def _joined(
    first: ColumnarFile, others: Sequence[Location], plan: Plan, most_rows: int
) -> tuple[Chunk, int]:
    """The rows of a file and of the next ones that are like it, and how many files those are."""
    tables, read = [pa.concat_tables(first.tables(plan))], first.reader_of_likes(plan, most_rows)
    folders, n_rows = set(plan.folders.names_for(first.location)), len(tables[0])
    for location in others:
        if n_rows > 3 * most_rows // 2 or folders != set(plan.folders.names_for(location)):
            break
        if (table := read(location)) is None:
            break
        tables.append(table)
        n_rows += table.num_rows
    try:
        table = pa.concat_tables(tables)  # which compares their columns without holding the GIL
    except pa.ArrowInvalid:
        tables = list(takewhile(lambda own: own.schema.equals(tables[0].schema), tables))
        table = pa.concat_tables(tables)
    if not any(map(pa.types.is_dictionary, table.schema.types)):  # whose codes could overflow
        table = table.combine_chunks()
    runs = list(zip([first.location, *others], map(len, tables), strict=False))
    return first.chunks(table, plan, runs)[0], len(tables)
