"""Cutting Dask collections, and values in memory, into the same runs of rows."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask
import numpy as np

from fastlin.sources.base import Source, is_dask
from fastlin.sources.dask.order import has_fixed_order, loose_steps
from fastlin.sources.dask.partitions import Partition, Partitions, defer


class Pieces:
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
        self.lengths = known_lengths(data)
        self.loose_steps = loose_steps(self.pieces)

    def partitions(self, make: Callable[..., Source], *columns: list[Any]) -> Partitions:
        rows = enumerate(zip(self.pieces, *columns, strict=True))
        lazy = [defer(partial(Partition, f"partition {k}", make), *data) for k, data in rows]
        return Partitions(lazy, self.lengths, shuffled=bool(self.loose_steps))

    def require_fixed_order(self, name: str, partner: str, cure: str) -> None:
        if self.loose_steps and not has_fixed_order(self.data):
            raise ValueError(
                f"After a merge, shuffle, sort or groupby, Dask may give the rows of {name} in "
                f"another order each time, so they would not line up with {partner}. {cure}"
            )

    def beside(self, values: Any, name: str) -> list[Any]:
        """The values for each of these pieces, paired with its rows by position."""
        values = Pieces(values) if is_dask(values) else values
        bounds, lazy = self.bounds(), isinstance(values, Pieces)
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


def known_lengths(data: Any) -> list[int] | None:
    chunks = data.chunks if hasattr(type(data), "chunks") else ()
    return list(chunks[0]) if chunks and not math.isnan(sum(chunks[0])) else None


def _slice(values: Any, rows: slice) -> Any:
    return getattr(values, "iloc", values)[rows]


def _join(*pieces: Any, rows: slice, n_rows: int) -> Any:
    if sum(map(len, pieces)) != n_rows:
        raise ValueError(
            "The partitions of y, sample_weight or groups changed in length after they were "
            "counted. Call persist() on the collection."
        )
    if len(pieces) == 1:
        return _slice(pieces[0], rows)
    if hasattr(pieces[0], "iloc"):
        import pandas as pd

        return _slice(pd.concat(pieces), rows)
    masked = any(map(np.ma.isMaskedArray, pieces))
    return (np.ma.concatenate(pieces) if masked else np.concatenate(pieces))[rows]
