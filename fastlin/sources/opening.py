"""A source's first rows that show what each column holds."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from fastlin.sources.base import Source
from fastlin.sources.chunk import Chunk, Request


def first_telling_chunk(source: Source, request: Request) -> tuple[Chunk | None, Iterator[Chunk]]:
    """That chunk, or None without rows; and all the source's chunks from the start.

    A column of gaps looks numeric whatever it holds later, which matters if gaps are dropped.
    """
    chunks = source.chunks(request)
    first = next((chunk for chunk in chunks if chunk.n_rows), None)
    if first is None or source.missing != "drop" or not first.has_blank_column():
        return first, itertools.chain([first] if first else [], chunks)

    from fastlin.sources.spool import Spool

    telling: list[Chunk] = []

    def blank_ones(first: Chunk) -> Iterator[Chunk]:
        for chunk in itertools.chain([first], chunks):
            if chunk.n_rows and not chunk.has_blank_column():
                telling.append(chunk)
                return
            yield chunk

    spool = None if source.replayable else Spool()
    for _ in spool.record(blank_ones(first)) if spool else blank_ones(first):
        pass
    again = itertools.chain(spool.replay(), telling, chunks) if spool else source.chunks(request)
    return telling[0] if telling else first, again
