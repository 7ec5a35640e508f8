"""Sources whose rows lie in partitions, each of which one Dask task reads."""

from __future__ import annotations

import contextlib
import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import dask

from fastlin.sources.base import Source
from fastlin.sources.chunk import Chunk, Request

_HEAD_ROWS = 64


class Partition(Source):
    """Consecutive rows, as `make(*data)` reads them, under a name for messages."""

    def __init__(self, origin: str, make: Callable[..., Source], *data: Any) -> None:
        self.origin, self._make, self._data = origin, make, data

    def chunks(self, request: Request) -> Iterator[Chunk]:
        # A task keeps nothing for the next sweep, so spooling would be wasted.
        for chunk in self._make(*self._data).chunks(replace(request, repeated=False)):
            chunk.origin = chunk.origin or self.origin
            yield chunk

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError) as error:
            if self.origin not in str(error):
                error.args = (f"In {self.origin}: {error}",)
            raise

    def head(self, request: Request, telling: bool) -> Chunk | None:
        """The first rows, which show the columns. If `telling`, each must have a value."""
        with self.named_in_errors():
            chunks = (chunk for chunk in self.chunks(request) if chunk.n_rows)
            chunk = next((own for own in chunks if not (telling and own.has_blank_column())), None)
        rows = slice(_HEAD_ROWS)
        return chunk and Chunk(
            min(chunk.n_rows, _HEAD_ROWS),
            [part[rows] for part in chunk.parts],
            chunk.names,
            None if chunk.target is None else chunk.target[rows],
            None if chunk.weights is None else chunk.weights[rows],
            target_names=chunk.target_names,
            target_times=chunk.target_times,
            times=chunk.times,
            numbered=chunk.numbered,
            notation=chunk.notation,
        )

    def length(self, request: Request) -> int:
        with self.named_in_errors():
            return sum(chunk.n_rows for chunk in self.chunks(request))


@dataclass(slots=True)
class Partitions:
    lazy: list[Any]  # each a Partition, or a Delayed that gives one
    lengths: list[int] | None  # None until they are counted
    checks: list[Any] = field(default_factory=list)  # tasks that raise if rows are mispaired
    shuffled: bool = False  # the order of the rows may change whenever they are computed


class PartitionedSource(Source):
    partitioned = True
    client: Any = None  # None for Dask's current scheduler

    @abstractmethod
    def partitions(self, request: Request) -> Partitions:
        """In the order of the rows, and cut by the data alone, never by the cluster's size."""

    def compute(self, lazy: list[Any]) -> list[Any]:
        return list(dask.compute(*lazy, scheduler=self.client))

    def compute_checked(self, lazy: list[Any], partitions: Partitions) -> list[Any]:
        """The first time, the partitions' checks run too, and share the reading of the rows."""
        results = self.compute(lazy + partitions.checks)
        partitions.checks = []
        return results[: len(lazy)]

    def head(self, request: Request, telling: bool) -> Chunk | None:
        for lazy in self.partitions(request).lazy:
            task = defer(Partition.head, lazy, request=request, telling=telling)
            if chunk := self.compute([task])[0]:
                return chunk
        return None

    def chunks(self, request: Request) -> Iterator[Chunk]:
        """For sequential work: the partitions come to this process one at a time."""
        partitions = self.partitions(request)
        self.compute_checked([], partitions)
        pieces = partitions.lazy
        if partitions.shuffled:  # parts of different shuffles could overlap
            pieces = list(dask.persist(*pieces, scheduler=self.client))
        for lazy in pieces:
            [partition] = self.compute([lazy])
            with partition.named_in_errors():
                yield from partition.chunks(request)


def defer(function: Callable[..., Any], *lazy: Any, **constants: Any) -> Any:
    """A task. Dask would take `constants` apart in search of collections, were they arguments."""
    return dask.delayed(functools.partial(function, **constants), pure=False)(*lazy)
