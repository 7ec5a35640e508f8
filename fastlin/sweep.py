"""Running a pass over a source: chunks are cut into tasks, which the thread pool shares out."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from fastlin.block import Block, LevelSet, NotFinite, Pass, RowRule
from fastlin.chunk import Chunk, Coded, Missing, Request, width_of
from fastlin.features.design import Design
from fastlin.features.encoder import Encoder, Encoding
from fastlin.features.inputs import design_for
from fastlin.features.schema import column_order
from fastlin.passes.folds import CountPass, FoldsPass
from fastlin.runtime import (
    memory_bytes,
    merge_optional,
    progress_bar,
    reduce_tasks,
    run_tasks,
    thread_count,
)
from fastlin.sameness import Seen, require_same_order, require_same_width
from fastlin.sources.base import Source
from fastlin.sources.opening import first_telling_chunk

State = TypeVar("State")

_SMALLEST_TASK = 500_000  # cycles: less would not repay waking a thread
_LONGEST_TASK = 100_000_000
_MOST_ROWS = 1 << 18  # bounds a task's temporaries
_MOST_EXPANDED_VALUES = 1 << 19  # of basis functions
_SAMPLE_ROWS = 2048
_KEPT_BYTES = 32 << 20
_SILENCE = contextlib.nullcontext()
_NO_TARGET = np.zeros(0)


@dataclass(slots=True)
class Tally(Generic[State]):
    """A pass's state, which is None if no row was used, and the rows behind it."""

    state: State | None
    n_read: int = 0
    n_dropped: int = 0

    def merge(self, other: Tally[State], task: Pass[State]) -> Tally[State]:
        state = merge_optional(task.merge, self.state, other.state)
        return Tally(state, self.n_read + other.n_read, self.n_dropped + other.n_dropped)


def cut(
    n_rows: int, cycles_per_row: float, width: int, min_rows: int = 1, n_expanded: int = 0
) -> list[slice]:
    """A chunk's tasks. They depend on the data alone, so results are the same for any n_jobs.

    Their number grows as the root of the work, which keeps both overhead and imbalance small, and
    is a power of two, which shares out evenly.
    """
    work = n_rows * cycles_per_row
    if work < 2 * _SMALLEST_TASK and not n_expanded:
        return [slice(0, n_rows)] * (n_rows > 0)
    wanted = max(math.sqrt(work / _SMALLEST_TASK), work / _LONGEST_TASK, n_rows / _MOST_ROWS, 1)
    # Making and merging a state costs about as much as `width` rows do.
    most = min(math.sqrt(n_rows / (2 * width)), n_rows / max(min_rows, 1))
    count = 1 << round(math.log2(max(min(wanted, most), 1)))
    step = -(-n_rows // max(count, -(-n_rows * n_expanded // _MOST_EXPANDED_VALUES)))
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step or 1)]


class Tasks:
    """One chunk, cut into blocks. With `keep`, each block is encoded once for many sweeps."""

    def __init__(self, encoder: Encoder, task: Pass[Any], keep: bool = False) -> None:
        self.watch: Callable[[Block], None] | None = None  # is shown each block
        self.encoder, self._kept = encoder, dict[int, tuple[Block, int]]() if keep else None
        n_rows, design = encoder.chunk.n_rows, encoder.design
        self.width = width = design.n_numeric + 2
        cycles = task.cycles_per_row(width) + 20 * len(design.categoricals)
        self.slices = cut(n_rows, cycles, width, 1, design.n_expanded)
        if len(self.slices) > 1 and (design.categoricals or encoder.encoding.target == "labels"):
            self.slices = cut(n_rows, cycles, width, task.min_rows(self._sample), design.n_expanded)

    def _sample(self) -> Block:
        with contextlib.suppress(ValueError):  # the tasks will report the first fault
            return self.encoder.block(
                slice(0, None, -(-self.encoder.chunk.n_rows // _SAMPLE_ROWS))
            )[0]
        return Block(0, [])

    def visit(self, index: int, action: Callable[[Block], State]) -> Tally[State]:
        rows = self.slices[index]
        block, n_dropped = (self._kept or {}).get(index) or self.encoder.block(rows)
        if self._kept is not None:
            self._kept[index] = block, n_dropped
        if self.watch:
            self.watch(block)
        try:
            return Tally(action(block), rows.stop - rows.start, n_dropped)
        except NotFinite:
            self.encoder.explain(rows)

    def reduce(
        self, task: Pass[State], n_jobs: int | None, advance: Callable[[int], Any] | None = None
    ) -> Tally[State]:
        def summarise(index: int) -> Tally[Any]:
            tally = self.visit(
                index, lambda b: task.summarise(b) if b.n_rows else task.without_rows(b)
            )
            if advance:
                advance(tally.n_read)
            return tally

        if len(self.slices) == 1:
            return summarise(0)
        # Each thread holds several double-double matrices of this width.
        n_threads = min(thread_count(n_jobs), memory_bytes() // (256 * self.width**2))
        merged = reduce_tasks(summarise, lambda a, b: a.merge(b, task), len(self.slices), n_threads)
        return merged or Tally(None)


class HeldRows:
    """One block in memory, such as a sample, to sweep as if it were a source."""

    in_memory = True

    def __init__(self, block: Block, n_threads: int) -> None:
        self.block, self.n_threads = block, n_threads

    def reduce(self, task: Pass[State]) -> State | None:
        block = self.block
        width = 2 + sum(map(width_of, block.features))
        slices = cut(block.n_rows, task.cycles_per_row(width), width)
        return reduce_tasks(
            lambda k: task.summarise(block.part(slices[k])), task.merge, len(slices), self.n_threads
        )

    def holding(self, block: Block) -> HeldRows:
        return HeldRows(block, self.n_threads)


class Sweep:
    """A source's rows as one model reads them."""

    def __init__(
        self,
        source: Source,
        encoding: Encoding,
        n_jobs: int | None,
        verbose: bool = False,
        request: Request | None = None,
    ) -> None:
        self.source, self.encoding = source, encoding
        self.n_jobs, self.verbose = n_jobs, verbose
        self.request = request or encoding.design.request(encoding.target)
        self.n_dropped = 0
        self._seen: Seen | None = None
        self._checksums: dict[int, int] = {}
        self._n_chunks = 0
        self._keeps = False
        self._kept: list[Tasks] | None = None
        self._opened: Iterator[Chunk] | None = None
        self.target = _NO_TARGET  # none of y's rows, to show its shape and dtype

    @staticmethod
    def discovering(
        source: Source,
        request: Request,
        model: str,
        basis: Mapping[Any, Any] | None,
        n_jobs: int | None,
        verbose: bool = False,
    ) -> Sweep | None:
        """A sweep whose design follows from the source's first rows, or None if it has none."""
        first, chunks = first_telling_chunk(source, request)
        if first is None:
            return None
        encoding = Encoding(design_for(first, basis), model, request.target)
        encoding.design.require_room()
        sweep = Sweep(source, encoding, n_jobs, verbose, request)
        sweep._opened = chunks
        return sweep

    def _chunks(self, seen: Seen) -> Iterator[tuple[Chunk, int]]:
        """Each chunk, and the number of rows before it. `seen` takes note of them."""
        chunks, self._opened = self._opened or self.source.chunks(self.request), None
        self._n_chunks = 0
        for chunk in chunks:
            self._n_chunks += 1
            if chunk.n_rows and self.encoding.target:
                self._take_target(chunk)
                if chunk.names and not self.encoding.design.names:
                    self._adopt_names(chunk)
                if chunk.weights is not None:
                    seen.n_weighted += chunk.n_rows
            yield chunk, seen.n_rows
            seen.n_rows += chunk.n_rows
        self._require_same_rows(seen)

    def _take_target(self, chunk: Chunk) -> None:
        """The first rows settle its shape and dtype."""
        y = chunk.target.levels if isinstance(chunk.target, Coded) else chunk.target
        if y is None:
            return
        if self.target is _NO_TARGET:
            self.target = y[:0].copy()
        else:
            require_same_width(self.target, y, chunk.origin)

    def _adopt_names(self, chunk: Chunk) -> None:
        """Rows so far had no column names. From now on they are matched by these."""
        design = self.encoding.design
        if column_order(design, chunk, self.encoding.model) == range(design.n_columns):
            named = replace(design, names=chunk.names, numbered=False)
            self.encoding = replace(self.encoding, design=named)

    def _require_same_rows(self, seen: Seen) -> None:
        if self._seen:
            self._seen.require_same(seen, self.encoding.classes)
        else:
            self._seen = seen

    def _order_matters(self, task: Pass[Any]) -> bool:
        """Rows are dealt into folds by position, after counts by class or of complete rows."""
        if isinstance(task, CountPass):
            return self.encoding.target == "labels" or self.source.missing == "drop"
        return isinstance(task, FoldsPass) and (
            self.encoding.target == "labels" or self.n_dropped > 0
        )

    @property
    def _n_read(self) -> int:
        return self._seen.n_rows if self._seen else 0

    def _progress(self) -> contextlib.AbstractContextManager[Callable[[int], Any] | None]:
        if not self.verbose:
            return _SILENCE
        return progress_bar(lambda: self._n_read or self.source.count_rows(), self.encoding.model)

    @property
    def n_threads(self) -> int:
        return thread_count(self.n_jobs)

    @property
    def in_memory(self) -> bool:
        return self.source.in_memory

    def holding(self, block: Block) -> HeldRows:
        return HeldRows(block, self.n_threads)

    def settled(
        self, design: Design, classes: LevelSet | None = None, skip_other_classes: bool = False
    ) -> Sweep:
        """The same rows once their levels and classes are known, ready for many sweeps."""
        sweep = copy.copy(self)
        sweep.encoding = replace(
            self.encoding, design=design, classes=classes, skip_other_classes=skip_other_classes
        )
        # Encoded blocks are worth keeping if they are small, or little more than views.
        small = self._n_read * (8 * (design.n_columns + design.n_expanded) + 16) < _KEPT_BYTES
        views = self._n_chunks == 1 and design.is_plain
        sweep._keeps, sweep._kept = self.in_memory and (small or views), None
        return sweep

    def _tasks(self, task: Pass[Any]) -> Iterator[Tasks]:
        if self._kept is not None:
            yield from self._kept
            return
        kept, seen, may_change = [], Seen(), self.request.repeated and not self.in_memory
        ordered = may_change and self._order_matters(task)
        for chunk, offset in self._chunks(seen):
            if chunk.n_rows:
                if ordered:
                    require_same_order(self._checksums, offset, chunk)
                tasks = Tasks(
                    Encoder(self.encoding, chunk, self.source.missing, offset), task, self._keeps
                )
                if may_change and self.encoding.target == "labels":
                    tasks.watch = seen.count_classes
                kept += [tasks] * self._keeps
                yield tasks
        self._kept = kept if self._keeps else None

    def reduce(self, task: Pass[State]) -> State | None:
        """The pass's state for all the rows, or None if no row is used."""
        total: Tally[State] = Tally(None)
        with self._progress() as advance:
            for tasks in self._tasks(task):
                total = total.merge(tasks.reduce(task, self.n_jobs, advance), task)
                design = self.encoding.design
                if total.state is not None and design.categoricals and design.levels is None:
                    design.require_room(task.levels(total.state))
        self.n_dropped = total.n_dropped
        return total.state

    def fold(self, visit: Callable[[Block], None]) -> None:
        """Visit, in order and on this thread, each block that has rows."""
        n_dropped = 0
        with self._progress() as advance:
            for tasks in self._tasks(Pass()):
                for index in range(len(tasks.slices)):
                    tally = tasks.visit(index, lambda block: visit(block) if block.n_rows else None)
                    n_dropped += tally.n_dropped
                    if advance:
                        advance(tally.n_read)
        self.n_dropped = n_dropped

    def map(self, rule: RowRule) -> Iterator[np.ndarray]:
        """The rule's output for each chunk. Rows that were dropped keep their place."""
        with self._progress() as advance:
            for chunk, _ in self._chunks(Seen()):
                yield map_chunk(self.encoding, self.source.missing, rule, self.n_jobs, chunk)
                if advance:
                    advance(chunk.n_rows)

    def collect(self, rule: RowRule, finish: Callable[[np.ndarray], np.ndarray]) -> Any:
        """The rule's output for every row, in the form that `finish` gives it."""
        pieces = list(self.map(rule)) or [np.empty((0, rule.n_outputs), rule.dtype)]
        return finish(pieces[0] if len(pieces) == 1 else np.concatenate(pieces))


def map_chunk(
    encoding: Encoding, missing: Missing, rule: RowRule, n_jobs: int | None, chunk: Chunk
) -> np.ndarray:
    out: np.ndarray = np.empty((chunk.n_rows, rule.n_outputs), rule.dtype)
    encoder = Encoder(encoding, chunk, missing)
    design = encoding.design
    slices = cut(chunk.n_rows, rule.cycles_per_row(design.n_numeric + 1), 1, 1, design.n_expanded)

    def run(index: int) -> None:
        rows = slices[index]
        block, n_dropped = encoder.block(rows)
        if n_dropped:
            out[rows] = np.nan if out.dtype.kind == "f" else -1
        try:
            if block.n_rows:
                rule.apply(block, out[rows])
        except NotFinite:
            encoder.explain(rows)

    run_tasks(run, len(slices), thread_count(n_jobs) if len(slices) > 1 else 1)
    return out
