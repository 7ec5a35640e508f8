"""What every source of rows offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from fastlin.sources.chunk import Chunk, Missing, Request


class Source(ABC):
    """Rows that a model reads chunk by chunk."""

    missing: Missing = "raise"  # sources deliver incomplete rows; the sweep drops or refuses them
    replayable: bool = True
    spools: bool = False  # keeps its rows on disk for the next sweep, if the request is `repeated`
    in_memory: bool = False  # its chunks stay valid, and cost next to nothing to supply again
    partitioned: bool = False  # a PartitionedSource, whose rows Dask's workers read

    @property
    def repeatable(self) -> bool:
        """Whether it serves several sweeps, given notice of them."""
        return self.replayable or self.spools

    @abstractmethod
    def chunks(self, request: Request) -> Iterator[Chunk]:
        """Yield every row once, in the same order and the same chunks on every call."""

    def count_rows(self) -> int | None:
        """The number of rows, incomplete ones included, where it is known without a sweep."""
        return None

    def require_fixed_order(self, partner: str, cure: str) -> None:  # noqa: B027
        """Refuse to match rows with `partner` by position if their order may change."""


def is_dask(data: Any) -> bool:
    """Whether this is a Dask array or frame, decided without importing Dask."""
    return hasattr(type(data), "to_delayed")
