"""Files that a cluster's workers read for themselves."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

from fastlin.sources.base import Source
from fastlin.sources.chunk import Chunk, Request
from fastlin.sources.dask.partitions import Partition, PartitionedSource, Partitions
from fastlin.sources.files.ahead import run_ahead
from fastlin.sources.files.columnar import ColumnarFile
from fastlin.sources.files.location import Location
from fastlin.sources.files.source import FileSource
from fastlin.sources.files.table_file import Plan
from fastlin.sources.memory.frames import rows_per_chunk

_MANY_FILES = 64  # enough tasks as they stand, so their footers are left to the workers
_CHUNKS_PER_TASK = 8  # repays the scheduler's cost for a task


class _Section(NamedTuple):
    location: Location
    groups: range | None = None  # of a file's row groups; None for all of it
    n_rows: int | None = None


class DaskFileSource(PartitionedSource):
    def __init__(self, local: FileSource, client: Any) -> None:
        if any(location.is_copy for location in local.locations):
            raise ValueError("Dask's workers cannot read a pipe. Leave client out, or save a file.")
        self.local, self.missing, self.client = local, local.missing, client

    def count_rows(self) -> int | None:
        return self.local.count_rows()

    def chunks(self, request: Request) -> Iterator[Chunk]:
        return self.local.chunks(request)

    def head(self, request: Request, telling: bool) -> Chunk | None:
        """Read here, which is quicker than asking a worker."""
        plan = self.local.plan(request)
        heads = (
            self._partition(plan, section).head(request, telling) for section in self._sections
        )
        return next(filter(None, heads), None)

    def partitions(self, request: Request) -> Partitions:
        plan = self.local.plan(request)
        lazy = [self._partition(plan, section) for section in self._sections]
        lengths = [own.n_rows for own in self._sections if own.n_rows is not None]
        return Partitions(lazy, lengths if len(lengths) == len(lazy) else None)

    def _partition(self, plan: Plan, section: _Section) -> Partition:
        reader = copy.copy(self.local)
        reader.locations = [section.location]
        return Partition(section.location.origin, partial(_SectionSource, reader, plan, section))

    @cached_property
    def _sections(self) -> list[_Section]:
        locations = self.local.locations
        if len(locations) >= _MANY_FILES:
            return list(map(_Section, locations))
        return [section for location in locations for section in self._cut(location)]

    def _cut(self, location: Location) -> list[_Section]:
        """Sections of like size. Their number is a power of two, which shares out evenly."""
        file = self.local.open(location, self.local.roles.names(Request()))
        n_rows, most = file.count_rows(), _CHUNKS_PER_TASK * rows_per_chunk(len(file.header.names))
        if not isinstance(file, ColumnarFile) or n_rows is None or n_rows <= most:
            return [_Section(location, None, n_rows)]
        count, sizes = 1 << math.ceil(math.log2(n_rows / most)), file.group_sizes()
        starts = [0, *itertools.accumulate(sizes)]
        runs = itertools.groupby(range(len(sizes)), lambda k: starts[k] * count // n_rows)
        spans = [range(own[0], own[-1] + 1) for own in (list(run) for _, run in runs)]
        return [_Section(location, own, starts[own.stop] - starts[own.start]) for own in spans]


class _SectionSource(Source):
    """Rows that follow the plan which the client made from all the files."""

    def __init__(self, reader: FileSource, plan: Plan, section: _Section) -> None:
        self.reader, self.plan, self.section = reader, plan, section

    def chunks(self, request: Request) -> Iterator[Chunk]:
        location, groups, _ = self.section
        location.require_unchanged()
        if groups is None:
            yield from self.reader.read(self.plan, [location])
            return
        file = self.reader.open(location, self.plan.wanted)
        assert isinstance(file, ColumnarFile)
        yield from run_ahead(file.tasks(self.plan, groups))
        location.require_unchanged()
