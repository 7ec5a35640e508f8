"""A shortcut for hundreds of small Parquet files of numbers, which polars opens sooner.

It gives up on anything unusual, so that pyarrow alone decides what is an error.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Sequence
from itertools import accumulate, takewhile
from typing import Any

import pyarrow as pa

from fastlin.chunk import Chunk
from fastlin.sources.forks import polars_can_run
from fastlin.sources.location import Location
from fastlin.sources.parquet import ParquetFile
from fastlin.sources.table_file import Plan

WORTH_POLARS = 300  # files, to repay much of importing it
_FEWEST_FILES = 4
# A page header's fourth integer is its checksum, which polars would not verify.
_CHECKSUMMED = re.compile(rb"PAR1(?:\x15[\x80-\xff]*[\x00-\x7f]){4}")
_OFFSET_ZONE = re.compile("tz=[-+]")  # polars panics aloud at +05:30, even in an unused column


def joined_numbers(
    first: ParquetFile, others: Sequence[Location], plan: Plan, most_rows: int
) -> tuple[Chunk, int] | None:
    """The rows of a file and of the next ones, and how many files those are."""
    names = plan.stored(first)
    locations = [first.location, *others][: 2 * most_rows // first.count_rows()]
    if len(names) < len(plan.selection.used):  # the rest take their values from one folder's name
        folder = os.path.dirname(first.origin)
        locations = list(takewhile(lambda own: os.path.dirname(own.origin) == folder, locations))
    if len(locations) < _FEWEST_FILES or not names:
        return None
    if not all(_is_number(first.schema.field(name).type) for name in names):
        return None
    if _OFFSET_ZONE.search(" ".join(map(str, first.schema.types))):
        return None
    if (table := _read(locations, first.header.positions(names), most_rows)) is None:
        return None
    chunk = first.chunks(table, plan, [(first.location, len(table))])[0]
    chunk.files = _Starts(locations)
    return chunk, len(locations)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or kind in (pa.float64(), pa.float32(), pa.bool_())


def _read(locations: list[Location], positions: list[int], most_rows: int) -> pa.Table | None:
    if not polars_can_run():
        return None
    import polars as pl

    try:
        # Given a path, polars would map the file, and crash if it were rewritten meanwhile.
        contents = [location.contents() for location in locations]
        if any(map(_CHECKSUMMED.match, contents)):
            return None
        # A small file may unpack to many rows.
        frame = pl.scan_parquet(contents).select(pl.nth(positions)).head(3 * most_rows).collect()
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return None
    return frame.rechunk().to_arrow() if len(frame) < 3 * most_rows else None


class _Starts(Sequence[tuple[int, str]]):
    """`Chunk.files`. Only an error's message needs it, so the rows are counted then."""

    def __init__(self, locations: list[Location]) -> None:
        self._locations = locations

    def __len__(self) -> int:
        return len(self._locations)

    def __getitem__(self, k: Any) -> Any:
        return self._starts[k], self._locations[k].origin

    @functools.cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(ParquetFile(own).count_rows() for own in self._locations)]
