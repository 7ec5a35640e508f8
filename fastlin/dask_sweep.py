"""Running a pass where the partitions are. Only states travel, and they merge in a fixed tree."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Generic

import dask.array as da
import numpy as np

from fastlin.block import Pass, RowRule
from fastlin.chunk import Chunk, Missing, Request
from fastlin.features.encoder import Encoding
from fastlin.limits import dask_worker_threads
from fastlin.passes.census import CensusPass
from fastlin.passes.classes import PerClassPass, PooledPass
from fastlin.passes.losses import HitsPass, ResidualsPass
from fastlin.passes.moments import MomentsPass
from fastlin.passes.spread import SpreadPass
from fastlin.sources.base import Source
from fastlin.sources.dask_partitions import Partition, PartitionedSource, Partitions, defer
from fastlin.sweep import State, Sweep, Tally

_FAN_IN = 8
# Exactly these ignore Block.first_row. Any other pass waits until the rows have been counted.
_POSITION_FREE = (
    CensusPass,
    HitsPass,
    MomentsPass,
    PerClassPass,
    PooledPass,
    ResidualsPass,
    SpreadPass,
)


class DaskSweep(Sweep):
    source: PartitionedSource

    @staticmethod
    def discovering(source: Source, request: Request, *args: Any, **kwargs: Any) -> Sweep | None:
        assert isinstance(source, PartitionedSource)
        head = Sweep.discovering(_Head(source), request, *args, **kwargs)
        return head and DaskSweep(source, head.encoding, head.n_threads, head.verbose, request)

    @functools.cached_property
    def _partitions(self) -> Partitions:
        return self.source.partitions(self.request)

    def _job(self) -> _Job:
        n_partitions = len(self._partitions.lazy)
        return _Job(self.encoding, self.request, self.source.missing, self.n_threads, n_partitions)

    def _offsets(self, task: Pass[Any]) -> list[int]:
        """The number of rows before each partition."""
        partitions = self._partitions
        if type(task) in _POSITION_FREE:
            return [0] * len(partitions.lazy)
        if partitions.lengths is None:
            partitions.lengths = self.source.compute(
                [defer(Partition.length, lazy, request=self.request) for lazy in partitions.lazy]
            )
        return [0, *accumulate(partitions.lengths[:-1])]

    def reduce(self, task: Pass[State]) -> State | None:
        job, partitions = self._job(), self._partitions
        with self._progress() as advance:
            level = [
                defer(job.reduce, lazy, task=task, offset=offset)
                for lazy, offset in zip(partitions.lazy, self._offsets(task), strict=True)
            ]
            while len(level) > _FAN_IN:
                starts = range(0, len(level), _FAN_IN)
                level = [defer(_merge, *level[k : k + _FAN_IN], task=task) for k in starts]
            report = _merge(*self.source.compute(level), task=task)
            if advance:
                advance(report.tally.n_read)
        self._require_same_length(report.tally.n_read)
        partitions.lengths, self.n_dropped = report.lengths, report.tally.n_dropped
        if head := report.head:
            self.target = np.asarray(head.target)
            if head.names and not self.encoding.design.names:
                self._adopt_names(head)
        return report.tally.state

    def collect(self, rule: RowRule, finish: Callable[[np.ndarray], np.ndarray]) -> Any:
        """A Dask array, of which nothing is computed yet."""
        job, partitions = self._job(), self._partitions
        # The dtype must be known now, and a label that may be missing needs objects.
        may_drop = self.source.missing == "drop" or self.encoding.unseen == "missing"
        meta = finish(np.full((int(may_drop), rule.n_outputs), -1, rule.dtype))[:0]
        lengths: Sequence[float] = partitions.lengths or [math.nan] * len(partitions.lazy)
        pieces = [
            da.from_delayed(
                defer(job.collect, lazy, rule=rule, finish=finish, dtype=meta.dtype),
                (length, *meta.shape[1:]),
                meta=meta,
            )
            for lazy, length in zip(partitions.lazy, lengths, strict=True)
        ]
        return da.concatenate(pieces)


class _Head(Source):
    def __init__(self, source: PartitionedSource) -> None:
        self._source = source

    def chunks(self, request: Request) -> Iterator[Chunk]:
        if chunk := self._source.head(request):
            yield chunk


@dataclass(slots=True)
class _Report(Generic[State]):
    """What some consecutive partitions gave."""

    tally: Tally[State]
    lengths: list[int]
    head: Chunk | None  # none of their rows: only the columns' names and the target's type


def _merge(*reports: _Report[State], task: Pass[State]) -> _Report[State]:
    return _Report(
        functools.reduce(lambda a, b: a.merge(b, task), (report.tally for report in reports)),
        [length for report in reports for length in report.lengths],
        next((report.head for report in reports if report.head), None),
    )


class _PartitionSweep(Sweep):
    offset = 0
    head: Chunk | None = None

    def _chunks(self) -> Iterator[tuple[Chunk, int]]:
        for chunk, n_before in super()._chunks():
            if chunk.n_rows and not self.head:
                self.head = Chunk(chunk.n_rows, [], chunk.names, self.target)
            yield chunk, self.offset + n_before


@dataclass(frozen=True)
class _Job:
    """A sweep as a worker runs it, on one partition."""

    encoding: Encoding
    request: Request
    missing: Missing
    most_threads: int
    n_partitions: int

    def _sweep(self, partition: Partition) -> _PartitionSweep:
        # Every partition may be running on this worker at once, so they share its threads.
        n_threads = min(self.most_threads, dask_worker_threads() or self.most_threads)
        partition.missing = self.missing
        return _PartitionSweep(
            partition, self.encoding, max(n_threads // self.n_partitions, 1), request=self.request
        )

    def reduce(self, partition: Partition, task: Pass[State], offset: int) -> _Report[State]:
        sweep = self._sweep(partition)
        sweep.offset = offset
        with partition.named_in_errors():
            state = sweep.reduce(task)
        n_read = sweep._n_read or 0
        return _Report(Tally(state, n_read, sweep.n_dropped), [n_read], sweep.head)

    def collect(
        self,
        partition: Partition,
        rule: RowRule,
        finish: Callable[[np.ndarray], np.ndarray],
        dtype: np.dtype,
    ) -> np.ndarray:
        with partition.named_in_errors():
            return self._sweep(partition).collect(rule, finish).astype(dtype, copy=False)
