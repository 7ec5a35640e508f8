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

from fastlin.rows.encoder import Encoding
from fastlin.rows.passes import Pass, RowRule, State
from fastlin.rows.sameness import Seen, require_same_width
from fastlin.rows.sweep import History, Sweep
from fastlin.sources.base import Source
from fastlin.sources.chunk import Chunk, Missing, Request
from fastlin.sources.dask.partitions import Partition, PartitionedSource, Partitions, defer
from fastlin.system.limits import dask_worker_threads
from fastlin.system.threads import merge_optional, thread_count

_FAN_IN = 8
_PREDICT_IN_PLACE = (
    "predict within each partition, as in "
    "frame.map_partitions(lambda rows: rows.assign(predicted=model.predict(rows[features])))"
)


class DaskSweep(Sweep):
    source: PartitionedSource

    @staticmethod
    def _open(source: Source, request: Request) -> tuple[Chunk | None, None]:
        assert isinstance(source, PartitionedSource)
        telling = source.missing == "drop" and source.head(request, telling=True)
        return telling or source.head(request, telling=False), None

    @property
    def _partitions(self) -> Partitions:
        if self.history.partitions is None:
            self.history.partitions = self.source.partitions(self.request)
        return self.history.partitions

    def _job(self) -> _Job:
        return _Job(
            encoding=self.encoding,
            request=self.request,
            missing=self.source.missing,
            n_jobs=self.n_jobs,
            n_partitions=len(self._partitions.lazy),
            target=self.history.target,
            n_dropped=self.history.n_dropped,
        )

    def _offsets(self, reducer: Pass[Any]) -> list[int]:
        """The number of rows before each partition."""
        partitions = self._partitions
        if not reducer.uses_positions:
            return [0] * len(partitions.lazy)
        if partitions.lengths is None:
            partitions.lengths = self.source.compute(
                [defer(Partition.length, lazy, request=self.request) for lazy in partitions.lazy]
            )
        return [0, *accumulate(partitions.lengths[:-1])]

    def reduce(self, reducer: Pass[State], n_jobs: int | None = None) -> State | None:
        job, partitions, history = self._job(), self._partitions, self.history
        with self._progress() as advance:
            level = [
                defer(job.reduce, lazy, reducer=reducer, offset=offset, checksums=history.checksums)
                for lazy, offset in zip(partitions.lazy, self._offsets(reducer), strict=True)
            ]
            while len(level) > _FAN_IN:
                starts = range(0, len(level), _FAN_IN)
                level = [defer(_merge, *level[k : k + _FAN_IN], reducer=reducer) for k in starts]
            report = _merge(*self.source.compute_checked(level, partitions), reducer=reducer)
            if advance:
                advance(report.seen.n_rows)
        history.require_same(report.seen, self.encoding.classes)
        partitions.lengths, history.n_dropped = report.lengths, report.n_dropped
        history.checksums = report.checksums
        if report.head:
            history.take_note(report.head, self.encoding)
        return report.state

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


@dataclass(slots=True)
class _Report(Generic[State]):
    """What some consecutive partitions gave."""

    state: State | None
    n_dropped: int
    seen: Seen
    lengths: list[int]
    checksums: dict[int, int]
    head: Chunk | None  # none of their rows: only the columns' names and the target's type


def _merge(*reports: _Report[State], reducer: Pass[State]) -> _Report[State]:
    heads = [report.head for report in reports if report.head]
    for head in heads[1:]:
        require_same_width(np.asarray(heads[0].target), np.asarray(head.target), head.origin)
    merge = functools.partial(merge_optional, reducer.merge)
    return _Report(
        state=functools.reduce(merge, (report.state for report in reports)),
        n_dropped=sum(report.n_dropped for report in reports),
        seen=sum((report.seen for report in reports), Seen()),
        lengths=[length for report in reports for length in report.lengths],
        checksums={row: own for report in reports for row, own in report.checksums.items()},
        head=heads[0] if heads else None,
    )


@dataclass(frozen=True)
class _Job:
    """A sweep as a worker runs it, on one partition."""

    encoding: Encoding
    request: Request
    missing: Missing
    n_jobs: int | None
    n_partitions: int
    target: np.ndarray | None  # as an earlier sweep found it
    n_dropped: int | None  # likewise, in all partitions

    def _sweep(self, partition: Partition, offset: int = 0) -> Sweep:
        # Every partition may be running on this worker at once, so they share its threads.
        n_threads = thread_count(self.n_jobs)
        n_threads = max(min(n_threads, dask_worker_threads() or n_threads) // self.n_partitions, 1)
        partition.missing = self.missing
        history = History(target=self.target, n_dropped=self.n_dropped)
        return Sweep(partition, self.encoding, self.request, n_threads, False, history, offset)

    def reduce(
        self, partition: Partition, reducer: Pass[State], offset: int, checksums: dict[int, int]
    ) -> _Report[State]:
        sweep = self._sweep(partition, offset)
        history = sweep.history
        history.checksums = dict(checksums)
        with partition.named_in_errors():
            state = sweep.reduce(reducer)
        seen = history.seen or Seen()
        return _Report(state, sweep.n_dropped, seen, [seen.n_rows], history.checksums, history.head)

    def collect(
        self,
        partition: Partition,
        rule: RowRule,
        finish: Callable[[np.ndarray], np.ndarray],
        dtype: np.dtype,
    ) -> np.ndarray:
        with partition.named_in_errors():
            return self._sweep(partition).collect(rule, finish).astype(dtype, copy=False)
