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
from fastlin.passes.folds import FoldsPass, ListedFolds
from fastlin.passes.losses import HitsPass, ResidualsPass
from fastlin.passes.moments import MomentsPass
from fastlin.passes.spread import SpreadPass
from fastlin.runtime import thread_count
from fastlin.sameness import Seen, require_same_width
from fastlin.sources.base import Source
from fastlin.sources.dask_partitions import Partition, PartitionedSource, Partitions, defer
from fastlin.sweep import State, Sweep, Tally

_FAN_IN = 8
_PREDICT_IN_PLACE = (
    "predict within each partition, as in "
    "frame.map_partitions(lambda rows: rows.assign(predicted=model.predict(rows[features])))"
)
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
    _order: Sequence[dict[int, int]] = ()  # each partition's checksums of its chunks

    @staticmethod
    def discovering(source: Source, request: Request, *args: Any, **kwargs: Any) -> Sweep | None:
        assert isinstance(source, PartitionedSource)
        head = Sweep.discovering(_Head(source), request, *args, **kwargs)
        return head and DaskSweep(source, head.encoding, head.n_jobs, head.verbose, request)

    @functools.cached_property
    def _partitions(self) -> Partitions:
        return self.source.partitions(self.request)

    def _job(self) -> _Job:
        n_partitions, target = len(self._partitions.lazy), self.target if self._n_read else None
        return _Job(
            self.encoding,
            self.request,
            self.source.missing,
            self.n_jobs,
            n_partitions,
            target,
            self.n_dropped,
        )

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
        if isinstance(task, FoldsPass) and isinstance(task.folds, ListedFolds):
            self.source.require_fixed_order("the positions in cv", "give cv a number of folds")
        job, partitions = self._job(), self._partitions
        checksums = self._order or [{}] * len(partitions.lazy)
        with self._progress() as advance:
            level = [
                defer(job.reduce, lazy, task=task, offset=offset, checksums=own)
                for lazy, offset, own in zip(
                    partitions.lazy, self._offsets(task), checksums, strict=True
                )
            ]
            while len(level) > _FAN_IN:
                starts = range(0, len(level), _FAN_IN)
                level = [defer(_merge, *level[k : k + _FAN_IN], task=task) for k in starts]
            report = _merge(*self.source.compute_checked(level, partitions), task=task)
            if advance:
                advance(report.tally.n_read)
        self._require_same_rows(report.seen)
        partitions.lengths, self.n_dropped = report.lengths, report.tally.n_dropped
        if any(report.checksums):
            self._order = report.checksums
        if head := report.head:
            self._take_target(head)
            if head.names and not self.encoding.design.names:
                self._adopt_names(head)
        return report.tally.state

    def map(self, rule: RowRule) -> Iterator[np.ndarray]:
        self.source.require_fixed_order("its predictions", _PREDICT_IN_PLACE)
        return super().map(rule)

    def collect(self, rule: RowRule, finish: Callable[[np.ndarray], np.ndarray]) -> Any:
        """A Dask array, of which nothing is computed yet."""
        self.source.require_fixed_order("its predictions", _PREDICT_IN_PLACE)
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
        telling = self._source.missing == "drop" and self._source.head(request, telling=True)
        if chunk := telling or self._source.head(request, telling=False):
            yield chunk


@dataclass(slots=True)
class _Report(Generic[State]):
    """What some consecutive partitions gave."""

    tally: Tally[State]
    seen: Seen
    lengths: list[int]
    checksums: list[dict[int, int]]
    head: Chunk | None  # none of their rows: only the columns' names and the target's type


def _merge(*reports: _Report[State], task: Pass[State]) -> _Report[State]:
    heads = [report.head for report in reports if report.head]
    for head in heads[1:]:
        require_same_width(np.asarray(heads[0].target), np.asarray(head.target), head.origin)
    return _Report(
        tally=functools.reduce(lambda a, b: a.merge(b, task), (report.tally for report in reports)),
        seen=sum((report.seen for report in reports), Seen()),
        lengths=[length for report in reports for length in report.lengths],
        checksums=[own for report in reports for own in report.checksums],
        head=heads[0] if heads else None,
    )


class _PartitionSweep(Sweep):
    offset = 0
    head: Chunk | None = None

    def _chunks(self, seen: Seen) -> Iterator[tuple[Chunk, int]]:
        for chunk, n_before in super()._chunks(seen):
            if chunk.n_rows and not self.head:
                self.head = Chunk(chunk.n_rows, [], chunk.names, self.target, origin=chunk.origin)
            yield chunk, self.offset + n_before


@dataclass(frozen=True)
class _Job:
    """A sweep as a worker runs it, on one partition."""

    encoding: Encoding
    request: Request
    missing: Missing
    n_jobs: int | None
    n_partitions: int
    target: np.ndarray | None  # as an earlier sweep found it
    n_dropped: int  # likewise, in all partitions

    def _sweep(self, partition: Partition) -> _PartitionSweep:
        # Every partition may be running on this worker at once, so they share its threads.
        n_threads = thread_count(self.n_jobs)
        n_threads = min(n_threads, dask_worker_threads() or n_threads)
        partition.missing = self.missing
        sweep = _PartitionSweep(
            partition, self.encoding, max(n_threads // self.n_partitions, 1), request=self.request
        )
        sweep.n_dropped = self.n_dropped
        if self.target is not None:
            sweep.target = self.target
        return sweep

    def reduce(
        self, partition: Partition, task: Pass[State], offset: int, checksums: dict[int, int]
    ) -> _Report[State]:
        sweep = self._sweep(partition)
        sweep.offset, sweep._checksums = offset, dict(checksums)
        with partition.named_in_errors():
            state = sweep.reduce(task)
        seen = sweep._seen or Seen()
        tally = Tally(state, seen.n_rows, sweep.n_dropped)
        return _Report(tally, seen, [seen.n_rows], [sweep._checksums], sweep.head)

    def collect(
        self,
        partition: Partition,
        rule: RowRule,
        finish: Callable[[np.ndarray], np.ndarray],
        dtype: np.dtype,
    ) -> np.ndarray:
        with partition.named_in_errors():
            return self._sweep(partition).collect(rule, finish).astype(dtype, copy=False)
