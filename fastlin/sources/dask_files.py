"""Files that a cluster's workers read for themselves."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from fastlin.chunk import Chunk, Request
from fastlin.sources.columnar import ColumnarFile
from fastlin.sources.dask_partitions import Partition, PartitionedSource, Partitions
from fastlin.sources.files import FileSource
from fastlin.sources.frames import rows_per_chunk
from fastlin.sources.table_file import TableFile

_MANY_FILES = 64  # enough tasks as they stand, so their footers are left to the workers
_CHUNKS_PER_TASK = 8  # repays the scheduler's cost for a task


class DaskFileSource(PartitionedSource):
    def __init__(self, local: FileSource, client: Any) -> None:
        self.local, self.missing, self.client = local, local.missing, client

    def count_rows(self) -> int | None:
        return self.local.count_rows()

    def chunks(self, request: Request) -> Iterator[Chunk]:
        return self.local.chunks(request)

    def head(self, request: Request) -> Chunk | None:
        """Read here, which is quicker than asking a worker."""
        for source in self.local.split(request):
            [file] = source.files
            if isinstance(file, ColumnarFile) and file.n_rows:
                file = _Section(file, [next(file._spans(0))])  # so that little is read ahead
            if chunk := _partition(source, file).head(request):
                return chunk
        return None

    def partitions(self, request: Request) -> Partitions:
        pairs = zip(self.local.split(request), self._sections, strict=True)
        lazy = [_partition(source, file) for source, files in pairs for file in files]
        lengths = [f.n_rows for files in self._sections for f in files if f.n_rows is not None]
        return Partitions(lazy, lengths if len(lengths) == len(lazy) else None)

    @cached_property
    def _sections(self) -> list[list[TableFile]]:
        few = len(self.local.files) < _MANY_FILES
        return [
            _cut(file) if few and isinstance(file, ColumnarFile) else [file]
            for file in self.local.files
        ]


class _Section(ColumnarFile):
    """Consecutive runs of a file's row groups."""

    def __init__(self, file: ColumnarFile, spans: list[tuple[int, int]]) -> None:
        vars(self).update(vars(file))
        self.spans, self.n_rows = spans, spans[-1][1] - spans[0][0]

    def _spans(self, least: int) -> Iterator[tuple[int, int]]:
        return iter(self.spans)


def _cut(file: ColumnarFile) -> list[TableFile]:
    """Sections of like size. Their number is a power of two, which shares out evenly."""
    usual = rows_per_chunk(len(file.header.names))
    if file.n_rows <= _CHUNKS_PER_TASK * usual:
        return [file]
    count = 1 << math.ceil(math.log2(file.n_rows / (_CHUNKS_PER_TASK * usual)))
    groups = itertools.groupby(file._spans(usual // 2), lambda s: s[0] * count // file.n_rows)
    return [_Section(file, list(spans)) for _, spans in groups]


def _partition(source: FileSource, file: TableFile) -> Partition:
    source = copy.copy(source)
    source.files = [file]
    return Partition(file.origin, lambda: source)
