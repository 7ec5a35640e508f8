"""Running a pass over a source, chunk after chunk."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fastlin.design.categories import LevelSet
from fastlin.design.design import Design
from fastlin.design.inputs import design_for
from fastlin.design.schema import column_order
from fastlin.rows.block import Block
from fastlin.rows.encoder import Encoder, Encoding
from fastlin.rows.passes import Pass, RowRule, Rows, State
from fastlin.rows.sameness import Seen, require_same_order, require_same_width
from fastlin.rows.tasks import Tasks
from fastlin.sources.base import Source
from fastlin.sources.chunk import Chunk, Coded, Request
from fastlin.sources.opening import first_telling_chunk
from fastlin.system.progress import progress_bar
from fastlin.system.threads import merge_optional, thread_count

_KEPT_BYTES = 32 << 20
_SILENCE = contextlib.nullcontext()


@dataclass(slots=True)
class History:
    """What earlier sweeps over a source have found. A later one must find the same."""

    opened: Iterator[Chunk] | None = None  # begun for a look at the first rows
    seen: Seen | None = None
    checksums: dict[int, int] = field(default_factory=dict)  # of each chunk, by its first row
    n_chunks: int = 0
    n_dropped: int | None = None
    target: np.ndarray | None = None  # none of y's rows, to show its shape and dtype
    names: tuple[str, ...] | None = None  # of the columns, if only later rows had any
    head: Chunk | None = None  # the first chunk without its rows, for Dask to send back
    partitions: Any = None  # of a source that Dask reads

    def take_note(self, chunk: Chunk, encoding: Encoding) -> None:
        y = chunk.target.levels if isinstance(chunk.target, Coded) else chunk.target
        if y is not None and self.target is not None:
            require_same_width(self.target, y, chunk.origin)
        elif y is not None:
            self.target = y[:0].copy()
        if self.head is None:
            self.head = Chunk(chunk.n_rows, [], chunk.names, self.target, origin=chunk.origin)
        design = encoding.design
        if chunk.names and not design.names:
            in_order = column_order(design, chunk, encoding.model) == range(design.n_columns)
            self.names = chunk.names if in_order else None

    def require_same(self, seen: Seen, classes: LevelSet | None) -> None:
        if self.seen:
            self.seen.require_same(seen, classes)
        else:
            self.seen = seen


class Sweep:
    """A source's rows as one model reads them. To read them otherwise, make another with `but`."""

    def __init__(
        self,
        source: Source,
        encoding: Encoding,
        request: Request,
        n_jobs: int | None,
        verbose: bool = False,
        history: History | None = None,
        first_row: int = 0,
    ) -> None:
        self.source, self._encoding, self.request = source, encoding, request
        self.n_jobs, self.verbose = n_jobs, verbose
        self.history, self._first_row = history or History(), first_row
        self._is_settled = False
        self._kept: list[tuple[Block, Encoder]] | None = None

    @classmethod
    def discovering(
        cls,
        source: Source,
        request: Request,
        model: str,
        basis: Mapping[Any, Any] | None,
        n_jobs: int | None,
        verbose: bool = False,
    ) -> Self | None:
        """A sweep whose design follows from the source's first rows, or None if it has none."""
        first, chunks = cls._open(source, request)
        if first is None:
            return None
        encoding = Encoding(design_for(first, basis), model, request.target)
        encoding.design.require_room()
        return cls(source, encoding, request, n_jobs, verbose, History(chunks))

    @staticmethod
    def _open(source: Source, request: Request) -> tuple[Chunk | None, Iterator[Chunk] | None]:
        return first_telling_chunk(source, request)

    def but(self, **changes: Any) -> Self:
        """The same rows, with these changes to their encoding."""
        encoding = replace(self.encoding, **changes)
        return type(self)(
            self.source, encoding, self.request, self.n_jobs, self.verbose, self.history
        )

    def settled(
        self, design: Design, classes: LevelSet | None = None, skip_other_classes: bool = False
    ) -> Self:
        """The same rows once their levels and classes are known, ready for many sweeps."""
        sweep = self.but(design=design, classes=classes, skip_other_classes=skip_other_classes)
        sweep._is_settled = True
        return sweep

    @property
    def encoding(self) -> Encoding:
        if (names := self.history.names) and not self._encoding.design.names:
            named = replace(self._encoding.design, names=names, numbered=False)
            self._encoding = replace(self._encoding, design=named)
        return self._encoding

    @property
    def design(self) -> Design:
        return self.encoding.design

    @property
    def n_dropped(self) -> int:
        return self.history.n_dropped or 0

    @property
    def target(self) -> np.ndarray:
        return np.zeros(0) if self.history.target is None else self.history.target

    @property
    def n_threads(self) -> int:
        return thread_count(self.n_jobs)

    @property
    def in_memory(self) -> bool:
        return self.source.in_memory

    def holding(self, block: Block) -> Tasks:
        return Tasks(block, self.n_jobs)

    def _chunks(self, seen: Seen) -> Iterator[tuple[Chunk, int]]:
        """Each chunk, and the number of rows before it. `seen` takes note of them."""
        history = self.history
        chunks, history.opened = history.opened or self.source.chunks(self.request), None
        history.n_chunks = 0
        for chunk in chunks:
            history.n_chunks += 1
            if chunk.n_rows and self.encoding.target:
                history.take_note(chunk, self.encoding)
                seen.n_weighted += 0 if chunk.weights is None else chunk.n_rows
            yield chunk, self._first_row + seen.n_rows
            seen.n_rows += chunk.n_rows
        history.require_same(seen, self.encoding.classes)

    def _encoders(self, seen: Seen, ordered: bool = False) -> Generator[Encoder]:
        for chunk, offset in self._chunks(seen):
            if chunk.n_rows:
                if ordered:
                    require_same_order(self.history.checksums, offset, chunk)
                yield Encoder(self.encoding, chunk, self.source.missing, offset)

    @property
    def kept(self) -> list[tuple[Block, Encoder]] | None:
        """The encoded chunks, if they are small or little more than views of rows in memory."""
        if self._kept or not (self._is_settled and self.in_memory and (seen := self.history.seen)):
            return self._kept
        design = self.design
        small = seen.n_rows * (8 * (design.n_columns + design.n_expanded) + 16) < _KEPT_BYTES
        if small or (self.history.n_chunks == 1 and not design.n_expanded):
            self._kept = [(Tasks(own, self.n_jobs).whole(), own) for own in self._encoders(Seen())]
        return self._kept

    def direct(self) -> Rows:
        """The same rows, without this layer between them and each pass, if they are one block."""
        if self.verbose or len(kept := self.kept or []) != 1:
            return self
        return Tasks(kept[0][0], self.n_jobs, encoder=kept[0][1])

    def _progress(self) -> contextlib.AbstractContextManager[Callable[[int], Any] | None]:
        if not self.verbose:
            return _SILENCE
        seen = self.history.seen
        return progress_bar(seen.n_rows if seen else self.source.count_rows(), self.encoding.model)

    def reduce(self, reducer: Pass[State], n_jobs: int | None = None) -> State | None:
        """The pass's state for all the rows, or None if no row is used."""
        seen, total, n_dropped = Seen(), None, 0
        labelled = self.encoding.target == "labels"
        may_change = self.request.repeated and not self.in_memory
        # Folds are dealt by position, after counts by class or of the complete rows.
        counted = labelled or (self.source.missing == "drop" and self.history.n_dropped != 0)
        encoders = self._encoders(seen, ordered=may_change and reducer.deals_rows and counted)
        # Closing frees a query's connection, even if an error's traceback is kept.
        with self._progress() as advance, contextlib.closing(encoders):

            def on_block(block: Block) -> None:
                if may_change and labelled:
                    seen.count_classes(block)
                if advance:
                    advance(block.length)

            for rows, encoder in self.kept or ((own, own) for own in encoders):
                tasks = Tasks(rows, n_jobs or self.n_jobs, on_block, encoder)
                total = merge_optional(reducer.merge, total, tasks.reduce(reducer))
                n_dropped += tasks.n_dropped
                design = self.design
                if total is not None and design.categoricals and design.levels is None:
                    design.require_room(reducer.levels(total))
        self.history.n_dropped = n_dropped
        return total

    def fold(self, visit: Callable[[Block], None]) -> None:
        """Visit, in order and on this thread, each block that has rows."""
        Sweep.reduce(self, _Visiting(visit), n_jobs=1)

    def map(self, rule: RowRule) -> Iterator[np.ndarray]:
        """The rule's output for each chunk. Rows that were dropped keep their place."""
        with self._progress() as advance:
            for chunk, _ in self._chunks(Seen()):
                encoder = Encoder(self.encoding, chunk, self.source.missing)
                yield Tasks(encoder, self.n_jobs).map(rule)
                if advance:
                    advance(chunk.n_rows)

    def collect(self, rule: RowRule, finish: Callable[[np.ndarray], np.ndarray]) -> Any:
        """The rule's output for every row, in the form that `finish` gives it."""
        pieces = list(self.map(rule)) or [np.empty((0, rule.n_outputs), rule.dtype)]
        return finish(pieces[0] if len(pieces) == 1 else np.concatenate(pieces))


class _Visiting(Pass[None]):
    def __init__(self, visit: Callable[[Block], None]) -> None:
        self._visit = visit

    def summarise(self, block: Block) -> None:
        self._visit(block)

    def cycles_per_row(self, width: int) -> float:
        return 0.5 * width
