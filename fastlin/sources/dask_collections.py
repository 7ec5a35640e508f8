"""Dask arrays and frames as sources."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import dask
import numpy as np

from fastlin.chunk import Chunk, Missing, Request
from fastlin.sources.arrays import ArraySource
from fastlin.sources.base import Source, is_dask
from fastlin.sources.dask_order import (
    has_fixed_order,
    is_dask_frame,
    is_labelled,
    label_gap,
    loose_steps,
    parquet_reads,
    reordered_apart,
    require_paired_labels,
    sorted_unevenly,
)
from fastlin.sources.dask_partitions import Partition, PartitionedSource, Partitions, defer
from fastlin.sources.frames import FrameSource
from fastlin.sources.selection import Roles, Selection

_ONE_FRAME = "take all the columns from one Dask frame, without converting them to arrays"
_GROUPS_BY_NAME = "scan the frame and give the name of the column"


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
        frame, header = self.frame, FrameSource(self.frame._meta).header
        selection = self.roles.select(header, request)
        used = set(selection.used)
        labels = [
            own for own, name in zip(frame.columns, header.names, strict=True) if name in used
        ]
        if len(labels) < len(header.names):  # so that Dask reads no other column
            frame = frame[labels]
        return _Pieces(frame).partitions(partial(_SelectedFrame, selection))

    def require_fixed_order(self, partner: str, cure: str) -> None:
        _Pieces(self.frame).require_fixed_order("the frame", partner, cure)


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

    def __init__(self, X: Any, y: Any, weights: Any) -> None:
        self.X, self.y, self.weights = X, y, weights

    def count_rows(self) -> int | None:
        lengths = _known_lengths(self.X)
        return None if lengths is None else sum(lengths)

    def partitions(self, request: Request) -> Partitions:
        return self._with_targets if request.target else self._features.partitions(ArraySource)

    def require_fixed_order(self, partner: str, cure: str) -> None:
        self._features.require_fixed_order("X", partner, cure)

    @cached_property
    def _features(self) -> _Pieces:
        return _Pieces(self.X)

    @cached_property
    def _with_targets(self) -> Partitions:
        if self._share_partitions():
            # As one expression, their common input is read once and needs no counting.
            rows = self.X.map_partitions(
                _together, self.y, self.weights, meta=self.X._meta, enforce_metadata=False
            )
            pieces = _Pieces(rows)
            if pieces.loose_steps and reordered_apart(rows):
                pieces = _Pieces(rows, optimise=False)
            return pieces.partitions(_from_tuple)
        given = {"y": self.y, "sample_weight": self.weights}
        lazy = self._in_one_order({name: data for name, data in given.items() if _has_rows(data)})
        X, columns, checks = lazy["X"], [], []
        for name, values in given.items():
            if _has_rows(values):
                columns.append(X.beside(lazy.get(name, values), name))
                checks += X.label_checks(values, columns[-1], name)
            else:
                columns.append([values] * len(X.pieces))
        return replace(X.partitions(ArraySource, *columns), checks=checks)

    def _share_partitions(self) -> bool:
        given = [data for data in (self.X, self.y, self.weights) if data is not None]
        if not all(map(is_dask_frame, given)):
            return False
        from dask.dataframe.dask_expr._expr import are_co_aligned

        same_cuts = len({(data.divisions, parquet_reads(data)) for data in given}) == 1
        return same_cuts and are_co_aligned(*(data.expr for data in given))

    def _in_one_order(self, columns: dict[str, Any]) -> dict[str, _Pieces]:
        """The pieces of X and of the other Dask collections, whose rows then pair by position."""
        lazy = {"X": self._features}
        lazy |= {name: _Pieces(data) for name, data in columns.items() if is_dask(data)}
        if not (columns and any(own.loose_steps for own in lazy.values())):
            return lazy
        if all(map(is_dask, columns.values())):
            # Unoptimised, parts of one frame have the same tasks, and so share one shuffle.
            plain = {name: _Pieces(own.data, optimise=False) for name, own in lazy.items()}
            if plain["X"].loose_steps and len({own.loose_steps for own in plain.values()}) == 1:
                return plain
        for name, own in lazy.items():
            own.require_fixed_order(name, " and ".join(columns) if name == "X" else "X", _ONE_FRAME)
        return lazy


def computed_beside(X: Any, values: Any, name: str) -> Any:
    """The values in memory, once they are known to be in the order of X's rows."""
    X = X.frame if isinstance(X, DaskFrameSource) else X
    cure, computed = _GROUPS_BY_NAME if name == "groups" else _ONE_FRAME, values
    if is_dask(values):
        _Pieces(values).require_fixed_order(name, "X", cure)
        computed = values.compute()
    if is_dask(X):
        pieces = _Pieces(X)
        pieces.require_fixed_order("X", name, cure)
        dask.compute(*pieces.label_checks(values, pieces.beside(computed, name), name))
        return computed
    must_be_equal = sorted_unevenly(X, values, name)
    if is_labelled(X) and is_labelled(computed):
        require_paired_labels([_label_gap(X, computed)], name, must_be_equal)
    return computed


class _Pieces:
    """A Dask collection as runs of whole rows."""

    def __init__(self, data: Any, optimise: bool = True) -> None:
        self.data = data
        if hasattr(type(data), "chunks"):  # not a frame with a column of that name
            if math.isnan(sum(data.shape[1:])):
                data = data.copy().compute_chunk_sizes()
            data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
            # Optimised apart, X and y would each repeat the work that they share.
            self.pieces = data.to_delayed(optimize_graph=False).ravel().tolist()
        else:
            self.pieces = data.to_delayed(optimize_graph=optimise)
        self.lengths = _known_lengths(data)
        self.loose_steps = loose_steps(self.pieces)

    def partitions(self, make: Callable[..., Source], *columns: list[Any]) -> Partitions:
        rows = enumerate(zip(self.pieces, *columns, strict=True))
        lazy = [defer(partial(Partition, f"partition {k}", make), *data) for k, data in rows]
        return Partitions(lazy, self.lengths, shuffled=bool(self.loose_steps))

    def require_fixed_order(self, name: str, partner: str, cure: str) -> None:
        if self.loose_steps and not has_fixed_order(self.data):
            raise ValueError(
                f"After a merge, shuffle, sort or groupby, Dask may give the rows of {name} in "
                f"another order each time, so they would not line up with {partner}. Call "
                f"persist() on the frame before taking any columns from it, or {cure}."
            )

    def beside(self, values: Any, name: str) -> list[Any]:
        """The values for each of these pieces, paired with its rows by position."""
        bounds, lazy = self.bounds(), isinstance(values, _Pieces)
        n_values = values.bounds()[-1] if lazy else len(values)
        if n_values != bounds[-1]:
            raise ValueError(
                f"X has {bounds[-1]:,} rows in its partitions but {name} has {n_values:,}. "
                f"Give {name} one entry for each row of X."
            )
        if lazy:
            return values.recut(bounds)
        return [
            dask.delayed(_slice(values, slice(start, stop)), traverse=False)
            for start, stop in pairwise(bounds)
        ]

    def label_checks(self, values: Any, pieces: list[Any], name: str) -> list[Any]:
        """Tasks that compare these rows' labels with those of `values`, cut into `pieces`."""
        must_be_equal = sorted_unevenly(self.data, values, name)
        if not (is_labelled(self.data) and is_labelled(values)):
            return []
        gaps = [defer(_label_gap, *pair) for pair in zip(self.pieces, pieces, strict=True)]
        return [defer(require_paired_labels, gaps, name=name, must_be_equal=must_be_equal)]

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
            end = max(bisect_left(bounds, stop), first + 1)
            rows = slice(start - bounds[first], stop - bounds[first])
            n_rows = bounds[end] - bounds[first]
            pieces.append(defer(_join, *self.pieces[first:end], rows=rows, n_rows=n_rows))
        return pieces


def _known_lengths(data: Any) -> list[int] | None:
    chunks = data.chunks if hasattr(type(data), "chunks") else ()
    return list(chunks[0]) if chunks and not math.isnan(sum(chunks[0])) else None


def _has_rows(values: Any) -> bool:
    return hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0


def _label_gap(a: Any, b: Any) -> int | None:
    return label_gap(a.index, b.index)


def _together(*data: Any) -> tuple[Any, ...]:
    return data


def _from_tuple(data: tuple[Any, ...]) -> ArraySource:
    return ArraySource(*data)


def _slice(values: Any, rows: slice) -> Any:
    return getattr(values, "iloc", values)[rows]


def _join(*pieces: Any, rows: slice, n_rows: int) -> Any:
    if sum(map(len, pieces)) != n_rows:
        raise ValueError(
            "The partitions of y or sample_weight changed in length after they were counted. Call "
            "persist() on the collection."
        )
    if len(pieces) == 1:
        return _slice(pieces[0], rows)
    if hasattr(pieces[0], "iloc"):
        import pandas as pd

        return _slice(pd.concat(pieces), rows)
    masked = any(map(np.ma.isMaskedArray, pieces))
    return (np.ma.concatenate(pieces) if masked else np.concatenate(pieces))[rows]
