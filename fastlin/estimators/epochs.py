"""Giving the perceptron its rows, in order or shuffled, once for each epoch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from fastlin.block import Block
from fastlin.chunk import Chunk, Request
from fastlin.features.encoder import Encoder
from fastlin.passes.perceptron_order import Buckets, Fold, Shuffler, shuffled
from fastlin.sources.base import Source
from fastlin.sources.spool import Spool
from fastlin.sweep import Sweep

_ENCODED_AT_ONCE = 1 << 17  # rows, to bound the temporaries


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
    design = sweep.encoding.design
    if block := _whole(sweep):
        yield shuffled(block, shuffler) if shuffler else lambda visit: visit(block)
    elif shuffler:
        buckets = Buckets(n_rows, design.n_numeric, design.levels or (), shuffler)
        with contextlib.closing(buckets):
            yield buckets.fill(sweep.fold)
    else:
        yield sweep.fold


def _whole(sweep: Sweep) -> Block | None:
    """All the rows as one block, if their numeric columns can be read where they lie."""
    source, design = sweep.source, sweep.encoding.design
    if not sweep.in_memory or design.n_expanded:
        return None
    chunk = next(source.chunks(sweep.request))
    if (length := chunk.n_rows) != source.count_rows():
        return None
    encoder = Encoder(sweep.encoding, chunk, source.missing)
    if length <= _ENCODED_AT_ONCE:
        return encoder.block(slice(0, length))[0]
    codes = np.empty((1 + len(design.categoricals), length), np.int32)
    exists = np.zeros(length, bool)
    for start in range(0, length, _ENCODED_AT_ONCE):
        rows = slice(start, start + _ENCODED_AT_ONCE)
        part = encoder.block(rows)[0]
        assert part.labels is not None
        for target, own in zip(codes, (part.labels, *part.codes), strict=True):
            target[rows] = own
        exists[rows][slice(None) if part.rows is None else part.rows] = True
    inputs = zip(design.inputs, encoder.columns, strict=True)
    features = [np.asarray(x) for given, columns in inputs if given.basis is None for x in columns]
    block = Block(length, features, [], encoder.weights, None, tuple(codes[1:]), part.levels)
    block.labels = codes[0]
    return block if exists.all() else block.select(np.flatnonzero(exists))
