"""Running a pass over one chunk: it is cut into tasks, which the thread pool shares out."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlin.rows.block import Block, NotFinite
from fastlin.rows.encoder import Encoder
from fastlin.rows.passes import Pass, RowRule, State, run_reviewed, sampling_step
from fastlin.system.limits import memory_limit
from fastlin.system.threads import reduce_tasks, thread_count, using_threads

# In cycles. Less than the smallest would not repay waking a thread.
_SMALLEST_TASK, _USUAL_TASK, _LONGEST_TASK = 500_000, 4_000_000, 100_000_000
_ENOUGH_TASKS = 32
_MOST_ROWS = 1 << 18  # bounds a task's temporaries
_MOST_EXPANDED_VALUES = 1 << 19  # of basis functions
_BYTES_PER_PRODUCT = 256  # each thread may hold several double-double matrices


class Tasks:
    """A chunk's rows, to be encoded block by block, or a block that is encoded already."""

    in_memory = True

    def __init__(
        self,
        rows: Encoder | Block,
        n_jobs: int | None,
        on_block: Callable[[Block], Any] | None = None,
        encoder: Encoder | None = None,
    ) -> None:
        """`on_block` is shown every row once in a run. `encoder` names the faults of a block."""
        self._rows, self._n_jobs, self._on_block = rows, n_jobs, on_block
        self._encoder, self._samples = encoder, dict[int, Block]()
        self._dropped: list[int] = []  # by each task of the latest run
        self._unshown: Callable[[Block], Any] | None = None
        if isinstance(rows, Block):
            self.n_rows, self.width = rows.length, rows.n_numeric + 2
            self._n_coded, self._n_expanded = len(rows.codes), 0
            targets = rows.targets
            self.has_codes = bool(rows.codes) or rows.labels is not None
        else:
            design, self._encoder = rows.design, rows
            self.n_rows, self.width = rows.chunk.n_rows, design.n_numeric + 2
            self._n_coded, self._n_expanded = len(design.categoricals), design.n_expanded
            self.has_codes = bool(self._n_coded) or rows.encoding.target == "labels"
            targets = [rows.target] if isinstance(rows.target, np.ndarray) else []
        self._extra_targets = sum(part.shape[1] - 1 for part in targets if part.ndim == 2)

    def holding(self, block: Block) -> Tasks:
        return Tasks(block, self._n_jobs)

    def _block(self, rows: slice) -> Block:
        if not isinstance(self._rows, Block):
            return self._rows.block(rows)
        return self._rows if rows == slice(0, self.n_rows) else self._rows.take(rows)

    def sample(self, n_rows: int) -> Block:
        step = sampling_step(self.n_rows, n_rows)
        if step not in self._samples:
            self._samples[step] = Block(0, [])
            with contextlib.suppress(ValueError):  # the tasks will report the first fault
                self._samples[step] = self._block(slice(0, self.n_rows, step))
        return self._samples[step]

    def _cut(self, reducer: Pass[Any]) -> list[slice]:
        """The tasks depend on the data alone, so results are the same for any n_jobs.

        Their number is a power of two, which shares out evenly.
        """
        n_rows = self.n_rows
        others = 20 * self._n_coded + (2 + self.width / 8) * self._extra_targets
        work = n_rows * (reducer.cycles_per_row(self.width) + others)
        if work < 2 * _SMALLEST_TASK and not self._n_expanded:
            return [slice(0, n_rows)] * (n_rows > 0)
        balanced = min(max(math.sqrt(work / _SMALLEST_TASK), work / _USUAL_TASK), _ENOUGH_TASKS)
        longest = _MOST_ROWS * (1 if reducer.holds_rows or self.has_codes else 8)
        wanted = max(balanced, work / _LONGEST_TASK, n_rows / longest)
        most = n_rows / max(reducer.min_rows(self), 1)
        count = 1 << round(math.log2(max(min(wanted, most), 1)))
        step = -(-n_rows // max(count, -(-n_rows * self._n_expanded // _MOST_EXPANDED_VALUES)))
        return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step or 1)]

    def reduce(self, reducer: Pass[State]) -> State | None:
        """The pass's state, or None if no row is used."""
        self._unshown = self._on_block
        with using_threads(self._n_jobs):
            return run_reviewed(reducer, self, self._run)

    def _run(self, reducer: Pass[State]) -> State | None:
        slices, self._dropped = self._cut(reducer), []
        on_block, self._unshown = self._unshown, None  # a second attempt meets the same rows
        if len(slices) == 1:
            return self._summarise(reducer, slices[0], on_block)
        n_threads = thread_count(self._n_jobs)
        if reducer.holds_products:
            n_threads = min(n_threads, memory_limit() // (_BYTES_PER_PRODUCT * self.width**2))
        return reduce_tasks(
            lambda k: self._summarise(reducer, slices[k], on_block),
            reducer.merge,
            len(slices),
            n_threads,
        )

    def _summarise(
        self, reducer: Pass[State], rows: slice, on_block: Callable[[Block], Any] | None
    ) -> State | None:
        block = self._block(rows)
        if block.dropped is not None:
            self._dropped.append(int(np.count_nonzero(block.dropped)))
        try:
            state = reducer.summarise(block) if block.n_rows else reducer.without_rows(block)
        except NotFinite:
            if self._encoder is None:
                raise
            self._encoder.explain(rows)
        if on_block:
            on_block(block)
        return state

    @property
    def n_dropped(self) -> int:
        return sum(self._dropped)

    def map(self, rule: RowRule) -> np.ndarray:
        """The rule's output for each row. Rows that were dropped keep their place."""
        out: np.ndarray = np.empty((self.n_rows, rule.n_outputs), rule.dtype)
        self._run(_Mapping(rule, out))
        return out

    def whole(self) -> Block:
        """All the rows as one block, whose levels and classes must be settled."""
        encoder, n_rows = self._rows, self.n_rows
        assert isinstance(encoder, Encoder)
        if n_rows <= _MOST_ROWS // 8 or self._n_expanded:
            return encoder.block(slice(0, n_rows))
        gathering = _Gathering(encoder)
        self._run(gathering)
        return gathering.result()


class _Mapping(Pass[None]):
    holds_products = False

    def __init__(self, rule: RowRule, out: np.ndarray) -> None:
        self._rule, self._out = rule, out

    def summarise(self, block: Block) -> None:
        out = self._out[block.first_row : block.first_row + block.length]
        if block.dropped is not None:
            out[:] = np.nan if out.dtype.kind == "f" else -1
        if block.n_rows:
            self._rule.apply(block, out)

    without_rows = summarise

    def cycles_per_row(self, width: int) -> float:
        return self._rule.cycles_per_row(width - 1)


class _Gathering(Pass[None]):
    """Collects the blocks' codes. Their numeric columns stay where they lie."""

    holds_products = False

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, n_rows = encoder, encoder.chunk.n_rows
        n_coded = len(encoder.design.categoricals) + (encoder.encoding.target == "labels")
        self._codes = np.empty((n_coded, n_rows), np.int32)
        self._absent, self._dropped = np.zeros((2, n_rows), bool)

    def summarise(self, block: Block) -> None:
        start = block.first_row - self._encoder.offset
        rows = slice(start, start + block.length)
        labels = () if block.labels is None else (block.labels,)
        for column, own in zip(self._codes, block.codes + labels, strict=True):
            column[rows] = own
        if block.rows is not None:
            self._absent[rows] = True
            self._absent[rows][block.rows] = False
        if block.dropped is not None:
            self._dropped[rows] = block.dropped

    without_rows = summarise

    def cycles_per_row(self, width: int) -> float:
        return 20

    def result(self) -> Block:
        encoding, codes = self._encoder.encoding, tuple(self._codes)
        block = self._encoder.views(slice(0, len(self._absent)))
        block.levels, block.classes = encoding.design.levels or (), encoding.classes or ()
        block.codes = codes[: len(block.levels)]
        block.labels = codes[-1] if encoding.target == "labels" else None
        block.dropped = self._dropped if self._dropped.any() else None
        return block.select(np.flatnonzero(~self._absent)) if self._absent.any() else block
