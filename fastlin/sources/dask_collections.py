"""Dask arrays and frames as sources."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import dask
import numpy as np

from fastlin.chunk import Missing, Request
from fastlin.sources.arrays import ArraySource
from fastlin.sources.base import is_dask
from fastlin.sources.dask_partitions import Partition, PartitionedSource, Partitions, defer
from fastlin.sources.frames import FrameSource
from fastlin.sources.selection import Roles


class DaskFrameSource(PartitionedSource):
    """A frame that holds its own target and weights."""

    def __init__(self, frame: Any, roles: Roles, missing: Missing, client: Any) -> None:
        if not hasattr(frame, "columns"):
            raise TypeError(
                f"scan takes a Dask frame, not a Dask {type(frame).__name__}. Give arrays to the "
                "model itself, as fit(X, y)."
            )
        self.frame, self.roles, self.missing, self.client = frame, roles, missing, client

    def partitions(self, request: Request) -> Partitions:
        frame, roles, header = self.frame, self.roles, FrameSource(self.frame._meta).header
        used = roles.select(header, request)
        if header.named:  # so that Dask reads no other column
            frame = frame[list(used.used)]
            target = used.targets[0] if used.targets and used.flat_target else used.targets or None
            roles = Roles(target, used.features, used.weights)
        make = partial(
            FrameSource, target=roles.target, weights=roles.weights, features=roles.features
        )
        pieces = enumerate(frame.to_delayed())
        return Partitions([_partition(k, make, piece) for k, piece in pieces], None)


class DaskArraySource(PartitionedSource):
    """X as a Dask array or frame. Its y and weights may be cut elsewhere, or lie in memory."""

    def __init__(self, X: Any, y: Any, weights: Any) -> None:
        self.X, self.y, self.weights = X, y, weights

    def count_rows(self) -> int | None:
        lengths = _known_lengths(self.X)
        return None if lengths is None else sum(lengths)

    def partitions(self, request: Request) -> Partitions:
        if request.target and self._share_partitions():
            # As one expression, their common input is read once and needs no counting.
            rows = self.X.map_partitions(
                _together, self.y, self.weights, meta=self.X._meta, enforce_metadata=False
            )
            pieces = enumerate(rows.to_delayed())
            return Partitions([_partition(k, _from_tuple, piece) for k, piece in pieces], None)
        X, columns = self._features, []
        if request.target:
            columns = [self._beside(self.y, "y"), self._beside(self.weights, "sample_weight")]
        rows = enumerate(zip(X.pieces, *columns, strict=True))
        return Partitions([_partition(k, ArraySource, *data) for k, data in rows], X.lengths)

    @cached_property
    def _features(self) -> _Pieces:
        return _Pieces(self.X)

    def _share_partitions(self) -> bool:
        given = [data for data in (self.X, self.y, self.weights) if data is not None]
        if not all(is_dask(data) and hasattr(data, "divisions") for data in given):
            return False
        from dask.dataframe.dask_expr._expr import are_co_aligned

        same_cuts = len({data.divisions for data in given}) == 1
        return same_cuts and are_co_aligned(*(data.expr for data in given))

    def _beside(self, values: Any, name: str) -> list[Any]:
        """The values for each of X's partitions, paired with its rows by position."""
        if not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
            return [values] * len(self._features.pieces)
        own = _Pieces(values) if is_dask(values) else None
        bounds = self._features.bounds()
        n_values = own.bounds()[-1] if own else len(values)
        if n_values != bounds[-1]:
            raise ValueError(
                f"X has {bounds[-1]:,} rows in its partitions but {name} has {n_values:,}. "
                f"Give {name} one entry for each row of X."
            )
        if own:
            return own.recut(bounds)
        return [
            dask.delayed(_slice(values, start, stop), traverse=False)
            for start, stop in pairwise(bounds)
        ]


class _Pieces:
    """A Dask collection as runs of whole rows."""

    def __init__(self, data: Any) -> None:
        if hasattr(type(data), "chunks"):  # not a frame with a column of that name
            if math.isnan(sum(data.shape[1:])):
                data = data.copy().compute_chunk_sizes()
            data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
            # Optimised apart, X and y would each repeat the work that they share.
            self.pieces = data.to_delayed(optimize_graph=False).ravel().tolist()
        else:
            self.pieces = data.to_delayed()
        self.lengths = _known_lengths(data)

    def bounds(self) -> list[int]:
        if self.lengths is None:
            self.lengths = list(dask.compute(*(defer(len, piece) for piece in self.pieces)))
        return [0, *accumulate(self.lengths)]

    def recut(self, wanted: list[int]) -> list[Any]:
        bounds = self.bounds()
        if bounds == wanted:
            return self.pieces
        pieces = []
        for start, stop in pairwise(wanted):
            first = min(bisect_right(bounds, start), len(self.pieces)) - 1
            overlapping = self.pieces[first : max(bisect_left(bounds, stop), first + 1)]
            skipped = bounds[first]
            pieces.append(defer(_join, *overlapping, start=start - skipped, stop=stop - skipped))
        return pieces


def _known_lengths(data: Any) -> list[int] | None:
    chunks = data.chunks if hasattr(type(data), "chunks") else ()
    return list(chunks[0]) if chunks and not math.isnan(sum(chunks[0])) else None


def _partition(number: int, make: Any, *pieces: Any) -> Any:
    return defer(partial(Partition, f"partition {number}", make), *pieces)


def _together(*data: Any) -> tuple[Any, ...]:
    return data


def _from_tuple(data: tuple[Any, ...]) -> ArraySource:
    return ArraySource(*data)


def _slice(values: Any, start: int, stop: int) -> Any:
    return getattr(values, "iloc", values)[start:stop]


def _join(*pieces: Any, start: int, stop: int) -> Any:
    if len(pieces) == 1:
        return _slice(pieces[0], start, stop)
    if hasattr(pieces[0], "iloc"):
        import pandas as pd

        return _slice(pd.concat(pieces), start, stop)
    masked = any(map(np.ma.isMaskedArray, pieces))
    return (np.ma.concatenate(pieces) if masked else np.concatenate(pieces))[start:stop]
