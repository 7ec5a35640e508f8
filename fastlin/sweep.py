"""Running a pass over a source: chunks are cut into tasks, which the thread pool shares out."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from fastlin.block import Block, NotFinite, Pass, RowRule
from fastlin.chunk import Chunk, Coded, Missing, Request
from fastlin.features.design import Design
from fastlin.features.encoder import Encoder, Encoding
from fastlin.runtime import MergeTree, memory_bytes, merge_optional, progress_bar, run_tasks
from fastlin.sources.base import Source

State = TypeVar("State")

_SMALLEST_TASK = 500_000  # cycles: less would not repay waking a thread
_LONGEST_TASK = 100_000_000
_MOST_ROWS = 1 << 18  # bounds a task's temporaries
_MOST_EXPANDED_VALUES = 1 << 19  # of basis functions
_SAMPLE_ROWS = 2048
_NO_TARGET = np.zeros(0)


@dataclass(frozen=True, slots=True)
class Tally(Generic[State]):
    """A pass's state, which is None if no row was used, and the rows behind it."""

    state: State | None
    n_read: int = 0
    n_dropped: int = 0

    def merge(self, other: Tally[State], task: Pass[State]) -> Tally[State]:
        state = merge_optional(task.merge, self.state, other.state)
        return Tally(state, self.n_read + other.n_read, self.n_dropped + other.n_dropped)


def cut(encoder: Encoder, cycles_per_row: float, min_rows: int = 0) -> list[slice]:
    """A chunk's tasks. They depend on the data alone, so results are the same for any n_jobs.

    Their number grows as the root of the work, which keeps both overhead and imbalance small, and
    is a power of two, which shares out evenly.
    """
    n_rows, design = encoder.chunk.n_rows, encoder.design
    work = n_rows * cycles_per_row
    wanted = max(math.sqrt(work / _SMALLEST_TASK), work / _LONGEST_TASK, n_rows / _MOST_ROWS, 1)
    count = 1 << round(math.log2(min(wanted, max(n_rows / max(min_rows, 1), 1))))
    if expanded := design.n_expanded:
        count = max(count, -(-n_rows * expanded // _MOST_EXPANDED_VALUES))
    step = -(-n_rows // count)
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step or 1)]


def summarise_chunk(
    encoding: Encoding,
    missing: Missing,
    task: Pass[State],
    n_threads: int,
    chunk: Chunk,
    offset: int,
    advance: Callable[[int], Any] | None = None,
) -> Tally[State]:
    if not chunk.n_rows:
        return Tally(None)
    encoder = Encoder(encoding, chunk, missing, offset)
    width = encoding.design.n_numeric + 2

    def sample() -> Block:
        with contextlib.suppress(ValueError):  # the tasks will report the first fault
            return encoder.block(slice(0, None, -(-chunk.n_rows // _SAMPLE_ROWS)))[0]
        return Block(0, [])

    cycles = task.cycles_per_row(width) + 20 * len(encoding.design.categoricals)
    slices = cut(encoder, cycles, 16 * width)
    if len(slices) > 1 and (encoding.design.categoricals or encoding.target == "labels"):
        slices = cut(encoder, cycles, max(16 * width, task.min_rows(sample)))
    tree: MergeTree[Tally[State]] = MergeTree(lambda a, b: a.merge(b, task), len(slices))

    def run(index: int) -> None:
        rows = slices[index]
        block, n_dropped = encoder.block(rows)
        try:
            state = task.summarise(block) if block.n_rows else task.without_rows(block)
        except NotFinite:
            encoder.explain(rows)
        tree.add(index, Tally(state, rows.stop - rows.start, n_dropped))
        if advance:
            advance(rows.stop - rows.start)

    # Each thread holds several double-double matrices of this width.
    run_tasks(run, len(slices), max(min(n_threads, memory_bytes() // (256 * width**2)), 1))
    assert tree.result is not None
    return tree.result


class Sweep:
    """A source's rows as one model reads them."""

    def __init__(
        self,
        source: Source,
        encoding: Encoding,
        n_threads: int,
        verbose: bool = False,
        request: Request | None = None,
    ) -> None:
        self.source, self.encoding = source, encoding
        self.n_threads, self.verbose = n_threads, verbose
        self.request = request or encoding.design.request(encoding.target)
        self.n_dropped = 0
        self._n_read: int | None = None
        self._opened: Iterator[Chunk] | None = None
        self.target = _NO_TARGET  # none of y's rows, to show its shape and dtype

    @staticmethod
    def discovering(
        source: Source,
        request: Request,
        model: str,
        basis: Mapping[Any, Any] | None,
        n_threads: int,
        verbose: bool = False,
    ) -> Sweep | None:
        """A sweep whose design follows from the source's first rows, or None if it has none."""
        chunks = source.chunks(request)
        first = next((chunk for chunk in chunks if chunk.n_rows), None)
        if first is None:
            return None
        encoding = Encoding(Design.for_chunk(first, basis), model, request.target)
        encoding.design.require_room()
        sweep = Sweep(source, encoding, n_threads, verbose, request)
        sweep._opened = itertools.chain([first], chunks)
        return sweep

    def _chunks(self) -> Iterator[tuple[Chunk, int]]:
        """Each chunk, and the number of rows before it."""
        chunks, self._opened = self._opened or self.source.chunks(self.request), None
        n_read = 0
        for chunk in chunks:
            if chunk.n_rows and chunk.target is not None and not n_read:
                y = chunk.target.levels if isinstance(chunk.target, Coded) else chunk.target
                self.target = y[:0].copy()
            if (
                chunk.n_rows
                and chunk.names
                and self.encoding.target
                and not self.encoding.design.names
            ):
                self._adopt_names(chunk)
            yield chunk, n_read
            n_read += chunk.n_rows
        self._require_same_length(n_read)

    def _adopt_names(self, chunk: Chunk) -> None:
        """Rows so far had no column names. From now on they are matched by these."""
        design = self.encoding.design
        if len(chunk.names or ()) == design.n_columns:
            self.encoding = replace(self.encoding, design=replace(design, names=chunk.names))

    def _require_same_length(self, n_read: int) -> None:
        if self._n_read not in (None, n_read):
            raise ValueError(
                f"The source gave {self._n_read:,} rows on one sweep and {n_read:,} on the next. "
                "It must give the same rows each time: pass chunks(function) a function that "
                "starts a new iterator, and leave files unchanged during a fit."
            )
        self._n_read = n_read

    def _progress(self) -> contextlib.AbstractContextManager[Callable[[int], Any] | None]:
        if not self.verbose:
            return contextlib.nullcontext()
        return progress_bar(lambda: self._n_read or self.source.count_rows(), self.encoding.model)

    def reduce(self, task: Pass[State]) -> State | None:
        """The pass's state for all the rows, or None if no row is used."""
        total: Tally[State] = Tally(None)
        with self._progress() as advance:
            for chunk, offset in self._chunks():
                total = total.merge(
                    summarise_chunk(
                        self.encoding,
                        self.source.missing,
                        task,
                        self.n_threads,
                        chunk,
                        offset,
                        advance,
                    ),
                    task,
                )
        self.n_dropped = total.n_dropped
        return total.state

    def map(self, rule: RowRule) -> Iterator[np.ndarray]:
        """The rule's output for each chunk. Rows that were dropped keep their place."""
        with self._progress() as advance:
            for chunk, _ in self._chunks():
                yield map_chunk(self.encoding, self.source.missing, rule, self.n_threads, chunk)
                if advance:
                    advance(chunk.n_rows)


def map_chunk(
    encoding: Encoding, missing: Missing, rule: RowRule, n_threads: int, chunk: Chunk
) -> np.ndarray:
    out: np.ndarray = np.empty((chunk.n_rows, rule.n_outputs), rule.dtype)
    encoder = Encoder(encoding, chunk, missing)
    slices = cut(encoder, rule.cycles_per_row(encoding.design.n_numeric + 1))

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

    run_tasks(run, len(slices), n_threads)
    return out
