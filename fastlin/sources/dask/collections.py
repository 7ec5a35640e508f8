"""Dask arrays and frames as sources."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import dask

from fastlin.sources.base import Source
from fastlin.sources.chunk import Chunk, Missing, Request
from fastlin.sources.dask.pairing import paired
from fastlin.sources.dask.partitions import PartitionedSource, Partitions
from fastlin.sources.dask.pieces import Pieces, known_lengths
from fastlin.sources.memory.arrays import ArraySource
from fastlin.sources.memory.clustered import GROUPS, Clustered
from fastlin.sources.memory.frames import FrameSource
from fastlin.sources.selection import Roles, Selection

_PERSIST_OR = "Call persist() on the frame before taking any columns from it, or {}."


class DaskFrameSource(PartitionedSource):
    """A frame that holds its own target and weights."""

    groups: Any = None  # a cluster for each row, to deliver as the extra column GROUPS

    def __init__(self, frame: Any, roles: Roles, missing: Missing, client: Any) -> None:
        if not hasattr(frame, "columns"):
            raise TypeError(
                f"scan takes a Dask frame, not a Dask {type(frame).__name__}. Give arrays to the "
                "model itself, as fit(X, y)."
            )
        self.frame, self.roles, self.missing, self.client = frame, roles, missing, client

    def partitions(self, request: Request) -> Partitions:
        frame, header = self.frame, FrameSource(self.frame._meta).header
        selection = self.roles.select(
            header, request if self.groups is None else replace(request, extras=())
        )
        used = set(selection.used)
        labels = [
            own for own, name in zip(frame.columns, header.names, strict=True) if name in used
        ]
        if len(labels) < len(header.names):  # so that Dask reads no other column
            frame = frame[labels]
        make = partial(_SelectedFrame, selection)
        if self.groups is None:
            return Pieces(frame).partitions(make)
        with dask.config.set({"scheduler": self.client} if self.client else {}):
            return paired(frame, {GROUPS: self.groups}, partial(_clustered, make))

    def require_fixed_order(self, partner: str, cure: str) -> None:
        Pieces(self.frame).require_fixed_order("the frame", partner, _PERSIST_OR.format(cure))


class _SelectedFrame(FrameSource):
    """A partition, of which the columns were chosen for the whole frame."""

    def __init__(self, selection: Selection, frame: Any) -> None:
        super().__init__(frame)
        self.selection = selection

    def chunks(self, request: Request) -> Iterator[Chunk]:
        if self.is_nothing:
            return iter(())
        self.header.require(self.selection.used)
        return self.read(self.selection)


class DaskArraySource(PartitionedSource):
    """X as a Dask array or frame. Its y and weights may be cut elsewhere, or lie in memory."""

    groups: Any = None  # as in DaskFrameSource

    def __init__(self, X: Any, y: Any, weights: Any) -> None:
        self.X, self.y, self.weights = X, y, weights

    def count_rows(self) -> int | None:
        lengths = known_lengths(self.X)
        return None if lengths is None else sum(lengths)

    def partitions(self, request: Request) -> Partitions:
        return self._with_targets if request.target else self._features.partitions(ArraySource)

    def require_fixed_order(self, partner: str, cure: str) -> None:
        self._features.require_fixed_order("X", partner, _PERSIST_OR.format(cure))

    @cached_property
    def _features(self) -> Pieces:
        return Pieces(self.X)

    @cached_property
    def _with_targets(self) -> Partitions:
        given = {"y": self.y, "sample_weight": self.weights}
        if self.groups is None:
            return paired(self.X, given, ArraySource)
        return paired(self.X, given | {GROUPS: self.groups}, partial(_clustered, ArraySource))


def _clustered(make: Callable[..., Source], X: Any, *columns: Any) -> Source:
    *others, groups = columns
    return Clustered(make(X, *others), groups, len(X))
