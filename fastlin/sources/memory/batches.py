"""Arrow's record batches, in sizes that suit a sweep."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import pyarrow as pa

from fastlin.sources.memory.frames import rows_per_chunk
from fastlin.sources.selection import Selection


def usual_rows(selection: Selection) -> int:
    rows = 1 << rows_per_chunk(len(selection.used)).bit_length() - 1  # as Arrow rounds its buffers
    # An identifier's text can take far more than eight bytes a cell.
    return min(rows, 1 << 16) if selection.extras else rows


def resized(batches: Iterable[pa.RecordBatch], usual: int) -> Iterator[pa.Table]:
    """Long batches are cut, and short ones put together, since every chunk has a fixed cost."""
    held, n_rows = [], 0
    for batch in batches:
        for start in range(0, batch.num_rows, usual):
            held.append(batch.slice(start, usual))
            if (n_rows := n_rows + held[-1].num_rows) > usual // 2:
                yield pa.Table.from_batches(held)
                held, n_rows = [], 0
    if n_rows:
        yield pa.Table.from_batches(held)
