"""Rows from the user's own generator."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fastlin.sources.base import Source
from fastlin.sources.chunk import Chunk, Missing, Request
from fastlin.sources.memory.arrays import ArraySource


class StreamSource(Source):
    def __init__(
        self, supply: Callable[[], Iterable[Any]] | Iterable[Any], missing: Missing
    ) -> None:
        self._supply, self.missing = supply, missing
        self.replayable = not isinstance(supply, Iterator)
        self._used = False

    def chunks(self, request: Request) -> Iterator[Chunk]:
        if self._used and not self.replayable:
            raise ValueError(
                "This iterator has been read already. Pass chunks(function), with a function "
                "that returns a new iterator, to read the rows more than once."
            )
        self._used = True
        for number, item in enumerate(self._supply() if callable(self._supply) else self._supply):
            arrays = (
                item
                if isinstance(item, tuple) or (request.target and isinstance(item, list))
                else (item,)
            )
            if not (2 if request.target else 1) <= len(arrays) <= 3:
                raise ValueError(
                    f"Chunk {number} is not a tuple (X, y) or (X, y, w). Yield one of those."
                )
            try:
                for chunk in ArraySource(*arrays).chunks(request):
                    chunk.origin = f"chunk {number}"
                    yield chunk
            except ValueError as error:
                raise ValueError(f"In chunk {number}: {error}") from None


def chunks(
    supply: Callable[[], Iterable[Any]] | Iterable[Any], missing: Missing = "raise"
) -> Source:
    """A source of rows that arrive as tuples (X, y) or (X, y, w), of arrays or frames.

    Give a function that returns a new iterator of them on each call, or a list. A bare iterator
    can be read only once, which is enough for the one-pass models.
    """
    if not (callable(supply) or isinstance(supply, Iterable)):
        raise TypeError(
            "chunks takes a function that returns an iterator of (X, y), or an iterator."
        )
    if missing not in ("raise", "drop"):
        raise ValueError(f"missing must be 'raise' or 'drop', not {missing!r}.")
    return StreamSource(supply, missing)
