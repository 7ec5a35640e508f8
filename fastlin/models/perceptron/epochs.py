"""Giving the perceptron its rows, in order or shuffled, once for each epoch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from fastlin.models.perceptron.order import Buckets, Fold, Shuffler, shuffled
from fastlin.rows.sweep import Sweep
from fastlin.sources.base import Source
from fastlin.sources.chunk import Chunk, Request
from fastlin.sources.spool import Spool


class _Recording(Source):
    """An iterator's chunks, kept on disk so that the classes can be found before the epoch."""

    def __init__(self, source: Source) -> None:
        self._unread: Source | None = source
        self._spool, self.missing = Spool(), source.missing

    def chunks(self, request: Request) -> Iterator[Chunk]:
        source, self._unread = self._unread, None
        return self._spool.record(source.chunks(request)) if source else self._spool.replay()


def replayable(source: Source) -> Source:
    return source if source.repeatable else _Recording(source)


@contextlib.contextmanager
def epochs(sweep: Sweep, n_rows: int, shuffler: Shuffler | None) -> Iterator[Fold]:
    design = sweep.design
    if not design.n_expanded and len(kept := sweep.kept or []) == 1:
        block = kept[0][0]
        yield shuffled(block, shuffler) if shuffler else lambda visit: visit(block)
    elif shuffler:
        buckets = Buckets(n_rows, design.n_numeric, design.levels or (), shuffler)
        with contextlib.closing(buckets):
            yield buckets.fill(sweep.fold)
    else:
        yield sweep.fold
